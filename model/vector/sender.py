"""The twin of ``hw.vector.sender``: from packed words to the tiles' commands, and to memory.

Finding the tiles for an append or a task takes a cycle for each block that is looked up, and one
more. A command is made in a cycle in which no column still has to take the last one.
"""

from kvloom.model.bits import clear_words, copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup, chunk_tag
from kvloom.model.meshkv.takv import Takv
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector import packer, seats
from kvloom.model.vector.instruction import (
    APPEND,
    ATTEND,
    MULTIPLY,
    PICK,
    SPREAD,
    WRITE,
    Instruction,
)
from kvloom.model.vector.numbers import MOST_PIECES
from kvloom.model.vector.packer import Packer
from kvloom.model.vector.seats import Seats
from kvloom.spec import fabric
from kvloom.spec.accelerator import DESCRIPTOR_TAG, QUERY_TAG, TASK_WORDS
from kvloom.spec.fields import Fields, shift_of
from kvloom.spec.matrix import MATRIX_TAG, MatrixStep
from kvloom.spec.noc import MAX_SIDE
from kvloom.spec.vector import OUTBOX_WORDS, VectorShape

IDLE, WORDS, TASK, BEGIN, WRITING = range(5)


def _shifts(fields: Fields) -> tuple[int, ...]:
    return tuple(shift_of(fields, name) for name, _ in fields)


_, _STEP, _SEAT, _FIRST, _EXPONENT = _shifts(MATRIX_TAG)
_, _SLOT, _PARTS, _ROOT, _CONTEXT, _INDEX = _shifts(QUERY_TAG)
_, _SECOND, _SCALE = _shifts(DESCRIPTOR_TAG)
_START, _OWNER, _LAYER, _KV_HEAD, _GROUP, _LAST_CONTEXT, _LOCAL, _, _ = _shifts(TASK_WORDS[0])
_ENDS = _shifts(TASK_WORDS[1])
_PLACE_STEP, _BEGIN_STEP = int(MatrixStep.PLACE), int(MatrixStep.BEGIN)
_MATRIX, _QUERY, _DESCRIPTOR, _APPEND = (
    fabric.MATRIX,
    fabric.QUERY,
    fabric.DESCRIPTOR,
    fabric.APPEND,
)


class Sender(Record):
    state: int = IDLE
    aimed_at: int = 0
    """From when the first of ``WORDS`` can go."""
    row: int = 0
    """The next flit is number ``flit`` of this row. In ``WRITING``, that counts words."""
    flit: int = 0
    parts: int = 0
    turn: int = 0
    """The tile for the next task, on a fabric that moves KV."""
    address: int = 0
    aim: Ints = ints(MAX_SIDE)
    """For each column, the rows that get this instruction's commands."""

    pending: int = 0
    """The set of columns that have yet to take the command, which is the next three."""
    tag: int = 0
    rows: Ints = ints(MAX_SIDE)
    word: Ints = ints(MOST_PIECES)


