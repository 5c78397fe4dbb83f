"""The twin of the exponential."""

import numpy as np

from kvloom.model.fp.curve import evaluate, slot, tabulate
from kvloom.model.fp.number import decode, encode, infinity, nan, split
from kvloom.model.jit import inlined, kernel
from kvloom.spec.curves import Scaling, exp2_curve, exp_scaling
from kvloom.spec.fp import FORMATS, Format

_SIZES, _ROWS = tabulate(exp2_curve)
_SCALINGS = np.array([exp_scaling(fmt) for fmt in FORMATS.values()], np.int64)


@kernel
def exp(fmt: Format, a: int) -> int:
    """``e**a``, as ``2**whole`` times the table's ``2**fraction``."""
    negative, size = split(fmt, a)
    if size > infinity(fmt):
        return nan(fmt)
    bits, index_bits = _SIZES[slot(fmt)]
    range_bits, factor, factor_bits, point_bits = _SCALINGS[slot(fmt)]
    fits, power = to_fixed(fmt, a, Scaling(range_bits, factor, factor_bits, point_bits))
    if not fits:
        return 0 if negative else infinity(fmt)
    whole, fraction = power >> bits, power & (1 << bits) - 1
    return encode(fmt, False, evaluate(_ROWS[slot(fmt)], fraction, bits - index_bits), whole - bits)


@inlined
def to_fixed(fmt: Format, a: int, scaling: Scaling) -> tuple[bool, int]:
    """Whether ``a`` is in range and, if so, its scaled value, cut towards zero."""
    negative, size = split(fmt, a)
    digits, power = decode(fmt, size)
    if power + fmt.fraction_bits >= scaling.range_bits:
        return False, 0
    fixed = digits * scaling.factor >> min(scaling.factor_bits - scaling.point_bits - power, 63)
    return True, -fixed if negative else fixed
