"""The vector unit's scratch memory and its lanes."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.numbers import normalised
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import Strobe
from kvloom.hw.layouts import Spread, fill
from kvloom.hw.logic import choose, named
from kvloom.hw.vector.issuer import issue_signature
from kvloom.hw.vector.lane import VectorLane
from kvloom.hw.vector.ports import INSTRUCTION, results_signature, word_layout
from kvloom.spec.elements import Element
from kvloom.spec.fields import bits_for
from kvloom.spec.fp import FP32
from kvloom.spec.vector import ALU_LATENCY, OPERAND_STAGES, Action, Source, VectorShape


def deposits(shape: VectorShape) -> stream.Signature:
    """Words from the mesh, for a seat's scratch memory."""
    place, word = bits_for(shape.scratch_words), word_layout(shape).size
    return stream.Signature(Spread(seat=bits_for(shape.seats), place=place, word=word))


class Alu(wiring.Component):
    """Works on a word in every cycle, and never stalls.

    Ports:
        instruction, seat: They hold still until the last result has come.
        result: `ALU_LATENCY` cycles after its `issue`. That of a `KEEP` is then stored.
        deposit: Stored in a cycle in which no result is.
    """

    instruction: data.View
    seat: Signal
    issue: Strobe
    result: Strobe
    deposit: stream.Interface

    def __init__(self, shape: VectorShape) -> None:
        self.shape = shape
        super().__init__(
            {
                "instruction": In(INSTRUCTION),
                "seat": In(bits_for(shape.seats)),
                "issue": In(issue_signature(shape)),
                "result": Out(results_signature(shape)),
                "deposit": In(deposits(shape)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, shape, op, issued = Module(), self.shape, self.instruction, self.issue.payload
        width, depth = word_layout(shape).size, shape.scratch_words << shape.seat_bits
        pipe = Pipeline(m, spare_luts=True)
        write = Signal(Spread(place=range(depth), word=width), reset_less=True)
        writes, stored = Signal(name="writes"), []
        for operand in "ab":  # A copy for each, so that any FPGA's two-port RAM will do.
            m.submodules[f"scratch_{operand}"] = ram = Memory(shape=width, depth=depth, init=[])
            writer, reader = ram.write_port(), ram.read_port()
            m.d.comb += [writer.en.eq(writes), writer.addr.eq(write.place)]
            m.d.comb += writer.data.eq(write.word)
            m.d.comb += reader.addr.eq(self._place(self.seat, issued[operand]))
            stored.append(reader.data)

        loaded, upper = pipe.wire("loaded", issued.loaded), pipe.wire("upper", issued.upper)
        pipe.cut()
        a, b = (pipe.wire(f"stored_{name}", each) for name, each in zip("ab", stored, strict=True))
        widened = self._widen(pipe, pipe.now(loaded).word_select(pipe.now(upper), width // 2))
        words = [pipe.now(each) for each in (a, b, loaded)]
        own, other, from_memory = (
            [w.word_select(n, FP32.width) for n in range(shape.lanes)] for w in words
        )
        operands = []
        for n in range(shape.lanes):
            swapped = [own[n], *(own[n ^ 1 << k] for k in range(shape.lanes.bit_length() - 1))]
            sources = {
                Source.SCRATCH: choose(op.swap, swapped),
                Source.MEMORY: from_memory[n],
                Source.HALVES: widened[n],
            }
            first = pipe.wire(f"a{n}", choose(Value.cast(op.source), [*sources.values()]))
            operands.append((first, pipe.wire(f"b{n}", Mux(op.is_constant, op.constant, other[n]))))
        pipe.cut()

        assert pipe.stage == OPERAND_STAGES
        for n, (first, second) in enumerate(operands):
            lane = VectorLane()
            m.submodules[f"lane{n}"] = Shared("vector_lane", lane)
            m.d.comb += [lane.a.eq(pipe.now(first)), lane.b.eq(pipe.now(second))]
            m.d.comb += [lane.operation.eq(op.function), self.result.payload.word[n].eq(lane.y)]
        valid = delayed(m, self.issue.valid, ALU_LATENCY - 1, name="valid", reset=True)
        result, keeps, new = self.result.payload, Signal(name="keeps"), self.deposit.payload
        m.d.sync += [self.result.valid.eq(valid), keeps.eq(valid & (op.action == Action.KEEP))]
        m.d.comb += [
            result.place.eq(delayed(m, issued.d, ALU_LATENCY, name="place")),
            result.last.eq(delayed(m, issued.last, ALU_LATENCY, name="last")),
            self.deposit.ready.eq(~keeps),
        ]
        places = self._place(self.seat, result.place), self._place(new.seat, new.place)
        m.d.sync += writes.eq(keeps | self.deposit.valid)
        m.d.sync += fill(write, place=Mux(keeps, *places), word=Mux(keeps, result.word, new.word))
        return m

    def _place(self, seat: Value, place: Value) -> Value:
        return Cat(seat[: self.shape.seat_bits], place)

    def _widen(self, pipe: Pipeline, halves: Value) -> list[Value]:
        """16-bit numbers as FP32, a cut later."""
        half = self.shape.half
        halves = named(pipe.m, "halves", halves)
        numbers = [halves.word_select(n, half.width) for n in range(self.shape.lanes)]
        if half.exponent_bits == FP32.exponent_bits:
            numbers = [pipe.wire(f"half{n}", each) for n, each in enumerate(numbers)]
            pipe.cut()
            return [pipe.now(each).shift_left(FP32.width - half.width) for each in numbers]
        element, widened = Element(*half, has_infinity=True), []
        for n, bits in pipe.side_by_side(enumerate(numbers)):
            x = normalised(pipe, f"half{n}", element, bits)
            exponent = x.exponent + (FP32.bias - half.bias - half.fraction_bits)
            exponent = Mux(pipe.now(x.special), -1, Mux(pipe.now(x.digits)[-1], exponent, 0))
            fraction = pipe.now(x.digits)[:-1].shift_left(FP32.fraction_bits - half.fraction_bits)
            widened.append(Cat(fraction, exponent[: FP32.exponent_bits], pipe.now(x.negative)))
        return widened
