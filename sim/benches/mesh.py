"""The bench of ``mesh``: random packets at every tile, with every link compared."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress

from kvloom.model.noc.mesh import is_empty, new_network
from kvloom.model.noc.router import back_pressure
from kvloom.model.noc.wires import step_tiles
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.links import LinkProbes, port_wires, rows, tile_name
from kvloom.sim.benches.packets import Flit, PacketSource, Scoreboard, Weather
from kvloom.sim.benches.tags import Tags
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.noc import VNS, MeshParams

SINK_CHANCES = (0.0, 0.3, 0.8, 1.0, 1.0)


class MeshBench(Bench):
    drives_reset, reset_count = True, 4
    reset_states = ("flits are on their way", "a worm is part-way in")

    def __init__(self, params: MeshParams, seed: int) -> None:
        self.params, self.rng = params, random.Random(seed)
        self.nodes, fields = range(params.mesh.nodes), params.flit_fields
        driven, shown, dropped = [], [], []
        for node in self.nodes:
            tile, where = f"tile{node}", f"{tile_name(params.mesh, node)}, local port"
            driven += port_wires(fields, f"{tile}_inject", f"{tile}_eject_ready", where)
            shown += port_wires(fields, f"{tile}_eject", f"{tile}_inject_ready", where)
            dropped.append(Wire(f"{tile}_dropped", where=where))
        self.links = LinkProbes(params, "router")
        self.inputs, self.outputs = Frame(driven), Frame(shown + dropped + self.links.wires)
        self.links.attach(self.outputs)
        self.driven = rows(self.inputs, driven, len(self.nodes))
        self.shown = rows(self.outputs, shown, len(self.nodes))
        self.dropped = rows(self.outputs, dropped, 1)[0]
        self.counts: Counter[str] = Counter()
        self.offering = True
        self.aim_for(
            {
                "a flit is multicast": 8 * (len(self.nodes) > 1),
                "a worm arrives": 4,
                "a flit crosses the whole mesh": True,
                "a tile's offer is stalled": 8,
                "a link runs out of credits": 8 * (len(self.nodes) > 1),
                "a duplicate is dropped": 4 * params.dedup,
            }
        )

    def reset(self) -> None:
        self.net, self.board = new_network(self.params), Scoreboard()
        p, rng = self.params, self.rng
        self.sources = [PacketSource(p, rng, self.nodes, Tags(p, rng)) for _ in self.nodes]
        self.sinks = [[Weather(self.rng, SINK_CHANCES) for _ in range(VNS)] for _ in self.nodes]

    def predict(self) -> None:
        self.links.show(self.net)
        step_tiles(self.net, self.links.wiring, self.driven, self.shown, self.dropped)

    def step(self) -> None:
        offers = [source.offer(self.offering) for source in self.sources]
        for node, (flit, sinks) in enumerate(zip(offers, self.sinks, strict=True)):
            self.inputs[f"tile{node}_inject_valid"] = flit is not None
            self.inputs[f"tile{node}_eject_ready"] = bool(sinks[0]) | bool(sinks[1]) << 1
            if flit:
                self.inputs[f"tile{node}_inject_flit"] = flit.bits(self.params)
        self.predict()

        for node, (flit, (valid, ready)) in enumerate(
            zip(offers, self.shown[:, :2].tolist(), strict=True)
        ):
            if flit and ready >> flit.vn & 1:
                self.sources[node].take(flit)
                self.board.sent(node, flit, flit.dests)
                self.counts.update(injected=1, multicast=int(flit.dests.bit_count() > 1))
            elif flit:
                self.counts["stalled_offers"] += 1
            if valid:
                arrived = Flit.of(self.params, self.outputs[f"tile{node}_eject_flit"])
                self.board.left_by(node, arrived)
                self.board.received(node, arrived)
                self.progress += 1
                self.cover("a worm arrives", not arrived.tail)
                corners = {node, self.board.source_of[arrived.payload]} == {0, self.nodes[-1]}
                self.cover("a flit crosses the whole mesh", corners)
        self.counts["duplicates_dropped"] += int(self.dropped.sum())
        watched = self.net.routers[self.net.state.now % len(self.nodes)]
        self.cover("a link runs out of credits", back_pressure(watched, 1)[1])

    def current_states(self) -> Iterator[str]:
        in_worm = any(router.in_packet for router in self.net.routers)
        return compress(self.reset_states, (not is_empty(self.net), in_worm))

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return all(source.spent for source in self.sources) and is_empty(self.net)

    def finish(self) -> Mapping[str, int]:
        if self.board.waiting:
            raise BenchError(f"{self.board.waiting} flits never arrived")
        self.cover("a flit is multicast", self.counts["multicast"])
        self.cover("a tile's offer is stalled", self.counts["stalled_offers"])
        self.cover("a duplicate is dropped", self.counts["duplicates_dropped"])
        return {"delivered": self.progress, **self.counts}
