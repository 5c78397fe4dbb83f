"""The bench of ``router``: it plays the neighbours and the tile, at one place after another."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress

import numpy as np

from kvloom.model.noc.mesh import is_empty, new_network
from kvloom.model.noc.router import askers, holds_flits, occupancy
from kvloom.model.noc.wires import BACK, FLIT, VALID, drive_links, step_tiles
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.links import LinkProbes, port_wires, rows
from kvloom.sim.benches.mesh import SINK_CHANCES
from kvloom.sim.benches.packets import (
    Flit,
    PacketSource,
    Scoreboard,
    Weather,
    beyond_ports,
    members,
)
from kvloom.sim.benches.tags import Tags
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.errors import InputError
from kvloom.spec.fields import bits_for
from kvloom.spec.noc import (
    LOCAL,
    PORT_NAMES,
    TURNS,
    VNS,
    MeshParams,
    neighbour,
)

PORTS = range(len(PORT_NAMES))
STAY_CYCLES = 300
INCOMING = ("inject", *(f"{side}_in" for side in PORT_NAMES[1:]))
OUTGOING = ("eject", *(f"{side}_out" for side in PORT_NAMES[1:]))


class RouterBench(Bench):
    """The twin is one router of a golden mesh whose links the bench has taken over."""

    drives_reset, reset_count = True, 40
    reset_states = (
        "flits are queued",
        "a worm holds an output",
        "credits are out",
        "a flit is staged",
    )

    def __init__(self, params: MeshParams, seed: int) -> None:
        self.params, self.rng = params, random.Random(seed)
        driven, shown = [], []
        for port, into, out_of in zip(PORTS, INCOMING, OUTGOING, strict=True):
            back, where = "credit" if port else "ready", f"{PORT_NAMES[port]} port"
            driven += port_wires(params.flit_fields, into, f"{out_of}_{back}", where)
            shown += port_wires(params.flit_fields, out_of, f"{into}_{back}", where)
        place = [Wire("x", bits_for(params.mesh.width)), Wire("y", bits_for(params.mesh.height))]
        status = [
            Wire("occupancy", bits_for(4 * params.depth + 1)),
            Wire("dropped"),
            Wire("filtered"),
        ]
        self.inputs, self.outputs = Frame(driven + place), Frame(shown + status)
        self.driven = rows(self.inputs, driven, len(PORTS))
        self.shown = rows(self.outputs, shown, len(PORTS))

        self.links = LinkProbes(params, "router")
        self.links.attach(Frame(self.links.wires))
        self.tiles_driven = np.zeros((params.mesh.nodes, self.driven.shape[1]), np.int64)
        self.tiles_shown = np.zeros_like(self.tiles_driven)
        self.dropped = np.zeros(params.mesh.nodes, np.int64)
        self.counts: Counter[str] = Counter()
        self.offering = True
        self.aim_for(_goals(params))

    def reset(self) -> None:
        self.net, self.board = new_network(self.params), Scoreboard()
        self.credits = [[self.params.depth] * VNS for _ in PORTS]
        self.owed = [[0] * VNS for _ in PORTS]
        self.sinks = [[Weather(self.rng, SINK_CHANCES) for _ in range(VNS)] for _ in PORTS]
        self.tags = [Tags(self.params, self.rng) for _ in PORTS]
        self.node, (width, height) = 0, self.params.mesh
        self.tiles_driven[:] = 0
        inner = (self.rng.randrange(1, side - 1) if side > 2 else 0 for side in (width, height))
        self._move(next(inner) + width * next(inner))

    def _carry(self, node: int) -> None:
        """Take the empty router, arbiters and tag table included, to another place."""
        tables = self.net.dedups.tables
        self.net.routers[node], tables[node] = self.net.routers[self.node], tables[self.node]
        self.tiles_driven[:] = 0
        self.node = node

    def _move(self, node: int) -> None:
        mesh, self.stay = self.params.mesh, STAY_CYCLES
        self._carry(node)
        self.beyond = beyond_ports(mesh, node)
        self.ahead = [sum(self.beyond[way] for way in TURNS[port]) for port in PORTS]
        self.far = [neighbour(mesh, node, port) for port in PORTS]
        self.sources = [
            PacketSource(self.params, self.rng, [] if far is None else list(members(ahead)), tags)
            for far, ahead, tags in zip(self.far, self.ahead, self.tags, strict=True)
        ]

    def step(self) -> None:
        if self.stay <= 0 and self.offering and self.idle:
            self._move(self.rng.randrange(self.params.mesh.nodes))
        self.stay -= 1
        self.inputs["y"], self.inputs["x"] = divmod(self.node, self.params.mesh.width)
        offers = [self._drive(port) for port in PORTS]
        self._cover_queues()
        self.predict()
        for port, flit in enumerate(offers):
            back = int(self.shown[port, BACK])
            if flit and (port != LOCAL or back >> flit.vn & 1):
                self.sources[port].take(flit)
                self.board.sent(port, flit, flit.dests & self.ahead[port], port == LOCAL)
            for vn in range(VNS):
                self.credits[port][vn] += back >> vn & 1
            if self.shown[port, VALID]:
                self._receive(port, Flit.of(self.params, self.outputs[f"{OUTGOING[port]}_flit"]))
        self.counts.update(dropped=self.outputs["dropped"], filtered=self.outputs["filtered"])

    def _drive(self, port: int) -> Flit | None:
        flit = self.sources[port].offer(self.offering and self.stay > 0)
        back = [bool(sink) for sink in self.sinks[port]]
        if port != LOCAL:
            if flit and not self.credits[port][flit.vn]:
                flit = None
                self.counts["stalled_offers"] += 1
            if flit:
                self.credits[port][flit.vn] -= 1
            if flit and flit.dests.bit_count() > 1:  # Other branches' destinations ride along.
                behind = self.rng.getrandbits(self.params.mesh.nodes) & ~self.ahead[port]
                flit = flit._replace(dests=flit.dests | behind)
            for vn in range(VNS):
                back[vn] &= self.owed[port][vn] > 0
                self.owed[port][vn] -= back[vn]
        self.driven[port, :FLIT] = flit is not None, back[0] | back[1] << 1
        if flit:
            self.inputs[f"{INCOMING[port]}_flit"] = flit.bits(self.params)
        return flit

    def _cover_queues(self) -> None:
        router, port = self.net.routers[self.node], self.stay % len(PORTS)
        self.cover(f"inputs contend for the {PORT_NAMES[port]} output", askers(router, port) > 1)
        if port != LOCAL:
            self.cover(f"the {PORT_NAMES[port]} input is full", 0 in self.credits[port])
            self.cover(
                f"the {PORT_NAMES[port]} output has no credit", self.params.depth in self.owed[port]
            )
        else:
            table = self.net.dedups.tables[self.node]
            self.cover("the local input is full", 0 in router.room)
            self.cover("the tag table is full", table.young | table.old == (1 << table.entries) - 1)

    def current_states(self) -> Iterator[str]:
        router = self.net.routers[self.node]
        staged = self.inputs["inject_valid"]
        states = holds_flits(router), router.blocked.any(), any(map(any, self.owed)), staged
        return compress(self.reset_states, states)

    def predict(self) -> None:
        (width, height), x, y = self.params.mesh, self.inputs["x"], self.inputs["y"]
        if x + width * y != self.node:
            if x >= width or y >= height or not is_empty(self.net):
                raise InputError(
                    f"x and y must lie in {self.params.mesh}, and hold still while flits pass"
                )
            self._carry(x + width * y)
        net, node, links = self.net, self.node, self.links
        links.show(net)
        links.around(node, np.empty_like(self.shown[1:]), self.shown[1:])
        self.outputs["occupancy"] = occupancy(net.routers[node], self.params.depth)
        self.outputs["filtered"] = net.dedups.tables[node].filtered_at == net.state.now - 1
        drive_links(net, links.wiring, node, self.driven[1:])
        self.tiles_driven[node] = self.driven[LOCAL]
        step_tiles(net, links.wiring, self.tiles_driven, self.tiles_shown, self.dropped)
        self.shown[LOCAL] = self.tiles_shown[node]
        self.outputs["dropped"] = self.dropped[node]

    def _receive(self, port: int, flit: Flit) -> None:
        self.progress += 1
        self.board.left_by(port, flit)
        source = self.board.source_of.get(flit.payload, LOCAL)
        self.cover(_turn(source, port))
        self.cover("a worm passes", not flit.tail)
        self.cover("a flit forks", flit.dests & ~self.beyond[port] & self.ahead[source] != 0)
        if port != LOCAL:
            self.owed[port][flit.vn] += 1
            if self.owed[port][flit.vn] > self.params.depth:
                raise BenchError(f"the {PORT_NAMES[port]} output sent a flit without a credit")
        if not flit.dests & self.beyond[port]:
            raise BenchError(
                f"a flit left by the {PORT_NAMES[port]} port, where it has no business"
            )
        for dest in members(flit.dests & self.beyond[port]):
            self.board.received(dest, flit)

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        settled = not any(map(any, self.owed)) and not self.net.state.crediting
        return settled and all(source.spent for source in self.sources) and is_empty(self.net)

    def finish(self) -> Mapping[str, int]:
        if self.board.waiting:
            raise BenchError(f"{self.board.waiting} flits never left the router")
        self.cover("a duplicate is dropped", self.counts["dropped"])
        return {"forwarded": self.progress, **self.counts}


def _turn(into: int, out_of: int) -> str:
    return f"a flit goes from {PORT_NAMES[into]} to {PORT_NAMES[out_of]}"


def _goals(params: MeshParams) -> dict[str, int]:
    """Only what some place in this mesh can have."""
    mesh, goals = params.mesh, {"a worm passes": 8, "a duplicate is dropped": 4 * params.dedup}
    goals |= {"a flit forks": 8 * (mesh.nodes > 1), "the tag table is full": params.dedup}
    for node in range(mesh.nodes):
        ports = [port for port in PORTS if neighbour(mesh, node, port) is not None]
        for port in ports:
            name = PORT_NAMES[port]
            goals |= {_turn(port, out_of): 8 for out_of in TURNS[port] if out_of in ports}
            goals |= {f"the {name} input is full": 1, f"inputs contend for the {name} output": 4}
            goals[f"the {name} output has no credit"] = port != LOCAL
    return goals
