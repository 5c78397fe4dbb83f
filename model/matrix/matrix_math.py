"""The arithmetic of a tile's matrix lanes, bit for bit. ``matrix`` has the timing.

A word is a row of 64-bit pieces, lowest first. ``i`` picks one of the tiles.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.attention.numbers import as_signed, bits_at
from kvloom.model.bits import INDEX, words_for
from kvloom.model.jit import inlined, kernel
from kvloom.model.records import Ints, ints
from kvloom.model.vector.numbers import NAN, SPECIAL, put_lane, to_fp32
from kvloom.spec.elements import GROUP, SCALE
from kvloom.spec.fixed_point import VALUE_BITS
from kvloom.spec.matrix import ACTIVATION_BITS, PANEL_PLACES, SHIFT_BITS, TERM_BITS, MatrixShape

_SCALE_BITS, _SCALE_FRACTION = SCALE.width, SCALE.fraction_bits
_EXPONENTS, _MOST_SHIFT = 0xFF, (1 << SHIFT_BITS) - 1


class MatrixMath(NamedTuple):
    """The data in ``count`` tiles' lanes.

    Attributes:
        activations: ``[i, seat, column]``, and ``exponents`` theirs, ``[i, seat, flit]``.
        tops: ``[i, seat]``: the largest of those exponents.
        scales: ``[i]``: the last word of scales.
        totals: ``[i, seat]``: the row's sum so far.
        panels: A ring of the panels' sums, ``[i, place, seat]``.
        weights: Room for one slice, as integers.
    """

    shape: MatrixShape
    activations: NDArray[np.int32]
    exponents: Ints
    tops: Ints
    scales: Ints
    totals: Ints
    panels: Ints
    weights: NDArray[np.int32]


def new_matrix_math(shape: MatrixShape, count: int) -> MatrixMath:
    s, flit_words = shape, words_for(shape.flit_elements * ACTIVATION_BITS)
    return MatrixMath(
        shape=s,
        activations=np.zeros((count, s.seats, s.columns), np.int32),
        exponents=ints(count, s.seats, s.columns // s.flit_elements),
        tops=ints(count, s.seats),
        scales=ints(count, words_for(s.word_elements * s.element.bits)),
        totals=ints(count, s.seats),
        panels=ints(count, PANEL_PLACES, s.seats, flit_words),
        weights=np.zeros(s.slice_elements, np.int32),
    )


@kernel
def store_activations(
    math: MatrixMath, i: int, seat: int, place: int, exponent: int, word: Ints
) -> None:
    count = math.shape.flit_elements
    for n in range(count):
        digits = as_signed(bits_at(word, n, ACTIVATION_BITS), ACTIVATION_BITS)
        math.activations[i, seat, place * count + n] = digits
    math.exponents[i, seat, place] = exponent
    math.tops[i, seat] = max(exponent, math.tops[i, seat] if place else 0)


@inlined
def _line_up(math: MatrixMath, word: Ints) -> int:
    """Floating-point weights as integers under their largest exponent, which is returned."""
    fraction_bits, weights = math.shape.element.fraction_bits, math.weights
    halves, largest = word.view(np.uint16), 0
    for n in range(len(weights)):
        largest = max(largest, halves[n] & 0x7FFF)
    exponent = max(largest >> fraction_bits, largest != 0)
    for n in range(len(weights)):
        size = halves[n] & 0x7FFF
        own = max(size >> fraction_bits, 1)
        digits = size - (own - 1 << fraction_bits) << VALUE_BITS - 1 - fraction_bits
        digits >>= min(exponent - own & _EXPONENTS, VALUE_BITS)
        weights[n] = digits if halves[n] == size else -digits
    return exponent


@inlined
def _take_integers(math: MatrixMath, word: Ints, slice_: int) -> None:
    weights, stored = math.weights, word.view(np.int8)
    if math.shape.element.fraction_bits == 7:
        for n in range(len(weights)):
            weights[n] = stored[slice_ * GROUP + n & INDEX]
    else:
        for n in range(len(weights) // 2):
            pair = stored[slice_ * GROUP // 2 + n & INDEX]
            weights[2 * n], weights[2 * n + 1] = as_signed(pair, 4), pair >> 4


@kernel
def multiply(
    math: MatrixMath, i: int, seats: int, top: int, column: int, used: int, word: Ints
) -> None:
    """Add word ``column`` of a row to its sums. ``used`` words have come since the scales."""
    s, weights = math.shape, math.weights
    for slice_ in range(max(1, s.word_elements // GROUP)):
        first = column * s.word_elements + slice_ * GROUP
        if s.scale_period:
            _take_integers(math, word, slice_)
            bits = bits_at(math.scales[i], used * s.word_elements // GROUP + slice_, _SCALE_BITS)
            exponent = max((bits & 0x7FFF) >> _SCALE_FRACTION, 1)
            scale = (bits & 0x7FFF) - (exponent - 1 << _SCALE_FRACTION)
            scale = -scale if bits >> 15 else scale
        else:
            exponent, scale = _line_up(math, word), 1
        flit = first // s.flit_elements
        for seat in range(seats):
            activations, dot = math.activations[i, seat, first:], 0
            for n in range(len(weights)):
                dot += weights[n] * activations[n]
            below = math.tops[i, seat] - math.exponents[i, seat, flit] & _EXPONENTS
            shift = min(below + (top - exponent & _EXPONENTS), _MOST_SHIFT)
            share = (dot >> s.dropped_bits) * scale
            math.totals[i, seat] += share << TERM_BITS - s.share_bits >> shift


@kernel
def end_row(math: MatrixMath, i: int, seats: int, top: int, place: int, row: int) -> None:
    for seat in range(seats):
        own_top = math.tops[i, seat]
        bits = to_fp32(math.totals[i, seat], top + own_top + math.shape.exponent_offset)
        put_lane(math.panels[i, place, seat], row, NAN if own_top == SPECIAL else bits)
        math.totals[i, seat] = 0
