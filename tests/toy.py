"""A small design with one of everything that the harness handles."""

import random

from amaranth import Assert, Module, Signal
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from kvloom.flows.designs.design import Design
from kvloom.hw.hierarchy import Shared
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.params import Params, param


class ToyParams(Params):
    width: int = param(100, "Payload width.", unit="bits", ge=9)


def link(width):
    payload = data.StructLayout({"tag": 8, "body": width - 8})
    return wiring.Signature({"valid": Out(1), "payload": Out(payload)})


class Stage(wiring.Component):
    """Adds one, a cycle later."""

    def __init__(self, width):
        super().__init__({"i": In(link(width)), "o": Out(link(width))})

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.o.valid.eq(self.i.valid)
        with m.If(self.i.valid):
            m.d.sync += self.o.payload.eq(self.i.payload.as_value() + 1)
            m.d.sync += Assert(self.i.payload.tag != 255, "tag 255 is reserved")
        return m


class Toy(wiring.Component):
    """Two stages in a row, and a memory that recalls the tag of four payloads ago."""

    def __init__(self, params):
        self.width = width = params.width
        super().__init__({"i": In(link(width)), "o": Out(link(width)), "old": Out(8), "n": Out(2)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.first = first = Shared("stage", Stage(self.width))
        m.submodules.second = second = Shared("stage", Stage(self.width))
        wiring.connect(m, wiring.flipped(self.i), first.block.i)
        wiring.connect(m, first.block.o, second.block.i)
        wiring.connect(m, second.block.o, wiring.flipped(self.o))

        m.submodules.tags = tags = memory.Memory(shape=8, depth=4, init=[])
        read, write = tags.read_port(), tags.write_port()
        count = Signal(2)
        m.d.sync += count.eq(count + self.i.valid)
        m.d.comb += [read.addr.eq(count), write.addr.eq(count), self.old.eq(read.data)]
        m.d.comb += [write.en.eq(self.i.valid), write.data.eq(self.i.payload.tag)]
        with m.If(count != 3):
            m.d.comb += self.n.eq(count + 1)
        return m


class ToyBench(Bench):
    def __init__(self, params, seed):
        self.width, self.random = params.width, random.Random(seed)
        fields = (("tag", 8), ("body", self.width - 8))
        self.inputs = Frame([Wire("i_valid"), Wire("i_payload", self.width)])
        self.outputs = Frame(
            [
                Wire("o_valid"),
                Wire("o_payload", self.width, "o_valid", where="the way out", fields=fields),
                Wire("old", 8),
                Wire("n", 2),
                Wire("first.o_valid", probe=True),
            ]
        )
        self.tags, self.count, self.offering = [0] * 4, 0, True

    def reset(self):
        self.old = self.tags[self.count]  # Neither a memory nor its read port is reset.
        self.first = self.second = None
        self.count = self.sent = self.received = 0

    def payload(self):
        return self.random.getrandbits(self.width - 8) << 8 | self.random.randrange(200)

    def step(self):
        valid, payload = self.offering and self.random.random() < 0.7, self.payload()
        self.inputs["i_valid"], self.inputs["i_payload"] = valid, payload
        self.outputs["o_valid"] = self.second is not None
        self.outputs["o_payload"] = self.second or 0
        self.outputs["first.o_valid"] = self.first is not None
        self.outputs["old"], self.outputs["n"] = self.old, (self.count + 1) % 4

        self.received += self.second is not None
        self.progress = self.received
        self.second = None if self.first is None else self.first + 1
        self.first = payload + 1 if valid else None
        self.old = self.tags[self.count]
        if valid:
            self.tags[self.count] = payload & 255
            self.count, self.sent = (self.count + 1) % 4, self.sent + 1

    def drain(self):
        self.offering = False

    @property
    def idle(self):
        return self.sent == self.received

    def finish(self):
        if not self.received:
            raise BenchError("nothing got through")
        return {"payloads": self.received}


TOY = Design("toy", "Two stages and a memory", ToyParams, Toy, ToyBench, cycles=300)
