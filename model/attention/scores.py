"""From a query and a key to a token's weight: the twins of ``Dot`` and ``Weigher``."""

import numpy as np

from kvloom.model.attention.numbers import Decoded, as_signed
from kvloom.model.jit import inlined
from kvloom.model.records import Record, Table
from kvloom.spec.attention import AttentionParams
from kvloom.spec.elements import SCALE
from kvloom.spec.fixed_point import (
    DOT_RANGE_BITS,
    FACTOR_BITS,
    POINT_BITS,
    SCALE_FIELDS,
    SHARE_BITS,
    TABLE_BITS,
    WIDE_BITS,
    exp2_table,
)

_TABLE = np.array(exp2_table())
_SCALE_PRECISION = SCALE.precision
_DOT_BITS = 1 + DOT_RANGE_BITS + POINT_BITS
_FINE_BITS = 3
_BOOST_BITS = dict(SCALE_FIELDS)["boost"]


class Scoring(Record):
    """Constants of ``AttentionParams``, and then the task's scale."""

    query_precision: int
    key_precision: int
    scaled: bool
    highest_dot_exponent: int
    score_factor: int
    factor_shift: int
    factor: int
    boost: int = 0


class Dot(Record):
    """A token's ``q · k`` so far."""

    total: int = 0
    """With ``POINT_BITS`` after the point."""
    spoilt: bool = False


class Weight(Record):
    """``digits × 2**(exponent - POINT_BITS)``: what a K token leaves for its V token."""

    digits: int = 0
    exponent: int = 0
    spoilt: bool = False
    """It makes its head NaN."""


def new_scoring(params: AttentionParams) -> Scoring:
    return Scoring(
        query_precision=params.operand_format.precision,
        key_precision=params.element.precision,
        scaled=params.element.scaled,
        highest_dot_exponent=params.highest_dot_exponent,
        score_factor=params.score_factor,
        factor_shift=params.factor_shift,
        factor=params.score_factor,
    )


@inlined
def set_scale(s: Scoring, scale: int) -> None:
    s.factor, s.boost = scale & (1 << FACTOR_BITS) - 1, as_signed(scale >> FACTOR_BITS, _BOOST_BITS)


@inlined
def add_floats(dot: Dot, s: Scoring, query: Table[Decoded], key: Table[Decoded]) -> None:
    """Line a slice's products up with the largest, and add them.

    A product moves down by 0 to 3 places in its query's digits, and by fours in its key's.
    """
    largest = 0
    for lane in range(len(key)):
        largest = max(largest, query[lane].exponent + key[lane].exponent)
        dot.spoilt |= query[lane].special | key[lane].special
    share = 0
    for lane in range(len(key)):
        q, k = query[lane], key[lane]
        below = largest - q.exponent - k.exponent
        a = (-q.digits if q.negative != k.negative else q.digits) << _FINE_BITS - below % 4
        b = k.digits << WIDE_BITS - s.key_precision >> 4 * min(below // 4, 7)
        share += a * b >> s.query_precision + _FINE_BITS + WIDE_BITS - SHARE_BITS
    _add_share(dot, s, share, largest)


@inlined
def add_integers(
    dot: Dot, s: Scoring, query: Table[Decoded], whole: Decoded, key: Table[Decoded], scale: Decoded
) -> None:
    """Line the query up with ``whole``, the largest of all its elements; add; then scale."""
    share = 0
    for lane in range(len(key)):
        q = query[lane]
        a = (-q.digits if q.negative else q.digits) << WIDE_BITS - s.query_precision
        a >>= min(whole.exponent - q.exponent, 31)
        share += a * key[lane].digits >> WIDE_BITS + s.key_precision - SHARE_BITS
    dot.spoilt |= whole.special | scale.special
    _add_share(dot, s, share * scale.digits >> _SCALE_PRECISION, whole.exponent + scale.exponent)


@inlined
def _add_share(dot: Dot, s: Scoring, share: int, exponent: int) -> None:
    room = s.highest_dot_exponent - s.boost - exponent
    if room < 0:
        dot.spoilt = True
    else:
        dot.total += share << DOT_RANGE_BITS + 1 - SHARE_BITS + POINT_BITS >> min(room, 63)


@inlined
def weigh(dot: Dot, s: Scoring, weight: Weight) -> None:
    """End a token. It weighs ``2**score``, on a straight line between a table's entries."""
    total = as_signed(dot.total, _DOT_BITS)
    score = total * s.factor >> s.factor_shift
    offset_bits = POINT_BITS - TABLE_BITS
    entry, offset = score >> offset_bits & len(_TABLE) - 1, score & (1 << offset_bits) - 1
    weight.digits = _TABLE[entry, 0] + (_TABLE[entry, 1] * offset >> offset_bits)
    weight.exponent = score >> POINT_BITS
    weight.spoilt = dot.spoilt or total != dot.total
    dot.total, dot.spoilt = 0, False
