"""The arithmetic of the MAC array, bit for bit. ``mac`` has the timing.

A word is a row of 64-bit pieces, lowest first. ``i`` picks one of the arrays. Which unit and pass a
context has makes no difference to its sums, so the twin simply takes the contexts in turn.
"""

from typing import NamedTuple

from kvloom.model.attention import scores, sums
from kvloom.model.attention.numbers import Decoded, bits_at, decode, decode_scale, lowered
from kvloom.model.attention.scores import Dot, Scoring, Weight, new_scoring
from kvloom.model.attention.sums import Row, Summing, new_summing
from kvloom.model.bits import clear_words, copy_words, words_for
from kvloom.model.jit import inlined, kernel
from kvloom.model.records import Ints, Record, Table, ints, table
from kvloom.spec.attention import AttentionParams
from kvloom.spec.elements import ELEMENTS, GROUP, SCALE, Element
from kvloom.spec.fields import shift_of
from kvloom.spec.fixed_point import (
    FIXED_WEIGHT_BITS,
    LEVEL_BITS,
    LOWEST_LEVEL,
    PART_HEADER,
    WEIGHT_BITS,
)
from kvloom.spec.kv import OPERAND_BITS

_SCALE_BITS, _SCALE_PRECISION = SCALE.width, SCALE.precision
_SUM_LEVEL_AT, _LEVEL_AT = shift_of(PART_HEADER, "sum_level"), shift_of(PART_HEADER, "level")


class Shape(Record):
    """The fields of ``AttentionParams`` of these names."""

    word_slices: int
    token_slices: int
    flit_operands: int


class Task(Record):
    """How far the tokens since the last flush have come."""

    k_tokens: int = 0
    k_slice: int = 0
    """The place in its token of the next word's first slice."""
    v_tokens: int = 0
    v_slice: int = 0


class Head(Record):
    """One context."""

    query: Decoded = Decoded()
    """The largest exponent in its query, and whether any element is special."""
    dot: Dot = Dot()
    spoilt: bool = False
    total_row: Row = Row()
    total: Ints = ints(1)
    """The sum of its weights: a row of one lane."""


class MacMath(NamedTuple):
    """The data in ``count`` MAC arrays.

    Attributes:
        tasks, scoring: ``[i]``.
        heads: ``[i, context]``.
        queries: ``[i, context, slice, lane]``.
        weights: A ring, ``[i, context, token]``.
        rows: ``[i, context, slice]``, and ``vectors`` their sums, ``[i, context, slice, lane]``.
        parts: The part that is leaving, ``[i, word, piece]``.
        elements: Room for one slice, and ``values`` and ``group`` for it as integers.
    """

    operand: Element
    element: Element
    shape: Shape
    scoring: Table[Scoring]
    summing: Summing
    tasks: Table[Task]
    heads: Table[Head]
    queries: Table[Decoded]
    weights: Table[Weight]
    rows: Table[Row]
    vectors: Ints
    parts: Ints
    elements: Table[Decoded]
    values: Ints
    group: Decoded


def new_mac_math(params: AttentionParams, count: int) -> MacMath:
    p, rows = params, (count, params.contexts, params.token_slices)
    return MacMath(
        operand=ELEMENTS[p.number_format],
        element=p.element,
        shape=Shape(
            word_slices=p.word_slices, token_slices=p.token_slices, flit_operands=p.flit_operands
        ),
        scoring=table(new_scoring(p), count),
        summing=new_summing(p),
        tasks=table(Task(), count),
        heads=table(Head(), count, p.contexts),
        queries=table(Decoded(exponent=1), *rows, p.slice_elements),  # type: ignore
        weights=table(Weight(), count, p.contexts, p.lead_tokens),
        rows=table(Row(), *rows),
        vectors=ints(*rows, p.slice_elements),
        parts=ints(count, p.part_flits, words_for(p.payload_bits)),
        elements=table(Decoded(), p.slice_elements),
        values=ints(p.slice_elements),
        group=Decoded(),
    )


@kernel
def load_query(macs: MacMath, i: int, context: int, index: int, word: Ints) -> None:
    whole = macs.heads[i, context].query
    if index == 0:
        whole.exponent, whole.special = 0, False
    for n in range(macs.shape.flit_operands):
        slice_, lane = divmod(index * macs.shape.flit_operands + n, len(macs.values))
        q = macs.queries[i, context, slice_, lane]
        decode(macs.operand, bits_at(word, n, OPERAND_BITS), q)
        whole.exponent, whole.special = max(whole.exponent, q.exponent), whole.special | q.special


