"""The twin of the exponential."""

import numpy as np

from kvloom.model.fp.curve import evaluate, slot, tabulate
from kvloom.model.fp.number import decode, encode, infinity, nan, split
from kvloom.model.jit import kernel
from kvloom.spec.curves import exp2_curve, exp_scaling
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
    range_bits, log2_e, log2_e_bits = _SCALINGS[slot(fmt)]
    digits, power = decode(fmt, size)
    if power + fmt.fraction_bits >= range_bits:
        return 0 if negative else infinity(fmt)
    fixed = digits * log2_e >> min(log2_e_bits - bits - power, 63)
    fixed = -fixed if negative else fixed
    whole, fraction = fixed >> bits, fixed & (1 << bits) - 1
    return encode(fmt, False, evaluate(_ROWS[slot(fmt)], fraction, bits - index_bits), whole - bits)
