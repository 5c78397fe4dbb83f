"""One output port's share of the router's allocation."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.logic import lowest, named
from kvloom.spec.noc import VNS


class Arbiter(wiring.Component):
    """Round-robin between the virtual networks and, within each, between the inputs.

    Each network has its own pointer: with a shared one, the other network's grants could keep
    moving it past an input that waits for credits. A packet of several flits locks its network
    until its tail has passed.

    Ports:
        allowed: For each network, the inputs that no lock shuts out. From a register.
        requests: For each network, the inputs that ask now.
        tails: For each network, the inputs whose flit ends a packet.
        grant, vn: The winning input, one-hot, and its network, in the same cycle.
    """

    allowed: Any
    requests: Any
    tails: Any
    grant: Signal
    vn: Signal

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        super().__init__(
            {
                "allowed": Out(inputs, init=(1 << inputs) - 1).array(VNS),
                "requests": In(inputs).array(VNS),
                "tails": In(inputs).array(VNS),
                "grant": Out(inputs),
                "vn": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        vn1_first = Signal()
        asked = [requests.any() for requests in self.requests]
        m.d.comb += self.vn.eq(asked[1] & (vn1_first | ~asked[0]))
        with m.If(asked[0] | asked[1]):
            m.d.sync += vn1_first.eq(~self.vn)

        winners = []
        for vn, requests in enumerate(self.requests):
            after_last = Signal(self.inputs, name=f"vn{vn}_after_last")
            ahead = named(m, f"vn{vn}_ahead", requests & after_last)
            winner = named(m, f"vn{vn}_winner", Mux(ahead.any(), lowest(ahead), lowest(requests)))
            winners.append(winner)
            with m.If(asked[vn] & (self.vn == vn)):
                m.d.sync += [
                    after_last.eq(Cat(0, (winner[:i].any() for i in range(1, self.inputs)))),
                    self.allowed[vn].eq(Mux((winner & self.tails[vn]).any(), -1, winner)),
                ]
        m.d.comb += self.grant.eq(Mux(self.vn, winners[1], winners[0]))
        return m
