"""Run designs in lock-step over many seeds, on all cores, and merge their coverage.

With no design, it runs every built-in one, the largest at reduced sizes. It writes JUnit XML and an
HTML page with the coverage and its holes. Each failure keeps its traces and has a replay command.
The exit status is 1 if any run fails.

example: kvloom regress router dedup --seeds 8
example: kvloom regress --rtl build/generate
"""

import argparse
from dataclasses import astuple

from kvloom.cli.options import add_parameters, chosen, settings
from kvloom.cli.outcome import Outcome, footer, table
from kvloom.spec.options import RegressOptions

_SHOWN_FAILURES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = "names from `kvloom designs`, or your own as file.py:Name"
    parser.add_argument("designs", nargs="*", metavar="design", help=names)
    parser.add_argument("--mesh", metavar="WxH", help="mesh size, for the designs that have one")
    add_parameters(parser, RegressOptions, "--seeds N", "--cycles N", "--simulator", "--rtl PATH")
    add_parameters(parser, RegressOptions, "--top MODULE", "--workers N", "--scheduler ADDRESS")


def run(args: argparse.Namespace) -> Outcome:
    options = chosen(args, RegressOptions)
    from kvloom.flows.regress import regress

    values = args.configured | ({"mesh": args.mesh} if args.mesh else {}) | settings(args)
    result = regress(args.designs, values, seed=args.seed, out=args.out, **dict(options))
    rows = [(each.design, each.runs, each.failed, each.coverage) for each in result.designs]
    rows += [("all", result.runs, len(result.failed), result.coverage)] * (len(rows) > 1)
    shown = ((*counts, *map(_percent, astuple(coverage))) for *counts, coverage in rows)
    view: list = [table(("design", "runs", "failed", "functional", "lines", "toggles"), shown)]
    for each in result.designs:
        view += [f"{each.design} did not reach: {p.name}" for p in each.points if not p.reached]
    for failed in result.failed[:_SHOWN_FAILURES]:
        view += [
            f"FAILED: {failed.design}, seed {failed.seed}: {failed.problem}",
            f"  replay: {failed.replay}",
        ]
    view += footer((), filter(None, (result.junit, result.report)))
    return Outcome(result, view, ok=not result.failed)


def _percent(share: float | None) -> str | None:
    """Rounded down, so that 100% means all."""
    return None if share is None else f"{share * 1000 // 1 / 10:.1f}%"
