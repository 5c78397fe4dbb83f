"""A sweep file: a command, fixed flags, a grid, and what to report."""

import math
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, model_validator

from kvloom.spec.errors import InputError
from kvloom.spec.files.config import read_config
from kvloom.spec.params import Params, param

MAX_POINTS = 100_000
SEED = "seed"

Direction = Literal["min", "max"]


class Defaults(NamedTuple):
    """What is reported for a command unless the file says otherwise."""

    metrics: tuple[str, ...]
    pareto: dict[str, Direction]


def _trade_off(**pareto: Direction) -> Defaults:
    return Defaults(tuple(pareto), pareto)


COMMANDS = {
    "noc": _trade_off(accepted="max", latency_cycles="min"),
    "meshkv": _trade_off(tokens_per_s="max", flit_hops="min"),
    "decode": _trade_off(tokens_per_s="max", memory_utilisation="max"),
    "pim": _trade_off(time_s="min", energy_j="min"),
    "papi": _trade_off(time_s="min", energy_j="min"),
    "mocap": _trade_off(throughput_per_s="max", latency_s="min"),
    "serve": Defaults(
        ("goodput_per_s", "cost_per_million_tokens", "tokens_per_s", "ttft_s.p99"),
        {"goodput_per_s": "max", "cost_per_million_tokens": "min"},
    ),
    "cosim": Defaults(("cycles",), {}),
}


def _as_parameters(table: dict[str, Any]) -> dict[str, Any]:
    """``packet-flits``, as on the command line, is ``packet_flits``."""
    named = {flag.removeprefix("--").replace("-", "_"): value for flag, value in table.items()}
    if len(named) < len(table):
        raise ValueError("a flag is given twice, with - and with _")
    return named


def _axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, dict):
        values = _steps(name, values)
    if not isinstance(values, list) or not values:
        raise ValueError(
            f"[grid] {name} should be a list of values, or {{ from = 1, to = 9, step = 2 }}; "
            "a single value goes in [fixed]"
        )
    if len(set(map(repr, values))) < len(values):
        raise ValueError(f"[grid] {name} lists a value twice")
    return values


def _steps(name: str, span: dict[str, Any]) -> list[Any]:
    span = {"step": 1} | span
    numbers = all(type(n) in (int, float) and math.isfinite(n) for n in span.values())
    if span.keys() != {"from", "to", "step"} or not numbers or span["step"] <= 0:
        raise ValueError(f"[grid] {name} should have the numbers from, to and a step above 0")
    # In decimal, so that 0.1 to 0.3 ends at 0.3.
    first, last, step = (Decimal(str(span[key])) for key in ("from", "to", "step"))
    count = math.floor((last - first) / step) + 1
    if count > MAX_POINTS:
        raise ValueError(f"[grid] {name} has more values than the limit of {MAX_POINTS:,}")
    kind = int if type(span["from"]) is type(span["step"]) is int else float
    return [kind(first + i * step) for i in range(count)]


Flags = Annotated[dict[str, Any], AfterValidator(_as_parameters)]


class SweepParams(Params):
    command: str = param(..., f"the command to run: {', '.join(COMMANDS)}")
    fixed: Flags = param({}, "flags that every point has")
    grid: Flags = param(..., "a list of values for each flag that varies, and for seed")
    baseline: Flags | None = param(None, "the grid values that ratios refer to (the first point)")
    metrics: tuple[str, ...] | None = param(None, "the results to summarise and plot")
    pareto: dict[str, Direction] | None = param(None, "min or max, for each objective")
    x: str | None = param(None, "the grid flag along the plots' horizontal axis")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command not in COMMANDS:
            raise ValueError(f"command {self.command!r} is not one of {', '.join(COMMANDS)}")
        if not self.grid:
            raise ValueError("[grid] is empty; list the values of at least one flag")
        if both := sorted(self.fixed.keys() & self.grid.keys()):
            raise ValueError(f"{both[0]} is in both [fixed] and [grid]; keep one")
        axes = self.axes
        if (points := math.prod(map(len, axes.values()))) > MAX_POINTS:
            raise ValueError(f"the grid has {points:,} points, over the limit of {MAX_POINTS:,}")
        for name, value in (self.baseline or {}).items():
            if name == SEED or value not in axes.get(name, ()):
                raise ValueError(f"the baseline's {name} = {value!r} is not a design in [grid]")
        if self.x is not None and self.x.replace("-", "_") not in axes:
            raise ValueError(f"x = {self.x!r} is not in [grid]")
        return self

    @property
    def axes(self) -> dict[str, list[Any]]:
        return {name: _axis(name, values) for name, values in self.grid.items()}

    def points(self, seed: int) -> list[dict[str, Any]]:
        """Every combination of the grid's values, each with a seed, which varies fastest."""
        axes = self.axes
        axes[SEED] = axes.pop(SEED, [self.fixed.get(SEED, seed)])
        if not all(type(seed) is int and seed >= 0 for seed in axes[SEED]):
            raise InputError("a seed should be a whole number, 0 or more")
        return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def read_sweep(path: Path, overrides: dict[str, Any] | None = None) -> SweepParams:
    """``overrides`` fix flags, whether the file has them in ``[fixed]`` or in ``[grid]``."""
    values, overrides = read_config(path, "sweep file"), overrides or {}
    try:
        params = SweepParams.of(values)
        if not overrides:
            return params

        def without(table: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in table.items() if name not in overrides}

        return params.replace(
            fixed=params.fixed | overrides,
            grid=without(params.grid),
            baseline=without(params.baseline or {}) or None,
            x=None if params.x in overrides else params.x,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
