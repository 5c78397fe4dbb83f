"""The twins of ``hw.vector.issuer`` and ``hw.vector.alu``.

An instruction's words are issued one a cycle, row by row. Each result comes ``ALU_LATENCY`` cycles
later and, if it is kept, reaches the scratch memory at the end of the cycle after that.
"""

from kvloom.model.attention.numbers import bits_at
from kvloom.model.bits import NEVER, copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector import loader
from kvloom.model.vector.instruction import KEEP, WRITE, Instruction
from kvloom.model.vector.loader import Range
from kvloom.model.vector.numbers import MOST_PIECES, apply, lane_of, put_lane, widen
from kvloom.spec.vector import ALU_LATENCY, OPERAND_WORDS, OUTBOX_WORDS, Source, VectorShape

_SCRATCH, _MEMORY, _HALVES = map(int, Source)
RING = 32
"""More than the words that can be in the lanes."""


class Alu(Record):
    active: bool = False
    """Words are left to issue; the next is number ``word`` of ``row``."""
    row: int = 0
    word: int = 0
    unsent: int = 0
    """The places in the outbox that are taken or promised."""

    issued: int = 0
    finished: int = 0
    due: Ints = ints(RING, each=NEVER)
    """With the next two, a ring of the results from ``finished`` up to ``issued``."""
    places: Ints = ints(RING)
    results: Ints = ints(RING, MOST_PIECES)

    writes: bool = False
    """With the next three, the register before the scratch memory."""
    write_seat: int = 0
    write_place: int = 0
    write_word: Ints = ints(MOST_PIECES)


@fragment
def has_result(alu: Alu, now: int) -> bool:
    return alu.finished != alu.issued and alu.due[alu.finished % RING] == now


@fragment
def is_last_result(alu: Alu) -> bool:
    return not alu.active and alu.finished + 1 == alu.issued


@kernel
def _compute(
    shape: VectorShape, op: Instruction, scratch: Ints, row: int, word: int, loaded: Ints, out: Ints
) -> None:
    a_place = op.a + row * op.a_stride + word
    b_place = op.b + row * op.b_stride + (0 if op.b_holds else word)
    for lane in range(shape.lanes):
        if op.source == _SCRATCH:
            a = lane_of(scratch[a_place], lane ^ 1 << op.swap >> 1)
        elif op.source == _MEMORY:
            a = lane_of(loaded, lane)
        else:
            a = widen(shape.half, bits_at(loaded, word % 2 * shape.lanes + lane, 16))
        b = op.constant if op.is_constant else lane_of(scratch[b_place], lane)
        put_lane(out, lane, apply(op.function, a, b))


@fragment
def issue(
    alu: Alu,
    shape: VectorShape,
    op: Instruction,
    scratch: Ints,
    seat: int,
    operands: Range,
    now: int,
) -> None:
    """Issue a word if its operand has come and its result will have room."""
    from_memory, odd = op.source != _SCRATCH, alu.word % 2
    if alu.unsent == OUTBOX_WORDS or (from_memory and not loader.has_word(operands)):
        return
    at = alu.issued % RING
    alu.due[at], alu.places[at] = now + ALU_LATENCY, op.d + alu.row * op.d_stride + alu.word
    if len(scratch):
        loaded = operands.held[operands.used % OPERAND_WORDS]
        _compute(shape, op, scratch[seat], alu.row, alu.word, loaded, alu.results[at])
    alu.issued += 1
    alu.unsent += op.action == WRITE or (op.action != KEEP and not odd)
    operands.used += op.source == _MEMORY or (op.source == _HALVES and odd == 1)
    alu.word += 1
    if alu.word == op.words:
        alu.row, alu.word = alu.row + 1, 0
        alu.active = alu.row != op.rows


@fragment
def finish_write(alu: Alu, scratch: Ints) -> None:
    if alu.writes and len(scratch):
        copy_words(scratch[alu.write_seat, alu.write_place], alu.write_word)
    alu.writes = False


@fragment
def write(alu: Alu, seat: int, place: int, word: Ints) -> None:
    alu.writes, alu.write_seat, alu.write_place = True, seat, place
    copy_words(alu.write_word, word)
