"""The memory that holds a model, behind each tile's port for weights and the vector unit's port.

This is outside the accelerator. In lock-step, what it does is the RTL's stimulus.
"""

from typing import NamedTuple

import numpy as np

from kvloom.model.bits import copy_words, words_for
from kvloom.model.jit import fragment
from kvloom.model.meshkv.memory import TICK_BITS
from kvloom.model.records import Ints, Record, Table, column, ints, table
from kvloom.spec.accelerator import AcceleratorParams

_READS = 128
"""More than any port can have under way."""


class Port(Record):
    pieces: int
    """The 64-bit pieces in a word."""
    latency: int
    interval: int
    """Ticks from one word to the next."""
    read_ready: bool = True
    """A bench lowers this and the next to stall the reader."""
    may_answer: bool = True
    valid: bool = False
    """With the next, what it gives in this cycle."""
    last: bool = False

    next_tick: int = 0
    asked: int = 0
    served: int = 0
    shares: Ints = ints(_READS)
    """With the next three, a ring of the reads from ``served`` up to ``asked``."""
    addresses: Ints = ints(_READS)
    left: Ints = ints(_READS)
    due: Ints = ints(_READS)


class ModelMemory(NamedTuple):
    """``ports`` are the tiles', and last the vector unit's; ``words`` is what each gives now.

    ``image`` is ``[share, piece]``. A run that only keeps time has nothing in it but the program.
    """

    ports: Table[Port]
    words: Ints
    image: Ints


def new_model_memory(p: AcceleratorParams, image: Ints) -> ModelMemory:
    """The vector unit's port has a tile's rate in bytes, or a word a cycle if that is less."""
    tick, nodes = 2**TICK_BITS / p.memory_rate, p.mesh.nodes
    port = Port(pieces=words_for(p.memory_bits), latency=p.memory_latency, interval=round(tick))
    ports = table(port, nodes + 1)
    ports[nodes].pieces = words_for(p.payload_bits)
    ports[nodes].interval = max(2**TICK_BITS, round(tick * p.payload_bits / p.memory_bits))
    return ModelMemory(ports, ints(nodes + 1, words_for(p.word_bits)), image)


def last_word_at(memory: ModelMemory) -> int:
    return int(np.max(column(memory.ports, Port.next_tick))) >> TICK_BITS


@fragment
def answer(memory: ModelMemory, number: int, now: int) -> None:
    """Set what a port gives in this cycle. One that has stood idle saves up less than a cycle."""
    port, at = memory.ports[number], memory.ports[number].served % _READS
    is_due = port.asked != port.served and now >= port.due[at]
    port.valid = is_due and now << TICK_BITS >= port.next_tick and port.may_answer
    if not port.valid:
        return
    share, first = port.shares[at], port.addresses[at] * port.pieces
    if share < len(memory.image) and first < memory.image.shape[1]:
        copy_words(memory.words[number, : port.pieces], memory.image[share, first:])
    port.next_tick = max(port.next_tick, (now - 1 << TICK_BITS) + 1) + port.interval
    port.addresses[at] += 1
    port.left[at] -= 1
    port.last = port.left[at] == 0
    port.served += port.last


@fragment
def take_read(port: Port, now: int, share: int, address: int, words: int) -> None:
    at, port.asked = port.asked % _READS, port.asked + 1
    port.shares[at], port.addresses[at], port.left[at] = share, address, words
    port.due[at] = now + port.latency
