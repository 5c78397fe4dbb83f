"""One tile of the accelerator."""

from typing import Protocol

from amaranth import Assert, Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import Interface, Strobe, expose, fires, relay
from kvloom.hw.layouts import fill, unpacked
from kvloom.hw.logic import named
from kvloom.hw.meshkv.appender import Appender, appended_flit
from kvloom.hw.meshkv.flits import chunk_tag, flit_layouts
from kvloom.hw.meshkv.home import Home
from kvloom.hw.meshkv.pad import Pad
from kvloom.hw.meshkv.streams import (
    TileReads,
    flit_arrival,
    flit_offer,
    hear,
    share_injection,
    tile_memory_reads,
    written_word,
)
from kvloom.hw.meshkv.takv import swap_signature
from kvloom.hw.meshkv.window import Window
from kvloom.hw.noc.link import LocalPort, grid_ports
from kvloom.hw.noc.router import Router
from kvloom.hw.queue import Queue
from kvloom.spec.accelerator import APPEND_FLITS, AcceleratorParams
from kvloom.spec.fabric import FlitKind


class TileMemory(TileReads, Protocol):
    write: stream.Interface


class MemoryPorts(Interface, Protocol):
    memory: TileMemory
    resend: Signal


def memory_ports(params: AcceleratorParams) -> dict[str, wiring.Member]:
    write = Out(stream.Signature(written_word(params)))
    memory = wiring.Signature({**tile_memory_reads(params).members, "write": write})
    return {"memory": Out(memory), "resend": In(1)}


class Tile(wiring.Component):
    """A router, a home with its SRAM window, and Pad. Under `near`, Pad reads the memory itself.

    Whatever has `valid` and `ready` passes in a cycle in which both are high. The links are the
    router's.

    Ports:
        memory_read, memory_data: Answer each read with the chunk's words, in order, no sooner than
            the next cycle. They are always taken.
        memory_write: One word of a new token, or of a block that moves here. With `q8_0`, store
            only the bytes whose bit is set in `bytes`.
        resend: Sends the data flit that leaves now twice, to test duplicate suppression. Tie low.
        command: In row 0, flits from the column's controller; `ready` waits for `valid`.
        arrival, root_has_room: In row 0, what the router ejects, for the column's root; and
            whether parts' flits may come for two more cycles. Elsewhere tie that high.
        commit: A swap for this tile's TaKV table.
        done, written: High for a cycle when a task has ended, and when an appended word is stored.
        occupancy: The router's.
    """

    x: Signal
    y: Signal
    memory: TileMemory
    resend: Signal
    command: stream.Interface
    arrival: Strobe
    root_has_room: Signal
    commit: Strobe
    done: Signal
    written: Signal
    occupancy: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.carried_layouts = params, flit_layouts(params)
        super().__init__(
            grid_ports(params.mesh_params)
            | memory_ports(params)
            | {
                "command": In(flit_offer(params)),
                "arrival": Out(flit_arrival(params)),
                "root_has_room": In(1, init=1),
                "commit": In(swap_signature(params)),
                "done": Out(1),
                "written": Out(1),
                "occupancy": Out(range(4 * params.depth + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        router, pad = Router(p.mesh_params), Pad(p)
        m.submodules.router, m.submodules.pad = Shared("router", router), Shared("pad", pad)
        expose(m, self, router, only=grid_ports(p.mesh_params))
        wiring.connect(m, wiring.flipped(self.commit), pad.commit)
        for listener in (pad.arrival, self.arrival):
            hear(m, listener, router.eject)

        command = flit_offer(p).create(path=("host",))
        if p.moves_kv:
            home = self._add_home(m, router.eject)
            offers = {"part": pad.part, "fetch": pad.fetch, "command": command, "data": home.offer}
            has_room = home.has_room & self.root_has_room
        else:
            wiring.connect(m, pad.memory.read, wiring.flipped(self.memory.read))
            wiring.connect(m, wiring.flipped(self.memory.data), pad.memory.data)
            offers, has_room = {"part": pad.part, "command": command}, self.root_has_room
        share_injection(m, router.inject, **offers)
        takes_flits = Signal(init=1)
        m.d.sync += takes_flits.eq(has_room)
        m.d.comb += [
            command.valid.eq(self.command.valid),
            command.payload.eq(self.command.payload),
            self.command.ready.eq(fires(command)),
            router.eject.ready.eq(Cat(takes_flits, 1)),
            pad.tile.eq(self.x + p.mesh.width * self.y),
            self.done.eq(pad.done),
            self.occupancy.eq(router.occupancy),
        ]
        self._store(m, self._append(m, router.eject), pad.copy if p.swaps else None)
        return m

    def _add_home(self, m: Module, eject: LocalPort) -> Home:
        m.submodules.home = home = Home(self.params)
        m.submodules.window = window = Window(self.params, self.params.reads)
        wiring.connect(m, home.memory.read, wiring.flipped(self.memory.read))
        wiring.connect(m, wiring.flipped(self.memory.data), window.refill)
        wiring.connect(m, window.words, home.memory.data)
        hear(m, home.arrival, eject)
        m.d.comb += home.resend.eq(self.resend)
        return home

    def _append(self, m: Module, eject: LocalPort) -> stream.Interface:
        """Appended flits queue in the space kept for them. Returns the words to write."""
        p = self.params
        tag = unpacked(m, "append_tag", chunk_tag(p), eject.flit.tag)
        arrives = named(m, "append_arrives", eject.valid & (tag.kind == FlitKind.APPEND))
        m.submodules.appends = appends = Queue(appended_flit(p), depth=APPEND_FLITS)
        m.d.comb += [
            appends.i.valid.eq(arrives),
            *fill(appends.i.payload, tag, word=eject.flit.payload),
        ]
        with m.If(arrives):
            m.d.sync += Assert(appends.i.ready, "an appended word arrived without a credit")
        if p.run_flits == 1:
            m.d.sync += self.written.eq(fires(appends.o))
            return appends.o
        m.submodules.appender = appender = Appender(p)
        wiring.connect(m, appends.o, appender.operands)
        m.d.sync += self.written.eq(appender.stored)
        return appender.write

    def _store(self, m: Module, new: stream.Interface, copy: stream.Interface | None) -> None:
        """New words go ahead of a block's copy, which only a swap makes."""
        write = self.memory.write
        relay(m, new, write)
        if copy is not None:
            every_byte = {"bytes": -1} if self.params.scale_words else {}
            m.d.comb += copy.ready.eq(write.ready & ~new.valid)
            with m.If(~new.valid):
                m.d.comb += write.valid.eq(copy.valid)
                m.d.comb += fill(write.payload, copy.payload, **every_byte)
