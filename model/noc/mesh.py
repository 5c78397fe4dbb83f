"""The golden mesh: the twin of ``hw.noc.mesh``, and the project's only network model.

In each cycle a caller reads ``ejected``, offers flits with ``inject``, sets ``allow``, and then
calls ``advance`` for the clock edge. Work is in proportion to the flits that move or wait.

A *channel* is one network on one port of one router: ``node << 4 | port << 1 | vn``. It names both
the input queue and the output on that side.
"""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import add_member, bit, lowest_bit, records
from kvloom.model.jit import fragment, kernel
from kvloom.model.noc import dedup
from kvloom.model.noc.dedup import Dedups, new_dedups
from kvloom.model.noc.flit import (
    DEDUP,
    DEST_SHIFT,
    KINDS,
    MULTICAST,
    PLACE,
    TAIL,
    Pool,
    handle_of,
    kind_of,
    new_pool,
    vn_of,
)
from kvloom.model.noc.route import Routes, new_routes
from kvloom.model.noc.router import EACH, INPUTS, LANE, PORTS, SPREAD, allocate, new_routers
from kvloom.spec.fields import bits_for
from kvloom.spec.noc import LOCAL, VNS, MeshParams

INDEX = 0xFFFFF
"""Masking an index with this spares Numba's check for a negative one."""


class Network(NamedTuple):
    """All the state of a mesh. ``state[0]`` holds the clock and the length of each list.

    Attributes:
        busy: The routers that hold a flit, as a set.
        slots, firsts, ends: A ring of flits for each channel; an empty place is zero.
        arriving: Flits on links, or in a router's inject stage, each with the channel it enters.
        crediting: The channels to which a credit is on its way.
        ejected: Flits that tiles get in this cycle, each with its local channel.
        sent: Flits that have left by each channel, for each kind.
    """

    state: Any
    routers: Any
    busy: np.ndarray
    slots: np.ndarray
    firsts: np.ndarray
    ends: np.ndarray
    arriving: np.ndarray
    crediting: np.ndarray
    ejected: np.ndarray
    injected: np.ndarray
    moves: np.ndarray
    sent: np.ndarray
    routes: Routes
    pool: Pool
    dedups: Dedups


