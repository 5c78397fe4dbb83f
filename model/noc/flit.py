"""Flits as the golden network moves them: one word each, with a handle to the rest.

Timing never depends on a tag or a payload, so those stay in a pool. The word holds, from bit 0:
twelve bits for whoever has the flit (its channel on a link, its route in a buffer), the
destination of a unicast, the flags below, a kind to count traffic by, and the handle.
"""

from typing import NamedTuple

import numpy as np

from kvloom.model.bits import bit, bit_count, lowest_bit
from kvloom.model.jit import fragment

PLACE = 0xFFF
DEST_SHIFT = 12
MULTICAST, TAIL, DEDUP = 1 << 20, 1 << 21, 1 << 22
VN_SHIFT = 23
VN1 = 1 << VN_SHIFT
KIND_SHIFT, KINDS = 24, 8
HANDLE_SHIFT = 32


class Pool(NamedTuple):
    """What flits carry, by handle. Handle 0 is never used, so no flit is the word 0.

    ``born`` is the cycle in which the flit was made, which no wire carries. ``dests`` is kept for
    multicast only. ``free[0]`` counts the unused handles that follow it.
    """

    tags: np.ndarray
    born: np.ndarray
    dests: np.ndarray
    payloads: np.ndarray
    free: np.ndarray


def new_pool(size: int, nodes: int, payload_bits: int) -> Pool:
    return Pool(
        tags=np.zeros(size, np.int64),
        born=np.zeros(size, np.int64),
        dests=np.zeros((size, -(-nodes // 64)), np.int64),
        payloads=np.zeros((size, payload_bits // 64), np.int64),
        free=np.concatenate([[size - 1], np.arange(size - 1, 0, -1)]),
    )


@fragment
def handle_of(flit: int) -> int:
    return flit >> HANDLE_SHIFT & 0xFFFFFF


@fragment
def vn_of(flit: int) -> int:
    return flit >> VN_SHIFT & 1


@fragment
def kind_of(flit: int) -> int:
    return flit >> KIND_SHIFT & KINDS - 1


@fragment
def unicast(pool: Pool, dest: int, flags: int, tag: int) -> int:
    handle = pool.free[pool.free[0] & 0xFFFFFF] & 0xFFFFFF
    pool.free[0] -= 1
    pool.tags[handle] = tag
    return handle << HANDLE_SHIFT | flags | dest << DEST_SHIFT  # type: ignore


@fragment
def multicast(pool: Pool, dests: np.ndarray, flags: int, tag: int) -> int:
    """A flit for the set ``dests``. A set of one becomes a unicast, which routes faster."""
    count = last = 0
    for word in range(pool.dests.shape[1]):
        if dests[word]:
            count += bit_count(dests[word])
            last = 64 * word + lowest_bit(dests[word])
    if count == 1:
        return unicast(pool, last, flags, tag)
    flit = unicast(pool, 0, flags | MULTICAST, tag)
    for word in range(pool.dests.shape[1]):
        pool.dests[handle_of(flit), word] = dests[word]
    return flit


@fragment
def dest_word(pool: Pool, flit: int, word: int) -> int:
    """Sixty-four bits of the flit's destination mask."""
    if flit & MULTICAST:
        return pool.dests[handle_of(flit), word]
    dest = flit >> DEST_SHIFT & 0xFF
    return bit(dest) if dest >> 6 == word else 0
