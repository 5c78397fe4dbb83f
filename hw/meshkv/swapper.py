"""TaKV's occupancy swap: the sampling, the comparison and the commit."""

from typing import Protocol

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Interface, Strobe
from kvloom.hw.logic import choose, following, named
from kvloom.hw.meshkv.takv import swap_signature
from kvloom.spec.accelerator import LOAD_BITS, SAMPLE_CYCLES, AcceleratorParams


class SwapPorts(Interface, Protocol):
    propose: Strobe
    accepted: Signal
    commit: Signal


def swap_ports(params: AcceleratorParams) -> dict[str, wiring.Member]:
    return {"propose": In(swap_signature(params)), "accepted": Out(1), "commit": In(1)}


class Swapper(wiring.Component):
    """Judges a swap by how full each router's outgoing links have been since the last proposal.

    Counters cannot tell which block causes a load, so the host names the two blocks.

    Ports:
        occupancy: From each router's credit counters.
        propose, accepted: From the next cycle on, whether tile a was the busier and the table has
            room. The counters start again.
        commit, table: Writes an accepted swap to every tile's table, all in this cycle.
    """

    occupancy: list[Signal]
    propose: Strobe
    accepted: Signal
    commit: Signal
    table: Strobe

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        occupancy = In(range(4 * params.depth + 1)).array(params.mesh.nodes)
        table = Out(swap_signature(params))
        super().__init__(swap_ports(params) | {"occupancy": occupancy, "table": table})

    def elaborate(self, platform: object) -> Module:
        m, propose = Module(), self.propose
        timer = Signal(range(SAMPLE_CYCLES))
        used = Signal(range(self.params.swaps + 1))
        loads = [Signal(LOAD_BITS, name=f"load{i}") for i in range(len(self.occupancy))]
        m.d.sync += timer.eq(following(timer, SAMPLE_CYCLES))
        load_a, load_b = (Signal(LOAD_BITS, name=f"load_{side}") for side in "ab")
        judged = Signal()
        m.d.comb += self.accepted.eq(judged & (load_a > load_b))
        m.d.comb += self.table.valid.eq(self.commit & self.accepted)
        with m.If(self.table.valid):
            m.d.sync += [judged.eq(0), used.eq(used + 1)]
        with m.Elif(propose.valid):
            m.d.sync += [
                judged.eq(used < self.params.swaps),
                load_a.eq(choose(propose.payload.tile_a, loads)),
                load_b.eq(choose(propose.payload.tile_b, loads)),
                self.table.payload.eq(propose.payload),
            ]
        samples = named(m, "samples", (timer == 0) & ~propose.valid)
        for node, (load, occupancy) in enumerate(zip(loads, self.occupancy, strict=True)):
            sample = Signal(len(occupancy), name=f"sample{node}")
            m.d.sync += sample.eq(Mux(samples, occupancy, 0))
            m.d.sync += load.eq(Mux(propose.valid, 0, load + sample))
        return m
