"""The twins of ``hw.vector.packer`` and ``hw.vector.argmax``: what leaves the vector unit.

Results wait for the last of their group. They then leave it one a cycle, and can leave the outbox
``PACK_LATENCY`` cycles later: as they are for a ``WRITE``, and otherwise two to a flit.
"""

from kvloom.model.bits import copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector.instruction import SPREAD, WRITE
from kvloom.model.vector.numbers import (
    MOST_PIECES,
    NAN,
    exponent_of,
    lane_of,
    put_field,
    rank_of,
    to_activation,
    to_operand,
)
from kvloom.spec.elements import GROUP
from kvloom.spec.fields import shift_of
from kvloom.spec.kv import OPERAND_BITS
from kvloom.spec.vector import OUTBOX_WORDS, PACK_LATENCY, PICKED, VectorShape
from kvloom.spec.weights import MAX_SEATS

_IS_NAN_AT = shift_of(PICKED, "is_nan")


class Packer(Record):
    waiting: int = 0
    """The words of the group so far."""
    group: Ints = ints(GROUP // 2, MOST_PIECES)
    free_at: int = 0
    """The cycle after the last in which a word leaves its group."""

    packed: int = 0
    sent: int = 0
    ready_at: Ints = ints(OUTBOX_WORDS)
    """With the next two, the outbox: a ring of the words from ``sent`` up to ``packed``."""
    exponents: Ints = ints(OUTBOX_WORDS)
    outbox: Ints = ints(OUTBOX_WORDS, MOST_PIECES)

    best_logits: Ints = ints(MAX_SEATS)
    best_tokens: Ints = ints(MAX_SEATS)


@fragment
def has_word(packer: Packer, now: int) -> bool:
    return packer.sent != packer.packed and now >= packer.ready_at[packer.sent % OUTBOX_WORDS]


@fragment
def picked(packer: Packer, seat: int) -> int:
    """The word of a ``PICK``."""
    return packer.best_tokens[seat] | (packer.best_logits[seat] == NAN) << _IS_NAN_AT


@kernel
def compare_logits(packer: Packer, lanes: int, seat: int, place: int, word: Ints) -> None:
    """The first of the largest wins. Token 0 starts afresh."""
    for lane in range(lanes):
        token, logit = place * lanes + lane, lane_of(word, lane)
        if token == 0 or rank_of(logit) > rank_of(packer.best_logits[seat]):
            packer.best_logits[seat], packer.best_tokens[seat] = logit, token


@kernel
def take_result(
    packer: Packer, shape: VectorShape, action: int, now: int, word: Ints, is_last: bool
) -> None:
    copy_words(packer.group[packer.waiting], word)
    packer.waiting += 1
    if packer.waiting * shape.lanes != GROUP and not is_last:
        return
    largest, start = 0, max(now + shape.group_latency, packer.free_at)
    for n in range(packer.waiting):
        for lane in range(shape.lanes):
            largest = max(largest, exponent_of(lane_of(packer.group[n], lane)))
    for n in range(packer.waiting):
        at = packer.packed % OUTBOX_WORDS
        packer.ready_at[at], packer.exponents[at] = start + n + PACK_LATENCY, largest
        packer.packed += action == WRITE or n % 2 == 1
        if action == WRITE:
            copy_words(packer.outbox[at], packer.group[n])
            continue
        for lane in range(shape.lanes):
            x = lane_of(packer.group[n], lane)
            half = to_activation(x, largest) if action == SPREAD else to_operand(shape.operand, x)
            put_field(packer.outbox[at], n % 2 * shape.lanes + lane, OPERAND_BITS, half)
    packer.free_at, packer.waiting = start + packer.waiting, 0
