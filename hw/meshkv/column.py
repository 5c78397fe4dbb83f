"""What sits at the top of each column: its controller and its reduce root."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import fires, handshake, view
from kvloom.hw.logic import named
from kvloom.hw.meshkv.reduce import Reduce
from kvloom.hw.meshkv.streams import flit_arrival, flit_offer
from kvloom.spec.accelerator import (
    APPEND_FLITS,
    DESCRIPTOR_TAG,
    INBOX_FLITS,
    PART_TAG,
    AcceleratorParams,
)
from kvloom.spec.fabric import APPEND, DESCRIPTOR, PART
from kvloom.spec.fields import bits_for


def host_ports(params: AcceleratorParams) -> dict[str, wiring.Member]:
    word = params.payload_bits
    command = handshake(tag=params.mesh_params.tag_bits, rows=params.mesh.height, word=word)
    result = handshake(slot=bits_for(params.root_slots), last=1, word=word)
    return {"command": In(command), "result": Out(result)}


class Column(wiring.Component):
    """Broadcasts the host's commands down the column, and merges the parts that come back.

    A query or descriptor waits until all its rows are free, and an appended word until its row has
    a credit, so nothing that is sent ever waits in the network.

    Ports:
        command: One flit for the tiles in ``rows``.
        offer, arrival, has_room: To and from the tile in row 0.
        done, written: Each row's tile has ended a task, or stored a word.
        busy: Some task or appended word is unfinished.
    """

    x: Signal
    command: Any
    result: Any
    offer: Any
    arrival: Any
    has_room: Signal
    done: Signal
    written: Signal
    busy: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        super().__init__(
            host_ports(params)
            | {
                "x": In(bits_for(params.mesh.width)),
                "offer": Out(flit_offer(params)),
                "arrival": In(flit_arrival(params)),
                "has_room": Out(1),
                "done": In(params.mesh.height),
                "written": In(params.mesh.height),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._control(m)
        self._reduce(m)
        return m

    def _control(self, m: Module) -> None:
        (width, height), command, flit = self.params.mesh, self.command, self.offer.flit
        tag = view(DESCRIPTOR_TAG, command.tag)
        working = Signal(height)
        unstored = [Signal(range(APPEND_FLITS + 1), name=f"unstored{y}") for y in range(height)]
        appends = named(m, "appends", tag.kind == APPEND)
        full = Cat(count == APPEND_FLITS for count in unstored)
        m.d.comb += [
            self.offer.valid.eq(
                command.valid & ~(command.rows & Mux(appends, full, working)).any()
            ),
            command.ready.eq(fires(self.offer)),
            flit.payload.eq(command.word),
            flit.tag.eq(command.tag),
            flit.dests.eq(
                Cat(command.rows[y] & (self.x == x) for y in range(height) for x in range(width))
            ),
            flit.vn.eq(appends),
            flit.tail.eq(1),
            self.busy.eq(Cat(working, *unstored).any()),
        ]
        begins = command.ready & (tag.kind == DESCRIPTOR) & tag.second
        m.d.sync += working.eq(working & ~self.done | Mux(begins, command.rows, 0))
        for y, count in enumerate(unstored):
            sent = command.ready & appends & command.rows[y]
            m.d.sync += count.eq(count + sent - self.written[y])

    def _reduce(self, m: Module) -> None:
        root: Any = Reduce(self.params)
        m.submodules.root = Shared("reduce", root)
        flit, part, result = self.arrival.flit, root.part.payload, root.result.payload
        tag = view(PART_TAG, flit.tag)
        m.submodules.inbox = inbox = SyncFIFO(width=len(part.as_value()), depth=INBOX_FLITS)
        m.d.comb += [
            inbox.w_en.eq(self.arrival.valid & (tag.kind == PART)),
            inbox.w_data.eq(Cat(tag.slot[: len(part.slot)], tag.parts, flit.payload, flit.tail)),
            self.has_room.eq(inbox.w_level + inbox.w_en < INBOX_FLITS),
            root.part.valid.eq(inbox.r_rdy),
            part.eq(inbox.r_data),
            inbox.r_en.eq(root.part.ready),
            self.result.valid.eq(root.result.valid),
            self.result.slot.eq(result.slot),
            self.result.last.eq(result.last),
            self.result.word.eq(result.word),
            root.result.ready.eq(self.result.ready),
        ]
