"""The twin of ``hw.meshkv.column``."""

from typing import Any

from kvloom.model.bits import NEVER, add_member, copy_words
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import reduce as roots
from kvloom.model.meshkv.machine import ROWS, TAG, WORD, Machine, may_inject, send, set_ready
from kvloom.model.meshkv.reduce_math import merge_word, result_word
from kvloom.model.meshkv.setup import field
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, VN_SHIFT, handle_of, multicast
from kvloom.model.noc.mesh import allow
from kvloom.spec.accelerator import APPEND_FLITS, INBOX_FLITS, PART_TAG
from kvloom.spec.fabric import APPEND, DESCRIPTOR, KIND_BITS
from kvloom.spec.fields import shift_of

_PARTS_AT = shift_of(PART_TAG, "parts")


@kernel
def is_offered(column: Any, tag: int, rows: int) -> bool:
    """Whether the command's rows have room for it."""
    if field(tag, 0, KIND_BITS) != APPEND:
        return rows & column.working == 0
    full = 0
    for y in range(len(column.unstored)):
        full |= (column.unstored[y] == APPEND_FLITS) << y
    return rows & full == 0


@fragment
def _send_command(m: Machine, x: int, now: int) -> bool:
    """Returns whether the next command may go before any tile frees room."""
    control, column, tile, net = m.control[0], m.columns[x], m.tiles[x], m.fabric.net
    if column.next == column.end:
        return False
    command = m.commands[column.next]
    tag, rows = command[TAG], command[ROWS]
    kind = field(tag, 0, KIND_BITS)
    vn = int(kind == APPEND)
    if not is_offered(column, tag, rows):
        return False
    if column.command_valid and may_inject(net, tile, x, vn):
        for word in range(len(column.dests)):
            column.dests[word] = 0
        for y in range(control.height):
            if rows >> y & 1:
                add_member(column.dests, x + control.width * y)
                column.unstored[y] += kind == APPEND
        flit = multicast(net.pool, column.dests, kind << KIND_SHIFT | vn << VN_SHIFT | TAIL, tag)
        copy_words(net.pool.payloads[handle_of(flit)], command[WORD:])
        send(net, tile, x, flit)
        if kind == DESCRIPTOR and tag >> KIND_BITS & 1:
            column.working |= rows
        column.next += 1
        tile.command_at = now
    return True


@fragment
def _reduce(m: Machine, x: int, now: int) -> bool:
    """Returns whether the root has anything in hand."""
    control, column, root, tile = m.control[0], m.columns[x], m.roots[x], m.tiles[x]
    waiting = column.inbox_in - column.inbox_out
    column.inbox_level, tile.root_has_room = waiting, waiting < INBOX_FLITS
    set_ready(m.fabric.net, tile, x)
    if waiting and roots.root_ready(root, now):
        place = column.inbox_out % INBOX_FLITS
        tag = column.inbox_tags[place]
        slot, parts = field(tag, KIND_BITS, _PARTS_AT), tag >> _PARTS_AT
        roots.take_root_word(root, now, slot, parts)
        if control.payloads:
            merge_word(m.data.roots, x, slot, parts, m.data.inboxes[x, place])
        column.inbox_out += 1
    elif roots.result_valid(root, now):
        slot, index = root.result_slot, root.result_index
        if control.payloads:
            result_word(m.data.roots, x, slot, index, m.data.results[x, slot, index])
        if column.result_ready:
            control.results += roots.result_last(root)
            roots.take_result(root, now)
    return waiting != 0 or root.result_at < NEVER


@fragment
def step_column(m: Machine, x: int, now: int) -> bool:
    """Returns whether another step could do anything before a tile reports or a part arrives."""
    control, column = m.control[0], m.columns[x]
    busy = _send_command(m, x, now) | _reduce(m, x, now)
    column.working &= ~column.done
    for y in range(control.height if column.written else 0):
        column.unstored[y] -= column.written >> y & 1
    busy |= column.done | column.written | column.ending | column.writing != 0
    column.done, column.written = column.ending, column.writing
    column.ending = column.writing = 0
    return busy


@fragment
def take_part(m: Machine, x: int, flit: int) -> None:
    column, pool = m.columns[x], m.fabric.net.pool
    if column.inbox_level + 1 >= INBOX_FLITS:
        allow(m.fabric.net, x, 0, False)
    column.inbox_tags[column.inbox_in % INBOX_FLITS] = pool.tags[handle_of(flit)]
    if m.control[0].payloads:
        copy_words(m.data.inboxes[x, column.inbox_in % INBOX_FLITS], pool.payloads[handle_of(flit)])
    column.inbox_in += 1
    m.control[0].columns_awake |= 1 << x
