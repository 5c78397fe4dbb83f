"""SiLU and the reciprocal square root, as tables of straight lines.

A row is picked by three fields, lowest first: the argument's first ``PIECE_BITS`` after the point,
its *band*, and its sign. Band 0 holds all arguments below ``2**LEAST_POWER``, each next band one
power of two, and ``LARGE`` the rest. The band ``ROOT`` is that of the square root, whose argument
is brought into [1, 4) first; in place of a sign it has whether that is 2 or more.
"""

import functools
import struct
from collections.abc import Callable
from decimal import Context, Decimal, localcontext

PIECE_BITS, BAND_BITS = 5, 4
LEAST_POWER, LARGE, ROOT = -9, 14, 15


def _silu(x: Decimal) -> Decimal:
    return x / (1 + (-x).exp())


def _line(
    curve: Callable[[Decimal], Decimal], start: Decimal, piece: int
) -> tuple[Decimal, Decimal]:
    """The chord, moved half of the way to the curve's middle."""
    low, high = (start * (1 + Decimal(n) / (1 << PIECE_BITS)) for n in (piece, piece + 1))
    slope, middle = (curve(high) - curve(low)) / (high - low), (low + high) / 2
    return slope, (curve(low) - slope * low + curve(middle) - slope * middle) / 2


def _row(sign: int, band: int, piece: int) -> tuple[Decimal | float, Decimal | float]:
    if band == ROOT:
        return _line(lambda x: 1 / x.sqrt(), Decimal(1 + sign), piece)
    if band in (0, LARGE):
        return (1 - sign if band else 0.5), 0
    return _line(_silu, (1 - 2 * sign) * Decimal(2) ** (LEAST_POWER + band - 1), piece)


@functools.cache
def line_table() -> tuple[tuple[int, ...], ...]:
    """Each row's slope and intercept, as FP32 patterns."""
    with localcontext(Context(prec=30)):  # Unlike the C library, the same on every machine.
        return tuple(
            struct.unpack("<2I", struct.pack("<2f", *_row(sign, band, piece)))
            for sign in range(2)
            for band in range(1 << BAND_BITS)
            for piece in range(1 << PIECE_BITS)
        )
