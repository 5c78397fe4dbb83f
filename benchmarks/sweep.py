"""Wall time of one 200-point sweep on one worker, on two, and on a separate Dask scheduler.

Each run is the whole command, from start-up to plots, and the three tables must be identical.
The speed-up means something only if two cores are otherwise idle, so that is measured too.

usage: python benchmarks/sweep.py [--cycles 800000]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

GRID = """
command = "noc"
[fixed]
mesh = "4x4"
[grid]
pattern = ["uniform", "transpose"]
packet-flits = [1, 4]
rate = { from = 0.03, to = 0.3, step = 0.03 }
seed = { from = 1, to = 5 }
"""


@contextmanager
def scheduler(folder: Path) -> Iterator[str]:
    """`dask scheduler` and two `dask worker`s on loopback, as a user would start them."""
    file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        for words in (
            ["scheduler", "--port", "0"],
            ["worker", "--nworkers", "2", "--nthreads", "1"],
        ):
            command = [sys.executable, "-m", "dask", *words, *common, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]


def run(folder: Path, name: str, cycles: int, *options: str) -> tuple[float, bytes]:
    command = [sys.executable, "-m", "kvloom.cli", "sweep", folder / "grid.toml", *options]
    command += ["--set", f"cycles={cycles}", "--out", folder / name]
    busy = psutil.cpu_percent(interval=1)
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    elapsed = time.perf_counter() - started
    print(f"{name}: {elapsed:.1f} s (the machine was {busy:.0f}% busy before it)", flush=True)
    return elapsed, (folder / name / "points.csv").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=800_000, help="the length of each point")
    cycles = parser.parse_args().cycles
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "grid.toml").write_text(GRID)
        run(folder, "compiling", 100, "--workers", "1")
        run(folder, "overhead alone", 100, "--workers", "2")
        one_s, one = run(folder, "one worker", cycles, "--workers", "1")
        two_s, two = run(folder, "two workers", cycles, "--workers", "2")
        with scheduler(folder) as address:
            _, outside = run(folder, "separate scheduler", cycles, "--scheduler", address)
    assert one == two == outside, "the tables differ"
    print(f"the tables are identical; two workers are {one_s / two_s:.2f} times as fast as one")


if __name__ == "__main__":
    main()
