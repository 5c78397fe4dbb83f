"""Reading an operation's header, and checking every field of it."""

import zlib

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from kvloom.hw.attention.dot import SCORE_SCALE
from kvloom.hw.axi.pager import frame_bits
from kvloom.hw.interfaces import fires
from kvloom.hw.layouts import Spread, enum_shape, fill, layout
from kvloom.hw.logic import choose, named
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.fields import bits_for
from kvloom.spec.fp import FP32
from kvloom.spec.operations import (
    BOOSTS,
    COUNT_BITS,
    DROPPED_SCALE_BITS,
    HEADER_WORDS,
    JUDGED,
    KINDS,
    OFFERED,
    OPERATION,
    WORD_BITS,
    Fault,
    Kind,
    most_heads,
    plain_exponent,
)

FAULT = enum_shape(Fault, bits_for(len(Fault)))
_ONES = (1 << WORD_BITS) - 1


def operation_stream(params: AcceleratorParams) -> stream.Signature:
    """A checked operation. ``last`` is its last token, and ``value`` a frame or a tile."""
    p, token = params, bits_for(params.segments) + exact_log2(params.block_tokens)
    heads = bits_for(most_heads(p) + 1)
    return stream.Signature(
        Spread(
            kind=enum_shape(Kind, bits_for(max(Kind) + 1)),
            wait=1,
            stream=bits_for(p.batch),
            layer=bits_for(p.layers),
            vector_beats=bits_for(p.vector_flits + 1),
            kv_heads=bits_for(p.kv_heads + 1),
            group=heads,
            heads=heads,
            first=token,
            last=token,
            value=max(frame_bits(p), bits_for(p.mesh.nodes)),
            scale=SCORE_SCALE,
            data_check=WORD_BITS,
        )
    )


