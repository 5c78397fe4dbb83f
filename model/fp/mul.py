"""The twin of the multiplier."""

from kvloom.model.fp.number import decode, encode, infinity, join, nan, split
from kvloom.model.jit import kernel
from kvloom.spec.fp import Format


@kernel
def mul(fmt: Format, result: Format, a: int, b: int) -> int:
    """``a × b``, with the operands in ``fmt`` and the product rounded to ``result``."""
    a_negative, a_size = split(fmt, a)
    b_negative, b_size = split(fmt, b)
    negative = a_negative != b_negative
    if max(a_size, b_size) >= infinity(fmt):
        if max(a_size, b_size) > infinity(fmt) or min(a_size, b_size) == 0:
            return nan(result)
        return join(result, negative, infinity(result))
    a_digits, a_power = decode(fmt, a_size)
    b_digits, b_power = decode(fmt, b_size)
    return encode(result, negative, a_digits * b_digits, a_power + b_power)
