"""Who gets the router's outputs: packets stay whole, and nobody starves."""

from collections.abc import Mapping

from amaranth import Cat, Const, Mux, Signal, Value

from kvloom.sim.proofs.monitor import Monitor, any_of, implies
from kvloom.sim.proofs.queue import Queue
from kvloom.sim.proofs.routing import PORTS, is_xy_turn
from kvloom.spec.noc import LOCAL, PORT_NAMES, VNS

_FEEDERS = tuple(tuple(port for port in PORTS if is_xy_turn(port, output)) for output in PORTS)


class Allocation:
    """Describe every ``output``, then every ``input``. ``queues`` is by input and network."""

    def __init__(self, monitor: Monitor, queues: Mapping[tuple[int, int], Queue]) -> None:
        self.monitor, self.queues = monitor, queues
        # By input, network and output.
        self._open: dict[tuple[int, int, int], Value] = {}
        self._rank: dict[tuple[int, int, int], Value] = {}
        self._shut_out: list[Value] = []
        self._beaten: list[Value] = []
        self._rivals: list[Value] = []
        self.packets = monitor.claim(
            "whole-packets", "Two packets never interleave on one output and virtual network."
        )
        self.fairness = monitor.claim(
            "fairness",
            "An input's two queues take turns. The one whose turn it is wins an output that has "
            "n inputs within 2n of the cycles in which that output has a credit and is not locked.",
        )

    def output(self, output: int, room: Value) -> None:
        monitor, feeders = self.monitor, _FEEDERS[output]
        arbiter, everyone = f"{PORT_NAMES[output]}_arbiter", (1 << len(feeders)) - 1
        for vn in range(VNS):
            queues = [self.queues[port, vn] for port in feeders]
            winner = monitor.wire(Cat(queue.served[output] for queue in queues))
            holder = Signal(len(feeders))
            with monitor.m.If(winner.any()):
                monitor.m.d.sync += holder.eq(winner & ~Cat(queue.head.tail for queue in queues))
            allowed = monitor.wire(Mux(holder.any(), holder, everyone))
            self.packets.holds(winner & ~allowed == 0)

            ahead = monitor.net(f"{arbiter}.vn{vn}_after_last")
            after = [ahead == everyone & -2 << last for last in range(len(feeders))]
            monitor.lemma(
                monitor.net(f"{arbiter}.vn{vn}_allowed") == allowed,
                monitor.net(f"{arbiter}.open_{vn}")
                == Mux(room[vn] | (output == LOCAL), allowed, 0),
                any_of(after) & (holder & ~Cat(after) == 0),
            )
            other_network_first = monitor.net(f"{arbiter}.vn1_first") != vn
            for place, port in enumerate(feeders):
                before = sum(
                    (
                        ahead[rival] | ~ahead[place]
                        if rival < place
                        else ahead[rival] & ~ahead[place]
                    )
                    for rival in range(len(feeders))
                    if rival != place
                )
                # The most cycles that it can yet lose: the other network may go between rivals.
                self._rank[port, vn, output] = 2 * before + (other_network_first | ~allowed[place])
                self._open[port, vn, output] = room[vn] & allowed[place]
                self._shut_out.append(queues[place].needs[output] & room[vn] & ~allowed[place])

    def input(self, port: int) -> None:
        monitor, m = self.monitor, self.monitor.m
        queues = [self.queues[port, vn] for vn in range(VNS)]
        possible = [
            monitor.wire(queue.needs & Cat(self._open.get((port, vn, o), Const(0)) for o in PORTS))
            for vn, queue in enumerate(queues)
        ]
        turn = Signal()
        with m.If(any_of(queue.served for queue in queues)):
            m.d.sync += turn.eq(queues[0].served.any())
        monitor.lemma(monitor.net(f"{PORT_NAMES[port]}_vn1_first") == turn)
        self._rivals.append(possible[0].any() & possible[1].any() & turn)

        for vn, queue in enumerate(queues):
            asking = monitor.wire((turn == vn) | ~possible[1 - vn].any())
            self.fairness.holds(implies(queue.served, asking))
            for output in (output for output in PORTS if is_xy_turn(port, output)):
                limit = 2 * len(_FEEDERS[output])
                losses = Signal(range(limit + 1))
                with m.If(possible[vn][output]):
                    m.d.sync += losses.eq(Mux(asking & ~queue.served[output], losses + 1, 0))
                self.fairness.holds(losses < limit)
                monitor.lemma(
                    losses + self._rank[port, vn, output] < limit,
                    implies(losses, queue.needs[output]),
                )
                self._beaten.append(losses == 2)

    def cover(self) -> None:
        self.packets.cover(any_of(self._shut_out))
        self.fairness.cover(any_of(self._beaten), any_of(self._rivals))
