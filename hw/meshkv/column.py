"""What sits at the top of each column: its controller and its reduce root."""

from typing import Protocol

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.reduce import Reduce
from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import Interface, Strobe, relay
from kvloom.hw.layouts import Spread, fill, unpacked
from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.meshkv.flits import DESCRIPTOR_TAG, PART_TAG
from kvloom.hw.meshkv.streams import flit_arrival, flit_offer
from kvloom.hw.queue import Queue
from kvloom.spec.accelerator import APPEND_FLITS, AcceleratorParams
from kvloom.spec.fabric import INBOX_FLITS, INBOX_MARGIN, FlitKind
from kvloom.spec.fields import bits_for


class HostPorts(Interface, Protocol):
    command: stream.Interface
    result: stream.Interface


def host_ports(params: AcceleratorParams) -> dict[str, wiring.Member]:
    word = params.payload_bits
    command = Spread(tag=params.mesh_params.tag_bits, rows=params.mesh.height, word=word)
    result = Spread(slot=bits_for(params.root_slots), last=1, word=word)
    return {"command": In(stream.Signature(command)), "result": Out(stream.Signature(result))}


class Column(wiring.Component):
    """Broadcasts the host's commands down the column, and merges the parts that come back.

    A query or descriptor waits until all its rows are free, and an appended word until its row has
    a credit, so nothing that is sent ever waits in the network.

    Ports:
        command: One flit for the tiles in ``rows``. It waits in a register until the tile takes it.
        offer, arrival, has_room: To and from the tile in row 0.
        done, written: Each row's tile has ended a task, or stored a word.
        busy: Some task or appended word is unfinished.
    """

    x: Signal
    command: stream.Interface
    result: stream.Interface
    offer: stream.Interface
    arrival: Strobe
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

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._control(m)
        self._reduce(m)
        return m

    def _control(self, m: Module) -> None:
        """At most one command is taken in two cycles, so its rows are counted a cycle late."""
        (width, height), command = self.params.mesh, self.command.payload
        tag = unpacked(m, "command_header", DESCRIPTOR_TAG, command.tag)
        working = Signal(height)
        unstored = [Signal(range(APPEND_FLITS + 1), name=f"unstored{y}") for y in range(height)]
        appends = named(m, "appends", tag.kind == FlitKind.APPEND)
        full = named(m, "out_of_credits", Cat(count == APPEND_FLITS for count in unstored))
        blocked = named(m, "blocked", (command.rows & Mux(appends, full, working)).any())
        here = named(m, "this_column", Cat(self.x == x for x in range(width)))
        dests = Cat(Mux(row, here, 0) for row in command.rows)
        m.d.comb += [
            self.command.ready.eq(self.command.valid & ~blocked & ~self.offer.valid),
            self.busy.eq(Cat(self.offer.valid, working, *unstored).any()),
        ]
        flit = Signal.like(self.offer.p.flit, name="held_command", reset_less=True)
        with m.If(~self.offer.valid):
            m.d.sync += fill(
                flit,
                payload=command.word,
                tag=command.tag,
                dests=dests,
                vn=appends,
                tail=1,
                dedup=0,
            )
        m.d.comb += self.offer.p.flit.eq(flit)
        m.d.sync += self.offer.valid.eq(self.command.ready | self.offer.valid & ~self.offer.ready)

        starts_task = (tag.kind == FlitKind.DESCRIPTOR) & tag.second
        begun, appended = Signal(height, name="begun"), Signal(height)
        m.d.sync += [
            begun.eq(Mux(self.command.ready & starts_task, command.rows, 0)),
            appended.eq(Mux(self.command.ready & appends, command.rows, 0)),
            working.eq(working & ~self.done | begun),
        ]
        for y, count in enumerate(unstored):
            count_up_or_down(m, count, appended[y], self.written[y])

    def _reduce(self, m: Module) -> None:
        root, flit = Reduce(self.params), self.arrival.payload.flit
        m.submodules.root = Shared("reduce", root)
        m.submodules.inbox = inbox = Queue(root.part.payload.shape(), depth=INBOX_FLITS)
        tag = unpacked(m, "part_tag", PART_TAG, flit.tag)
        arrives = named(m, "part_arrives", self.arrival.valid & (tag.kind == FlitKind.PART))
        m.d.comb += [
            inbox.i.valid.eq(arrives),
            *fill(inbox.i.payload, tag, word=flit.payload, last=flit.tail),
            self.has_room.eq(inbox.level <= INBOX_FLITS - INBOX_MARGIN),
        ]
        wiring.connect(m, inbox.o, root.part)
        relay(m, root.result, self.result)
