"""From the ALU's words to what leaves the vector unit."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.numbers import larger, rounded, shifted, tree
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, fires
from kvloom.hw.layouts import Spread, fill
from kvloom.hw.logic import following, named
from kvloom.hw.queue import Queue
from kvloom.hw.vector.lane import digits_of, exponent_of
from kvloom.hw.vector.ports import INSTRUCTION, results_signature, word_layout
from kvloom.spec.fp import FP32
from kvloom.spec.matrix import ACTIVATION_BITS
from kvloom.spec.vector import OUTBOX_WORDS, PACK_LATENCY, Action, VectorShape


def packed_words(shape: VectorShape) -> stream.Signature:
    return stream.Signature(Spread(exponent=FP32.exponent_bits, word=word_layout(shape).size))


class Packer(wiring.Component):
    """Words wait until their group's largest exponent is known, and then go to an outbox.

    For a `WRITE` they go as they are. Otherwise two make a flit of 16-bit numbers: activations
    under that exponent for a `SPREAD`, and else `q`, `k` or `v`, rounded to nearest even.

    Ports:
        results: The issuer has reserved their places in the outbox.
    """

    instruction: data.View
    results: Strobe
    words: stream.Interface

    def __init__(self, shape: VectorShape) -> None:
        self.shape = shape
        super().__init__(
            {
                "instruction": In(INSTRUCTION),
                "results": In(results_signature(shape)),
                "words": Out(packed_words(shape)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, action, width = Module(), self.instruction.action, word_layout(self.shape).size
        m.submodules.outbox = outbox = Queue(self.words.payload.shape(), depth=OUTBOX_WORDS)
        wiring.connect(m, outbox.o, wiring.flipped(self.words))
        leaves, word, largest = self._group(m, self.results.valid & (action != Action.KEEP))

        pipe = Pipeline(m)
        word, largest = pipe.wire("word", word), pipe.wire("largest", largest)
        pipe.cut()
        numbers = [
            pipe.wire(f"x{n}", pipe.now(word).word_select(n, FP32.width))
            for n in range(self.shape.lanes)
        ]
        start, activations = pipe.stage, self._activations(pipe, numbers, largest)
        pipe.stage = start
        operands = self._operands(pipe, numbers)
        pipe.cut()
        halves = (Cat(map(pipe.now, each)) for each in (activations, operands))
        half = named(m, "half", Mux(action == Action.SPREAD, *halves))
        whole, exponent = pipe.now(word), pipe.now(largest)
        comes = delayed(m, leaves, pipe.stage, name="comes", reset=True)
        assert pipe.stage + 2 == PACK_LATENCY

        writes, odd = action == Action.WRITE, Signal()
        gathered = Signal.like(outbox.i.payload, name="gathered", reset_less=True)
        m.d.comb += outbox.i.payload.eq(gathered)
        m.d.sync += outbox.i.valid.eq(comes & (odd | writes))
        with m.If(comes):
            flit = Cat(gathered.word[width // 2 :], half)
            m.d.sync += fill(gathered, exponent=exponent, word=Mux(writes, whole, flit))
            m.d.sync += odd.eq(~odd & ~writes)
        return m

    def _group(self, m: Module, comes: Value) -> tuple[Value, Value, Value]:
        """Returns whether a word leaves its group, that word, and the group's largest exponent."""
        shape, result = self.shape, self.results.payload
        entry = Spread(ends=1, word=word_layout(shape).size)
        m.submodules.waiting = waiting = Queue(entry, depth=OUTBOX_WORDS)
        m.submodules.groups = groups = Queue(Spread(largest=FP32.exponent_bits), depth=OUTBOX_WORDS)
        place = Signal(range(shape.group_words), name="place_in_group")
        comes, ends = (
            named(m, "word_comes", comes),
            named(m, "group_ends", place.all() | result.last),
        )
        with m.If(comes):
            m.d.sync += place.eq(Mux(ends, 0, following(place, shape.group_words)))
        m.d.comb += [waiting.i.valid.eq(comes), *fill(waiting.i.payload, result, ends=ends)]

        pipe = Pipeline(m)
        starts, last = pipe.wire("starts_group", place == 0), pipe.wire("ends_group", ends)
        exponents = [
            pipe.wire(f"exponent{n}", exponent_of(result.word[n])) for n in range(shape.lanes)
        ]
        here, so_far = pipe.now(tree(pipe, "larger", exponents, larger)), groups.i.p.largest
        valid = delayed(m, comes, pipe.stage, name="exponent_comes", reset=True)
        grown = Mux(pipe.now(starts), here, larger(so_far, here))
        m.d.sync += groups.i.valid.eq(valid & pipe.now(last))
        with m.If(valid):
            m.d.sync += so_far.eq(grown)
        assert pipe.stage + 2 == shape.group_latency
        m.d.comb += [waiting.o.ready.eq(groups.o.valid), groups.o.ready.eq(waiting.o.p.ends)]
        return named(m, "word_leaves", fires(waiting.o)), waiting.o.p.word, groups.o.p.largest

    def _activations(self, pipe: Pipeline, numbers: list[Signal], largest: Signal) -> list[Signal]:
        """Halves round away from zero, but the largest size stays within the field."""
        results = []
        for n, x in pipe.side_by_side(enumerate(numbers)):
            below = pipe.wire(f"x{n}_below", (pipe.now(largest) - exponent_of(x))[:-1])
            digits = pipe.wire(
                f"x{n}_top", Mux(exponent_of(x) == 0, 0, digits_of(x)[-ACTIVATION_BITS:])
            )
            pipe.cut()
            moved = shifted(pipe.now(digits), pipe.now(below)[:2], 1)
            fine = pipe.wire(f"x{n}_fine", Mux(pipe.now(below)[4:].any(), 0, moved))
            pipe.cut()
            twice = pipe.wire(f"x{n}_twice", shifted(pipe.now(fine), pipe.now(below)[2:4], 4))
            is_full = pipe.wire(f"x{n}_full", (pipe.now(below) == 0) & pipe.now(digits).all())
            pipe.cut()
            size, negative = pipe.now(twice)[1:], pipe.now(x)[-1]
            up = pipe.now(twice)[0] & ~pipe.now(is_full)
            signed = (Cat(size, 0) ^ negative.replicate(ACTIVATION_BITS)) + (up ^ negative)
            results.append(pipe.wire(f"x{n}_activation", signed[:ACTIVATION_BITS]))
        return results

    def _operands(self, pipe: Pipeline, numbers: list[Signal]) -> list[Signal]:
        fmt = self.shape.operand
        parts = [
            (exponent_of(x) + (fmt.bias - FP32.bias), Mux(exponent_of(x) == 0, 0, digits_of(x)))
            for x in numbers
        ]
        sizes = [pipe.now(size) for size in rounded(pipe, fmt, parts)]
        held = (Mux(size > fmt.infinity, fmt.infinity, size)[: fmt.width - 1] for size in sizes)
        return [
            pipe.wire(f"x{n}_operand", Cat(size, pipe.now(x)[-1]))
            for n, (size, x) in enumerate(zip(held, numbers, strict=True))
        ]
