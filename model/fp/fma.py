"""The twin of the fused multiply-adder."""

from kvloom.model.fp.add import add, encode_sum
from kvloom.model.fp.mul import mul
from kvloom.model.fp.number import decode, infinity, split
from kvloom.model.jit import kernel
from kvloom.spec.fp import Format


@kernel
def fma(fmt: Format, result: Format, a: int, b: int, c: int) -> int:
    """``a × b + c`` with one rounding; ``a`` and ``b`` are in ``fmt``, and ``c`` in ``result``."""
    a_negative, a_size = split(fmt, a)
    b_negative, b_size = split(fmt, b)
    c_negative, c_size = split(result, c)
    if max(a_size, b_size) >= infinity(fmt):
        return add(result, mul(fmt, result, a, b), c)
    if c_size >= infinity(result):
        return add(result, 0, c)  # A finite product changes nothing, however large.
    a_digits, a_power = decode(fmt, a_size)
    b_digits, b_power = decode(fmt, b_size)
    c_digits, c_power = decode(result, c_size)
    negative, digits, power = a_negative != b_negative, a_digits * b_digits, a_power + b_power
    return encode_sum(result, negative, digits, power, c_negative, c_digits, c_power)
