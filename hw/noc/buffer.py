"""One input port of the router."""

from amaranth import Assert, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kvloom.hw.layouts import packed
from kvloom.hw.logic import count_up_or_down, named
from kvloom.hw.noc.link import flit_layout
from kvloom.spec.fields import bits_for
from kvloom.spec.noc import PORT_NAMES, VNS, MeshParams

HEAD = data.StructLayout({"outputs": len(PORT_NAMES), "tail": 1})


class InputBuffer(wiring.Component):
    """A queue for each virtual network, both in one LUT RAM with one read port.

    Latency: a flit written in one cycle can be at the head, and leave, in the next.

    Ports:
        write, flit, route: An arriving flit and the outputs that it needs.
        drop: Only with `dedup`: that flit is a duplicate, and joins no queue. This is known late in
            the cycle, so the flit is still written, to a place that stays free.
        heads: For each queue, the outputs that its first flit still needs (none if it is empty).
        counts: The flits in each queue.
        vn, front: The queue being read, and its first flit.
        served: For each queue, the outputs that take its head now. It leaves once all have had it.
        freed: The queues that lose a flit in this cycle.
    """

    write: Signal
    flit: data.View
    route: Signal
    drop: Signal
    heads: list[data.View]
    counts: list[Signal]
    vn: Signal
    front: data.View
    served: list[Signal]
    freed: Signal

    def __init__(self, params: MeshParams) -> None:
        self.depth, self.drops = params.depth, params.dedup
        flit = flit_layout(params)
        super().__init__(
            {
                "write": In(1),
                "flit": In(flit),
                "route": In(len(PORT_NAMES)),
                **({"drop": In(1)} if self.drops else {}),
                "heads": Out(HEAD).array(VNS),
                "counts": Out(range(params.depth + 1)).array(VNS),
                "vn": In(1),
                "front": Out(flit),
                "served": In(len(PORT_NAMES)).array(VNS),
                "freed": Out(VNS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pointer_bits = bits_for(self.depth)
        firsts, ends = (
            [Signal(pointer_bits, name=f"vn{vn}_{name}") for vn in range(VNS)]
            for name in ("first", "end")
        )
        m.submodules.flits = flits = Memory(
            shape=len(self.flit.as_value()), depth=VNS << pointer_bits, init=[]
        )
        write, read = flits.write_port(), flits.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(self.write),
            write.addr.eq(Cat(Mux(self.flit.vn, ends[1], ends[0]), self.flit.vn)),
            write.data.eq(self.flit),
            read.addr.eq(Cat(Mux(self.vn, firsts[1], firsts[0]), self.vn)),
            self.front.eq(read.data),
        ]
        arriving = packed(m, "arriving", HEAD, outputs=self.route, tail=self.flit.tail)
        for vn in range(VNS):
            self._queue(m, vn, arriving, firsts[vn], ends[vn])
        return m

    def _queue(self, m: Module, vn: int, arriving: data.View, first: Signal, end: Signal) -> None:
        """Routes wait in a small RAM of their own, and the head's in a register, so that
        arbitration starts from flip-flops."""
        head, count = self.heads[vn], self.counts[vn]
        arrives = self.write & (self.flit.vn == vn)
        push = named(m, f"vn{vn}_push", arrives & ~self.drop if self.drops else arrives)
        left = named(m, f"vn{vn}_left", head.outputs & ~self.served[vn])
        done = named(m, f"vn{vn}_head_done", left == 0)
        pop = named(m, f"vn{vn}_pop", (count != 0) & done)
        m.d.comb += self.freed[vn].eq(pop)

        routes = Memory(shape=HEAD.size, depth=1 << len(end), init=[])
        m.submodules[f"vn{vn}_routes"] = routes
        write, second = routes.write_port(), routes.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(arrives if self.drops else push),
            write.addr.eq(end),
            write.data.eq(arriving),
        ]
        after_first = named(m, f"vn{vn}_second", (first + 1)[:-1])
        m.d.comb += second.addr.eq(after_first)

        successor = named(
            m, f"vn{vn}_successor", Mux(count > 1, second.data, Mux(push, arriving, 0))
        )
        remainder = packed(m, f"vn{vn}_remainder", HEAD, head, outputs=left)
        m.d.sync += head.eq(Mux(done, successor, remainder))
        count_up_or_down(m, count, push, pop)
        with m.If(pop):
            m.d.sync += first.eq(after_first)
        with m.If(push):
            m.d.sync += end.eq(end + 1)
            m.d.sync += Assert(count < self.depth, "a flit arrived without a credit")
            m.d.sync += Assert(self.route != 0, "a flit arrived with nowhere to go")
