"""Fixed-point steps that the datapath's pipelines share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import ceil_log2, exact_log2

from kvloom.hw.fp.pipeline import Pipeline
from kvloom.hw.logic import choose, named
from kvloom.spec.elements import SCALE, Element
from kvloom.spec.fp import FP32, Format

_DSP_WIDE, _DSP_NARROW = 24, 17  # Unsigned bits of the two factors that one DSP takes.


class Decoded(NamedTuple):
    """A number as ``±digits × 2**exponent``, less a constant. Each field is a pipeline wire."""

    negative: Signal
    exponent: Signal
    digits: Signal
    special: Signal


def decode(pipe: Pipeline, name: str, element: Element, bits: Value) -> Decoded:
    fraction, field = bits[: element.fraction_bits], bits[element.fraction_bits : -1]
    normal = pipe.wire(f"{name}_normal", field.any())
    return Decoded(
        negative=pipe.wire(f"{name}_negative", bits[-1]),
        exponent=pipe.wire(f"{name}_exponent", Cat(field[0] | ~normal, field[1:])),
        digits=pipe.wire(f"{name}_digits", Cat(fraction, normal)),
        special=pipe.wire(f"{name}_special", (field if element.has_infinity else bits[:-1]).all()),
    )


def normalised(pipe: Pipeline, name: str, element: Element, bits: Value) -> Decoded:
    """With the leading one at the top even in a subnormal. Cuts the pipeline once.

    The exponent is raised by the width of the fraction, so that only zero has exponent zero.
    """
    raw = decode(pipe, f"{name}_raw", element, bits)
    digits, taken = raw.digits, []
    for step in reversed(range(ceil_log2(element.precision))):
        taken.insert(0, pipe.wire(f"{name}_by{1 << step}", digits[-(1 << step) :] == 0))
        moved = Mux(taken[0], digits.shift_left(1 << step)[: len(digits)], digits)
        digits = pipe.wire(f"{name}_moved{1 << step}", moved)
    rise = pipe.wire(f"{name}_rise", (element.fraction_bits - Cat(taken))[: len(taken)])
    pipe.cut()
    exponent = Mux(pipe.now(digits)[-1], pipe.now(raw.exponent) + pipe.now(rise), 0)
    return raw._replace(exponent=pipe.wire(f"{name}_exponent", exponent), digits=digits)


def decode_scale(pipe: Pipeline, name: str, bits: Value) -> Decoded:
    """A group's scale, ``normalised``. No quantiser makes a negative one, so that is special."""
    scale = normalised(pipe, name, Element(*SCALE, has_infinity=True), bits)
    bad = pipe.wire(f"{name}_bad", pipe.now(scale.special) | pipe.now(scale.negative))
    return scale._replace(special=bad)


def negated_if(negative: Value, digits: Value) -> Value:
    """``±digits`` in two's complement, as one carry chain with one LUT a bit."""
    extended = Cat(digits, Const(0, 1))
    return ((extended ^ negative.replicate(len(extended))) + negative)[: len(extended)].as_signed()


def shifted(value: Value, steps: Value, step_bits: int) -> Value:
    """``value >> steps × step_bits``, at the same width. ``step_bits`` is a power of two."""
    return value >> steps.shift_left(exact_log2(step_bits))


def saturated(value: Value, bits: int) -> Value:
    """An unsigned ``value``, or all ones if it needs more than ``bits``."""
    return Mux(value[bits:].any(), (1 << bits) - 1, value[:bits]) if len(value) > bits else value


def added(plain: Value, chosen: Value) -> Value:
    """``plain + chosen``, for a ``chosen`` that comes out of multiplexers.

    A carry chain takes one operand past its LUTs. Synthesis picks either for a sum, and the first
    for a difference. As a difference, then, the multiplexers share the adder's LUTs.
    """
    return (plain.shift_left(1) - ~chosen.shift_left(1)).shift_right(1)


def tree(
    pipe: Pipeline, name: str, leaves: Sequence[Signal], join: Callable[[Value, Value], Value]
) -> Signal:
    """Join neighbours, a level in each stage, starting with the next. Ends a stage after the last
    level, so that the result comes from a register."""
    nodes, level = list(leaves), 0
    pipe.cut()
    while len(nodes) > 1:
        pairs = enumerate(zip(nodes[::2], nodes[1::2], strict=False))
        joined = [
            pipe.wire(f"{name}{level}_{n}", join(pipe.now(a), pipe.now(b))) for n, (a, b) in pairs
        ]
        nodes, level = joined + nodes[2 * len(joined) :], level + 1
        pipe.cut()
    return nodes[0]


def larger(a: Value, b: Value) -> Value:
    return Mux(a < b, b, a)


