"""Stack cycles simulated per CPU second, against the AttAcc simulator on the same attention layers.

Without --attacc the baseline is that simulator's recorded 3,700 cycles per CPU second. With it,
DIR is a built Ramulator 2.0 with AttAcc's patches: it holds trace_gen/, and ramulator2 there or in
build/. Its trace generation is left out of its time; kvloom's program generation is counted.

usage: python benchmarks/pim.py [--attacc DIR]
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kvloom.model.pim.area import channel_of
from kvloom.model.pim.mapping import Attention, even_parts
from kvloom.model.pim.program import compile_kernel
from kvloom.model.pim.run import run_program
from kvloom.model.pim.stack import attention
from kvloom.spec.pim.stack import CHANNELS, StackParams

RECORDED_RATE = 3700
TARGET = 1000
LAYERS = ((1024, 16), (2048, 40), (4096, 64))  # Context and heads.
STACK = StackParams(device="attacc")


def cpu_s(work: Callable[[], object]) -> float:
    work()
    start, runs = time.process_time(), 0
    while time.process_time() - start < 0.5:
        work()
        runs += 1
    return (time.process_time() - start) / runs


def every_channel(context: int, heads: int) -> None:
    """Without the stack model's short cut of running alike channels once."""
    channel = channel_of(STACK)
    for _, share in even_parts(heads, CHANNELS):
        run_program(channel, compile_kernel(channel, Attention(context, share, 128, 128)))


def run_attacc(folder: Path, context: int, heads: int) -> tuple[int, float]:
    """The simulator's cycles and CPU seconds."""
    programs = [p for p in (folder / "ramulator2", folder / "build/ramulator2") if p.is_file()]
    generator = folder / "trace_gen/gen_trace_attacc_bank.py"
    if not programs or not generator.is_file():
        sys.exit(f"{folder} lacks a built ramulator2 or {generator.name}; see --help")
    with tempfile.TemporaryDirectory() as scratch:
        trace, config = Path(scratch, "layer.trace"), Path(scratch, "layer.yaml")
        shape = ["--nhead", str(heads), "--seqlen", str(context), "--output", str(trace)]
        subprocess.run([sys.executable, generator, *shape], check=True, capture_output=True)
        frontend = {"impl": "PIMLoadStoreTrace", "path": str(trace), "clock_ratio": 1}
        memory = {
            "impl": "PIMDRAM",
            "clock_ratio": 1,
            "DRAM": {
                "impl": "HBM3-PIM",
                "org": {"preset": "HBM3_8Gb_2R", "channel": CHANNELS},
                "timing": {"preset": "HBM3_5.2Gbps"},
            },
            "Controller": {
                "impl": "HBM3-PIM",
                "Scheduler": {"impl": "PIM"},
                "RefreshManager": {"impl": "AllBankHBM3"},
            },
            "AddrMapper": {"impl": "HBM3-PIM"},
        }
        config.write_text(json.dumps({"Frontend": frontend, "MemorySystem": memory}))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [programs[0], "-f", config]
        report = subprocess.run(command, check=True, capture_output=True, text=True, cwd=scratch)
        spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return int(re.findall(r"memory_system_cycles: (\d+)", report.stdout)[0]), spent


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--attacc", type=Path, metavar="DIR")
    folder = parser.parse_args().attacc
    print("context  heads  cycles  AttAcc cycles  AttAcc cycles/s  kvloom cycles/s   ratio  all 16")
    ratios = []
    for context, heads in LAYERS:
        layer = partial(attention, STACK, context=context, heads=heads)
        cycles = layer().cycles
        theirs, baseline = "-", RECORDED_RATE
        if folder:
            counted, spent = run_attacc(folder.resolve(), context, heads)
            theirs, baseline = f"{counted:,}", counted / spent
        rate = cycles / cpu_s(layer)
        in_full = cycles / cpu_s(partial(every_channel, context, heads))
        ratios.append(rate / baseline)
        print(
            f"{context:7,}  {heads:5}  {cycles:6,}  {theirs:>13}  {baseline:15,.0f}  {rate:15,.0f}"
            f"  {rate / baseline:6,.0f}  {in_full / baseline:6,.0f}"
        )
    print(f"least ratio {min(ratios):,.0f}; target {TARGET:,}")
    return 0 if min(ratios) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
