"""What the commands that take a design share: their flags, and the view of a lock-step run."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from kvloom.cli.options import settings
from kvloom.cli.outcome import facts, table
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.idle import note_idle_hardware
from kvloom.spec.params import Params

if TYPE_CHECKING:
    from kvloom.flows.cosim import CosimResult
    from kvloom.flows.designs.design import Design

_LONGEST_VALUE = 34
_SHOWN_FILES = 4


def add_design_arguments(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    names = "a name from `kvloom designs`, or your own as file.py:Name"
    parser.add_argument("design", nargs="?" if optional else None, help=names)
    add_size_arguments(parser)


def add_size_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mesh", metavar="WxH", help="mesh size, such as 4x4")
    parser.add_argument("--model", help="take heads and head size from a preset or config.json")


def sizes(args: argparse.Namespace, name: str, params: type[Params]) -> dict[str, Any]:
    """``--mesh`` and ``--set``. No other flag is a parameter, whatever a design calls its own."""
    if args.mesh and "mesh" not in params.model_fields:
        raise InputError(f"{name} has no mesh; leave out --mesh")
    return ({"mesh": args.mesh} if args.mesh else {}) | settings(args)


def chosen_design(
    args: argparse.Namespace, rtl: Path | None = None
) -> "tuple[Design[Any], Params]":
    from kvloom.flows.designs import find_design
    from kvloom.flows.designs.resolve import resolve

    design = find_design(args.design)
    values = sizes(args, design.name, design.params)
    design, params = resolve(design, values, config=args.configured, model=args.model, rtl=rtl)
    if design.name == "dedup":
        no_effect("dedup", "depth", "payload_bits", because="this design is only the filter")
    else:
        note_idle_hardware(params)
    return design, params


def replay_command(args: argparse.Namespace) -> str:
    """The command line as it was given. Runs are seeded, so it repeats the run exactly."""
    words = [word for word in args.words if word != "--json"]
    seeded = any(word.split("=")[0] == "--seed" for word in words)
    return shlex.join(["kvloom", *words, *([] if seeded else ["--seed", str(args.seed)])])


def cosim_view(result: "CosimResult", replay: str) -> list[RenderableType]:
    """The verdict first; on a mismatch, the place, both values and how to see it again."""
    view: list[RenderableType] = []
    if result.match and result.check == "transactions":
        view.append(f"match: every transaction was right, over {result.cycles:,} cycles")
    elif result.match:
        view.append(f"match: {result.design} equals its golden model on {result.cycles:,} cycles")
    view += unchecked_view(result.unchecked)
    if found := result.first_divergence:
        place = f" ({found.where})" if found.where else ""
        view.append(f"MISMATCH in cycle {found.cycle:,}: {found.signal}{place}")
        rows = [(f.name, f.golden, f.rtl) for f in found.fields]
        rows = rows or [(found.signal, found.golden, found.rtl)]
        shown = ((n, *_shorten(a, b), "differs" * (a != b)) for n, a, b in rows)
        view.append(table(("field", "golden", "RTL", ""), shown))
        if found.others:
            more = f" and {len(found.others) - 5} more" * (len(found.others) > 5)
            view.append(f"also differing in that cycle: {', '.join(found.others[:5])}{more}")
    if result.failure:
        view.append(f"FAILED in {result.failure}")

    if inner := result.first_inner_divergence:
        what = (
            f"the first block to leave its twin is a {inner.block}"
            if inner.block
            else "the first net to differ from kvloom's Verilog"
        )
        golden, rtl = _shorten(inner.golden, inner.rtl)
        view.append(f"{what}: {inner.net}, in cycle {inner.cycle:,}, is {rtl} and not {golden}")
        view += [f"  {inner.file}:{inner.line}"] if inner.file else []
    if points := result.cover_points:
        view.append(f"reached {len(points) - len(result.unreached)} of {len(points)} cover points")
        view += [
            f"  not reached: {p.name} ({p.hits:,} of {p.goal:,})" for p in points if not p.reached
        ]

    built = "s (reused)" if result.build_reused else "s"
    rate = f"s ({result.cycles / result.run_s:,.0f} cycles/s)"
    lines: list[Any] = [
        ("simulator", result.simulator),
        (
            "compared each cycle" if result.check == "cycles" else "watched",
            result.signals,
            f"signals, {result.bits:,} bits",
        ),
        *((k.replace("_", " "), v) for k, v in result.counters.items() if _is_scalar(v)),
        ("build", round(result.build_s, 1), built),
        ("run", round(result.run_s, 1), rate),
    ]
    view += ["", facts(*lines)]
    if absent := result.absent_probes:
        view.append(
            f"note: this RTL lacks {len(absent):,} inner signals that the bench would compare, "
            f"such as {absent[0]}; every port is still compared"
        )
    if result.golden_trace and result.rtl_trace:
        traces = shlex.join([str(result.golden_trace), str(result.rtl_trace)])
        view.append(f"traces: {traces}" if result.match else f"compare: kvloom diff {traces}")
    elif result.rtl_trace:
        view.append(f"trace: {result.rtl_trace}")
    if result.waves_view:
        view.append(f"waves: gtkwave {shlex.quote(str(result.waves_view))}")
    if not result.match:
        view.append(f"replay: {replay}")
    return view


def unchecked_view(files: Sequence[Path]) -> list[str]:
    names = ", ".join(map(str, files[:_SHOWN_FILES]))
    more = f" and {len(files) - _SHOWN_FILES:,} more" * (len(files) > _SHOWN_FILES)
    return [f"NOT CHECKED, as the top module does not use them: {names}{more}"] if files else []


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | float | str) or getattr(value, "ndim", None) == 0


def _shorten(golden: str, rtl: str) -> tuple[str, str]:
    """Cut two wide values down to the same digits, from just before the first that differs."""
    if (size := max(len(golden), len(rtl))) <= _LONGEST_VALUE:
        return golden, rtl
    golden, rtl = (each[:2] + each[2:].zfill(size - 2) for each in (golden, rtl))
    first = next((i for i, (a, b) in enumerate(zip(golden, rtl, strict=False)) if a != b), 0)
    start = max(0, min(first - 8, len(golden) - _LONGEST_VALUE))
    end = start + _LONGEST_VALUE
    before, after = "…" * (start > 0), "…" * (end < len(golden))
    return before + golden[start:end] + after, before + rtl[start:end] + after
