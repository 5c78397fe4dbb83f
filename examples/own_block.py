"""Add your own block: a component, its golden twin and a bench make a design.

Every hardware command then takes it by name:

    kvloom cosim examples/own_block.py:PACKET_SUM --set width=24
    kvloom regress examples/own_block.py:PACKET_SUM
    kvloom synth examples/own_block.py:PACKET_SUM --target ecp5
    kvloom mutate examples/own_block.py:PACKET_SUM

usage: python examples/own_block.py
"""

import random
from collections import deque

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom import BenchError, Design, Frame, Params, PortBench, Wire, cosim, param


class SumParams(Params):
    width: int = param(16, "size of a word and of a sum", unit="bits", ge=1, le=64)


class PacketSum(wiring.Component):
    """Adds up the words of each packet, and wraps round.

    Latency: the sum is offered in the cycle after the last word is taken.

    Ports:
        words: A stream. `last` is high with the last word of a packet.
        sums: A stream. No word is taken while a sum waits.
    """

    def __init__(self, params: SumParams) -> None:
        self.width = params.width
        channel = stream.Signature(params.width)
        super().__init__({"words": In(channel), "last": In(1), "sums": Out(channel)})

    def elaborate(self, platform):
        m = Module()
        total = Signal(self.width)
        m.d.comb += [self.words.ready.eq(~self.sums.valid), self.sums.payload.eq(total)]
        with m.If(self.words.valid & self.words.ready):
            m.d.sync += [total.eq(total + self.words.payload), self.sums.valid.eq(self.last)]
        with m.If(self.sums.valid & self.sums.ready):
            m.d.sync += [total.eq(0), self.sums.valid.eq(0)]
        return m


class PacketSumTwin:
    """The same contract in plain Python, written without looking at the component."""

    def __init__(self, params: SumParams) -> None:
        self.modulus, self.total, self.full = 1 << params.width, 0, False

    def step(self, inputs: Frame, outputs: Frame) -> None:
        outputs["words_ready"], outputs["sums_valid"] = not self.full, self.full
        outputs["sums_payload"] = self.total
        if self.full and inputs["sums_ready"]:
            self.total, self.full = 0, False
        elif not self.full and inputs["words_valid"]:
            self.total = (self.total + inputs["words_payload"]) % self.modulus
            self.full = bool(inputs["last"])


class PacketSumBench(PortBench):
    """Random packets under random back-pressure. Each sum is also checked against `sum`."""

    reset_states = ("a sum waits",)
    drives_reset = True

    def __init__(self, params: SumParams, seed: int) -> None:
        self.params, self.rng = params, random.Random(seed)
        word = Wire("words_payload", params.width)
        total = Wire("sums_payload", params.width, valid="sums_valid")
        self.inputs = Frame([Wire("words_valid"), word, Wire("last"), Wire("sums_ready")])
        self.outputs = Frame([Wire("words_ready"), Wire("sums_valid"), total])
        self.offering = True
        self.aim_for({"a sum wraps round": 10, "a word waits for a sum to go": 10})

    def reset(self) -> None:
        self.twin = PacketSumTwin(self.params)
        self.packet: deque[int] = deque()
        self.awaited: deque[int] = deque()
        self.holding = False

    def drive(self) -> None:
        rng, width = self.rng, self.params.width
        if self.offering and not self.packet:
            self.packet += (rng.getrandbits(width) for _ in range(rng.randint(1, 5)))
            self.awaited.append(sum(self.packet) % (1 << width))
            self.cover("a sum wraps round", sum(self.packet) >> width > 0)
        # A stream holds its offer until it is taken.
        self.holding = self.holding or (bool(self.packet) and rng.random() < 0.7)
        self.inputs["words_valid"], self.inputs["sums_ready"] = self.holding, rng.random() < 0.6
        self.inputs["words_payload"] = self.packet[0] if self.holding else rng.getrandbits(width)
        self.inputs["last"] = len(self.packet) == 1

    def predict(self) -> None:
        self.twin.step(self.inputs, self.outputs)

    def current_states(self) -> list[str]:
        return ["a sum waits"] if self.twin.full else []

    def observe(self) -> None:
        self.cover("a word waits for a sum to go", self.holding and not self.outputs["words_ready"])
        if self.holding and self.outputs["words_ready"]:
            self.holding = False
            self.packet.popleft()
        if self.outputs["sums_valid"] and self.inputs["sums_ready"]:
            if not self.awaited or self.outputs["sums_payload"] != self.awaited.popleft():
                raise BenchError(f"{self.outputs['sums_payload']} is not the next packet's sum")
            self.progress += 1

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return not self.awaited

    def finish(self) -> dict[str, int]:
        return {"packets": self.progress}


PACKET_SUM = Design("packet-sum", "adds up each packet", SumParams, PacketSum, PacketSumBench)

if __name__ == "__main__":
    result = cosim(PACKET_SUM, {"width": 24}, simulator="icarus")
    print(f"match: {result.match}, on {result.cycles} cycles and {result.counters['packets']} sums")
