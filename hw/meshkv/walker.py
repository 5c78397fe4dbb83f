"""Pad's prefetch stage: from a task to the chunks that it needs."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import fires, handshake, layout
from kvloom.hw.logic import named
from kvloom.hw.meshkv.streams import block_of
from kvloom.hw.meshkv.takv import Takv, swap_signature
from kvloom.spec.accelerator import TASK_WORDS, AcceleratorParams
from kvloom.spec.fields import bits_for

TASK = layout(TASK_WORDS[0] + TASK_WORDS[1])


class Walker(wiring.Component):
    """For each segment: the K chunks, then the V chunks, each once for every context.

    Ports:
        begin: Start on ``task``, whose first word is already there and which then holds still.
        request: A chunk, its home and the context that wants it. Skipping a block takes a cycle.
        walking: Some request has yet to be made.
    """

    tile: Signal
    commit: Any
    task: Any
    begin: Signal
    request: Any
    walking: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        tile, address = bits_for(params.mesh.nodes), layout(params.address_fields)
        request = handshake(address=address, home=tile, context=bits_for(params.contexts))
        super().__init__(
            {
                "tile": In(tile),
                "commit": In(swap_signature(params)),
                "task": In(TASK),
                "begin": In(1),
                "request": Out(request),
                "walking": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, p, task, address = Module(), self.params, self.task, self.request.address
        m.submodules.takv = takv = Takv(p, p.swaps)
        wiring.connect(m, wiring.flipped(self.commit), takv.commit)
        segment, kv_head, is_v, step = (
            Signal.like(address[field], name=field)
            for field in ("segment", "kv_head", "is_v", "chunk")
        )
        context = self.request.context
        first, last, start = (
            value[: len(segment)] for value in (task.first_segment, task.last_segment, task.start)
        )
        skip = named(m, "skip", task.local & (takv.home != self.tile))
        m.d.comb += [
            address.chunk.eq(step + Mux(segment == first, task.first_chunk, 0)),
            address.is_v.eq(is_v),
            address.kv_head.eq(Mux(task.whole, kv_head, task.kv_head)),
            address.segment.eq(segment),
            address.layer.eq(task.layer),
            address.owner.eq(task.owner),
            takv.block.eq(block_of(address)),
            self.request.home.eq(takv.home),
            self.request.valid.eq(self.walking & ~skip),
        ]

        # An odometer: each wheel turns when all the faster ones are at their ends.
        wheels = (
            (context, context == task.last_context),
            (step, address.chunk == Mux(segment == last, task.last_chunk, p.chunks - 1)),
            (is_v, is_v),
            (kv_head, ~task.whole | (kv_head == p.kv_heads - 1)),
        )
        turns = fires(self.request)
        for wheel, at_end in wheels:
            with m.If(turns):
                m.d.sync += wheel.eq(Mux(at_end, 0, wheel + 1))
            turns = turns & at_end
        following = named(m, "next_segment", Mux(segment == last, first, (segment + 1)[:-1]))
        with m.If(self.begin):
            m.d.sync += Cat(self.walking, segment).eq(Cat(1, start))
        with m.Elif(turns | self.walking & skip):
            m.d.sync += [segment.eq(following), self.walking.eq(following != start)]
        return m
