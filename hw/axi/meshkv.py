"""``meshkv`` behind AXI."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import axi_stream, ends_packet, passes, transmit
from kvloom.hw.axi.memory import add_memory_ports, memory_bus
from kvloom.hw.axi.top import AxiTop, latch_error
from kvloom.hw.interfaces import fires, layout, view
from kvloom.hw.logic import choose, following, named
from kvloom.hw.meshkv.accelerator import Accelerator
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import COMMAND_HEADER, RESULT_HEADER, bus_bytes, header_beats, meshkv_view
from kvloom.spec.fields import bits_for, width_of


class MeshkvAxi(AxiTop):
    """Decode attention on a mesh of tiles, each of which serves part of the KV cache.

    Ports:
        s_axis_command: Each command is a `command` header in HEADER_BEATS beats, then a beat with
            its word. It goes to the tiles of `column` whose bit is set in `rows`. With `wait`, it
            first waits until all earlier tasks and writes are done.
        m_axis_result: For each head, a beat with a `result` header, then RESULT_WORDS beats of its
            FP32 output, element 0 lowest. Heads come in any order, and must be taken.
        m_axi_tileN: Reads and writes the chunks that tile N is home to. Word `i` of a chunk is at
            `base + address * CHUNK_BYTES + i * BEAT_BYTES`, whichever tile holds it.
    """

    s_axis_command: Any
    m_axis_result: Any

    def __init__(self, params: AcceleratorParams, module: str) -> None:
        self.params = params
        beat, memory = bus_bytes(params.payload_bits), memory_bus(params, writes=True)
        buses = {
            "s_axis_command": In(axi_stream(beat)),
            "m_axis_result": Out(axi_stream(beat, last=True)),
        } | {f"m_axi_tile{node}": Out(memory) for node in range(params.mesh.nodes)}
        super().__init__(meshkv_view(params), Accelerator(params), module, buses)

    def elaborate(self, platform: Any) -> Module:
        m, p = Module(), self.params
        registers = self.begin(m, reads=p.mesh.nodes, writes=p.mesh.nodes)
        ports = add_memory_ports(m, self, registers, "meshkv", writes=True)
        for node, port in enumerate(ports):
            memory = getattr(self.core, f"tile{node}").memory
            wiring.connect(m, memory.read, port.memory.read)
            wiring.connect(m, memory.write, port.write)
            m.d.comb += [
                memory.data.valid.eq(port.memory.data.valid),
                memory.data.word.eq(port.memory.data.word),
                port.memory.data.ready.eq(1),
                registers.writes[node].eq(fires(port.write)),
            ]
        for flag in ("read_error", "write_error"):
            latch_error(m, registers, flag, Cat(getattr(port, flag) for port in ports).any())

        # A cycle late, which is still before the next command can be whole.
        working = Signal()
        m.d.sync += working.eq(Cat(self.core.busy, *(port.writing for port in ports)).any())
        columns = [getattr(self.core, f"column{x}") for x in range(p.mesh.width)]
        holding = self._commands(m, registers, [column.command for column in columns], working)
        self._results(m, registers, [column.result for column in columns])
        self._swaps(m, registers)
        m.d.sync += registers.status.busy.eq(holding | self.core.busy | working)
        m.d.comb += registers.busy_cycles.eq(registers.status.busy)
        return m

    def _commands(self, m: Module, registers: Any, ports: list[Any], working: Value) -> Value:
        """Gather a command's beats and offer it to its column. Returns whether one is held."""
        p, bus, beats = self.params, self.s_axis_command, header_beats(self.params)
        bits = Signal(width_of(COMMAND_HEADER), name="header", reset_less=True)
        word, header = Signal(p.payload_bits, reset_less=True), view(COMMAND_HEADER, bits)
        beat, whole, offered = Signal(range(beats + 1)), Signal(), Signal(len(ports))
        m.d.comb += bus.tready.eq(~whole)
        with m.If(passes(bus)):
            m.d.sync += [beat.eq(following(beat, beats + 1)), whole.eq(beat == beats)]
            m.d.sync += word.eq(bus.tdata)
            for index in range(beats):
                with m.If(beat == index):
                    size = len(bus.tdata)
                    m.d.sync += bits[index * size : (index + 1) * size].eq(bus.tdata)

        # A flit for no tile would stay in a router for ever.
        lost = named(m, "lost", (header.column >= len(ports)) | (header.rows[: p.mesh.height] == 0))
        taken = named(m, "taken", Cat(fires(port) for port in ports).any())
        with m.If(taken | whole & lost):
            m.d.sync += [whole.eq(0), offered.eq(0)]
        with m.Elif(whole & ~(header.wait & working)):
            m.d.sync += offered.eq(1 << header.column[: bits_for(len(ports))])
        for port, valid in zip(ports, offered, strict=True):
            m.d.comb += [
                port.valid.eq(valid),
                port.tag.eq(header.tag),
                port.rows.eq(header.rows),
                port.word.eq(word),
            ]
        m.d.comb += registers.commands.eq(taken)
        latch_error(m, registers, "bad_command", whole & lost)
        return whole

    def _results(self, m: Module, registers: Any, ports: list[Any]) -> None:
        """Visit the columns in turn, and pass on one whole result from each that has one."""
        column, in_body = Signal(bits_for(len(ports))), Signal()
        valid, slot, last, word = (
            named(m, f"result_{name}", choose(column, [getattr(port, name) for port in ports]))
            for name in ("valid", "slot", "last", "word")
        )
        header: Any = Signal(layout(RESULT_HEADER), name="result_header")
        ends, closes = named(m, "result_ends", in_body & last), Signal()
        data = Mux(in_body, word, header.as_value())
        queue = transmit(m, "results", self.m_axis_result, valid, data, ends & closes)
        moves = named(m, "result_moves", valid & queue.w_rdy)
        m.d.comb += [
            header.slot.eq(slot),
            header.column.eq(column),
            closes.eq(ends_packet(m, registers.packet_results, moves & ends)),
            registers.results.eq(moves & ends),
        ]
        for x, port in enumerate(ports):
            m.d.comb += port.ready.eq((column == x) & in_body & queue.w_rdy)
        with m.If(moves):
            m.d.sync += in_body.eq(~ends)
        with m.If(moves & ends | ~valid & ~in_body):
            m.d.sync += column.eq(following(column, len(ports)))

    def _swaps(self, m: Module, registers: Any) -> None:
        swap = self.core.swap
        for side in "ab":
            halves = (getattr(registers, f"swap_block_{half}_{side}") for half in ("low", "high"))
            m.d.comb += [
                getattr(swap.propose, f"block_{side}").eq(Cat(halves)),
                getattr(swap.propose, f"tile_{side}").eq(getattr(registers, f"swap_tile_{side}")),
            ]
        m.d.comb += [
            swap.propose.valid.eq(registers.control.propose),
            swap.commit.eq(registers.control.commit),
        ]
        m.d.sync += registers.status.swap_accepted.eq(swap.accepted)
