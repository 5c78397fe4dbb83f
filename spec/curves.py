"""The tables behind the exponential and the reciprocal: a parabola for each slice of [0, 1]."""

import functools
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from typing import NamedTuple

from kvloom.spec.fp import Format

_EXTRA_BITS = 5  # Kept below the format's precision, so that truncations cost little.
_EXACT = Context(prec=40)  # Unlike the C library's functions, the same on every machine.


class Curve(NamedTuple):
    """A function from [0, 1] to [1, 2] in fixed point, with ``bits`` bits after the point.

    The argument's top ``index_bits`` pick a row ``(c0, c1, c2)``, and the rest are an offset ``t``
    in [0, 1). The value is ``c0 + floor(t * (c1 + floor(t * c2)))``.
    """

    bits: int
    index_bits: int
    rows: tuple[tuple[int, int, int], ...]


class Scaling(NamedTuple):
    """How a number is multiplied by a constant and cut to fixed point, to serve as a power of two.

    Attributes:
        range_bits: Numbers from ``2**range_bits`` up in size do not fit.
        factor: The constant, with ``factor_bits`` bits after the point.
        point_bits: The result's bits after the point.
    """

    range_bits: int
    factor: int
    factor_bits: int
    point_bits: int


@functools.cache
def exp2_curve(fmt: Format) -> Curve:
    """``2**x``."""
    return _fit(fmt, lambda x: 2**x)


@functools.cache
def recip_curve(fmt: Format) -> Curve:
    """``2 / (1 + x)``."""
    return _fit(fmt, lambda x: 2 / (1 + x))


@functools.cache
def exp_scaling(fmt: Format) -> Scaling:
    """``e**x`` is ``2**(x * log2(e))``. Past the range, it is zero or infinite in ``fmt``."""
    range_bits = int((fmt.bias + fmt.precision) * _EXACT.ln(2)).bit_length()
    point_bits = exp2_curve(fmt).bits
    factor_bits = point_bits + range_bits
    return Scaling(range_bits, log2_e(factor_bits), factor_bits, point_bits)


def log2_e(bits: int, *, over_root_of: int = 1) -> int:
    """``log2(e) / sqrt(over_root_of)``, with ``bits`` bits after the point."""
    with localcontext(_EXACT):
        return round(2**bits / Decimal(2).ln() / Decimal(over_root_of).sqrt())


def _fit(fmt: Format, function: Callable[[Decimal], Decimal]) -> Curve:
    """Each parabola passes through the function at both ends and the middle of its slice."""
    bits, index_bits = fmt.precision + _EXTRA_BITS, (fmt.precision + 2) // 3
    halves = 2 << index_bits
    with localcontext(_EXACT):
        points = [function(Decimal(n) / halves) * 2**bits for n in range(halves + 1)]
        rows = tuple(
            (
                round(start),
                round(4 * middle - 3 * start - end),
                round(2 * (start + end) - 4 * middle),
            )
            for start, middle, end in zip(points[:-1:2], points[1::2], points[2::2], strict=True)
        )
    return Curve(bits, index_bits, rows)
