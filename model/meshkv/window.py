"""The twin of ``hw.meshkv.window``: the SRAM between a tile's memory and its home or reader.

It is a queue with an output register, and has room for every chunk that may be read at once.
Within a cycle, call ``step_window``, and then ``refill`` if a word comes.
"""

from kvloom.model.bits import copy_words, words_for
from kvloom.model.jit import fragment
from kvloom.model.meshkv.setup import Setup
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.accelerator import AcceleratorParams

OUTPUT_ROW = -1
"""The row of a window's RAM that stands for its output register. The others are a ring."""


class Window(Record):
    valid: bool = False
    """The output register holds a word."""
    refilled: int = 0
    """Words that have come from memory since reset."""
    taken: int = 0
    """Those that have reached the output register."""


def new_window_rams(params: AcceleratorParams, count: int) -> Ints:
    """``[tile, row]`` is a word."""
    return ints(count, params.reads * params.chunk_size + 1, words_for(params.word_bits))


@fragment
def step_window(window: Window, rams: Ints, tile: int, setup: Setup, ready: bool) -> None:
    if ready or not window.valid:
        window.valid = window.taken != window.refilled
        if setup.payloads and window.valid:
            copy_words(rams[tile, OUTPUT_ROW], rams[tile, window.taken % (rams.shape[1] - 1)])
        window.taken += window.valid


@fragment
def refill(window: Window, rams: Ints, tile: int, setup: Setup, word: Ints) -> None:
    if setup.payloads:
        copy_words(rams[tile, window.refilled % (rams.shape[1] - 1)], word)
    window.refilled += 1
