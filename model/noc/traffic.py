"""Driving the golden mesh from traffic sources, and measuring what comes out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import NEVER, records
from kvloom.model.jit import fragment, kernel
from kvloom.model.noc.flit import handle_of
from kvloom.model.noc.ledger import Ledger, new_ledger, note_received, note_sent
from kvloom.model.noc.mesh import (
    INDEX,
    Network,
    advance,
    can_inject,
    inject,
    is_empty,
    new_network,
    node_of,
)
from kvloom.model.noc.patterns import distances
from kvloom.model.noc.sources import ENDS_PACKET, Packet, Sources, new_sources, next_flit
from kvloom.spec.noc import MAX_TAG_BITS
from kvloom.spec.traffic import NocParams

RUNNING, FINISHED, DEADLOCKED = range(3)
STILL_CYCLES = 8
"""Longer than any pipeline: if nothing has moved for this long, waiting alone will not help."""


class Traffic(NamedTuple):
    """A mesh with its sources. ``totals`` counts what is injected and ejected."""

    net: Network
    sources: Sources
    ledger: Ledger
    totals: Any
    distances: np.ndarray
    senders: np.ndarray


def new_traffic(
    params: NocParams, rate: float, seed: int, packets: Sequence[Packet] | None = None
) -> Traffic:
    nodes = params.mesh.nodes
    totals = records(1, "audit injected ejected packets latency distance")
    totals.audit = params.soak
    return Traffic(
        net=new_network(params.network(MAX_TAG_BITS)),
        sources=new_sources(params, rate, seed, packets),
        ledger=new_ledger(nodes if params.soak else 1),
        totals=totals,
        distances=distances(params.mesh),
        senders=np.zeros(nodes + 1, np.int64),
    )


@fragment
def _receive(t: Traffic, now: int) -> None:
    totals, net = t.totals[0], t.net
    packets = latency = distance = 0
    for i in range(net.state[0].ejected):
        flit = net.ejected[i]
        tag = net.pool.tags[handle_of(flit)]
        ends = int(tag & ENDS_PACKET != 0)
        packets += ends
        latency += ends * (now - net.pool.born[handle_of(flit)])
        distance += ends * np.int64(t.distances[tag & 0xFF, node_of(flit)])
        if totals.audit:
            note_received(t.ledger, flit, tag, node_of(flit))
    totals.ejected += net.state[0].ejected
    totals.packets += packets
    totals.latency += latency
    totals.distance += distance


@fragment
def _send(t: Traffic, now: int) -> int:
    """Inject a flit at each tile that can; the two networks take turns to have first call."""
    due, count = t.sources.due, 0
    if t.sources.setup[0].networks == 1:
        for node in range(due.shape[1]):
            t.senders[count & INDEX] = node << 1
            count += (due[0, node] <= now) & can_inject(t.net, node, 0)
    else:
        for node in range(due.shape[1]):
            can0 = (due[0, node] <= now) & can_inject(t.net, node, 0)
            can1 = (due[1, node] <= now) & can_inject(t.net, node, 1)
            t.senders[count & INDEX] = node << 1 | can1 & (now & 1 | (not can0))
            count += can0 | can1
    for i in range(count):
        node, vn = t.senders[i] >> 1 & 0xFF, t.senders[i] & 1
        flit = next_flit(t.sources, t.net.pool, node, vn, now)
        if t.totals[0].audit:
            note_sent(t.ledger, t.net.pool, flit)
        inject(t.net, node, flit)
    t.totals[0].injected += count
    return count


@kernel
def run_until(t: Traffic, end: int) -> int:
    """Simulate up to cycle ``end``, or until the sources are spent or nothing can ever move."""
    state = t.net.state[0]
    while state.now < end:
        _receive(t, state.now)
        if _send(t, state.now):
            state.moved_at = state.now
        advance(t.net)
        if state.now - state.moved_at > STILL_CYCLES:
            if not is_empty(t.net):
                return DEADLOCKED
            next_due = NEVER
            for vn in range(len(t.sources.due)):
                for due in t.sources.due[vn]:
                    next_due = min(next_due, due)
            if next_due == NEVER:
                return FINISHED
            state.now = max(state.now, min(next_due, end))
    return RUNNING
