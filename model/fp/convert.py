"""The twin of the converter."""

from kvloom.model.fp.number import decode, encode, infinity, join, nan, split
from kvloom.model.jit import kernel
from kvloom.spec.fp import Format


@kernel
def convert(fmt: Format, result: Format, a: int) -> int:
    """``a``, which is in ``fmt``, rounded to ``result``."""
    negative, size = split(fmt, a)
    if size > infinity(fmt):
        return nan(result)
    if size == infinity(fmt):
        return join(result, negative, infinity(result))
    digits, power = decode(fmt, size)
    return encode(result, negative, digits, power)
