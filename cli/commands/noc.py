"""Simulate the golden mesh alone, under synthetic or recorded traffic.

The status is `stable`, `saturated` (latency above three times its zero-load value) or
`deadlocked` (flits that can never move; exit status 1).

examples:
  kvloom noc --mesh 8x8 --pattern uniform --rate 0.05:0.45:0.05
  kvloom noc --pattern hotspot --rate 0.1 --fanout 4
  kvloom noc --soak --cycles 1M
"""

import argparse
from dataclasses import asdict
from typing import get_args

from kvloom.cli.options import overrides
from kvloom.cli.outcome import Outcome, facts, footer, table
from kvloom.spec.traffic import NocParams, Pattern

PARAMS = NocParams


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mesh", metavar="WxH", help="width x height (default 4x4)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--pattern", choices=get_args(Pattern), help="default: uniform")
    source.add_argument(
        "--traffic", metavar="FILE.csv", help="packets: cycle, source, destination[, flits, vn]"
    )
    source.add_argument(
        "--soak",
        action="store_const",
        const=True,
        help="saturate with worms, multicast and duplicates, and check that nothing is lost",
    )
    parser.add_argument("--rate", metavar="R", help="flits per node per cycle, or A:B:STEP")
    parser.add_argument("--packet-flits", metavar="F", help="flits in a packet (default 1)")
    parser.add_argument("--fanout", metavar="N", help="destinations of a packet (default 1)")
    parser.add_argument("--cycles", metavar="N", help="cycles to measure")


def run(args: argparse.Namespace) -> Outcome:
    params = NocParams.of(overrides(args, NocParams))
    from kvloom.flows.noc import noc

    result = noc(params, seed=args.seed, out=args.out)
    header = ("offered", "accepted", "latency (cycles)", "hops", "cycles", "CPU (s)", "status")
    rows = [
        (p.offered, p.accepted, p.latency_cycles, p.hops, p.cycles, p.cpu_s, p.status)
        for p in result.points
    ]
    view = [f"{params.mesh} mesh; loads in flits per node per cycle", table(header, rows)]
    if result.knee is not None:
        view.append(f"stable up to {result.knee}")
    if result.audit:
        view.append(facts(*((k.replace("_", " "), v) for k, v in asdict(result.audit).items())))
    view += footer(files=result.files)
    return Outcome(result, view, params, ok=result.ok)
