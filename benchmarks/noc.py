"""Cycles per CPU second of the golden mesh and of BookSim 2, on 8x8 uniform traffic.

Both run in turn, several times; the ratio is that of their best rounds. BookSim has its shortest
pipeline, one virtual channel and buffers of eight. Then the golden mesh runs ten times as long,
to show its peak memory.

usage: python benchmarks/noc.py PATH/TO/booksim
"""

import argparse
import re
import resource
import subprocess
import tempfile
from pathlib import Path

from kvloom.flows.noc import noc
from kvloom.spec.traffic import NocParams

LOADS = (0.1, 0.3, 1.0)
ROUNDS = 3
BOOKSIM = {
    "topology": "mesh", "k": 8, "n": 2, "routing_function": "dim_order", "traffic": "uniform",
    "num_vcs": 1, "vc_buf_size": 8, "wait_for_tail_credit": 0, "packet_size": 1,
    "routing_delay": 0, "vc_alloc_delay": 1, "sw_alloc_delay": 1, "credit_delay": 0,
    "st_prepare_delay": 0, "st_final_delay": 1, "speculative": 1, "vc_allocator": "piggyback",
    "sw_allocator": "separable_input_first", "injection_rate_uses_flits": 1,
    "sim_type": "throughput", "warmup_periods": 1, "sample_period": 3000, "max_samples": 2,
}  # fmt: skip


def children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def booksim_rate(binary: Path, load: float) -> float:
    with tempfile.NamedTemporaryFile("w") as config:
        settings = BOOKSIM | {"injection_rate": load}
        config.writelines(f"{name} = {value};\n" for name, value in settings.items())
        config.flush()
        before = children_cpu_s()
        # BookSim's exit status is not zero even when it succeeds.
        output = subprocess.run([binary, config.name], capture_output=True, text=True).stdout
    cycles = re.search(r"Time taken is (\d+) cycles", output)
    if not cycles:
        raise SystemExit(f"{binary} did not finish a run:\n{output[-500:]}")
    return int(cycles[1]) / (children_cpu_s() - before)


def golden_rate(load: float, cycles: int = 200_000) -> float:
    result = noc(NocParams(mesh="8x8", rate=load, cycles=cycles))
    return result.simulated_cycles / result.cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("booksim", type=Path, help="a BookSim 2 binary")
    binary = parser.parse_args().booksim.resolve()
    print("offered   BookSim (cycles/s)   kvloom (cycles/s)   ratio")
    for load in LOADS:
        rounds = [(booksim_rate(binary, load), golden_rate(load)) for _ in range(ROUNDS)]
        theirs, ours = map(max, zip(*rounds, strict=True))
        print(f"{load:7} {theirs:20,.0f} {ours:19,.0f} {ours / theirs:7.0f}")
    for cycles in (200_000, 2_000_000):
        golden_rate(1.0, cycles)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"peak memory after {cycles:,} saturated cycles: {peak_mb:.1f} MB")


if __name__ == "__main__":
    main()
