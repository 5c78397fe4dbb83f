"""Lock-step on the 4x4 fabric, against an earlier commit and against a bare C++ loop.

Each commit runs ``kvloom run mistral-7b`` and ``kvloom cosim fabric`` with traces off, once to warm
its caches and once for the figure. Times are the CPU's, of the twin and the simulator together.
The bare loop gives the same stimulus to the same Verilated model, and checks nothing.

usage: python benchmarks/lockstep.py [--cycles 50000] [--against 28c2cf5]
"""

import argparse
import os
import subprocess
from pathlib import Path

import numpy as np
from cocotb_tools import config as cocotb_config
from earlier import RELEASE, ROOT, checked_out, numbers_from

from kvloom import RunParams, find_design
from kvloom.flows.cosim.sources import sources_of
from kvloom.flows.inputs.shapes import fit_model
from kvloom.sim.bench import Bench
from kvloom.sim.benches.fabric import FabricBench
from kvloom.sim.harness.build import build
from kvloom.sim.harness.record import Recording
from kvloom.spec.fabric import FabricParams

MODEL = "mistral-7b"
CALLS = {
    "a decode step": f"run(RunParams(model={MODEL!r}, cycles=cycles), trace='none')",
    "random traffic": "cosim('fabric', cycles=cycles, trace='none')",
}
TIMER = """
import os
from kvloom import RunParams, cosim, run
for cycles in (100, {cycles}):
    started = sum(os.times()[:4])
    result = {call}
assert result.match and result.build_reused
print(result.cycles / (sum(os.times()[:4]) - started), result.signals)
"""


def bare_rate(params: FabricParams, bench: Bench, cycles: int, folder: Path) -> float:
    rows = np.vstack([np.column_stack([b.inputs, b.resets]) for b in Recording(bench, cycles)])
    rows.tofile(stimulus := folder / "stimulus")
    rtl, _ = sources_of(find_design("fabric"), params, None, None)
    loop = [Path(__file__).with_name("bare_loop.cpp")]
    program = build(rtl, bench.inputs, bench.outputs, "verilator", player=loop).command[0]
    command = [program, stimulus, str(rows[0].nbytes)]
    environment = os.environ | {"LD_LIBRARY_PATH": str(cocotb_config.libs_dir)}
    return len(rows) / float(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=50_000)
    parser.add_argument("--against", default=RELEASE)
    args = parser.parse_args()
    step, windows, _ = fit_model(RunParams(model=MODEL), MODEL, RunParams(model=MODEL).window)
    benches = ((step.part(FabricParams), windows), (FabricParams(), ()))

    with checked_out(args.against) as earlier:
        for (name, call), (params, windows) in zip(CALLS.items(), benches, strict=True):
            timer = TIMER.format(call=call, cycles=args.cycles)
            (then, signals_then), (now, signals) = (numbers_from(timer, t) for t in (earlier, ROOT))
            bare = bare_rate(params, FabricBench(params, 1, windows), args.cycles, earlier)
            print(f"{name}, in cycles a second")
            print(f"  lock-step   {now:7,.0f}  with {signals:.0f} signals")
            print(f"  {args.against:10}  {then:7,.0f}  with {signals_then:.0f}; {now / then:.1f}x")
            print(f"  bare loop   {bare:7,.0f}  {now / bare:.2f} of it", flush=True)


if __name__ == "__main__":
    main()
