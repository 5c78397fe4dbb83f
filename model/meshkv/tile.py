"""The twin of the rest of ``hw.meshkv.tile``: the home with its window, and the write port."""

from kvloom.model.bits import add_member, copy_words
from kvloom.model.jit import fragment
from kvloom.model.meshkv import home as homes
from kvloom.model.meshkv import memory
from kvloom.model.meshkv.machine import STORES, Machine, may_inject, send, set_ready, wake_column
from kvloom.model.meshkv.setup import address_in, index_in
from kvloom.model.noc.flit import handle_of
from kvloom.spec.accelerator import APPEND_FLITS
from kvloom.spec.fabric import MAX_READS


@fragment
def step_home(m: Machine, node: int, now: int) -> bool:
    """Returns whether the home has any job left."""
    setup, net, payloads = m.fabric.setup[0], m.fabric.net, m.control[0].payloads
    tile, home, port = m.tiles[node], m.fabric.homes[node], m.memories.ports[node]
    tile.home_has_room = homes.places(home, setup, now) > 0
    set_ready(net, tile, node)
    if home.reading and tile.read_ready:
        memory.take_read(port, now, home.read_address)
    homes.schedule(home, setup, now, tile.read_ready != 0)

    if tile.window_valid and may_inject(net, tile, node, 1):
        flit = homes.data_flit(home, setup, net.pool)
        if payloads:
            copy_words(net.pool.payloads[handle_of(flit)], m.data.windows[node, -1])
        send(net, tile, node, flit)
        if not tile.resend:
            homes.word_sent(home, setup)
            tile.window_valid = False
    if tile.taken != tile.refilled and not tile.window_valid:
        if payloads:
            window = m.data.windows[node]
            copy_words(window[-1], window[tile.taken % (len(window) - 1)])
        tile.taken += 1
        tile.window_valid = True
    if memory.has_word(port, now) and tile.refill_allowed:
        if payloads:
            window, address = m.data.windows[node], port.address[port.served % MAX_READS]
            word = m.memories.storage[memory.row_of(m.memories, setup, node, address, port.index)]
            copy_words(window[tile.refilled % (len(window) - 1)], word)
        tile.refilled += 1
        memory.word_given(port, setup, now)
    return home.live != 0 or home.started != home.sent


@fragment
def take_append(m: Machine, node: int, flit: int) -> None:
    tile, pool = m.tiles[node], m.fabric.net.pool
    place = tile.appended % APPEND_FLITS
    tile.append_tags[place] = pool.tags[handle_of(flit)]
    if m.control[0].payloads:
        copy_words(m.data.appends[node, place], pool.payloads[handle_of(flit)])
    tile.appended += 1
    add_member(m.awake[STORES], node)


@fragment
def step_store(m: Machine, node: int, now: int) -> bool:
    """Write an appended word. Returns whether any is left."""
    setup, tile = m.fabric.setup[0], m.tiles[node]
    if tile.stored != tile.appended and tile.write_ready:
        place = tile.stored % APPEND_FLITS
        if m.control[0].payloads:
            tag = tile.append_tags[place]
            row = memory.row_of(
                m.memories, setup, node, address_in(setup, tag), index_in(setup, tag)
            )
            copy_words(m.memories.storage[row], m.data.appends[node, place])
        tile.stored += 1
        tile.write_at = now
        x, rows = wake_column(m, node)
        m.columns[x].writing |= rows
    return tile.stored != tile.appended
