"""A tile's part in a matrix product."""

from amaranth import Assert, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import Strobe
from kvloom.hw.layouts import Spread, fill, packed, unpacked
from kvloom.hw.logic import choose, named
from kvloom.hw.matrix.lanes import Lanes
from kvloom.hw.matrix.ports import (
    BEGIN_WORD,
    MATRIX_LAYOUTS,
    MATRIX_TAG,
    PLACE_WORD,
    PRODUCT_TAG,
    WeightReads,
    weight_reads,
)
from kvloom.hw.matrix.streamer import Streamer
from kvloom.hw.matrix.unpacker import Unpacker
from kvloom.hw.meshkv.streams import flit_arrival, flit_offer
from kvloom.hw.queue import Queue
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import FlitKind
from kvloom.spec.fields import bits_for
from kvloom.spec.matrix import PANEL_BITS, PANEL_PLACES, MatrixStep, matrix_shape


class Matrix(wiring.Component):
    """Multiplies the tile's panels of a matrix by each seat's activations, at a word a cycle.

    Every word of weights is read once, and meets all seats in the same cycle. Whatever has `valid`
    and `ready` passes in a cycle in which both are high.

    Ports:
        tile: This tile's number.
        arrival: Flits from the router; all but activations and matrix tasks are ignored. Neither
            may come until the last task's products have left.
        weights_read, weights_data: Answer each read with its words, in order, no sooner than the
            next cycle. They are always taken.
        product: For each panel, a flit of sums for each seat in use, to tile 0.
    """

    tile: Signal
    arrival: Strobe
    weights: WeightReads
    product: stream.Interface

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.shape, self.carried_layouts = params, matrix_shape(params), MATRIX_LAYOUTS
        super().__init__(
            {
                "tile": In(bits_for(params.mesh.nodes)),
                "arrival": In(flit_arrival(params)),
                "weights": Out(weight_reads(params)),
                "product": Out(flit_offer(params)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, flit = Module(), self.arrival.payload.flit
        m.submodules.streamer = streamer = Streamer(self.params)
        m.submodules.unpacker = unpacker = Unpacker(self.shape)
        seats = [Lanes(self.shape) for _ in range(self.shape.seats)]
        wiring.connect(m, streamer.read, wiring.flipped(self.weights.read))
        wiring.connect(m, wiring.flipped(self.weights.data), unpacker.words)
        wiring.connect(m, unpacker.weights, *(lanes.weights for lanes in seats))

        arriving = unpacked(m, "arriving_tag", MATRIX_TAG, flit.tag)
        holds, tag = Signal(name="holds_flit"), Signal(MATRIX_TAG, name="tag", reset_less=True)
        word = Signal.like(flit.payload, name="word", reset_less=True)
        m.d.sync += holds.eq(self.arrival.valid & (arriving.kind == FlitKind.MATRIX))
        m.d.sync += [tag.eq(arriving), word.eq(flit.payload)]
        steps = {s: named(m, f"has_{s.name.lower()}", holds & (tag.step == s)) for s in MatrixStep}

        place, begin = Signal(PLACE_WORD, name="place"), Signal(BEGIN_WORD)
        last_seat = Signal(range(max(2, len(seats))))
        with m.If(steps[MatrixStep.PLACE]):
            m.d.sync += place.eq(word)
        with m.If(steps[MatrixStep.BEGIN]):
            m.d.sync += [begin.eq(word), last_seat.eq(tag.seat)]
        has_extra = Signal(reset_less=True)
        m.d.sync += has_extra.eq(self.tile < BEGIN_WORD(word[: BEGIN_WORD.size]).extra)
        m.d.sync += streamer.task.valid.eq(steps[MatrixStep.BEGIN])
        m.d.comb += [
            *fill(streamer.task.payload, place, panels=begin.rounds + has_extra),
            streamer.panel_words.eq(place.panel_words),
            streamer.word_comes.eq(self.weights.data.valid),
            unpacker.top.eq(place.top),
            unpacker.last_word.eq(begin.last_word),
        ]
        for number, lanes in enumerate(seats):
            m.submodules[f"seat{number}"] = Shared("matrix_lanes", lanes)
            m.d.comb += [lanes.column.eq(unpacker.column), lanes.top.eq(place.top)]
        self._store(m, steps[MatrixStep.ACTIVATIONS], tag, word, seats)
        m.d.comb += streamer.panel_leaves.eq(self._send(m, seats, last_seat, streamer.task.valid))
        return m

    def _store(
        self, m: Module, arrives: Value, tag: data.View, word: Value, seats: list[Lanes]
    ) -> None:
        following = Signal(len(seats[0].activations.payload.place), name="next_place")
        place = named(m, "flit_place", Mux(tag.first, 0, following))
        with m.If(arrives):
            m.d.sync += following.eq(place + 1)
        for number, lanes in enumerate(seats):
            m.d.comb += lanes.activations.valid.eq(arrives & (tag.seat == number))
            m.d.comb += fill(lanes.activations.payload, tag, place=place, word=word)

    def _send(self, m: Module, seats: list[Lanes], last_seat: Signal, starts: Value) -> Value:
        """One flit in two cycles. Returns whether a panel leaves its place."""
        p, product = self.params, self.product
        entry = Spread(sums=len(seats) * p.payload_bits)
        m.submodules.panels = panels = Queue(entry, depth=PANEL_PLACES)
        m.d.comb += panels.i.valid.eq(seats[0].sums.valid)
        m.d.comb += panels.i.p.sums.eq(Cat(lanes.sums.payload.word for lanes in seats))
        with m.If(panels.i.valid):
            m.d.sync += Assert(panels.i.ready, "more weights came than were read")

        seat, panel = Signal.like(last_seat, name="sent_seat"), Signal(PANEL_BITS)
        words = [panels.o.p.sums.word_select(n, p.payload_bits) for n in range(len(seats))]
        tag = packed(m, "product_tag", PRODUCT_TAG, kind=FlitKind.PRODUCT, seat=seat, panel=panel)
        held = Signal(Spread(payload=p.payload_bits, tag=PRODUCT_TAG.size), reset_less=True)
        loads = named(m, "loads", panels.o.valid & ~product.valid)
        m.d.comb += panels.o.ready.eq(~product.valid & (seat == last_seat))
        m.d.comb += fill(product.p.flit, held, dests=1, vn=0, tail=1, dedup=0)
        m.d.sync += product.valid.eq(loads | product.valid & ~product.ready)
        with m.If(~product.valid):
            m.d.sync += fill(held, payload=choose(seat, words), tag=tag)
        with m.If(loads):
            m.d.sync += seat.eq(Mux(panels.o.ready, 0, seat + 1))
        leaves = named(m, "panel_leaves", loads & panels.o.ready)
        with m.If(starts):
            m.d.sync += panel.eq(self.tile)
        with m.Elif(leaves):
            m.d.sync += panel.eq(panel + p.mesh.nodes)
        return leaves
