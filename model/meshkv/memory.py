"""The backing memory behind each tile's port: a rate, a latency, and the blocks that it holds.

This is outside the accelerator. In lock-step, what it does is the RTL's stimulus.
"""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import records
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import field
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import MAX_READS
from kvloom.spec.fields import width_of

TICKS = 16
"""Rates are kept in 2**-TICKS of a cycle."""
ABSENT = 0


class Memories(NamedTuple):
    """``frames[tile, block]`` says where in ``storage`` that tile keeps a block.

    ``storage`` has a word in each row, by frame, KV head, K or V, and token. Frame ``ABSENT`` is
    no block's, and each use of it counts in ``faults``. Without payloads both arrays are empty.
    """

    ports: Any
    frames: np.ndarray
    storage: np.ndarray


def new_memories(params: AcceleratorParams, frames: int) -> Memories:
    ports = records(
        params.mesh.nodes,
        "latency interval asked served index next_at faults",
        address=MAX_READS,
        due=MAX_READS,
    )
    ports.latency, ports.interval = params.memory_latency, round(2**TICKS / params.memory_rate)
    blocks = 1 << width_of(params.block_fields) if frames else 0
    storage = np.zeros((frames * params.block_flits, params.payload_bits // 64), np.int64)
    return Memories(ports, np.zeros((params.mesh.nodes, blocks), np.int32), storage)


@fragment
def take_read(port: Any, now: int, address: int) -> None:
    port.address[port.asked & MAX_READS - 1] = address
    port.due[port.asked & MAX_READS - 1] = now + port.latency
    port.asked += 1


@fragment
def has_word(port: Any, now: int) -> bool:
    waiting = port.asked != port.served and now >= port.due[port.served & MAX_READS - 1]
    return waiting and now << TICKS >= port.next_at


@fragment
def word_given(port: Any, setup: Any, now: int) -> None:
    port.next_at = max(port.next_at, (now - 1 << TICKS) + 1) + port.interval
    port.index += 1
    if port.index == setup.chunk_size:
        port.index = 0
        port.served += 1


@kernel
def row_of(memories: Memories, setup: Any, node: int, address: int, index: int) -> int:
    """Where in ``storage`` a tile keeps a word."""
    frame = memories.frames[node, address >> setup.segment_at]
    memories.ports[node].faults += frame == ABSENT
    part = 2 * setup.kv_heads * frame + field(address, setup.is_v_at, setup.segment_at)
    return (part * setup.chunks + field(address, 0, setup.is_v_at)) * setup.chunk_size + index
