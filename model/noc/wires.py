"""The golden network as its wires show it, bit for bit, for lock-step with the RTL."""

from typing import NamedTuple

import numpy as np

from kvloom.model.jit import fragment, kernel
from kvloom.model.noc import dedup
from kvloom.model.noc.flit import (
    DEDUP,
    PLACE,
    TAIL,
    VN_SHIFT,
    Pool,
    dest_word,
    handle_of,
    multicast,
    vn_of,
)
from kvloom.model.noc.mesh import Network, advance, allow, can_inject, inject, node_of
from kvloom.spec.fields import width_of
from kvloom.spec.noc import LOCAL, VNS, MeshParams

VALID, BACK, FLIT = range(3)
"""The columns of a port's row. ``BACK`` is ``ready`` or ``credit``; the flit's words come last."""


class Wiring(NamedTuple):
    tag_bits: int
    nodes: int
    dests: np.ndarray


def new_wiring(params: MeshParams) -> Wiring:
    return Wiring(params.tag_bits, params.mesh.nodes, np.zeros(4, np.int64))


def row_words(params: MeshParams) -> int:
    return FLIT + -(-width_of(params.flit_fields) // 64)


@fragment
def _low(value: int, width: int) -> int:
    return value if width >= 64 else value & ~(np.int64(-1) << width)  # type: ignore


@fragment
def _put(row: np.ndarray, at: int, value: int, width: int) -> None:
    word, shift = at >> 6, at & 63
    row[word] |= value << shift
    if shift + width > 64:
        row[word + 1] |= _low(value >> 64 - shift, shift)


@fragment
def _get(row: np.ndarray, at: int, width: int) -> int:
    word, shift = at >> 6, at & 63
    value = _low(row[word] >> shift, 64 - shift)
    if shift + width > 64:
        value |= row[word + 1] << 64 - shift
    return _low(value, width)


@kernel
def show_flit(row: np.ndarray, wiring: Wiring, pool: Pool, flit: int) -> None:
    """Put a flit, and ``valid``, in a row that is clear."""
    handle, at = handle_of(flit), 64 * (FLIT + pool.payloads.shape[1])
    row[VALID] = 1
    for word in range(pool.payloads.shape[1]):
        row[FLIT + word] = pool.payloads[handle, word]
    _put(row, at, pool.tags[handle], wiring.tag_bits)
    at += wiring.tag_bits
    for word in range(pool.dests.shape[1]):
        _put(row, at + 64 * word, dest_word(pool, flit, word), min(64, wiring.nodes - 64 * word))
    flags = vn_of(flit) | (flit & TAIL != 0) << 1 | (flit & DEDUP != 0) << 2
    _put(row, at + wiring.nodes, flags, 3)


@kernel
def read_flit(row: np.ndarray, wiring: Wiring, pool: Pool) -> int:
    at = 64 * (FLIT + pool.payloads.shape[1])
    tag, at = _get(row, at, wiring.tag_bits), at + wiring.tag_bits
    for word in range(pool.dests.shape[1]):
        wiring.dests[word] = _get(row, at + 64 * word, min(64, wiring.nodes - 64 * word))
    bits = _get(row, at + wiring.nodes, 3)
    flags = (bits & 1) << VN_SHIFT | TAIL * (bits >> 1 & 1) | DEDUP * (bits >> 2)
    flit = multicast(pool, wiring.dests, flags, tag)
    for word in range(pool.payloads.shape[1]):
        pool.payloads[handle_of(flit), word] = row[FLIT + word]
    return flit


@kernel
def show_links(links: np.ndarray, row_of: np.ndarray, wiring: Wiring, net: Network) -> None:
    """Fill a row for each link. ``row_of[channel >> 1]`` is the link that enters by that port."""
    for row in links:
        for word in range(len(row)):
            row[word] = 0
    for i in range(net.state[0].arriving):
        flit = net.arriving[i]
        if (flit & PLACE) >> 1 & 7 != LOCAL:
            show_flit(links[row_of[(flit & PLACE) >> 1]], wiring, net.pool, flit)
    for i in range(net.state[0].crediting):
        channel = net.routes.facing[net.crediting[i]]
        links[row_of[channel >> 1], BACK] |= 1 << (channel & 1)


@kernel
def step_tiles(
    net: Network, wiring: Wiring, driven: np.ndarray, shown: np.ndarray, dropped: np.ndarray
) -> None:
    """One cycle at the local ports. A tile's row of ``driven`` has its ``inject`` flit and its
    ``eject.ready``; its row of ``shown`` gets the ``eject`` flit and ``inject.ready``."""
    for node in range(len(driven)):
        for word in range(shown.shape[1]):
            shown[node, word] = 0
        dropped[node] = net.routers[node].dropped_at == net.state[0].now - 1
        for vn in range(VNS):
            shown[node, BACK] |= can_inject(net, node, vn) << vn
            allow(net, node, vn, driven[node, BACK] >> vn & 1)
        if driven[node, VALID]:
            flit = read_flit(driven[node], wiring, net.pool)
            if can_inject(net, node, vn_of(flit)):
                inject(net, node, flit)
    for i in range(net.state[0].ejected):
        show_flit(shown[node_of(net.ejected[i])], wiring, net.pool, net.ejected[i])
    advance(net)


@kernel
def drive_links(net: Network, wiring: Wiring, node: int, driven: np.ndarray) -> None:
    """Stand in for a router's neighbours: empty the links, then fill those into ``node`` from a
    row for each side, which has the flit coming in and the credits coming back."""
    state, staged = net.state[0], 0
    for i in range(state.arriving):
        if (net.arriving[i] & PLACE) >> 1 & 7 == LOCAL:
            net.arriving[staged] = net.arriving[i]
            staged += 1
    state.arriving, state.crediting = staged, 0
    for side in range(len(driven)):
        port = node << 4 | side + 1 << 1
        if driven[side, VALID]:
            flit = read_flit(driven[side], wiring, net.pool)
            net.arriving[state.arriving] = flit | port | vn_of(flit)
            state.arriving += 1
        for vn in range(VNS):
            net.crediting[state.crediting] = port | vn
            state.crediting += driven[side, BACK] >> vn & 1


@kernel
def check_tag(net: Network, now: int, tag: int, dests: np.ndarray) -> None:
    """Router 0's duplicate check alone; ``dests`` is left with the fresh destinations."""
    spare = net.pool.free[0]
    flit = dedup.check(net.dedups, 0, now, net.pool, multicast(net.pool, dests, 0, tag))
    for word in range(len(dests)):
        dests[word] = dest_word(net.pool, flit, word) if flit else 0
    net.pool.free[0] = spare
