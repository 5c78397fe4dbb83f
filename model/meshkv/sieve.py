"""The twin of ``hw.meshkv.sieve``: of whole chunks, only a task's own words reach the MAC array.

A word that is used waits in a register until the array takes it. That time is known as the word
enters, so the array is told of it at once.
"""

from kvloom.model.attention import mac, mac_math
from kvloom.model.attention.mac import MacTiming
from kvloom.model.attention.mac_math import MacMath
from kvloom.model.attention.numbers import bits_at
from kvloom.model.bits import NOT_YET, copy_words, field
from kvloom.model.jit import fragment
from kvloom.model.meshkv.setup import Setup
from kvloom.model.meshkv.walker import Descriptor
from kvloom.model.records import Ints, Record


class Sieve(Record):
    """The register behind the port ``beat``."""

    taken_at: int = NOT_YET
    """Its word is valid up to this cycle, in which it can be replaced."""
    is_v: bool = False


@fragment
def _is_at(setup: Setup, address: int, segment: int, chunk: int) -> bool:
    in_segment = field(address, setup.segment_at, setup.layer_at) == segment
    return in_segment and field(address, 0, setup.is_v_at) == chunk


@fragment
def _is_used(task: Descriptor, setup: Setup, address: int, index: int) -> bool:
    if index < task.first_index and _is_at(setup, address, task.first_segment, task.first_chunk):
        return False
    if index > task.last_index and _is_at(setup, address, task.last_segment, task.last_chunk):
        return False
    return not task.whole or field(address, setup.kv_head_at, setup.segment_at) == task.kv_head


@fragment
def take_word(
    sieve: Sieve,
    array: MacTiming,
    task: Descriptor,
    setup: Setup,
    now: int,
    address: int,
    index: int,
) -> bool:
    """Returns whether the word is used. A chunk's first words are its scales."""
    index -= setup.scale_words
    if index < 0 or not _is_used(task, setup, address, index):
        return False
    sieve.is_v = address >> setup.is_v_at & 1 != 0
    sieve.taken_at = max(now + 1, mac.beat_ready_at(array, sieve.is_v))
    mac.take_beat(array, sieve.taken_at, task.last_context, sieve.is_v)
    return True


@fragment
def use_values(
    sieve: Sieve,
    task: Descriptor,
    setup: Setup,
    math: MacMath,
    tile: int,
    scales: Ints,
    index: int,
    word: Ints,
) -> None:
    """The values of a word that is used, or that holds some of its chunk's ``scales``."""
    if index < setup.scale_words:
        copy_words(scales[index * len(word) : (index + 1) * len(word)], word)
    else:
        run = (index - setup.scale_words) // setup.run_words
        own = bits_at(scales, run, setup.run_scale_bits) if setup.scale_words else 0
        mac_math.multiply(math, tile, task.last_context, sieve.is_v, word, own)
