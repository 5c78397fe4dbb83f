"""Offering the planner's commands to the columns."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.layouts import Spread, fill
from kvloom.hw.logic import named
from kvloom.hw.meshkv.column import host_ports
from kvloom.hw.queue import Queue
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.operations import COLUMN_COMMANDS


def command_stream(params: AcceleratorParams) -> stream.Signature:
    """A flit for a set of tiles."""
    tag, tiles = params.mesh_params.tag_bits, params.mesh.nodes
    return stream.Signature(Spread(tag=tag, tiles=tiles, word=params.payload_bits))


class Dispatch(wiring.Component):
    """Copies each command into the queue of every column that has one of its tiles.

    A root takes a head's parts one after another, so the columns finish a task at different times.
    With a queue each, they need not wait for one another. A command takes two cycles at each end.
    """

    command: stream.Interface
    columns: list[stream.Interface]
    busy: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.width = params.mesh.width
        columns = host_ports(params)["command"].flip().array(self.width)
        super().__init__(
            {"command": In(command_stream(params)), "columns": columns, "busy": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, command = Module(), self.command
        holds, held = (
            Signal(name="holds"),
            Signal.like(command.payload, name="held", reset_less=True),
        )
        queues = [Queue(column.payload.shape(), depth=COLUMN_COMMANDS) for column in self.columns]
        pushes = named(m, "pushes", holds & Cat(queue.i.ready for queue in queues).all())
        waiting = (each.valid for each in (*self.columns, *(queue.o for queue in queues)))
        m.d.comb += [command.ready.eq(~holds), self.busy.eq(Cat(holds, *waiting).any())]
        m.d.sync += holds.eq(Mux(holds, ~pushes, command.valid))
        with m.If(~holds):
            m.d.sync += held.eq(command.payload)
        for x, (column, queue) in enumerate(zip(self.columns, queues, strict=True)):
            m.submodules[f"queue{x}"] = queue
            offered = Signal.like(column.payload, name=f"offered{x}", reset_less=True)
            m.d.comb += [
                queue.i.valid.eq(pushes & queue.i.p.rows.any()),
                *fill(queue.i.payload, held, rows=held.tiles[x :: self.width]),
                queue.o.ready.eq(~column.valid),
                column.payload.eq(offered),
            ]
            m.d.sync += column.valid.eq(Mux(column.valid, ~column.ready, queue.o.valid))
            with m.If(~column.valid):
                m.d.sync += offered.eq(queue.o.payload)
        return m
