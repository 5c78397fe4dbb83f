"""``meshkv`` behind AXI."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import AxiStream, axi_stream, ends_packet, passes, transmit
from kvloom.hw.axi.memory import add_memory_ports, memory_bus
from kvloom.hw.axi.registers import Registers
from kvloom.hw.axi.top import AxiTop, latch_error
from kvloom.hw.interfaces import fires
from kvloom.hw.layouts import fill, layout, packed
from kvloom.hw.logic import choose, following, named
from kvloom.hw.meshkv.accelerator import Accelerator
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import COMMAND_HEADER, RESULT_HEADER, bus_bytes, header_beats, meshkv_view
from kvloom.spec.fields import bits_for


class MeshkvAxi(AxiTop[Accelerator]):
    """Decode attention on a mesh of tiles, each of which serves part of the KV cache.

    Ports:
        s_axis_command: Each command is a `command` header in HEADER_BEATS beats, then a beat with
            its word. It goes to the tiles of `column` whose bit is set in `rows`. With `wait`, it
            first waits until all earlier tasks and writes are done.
        m_axis_result: For each head, a beat with a `result` header, then RESULT_WORDS beats of its
            FP32 output, element 0 lowest. Heads come in any order, and must be taken.
        m_axi_tileN: Reads and writes the chunks that tile N is home to. Word `i` of a chunk is at
            `base + address * CHUNK_BYTES + i * WORD_STRIDE`, whichever tile holds it.
    """

    s_axis_command: AxiStream
    m_axis_result: AxiStream

    def __init__(self, params: AcceleratorParams, module: str) -> None:
        self.params = params
        beat, memory = bus_bytes(params.payload_bits), memory_bus(params, writes=True)
        buses = {
            "s_axis_command": In(axi_stream(beat)),
            "m_axis_result": Out(axi_stream(beat, last=True)),
        } | {f"m_axi_tile{node}": Out(memory) for node in range(params.mesh.nodes)}
        super().__init__(meshkv_view(params), Accelerator(params), module, buses)

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        registers = self.begin(m, reads=p.mesh.nodes, writes=p.mesh.nodes)
        ports = add_memory_ports(m, self, p, registers, "meshkv", writes=True)
        for node, port in enumerate(ports):
            memory = self.core.tile(node).memory
            wiring.connect(m, memory.read, port.memory.read)
            wiring.connect(m, memory.write, port.write)
            m.d.comb += [
                memory.data.valid.eq(port.memory.data.valid),
                memory.data.payload.eq(port.memory.data.payload),
                port.memory.data.ready.eq(1),
                registers["writes"][node].eq(fires(port.write)),
            ]
        for flag in ("read_error", "write_error"):
            latch_error(m, registers, flag, Cat(getattr(port, flag) for port in ports).any())

        # A cycle late, which is still before the next command can be whole.
        working = Signal()
        m.d.sync += working.eq(Cat(self.core.busy, *(port.writing for port in ports)).any())
        columns = [self.core.column(x) for x in range(p.mesh.width)]
        holding = self._commands(m, registers, [column.command for column in columns], working)
        self._results(m, registers, [column.result for column in columns])
        self._swaps(m, registers)
        m.d.sync += registers.status.busy.eq(holding | self.core.busy | working)
        m.d.comb += registers["busy_cycles"].eq(registers.status.busy)
        return m

    def _commands(
        self, m: Module, registers: Registers, ports: list[stream.Interface], working: Value
    ) -> Value:
        """Gather a command's beats and offer it to its column. Returns whether one is held."""
        p, bus, beats = self.params, self.s_axis_command, header_beats(self.params)
        header = Signal(layout(COMMAND_HEADER), reset_less=True)
        word = Signal(p.payload_bits, reset_less=True)
        beat = Signal(range(beats + 1))
        whole = Signal()
        offered = Signal(len(ports))
        m.d.comb += bus.tready.eq(~whole)
        with m.If(named(m, "beat_taken", passes(bus))):
            m.d.sync += [beat.eq(following(beat, beats + 1)), whole.eq(beat == beats)]
            m.d.sync += word.eq(bus.tdata)
            for index in range(beats):
                with m.If(beat == index):
                    size = len(bus.tdata)
                    m.d.sync += header.as_value()[index * size : (index + 1) * size].eq(bus.tdata)

        # A flit for no tile would stay in a router for ever.
        lost = named(m, "lost", (header.column >= len(ports)) | (header.rows[: p.mesh.height] == 0))
        taken = named(m, "taken", Cat(fires(port) for port in ports).any())
        may_go = named(m, "may_go", whole & ~(header.wait & working))
        with m.If(named(m, "command_gone", taken | whole & lost)):
            m.d.sync += [whole.eq(0), offered.eq(0)]
        with m.Elif(may_go):
            m.d.sync += offered.eq(1 << header.column[: bits_for(len(ports))])
        for port, valid in zip(ports, offered, strict=True):
            m.d.comb += [port.valid.eq(valid), *fill(port.payload, header, word=word)]
        m.d.comb += registers["commands"].eq(taken)
        latch_error(m, registers, "bad_command", whole & lost)
        return whole

    def _results(self, m: Module, registers: Registers, ports: list[stream.Interface]) -> None:
        """Visit the columns in turn, and pass on one whole result from each that has one."""
        column = Signal(bits_for(len(ports)))
        in_body = Signal()
        valid = named(m, "result_valid", choose(column, [port.valid for port in ports]))
        slot, last, word = (
            named(m, f"result_{name}", choose(column, [port.payload[name] for port in ports]))
            for name in ("slot", "last", "word")
        )
        header = packed(m, "result_header", layout(RESULT_HEADER), slot=slot, column=column)
        leaving = transmit(m, "results", self.m_axis_result, len(word))
        ends = named(m, "result_ends", in_body & last)
        moves = named(m, "result_moves", fires(leaving))
        finished = named(m, "result_finished", moves & ends)
        closes = ends_packet(m, registers["packet_results"], finished)
        m.d.comb += [
            leaving.valid.eq(valid),
            *fill(leaving.payload, data=Mux(in_body, word, header), last=ends & closes),
            registers["results"].eq(finished),
        ]
        for x, port in enumerate(ports):
            m.d.comb += port.ready.eq((column == x) & in_body & leaving.ready)
        with m.If(moves):
            m.d.sync += in_body.eq(~ends)
        with m.If(finished | ~valid & ~in_body):
            m.d.sync += column.eq(following(column, len(ports)))

    def _swaps(self, m: Module, registers: Registers) -> None:
        swap = self.core.swap
        for side in "ab":
            halves = (registers[f"swap_block_{half}_{side}"] for half in ("low", "high"))
            m.d.comb += [
                swap.propose.payload[f"block_{side}"].eq(Cat(halves)),
                swap.propose.payload[f"tile_{side}"].eq(registers[f"swap_tile_{side}"]),
            ]
        m.d.comb += [
            swap.propose.valid.eq(registers.control.propose),
            swap.commit.eq(registers.control.commit),
        ]
        m.d.sync += registers.status.swap_accepted.eq(swap.accepted)
