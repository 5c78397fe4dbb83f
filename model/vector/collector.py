"""The twin of ``hw.vector.collector``: products and heads, on their way to the scratch memory.

A word passes three registers, each of which takes one only in a cycle in which it is empty.
"""

from kvloom.model.bits import copy_words, field, span_of
from kvloom.model.jit import fragment
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector.numbers import MOST_PIECES
from kvloom.spec.fabric import INBOX_FLITS, INBOX_MARGIN
from kvloom.spec.matrix import PRODUCT_TAG
from kvloom.spec.vector import VectorShape

_SEAT, _PANEL = span_of(PRODUCT_TAG, "seat"), span_of(PRODUCT_TAG, "panel")


class Offer(Record):
    """The port ``result`` of the column whose turn it is."""

    valid: bool = False
    slot: int = 0
    last: bool = False
    word: Ints = ints(MOST_PIECES)


class Stage(Record):
    full: bool = False
    seat: int = 0
    place: int = 0
    ends: bool = False
    """It is a product, or a head's last word."""
    word: Ints = ints(MOST_PIECES)


class Collector(Record):
    start: int = 0
    arrived: int = 0
    """Products since reset."""
    used: int = 0
    tags: Ints = ints(INBOX_FLITS)
    """With the next, a ring of those from ``used`` up to ``arrived``."""
    words: Ints = ints(INBOX_FLITS, MOST_PIECES)
    column: int = 0
    index: int = 0
    """The next word's place in that column's result."""
    taken: Stage = Stage()
    offset: Stage = Stage()
    placed: Stage = Stage()


@fragment
def has_room(c: Collector) -> bool:
    return c.arrived - c.used <= INBOX_FLITS - INBOX_MARGIN


@fragment
def takes_result(c: Collector) -> bool:
    """The port ``result.ready`` of ``column``. Products go first."""
    return not c.taken.full and c.arrived == c.used


@fragment
def _fill(stage: Stage, seat: int, place: int, ends: bool, word: Ints) -> None:
    stage.full, stage.seat, stage.place, stage.ends = True, seat, place, ends
    copy_words(stage.word, word)


@fragment
def _move(source: Stage, target: Stage, base: int) -> None:
    _fill(target, source.seat, base + source.place, source.ends, source.word[:])
    source.full = False


@fragment
def step_collector(
    c: Collector, shape: VectorShape, width: int, offer: Offer, stored: bool
) -> None:
    """``stored``: the word in ``placed`` goes to the scratch memory."""
    takes, was_free, has_gap = offer.valid and takes_result(c), not c.taken.full, not c.offset.full
    if c.offset.full and not c.placed.full:
        _move(c.offset, c.placed, c.start)
    elif stored:
        c.placed.full = False
    if c.taken.full and has_gap:
        _move(c.taken, c.offset, 0)

    if was_free and c.arrived != c.used:
        at, c.used = c.used % INBOX_FLITS, c.used + 1
        _fill(c.taken, field(c.tags[at], *_SEAT), field(c.tags[at], *_PANEL), True, c.words[at])
    elif takes:
        slot, seat = divmod(offer.slot, 1 << shape.seat_bits)
        place = (slot * width + c.column) * shape.result_flits + c.index
        _fill(c.taken, seat, place, offer.last, offer.word[:])
    if (takes and offer.last) or (not offer.valid and c.index == 0):
        c.column, c.index = c.column + 1 if c.column + 1 < width else 0, 0
    elif takes:
        c.index += 1


@fragment
def take_product(c: Collector, tag: int, word: Ints) -> None:
    """The port ``arrival``, after all else in its cycle."""
    c.tags[c.arrived % INBOX_FLITS] = tag
    copy_words(c.words[c.arrived % INBOX_FLITS, : len(word)], word)
    c.arrived += 1
