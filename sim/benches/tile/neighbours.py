"""The four links and the command port of one tile, with the traffic that only passes through."""

import random
from collections import deque
from collections.abc import Iterator

from kvloom.sim.bench import BenchError
from kvloom.sim.benches.packets import (
    Flit,
    PacketSource,
    Scoreboard,
    Weather,
    beyond_ports,
    members,
)
from kvloom.sim.benches.tags import Tags
from kvloom.sim.frame import Frame
from kvloom.spec.fabric import KIND_BITS, PART
from kvloom.spec.noc import LOCAL, PORT_NAMES, TURNS, VNS, MeshParams, neighbour

Lane = tuple[int, int]
"""A port and a network. What is sent on one lane arrives in order."""
_TRAFFIC_CHANCES = (0.05, 0.3, 1)
_SINK_CHANCES = (0, 0.3, 0.8, 1, 1)
_STORMS, _STORM_SPELL = (0, 0, 0, 1), 300
"""Between storms the links are free, or few tasks would finish."""


class _PartTags(Tags):
    """A tile ignores parts, so they can be any flit at all."""

    def draw(self) -> int:
        return super().draw() >> KIND_BITS << KIND_BITS | PART


class Neighbours:
    """``LOCAL`` stands for the port ``command`` going in, and for ``arrival`` coming out."""

    def __init__(self, params: MeshParams, rng: random.Random, node: int) -> None:
        self.params, self.rng, self.node = params, rng, node
        self.ports = [n for n in range(len(TURNS)) if neighbour(params.mesh, node, n) is not None]
        self.beyond = beyond_ports(params.mesh, node)
        self.ahead = [sum(self.beyond[way] for way in ways) for ways in TURNS]
        self.sources = {
            port: PacketSource(params, rng, list(members(self.ahead[port])), _PartTags(params, rng))
            for port in self.ports
        }
        lanes = [(port, vn) for port in self.ports for vn in range(VNS)]
        self.queues = {lane: deque[Flit]() for lane in lanes}
        self.credits, self.owed = dict.fromkeys(lanes, params.depth), dict.fromkeys(lanes, 0)
        self.traffic = {port: Weather(rng, _TRAFFIC_CHANCES) for port in self.ports}
        self.sinks = {lane: Weather(rng, _SINK_CHANCES) for lane in lanes}
        self.storm = Weather(rng, _STORMS, _STORM_SPELL)
        self.board, self.command = Scoreboard(), None

    def lane(self, vn: int | None = None) -> Lane:
        return self.rng.choice(self.ports), self.rng.randrange(VNS) if vn is None else vn

    def send(self, lane: Lane, tag: int, payload: int) -> None:
        """A single flit for the tile."""
        self.queues[lane].append(Flit(payload, tag, 1 << self.node, lane[1], tail=1, dedup=0))

    @property
    def idle(self) -> bool:
        return not (self.board.waiting or any(self.queues.values()) or any(self.owed.values()))

    def drive(self, inputs: Frame, start_more: bool) -> None:
        for side in PORT_NAMES[1:]:
            inputs[f"{side}_in_valid"] = inputs[f"{side}_out_credit"] = 0
        is_calm = not self.storm
        for port in self.ports:
            if start_more and not is_calm and self.traffic[port]:
                self._add_traffic(port, self.rng.randrange(VNS))
            flit = self._offer(port)
            name = "command" if port == LOCAL else f"{PORT_NAMES[port]}_in"
            inputs[f"{name}_valid"] = flit is not None
            if flit:
                inputs[f"{name}_flit"] = flit.bits(self.params)
            if port == LOCAL:
                self.command = flit
                continue
            if flit:
                self.credits[port, flit.vn] -= 1
                self.queues[port, flit.vn].popleft()
            owing = [vn for vn in range(VNS) if self.owed[port, vn]]
            freed = [vn for vn in owing if is_calm or self.sinks[port, vn]]
            inputs[f"{PORT_NAMES[port]}_out_credit"] = sum(1 << vn for vn in freed)
            for vn in freed:
                self.owed[port, vn] -= 1

    def _add_traffic(self, port: int, vn: int) -> None:
        if not self.queues[port, vn]:
            # The tile's own flits could break into a command of several flits.
            for flit in self.sources[port].packet(vn, worm_chance=0.25 * (port != LOCAL)):
                self.board.sent(port, flit, flit.dests, may_repeat=port == LOCAL)
                self.queues[port, vn].append(flit)

    def _offer(self, port: int) -> Flit | None:
        heads = [
            queue[0]
            for vn in range(VNS)
            if (queue := self.queues[port, vn]) and self.credits[port, vn]
        ]
        return self.rng.choice(heads) if heads else None

    def observe(self, outputs: Frame) -> Iterator[tuple[int, Flit]]:
        """Each flit that leaves and is not passing traffic, once for each tile that it is for."""
        if self.command and outputs["command_ready"]:
            self.queues[LOCAL, self.command.vn].popleft()
        for port in self.ports:
            name = "arrival" if port == LOCAL else f"{PORT_NAMES[port]}_out"
            if port != LOCAL:
                for vn in members(outputs[f"{PORT_NAMES[port]}_in_credit"]):
                    self.credits[port, vn] += 1
            if outputs[f"{name}_valid"]:
                yield from self._receive(port, Flit.of(self.params, outputs[f"{name}_flit"]))

    def _receive(self, port: int, flit: Flit) -> Iterator[tuple[int, Flit]]:
        self.owed[port, flit.vn] += port != LOCAL
        if self.owed[port, flit.vn] > self.params.depth:
            raise BenchError(f"the {PORT_NAMES[port]} output sent a flit without a credit")
        self.board.left_by(port, flit)
        for dest in members(flit.dests & self.beyond[port]):
            if flit.payload in self.board.source_of:
                self.board.received(dest, flit)
            else:
                yield dest, flit
