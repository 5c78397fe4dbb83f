"""Inject faults into a design's netlist, and count those that its bench catches.

Each fault inverts or sticks one bit at one cell. A survivor that is proved to behave like the
design does not count; the others are listed. The exit status is 1 below --min-score.

example: kvloom mutate fp-add --mutants 200 --min-score 0.95
"""

import argparse

from kvloom.cli.hardware import add_design_arguments, chosen_design
from kvloom.cli.options import count
from kvloom.cli.outcome import Outcome, table
from kvloom.spec.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design_arguments(parser)
    parser.add_argument("--mutants", type=count, default=200, metavar="N", help="default 200")
    parser.add_argument("--cycles", type=count, help="how long the bench offers work")
    parser.add_argument(
        "--proof-seconds",
        type=float,
        default=20.0,
        metavar="S",
        help="time for each attempt to prove a survivor equivalent (default 20; 0 for none)",
    )
    parser.add_argument(
        "--min-score", type=float, default=0.0, metavar="FRACTION", help="the share to catch"
    )


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.mutate import mutate

    if not 0 <= args.min_score <= 1:
        raise InputError(f"--min-score {args.min_score:g}: give a fraction, such as 0.95")
    design, params = chosen_design(args)
    result = mutate(
        design,
        params,
        mutants=args.mutants,
        cycles=args.cycles,
        proof_s=args.proof_seconds,
        seed=args.seed,
        out=args.out,
    )
    view: list = [
        f"{result.killed:,} of {result.mutants:,} mutants caught ({result.score:.1%}) in "
        f"{result.cycles:,} cycles; {result.equivalent:,} more were proved equivalent"
    ]
    if result.survivors:
        rows = ((s.number, s.fault, s.source, s.text[:80]) for s in result.survivors)
        view += ["", table(("survivor", "fault", f"in {result.rtl}", ""), rows)]
    return Outcome(result, view, params, ok=result.score >= args.min_score)
