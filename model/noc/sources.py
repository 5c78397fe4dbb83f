"""Traffic sources: one for each tile and virtual network.

A source holds only its next packet and the cycle in which that is created. An overloaded source
falls behind the clock, which models an unbounded queue in constant memory.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import NEVER, add_member, bit_count, lowest_bit, records, to_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.noc.flit import DEDUP, TAIL, VN_SHIFT, Pool, handle_of, multicast, unicast
from kvloom.model.noc.patterns import RANDOM, destinations
from kvloom.spec.noc import MAX_SIDE, VNS
from kvloom.spec.traffic import NocParams

PATTERN, SOAK, SCRIPT = range(3)
SOAK_LONGEST = 24
"""A soak's worms are up to this many flits: three times the default buffer."""
SERIAL_SHIFT = 10
ENDS_PACKET = 1 << 9
"""A tag is the source (tile, then network), this flag, and the flit's serial number."""


class Packet(NamedTuple):
    cycle: int
    source: int
    dests: tuple[int, ...]
    flits: int = 1
    vn: int = 0


class Sources(NamedTuple):
    """``due[vn, node]`` is when a source's packet is created, and ``heads`` the rest of it.

    A row of ``script`` is the cycle, the length, and the words of the destination set.
    """

    setup: Any
    random: np.ndarray
    gap_scale: np.ndarray
    due: np.ndarray
    heads: Any
    script: np.ndarray


def new_sources(
    params: NocParams, rate: float, seed: int, packets: Sequence[Packet] | None
) -> Sources:
    nodes = params.mesh.nodes
    setup = records(1, "mode nodes networks flits fanout worms hotspot hot_share stop_at")
    setup.mode = SOAK if params.soak else PATTERN if packets is None else SCRIPT
    setup.networks = params.networks if setup.mode == PATTERN else VNS
    setup.nodes, setup.flits, setup.fanout = nodes, params.packet_flits, params.fanout
    setup.worms, setup.hotspot, setup.stop_at = params.multicast_worms, params.hotspot, NEVER
    setup.hot_share = params.hotspot_share * 2**32 * (params.pattern == "hotspot")

    heads = records(VNS * nodes, "fixed dest left serial row last_row", dests=MAX_SIDE**2 // 64)
    heads.fixed = np.tile(destinations(params.pattern, params.mesh), VNS)
    ordered = sorted(packets or (), key=lambda packet: (packet.vn, packet.source, packet.cycle))
    script = np.zeros((len(ordered), 2 + -(-nodes // 64)), np.int64)
    for row, packet in zip(script, ordered, strict=True):
        row[:2] = packet.cycle, packet.flits
        row[2:] = to_words(sum(1 << dest for dest in set(packet.dests)), len(row) - 2)
    owners = [packet.vn * nodes + packet.source for packet in ordered]
    heads.row = np.searchsorted(owners, np.arange(len(heads)))
    heads.last_row = np.searchsorted(owners, np.arange(len(heads)), side="right")

    chance = rate / params.packet_flits / params.networks
    gap_scale = np.array([0.0 if chance >= 1 else 1 / math.log1p(-chance)])
    random = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    sources = Sources(setup, random, gap_scale, np.full((VNS, nodes), NEVER), heads, script)
    _start(sources)
    return sources


@fragment
def _draw(sources: Sources) -> int:
    """Thirty-two random bits, by SplitMix64. NumPy's generators cost more than a flit's hop."""
    sources.random[0] += np.uint64(0x9E3779B97F4A7C15)
    z = sources.random[0]
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(z >> np.uint64(32))  # type: ignore


@fragment
def _below(sources: Sources, limit: int) -> int:
    return _draw(sources) * limit >> 32


@kernel
def _widen(sources: Sources, head: Any, fanout: int) -> None:
    """Add random destinations to ``head.dest`` until there are ``fanout``."""
    for word in range(len(head.dests)):
        head.dests[word] = 0
    add_member(head.dests, head.dest)
    while fanout > 1:
        dest = _below(sources, sources.setup[0].nodes)
        fanout -= 1 - (head.dests[dest >> 6] >> (dest & 63) & 1)
        add_member(head.dests, dest)
    head.dest = RANDOM


@kernel
def _soak_packet(sources: Sources, head: Any) -> None:
    """Half the flits are in worms. The others are single, mostly multicast, and one in four of
    those repeats the last tag for destinations that may or may not have had it."""
    nodes, kind = sources.setup[0].nodes, _below(sources, 13)
    repeats = kind > 9 and head.dest == RANDOM
    head.dest, head.left = _below(sources, nodes), 1
    if kind == 0:
        head.left = 2 + _below(sources, SOAK_LONGEST - 1)
    elif repeats and kind == 10:
        head.dest = RANDOM  # An exact copy.
    elif kind > 2:
        _widen(sources, head, 1 + _below(sources, min(nodes, 6)))
    head.serial -= repeats


@fragment
def _next_packet(sources: Sources, node: int, vn: int, previous: int) -> None:
    setup = sources.setup[0]
    head = sources.heads[vn * setup.nodes + node & 0xFFF]
    if setup.mode == PATTERN:
        # A packet in each cycle with a fixed chance makes the gaps geometric.
        due = previous + 1 + int(math.log((_draw(sources) + 1) / 2**32) * sources.gap_scale[0])
        head.dest = head.fixed if head.fixed != RANDOM else _below(sources, setup.nodes)
        if setup.hot_share and _draw(sources) < setup.hot_share:
            head.dest = setup.hotspot
        if setup.fanout > 1:
            _widen(sources, head, setup.fanout)
        head.left = setup.flits
    elif setup.mode == SOAK:
        due = 0
        _soak_packet(sources, head)
    elif head.row < head.last_row:
        due, head.left, head.dest = sources.script[head.row, 0], sources.script[head.row, 1], RANDOM
        members = 0
        for word in range(sources.script.shape[1] - 2):
            head.dests[word] = sources.script[head.row, 2 + word]
            members += bit_count(head.dests[word])
        for word in range(sources.script.shape[1] - 2):
            if members == 1 and head.dests[word]:
                head.dest = 64 * word + lowest_bit(head.dests[word])
        head.row += 1
    else:
        due = NEVER
    sources.due[vn, node] = due


@kernel
def _start(sources: Sources) -> None:
    for vn in range(sources.setup[0].networks):
        for node in range(sources.setup[0].nodes):
            _next_packet(sources, node, vn, -1)


@fragment
def next_flit(sources: Sources, pool: Pool, node: int, vn: int, now: int) -> int:
    """Take a flit from a source that is due. From ``stop_at`` on, a source ends with its packet."""
    setup = sources.setup[0]
    head, created = sources.heads[vn * setup.nodes + node & 0xFFF], sources.due[vn, node]
    head.left -= 1
    head.serial += 1
    ends = head.left == 0
    tag = head.serial << SERIAL_SHIFT | ENDS_PACKET * ends | vn << 8 | node
    flags = vn << VN_SHIFT | DEDUP * (setup.mode == SOAK)
    if head.dest != RANDOM:
        flit = unicast(pool, head.dest, flags | TAIL * ends, tag)
    else:
        flit = multicast(pool, head.dests, flags | TAIL * (ends or not setup.worms), tag)
    pool.born[handle_of(flit)] = created
    if ends and now >= setup.stop_at:
        sources.due[vn, node] = NEVER
    elif ends:
        _next_packet(sources, node, vn, created)
    return flit