@kernel
def begin(
    s: Sender, shape: VectorShape, setup: Setup, takv: Takv, op: Instruction, at: Seats, now: int
) -> None:
    s.row = s.flit = s.parts = s.aimed_at = 0
    clear_words(s.aim)
    if op.action == WRITE or op.action == PICK:
        s.state, s.address = WRITING, seats.memory_place(at, op, shape.table_bits)[1]
    elif op.action == SPREAD or (op.action == MULTIPLY and at.number == at.last):
        s.state = WORDS if op.action == SPREAD else TASK
        for x in range(setup.width):
            s.aim[x] = (1 << setup.height) - 1
    elif op.action == ATTEND and setup.moves_kv:
        s.state, s.parts, s.aim[s.turn % setup.width] = WORDS, 1, 1 << s.turn // setup.width
        s.turn = (s.turn + 1) % (setup.width * setup.height)
    elif op.action == ATTEND or op.action == APPEND:
        first = seats.first_token(at, op) // shape.block_tokens
        s.parts = min(at.positions[at.number] // shape.block_tokens - first + 1, shape.ring)
        for home in takv.homes[op.layer, first : first + s.parts]:
            s.aim[home % setup.width] |= 1 << home // setup.width
        s.state, s.aimed_at = WORDS, now + s.parts + 2


@fragment
def _in_cache(shape: VectorShape, token: int) -> tuple[int, int, int]:
    """A token's segment, its chunk, and the index of its first word there."""
    segment, offset = divmod(token, shape.block_tokens)
    return segment, offset // shape.chunk_tokens, offset % shape.chunk_tokens * shape.token_words


@fragment
def _word_tag(s: Sender, shape: VectorShape, setup: Setup, op: Instruction, at: Seats) -> int:
    if op.action == SPREAD:
        return _MATRIX | at.number << _SEAT | (s.row == 0 and s.flit == 0) << _FIRST
    if op.action == ATTEND:
        slot, root = divmod(op.slot * setup.width + op.root + s.row, setup.width)
        target = (slot << shape.seat_bits | at.number) << _SLOT | s.parts << _PARTS | root << _ROOT
        return _QUERY | target | s.row << _CONTEXT | s.flit << _INDEX
    segment, chunk, index = _in_cache(shape, at.positions[at.number])
    address = chunk | op.is_v << setup.is_v_at | s.row << setup.kv_head_at
    address |= segment << setup.segment_at | op.layer << setup.layer_at
    address |= at.streams[at.number] << setup.owner_at
    return chunk_tag(
        setup, _APPEND, address, index + s.flit * shape.token_words // shape.append_flits
    )


@fragment
def _task_flit(s: Sender, shape: VectorShape, setup: Setup, op: Instruction, at: Seats) -> None:
    is_second = s.state == BEGIN
    if op.action == MULTIPLY:
        step = _BEGIN_STEP if is_second else _PLACE_STEP
        s.tag = _MATRIX | step << _STEP | at.number << _SEAT | 1 << _FIRST
        s.word[0] = op.begin_word if is_second else op.place_word
        return
    s.tag = _DESCRIPTOR | is_second << _SECOND | op.scale << _SCALE
    first, last = (
        _in_cache(shape, seats.first_token(at, op)),
        _in_cache(shape, at.positions[at.number]),
    )
    if is_second:
        ends = first[0], last[0], first[1], last[1], first[2], last[2] + shape.token_words - 1
        for n in range(len(ends)):
            s.word[0] |= ends[n] << _ENDS[n]
    else:
        span = first[0] << _START | at.streams[at.number] << _OWNER | op.layer << _LAYER
        heads = op.kv_head << _KV_HEAD | 1 << _GROUP | op.rows - 1 << _LAST_CONTEXT
        s.word[0] = span | heads | (not setup.moves_kv) << _LOCAL


@kernel
def send(
    s: Sender, shape: VectorShape, setup: Setup, op: Instruction, at: Seats, box: Packer, now: int
) -> bool:
    """Make the next command, if it can be made. Returns whether a word leaves the outbox."""
    uses_word = s.state == WORDS and 2 * s.flit < op.words
    if now < s.aimed_at or (uses_word and not packer.has_word(box, now)):
        return False
    clear_words(s.word)
    for x in range(setup.width):
        s.rows[x] = s.aim[x]
        s.pending |= (s.aim[x] != 0) << x
    if s.state != WORDS:
        _task_flit(s, shape, setup, op, at)
        s.state = BEGIN if s.state == TASK else IDLE
        return False

    s.tag = _word_tag(s, shape, setup, op, at)
    if uses_word:
        copy_words(s.word, box.outbox[box.sent % OUTBOX_WORDS])
        s.tag |= (op.action == SPREAD) * box.exponents[box.sent % OUTBOX_WORDS] << _EXPONENT
    head_flits = shape.append_flits if op.action == APPEND else shape.vector_flits
    s.flit += 1
    if s.flit == (op.words // 2 if op.action == SPREAD else head_flits):
        s.row, s.flit = s.row + 1, 0
        if s.row == op.rows:
            s.state = TASK if op.action == ATTEND else IDLE
    return uses_word


@fragment
def write_valid(s: Sender, op: Instruction, box: Packer, now: int) -> bool:
    return s.state == WRITING and (op.action == PICK or packer.has_word(box, now))


@fragment
def write_word(op: Instruction, at: Seats, box: Packer, out: Ints) -> None:
    if op.action == PICK:
        clear_words(out)
        out[0] = packer.picked(box, at.number)
    else:
        copy_words(out, box.outbox[box.sent % OUTBOX_WORDS])


@fragment
def word_written(s: Sender, op: Instruction) -> bool:
    """Returns whether it has left the outbox."""
    s.address, s.flit = s.address + 1, s.flit + 1
    if s.flit == op.words:
        s.state = IDLE
    return op.action != PICK
