"""Run a command over a grid of flags, on Dask.

The file names the command (noc, meshkv, decode, pim, papi, mocap, serve or cosim), its fixed flags
and the lists to combine. Finished points are kept in --out, so running it again resumes. --set
fixes a flag for every point. The exit status is 1 if a point failed.

    command = "noc"
    [fixed]
    mesh = "8x8"
    [grid]
    pattern = ["uniform", "transpose"]
    rate = { from = 0.02, to = 0.2, step = 0.02 }
    seed = [1, 2, 3]

example: kvloom sweep examples/sweep.toml --workers 2
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import RenderableType

from kvloom.cli.options import add_parameters, chosen, overrides
from kvloom.cli.outcome import Outcome, cell, facts, table
from kvloom.spec.effect import no_effect
from kvloom.spec.options import SweepOptions
from kvloom.spec.params import Params
from kvloom.spec.sweep import SEED, SweepParams, read_sweep

if TYPE_CHECKING:
    from kvloom.flows.sweep import SweepResult

_SHOWN_ROWS = 20
_SHOWN_ERRORS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.toml", help="the grid")
    where = parser.add_mutually_exclusive_group()
    add_parameters(where, SweepOptions, "--scheduler ADDRESS", "--workers N")
    add_parameters(parser, SweepOptions, "--fresh")


def run(args: argparse.Namespace) -> Outcome:
    params = read_sweep(args.file, overrides(args, Params))
    options = chosen(args, SweepOptions)
    from kvloom.flows.sweep import sweep

    result = sweep(params, seed=args.seed, out=args.out, **dict(options))
    stated: dict[str, Path] = {name: args.file for name in (*params.fixed, *params.grid)}
    if stated.pop(SEED, None):
        no_effect(SEED, because=f"{args.file} gives the seeds")
    return Outcome(result, list(_view(result, params)), params, ok=not result.failed, stated=stated)


def _view(result: "SweepResult", params: SweepParams) -> Iterator[RenderableType]:
    yield f"points: {result.points:,}; {result.failed:,} failed, {result.reused:,} already done"
    for message, points in list(result.errors.items())[:_SHOWN_ERRORS]:
        yield f"  {points:,} × {message}"
    few = len(result.designs) <= _SHOWN_ROWS or not result.front
    rows = result.designs if few else result.front
    axes = [name for name in params.grid if name != SEED]
    header = [*axes, *(title for metric in result.metrics for title in (metric, "ratio"))]
    lines = [
        [
            *(row[name] for name in axes),
            *(_estimate(row, name) for m in result.metrics for name in (m, f"{m}_ratio")),
        ]
        for row in rows[:_SHOWN_ROWS]
    ]
    if header:
        yield ""
        yield f"{'designs' if few else 'Pareto front'}: {len(lines)} of {len(rows):,}"
        yield table(header, lines)
    yield ""
    yield facts(
        ("baseline", ", ".join(f"{k}={v}" for k, v in result.baseline.items()) or None),
        *(("note", note) for note in result.notes),
        ("each point", result.table),
        ("each design", result.summary),
        ("Pareto front", result.pareto),
        ("plots", ", ".join(str(path) for path in result.plots if path.suffix == ".png") or None),
    )


def _estimate(row: dict[str, float | None], name: str) -> str:
    """The mean, and its interval unless the seeds agree."""
    mean, low, high = (cell(row[name + part]).plain for part in ("", "_low", "_high"))
    return mean if low == high else f"{mean} ({low} to {high})"