def product(pipe: Pipeline, name: str, wide: Value, narrow: Value) -> Signal:
    """A product too large for one DSP, as two that fit and their sum a stage later.

    ``narrow`` is unsigned.
    """
    low_bits = _DSP_WIDE if len(narrow) <= _DSP_NARROW else _DSP_NARROW
    low = pipe.wire(f"{name}_low", wide[:low_bits] * narrow)
    high = pipe.wire(f"{name}_high", wide.shift_right(low_bits) * narrow)
    pipe.cut()
    upper = (pipe.now(high) + pipe.now(low)[low_bits:])[: len(high)]
    whole = Cat(pipe.now(low)[:low_bits], upper)
    return pipe.wire(name, whole.as_signed() if wide.shape().signed else whole)


def leading_digits(pipe: Pipeline, size: Signal) -> tuple[Value, Value]:
    """FP32's worth of digits from the leading one down, and the zeros that stood above it."""
    counts: list[Signal] = []
    for distance in (16, 4, 1):
        pipe.cut()
        before = pipe.now(size)
        count: Value = Const(0, 2)
        for steps in (1, 2, 3):
            if steps * distance < len(before):
                count = Mux(before[-steps * distance :] == 0, steps, count)
        counts.insert(0, pipe.wire(f"zeros{distance}", count))
        moved = [before.shift_left(n * distance)[: len(before)] for n in range(4)]
        size = pipe.wire(
            f"moved{distance}", choose(counts[0], moved)[-FP32.precision - distance + 1 :]
        )
    pipe.cut()
    return pipe.now(size), Cat(pipe.now(count) for count in counts)


def rounded(pipe: Pipeline, fmt: Format, numbers: list[tuple[Value, Value]]) -> list[Signal]:
    """The sizes in ``fmt`` of (biased exponent, digits), to nearest even, in three stages. One that
    is too large for the format comes out above all of its sizes."""
    sizes = []
    for n, (exponent, digits) in pipe.side_by_side(enumerate(numbers)):
        exponent, digits = pipe.wire(f"r{n}_exponent", exponent), pipe.wire(f"r{n}_digits", digits)
        pipe.cut()
        exponent, room = pipe.now(exponent), (fmt.precision + 1).bit_length()
        lack = Mux(exponent > 0, 0, saturated((1 - exponent)[:-1], room))
        wide = pipe.wire(f"r{n}_moved", pipe.now(digits).shift_left(1 << room) >> lack)
        binade = Mux(exponent > 0, saturated((exponent - 1)[:-1], fmt.exponent_bits), 0)
        binade = pipe.wire(f"r{n}_binade", binade)
        pipe.cut()
        kept, rest = pipe.now(wide)[-fmt.precision :], pipe.now(wide)[: -fmt.precision]
        up = rest[-1] & (rest[:-1].any() | kept[0])
        # The hidden bit, and any carry out of the fraction, add themselves to the exponent.
        size = pipe.now(binade).shift_left(fmt.fraction_bits) + kept + up
        sizes.append(pipe.wire(f"r{n}_size", size[: fmt.width]))
        pipe.cut()
    return sizes


def to_fp32(pipe: Pipeline, number: Value, exponent: Signal, spoilt: Signal) -> Signal:
    """A signed ``number`` in FP32, cut towards zero, after ``TO_FP32_LATENCY`` cuts.

    ``exponent`` is the biased one of its lowest bit. A result below the normal range is zero, and
    one above it, or ``spoilt``, is NaN.
    """
    negative = pipe.wire("negative", number[-1])
    size = ((number ^ negative.replicate(len(number))) + negative)[: len(number)]
    digits, zeros = leading_digits(pipe, pipe.wire("size", size))
    digits = pipe.wire("leading", digits)
    biased = pipe.wire("biased", pipe.now(exponent) + (len(number) - 1) - zeros)
    pipe.cut()
    field, beyond = (pipe.now(biased)[part] for part in (slice(8), slice(8, None)))
    vanishes = pipe.wire("vanishes", ~pipe.now(digits)[-1] | beyond[-1] | (pipe.now(biased) == 0))
    overflows = pipe.wire("overflows", beyond.any() | field.all())
    pipe.cut()
    finite = Cat(pipe.now(digits)[:-1], pipe.now(biased)[: FP32.exponent_bits], pipe.now(negative))
    is_nan = pipe.now(spoilt) | pipe.now(overflows) & ~pipe.now(vanishes)
    bits = pipe.wire("fp32", Mux(is_nan, FP32.nan, Mux(pipe.now(vanishes), 0, finite)))
    pipe.cut()
    return pipe.now(bits)


def divided(m: Module, name: str, value: Value, divisor: int) -> tuple[Value, Value]:
    """Quotient and remainder of a small number: wires for a power of two, else a table."""
    if divisor & (divisor - 1) == 0:
        return value[ceil_log2(divisor) :], value[: ceil_log2(divisor)]
    quotients, remainders = zip(*(divmod(n, divisor) for n in range(1 << len(value))), strict=True)
    return (
        named(m, f"{name}_quotient", choose(value, [Const(n) for n in quotients])),
        named(m, f"{name}_remainder", choose(value, [Const(n) for n in remainders])),
    )
