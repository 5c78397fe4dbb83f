"""``Σ weight × v`` in fixed point: the twins of ``Aligner`` and ``Sums``.

A *row* is the sums for one slice of V. They share a level, which follows the row's largest term.
"""

from kvloom.model.attention.numbers import Decoded, lowered
from kvloom.model.fp.number import bit_length
from kvloom.model.jit import inlined
from kvloom.model.records import Ints, Record, Table
from kvloom.spec.attention import AttentionParams
from kvloom.spec.fixed_point import (
    DITHER_BITS,
    DITHER_STEP,
    FIXED_WEIGHT_BITS,
    LEVEL_STEP,
    LOWEST_LEVEL,
    PART_BITS,
    TERM_DITHER_BITS,
    VALUE_BITS,
    WEIGHT_DITHER_BITS,
)


class Summing(Record):
    """Constants. The last three are those of ``AttentionParams``."""

    value_precision: int
    dropped_bits: int
    """The low bits of ``weight × v`` that a term does not keep."""
    value_bias: int
    rescale_steps: int


class Row(Record):
    level: int = 0
    """Its sums are worth ``digits × 16**level``."""


def new_summing(params: AttentionParams) -> Summing:
    return Summing(
        value_precision=params.element.precision,
        dropped_bits=FIXED_WEIGHT_BITS + params.value_bits - params.term_bits,
        value_bias=params.value_bias,
        rescale_steps=params.rescale_steps,
    )


@inlined
def align(s: Summing, slice_: Table[Decoded], values: Ints, group: Decoded) -> None:
    """Floating-point elements as integers under their largest exponent, cut towards zero."""
    group.exponent, group.special = 0, False
    for lane in range(len(values)):
        if slice_[lane].digits:
            group.exponent = max(group.exponent, slice_[lane].exponent)
        group.special |= slice_[lane].special
    for lane in range(len(values)):
        v = slice_[lane]
        below = min(max(group.exponent - v.exponent, 0), VALUE_BITS)
        size = v.digits << VALUE_BITS - s.value_precision >> below
        values[lane] = -size if v.negative else size


@inlined
def level_for(exponent: int, silent: bool) -> int:
    """The lowest level that has room for a term."""
    return LOWEST_LEVEL if silent else exponent >> 2


@inlined
def make_room(s: Summing, row: Row, sums: Ints, level: int, fresh: bool) -> None:
    """Raise a row to ``level`` if it lies lower. A ``fresh`` row holds nothing."""
    if fresh or level > row.level:
        for lane in range(len(sums)):
            sums[lane] = 0 if fresh else lowered(sums[lane], level - row.level, s.rescale_steps)
        row.level = level


@inlined
def dither_of(token: int) -> int:
    return token * DITHER_STEP & (1 << DITHER_BITS) - 1


@inlined
def fixed_weight(s: Summing, digits: int, exponent: int, steps: int, dither: int) -> int:
    """A weight as it multiplies values, for a row that lies ``steps`` above the term's level."""
    fine = digits << WEIGHT_DITHER_BITS >> LEVEL_STEP - 1 - exponent % LEVEL_STEP
    noise = dither >> DITHER_BITS - WEIGHT_DITHER_BITS
    return lowered(fine, steps, s.rescale_steps) + noise >> WEIGHT_DITHER_BITS


@inlined
def add_terms(s: Summing, sums: Ints, weight: int, values: Ints, dither: int) -> None:
    noise = dither & (1 << TERM_DITHER_BITS) - 1
    for lane in range(len(sums)):  # No product's lowest bit is kept.
        term = (weight * values[lane] & ~1) >> s.dropped_bits - TERM_DITHER_BITS
        sums[lane] += term + noise >> TERM_DITHER_BITS


@inlined
def fitting_level(row: Row, sums: Ints) -> int:
    """The lowest level, not below the row's, at which its sums have at most ``PART_BITS``."""
    digits = 0
    for lane in range(len(sums)):
        digits |= ~sums[lane] if sums[lane] < 0 else sums[lane]
    return row.level + max(0, -((PART_BITS - bit_length(digits)) // LEVEL_STEP))
