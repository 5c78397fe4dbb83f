"""Run a design's RTL in lock-step with its golden model.

Every output is compared on every cycle, under seeded random stimulus and with a reset part-way.
The exit status is 1 on a mismatch, a failed assertion, a failed end-to-end check or a hang.

example: kvloom cosim fabric --mesh 2x2 --cycles 5k
example: kvloom cosim router --rtl build/generate --simulator icarus
"""

import argparse
from pathlib import Path

from kvloom.cli import hardware
from kvloom.cli.options import count
from kvloom.cli.outcome import Outcome
from kvloom.spec.results import as_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    hardware.add_design_arguments(parser)
    hardware.add_simulator_arguments(parser)
    parser.add_argument("--cycles", type=count, help="how long work is offered, before the drain")
    parser.add_argument(
        "--rtl",
        type=Path,
        metavar="PATH",
        help="edited Verilog, a netlist or your own RTL: a folder, a file, or a file list",
    )
    parser.add_argument("--top", metavar="MODULE", help="the top module of --rtl")
    parser.add_argument(
        "--check",
        choices=("cycles", "transactions"),
        default="cycles",
        help="every wire on every cycle (the default), or only what passes through the ports",
    )
    parser.add_argument("--prefix", default="", metavar="NAME", help="as for `kvloom generate`")


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.cosim import cosim

    design, params = hardware.chosen_design(args)
    result = cosim(
        design,
        params,
        cycles=args.cycles,
        simulator=args.simulator,
        rtl=args.rtl,
        top=args.top,
        check=args.check,
        trace=args.trace,
        seed=args.seed,
        out=args.out,
        prefix=args.prefix,
    )
    replay = hardware.replay_command(args)
    view = hardware.cosim_view(result, replay)
    return Outcome(as_data(result) | {"replay": replay}, view, params, ok=result.match)
