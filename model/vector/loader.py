"""The twin of ``hw.vector.loader``, which reads the program and the operands from memory.

Each is a *range* of words, read in bursts for which its queue has room. Operands go first.
Within a cycle, read the outputs and call ``step_loader``; then ``begin``, for either range.
"""

from kvloom.model.bits import copy_words
from kvloom.model.jit import fragment
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector.instruction import decode
from kvloom.model.vector.numbers import MOST_PIECES
from kvloom.spec.vector import (
    INSTRUCTION_BITS,
    OPEN_READS,
    OPERAND_WORDS,
    PROGRAM_WORDS,
    READ_WORDS,
)


class Range(Record):
    depth: int
    share: int = 0
    """With the next, where its next burst is."""
    address: int = 0
    unread: int = 0
    asked: int = 0
    """Words that the memory has been asked for since reset."""
    arrived: int = 0
    used: int = 0
    held: Ints = ints(OPERAND_WORDS, MOST_PIECES)
    """A ring of the words from ``used`` up to ``arrived``."""


class Loader(Record):
    pieces: int
    """The 64-bit pieces in a word."""
    program: Range = Range(depth=PROGRAM_WORDS)
    operands: Range = Range(depth=OPERAND_WORDS)
    program_words: int = 0
    steps: int = 0
    """The times that the program has yet to be begun."""

    read_valid: bool = False
    """With the next three, the port ``read``."""
    read_share: int = 0
    read_address: int = 0
    read_words: int = 0
    read_is_program: bool = False
    reads: int = 0
    answered: int = 0
    order: Ints = ints(OPEN_READS)
    """A ring of whether the reads from ``answered`` up to ``reads`` are the program's."""

    step: int = 0
    """The instruction's words so far, and then the two cycles of its check."""
    gathered: Ints = ints(INSTRUCTION_BITS // 64)
    has_instruction: bool = False
    fault: bool = False


@fragment
def has_word(words: Range) -> bool:
    return words.used != words.arrived


@fragment
def begin(words: Range, share: int, address: int, count: int) -> None:
    words.share, words.address, words.unread = share, address, count


@fragment
def is_exhausted(loader: Loader) -> bool:
    program = loader.program
    is_reading = loader.steps or program.unread or loader.read_valid
    return not (is_reading or loader.step or program.asked != program.used)


@fragment
def _wants(words: Range) -> bool:
    return words.unread != 0 and words.asked - words.used + READ_WORDS <= words.depth


@fragment
def _ask(loader: Loader, read_ready: bool) -> None:
    if loader.read_valid:
        if read_ready:
            words = loader.program if loader.read_is_program else loader.operands
            words.asked += loader.read_words
            loader.order[loader.reads % OPEN_READS] = loader.read_is_program
            loader.read_valid, loader.reads = False, loader.reads + 1
    elif loader.reads - loader.answered != OPEN_READS:
        loader.read_is_program = not _wants(loader.operands)
        words = loader.program if loader.read_is_program else loader.operands
        if _wants(words):
            loader.read_valid, loader.read_words = True, min(words.unread, READ_WORDS)
            loader.read_share, loader.read_address = words.share, words.address
            words.address += READ_WORDS
            words.unread -= loader.read_words


@fragment
def _assemble(loader: Loader, fields: Ints, retires: bool) -> None:
    count, pieces = len(loader.gathered) // loader.pieces, loader.pieces
    if retires:
        loader.has_instruction, loader.step = False, 0
    elif loader.step < count:
        if has_word(loader.program):
            place = loader.gathered[loader.step * pieces : (loader.step + 1) * pieces]
            copy_words(place, loader.program.held[loader.program.used % OPERAND_WORDS])
            loader.step, loader.program.used = loader.step + 1, loader.program.used + 1
    elif loader.step < count + 2:
        loader.step += 1
        if loader.step == count + 2:
            loader.has_instruction = decode(loader.gathered[:], fields)
            loader.fault = not loader.has_instruction


@fragment
def step_loader(loader: Loader, fields: Ints, read_ready: bool, retires: bool) -> None:
    """An instruction is decoded into ``fields``, and stays on offer until it ``retires``."""
    starts_step = loader.steps != 0 and loader.program.unread == 0
    _ask(loader, read_ready)
    _assemble(loader, fields, retires)
    if starts_step:
        begin(loader.program, 0, 0, loader.program_words)
        loader.steps -= 1


@fragment
def take_word(loader: Loader, word: Ints, is_last: bool) -> None:
    """The port ``data``, after all else in its cycle."""
    words = loader.program if loader.order[loader.answered % OPEN_READS] else loader.operands
    copy_words(words.held[words.arrived % OPERAND_WORDS, : loader.pieces], word)
    words.arrived += 1
    loader.answered += is_last
