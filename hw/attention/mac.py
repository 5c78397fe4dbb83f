"""The MAC array: a word of K or V a cycle, through an online softmax, to partial results."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.attention.aligner import Aligner
from kvloom.hw.attention.dot import SCORE_SCALE, Dot
from kvloom.hw.attention.feeder import Feeder
from kvloom.hw.attention.flusher import Flusher
from kvloom.hw.attention.integer_queries import IntegerQueries
from kvloom.hw.attention.mixer import LOOKUP_STAGES, Mixer, step_layout
from kvloom.hw.attention.numbers import decode_scale, divided
from kvloom.hw.attention.outbox import Outbox
from kvloom.hw.attention.queries import Queries
from kvloom.hw.attention.sums import Access
from kvloom.hw.attention.weigher import Weigher
from kvloom.hw.fp.pipeline import Pipeline, delayed
from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import Strobe, fires, relay, strobe
from kvloom.hw.layouts import fill, layout, packed
from kvloom.hw.logic import choose, named
from kvloom.spec.attention import SUMS_LATENCY, WEIGH_LATENCY, AttentionParams
from kvloom.spec.fields import width_of
from kvloom.spec.fixed_point import DITHER_BITS, DITHER_STEP, PART_HEADER
from kvloom.spec.fp import FP32


class Mac(wiring.Component):
    """Attends over one stream of tokens for up to `contexts` heads.

    Half of the lanes work out `q · k`, while the other half add up `weight × v` for earlier tokens.
    Each half has a queue of its own, so both stay busy if K and V come in short turns.

    Ports:
        query: One flit of a context's query. Always taken. Send each query once, in order, when
            the array is idle.
        scale: A token weighs two to the power of `q · k × 2**boost × factor`, where `boost` is
            signed. It holds still from a task's first beat until its first flush is taken.
        beat: One word of a token, for contexts 0 to `context`, which stays the same for a task.
            Words of K come in order, and so do words of V. A token's V comes after all its K, and
            at most `lead_tokens` later. Not ready while the word's queue is full, or in a flush.
        flush: A context to finish, after the task's last beat. It is taken once the queues are
            empty. The next beat begins a new task for all contexts.
        part: That context's header, then its vector, not yet divided by the sum of the weights.
        idle: Every context that had a beat has been flushed, and its part has left.
    """

    query: Strobe
    scale: data.View
    beat: stream.Interface
    flush: stream.Interface
    part: stream.Interface
    idle: Signal

    def __init__(self, params: AttentionParams) -> None:
        self.params = params
        self.carried_layouts = {"The first word of a part": layout(PART_HEADER)}
        super().__init__(
            {
                "query": In(strobe(**dict(params.query_fields))),
                "scale": In(SCORE_SCALE),
                "beat": In(stream.Signature(layout(params.beat_fields))),
                "flush": In(stream.Signature(layout(params.flush_fields))),
                "part": Out(stream.Signature(layout(params.part_fields))),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, beat = Module(), self.params, self.beat.payload
        keys, values = Feeder(p), Feeder(p)
        m.submodules.keys, m.submodules.values = Shared("feeder", keys), Shared("feeder", values)
        mixers = [Mixer(p) for _ in range(p.units)]
        for unit, mixer in enumerate(mixers):
            m.submodules[f"mixer{unit}"] = Shared("mixer", mixer)

        flushing = Signal()
        closing = Signal.like(self.flush.p.context, name="closing")
        active = Signal(p.contexts)
        last_pass, _ = divided(m, "beat_context", beat.context, p.units)
        scales = beat.scales if p.element.scaled else 0
        for feeder, chosen in ((keys, ~beat.is_v), (values, beat.is_v)):
            m.d.comb += feeder.words.valid.eq(self.beat.valid & chosen & ~flushing)
            m.d.comb += fill(feeder.words.p, last_pass=last_pass, word=beat.word, scales=scales)
        m.d.comb += [
            self.beat.ready.eq(~flushing & Mux(beat.is_v, values.words.ready, keys.words.ready)),
            self.flush.ready.eq(~flushing & keys.empty & values.empty),
            self.idle.eq(active == 0),
        ]
        starts = named(m, "flush_starts", fires(self.flush))
        with m.If(named(m, "beat_taken", fires(self.beat))):
            m.d.sync += active.eq(Cat(beat.context >= n for n in range(p.contexts)))
        with m.If(starts):
            m.d.sync += [flushing.eq(1), closing.eq(self.flush.p.context)]
        with m.If(named(m, "part_ends", fires(self.part) & self.part.p.last)):
            m.d.sync += [flushing.eq(0), active.eq(active & ~(1 << closing))]

        m.submodules.flusher = flusher = Flusher(p)
        m.d.comb += flusher.start.eq(starts)
        closing_pass, closing_unit = divided(m, "closing", closing, p.units)
        weighed_tokens = self._weigh(m, keys, mixers)
        self._mix(m, values, mixers, weighed_tokens, flusher, closing_pass)
        self._send(m, mixers, flusher, closing_unit)
        return m

    def _weigh(self, m: Module, keys: Feeder, mixers: list[Mixer]) -> Signal:
        """The half for K. Returns how many tokens have all their weights, round the ring."""
        p = self.params
        pipe = Pipeline(m, spare_luts=True)
        given = {name: pipe.wire(f"k_{name}", getattr(keys, name)) for name in ("first", "last")}
        given["pass_"] = pipe.wire("k_pass", keys.row.pass_)
        given["key"] = pipe.wire("k_elements", keys.elements)
        stored_scale, scale = pipe.wire("k_stored_scale", keys.scale), 0
        pipe.cut()
        if p.element.scaled:
            group = decode_scale(pipe, "k_scale", pipe.now(stored_scale))
            scale = Cat(pipe.now(field) for field in (group.digits, group.exponent, group.special))
        else:
            pipe.cut()
        slice_ = {name: pipe.now(wire) for name, wire in given.items()}
        valid = delayed(m, keys.valid, pipe.stage, name="k_valid", reset=True)

        weighed_tokens = Signal(p.ring_bits)
        for unit, (mixer, query) in enumerate(zip(mixers, self._queries(m, keys), strict=True)):
            dot, weigher = Dot(p), Weigher(p)
            m.submodules[f"dot{unit}"] = Shared("dot", dot)
            m.submodules[f"weigher{unit}"] = Shared("weigher", weigher)
            m.d.comb += [
                dot.boost.eq(self.scale.boost),
                weigher.factor.eq(self.scale.factor),
                dot.slice.valid.eq(valid),
                *fill(dot.slice.payload, **slice_, query=query, scale=scale),
                mixer.weighed_token.eq(weighed_tokens),
            ]
            wiring.connect(m, dot.result, weigher.dot)
            wiring.connect(m, weigher.weighed, mixer.weighed)

        assert pipe.stage + p.dot_latency + WEIGH_LATENCY == p.weight_latency
        ends = keys.valid & keys.token_ends
        with m.If(delayed(m, ends, p.weight_latency, name="k_ends", reset=True)):
            m.d.sync += weighed_tokens.eq(weighed_tokens + 1)
        return weighed_tokens

    def _queries(self, m: Module, keys: Feeder) -> list[data.View]:
        """Each unit's query for the slice that left ``keys`` two cycles ago."""
        p, flit = self.params, self.query.payload
        if p.element.scaled:
            m.submodules.queries = integers = IntegerQueries(p)
            wiring.connect(m, wiring.flipped(self.query), integers.write)
            m.d.comb += [integers.row.eq(keys.row), keys.may_start.eq(integers.converted)]
            return integers.operands
        pass_, unit = divided(m, "query_context", flit.context, p.units)
        stores = [Queries(p) for _ in range(p.units)]
        for n, queries in enumerate(stores):
            m.submodules[f"queries{n}"] = Shared("queries", queries)
            m.d.comb += [
                queries.write.valid.eq(self.query.valid & (unit == n)),
                *fill(queries.write.payload, flit, pass_=pass_),
                queries.row.eq(keys.row),
            ]
        m.d.comb += keys.may_start.eq(1)
        return [queries.operands for queries in stores]

    def _mix(
        self,
        m: Module,
        values: Feeder,
        mixers: list[Mixer],
        weighed_tokens: Signal,
        flusher: Flusher,
        closing_pass: Value,
    ) -> None:
        """The half for V. A flush's steps take the same way, behind the task's last slice."""
        p = self.params
        aligner = Aligner(p)
        m.submodules.aligner = Shared("aligner", aligner)
        mixed_tokens = Signal(p.ring_bits)
        dither = Signal(DITHER_BITS)
        first_token = Signal(init=1)
        with m.If(flusher.start):
            m.d.sync += [dither.eq(0), first_token.eq(1)]
        with m.Elif(values.valid & values.token_ends):
            m.d.sync += [dither.eq(dither + DITHER_STEP), first_token.eq(0)]
            m.d.sync += mixed_tokens.eq(mixed_tokens + 1)

        flushes = named(m, "flushes", flusher.access != Access.NONE)
        step = packed(
            m,
            "step",
            step_layout(p),
            row=Mux(flushes, Cat(flusher.slice, closing_pass), values.row),
            token=mixed_tokens,
            first=Mux(flushes, flusher.first, values.first),
            fresh=Mux(flushes, flusher.first, first_token),
            dither=dither,
        )
        wait = p.align_latency - LOOKUP_STAGES
        access = Mux(values.valid, Access.ADD.value, flusher.access.as_value())
        access = delayed(m, access, wait, name="access", reset=True)
        step = delayed(m, step, wait, name="step")
        m.d.comb += [
            values.may_start.eq(mixed_tokens != weighed_tokens),
            aligner.elements.eq(values.elements),
            aligner.scale.eq(values.scale),
        ]
        for mixer in mixers:
            m.d.comb += [mixer.access.as_value().eq(access), mixer.step.eq(step)]
            m.d.comb += [mixer.group.eq(aligner.group), mixer.values.eq(aligner.values)]

    def _send(self, m: Module, mixers: list[Mixer], flusher: Flusher, unit: Value) -> None:
        p, wait = self.params, self.params.align_latency + SUMS_LATENCY
        m.submodules.outbox = outbox = Outbox(
            word_bits=p.payload_bits,
            piece_bits=p.piece_elements * FP32.width,
            words=p.part_flits,
            header_bits=width_of(PART_HEADER),
        )
        reads = delayed(m, flusher.access == Access.READ, wait, name="reads", reset=True)
        is_header = delayed(m, flusher.first, wait, name="is_header")
        piece = delayed(m, flusher.piece, wait, name="piece")
        for n in range(p.piece_elements):
            lanes = range(n, p.slice_elements, p.piece_elements)
            rows = [choose(piece, [mixer.read[lane] for lane in lanes]) for mixer in mixers]
            element = Signal(signed(FP32.width), name=f"piece_element{n}")
            m.d.comb += element.eq(choose(unit, rows).as_signed())
            m.d.comb += outbox.piece.payload.bits.word_select(n, FP32.width).eq(element)
        m.d.comb += [
            outbox.piece.valid.eq(reads & ~is_header),
            outbox.header.valid.eq(reads & is_header),
            outbox.header.payload.bits.eq(
                choose(unit, [each.header.as_value() for each in mixers])
            ),
            outbox.start.eq(flusher.offer),
        ]
        relay(m, outbox.words, self.part)