class Decoder(wiring.Component):
    """Takes a header a word a cycle, checks it for four cycles, and offers it until it is taken.

    Ports:
        serial, frames, room: The registers `serial`, `frames` and `results_room`.
        results: How many the list has had, if `listing`.
        may_swap: A swap has been accepted.
        fault: Why the header is refused. It is then never offered.
        starved, at_rest: It waits for a beat; and it has no part of a header.
    """

    beats: stream.Interface
    operation: stream.Interface
    serial: Signal
    frames: Signal
    room: Signal
    results: Signal
    listing: Signal
    may_swap: Signal
    fault: Signal
    starved: Signal
    at_rest: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        super().__init__(
            {
                "beats": In(stream.Signature(8 * bus_bytes(params.payload_bits))),
                "operation": Out(operation_stream(params)),
                "serial": In(dict(OPERATION)["serial"]),
                "frames": In(frame_bits(params)),
                "room": In(COUNT_BITS),
                "results": In(COUNT_BITS),
                "listing": In(1),
                "may_swap": In(1),
                "fault": Out(FAULT),
                "starved": Out(1),
                "at_rest": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, beats = Module(), self.beats
        step, header = (
            Signal(range(OFFERED + 1), name="step"),
            Signal(layout(OPERATION), reset_less=True),
        )
        words = [beats.payload.word_select(n, WORD_BITS) for n in range(len(beats.p) // WORD_BITS)]
        words = words[:HEADER_WORDS]
        gathers = named(m, "gathers", step < HEADER_WORDS)
        takes = named(m, "takes_word", gathers & beats.valid)
        m.d.comb += [
            beats.ready.eq(gathers & step[: exact_log2(len(words))].all()),
            self.starved.eq(gathers & ~beats.valid),
            self.at_rest.eq(step == 0),
        ]
        with m.If(takes):
            m.d.sync += header.eq(Cat(header.as_value()[WORD_BITS:], choose(step, words)))
        with m.If(takes | ~gathers & (step != OFFERED)):
            m.d.sync += step.eq(step + 1)

        problems = self._check(m, header, self._crc(m, header.check, takes))
        found = Signal(len(problems), name="problems", reset_less=True)
        with m.If(step == JUDGED):
            m.d.sync += found.eq(Cat(problems.values()))
        with m.If(step == OFFERED - 1):
            m.d.sync += self.operation.valid.eq(found == 0)
            for fault, applies in reversed(list(zip(problems, found, strict=True))):
                with m.If(applies):
                    m.d.sync += self.fault.eq(fault)
        with m.If(named(m, "operation_taken", fires(self.operation))):
            m.d.sync += [step.eq(0), self.operation.valid.eq(0)]
        return m

    def _crc(self, m: Module, newest: Value, takes: Value) -> Value:
        """Whether the words so far end with their own CRC-32, two cycles after the last."""
        crc, is_new = Signal(WORD_BITS, reset_less=True, name="crc"), Signal(name="word_is_new")
        mixed = named(m, "crc_mixed", crc ^ newest)
        images = [
            zlib.crc32((1 << n).to_bytes(4, "little"), _ONES) ^ _ONES for n in range(WORD_BITS)
        ]
        taps = [
            Cat(bit for bit, image in zip(mixed, images, strict=True) if image >> n & 1)
            for n in range(WORD_BITS)
        ]
        m.d.sync += is_new.eq(takes)
        with m.If(self.at_rest):
            m.d.sync += crc.eq(_ONES)
        with m.Elif(is_new):
            m.d.sync += crc.eq(Cat(each.xor() for each in taps))
        return crc == zlib.crc32(bytes(4)) ^ _ONES

    def _check(self, m: Module, header: data.View, is_intact: Value) -> dict[Fault, Value]:
        """The header holds still, so each sum can take a cycle."""
        p, operation = self.params, self.operation.payload

        def later(name: str, value: Value) -> Signal:
            register = Signal(value.shape(), name=name, reset_less=True)
            m.d.sync += register.eq(value)
            return register

        def outside(name: str, least: int, most: int) -> Value:
            return later(f"bad_{name}", (header[name] < least) | (header[name] > most))

        is_kind = {kind: later(f"is_{kind.name.lower()}", header.kind == kind) for kind in KINDS}
        end = later("end", header.first + header.tokens)
        last = later("last", (end - 1)[: len(operation.last)])
        sizes = (header[name][: len(operation[name])] for name in ("kv_heads", "group"))
        heads = later("heads", next(sizes) * next(sizes))
        needed = later("needed", self.results + heads)
        rounded = later("rounded", header.value[DROPPED_SCALE_BITS - 1 :] + 1)[1:]
        fraction = FP32.fraction_bits - DROPPED_SCALE_BITS
        boost = later("boost", rounded[fraction:] - plain_exponent(p))
        scale = Cat(rounded[:fraction], 1, boost)
        m.d.comb += fill(operation, header, last=last, heads=heads, scale=scale)

        block = exact_log2(p.block_tokens)
        spans_blocks = operation.first[block:] != last[block:]
        bad_heads = outside("kv_heads", 1, p.kv_heads) | outside("group", 1, most_heads(p))
        boost_signs = boost[exact_log2(len(BOOSTS)) - 1 :]
        bad_copy = ~self.may_swap | outside("value", 0, p.mesh.nodes - 1) | spans_blocks
        return {
            Fault.CHECK: ~is_intact,
            Fault.SERIAL: header.serial != self.serial,
            Fault.KIND: ~Cat(is_kind.values()).any() | outside("wait", 0, 1),
            Fault.STREAM: outside("stream", 0, p.batch - 1),
            Fault.LAYER: outside("layer", 0, p.layers - 1),
            Fault.HEAD_SIZE: outside("vector_beats", 1, p.vector_flits),
            Fault.HEADS: bad_heads | is_kind[Kind.ATTEND] & (heads > most_heads(p)),
            Fault.TOKENS: (header.tokens == 0) | (end > p.capacity),
            Fault.FRAME: is_kind[Kind.MAP] & (header.value > self.frames),
            Fault.SCALE: is_kind[Kind.ATTEND] & boost_signs.any() & ~boost_signs.all(),
            Fault.RESULTS: is_kind[Kind.ATTEND] & self.listing & (needed > self.room),
            Fault.SWAP: is_kind[Kind.COPY] & bad_copy,
        }