def new_network(params: MeshParams) -> Network:
    """A mesh just after reset."""
    nodes = params.mesh.nodes
    state = records(1, "now moved_at arriving crediting ejected injected ring_bits dedup")
    state.ring_bits, state.dedup = bits_for(params.depth), params.dedup
    most_flits = nodes * PORTS * (VNS * params.depth + 2)

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.int64)

    def flit_list() -> np.ndarray:
        return zeros((PORTS + 1) * nodes + PORTS)

    return Network(
        state=state,
        routers=new_routers(nodes, params.depth),
        busy=zeros(-(-nodes // 64)),
        slots=zeros(16 * nodes << bits_for(params.depth)),
        firsts=zeros(16 * nodes),
        ends=zeros(16 * nodes),
        arriving=flit_list(),
        crediting=flit_list(),
        ejected=flit_list(),
        injected=flit_list(),
        moves=flit_list(),
        sent=zeros(KINDS, 16 * nodes),
        routes=new_routes(params.mesh),
        pool=new_pool(2 * most_flits + 256, nodes, params.payload_bits),
        dedups=new_dedups(params, nodes),
    )


@fragment
def node_of(flit: int) -> int:
    """The router at which a listed flit arrives or is ejected."""
    return (flit & PLACE) >> 4


@fragment
def can_inject(net: Network, node: int, vn: int) -> bool:
    return net.routers[node & INDEX].room[vn & 1] > 0


@fragment
def allow(net: Network, node: int, vn: int, ready: bool) -> None:
    """Set the tile's ``eject.ready`` for this cycle and those after it."""
    router = net.routers[node & INDEX]
    router.credits[vn] = router.credits[vn] & ~1 | ready


@fragment
def inject(net: Network, node: int, flit: int) -> None:
    """Hand the router a flit: at most one a cycle, and only if ``can_inject``."""
    state, router, vn = net.state[0], net.routers[node & INDEX], vn_of(flit)
    router.room[vn] -= 1
    in_packet = router.in_packet >> vn & 1
    router.in_packet = router.in_packet & ~(1 << vn) | (flit & TAIL == 0) << vn
    if flit & DEDUP and flit & TAIL and not in_packet and state.dedup:
        flit = dedup.check(net.dedups, node & INDEX, state.now, net.pool, flit)
        if flit == 0:
            router.dropped_at = state.now
    net.injected[state.injected & INDEX] = flit | node << 4 | vn
    state.injected += 1


@fragment
def _choose_moves(net: Network) -> int:
    """List this cycle's crossbar moves: the output's channel, then the input, one-hot."""
    count = 0
    for word in range(len(net.busy)):
        waiting = net.busy[word]
        while waiting:
            node = 64 * word + lowest_bit(waiting) & 0xFF
            waiting &= ~bit(node)
            winners, on_vn1 = allocate(net.routers[node])
            for output in range(PORTS):
                winner = winners >> LANE * output & INPUTS
                channel = node << 4 | output << 1 | on_vn1 >> LANE * output & 1
                net.moves[count & INDEX] = channel << PORTS | winner
                count += winner != 0
    return count


@fragment
def _route(net: Network, node: int, port: int, flit: int) -> int:
    if not flit & MULTICAST:
        return net.routes.towards[node, flit >> DEST_SHIFT & 0xFF]
    route = 0
    for word in range(net.pool.dests.shape[1]):
        dests = net.pool.dests[handle_of(flit), word]
        for output in range(PORTS):
            route |= (dests & net.routes.beyond[node, word, output] != 0) << output
    return route & net.routes.turns[port]


@fragment
def _land(net: Network) -> None:
    """Flits and credits reach the far ends of their links."""
    state = net.state[0]
    ring_bits = state.ring_bits
    for i in range(state.arriving):
        channel, flit = net.arriving[i] & PLACE, net.arriving[i] & ~PLACE
        node, port, vn = channel >> 4, channel >> 1 & 7, channel & 1
        router = net.routers[node]
        if flit == 0:  # A duplicate, which gives its place back.
            router.room[vn] += 1
            continue
        route, end = _route(net, node, port, flit) & INPUTS, net.ends[channel]
        net.slots[(channel << ring_bits | end & (1 << ring_bits) - 1) & INDEX] = flit | route
        net.ends[channel] = end + 1
        router.requests[vn] |= (SPREAD[route] << port) * (end == net.firsts[channel])
        add_member(net.busy, node)
    for i in range(state.crediting):
        channel = net.crediting[i] & PLACE
        net.routers[channel >> 4].credits[channel & 1] += 1 << LANE * (channel >> 1 & 7)


@fragment
def _make_moves(net: Network, count: int) -> None:
    """Flits cross the crossbars. One that has reached all its outputs leaves its queue."""
    state = net.state[0]
    ring_bits, ring = state.ring_bits, (1 << state.ring_bits) - 1
    arriving = crediting = ejected = 0
    for i in range(count):
        way_out, port = net.moves[i] >> PORTS & PLACE, lowest_bit(net.moves[i]) & 7
        output, vn = way_out >> 1 & 7, way_out & 1
        channel, router = way_out & ~0b1110 | port << 1, net.routers[way_out >> 4]
        first = net.firsts[channel]
        place = (channel << ring_bits | first & ring) & INDEX
        flit = net.slots[place]

        requests = router.requests[vn] & ~(1 << LANE * output + port)
        done = int(requests & EACH << port == 0)
        net.slots[place] = flit * (1 - done)
        net.firsts[channel] = first + done
        successor = net.slots[(channel << ring_bits | first + 1 & ring) & INDEX]
        router.requests[vn] = requests | (SPREAD[successor & INPUTS] << port) * done
        emptied = router.requests[0] | router.requests[1] == 0
        net.busy[way_out >> 10] ^= emptied * bit(way_out >> 4)
        shut_out = (INPUTS ^ 1 << port) * (flit & TAIL == 0)
        lane = LANE * output
        router.blocked[vn] = router.blocked[vn] & ~(INPUTS << lane) | shut_out << lane

        # Writing to every list and counting only where it applies avoids unpredictable branches.
        net.crediting[crediting & INDEX] = net.routes.facing[channel]
        crediting += done & (port != LOCAL)
        router.room[vn] += done & (port == LOCAL)
        leaving = flit & ~PLACE | net.routes.facing[way_out]
        net.arriving[arriving & INDEX] = net.ejected[ejected & INDEX] = leaving
        arriving += output != LOCAL
        ejected += output == LOCAL
        net.sent[kind_of(flit), way_out] += 1  # type: ignore
    for i in range(state.injected):
        net.arriving[arriving + i & INDEX] = net.injected[i]
    state.arriving, state.crediting, state.ejected = arriving + state.injected, crediting, ejected
    state.injected = 0


@kernel
def _collect(
    free: np.ndarray, slots: np.ndarray, arriving: np.ndarray, ejected: np.ndarray
) -> None:
    """Refill the pool with every handle that no flit holds, so that nobody has to free one."""
    for handle in range(len(free)):
        free[handle] = 0
    for flits in (slots, arriving, ejected):
        for flit in flits:
            free[handle_of(flit)] = 1
    count = 0
    for handle in range(1, len(free)):
        if not free[handle]:
            count += 1
            free[count] = handle
    free[0] = count


@kernel
def advance(net: Network) -> None:
    """The clock edge."""
    state = net.state[0]
    count = _choose_moves(net)
    _land(net)
    _make_moves(net, count)
    state.now += 1
    if count:
        state.moved_at = state.now
    if net.pool.free[0] < PORTS * len(net.routers):
        arriving, ejected = net.arriving[: state.arriving], net.ejected[: state.ejected]
        _collect(net.pool.free, net.slots, arriving, ejected)


@kernel
def is_empty(net: Network) -> bool:
    """Whether no flit is anywhere in the mesh."""
    state = net.state[0]
    held = state.arriving | state.ejected | state.injected
    for node in range(len(net.routers)):
        held |= net.routers[node].requests[0] | net.routers[node].requests[1]
    return held == 0
