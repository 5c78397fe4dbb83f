"""The twin of ``hw.meshkv.appender``, which stores one *run* at a time.

A run is a word of elements, or the words of one group. It takes a cycle for every four operands
and then the quantiser's latency or, in a 16-bit cache, a cycle for each flit. Then it takes a cycle
for each write, and one for each flit's credit.
"""

from typing import NamedTuple

from kvloom.model.attention.numbers import bits_at
from kvloom.model.attention.quantiser import to_fp8, to_integers
from kvloom.model.bits import NEVER, clear_words, words_for
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.elements import GROUP, SCALE
from kvloom.spec.fp import Format
from kvloom.spec.kv import OPERAND_BITS
from kvloom.spec.quantiser import GROUP_PIECES, PIECE_ELEMENTS, quantiser_latency

_SCALE_BITS = SCALE.width


class Appender(Record):
    built: bool
    """A cache whose words are the host's flits has no appender."""
    quantises: bool
    exponent_bits: int
    """Of an operand; likewise the next."""
    fraction_bits: int
    flit_operands: int
    word_bits: int
    run_flits: int
    latency: int
    """Cycles from a run's last operands to its first write."""

    fed: int = 0
    """The run's operands that have gone to the quantiser."""
    ready_at: int = NEVER
    sent: int = 0
    """Its writes that the memory has taken."""
    credits: int = 0
    """Its flits that have been reported as stored."""
    address: int = 0
    index: int = 0
    """Its first word's place among the chunk's words of elements."""


class AppenderRams(NamedTuple):
    """For each tile: the run's operands, one to an entry, and the words to write, scales last."""

    operands: Ints
    words: Ints


def new_appender(params: AcceleratorParams) -> Appender:
    element = params.element
    quantising = quantiser_latency(element) + (GROUP_PIECES if element.scaled else 1)
    return Appender(
        built=params.run_flits > 1,
        quantises=params.quantises,
        exponent_bits=params.operand_format.exponent_bits,
        fraction_bits=params.operand_format.fraction_bits,
        flit_operands=params.flit_operands,
        word_bits=params.word_bits,
        run_flits=params.run_flits,
        latency=quantising if params.quantises else 1,
    )


def new_appender_rams(params: AcceleratorParams, count: int) -> AppenderRams:
    operands = ints(count, params.run_words * params.word_elements)
    return AppenderRams(operands, ints(count, params.run_words + 1, words_for(params.word_bits)))


@fragment
def _writes(setup: Setup) -> int:
    return setup.run_words + (setup.scale_words > 0)


@fragment
def write_valid(a: Appender, setup: Setup, now: int) -> bool:
    return now >= a.ready_at and a.sent != _writes(setup)


@fragment
def write_place(a: Appender, setup: Setup) -> tuple[int, int, int]:
    """The port's ``index``, and the first bit and the number of bits that ``bytes`` picks."""
    if a.sent < setup.run_words:
        return setup.scale_words + a.index + a.sent, 0, a.word_bits
    index, first = divmod(a.index // setup.run_words * setup.run_scale_bits, a.word_bits)
    return index, first, setup.run_scale_bits


@fragment
def is_busy(a: Appender) -> bool:
    return a.fed != 0


@fragment
def finish_run(a: Appender, setup: Setup, now: int, write_ready: bool) -> bool:
    """The clock edge for a run that has been fed in full. Returns the port ``stored``."""
    if a.sent != _writes(setup):
        a.sent += write_ready and now >= a.ready_at
        return False
    a.credits += 1
    if a.credits == a.run_flits:
        a.fed = a.sent = a.credits = 0
        a.ready_at = NEVER
    return True


@fragment
def is_full(a: Appender) -> bool:
    return a.fed == a.run_flits * a.flit_operands


@fragment
def feed(a: Appender, now: int) -> bool:
    """The clock edge while the run still lacks operands. Returns whether a flit is used up."""
    a.fed += PIECE_ELEMENTS if a.quantises else a.flit_operands
    if is_full(a):
        a.ready_at = now + a.latency
    return a.fed % a.flit_operands == 0


@kernel
def keep_flit(a: Appender, rams: AppenderRams, tile: int, setup: Setup, flit: Ints) -> None:
    """The values of the flit that ``feed`` has just used up."""
    for n in range(a.flit_operands):
        rams.operands[tile, a.fed - a.flit_operands + n] = bits_at(flit, n, OPERAND_BITS)
    if is_full(a):
        _make_words(a, setup, rams.operands[tile], rams.words[tile])


@fragment
def _make_words(a: Appender, setup: Setup, operands: Ints, words: Ints) -> None:
    fmt, scales = Format(a.exponent_bits, a.fraction_bits), 0
    if setup.scale_words:
        for group in range(len(operands) // GROUP):
            scale = to_integers(fmt, operands[group * GROUP : (group + 1) * GROUP])
            scales |= scale << group * _SCALE_BITS
    elif a.quantises:
        for n in range(len(operands)):
            operands[n] = to_fp8(fmt, operands[n])
    for word in words:
        clear_words(word)
    element_bits = setup.run_words * a.word_bits // len(operands)
    for n in range(len(operands)):
        word, place = divmod(n * element_bits, a.word_bits)
        words[word, place // 64] |= operands[n] << place % 64
    for place in range(0, 64 * words.shape[1], setup.run_scale_bits or 64):
        words[setup.run_words, place // 64] |= scales << place % 64
