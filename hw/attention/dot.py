"""``q · k``, under one exponent for each slice."""

import operator

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from kvloom.hw.attention.feeder import slice_layout
from kvloom.hw.attention.integer_queries import integers_layout
from kvloom.hw.attention.numbers import (
    added,
    decode,
    larger,
    negated_if,
    product,
    saturated,
    shifted,
    tree,
)
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.layouts import unpacked
from kvloom.hw.logic import named
from kvloom.spec.attention import AttentionParams
from kvloom.spec.elements import ELEMENTS, SCALE
from kvloom.spec.fields import bits_for
from kvloom.spec.fixed_point import (
    DOT_RANGE_BITS,
    FACTOR_BITS,
    POINT_BITS,
    SCALE_FIELDS,
    SHARE_BITS,
    WIDE_BITS,
)
from kvloom.spec.kv import OPERAND_BITS

DOT = signed(1 + DOT_RANGE_BITS + POINT_BITS)
SCORE_SCALE = data.StructLayout(
    {"factor": FACTOR_BITS, "boost": signed(dict(SCALE_FIELDS)["boost"])}
)
_FINE_BITS = 3  # A query's digits move by 0 to 3 places, and a key's by multiples of 4.


def scale_layout(params: AttentionParams) -> data.StructLayout:
    """A group's scale, from ``decode_scale``. It has no bits in a format without scales."""
    fields = {"digits": SCALE.precision, "exponent": SCALE.exponent_bits + 1, "special": 1}
    return data.StructLayout({name: bits * params.element.scaled for name, bits in fields.items()})


def dot_signature(params: AttentionParams) -> wiring.Signature:
    return strobe(pass_=ceil_log2(params.passes), dot=DOT, spoilt=1)


