"""Each unit's twin over whole arrays, by the name of its operation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.fp.add import add
from kvloom.model.fp.arrays import bits_type
from kvloom.model.fp.compare import compare, maximum
from kvloom.model.fp.convert import convert
from kvloom.model.fp.exp import exp
from kvloom.model.fp.fma import fma
from kvloom.model.fp.mul import mul
from kvloom.model.fp.recip import recip
from kvloom.model.jit import kernel
from kvloom.spec.fp import Format

Table = NDArray[np.int64]  # A row for each vector, and a column for each port.

FLAGS = ("less", "equal", "unordered")


@kernel
def _add(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = add(fmt, x[i, 0], x[i, 1])


@kernel
def _mul(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = mul(fmt, result, x[i, 0], x[i, 1])


@kernel
def _fma(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = fma(fmt, result, x[i, 0], x[i, 1], x[i, 2])


@kernel
def _convert(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = convert(fmt, result, x[i, 0])


@kernel
def _compare(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = maximum(fmt, x[i, 0], x[i, 1])
        y[i, 1], y[i, 2], y[i, 3] = compare(fmt, x[i, 0], x[i, 1])


@kernel
def _exp(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = exp(fmt, x[i, 0])


@kernel
def _recip(fmt: Format, result: Format, x: Table, y: Table) -> None:
    for i in range(len(x)):
        y[i, 0] = recip(fmt, x[i, 0])


_LOOPS = {
    "add": _add,
    "mul": _mul,
    "fma": _fma,
    "convert": _convert,
    "compare": _compare,
    "exp": _exp,
    "recip": _recip,
}


def compute(
    operation: str, fmt: Format, result: Format, operands: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """The bit patterns on each result port, for those on each operand port."""
    x = np.column_stack([operands[port] for port in sorted(operands)]).astype(np.int64)
    flags = FLAGS if operation == "compare" else ()
    y = np.empty((len(x), 1 + len(flags)), np.int64)
    _LOOPS[operation](fmt, result, x, y)
    results = {flag: y[:, 1 + column].astype(np.uint8) for column, flag in enumerate(flags)}
    return {"y": y[:, 0].astype(bits_type(result)), **results}
