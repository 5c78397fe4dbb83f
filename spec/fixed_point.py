"""The widths of the attention datapath's numbers, and its table of powers of two.

A *level* is a shared exponent in base sixteen: a sum at level ``n`` is worth ``digits × 16**n``.
"""

import functools
from decimal import Context, Decimal, localcontext

from kvloom.spec.fields import Fields

# q · k
WIDE_BITS = 24
"""The field in which one factor's digits are shifted: the most that any Xilinx DSP takes."""
SHARE_BITS = 27
"""What is kept of the largest product in a slice. The others line up with it."""
DOT_RANGE_BITS = 20
"""Each product, and ``q · k`` itself, must be below ``2**DOT_RANGE_BITS``, or the head is NaN."""
POINT_BITS = 16
"""Bits after the point in ``q · k``, in a score and in a weight."""
FACTOR_BITS = 17
"""Significant bits of what turns ``q · k`` into a score, such as ``log2(e) / sqrt(head_dim)``."""
SCALE_FIELDS: Fields = (("factor", FACTOR_BITS), ("boost", 4))
"""A task's scale: a score is ``q · k × 2**boost × factor >> factor_shift``. ``boost`` is signed."""
SCORE_BITS = DOT_RANGE_BITS + 1
"""A score's signed whole part, which is its weight's exponent."""

# weight = 2**score
WEIGHT_BITS = 1 + POINT_BITS
TABLE_BITS = 6
"""A score's first bits after the point pick a row of ``exp2_table``."""

# weight × v
VALUE_BITS = 16
"""The field in which the digits of a floating-point value line up with its slice's largest."""
FIXED_WEIGHT_BITS = 24
"""The field in which a weight lines up with the level of the sums that it adds to."""
WEIGHT_DITHER_BITS, TERM_DITHER_BITS = 8, 7
DITHER_BITS, DITHER_STEP = 16, 0x9E37
"""Token ``t`` rounds with ``t × DITHER_STEP``, which is 2**16 over the golden ratio. Its top bits
round the weight and its bottom bits the products, so that many faint tokens add up without bias."""

LEVEL_STEP = 4
LEVEL_BITS = 19
LOWEST_LEVEL = -(1 << LEVEL_BITS - 1)

# Parts
PART_BITS = 26
"""The digits in a part, without the sign."""
PART_HEADER: Fields = (("sum", PART_BITS), ("sum_level", LEVEL_BITS), ("level", LEVEL_BITS))
"""A part's first word: the sum of the weights at its level, and the level of the vector.

The vector fills the words after it, in signed 32-bit fields. A sum of zero makes the head NaN."""


@functools.cache
def exp2_table() -> tuple[tuple[int, int], ...]:
    """``(start, rise)`` of ``2**x`` over each slice of [0, 1], in a weight's fixed point."""
    rows = 1 << TABLE_BITS
    with localcontext(Context(prec=40)):  # Unlike the C library, the same on every machine.
        ends = [int(2 ** (POINT_BITS + Decimal(n) / rows)) for n in range(rows + 1)]
    return tuple((ends[n], ends[n + 1] - ends[n]) for n in range(rows))