class Dot(wiring.Component):
    """One head's multipliers for K: a slice a cycle, and never a stall.

    A floating-point product is shifted right by as much as its exponent lies below the slice's
    largest. The shift is made on the two factors, which leaves only an integer adder after each
    multiplier. Integer keys meet queries that were lined up as they arrived.

    Ports:
        boost: The result is raised by this power of two. It holds still during a task.
        slice: Elements of a query and of a key. ``first`` and ``last`` are those of a token.
        result: After a token's last slice, its `q · k` in fixed point. It is `spoilt` if that or
            a product is out of range, or an element was infinite or NaN.
    """

    boost: Signal
    slice: Strobe
    result: Strobe

    def __init__(self, params: AttentionParams) -> None:
        self.params = params
        operands = data.ArrayLayout(OPERAND_BITS, params.slice_elements)
        slice_ = strobe(
            pass_=ceil_log2(params.passes),
            first=1,
            last=1,
            query=integers_layout(params) if params.element.scaled else operands,
            key=slice_layout(params),
            scale=scale_layout(params),
        )
        super().__init__(
            {
                "boost": In(SCORE_SCALE["boost"].shape),
                "slice": In(slice_),
                "result": Out(dot_signature(params)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, given = Module(), self.params, self.slice.payload
        pipe = Pipeline(m, spare_luts=True)
        pass_, first, last = (pipe.wire(name, given[name]) for name in ("pass_", "first", "last"))
        if p.element.scaled:
            scale = pipe.wire("scale_digits", given.scale.digits)
            exponent, products, special = self._multiply_integers(pipe)
        else:
            scale = None
            exponent, products, special = self._multiply_floats(pipe)
        highest = Signal(range(p.highest_dot_exponent + 16), name="highest", reset_less=True)
        m.d.sync += highest.eq(p.highest_dot_exponent - self.boost)
        room = pipe.wire("room", highest - pipe.now(exponent))
        share = tree(pipe, "sum", products, operator.add)
        if scale is not None:
            scaled = product(pipe, "scaled", pipe.now(share), pipe.now(scale))
            share = pipe.wire("scaled_share", scaled.shift_right(SCALE.precision))
            pipe.cut()
        too_large = pipe.wire("too_large", pipe.now(room) < 0)
        fixed = self._to_fixed(pipe, pipe.now(share), pipe.now(room)[:-1], too_large)

        valid = delayed(m, self.slice.valid, pipe.stage, name="valid", reset=True)
        bad = pipe.now(special) | pipe.now(too_large)
        running = self._add_up(pipe, valid, pipe.now(pass_), pipe.now(first), fixed, bad)
        ends = delayed(m, valid & pipe.now(last), 1, name="ends", reset=True)
        pipe.cut()
        top = running.total[DOT.width - 1 :]
        m.d.comb += [
            self.result.valid.eq(ends),
            self.result.payload.pass_.eq(pipe.now(pass_)),
            self.result.payload.dot.eq(running.total),
            self.result.payload.spoilt.eq(running.spoilt | (top.any() & ~top.all())),
        ]
        assert pipe.stage == p.dot_latency
        return m

    def _multiply_integers(self, pipe: Pipeline) -> tuple[Signal, list[Signal], Signal]:
        """Returns the products' exponent, the products, and whether an element is special."""
        given = self.slice.payload
        dropped = WIDE_BITS + self.params.element.precision - SHARE_BITS
        products = [
            _kept(pipe, n, q * k.as_signed(), dropped)
            for n, (q, k) in enumerate(zip(given.query.digits, given.key, strict=True))
        ]
        exponent = pipe.wire("exponent", given.query.exponent + given.scale.exponent)
        return exponent, products, pipe.wire("special", given.query.special | given.scale.special)

    def _multiply_floats(self, pipe: Pipeline) -> tuple[Signal, list[Signal], Signal]:
        """Likewise. The exponent is that of the largest product, with which the others line up."""
        p, given, lanes = self.params, self.slice.payload, range(self.params.slice_elements)
        queries = [decode(pipe, f"q{n}", ELEMENTS[p.number_format], given.query[n]) for n in lanes]
        keys = [decode(pipe, f"k{n}", p.element, given.key[n]) for n in lanes]
        special = pipe.wire("special", Cat(each.special for each in queries + keys).any())
        exponents, factors = [], []
        for n, (q, k) in enumerate(zip(queries, keys, strict=True)):
            exponents.append(pipe.wire(f"lane{n}_exponent", q.exponent + k.exponent))
            factors.append(pipe.wire(f"lane{n}_q", negated_if(q.negative ^ k.negative, q.digits)))
        largest = tree(pipe, "largest", exponents, larger)

        shifts = []
        for n, exponent in enumerate(exponents):
            below = pipe.wire(f"lane{n}_below", (pipe.now(largest) - pipe.now(exponent))[:-1])
            shifts.append(pipe.wire(f"lane{n}_shift", Cat(below[:2], saturated(below[2:], 3))))
        pipe.cut()

        pairs = []
        for n, (factor, k, shift) in enumerate(zip(factors, keys, shifts, strict=True)):
            fine = shifted(pipe.now(factor).shift_left(_FINE_BITS), pipe.now(shift)[:2], 1)
            key = pipe.now(k.digits).shift_left(WIDE_BITS - p.element.precision)
            coarse = shifted(key, pipe.now(shift)[2:], _FINE_BITS + 1)
            pairs.append((pipe.wire(f"lane{n}_a", fine), pipe.wire(f"lane{n}_b", coarse)))
        pipe.cut()

        dropped = p.operand_format.precision + _FINE_BITS + WIDE_BITS - SHARE_BITS
        products = [
            _kept(pipe, n, pipe.now(a) * pipe.now(b), dropped) for n, (a, b) in enumerate(pairs)
        ]
        return largest, products, special

    def _to_fixed(self, pipe: Pipeline, share: Value, room: Value, too_large: Value) -> Signal:
        """From the slice's own exponent to ``POINT_BITS`` after the point, over two stages."""
        highest = share.shift_left(DOT_RANGE_BITS + 1 - SHARE_BITS + POINT_BITS)
        steps = pipe.wire("fixed_shift", saturated(room, 6))
        coarse = pipe.wire("fixed_coarse", Mux(too_large, 0, shifted(highest, steps[4:], 16)))
        pipe.cut()
        finer = pipe.wire("fixed_finer", shifted(pipe.now(coarse), pipe.now(steps)[2:4], 4))
        fixed = pipe.wire("fixed", shifted(finer, pipe.now(steps)[:2], 1))
        pipe.cut()
        return pipe.now(fixed)

    def _add_up(
        self, pipe: Pipeline, valid: Value, pass_: Value, first: Value, fixed: Value, bad: Value
    ) -> data.View:
        """Registers for the sum so far, and whether it is spoilt. Other passes' wait in a RAM."""
        m, p = pipe.m, self.params
        width = len(fixed) + bits_for(p.token_slices)
        entry = data.StructLayout({"total": signed(width), "spoilt": 1})
        running = Signal(entry, reset_less=True)
        resumed: Value = running.as_value()
        if p.passes > 1:
            m.submodules.totals = totals = Memory(shape=entry.size, depth=p.passes, init=[])
            read, write = totals.read_port(domain="comb"), totals.write_port()
            running_pass = Signal.like(pass_, name="running_pass")
            with m.If(valid):
                m.d.sync += running_pass.eq(pass_)
            m.d.comb += [read.addr.eq(pass_), write.addr.eq(running_pass)]
            m.d.comb += [write.en.eq(1), write.data.eq(running)]
            resumed = Mux(named(m, "same_pass", pass_ == running_pass), resumed, read.data)
        before = unpacked(m, "so_far", entry, Mux(first, 0, resumed))
        with m.If(valid):
            m.d.sync += running.total.eq(added(fixed, before.total))
            m.d.sync += running.spoilt.eq(before.spoilt | bad)
        return running


def _kept(pipe: Pipeline, lane: int, whole: Value, dropped: int) -> Signal:
    return pipe.wire(f"lane{lane}_product", whole[dropped:][: 1 + SHARE_BITS].as_signed())
