"""The backing memory behind each tile's port: a rate, a latency, and the blocks that it holds.

This is outside the accelerator. In lock-step, what it does is the RTL's stimulus.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.bits import copy_words, field, words_for
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup, block_of
from kvloom.model.records import Ints, Record, Table, column, ints, table
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import MAX_SLOTS
from kvloom.spec.fields import width_of

TICK_BITS = 16
"""A tick is ``2**-TICK_BITS`` of a cycle, so that a rate need not be a whole number of cycles."""
ABSENT = 0


class MemoryPort(Record):
    latency: int
    """Cycles from a read to its first word."""
    interval: int
    """Ticks from one word to the next."""

    read_ready: bool = True
    """A bench lowers this and the next two to stall the tile."""
    write_ready: bool = True
    may_answer: bool = True
    resend: bool = False
    """The tile's test input of that name, which a bench raises to make duplicates."""

    asked: int = 0
    """Reads since reset."""
    served: int = 0
    """Those whose last word has gone."""
    index: int = 0
    """The next word's place in its chunk."""
    next_tick: int = 0
    """When the rate allows that word."""
    faults: int = 0
    """Words read or written here whose block this tile does not hold."""
    addresses: Ints = ints(MAX_SLOTS)
    """A ring of the reads from ``served`` up to ``asked``."""
    due: Ints = ints(MAX_SLOTS)
    """When each one's latency has passed."""


class Memories(NamedTuple):
    """``frames[tile, block]`` says where in ``storage`` that tile keeps a block.

    ``storage`` has a word in each row, by frame, KV head, K or V, and token. Frame ``ABSENT`` is
    no block's. Without payloads there are no frames.
    """

    ports: Table[MemoryPort]
    frames: NDArray[np.int32]
    storage: Ints


def new_memories(params: AcceleratorParams, frames: int) -> Memories:
    interval = round(2**TICK_BITS / params.word_rate)
    ports = table(MemoryPort(latency=params.memory_latency, interval=interval), params.mesh.nodes)
    blocks = 1 << width_of(params.block_fields) if frames else 0
    storage = ints(frames * params.block_flits, words_for(params.word_bits))
    return Memories(ports, np.zeros((params.mesh.nodes, blocks), np.int32), storage)


def last_word_at(memories: Memories) -> int:
    """The cycle from which the rate allows the word after the latest."""
    return int(column(memories.ports, MemoryPort.next_tick).max()) >> TICK_BITS


@kernel
def _row_of(memories: Memories, setup: Setup, node: int, address: int, index: int) -> int:
    frame = memories.frames[node, block_of(setup, address)]
    memories.ports[node].faults += frame == ABSENT
    part = 2 * setup.kv_heads * frame + field(address, setup.is_v_at, setup.segment_at)
    return (part * setup.chunks + field(address, 0, setup.is_v_at)) * setup.chunk_size + index


@fragment
def has_word(port: MemoryPort, now: int) -> bool:
    """The tile's input ``memory_data.valid``."""
    is_due = port.asked != port.served and now >= port.due[port.served % MAX_SLOTS]
    return is_due and now << TICK_BITS >= port.next_tick and port.may_answer


@fragment
def next_word(memories: Memories, setup: Setup, node: int, out: Ints) -> None:
    """Its ``memory_data.word``."""
    port = memories.ports[node]
    row = _row_of(memories, setup, node, port.addresses[port.served % MAX_SLOTS], port.index)
    copy_words(out, memories.storage[row])


@fragment
def word_given(port: MemoryPort, setup: Setup, now: int) -> None:
    """A port that has stood idle saves up less than a cycle."""
    port.next_tick = max(port.next_tick, (now - 1 << TICK_BITS) + 1) + port.interval
    port.index += 1
    if port.index == setup.chunk_size:
        port.index = 0
        port.served += 1


@fragment
def take_read(port: MemoryPort, now: int, address: int) -> None:
    port.addresses[port.asked % MAX_SLOTS] = address
    port.due[port.asked % MAX_SLOTS] = now + port.latency
    port.asked += 1


@fragment
def take_write(
    memories: Memories,
    setup: Setup,
    node: int,
    address: int,
    index: int,
    word: Ints,
    picked: tuple[int, int],
) -> None:
    """``picked`` is the first bit and the number of bits to store: all, or a few within 64."""
    row, (first, count) = memories.storage[_row_of(memories, setup, node, address, index)], picked
    if count >= 64:
        copy_words(row, word)
    else:
        mask = (1 << count) - 1 << first % 64
        row[first // 64] = row[first // 64] & ~mask | word[first // 64] & mask
