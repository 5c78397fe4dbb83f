"""The twin of ``hw.meshkv.tile``: a home with its window, a Pad, and a queue of words to append.

The tile's router is part of the golden mesh, which steps all routers together. So in place of the
component's links, this twin has the router's local port: ``inject``, and ``eject`` as ``arrival``.

Under ``near`` the home and its window stay unused, and the memory's port is the Pad's.

Within a cycle, read ``tile_outputs`` and ``may_go``; then call ``step_tile``, and then
``take_word`` and ``take_flit`` if those arrive.
"""

from typing import NamedTuple

from kvloom.model.bits import copy_words, words_for
from kvloom.model.jit import fragment
from kvloom.model.meshkv import appender, home, pad, window
from kvloom.model.meshkv.appender import Appender, AppenderRams, new_appender, new_appender_rams
from kvloom.model.meshkv.home import Home
from kvloom.model.meshkv.injection import (
    SEND_COMMAND,
    SEND_DATA,
    SEND_FETCH,
    SEND_PART,
    Injection,
    sender_of,
    step_injection,
)
from kvloom.model.meshkv.pad import ChunkWord, Pad, PadInputs, PadRams, new_pad, new_pad_rams
from kvloom.model.meshkv.setup import Setup, word_named
from kvloom.model.meshkv.takv import Takv
from kvloom.model.meshkv.window import OUTPUT_ROW, Window, new_window_rams
from kvloom.model.noc.flit import Pool, handle_of, kind_of
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.accelerator import APPEND_FLITS, AcceleratorParams
from kvloom.spec.fabric import APPEND, KV_FETCH


class Tile(Record):
    injection: Injection = Injection()
    takes_flits: bool = True
    """The router's ``eject.ready`` for network 0. All that network 1 brings has space reserved."""
    written: bool = False
    """An appended word was stored in the cycle before."""
    pad_awake: bool = False
    """No register: stepping the Pad might change something. Likewise the next two."""
    home_awake: bool = False
    store_awake: bool = False
    appended: int = 0
    """Words to append that have arrived since reset."""
    stored: int = 0
    """Those that the memory, or else the appender, has taken."""
    window: Window = Window()
    pad: Pad
    appender: Appender
    home: Home = Home()
    append_address: Ints = ints(APPEND_FLITS)
    """A ring of the places of the words from ``stored`` up to ``appended``."""
    append_index: Ints = ints(APPEND_FLITS)


class TileRams(NamedTuple):
    """``appends[tile]`` is the ring of the words themselves."""

    windows: Ints
    appends: Ints
    appenders: AppenderRams
    pads: PadRams


class TileInputs(NamedTuple):
    inject_ready: int
    """A bit for each network."""
    command_valid: bool
    """In row 0, the column's controller offers a flit."""
    command_vn: int
    root_has_room: bool
    memory_read_ready: bool
    memory_write_ready: bool
    resend: bool


class TileOutputs(NamedTuple):
    """Those that depend on no input. ``write_word`` gives the word of ``memory_write``."""

    memory_read_valid: bool
    memory_read_address: int
    memory_write: ChunkWord
    done: bool
    written: bool


def new_tile(params: AcceleratorParams, node: int) -> Tile:
    return Tile(pad=new_pad(params, node), appender=new_appender(params))


def new_tile_rams(params: AcceleratorParams, count: int) -> TileRams:
    appends = ints(count, APPEND_FLITS, words_for(params.payload_bits))
    windows, appenders = (
        new_window_rams(params, count * params.moves_kv),
        new_appender_rams(params, count),
    )
    return TileRams(windows, appends, appenders, new_pad_rams(params, count))


@fragment
def _has_append(tile: Tile) -> bool:
    return tile.stored != tile.appended


@fragment
def _new_word(tile: Tile, setup: Setup, now: int) -> ChunkWord:
    """A new token's word, which goes to memory ahead of a block's copy."""
    a, first = tile.appender, tile.stored % APPEND_FLITS
    if not tile.store_awake or not (
        appender.write_valid(a, setup, now) if a.built else _has_append(tile)
    ):
        return ChunkWord(False, 0, 0)
    if not a.built:
        return ChunkWord(True, tile.append_address[first], tile.append_index[first])
    return ChunkWord(True, a.address, appender.write_place(a, setup)[0])


@fragment
def tile_outputs(tile: Tile, setup: Setup, now: int) -> TileOutputs:
    from_pad, append = pad.pad_outputs(tile.pad, now), _new_word(tile, setup, now)
    own = tile.pad.reader
    return TileOutputs(
        memory_read_valid=tile.home.read_valid if setup.moves_kv else own.read_valid,
        memory_read_address=tile.home.read_address if setup.moves_kv else own.read_address,
        memory_write=append if append.valid else from_pad.copy,
        done=from_pad.done,
        written=tile.written,
    )


@fragment
def write_word(tile: Tile, rams: TileRams, setup: Setup, now: int, out: Ints) -> None:
    if not _new_word(tile, setup, now).valid:
        pad.copy_word(tile.pad, rams.pads, out)
    elif tile.appender.built:
        copy_words(out, rams.appenders.words[tile.pad.tile, tile.appender.sent])
    else:
        copy_words(out, rams.appends[tile.pad.tile, tile.stored % APPEND_FLITS])


@fragment
def written_bits(tile: Tile, setup: Setup, now: int) -> tuple[int, int]:
    """The first bit, and the number of bits, that ``memory_write.bytes`` picks."""
    if appender.write_valid(tile.appender, setup, now):
        return appender.write_place(tile.appender, setup)[1:]
    return 0, tile.appender.word_bits


