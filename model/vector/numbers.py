"""The vector unit's arithmetic on one lane, bit for bit. Numbers are FP32 patterns."""

import numpy as np

from kvloom.model.attention.numbers import bits_at
from kvloom.model.fp.number import decode, encode, infinity, split
from kvloom.model.intrinsics import bit_length
from kvloom.model.jit import inlined
from kvloom.model.records import Ints
from kvloom.spec.fp import FP32, Format
from kvloom.spec.lines import BAND_BITS, LARGE, LEAST_POWER, PIECE_BITS, ROOT, line_table
from kvloom.spec.matrix import ACTIVATION_BITS
from kvloom.spec.vector import GUARD_BITS, Function

NAN, SPECIAL, _ONE, _SIGN = FP32.nan, FP32.special_exponent, FP32.one, FP32.sign_bit
_WIDTH, _FRACTION, _BIAS = FP32.width, FP32.fraction_bits, FP32.bias
_HIDDEN, _LOWEST = 1 << _FRACTION, -1000
_MULTIPLY, _ADD, _SILU, _RSQRT = map(int, Function)
MOST_PIECES = 8
"""A word is a row of up to this many 64-bit pieces, lowest first."""
_LINES = np.array(line_table())


@inlined
def lane_of(word: Ints, lane: int) -> int:
    return bits_at(word, lane, _WIDTH)


@inlined
def put_lane(word: Ints, lane: int, bits: int) -> None:
    put_field(word, lane, _WIDTH, bits)


@inlined
def put_field(word: Ints, index: int, width: int, bits: int) -> None:
    piece, shift = divmod(index * width, 64)
    word[piece] = word[piece] & ~((1 << width) - 1 << shift) | bits << shift


@inlined
def exponent_of(bits: int) -> int:
    return bits >> _FRACTION & SPECIAL


@inlined
def _digits_of(bits: int) -> int:
    return bits & _HIDDEN - 1 | _HIDDEN if exponent_of(bits) else 0


@inlined
def to_fp32(number: int, exponent: int) -> int:
    """``exponent`` is the biased one of ``number``'s lowest bit."""
    size = abs(number)
    excess = bit_length(size) - 1 - _FRACTION
    biased = exponent + excess + _FRACTION
    if size == 0 or biased <= 0:
        return 0
    digits = size >> excess if excess > 0 else size << -excess
    return (
        NAN
        if biased >= SPECIAL
        else _SIGN * (number < 0) | (biased << _FRACTION) + digits - _HIDDEN
    )


@inlined
def _multiply_add(a: int, b: int, c: int, halvings: int) -> int:
    """``(a × b + c) / 2**halvings``. The sum's two terms are cut ``GUARD_BITS`` below the last
    digit of the one with the larger exponent."""
    product = _digits_of(a) * _digits_of(b) >> _FRACTION - GUARD_BITS
    addend = _digits_of(c) << GUARD_BITS
    product_exponent = exponent_of(a) + exponent_of(b) - _BIAS if product else _LOWEST
    addend_exponent = exponent_of(c) if addend else _LOWEST
    exponent = max(product_exponent, addend_exponent)
    product >>= min(exponent - product_exponent, _WIDTH)
    addend >>= min(exponent - addend_exponent, _WIDTH)
    total = (-product if (a ^ b) & _SIGN else product) + (-addend if c & _SIGN else addend)
    return to_fp32(total, exponent - _FRACTION - GUARD_BITS - halvings)


@inlined
def apply(function: int, a: int, b: int) -> int:
    if exponent_of(a) == SPECIAL or (function < _SILU and exponent_of(b) == SPECIAL):
        return NAN
    c, halvings, power = 0, 0, exponent_of(a) - _BIAS
    if function == _ADD:
        b, c = _ONE, b
    elif function != _MULTIPLY:
        sign, band = a >> _WIDTH - 1, min(max(power - LEAST_POWER + 1, 0), LARGE)
        if function == _RSQRT:
            sign, band, halvings = power & 1, ROOT, power >> 1
            a = _BIAS + sign << _FRACTION | a & _HIDDEN - 1
        row = (sign << BAND_BITS | band) << PIECE_BITS | (a & _HIDDEN - 1) >> _FRACTION - PIECE_BITS
        b, c = _LINES[row, 0], _LINES[row, 1]
    return _multiply_add(a, b, c, halvings)


@inlined
def widen(half: Format, bits: int) -> int:
    negative, size = split(half, bits)
    digits, power = decode(half, size)
    return (
        NAN if size >= infinity(half) else to_fp32(-digits if negative else digits, power + _BIAS)
    )


@inlined
def to_operand(operand: Format, bits: int) -> int:
    """To nearest even. NaN becomes infinite, which spoils a head all the same."""
    return encode(
        operand, bits & _SIGN != 0, _digits_of(bits), exponent_of(bits) - _BIAS - _FRACTION
    )


@inlined
def to_activation(bits: int, largest: int) -> int:
    """An integer under its group's ``largest`` exponent. Halves round away from zero."""
    twice = _digits_of(bits) >> _FRACTION + 1 - ACTIVATION_BITS + min(
        largest - exponent_of(bits), 16
    )
    size = min(twice + 1 >> 1, (1 << ACTIVATION_BITS - 1) - 1)
    return (-size if bits & _SIGN else size) & (1 << ACTIVATION_BITS) - 1


@inlined
def rank_of(bits: int) -> int:
    """Orders as the numbers do, with NaN above all."""
    return bits ^ (2 * _SIGN - 1 if bits & _SIGN else _SIGN)
