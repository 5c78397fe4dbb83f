"""The twin of ``hw.meshkv.pad``."""

from typing import Any

from kvloom.model.bits import copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import mac as macs
from kvloom.model.meshkv import requester as requesters
from kvloom.model.meshkv.fabric import send_fetch
from kvloom.model.meshkv.mac_math import MacMath, close_context, load_query, multiply, part_word
from kvloom.model.meshkv.machine import Machine, may_inject, send, wake_column
from kvloom.model.meshkv.memory import row_of
from kvloom.model.meshkv.setup import field
from kvloom.model.meshkv.takv import home_of
from kvloom.model.meshkv.walker import (
    COPY,
    GROUP,
    LAST_CONTEXT,
    LOCAL,
    is_used,
    next_segment,
    request_made,
    take_descriptor,
    wanted_address,
)
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, Pool, handle_of, kind_of, unicast
from kvloom.model.noc.mesh import can_inject
from kvloom.spec.accelerator import QUERY_TAG
from kvloom.spec.fabric import KIND_BITS, PART, QUERY
from kvloom.spec.fields import shift_of

_ROOT_AT, _CONTEXT_AT, _INDEX_AT = (shift_of(QUERY_TAG, n) for n in ("root", "context", "index"))


@fragment
def note_fifo(tile: Any, r: Any, now: int) -> None:
    """Add up the cycles in which the FIFO holds unread words, from when that starts and stops."""
    holding = int(r.stored > 0)
    tile.held += (tile.holding - holding) * now
    tile.holding = holding


@fragment
def _feed(m: Machine, node: int, now: int) -> None:
    """Pass the word in the requester's register to the MAC array or the memory, or drop it."""
    setup, tile, r, w = m.fabric.setup[0], m.tiles[node], m.fabric.requesters[node], m.walkers[node]
    if w.task[COPY]:
        if not tile.write_ready or tile.write_at == now:
            return
        tile.write_at = now
        if m.control[0].payloads:
            row = row_of(m.memories, setup, node, r.out_address, r.out_index)
            copy_words(m.memories.storage[row], m.fabric.buffers[node, -1])
    elif is_used(w, setup, r.out_address, r.out_index):
        context, is_v = r.out_note & 7, r.out_address >> setup.is_v_at & 1 != 0
        if not macs.beat_ready(m.macs[node], now, context, is_v):
            return
        macs.take_beat(m.macs[node], now, context, is_v)
        tile.beats += 1
        if m.control[0].payloads:
            multiply(m.data.macs, node, context, is_v, m.fabric.buffers[node, -1])
    r.valid = False


@kernel
def _next_part(tile: Any, mac: Any, math: MacMath, pool: Pool, node: int, payloads: bool) -> int:
    query = tile.returns[tile.context]
    flags = PART << KIND_SHIFT | TAIL * macs.part_last(mac)
    tag = field(query, KIND_BITS, _ROOT_AT) << KIND_BITS | PART
    flit = unicast(pool, field(query, _ROOT_AT, _CONTEXT_AT), flags, tag)
    if payloads:
        part_word(math, node, mac.part_index, pool.payloads[handle_of(flit)])
    return flit


@fragment
def _end(m: Machine, node: int) -> None:
    m.tiles[node].context, m.tiles[node].active = 0, False
    x, row = wake_column(m, node)
    m.columns[x].ending |= row


@fragment
def _finish(m: Machine, node: int, now: int) -> None:
    """All words are in: flush each context and send its part."""
    tile, mac, task, net = m.tiles[node], m.macs[node], m.walkers[node].task, m.fabric.net
    payloads = m.control[0].payloads != 0
    if task[COPY]:
        _end(m, node)
    elif not tile.flushed:
        if macs.flush_ready(mac, now):
            tile.flushed = True
            macs.take_flush(mac, now, tile.context)
            if payloads:
                close_context(m.data.macs, node, tile.context)
    elif macs.part_valid(mac, now) and can_inject(net, node, 0):
        flit = _next_part(tile, mac, m.data.macs, net.pool, node, payloads)
        send(net, tile, node, flit)
        macs.take_part(mac, now)
        tile.part_at, tile.in_part = now, flit & TAIL == 0
        if flit & TAIL:
            tile.flushed = False
            tile.context += 1
            if tile.context > task[LAST_CONTEXT]:
                _end(m, node)


@fragment
def step_pad(m: Machine, node: int, now: int) -> bool:
    """Returns whether another step could do anything before a flit arrives."""
    f = m.fabric
    setup, tile, r, w = f.setup[0], m.tiles[node], f.requesters[node], m.walkers[node]
    if not w.walking and not requesters.is_busy(r):
        if tile.active:
            _finish(m, node, now)
        return tile.active != 0

    can_request, has_word = requesters.can_request(r, setup), requesters.has_word(r)
    if r.fetching and may_inject(f.net, tile, node, setup.fetch_vn):
        tile.injected_at = tile.fetch_at = now
        send_fetch(f, node, m.control[0].payloads != 0)
    skipped = False
    if w.walking and (can_request or w.task[LOCAL]):
        address = wanted_address(w, setup)
        home = home_of(f.takv, setup, address >> setup.segment_at)
        skipped = w.task[LOCAL] != 0 and home != node
        if skipped:
            next_segment(w)
        elif can_request:
            requesters.request(r, setup, now, address, home, w.task[GROUP], w.context)
            request_made(w, setup)
    if r.valid:
        _feed(m, node, now)
    if has_word and not r.valid:
        row = requesters.read_word(r, setup)
        if m.control[0].payloads:
            copy_words(f.buffers[node, -1], f.buffers[node, row])
    note_fifo(tile, r, now)

    moving = r.valid != 0 or r.fetching != 0 or r.asked == r.answered
    # A walker that has just moved on may be at a block to skip, even with no slot free.
    return moving or (
        w.walking != 0 and (skipped or can_request or r.asked - r.answered < setup.slots)
    )


@kernel
def take_command(tile: Any, w: Any, math: MacMath, pool: Pool, node: int, flit: int) -> None:
    """A query or a descriptor arrives."""
    tag, word = pool.tags[handle_of(flit)], pool.payloads[handle_of(flit)]
    if kind_of(flit) == QUERY:
        context = field(tag, _CONTEXT_AT, _INDEX_AT)
        tile.returns[context] = tag
        if len(math.token):
            load_query(math, node, context, tag >> _INDEX_AT, word)
    else:
        tile.active = second = tag >> KIND_BITS & 1
        take_descriptor(w, second, word[0])