@fragment
def may_go(tile: Tile, setup: Setup, now: int, given: TileInputs) -> int:
    """The set of offers whose network has room. A part keeps the others off network 0 until its
    tail has gone. The port ``command.ready`` is whether ``sender_of`` these is ``SEND_COMMAND``."""
    from_pad, room = pad.pad_outputs(tile.pad, now), given.inject_ready
    if not (from_pad.part_valid | from_pad.fetch_valid | given.command_valid | tile.window.valid):
        return 0
    for_others = room & ~1 if tile.injection.in_part else room
    return (
        (from_pad.part_valid & room) << SEND_PART
        | (from_pad.fetch_valid & for_others >> setup.fetch_vn) << SEND_FETCH
        | (given.command_valid & for_others >> given.command_vn) << SEND_COMMAND
        | (tile.window.valid & for_others >> 1) << SEND_DATA
    )


@fragment
def own_flit(tile: Tile, rams: TileRams, setup: Setup, pool: Pool, sender: int) -> int:
    """The flit on ``inject``, for any sender but the column's controller."""
    if sender == SEND_DATA:
        flit = home.data_flit(tile.home, setup, pool)
        if setup.payloads:
            copy_words(pool.payloads[handle_of(flit)], rams.windows[tile.pad.tile, OUTPUT_ROW])
        return flit
    if sender == SEND_FETCH:
        return pad.fetch_flit(tile.pad, setup, pool)
    return pad.part_flit(tile.pad, rams.pads, setup, pool)


@fragment
def pad_inputs(tile: Tile, setup: Setup, now: int, given: TileInputs, sender: int) -> PadInputs:
    return PadInputs(
        fetch_ready=sender == SEND_FETCH,
        part_ready=sender == SEND_PART,
        copy_ready=given.memory_write_ready and not _new_word(tile, setup, now).valid,
        memory_read_ready=given.memory_read_ready,
    )


@fragment
def step_tile(
    tile: Tile, rams: TileRams, setup: Setup, takv: Takv, now: int, given: TileInputs, offers: int
) -> bool:
    """The clock edge. Returns whether another could change anything before a flit arrives."""
    sender = sender_of(tile.injection, offers)
    if offers:
        step_injection(tile.injection, offers, pad.pad_outputs(tile.pad, now).part_tail)
    took_flits = tile.takes_flits
    tile.takes_flits = given.root_has_room

    if tile.pad_awake:
        to_pad = pad_inputs(tile, setup, now, given, sender)
        tile.pad_awake = pad.step_pad(tile.pad, rams.pads, setup, takv, now, to_pad)

    if tile.home_awake:
        tile.takes_flits &= home.has_room(tile.home, setup)
        home.step_home(tile.home, setup, now, given.memory_read_ready)
        word_taken = sender == SEND_DATA and not given.resend
        if word_taken:
            home.word_sent(tile.home, setup)
        window.step_window(tile.window, rams.windows, tile.pad.tile, setup, word_taken)
        tile.home_awake = home.has_work(tile.home)

    if tile.store_awake:
        if tile.appender.built:
            _step_appender(tile, rams, setup, now, given.memory_write_ready)
        else:
            tile.written = _has_append(tile) & given.memory_write_ready
            tile.stored += tile.written
        tile.store_awake = tile.written | _has_append(tile) | appender.is_busy(tile.appender)
    return tile.pad_awake | tile.home_awake | tile.store_awake | (tile.takes_flits != took_flits)


@fragment
def may_read(tile: Tile, setup: Setup) -> bool:
    """If not, no read of the memory is offered or under way."""
    return tile.home_awake if setup.moves_kv else tile.pad_awake


@fragment
def _step_appender(tile: Tile, rams: TileRams, setup: Setup, now: int, write_ready: bool) -> None:
    a, node, first = tile.appender, tile.pad.tile, tile.stored % APPEND_FLITS
    tile.written = False
    if appender.is_full(a):
        tile.written = appender.finish_run(a, setup, now, write_ready)
    elif _has_append(tile):
        if not appender.is_busy(a):
            a.address, a.index = tile.append_address[first], tile.append_index[first]
        if appender.feed(a, now):
            tile.stored += 1
            if setup.payloads:
                appender.keep_flit(a, rams.appenders, node, setup, rams.appends[node, first])


@fragment
def take_word(tile: Tile, rams: TileRams, setup: Setup, word: Ints) -> None:
    """The port ``memory_data``."""
    if setup.moves_kv:
        window.refill(tile.window, rams.windows, tile.pad.tile, setup, word)
    else:
        window.refill(tile.pad.reader.window, rams.pads.buffers, tile.pad.tile, setup, word)


@fragment
def take_flit(tile: Tile, rams: TileRams, setup: Setup, pool: Pool, now: int, flit: int) -> None:
    """What the router ejects, unless it is a part, which is the column's."""
    handle = handle_of(flit)
    if kind_of(flit) == KV_FETCH:
        home.take_fetch(tile.home, pool.tags[handle], pool.payloads[handle, 0])
        tile.home_awake = True
    elif kind_of(flit) == APPEND:
        last = tile.appended % APPEND_FLITS
        tile.append_address[last], tile.append_index[last] = word_named(setup, pool.tags[handle])
        if setup.payloads:
            copy_words(rams.appends[tile.pad.tile, last], pool.payloads[handle])
        tile.appended += 1
        tile.store_awake = True
    else:
        pad.take_flit(tile.pad, rams.pads, setup, pool, now, flit)
        tile.pad_awake = True
