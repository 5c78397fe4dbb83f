"""Evaluating a tabulated function, as the hardware does."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kvloom.model.jit import inlined
from kvloom.spec.curves import Curve
from kvloom.spec.fp import FORMATS, Format

_FORMATS = tuple(FORMATS.values())


def tabulate(curve_of: Callable[[Format], Curve]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each format's ``(bits, index_bits)`` and rows, as arrays to be indexed by ``slot``."""
    curves = [curve_of(fmt) for fmt in _FORMATS]
    rows = np.zeros((len(curves), max(len(curve.rows) for curve in curves), 3), np.int64)
    for table, curve in zip(rows, curves, strict=True):
        table[: len(curve.rows)] = curve.rows
    return np.array([(curve.bits, curve.index_bits) for curve in curves], np.int64), rows


@inlined
def slot(fmt: Format) -> int:
    """The format's place in ``FORMATS``."""
    for index in range(len(_FORMATS)):
        if _FORMATS[index].fraction_bits == fmt.fraction_bits:
            return index
    return -1


@inlined
def evaluate(rows: NDArray[np.int64], argument: int, offset_bits: int) -> int:
    """The curve where ``argument``, less its low ``offset_bits``, is the row."""
    row, offset = argument >> offset_bits, argument & (1 << offset_bits) - 1
    slope = rows[row, 1] + (rows[row, 2] * offset >> offset_bits)
    return int(rows[row, 0] + (slope * offset >> offset_bits))
