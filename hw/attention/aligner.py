"""Lining a slice of V up under one exponent."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.dot import scale_layout
from kvloom.hw.attention.feeder import slice_layout
from kvloom.hw.attention.numbers import decode, decode_scale, larger, negated_if, shifted, tree
from kvloom.hw.fp.pipeline import Pipeline
from kvloom.spec.attention import MULTIPLY_STAGE, AttentionParams
from kvloom.spec.elements import SCALE, Element
from kvloom.spec.fixed_point import VALUE_BITS


def values_layout(params: AttentionParams) -> data.ArrayLayout:
    return data.ArrayLayout(signed(params.value_bits + 1), params.slice_elements)


def group_layout(params: AttentionParams) -> data.StructLayout:
    """What a slice's values share. ``exponent`` is zero only if they all are."""
    scale = scale_layout(params)
    exponent = max(params.element.exponent_bits, scale["exponent"].width)
    return data.StructLayout({"digits": scale["digits"].width, "exponent": exponent, "special": 1})


class Aligner(wiring.Component):
    """Makes a slice of V into integers that share a factor, once for all units.

    A group with a scale is such a slice already. Other digits are cut towards zero.

    Ports:
        elements, scale: A slice.
        group: The factor, `align_latency - 1` cycles later.
        values: The integers, when the multipliers need them.
    """

    elements: data.View
    scale: Signal
    group: data.View
    values: data.View

    def __init__(self, params: AttentionParams) -> None:
        self.params = params
        super().__init__(
            {
                "elements": In(slice_layout(params)),
                "scale": In(SCALE.width * params.element.scaled),
                "group": Out(group_layout(params)),
                "values": Out(values_layout(params)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        pipe = Pipeline(m, spare_luts=True)
        values = [pipe.wire(f"element{n}", self.elements[n]) for n in range(p.slice_elements)]
        scale = pipe.wire("scale", self.scale)
        pipe.cut()
        if p.element.scaled:
            group = decode_scale(pipe, "group", pipe.now(scale))
            pipe.cut()
            assert pipe.stage == p.align_latency - 1
            m.d.comb += [self.group[name].eq(pipe.now(getattr(group, name))) for name in _SHARED]
        else:
            values = self._align(pipe, values)
        while pipe.stage < p.align_latency + MULTIPLY_STAGE:
            pipe.cut()
        m.d.comb += self.values.eq(Cat(pipe.now(value) for value in values))
        return m

    def _align(self, pipe: Pipeline, elements: list[Signal]) -> list[Signal]:
        decoded = Floats(pipe, self.params.element, elements)
        assert pipe.stage == self.params.align_latency - 1
        pipe.m.d.comb += [
            self.group.exponent.eq(pipe.now(decoded.largest)),
            self.group.special.eq(pipe.now(decoded.special)),
        ]
        return decoded.line_up()


class Floats:
    """Floating-point elements in a pipeline, which ends up at the stage that has ``largest``."""

    def __init__(self, pipe: Pipeline, element: Element, elements: list[Signal]) -> None:
        self.pipe, self.element = pipe, element
        self.values = [decode(pipe, f"v{n}", element, pipe.now(v)) for n, v in enumerate(elements)]
        self.special = pipe.wire("special", Cat(v.special for v in self.values).any())
        self.exponents = [
            pipe.wire(f"v{n}_size", Cat(v.exponent[0] & v.digits.any(), v.exponent[1:]))
            for n, v in enumerate(self.values)
        ]
        self.largest = tree(pipe, "largest", self.exponents, larger)

    def line_up(self) -> list[Signal]:
        """The elements as integers under ``largest``, three cuts later."""
        pipe, values = self.pipe, self.values
        belows = [
            pipe.wire(f"v{n}_below", (pipe.now(self.largest) - pipe.now(exponent))[:-1])
            for n, exponent in enumerate(self.exponents)
        ]
        pipe.cut()
        fines = []
        for n, (v, below) in enumerate(zip(values, belows, strict=True)):
            digits = pipe.now(v.digits).shift_left(VALUE_BITS - self.element.precision)
            fine = Mux(pipe.now(below)[4:].any(), 0, shifted(digits, pipe.now(below)[:2], 1))
            fines.append(pipe.wire(f"v{n}_fine", fine))
        pipe.cut()
        sizes = [
            pipe.wire(f"v{n}_aligned", shifted(pipe.now(fine), pipe.now(below)[2:4], 4))
            for n, (fine, below) in enumerate(zip(fines, belows, strict=True))
        ]
        pipe.cut()
        return [
            pipe.wire(f"v{n}_signed", negated_if(pipe.now(v.negative), pipe.now(size)))
            for n, (v, size) in enumerate(zip(values, sizes, strict=True))
        ]


_SHARED = ("digits", "exponent", "special")
