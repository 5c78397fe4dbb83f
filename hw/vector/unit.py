"""The vector unit: its blocks, and the sequencer that takes them through a program."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe, fires
from kvloom.hw.layouts import fill
from kvloom.hw.logic import named
from kvloom.hw.meshkv.column import HostPorts, host_ports
from kvloom.hw.meshkv.streams import flit_arrival
from kvloom.hw.vector.alu import Alu
from kvloom.hw.vector.argmax import Argmax
from kvloom.hw.vector.collector import Collector
from kvloom.hw.vector.issuer import Issuer
from kvloom.hw.vector.loader import Loader
from kvloom.hw.vector.packer import Packer
from kvloom.hw.vector.ports import INSTRUCTION, ModelMemory, model_ports
from kvloom.hw.vector.seats import Seats
from kvloom.hw.vector.sender import Sender
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.vector import COUNT_BITS, SETUP_CYCLES, Action, Source, vector_shape


class State(enum.Enum, shape=2):
    STOPPED = 0
    NEXT = 1  # Waiting for an instruction, and for what it waits for.
    SETUP = 2  # Working out the seat's addresses.
    WORK = 3


class VectorUnit(wiring.Component):
    """Runs a model's program: one instruction at a time, for each seat in turn.

    It does not wait for the tiles to finish a product or attention, unless an instruction `waits`.
    So it works on one matrix's products while the next matrix is read. Whatever has `valid` and
    `ready` passes in a cycle in which both are high.

    Ports:
        seat, run: Fill a seat; and start. Both are ignored while it is `running`.
        running: From the cycle after `run` until all that the program started is finished.
        fault: An instruction has failed its check. Only a reset ends the run.
        memory_read, memory_data: Answer each read with its words, in order, no sooner than the next
            cycle, and mark its `last`. They are always taken.
        memory_write: One word for share 0.
        columnN_command, columnN_result: It takes the host's place at each column.
        arrival, has_room: What tile 0's router ejects; and products may come for two more cycles.
        mesh_busy: Some attention task or appended word is unfinished.
    """

    seat: Strobe
    run: Strobe
    running: Signal
    fault: Signal
    memory: ModelMemory
    arrival: Strobe
    has_room: Signal
    mesh_busy: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.carried_layouts = params, {"An instruction": INSTRUCTION}
        column = wiring.Signature(host_ports(params))
        super().__init__(
            model_ports(params)
            | {f"column{x}": In(column) for x in range(params.mesh.width)}
            | {"arrival": In(flit_arrival(params)), "has_room": Out(1), "mesh_busy": In(1)}
        )

    def column(self, x: int) -> HostPorts:
        return getattr(self, f"column{x}")

    def elaborate(self, platform: object) -> Module:
        m, p, shape = Module(), self.params, vector_shape(self.params)
        m.submodules.loader = loader = Loader(p)
        m.submodules.seats = seats = Seats(p)
        m.submodules.issuer = issuer = Issuer(shape)
        m.submodules.alu = alu = Alu(shape)
        m.submodules.argmax = argmax = Argmax(shape)
        m.submodules.packer = packer = Packer(shape)
        m.submodules.sender = sender = Sender(p)
        m.submodules.collector = collector = Collector(p)
        for source, sink in (
            (loader.read, wiring.flipped(self.memory.read)),
            (wiring.flipped(self.memory.data), loader.data),
            (loader.operands, issuer.operands),
            (issuer.issue, alu.issue),
            (alu.result, packer.results),
            (packer.words, sender.words),
            (sender.write, wiring.flipped(self.memory.write)),
            (wiring.flipped(self.arrival), collector.arrival),
            (collector.deposit, alu.deposit),
            *(
                (sender.columns[x], wiring.flipped(self.column(x).command))
                for x in range(p.mesh.width)
            ),
            *(
                (wiring.flipped(self.column(x).result), collector.columns[x])
                for x in range(p.mesh.width)
            ),
        ):
            wiring.connect(m, source, sink)

        op, starts = loader.instruction.payload, named(m, "starts", self.run.valid & ~self.running)
        has_words = named(
            m, "has_words", (op.action != Action.MULTIPLY) & (op.action != Action.PICK)
        )
        begin, computing = sender.begin, Signal()
        with m.If(begin | alu.result.valid & alu.result.payload.last):
            m.d.sync += computing.eq(begin & has_words)
        quiet = self._is_quiet(m, op, begin, collector, sender)
        done = self._sequence(m, loader, seats, begin, quiet, computing | sender.busy)
        loads = Mux(op.source == Source.HALVES, op.words[1:], op.words)
        m.d.comb += [
            *(block.instruction.eq(op) for block in (seats, issuer, alu, packer, sender)),
            *(block.seat.eq(seats.number) for block in (alu, argmax)),
            loader.run.valid.eq(starts),
            *fill(loader.run.payload, self.run.payload),
            loader.load.valid.eq(issuer.begin & (op.source != Source.SCRATCH)),
            *fill(loader.load.payload, seats.seated, words=loads),
            seats.seat.valid.eq(self.seat.valid & ~self.running),
            seats.seat.payload.eq(self.seat.payload),
            seats.restart.eq(starts),
            seats.pick.eq(done & (op.action == Action.PICK)),
            seats.token.eq(argmax.best.token),
            issuer.begin.eq(begin & has_words),
            issuer.word_leaves.eq(fires(packer.words)),
            argmax.logits.valid.eq(alu.result.valid & (op.action == Action.WRITE)),
            argmax.logits.payload.eq(alu.result.payload),
            sender.seated.eq(seats.seated),
            sender.best.eq(argmax.best),
            self.has_room.eq(collector.has_room),
            self.fault.eq(loader.fault),
        ]
        return m

    def _is_quiet(
        self, m: Module, op: data.View, begin: Value, collector: Collector, sender: Sender
    ) -> Signal:
        """A cycle late: all products and heads have been stored, and the tiles have no work."""
        expected, collected, quiet = (
            Signal(COUNT_BITS, name="expected"),
            Signal(COUNT_BITS, name="collected"),
            Signal(name="quiet"),
        )
        multiplies = op.action == Action.MULTIPLY
        with m.If(begin & (multiplies | (op.action == Action.ATTEND))):
            m.d.sync += expected.eq(expected + Mux(multiplies, op.words, op.rows))
            m.d.sync += collector.base.eq(op.d)
        m.d.sync += collected.eq(collected + collector.collected)
        m.d.sync += quiet.eq((expected == collected) & ~self.mesh_busy & ~sender.sending)
        return quiet

    def _sequence(
        self, m: Module, loader: Loader, seats: Seats, begin: Signal, quiet: Value, busy: Value
    ) -> Value:
        """Returns whether a seat is done with its instruction."""
        state, timer = Signal(State, name="state"), Signal(range(SETUP_CYCLES))
        instruction: stream.Interface = loader.instruction
        done = named(m, "seat_is_done", (state == State.WORK) & ~begin & ~busy)
        m.d.comb += self.running.eq(state != State.STOPPED)
        m.d.comb += instruction.ready.eq(done & (seats.number == seats.last_seat))
        m.d.sync += [begin.eq(0), timer.eq(0)]
        with m.Switch(state):
            with m.Case(State.STOPPED), m.If(self.run.valid):
                m.d.sync += [state.eq(State.NEXT), seats.last_seat.eq(self.run.payload.last_seat)]
            with m.Case(State.NEXT):
                with m.If(instruction.valid & (quiet | ~instruction.p.waits)):
                    m.d.sync += state.eq(State.SETUP)
                with m.Elif(loader.exhausted & quiet):
                    m.d.sync += state.eq(State.STOPPED)
            with m.Case(State.SETUP):
                m.d.sync += timer.eq(timer + 1)
                with m.If(timer == SETUP_CYCLES - 1):
                    m.d.sync += [state.eq(State.WORK), begin.eq(1)]
            with m.Case(State.WORK), m.If(done):
                m.d.sync += seats.number.eq(Mux(instruction.ready, 0, seats.number + 1))
                m.d.sync += state.eq(Mux(instruction.ready, State.NEXT, State.SETUP))
        return done
