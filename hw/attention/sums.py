"""Rows of fixed-point sums, each under an exponent of its own."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, enum, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.aligner import values_layout
from kvloom.hw.attention.levels import LEVEL, Meeting, meet
from kvloom.hw.attention.numbers import added, shifted
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.spec.attention import MULTIPLY_STAGE, REACH_LATENCY, SUMS_LATENCY, AttentionParams
from kvloom.spec.fixed_point import (
    DITHER_BITS,
    FIXED_WEIGHT_BITS,
    LEVEL_STEP,
    LOWEST_LEVEL,
    PART_BITS,
    SCORE_BITS,
    TERM_DITHER_BITS,
    WEIGHT_DITHER_BITS,
)


class Access(enum.Enum, shape=2):
    """What a cycle does with a row."""

    NONE = 0
    ADD = 1  # Add `weight × values` to it.
    SCAN = 2  # Raise `reach` to the level at which it fits a part.
    READ = 3  # Give it at the level `reach`.


class Sums(wiring.Component):
    """`row += weight × values`, with a new row every cycle and never a stall.

    A row's level rises to that of its largest term so far, and its sums come down by as many
    hexadecimal places. This is the online softmax's rescaling, and it follows V's size as well.
    A row must rest for a cycle after each `ADD`.

    Ports:
        access, row: What to do, and to which row.
        fresh: For `ADD`, the row holds nothing yet. For `SCAN`, `reach` starts again.
        weight, exponent: The weight's digits, and the exponent of the term.
        silent: The term is zero, so its exponent means nothing.
        dither: The token's own number, which decides the roundings.
        values: Due `MULTIPLY_STAGE` cycles after the rest. Sums of the weights alone have none.
        read: The row of a `READ`, `SUMS_LATENCY` cycles later.
        reach: The level at which all scanned rows fit, `REACH_LATENCY` cycles after the last.
    """

    access: enum.EnumView
    row: Signal
    fresh: Signal
    weight: Signal
    exponent: Signal
    silent: Signal
    dither: Signal
    values: data.View
    read: data.View
    reach: Signal

    def __init__(self, params: AttentionParams, *, rows: int, weighs_values: bool) -> None:
        self.params, self.rows, self.weighs_values = params, max(2, rows), weighs_values
        self.lanes = params.slice_elements if weighs_values else 1
        self.term_bits = params.term_bits if weighs_values else FIXED_WEIGHT_BITS
        self.sum = signed(1 + params.headroom_bits + self.term_bits)
        ports = {
            "access": In(Access),
            "row": In(range(self.rows)),
            "fresh": In(1),
            "weight": In(FIXED_WEIGHT_BITS),
            "exponent": In(signed(SCORE_BITS)),
            "silent": In(1),
            "dither": In(DITHER_BITS),
            "read": Out(data.ArrayLayout(signed(1 + PART_BITS), self.lanes)),
            "reach": Out(LEVEL),
        }
        super().__init__(ports | ({"values": In(values_layout(params))} if weighs_values else {}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipeline(m, spare_luts=True)
        row, fresh = pipe.wire("row_number", self.row), pipe.wire("is_fresh", self.fresh)
        weight, dither = pipe.wire("digits", self.weight), pipe.wire("token_dither", self.dither)
        fine = pipe.wire("fine_shift", ~self.exponent[:2])
        adds: list[Value] = [pipe.wire("adds", self.access == Access.ADD)]
        for stage in range(1, SUMS_LATENCY):
            adds.append(delayed(m, adds[-1], 1, name=f"adds{stage}", reset=True))

        meeting = self._meet(pipe, row, adds)
        pipe.cut()
        fixed = self._fix_weight(pipe, weight, fine, meeting, adds[pipe.stage], dither)
        assert pipe.stage == MULTIPLY_STAGE
        sums = self._add(pipe, row, meeting, fixed, dither, adds[-1])
        assert pipe.stage == SUMS_LATENCY
        m.d.comb += [self.read[n].eq(pipe.now(each)) for n, each in enumerate(sums)]
        self._scan(pipe, [pipe.now(each) for each in sums], meeting.level, fresh)
        return m

    def _meet(self, pipe: Pipeline, row: Signal, adds: list[Value]) -> Meeting:
        m = pipe.m
        m.submodules.levels = levels = Memory(shape=LEVEL, depth=self.rows, init=[])
        read, write = levels.read_port(domain="comb"), levels.write_port()
        own = Mux(adds[0] & ~self.silent, self.exponent.shift_right(2), Const(LOWEST_LEVEL))
        arriving = Mux(self.access == Access.READ, self.reach, own)
        empty = pipe.wire("empty", adds[0] & self.fresh)
        meeting = meet(pipe, read.data, arriving, empty, self.params.rescale_steps)
        m.d.comb += [
            read.addr.eq(row),
            write.addr.eq(pipe.now(row)),
            write.data.eq(meeting.level),
            write.en.eq(adds[pipe.stage]),
        ]
        return meeting

    def _fix_weight(
        self,
        pipe: Pipeline,
        weight: Signal,
        fine: Signal,
        meeting: Meeting,
        adds: Value,
        dither: Signal,
    ) -> Signal:
        """The weight at the row's level, over three stages. It is zero for any other access."""
        digits = shifted(pipe.now(weight).shift_left(WEIGHT_DITHER_BITS), pipe.now(fine), 1)
        digits = pipe.wire("weight_fine", Mux(adds & ~pipe.now(meeting.arriving_lost), digits, 0))
        pipe.cut()
        coarse = shifted(pipe.now(digits), pipe.now(meeting.arriving_steps), LEVEL_STEP)
        coarse = pipe.wire("weight_coarse", coarse)
        pipe.cut()
        rounded = pipe.now(coarse) + pipe.now(dither)[-WEIGHT_DITHER_BITS:]
        fixed = pipe.wire("weight_fixed", rounded[WEIGHT_DITHER_BITS:][:FIXED_WEIGHT_BITS])
        pipe.cut()
        return pipe.now(fixed)

    def _add(
        self,
        pipe: Pipeline,
        row: Signal,
        meeting: Meeting,
        weight: Value,
        dither: Signal,
        writes: Value,
    ) -> list[Signal]:
        """Multiply and read the row in one stage; add and write in the next."""
        m, p, width = pipe.m, self.params, self.sum.width
        m.submodules.sums = rows = Memory(shape=width * self.lanes, depth=self.rows, init=[])
        read, write = rows.read_port(domain="comb"), rows.write_port()
        m.d.comb += read.addr.eq(pipe.now(row))
        kept = self.term_bits + 1 + TERM_DITHER_BITS
        lanes = []
        for n in range(self.lanes):
            term = Cat(Const(0, TERM_DITHER_BITS), weight, Const(0, 1)).as_signed()
            if self.weighs_values:
                term = (weight * self.values[n])[: FIXED_WEIGHT_BITS + p.value_bits + 1]
                term = term[-kept:].as_signed()
                if kept == FIXED_WEIGHT_BITS + p.value_bits + 1:
                    # Yosys would hold a whole product in the middle of its DSP, which is slower.
                    term = term.shift_right(1).shift_left(1)
            stored = read.data.word_select(n, width).as_signed()
            stored = shifted(stored, pipe.now(meeting.stored_steps)[1:], 2 * LEVEL_STEP)
            lanes.append((pipe.wire(f"lane{n}_term", term), pipe.wire(f"lane{n}_stored", stored)))
        pipe.cut()

        sums, odd_step = [], pipe.now(meeting.stored_steps)[:1]
        for n, (term, stored) in enumerate(lanes):
            lowered = shifted(pipe.now(stored), odd_step, LEVEL_STEP)
            lowered = pipe.wire(f"lane{n}_kept", Mux(pipe.now(meeting.stored_lost), 0, lowered))
            before = Cat(pipe.now(dither)[:TERM_DITHER_BITS], lowered).as_signed()
            after = added(pipe.now(term), before)
            sums.append(pipe.wire(f"lane{n}_sum", after[TERM_DITHER_BITS:][:width].as_signed()))
        m.d.comb += [write.addr.eq(pipe.now(row)), write.data.eq(Cat(sums)), write.en.eq(writes)]
        pipe.cut()
        return sums

    def _scan(self, pipe: Pipeline, sums: list[Signal], level: Signal, fresh: Signal) -> None:
        """A row fits a part once it has come down by as many steps as it has digits too many."""
        m, places = pipe.m, range(PART_BITS, self.sum.width - 1, LEVEL_STEP)
        used = []
        for n, place in enumerate(places):
            digits = (Cat(each[place : place + LEVEL_STEP], each[-1]) for each in sums)
            used.append(Cat(digit.any() & ~digit.all() for digit in digits).any())
            used[n] = pipe.wire(f"uses_digit{n}", used[n])
        pipe.cut()
        excess: Value = Const(0)
        for steps, flag in enumerate(used, start=1):
            excess = Mux(pipe.now(flag), steps, excess)
        fitting = pipe.now(level) + pipe.wire("excess", excess)
        fitting = pipe.wire("fitting", fitting[: LEVEL.width].as_signed())
        pipe.cut()
        scans = delayed(m, self.access == Access.SCAN, pipe.stage, name="scans", reset=True)
        with m.If(scans & (pipe.now(fresh) | (pipe.now(fitting) > self.reach))):
            m.d.sync += self.reach.eq(pipe.now(fitting))
        assert pipe.stage + 1 == REACH_LATENCY
