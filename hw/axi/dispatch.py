"""Offering the planner's commands to the columns."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In

from kvloom.hw.layouts import Spread, fill
from kvloom.hw.meshkv.column import host_ports
from kvloom.spec.accelerator import AcceleratorParams


def command_stream(params: AcceleratorParams) -> stream.Signature:
    """A flit for a set of tiles."""
    tag, tiles = params.mesh_params.tag_bits, params.mesh.nodes
    return stream.Signature(Spread(tag=tag, tiles=tiles, word=params.payload_bits))


class Dispatch(wiring.Component):
    """Holds a command until each column with one of its tiles has taken it, in any order."""

    command: stream.Interface
    columns: list[stream.Interface]

    def __init__(self, params: AcceleratorParams) -> None:
        self.width = params.mesh.width
        columns = host_ports(params)["command"].flip().array(self.width)
        super().__init__({"command": In(command_stream(params)), "columns": columns})

    def elaborate(self, platform: object) -> Module:
        m, command = Module(), self.command
        held = Signal.like(command.payload, name="held", reset_less=True)
        m.d.comb += command.ready.eq(~Cat(column.valid for column in self.columns).any())
        with m.If(command.ready):
            m.d.sync += held.eq(command.payload)
        for x, column in enumerate(self.columns):
            m.d.comb += fill(column.payload, held, rows=held.tiles[x :: self.width])
            with m.If(command.ready):
                m.d.sync += column.valid.eq(command.valid & command.p.tiles[x :: self.width].any())
            with m.Elif(column.ready):
                m.d.sync += column.valid.eq(0)
        return m
