"""Reading the program, and operands, from memory."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.interfaces import Strobe, fires, strobe
from kvloom.hw.layouts import Spread, fill
from kvloom.hw.logic import named
from kvloom.hw.queue import Queue
from kvloom.hw.vector.ports import INSTRUCTION, model_memory
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.vector import (
    CHECK,
    CHECK_BITS,
    COUNT_BITS,
    INSTRUCTION_BITS,
    OPEN_READS,
    OPERAND_WORDS,
    PROGRAM_WORDS,
    READ_WORDS,
    Action,
)
from kvloom.spec.vector_ports import place_fields


class _Range:
    """Words that are read in order, in bursts for which its queue has room."""

    def __init__(self, m: Module, name: str, params: AcceleratorParams, depth: int) -> None:
        self.m, self.name, self.depth = m, name, depth
        self.unread = Signal(COUNT_BITS + 3, name=f"{name}_unread")
        self.has_more = Signal(name=f"{name}_has_more")
        self.place = Signal(Spread(**dict(place_fields(params))), name=f"{name}_place")
        self.promised = Signal(range(depth + 1), name=f"{name}_promised")
        m.submodules[f"{name}_words"] = self.queue = Queue(
            Spread(word=params.payload_bits), depth=depth
        )
        self.wants = named(
            m, f"{name}_wants", self.has_more & (self.promised <= depth - READ_WORDS)
        )

    def serve(self, asks: Value, read: stream.Interface, asked: Value) -> None:
        """If it ``asks``, put its next burst on ``read``, which the memory takes once ``asked``."""
        m, low = self.m, exact_log2(READ_WORDS)
        used = named(m, f"{self.name}_used", fires(self.queue.o))
        m.d.sync += self.promised.eq(self.promised + Mux(asked, read.p.words, 0) - used)
        with m.If(asks):
            words = Mux(self.unread[low:].any(), READ_WORDS, self.unread)
            m.d.sync += [read.valid.eq(1), *fill(read.payload, self.place, words=words)]
            m.d.sync += self.place.address.eq(self.place.address + READ_WORDS)
            m.d.sync += self.unread.eq(self.unread - READ_WORDS)
            m.d.sync += self.has_more.eq(self.unread > READ_WORDS)

    def begin(self, place: Value | data.View | int, words: Value) -> None:
        self.m.d.sync += [self.place.eq(place), self.unread.eq(words), self.has_more.eq(words != 0)]


class Loader(wiring.Component):
    """Reads ahead in the program, and asks for an instruction's operands before it.

    Ports:
        run: The program's first `instructions`, `steps` times.
        load, operands: Words to read, and those words.
        instruction: Each in turn, once its check has held.
        exhausted: No instruction is left.
        fault: An instruction has failed its check. None is offered again.
    """

    run: Strobe
    load: Strobe
    read: stream.Interface
    data: Strobe
    operands: stream.Interface
    instruction: stream.Interface
    exhausted: Signal
    fault: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, memory = params, model_memory(params).members
        super().__init__(
            {
                "run": In(strobe(instructions=COUNT_BITS, steps=COUNT_BITS)),
                "load": In(strobe(**dict(place_fields(params)), words=INSTRUCTION["words"].width)),
                "read": memory["read"],
                "data": memory["data"],
                "operands": Out(stream.Signature(Spread(word=params.payload_bits))),
                "instruction": Out(stream.Signature(INSTRUCTION)),
                "exhausted": Out(1),
                "fault": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, read, load = Module(), self.params, self.read, self.load.payload
        program = _Range(m, "program", p, PROGRAM_WORDS)
        operands = _Range(m, "operand", p, OPERAND_WORDS)
        m.submodules.order = order = Queue(Spread(is_program=1), depth=OPEN_READS)
        is_program, asked = Signal(name="read_is_program"), named(m, "asked", fires(read))
        may_ask = named(m, "may_ask", ~read.valid & order.i.ready)
        with m.If(may_ask):
            m.d.sync += is_program.eq(~operands.wants)
        with m.If(asked):
            m.d.sync += read.valid.eq(0)
        operands.serve(may_ask & operands.wants, read, asked & ~is_program)
        program.serve(may_ask & program.wants & ~operands.wants, read, asked & is_program)
        m.d.comb += [order.i.valid.eq(asked), order.i.p.is_program.eq(is_program)]
        m.d.comb += order.o.ready.eq(self.data.valid & self.data.payload.last)
        for words, is_own in ((program, order.o.p.is_program), (operands, ~order.o.p.is_program)):
            m.d.comb += words.queue.i.valid.eq(self.data.valid & is_own)
            m.d.comb += words.queue.i.p.word.eq(self.data.payload.word)
        wiring.connect(m, operands.queue.o, wiring.flipped(self.operands))
        with m.If(self.load.valid):
            operands.begin(Cat(load.share, load.address), load.words)

        instructions, steps = (
            Signal(COUNT_BITS, name="instructions"),
            Signal(COUNT_BITS, name="steps_left"),
        )
        has_steps = named(m, "has_steps", steps.any())
        with m.If(self.run.valid):
            m.d.sync += instructions.eq(self.run.payload.instructions)
            m.d.sync += steps.eq(self.run.payload.steps)
        with m.Elif(has_steps & ~program.has_more):
            program.begin(0, instructions * (INSTRUCTION_BITS // p.payload_bits))
            m.d.sync += steps.eq(steps - 1)
        is_empty = self._assemble(m, program.queue.o)
        in_flight = Cat(has_steps, program.has_more, read.valid, program.promised).any()
        m.d.comb += self.exhausted.eq(is_empty & ~in_flight)
        return m

    def _assemble(self, m: Module, words: stream.Interface) -> Value:
        """A word a cycle, and two cycles for the check. Returns whether it holds no word."""
        count, word = INSTRUCTION_BITS // self.params.payload_bits, words.p.word
        held, step = (
            Signal(INSTRUCTION_BITS, reset_less=True, name="held"),
            Signal(range(count + 3)),
        )
        total, is_new = Signal(CHECK_BITS, name="check_sum"), Signal(name="word_is_new")
        takes = named(m, "takes_word", fires(words))
        m.d.comb += [words.ready.eq(step < count), self.instruction.payload.eq(held)]
        m.d.sync += is_new.eq(takes)
        with m.If(takes):
            m.d.sync += held.eq(Cat(held[len(word) :], word))
        with m.If(takes | ~words.ready & (step != count + 2)):
            m.d.sync += step.eq(step + 1)
        with m.If(is_new):
            newest = held[-len(word) :]
            parities = Cat(newest[bit::CHECK_BITS].xor() for bit in range(CHECK_BITS))
            m.d.sync += total.eq(total ^ parities)
        is_sound = named(
            m, "is_sound", (total == CHECK) & (self.instruction.p.action != Action.NONE)
        )
        with m.If(step == count + 1):
            m.d.sync += [self.instruction.valid.eq(is_sound), self.fault.eq(~is_sound)]
        with m.If(fires(self.instruction)):
            m.d.sync += [self.instruction.valid.eq(0), step.eq(0), total.eq(0)]
        return step == 0
