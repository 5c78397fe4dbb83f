"""``meshkv`` behind AXI."""

from functools import reduce
from operator import or_

from amaranth import Cat, Module, Mux, ResetInserter, ResetSignal, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import PAGE_NUMBER_BITS, Axi, AxiStream, axi, axi_stream
from kvloom.hw.axi.cache_port import CachePort
from kvloom.hw.axi.decoder import Decoder
from kvloom.hw.axi.dispatch import Dispatch
from kvloom.hw.axi.intake import Intake
from kvloom.hw.axi.memory import memory_bus
from kvloom.hw.axi.model_buses import add_model_ports
from kvloom.hw.axi.planner import Planner
from kvloom.hw.axi.registers import Registers
from kvloom.hw.axi.results import Results
from kvloom.hw.axi.supervisor import Supervisor
from kvloom.hw.axi.top import AxiTop
from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import expose, fires
from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.meshkv.accelerator import Accelerator
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.meshkv_axi import meshkv_view
from kvloom.spec.paging import holders, most_frames

_PORT_FLAGS = ("reading", "writing", "read_error", "write_error", "unmapped")


class MeshkvAxi(AxiTop[Accelerator]):
    """Decode attention on a mesh of tiles, each of which holds part of a paged KV cache.

    Its work is a series of operations. Each is an `operation` header in HEADER_BEATS beats, and
    then its vectors, each in `vector_beats` beats of BEAT_OPERANDS 16-bit elements.

    Ports:
        m_axi_list: After `start`, reads a list of operations that ends with an END. The FP32
            output of the list's head number `n` is written at `results + n * RESULT_STRIDE`.
        s_axis_command: The same operations, while no list is under way.
        m_axis_result: Their results: for each head, a beat with a `result` header, and then
            RESULT_WORDS beats of its output, element 0 lowest. Heads come in any order, and must
            be taken. A round's head number `n` has `slot * MESH_WIDTH + column = n`.
        m_axi_tileN: Reads and writes tile N's share of the cache, and nothing else. The shares
            start at `base`, and lie `tile_pages` apart.
        m_axi_model: Only with weights. After `run`, reads the model's program and tables, and
            writes its results. The model lies in the `model_pages` below each share, and
            m_axi_tileN then reads the weights there too.
        irq: A level, which the register `interrupts` selects.
    """

    m_axi_list: Axi
    s_axis_command: AxiStream
    m_axis_result: AxiStream
    m_axi_model: Axi
    irq: Signal

    def __init__(self, params: AcceleratorParams, module: str) -> None:
        self.params = params
        beat, memory = bus_bytes(params.payload_bits), memory_bus(params, writes=True)
        buses = {
            "s_axis_command": In(axi_stream(beat)),
            "m_axis_result": Out(axi_stream(beat, last=True)),
            "m_axi_list": Out(axi(beat)),
            **{f"m_axi_tile{node}": Out(memory) for node in range(params.mesh.nodes)},
            **({"m_axi_model": Out(axi(beat))} if params.has_weights else {}),
            "irq": Out(1),
        }
        super().__init__(meshkv_view(params), Accelerator(params), module, buses)

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        m.submodules.supervisor = supervisor = Supervisor(self.view)
        resetting = named(m, "resetting", supervisor.status.resetting)
        registers = self.begin(
            m,
            named(m, "core_reset", ResetSignal() | resetting),
            reads=p.mesh.nodes,
            writes=p.mesh.nodes,
            commands=p.mesh.width,
        )
        frames = Signal(range(most_frames(p) + 1))
        m.d.sync += frames.eq(
            Mux(registers["frames"] > most_frames(p), most_frames(p), registers["frames"])
        )
        intake, decoder, planner = self._plan(m, registers, supervisor, frames)
        dispatch = self._dispatch(m, registers, planner, resetting)
        pages = self._share_pages(m, registers)
        ports = self._cache(m, registers, planner, pages, frames, resetting)
        results = self._results(m, registers, supervisor, planner)
        self._swaps(m, registers, planner)
        flags = {name: [getattr(port, name) for port in ports] for name in _PORT_FLAGS}
        moves = [
            fires(intake.beats),
            results.finished,
            *(fires(port.memory.read) for port in ports),
        ]
        owed, working = Signal(range(p.most_results + 1), name="owed"), Signal()
        works = self.core.busy | dispatch.busy | (owed != 0) | results.writing
        buses, starts = [port.bus for port in ports], []
        if p.has_weights:
            weights, model = add_model_ports(m, self.core, registers, supervisor, pages)
            expose(m, self.m_axi_model, model.bus)
            for bus, port in zip(buses, weights, strict=True):
                wiring.connect(m, bus, port.cache)
            buses, starts = [port.bus for port in weights], [supervisor.run]
            flags["reading"] += [*(port.reading for port in weights), model.busy]
            flags["read_error"] += (port.read_error for port in (*weights, model))
            flags["write_error"].append(model.write_error)
            moves += [*(fires(port.weights.read) for port in weights), fires(model.memory.read)]
            works |= supervisor.run | self.core.model.running | model.busy
        for node, bus in enumerate(buses):
            expose(m, getattr(self, f"m_axi_tile{node}"), bus)

        def any_port(name: str) -> Value:
            """From all over the chip, so it is registered."""
            gathered = Signal(name=f"any_{name}")
            m.d.sync += gathered.eq(Cat(flags[name]).any())
            return gathered

        count_up_or_down(m, owed, planner.head_sent, results.finished)
        with m.If(resetting):
            m.d.sync += owed.eq(0)
        m.d.sync += working.eq(works)
        writing = any_port("writing")
        m.d.sync += supervisor.moved.eq(Cat(moves).any())
        m.d.comb += [
            planner.quiet.eq(~working & ~writing),
            supervisor.active.eq(
                reduce(or_, starts, ~planner.quiet | ~intake.empty | ~decoder.at_rest)
            ),
            supervisor.settled.eq(
                ~any_port("reading") & ~writing & ~results.writing & intake.empty
            ),
            supervisor.unmapped.eq(any_port("unmapped")),
            supervisor.read_error.eq(any_port("read_error")),
            supervisor.write_error.eq(any_port("write_error") | results.error),
            supervisor.swap_accepted.eq(self.core.swap.accepted),
            supervisor.control.eq(registers.control),
            supervisor.interrupts.eq(registers["interrupts"]),
            supervisor.watchdog.eq(registers["watchdog"]),
            registers.status.eq(supervisor.status),
            registers["fault"].eq(supervisor.fault),
            registers["busy_cycles"].eq(supervisor.status.busy),
            self.irq.eq(supervisor.irq),
        ]
        return m

    def _plan(
        self, m: Module, registers: Registers, supervisor: Supervisor, frames: Signal
    ) -> tuple[Intake, Decoder, Planner]:
        p = self.params
        intake, decoder, planner = Intake(bus_bytes(p.payload_bits)), Decoder(p), Planner(p)
        m.submodules.intake = intake
        m.submodules.decoder = ResetInserter(supervisor.halted)(decoder)
        m.submodules.planner = ResetInserter(supervisor.halted)(planner)
        expose(m, self.s_axis_command, intake.commands)
        expose(m, self.m_axi_list, intake.bus, only=intake.bus.signature.members)
        wiring.connect(m, decoder.operation, planner.operation)
        for reader in (decoder.beats, planner.beats):
            m.d.comb += [
                reader.valid.eq(intake.beats.valid),
                reader.payload.eq(intake.beats.payload),
            ]
        m.d.comb += [
            intake.beats.ready.eq(decoder.beats.ready | planner.beats.ready),
            intake.start.eq(supervisor.start),
            intake.page.eq(registers.page("list")),
            intake.length.eq(registers["list_beats"]),
            intake.listing.eq(supervisor.listing),
            intake.discard.eq(supervisor.halted),
            decoder.serial.eq(registers["serial"]),
            decoder.frames.eq(frames),
            decoder.room.eq(registers["results_room"]),
            decoder.results.eq(planner.results),
            decoder.listing.eq(supervisor.listing),
            decoder.may_swap.eq(supervisor.status.swap_accepted),
            planner.restart.eq(supervisor.start),
            Value.cast(supervisor.refused).eq(
                Value.cast(decoder.fault) | Value.cast(planner.fault)
            ),
            supervisor.list_error.eq(intake.error),
            supervisor.starved.eq(decoder.starved | planner.starved),
            supervisor.exhausted.eq(intake.empty),
            supervisor.ended.eq(planner.ended),
            registers["operations"].eq(fires(planner.operation)),
        ]
        return intake, decoder, planner

    def _dispatch(
        self, m: Module, registers: Registers, planner: Planner, resetting: Signal
    ) -> Dispatch:
        dispatch = Dispatch(self.params)
        m.submodules.dispatch = ResetInserter(resetting)(dispatch)
        wiring.connect(m, planner.command, dispatch.command)
        for x, command in enumerate(dispatch.columns):
            wiring.connect(m, command, self.core.column(x).command)
            m.d.comb += registers["commands"][x].eq(fires(command) & ~resetting)
        return dispatch

    def _share_pages(self, m: Module, registers: Registers) -> list[Signal]:
        shares = holders(self.params)
        pages = [Signal(PAGE_NUMBER_BITS, name=f"share{n}") for n in range(len(shares))]
        m.d.sync += pages[0].eq(registers.page("base"))
        for n in range(1, len(shares)):  # A tree, which settles sooner than any operation needs it.
            m.d.sync += pages[n].eq(pages[n & n - 1] + registers["tile_pages"] * (n & -n))
        return pages

    def _cache(
        self,
        m: Module,
        registers: Registers,
        planner: Planner,
        pages: list[Signal],
        frames: Signal,
        resetting: Signal,
    ) -> list[CachePort]:
        p, shares = self.params, holders(self.params)
        ports = [CachePort(p) for _ in range(p.mesh.nodes)]
        for node, port in enumerate(ports):
            m.submodules[f"memory{node}"] = Shared("meshkv_axi_memory", port)
            wiring.connect(m, self.core.tile(node).memory, port.memory)
            m.d.comb += [
                port.page.eq(pages[shares.index(node) if node in shares else 0]),
                port.frames.eq(frames),
                port.stop.eq(resetting),
                port.guest.valid.eq(planner.guest.valid & planner.tiles[node]),
                port.guest.payload.eq(planner.guest.payload),
                registers["reads"][node].eq(fires(port.memory.read)),
                registers["writes"][node].eq(fires(port.memory.write)),
            ]
        wiring.connect(m, planner.mapped, *(port.mapped for port in ports))
        return ports

    def _results(
        self, m: Module, registers: Registers, supervisor: Supervisor, planner: Planner
    ) -> Results:
        m.submodules.results = results = Results(self.params)
        expose(m, self.m_axis_result, results.packets)
        expose(m, self.m_axi_list, results.bus, only=results.bus.signature.members)
        for x, result in enumerate(results.columns):
            wiring.connect(m, self.core.column(x).result, result)
        m.d.comb += [
            results.listing.eq(supervisor.listing),
            results.page.eq(registers.page("results")),
            results.earlier.eq(planner.earlier),
            results.packet_results.eq(registers["packet_results"]),
            results.stop.eq(supervisor.status.resetting),
            supervisor.result_waiting.eq(results.waiting),
            registers["results"].eq(results.finished),
        ]
        return results

    def _swaps(self, m: Module, registers: Registers, planner: Planner) -> None:
        """The planner gets each swap a cycle after the tiles."""
        swap, control = self.core.swap, registers.control
        for side in "ab":
            halves = (registers[f"swap_block_{half}_{side}"] for half in ("low", "high"))
            m.d.comb += [
                swap.propose.payload[f"block_{side}"].eq(Cat(halves)),
                swap.propose.payload[f"tile_{side}"].eq(registers[f"swap_tile_{side}"]),
            ]
        m.d.comb += [swap.propose.valid.eq(control.propose), swap.commit.eq(control.commit)]
        commits = named(m, "commits", control.commit & swap.accepted)
        m.d.sync += planner.commit.valid.eq(commits)
        with m.If(control.propose & ~commits):
            m.d.sync += planner.commit.payload.eq(swap.propose.payload)
