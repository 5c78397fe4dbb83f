"""Pad's prefetch stage: from a task to the chunks that it needs."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Strobe
from kvloom.hw.layouts import Spread, fill, packed
from kvloom.hw.logic import named
from kvloom.hw.meshkv.flits import TASK, address_layout
from kvloom.hw.meshkv.streams import chunk_addresses
from kvloom.hw.meshkv.takv import Takv, swap_signature
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for


class Walker(wiring.Component):
    """For each segment: each chunk of K, followed by its chunk of V.

    Three stages follow one another. The first counts segments and looks up their homes, the second
    counts a segment's chunks or skips it, and the third is the register behind `request`.

    Ports:
        start: Begin on the task in ``descriptor``, whose first word is already there, and which
            then holds still.
        request: A chunk and its home, at most one in two cycles. `is_first` and `is_last` mark the
            chunks that hold the task's ends. Skipping a block takes a cycle.
        walking: Some request has yet to be made.
    """

    tile: Signal
    commit: Strobe
    descriptor: data.View
    start: Signal
    request: stream.Interface
    walking: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        tile = bits_for(params.mesh.nodes)
        request = chunk_addresses(params, home=tile, is_first=1, is_last=1)
        super().__init__(
            {
                "tile": In(tile),
                "commit": In(swap_signature(params)),
                "descriptor": In(TASK),
                "start": In(1),
                "request": Out(request),
                "walking": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        segment = self.request.p.address.segment.shape()
        block = Spread(segment=segment, home=len(self.tile), is_first=1, is_last=1)
        blocks = stream.Signature(block).create(path=("block",))
        counting = self._count_segments(m, blocks)
        skip = blocks.p.home != self.tile
        self._count_chunks(
            m, blocks, named(m, "skip", skip & self.descriptor.local if p.moves_kv else skip)
        )
        m.d.comb += self.walking.eq(counting | blocks.valid | self.request.valid)
        return m

    def _count_segments(self, m: Module, blocks: stream.Interface) -> Signal:
        task = self.descriptor
        m.submodules.takv = takv = Takv(self.params, self.params.swaps)
        wiring.connect(m, wiring.flipped(self.commit), takv.commit)
        counting, segment = Signal(name="counting"), Signal(len(blocks.p.segment), name="segment")
        first, last, start = (
            task[field][: len(segment)] for field in ("first_segment", "last_segment", "start")
        )
        at_last = named(m, "at_last_segment", segment == last)
        next_segment = named(m, "next_segment", Mux(at_last, first, (segment + 1)[:-1]))
        m.d.comb += fill(takv.block, task, segment=segment)
        moves_on = named(m, "segment_turns", blocks.ready | ~blocks.valid)
        with m.If(moves_on):
            ends = {"is_first": segment == first, "is_last": at_last}
            m.d.sync += blocks.valid.eq(counting)
            m.d.sync += fill(blocks.payload, segment=segment, home=takv.home, **ends)
        with m.If(self.start):
            m.d.sync += [segment.eq(start), counting.eq(1)]
        with m.Elif(moves_on & counting):
            m.d.sync += [segment.eq(next_segment), counting.eq(next_segment != start)]
        return counting

    def _count_chunks(self, m: Module, blocks: stream.Interface, skip: Value) -> None:
        """An odometer: each wheel turns when all the faster ones are at their ends."""
        p, task, block, request = self.params, self.descriptor, blocks.payload, self.request
        kv_head, is_v, turned = (
            Signal.like(request.p.address[field], name=field)
            for field in ("kv_head", "is_v", "chunk")
        )
        has_turned = Signal(name="past_first_chunk")
        first, last = task.first_chunk[: len(turned)], task.last_chunk[: len(turned)]
        chunk = named(m, "this_chunk", Mux(has_turned, turned, Mux(block.is_first, first, 0)))
        is_last = named(m, "at_last_chunk", chunk == Mux(block.is_last, last, p.chunks - 1))
        last_head = named(m, "at_last_kv_head", ~task.whole | (kv_head == p.kv_heads - 1))
        asks = named(m, "asks", blocks.valid & ~skip & ~request.valid)
        m.d.comb += blocks.ready.eq(skip | ~request.valid & is_v & is_last & last_head)
        with m.If(asks):
            m.d.sync += is_v.eq(~is_v)
            with m.If(is_v):
                m.d.sync += [turned.eq(chunk + 1), has_turned.eq(~is_last)]
                with m.If(is_last):
                    m.d.sync += kv_head.eq(Mux(last_head, 0, kv_head + 1))

        head = Mux(task.whole, kv_head, task.kv_head)
        within = {"chunk": chunk, "is_v": is_v, "kv_head": head, "segment": block.segment}
        address = packed(m, "address", address_layout(p), task, **within)
        ends = {"is_first": block.is_first & ~has_turned, "is_last": block.is_last & is_last}
        with m.If(~request.valid):
            m.d.sync += fill(request.payload, address=address, home=block.home, **ends)
        m.d.sync += request.valid.eq(asks | request.valid & ~request.ready)