@kernel
def multiply(macs: MacMath, i: int, last_context: int, is_v: bool, word: Ints, scales: int) -> None:
    """Work on a beat that is taken. ``scales`` are those of the word's groups, lowest first."""
    lanes, width = len(macs.values), 1 + macs.element.exponent_bits + macs.element.fraction_bits
    for n in range(macs.shape.word_slices):
        for lane in range(lanes):
            decode(macs.element, bits_at(word, n * lanes + lane, width), macs.elements[lane])
        if macs.scoring[i].scaled:
            scale = scales >> n * lanes // GROUP * _SCALE_BITS & (1 << _SCALE_BITS) - 1
            decode_scale(scale, macs.group)
        if is_v:
            _take_values(macs, i, last_context)
        else:
            _take_keys(macs, i, last_context)


@inlined
def _take_keys(macs: MacMath, i: int, last_context: int) -> None:
    task = macs.tasks[i]
    ends = task.k_slice == macs.shape.token_slices - 1
    for context in range(last_context + 1):
        head = macs.heads[i, context]
        query: Table[Decoded] = macs.queries[i, context, task.k_slice]  # type: ignore
        if macs.scoring[i].scaled:
            scores.add_integers(
                head.dot, macs.scoring[i], query, head.query, macs.elements, macs.group
            )
        else:
            scores.add_floats(head.dot, macs.scoring[i], query, macs.elements)
        if ends:
            scores.weigh(head.dot, macs.scoring[i], _weight(macs, i, context, task.k_tokens))
    task.k_slice = 0 if ends else task.k_slice + 1
    task.k_tokens += ends


@inlined
def _weight(macs: MacMath, i: int, context: int, token: int) -> Weight:
    return macs.weights[i, context, token % macs.weights.shape[2]]  # type: ignore


@inlined
def _take_values(macs: MacMath, i: int, last_context: int) -> None:
    task, s, group = macs.tasks[i], macs.summing, macs.group
    if macs.scoring[i].scaled:
        for lane in range(len(macs.values)):
            macs.values[lane] = macs.elements[lane].digits
    else:
        sums.align(s, macs.elements, macs.values, group)
    fresh, dither = task.v_tokens == 0, sums.dither_of(task.v_tokens)

    for context in range(last_context + 1):
        head, weight = macs.heads[i, context], _weight(macs, i, context, task.v_tokens)
        digits = weight.digits << FIXED_WEIGHT_BITS - WEIGHT_BITS
        if task.v_slice == 0:
            level = sums.level_for(weight.exponent, False)
            sums.make_room(s, head.total_row, head.total, level, fresh)
            steps = head.total_row.level - level
            head.total[0] += sums.fixed_weight(s, digits, weight.exponent, steps, dither)
            head.spoilt = weight.spoilt or (head.spoilt and not fresh)
        head.spoilt |= group.special

        if macs.scoring[i].scaled:
            digits = digits * group.digits >> _SCALE_PRECISION
        exponent = weight.exponent + group.exponent - s.value_bias
        row, vector = macs.rows[i, context, task.v_slice], macs.vectors[i, context, task.v_slice]
        level = sums.level_for(exponent, group.exponent == 0)
        sums.make_room(s, row, vector, level, fresh)
        fixed = sums.fixed_weight(s, digits, exponent, row.level - level, dither)
        sums.add_terms(s, vector, fixed, macs.values, dither)

    ends = task.v_slice == macs.shape.token_slices - 1
    task.v_slice = 0 if ends else task.v_slice + 1
    task.v_tokens += ends


@kernel
def close_context(macs: MacMath, i: int, context: int) -> None:
    """Work on a flush that is taken: bring all rows to one level, and make the part."""
    head, vectors, lost_from = (
        macs.heads[i, context],
        macs.vectors[i, context],
        macs.summing.rescale_steps,
    )
    sum_level, level = sums.fitting_level(head.total_row, head.total), LOWEST_LEVEL
    for slice_ in range(len(vectors)):
        level = max(level, sums.fitting_level(macs.rows[i, context, slice_], vectors[slice_]))

    total = lowered(head.total[0], sum_level - head.total_row.level, lost_from)
    levels = (sum_level & (1 << LEVEL_BITS) - 1) << _SUM_LEVEL_AT | level << _LEVEL_AT
    clear_words(macs.parts[i, 0])
    macs.parts[i, 0, 0] = levels | (0 if head.spoilt else total)
    _, words, pieces = macs.parts.shape
    for n in range(2 * (words - 1) * pieces):
        slice_, lane = divmod(n, len(macs.values))
        digits = lowered(
            vectors[slice_, lane], level - macs.rows[i, context, slice_].level, lost_from
        )
        word, piece = macs.parts[i, 1 + n // 2 // pieces], n // 2 % pieces
        word[piece] = word[piece] | digits << 32 if n % 2 else digits & (1 << 32) - 1
    macs.tasks[i].k_tokens = macs.tasks[i].v_tokens = 0


@kernel
def part_word(macs: MacMath, i: int, index: int, out: Ints) -> None:
    """Word ``index`` (the timing's ``part_index``) of the part that is leaving."""
    copy_words(out, macs.parts[i, index])
