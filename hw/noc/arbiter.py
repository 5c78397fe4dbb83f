"""One output port's share of the router's allocation."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.logic import named
from kvloom.spec.noc import VNS


def _first_in_turn(requests: Value, after_last: Value) -> Value:
    """Who is ahead of whom follows from registers alone, so late requests pass little logic."""
    inputs = range(len(requests))

    def ahead(i: int, j: int) -> Value:
        return after_last[i] | ~after_last[j] if i < j else after_last[i] & ~after_last[j]

    rivals = (Cat(requests[i] & ahead(i, j) for i in inputs if i != j) for j in inputs)
    return requests & ~Cat(rival.any() for rival in rivals)


class Arbiter(wiring.Component):
    """Round-robin between the virtual networks and, within each, between the inputs.

    Each network has its own pointer: with a shared one, the other network's grants could keep
    moving it past an input that waits for credits. A packet of several flits locks its network
    until its tail has passed.

    Ports:
        allowed: For each network, the inputs that no lock shuts out. From a register.
        requests: For each network, the inputs that ask now.
        tails: For each network, the inputs whose flit ends a packet.
        grant, sends: The winning input and its network, each one-hot, in the same cycle.
    """

    allowed: Any
    requests: Any
    tails: Any
    grant: Signal
    sends: Signal

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        super().__init__(
            {
                "allowed": Out(inputs, init=(1 << inputs) - 1).array(VNS),
                "requests": In(inputs).array(VNS),
                "tails": In(inputs).array(VNS),
                "grant": Out(inputs),
                "sends": Out(VNS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        vn1_first = Signal()
        asked = [requests.any() for requests in self.requests]
        m.d.comb += self.sends.eq(_first_in_turn(Cat(asked), Cat(0, vn1_first)))
        with m.If(self.sends.any()):
            m.d.sync += vn1_first.eq(self.sends[0])

        winners = []
        for vn, requests in enumerate(self.requests):
            after_last = Signal(self.inputs, name=f"vn{vn}_after_last")
            winner = named(m, f"vn{vn}_winner", _first_in_turn(requests, after_last))
            winners.append(winner)
            with m.If(self.sends[vn]):
                m.d.sync += [
                    after_last.eq(Cat(0, (winner[:i].any() for i in range(1, self.inputs)))),
                    self.allowed[vn].eq(Mux((winner & self.tails[vn]).any(), -1, winner)),
                ]
        m.d.comb += self.grant.eq(Mux(self.sends[1], winners[1], winners[0]))
        return m
