"""What one of a router's input queues should hold, and how that relates to its RAM."""

from typing import Any

from amaranth import Array, Cat, Mux, Signal, Value
from amaranth.lib import data

from kvloom.sim.proofs.monitor import Monitor, implies
from kvloom.sim.proofs.routing import PORTS
from kvloom.spec.fields import bits_for

_ENTRY = data.StructLayout({"route": len(PORTS), "tail": 1, "watched": 1})


class Queue:
    """A list of flits, oldest first. In place of a flit's bits, an entry says whether they equal
    the watched flit's.

    Attributes:
        needs: The outputs that the head has not yet left by; none if the list is empty.
        served: The outputs that take the head now.
    """

    def __init__(self, monitor: Monitor, depth: int, push: Value, entry: Value, served: Value):
        m = monitor.m
        self.push, self.served = push, monitor.wire(served)
        self.count, self.done = Signal(range(depth + 1)), Signal(len(PORTS))
        self.entries: list[Any] = [Signal(_ENTRY) for _ in range(depth)]
        self.head = self.entries[0]
        self.needs = monitor.wire(Mux(self.count != 0, self.head.route & ~self.done, 0))
        self.pop = monitor.wire((self.count != 0) & (self.needs & ~self.served == 0))
        staying = monitor.wire(self.count - self.pop)
        m.d.sync += self.count.eq(staying + push)
        m.d.sync += self.done.eq(Mux(self.pop, 0, self.done | self.served))
        for place, this in enumerate(self.entries):
            behind = self.entries[min(place + 1, depth - 1)]
            m.d.sync += this.eq(Mux(staying == place, entry, Mux(self.pop, behind, this)))

    def relate(self, monitor: Monitor, buffer: str, vn: int, watched: Value, legal: int) -> None:
        """Lemmas: the RTL's pointers, head register and RAMs hold this very list."""
        depth, count = len(self.entries), self.count
        first, end = (monitor.net(f"{buffer}.vn{vn}_{name}") for name in ("first", "end"))
        head = monitor.net(f"{buffer}.heads_{vn}")
        monitor.lemma(
            count <= depth,
            monitor.net(f"{buffer}.counts_{vn}") == count,
            end == (first + count)[: len(end)],
            head[: len(PORTS)] == self.needs,
            Mux(count != 0, self.needs.any() & (head[-1] == self.head.tail), self.done == 0),
        )
        routes = Array(monitor.words(f"{buffer}.vn{vn}_routes"))
        for place, entry in enumerate(self.entries):
            sound = entry.route.any() & (entry.route & ~legal == 0)
            stored = routes[(first + place)[: len(first)]] == Cat(entry.route, entry.tail)
            monitor.lemma(implies(count > place, sound & stored))

        places = 1 << bits_for(depth)
        marks = Cat(entry.watched & (count > place) for place, entry in enumerate(self.entries))
        for address, word in enumerate(monitor.words(f"{buffer}.flits")[vn * places :][:places]):
            place = (address - first)[: len(first)]
            monitor.lemma(implies(marks.bit_select(place, 1), word == watched))
