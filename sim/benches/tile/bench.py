"""The bench of ``tile``: its ports, its twin, and the surroundings that drive them."""

from collections.abc import Iterator

import numpy as np

from kvloom.model.meshkv.placement import home_table
from kvloom.model.meshkv.setup import kind_in
from kvloom.model.records import split_rows
from kvloom.sim.benches.attention import VectorBench
from kvloom.sim.benches.directed import directed_machine, follow_memories
from kvloom.sim.benches.links import LinkProbes, port_wires, rows
from kvloom.sim.benches.mac import MAC_BOUND
from kvloom.sim.benches.packets import Flit, Weather
from kvloom.sim.benches.ports import (
    FromMemory,
    ToMemory,
    byte_wires,
    memory_wires,
    show_bytes,
    show_memory_ports,
)
from kvloom.sim.benches.tile.appends import Appends
from kvloom.sim.benches.tile.cover import cover_tile, tile_goals, tile_states
from kvloom.sim.benches.tile.fetchers import Fetchers
from kvloom.sim.benches.tile.memory import Memory
from kvloom.sim.benches.tile.neighbours import Neighbours
from kvloom.sim.benches.tile.tasks import Tasks
from kvloom.sim.benches.tile.twin import step_alone
from kvloom.sim.benches.tile.wires import TileWires
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import KV_DATA, KV_FETCH, PART
from kvloom.spec.fields import bits_for
from kvloom.spec.noc import PORT_NAMES

_SIDES = PORT_NAMES[1:]
_ROOM_CHANCES = (0.05, 0.5, 1, 1, 1, 1)
_SWAP_CHANCE = 0.15
_GLANCE_CYCLES = 3


class TileBench(VectorBench):
    """Tasks, other tiles' fetches, new tokens and passing traffic, all at once and under stalls.

    One tile of a working accelerator seldom fills a table, so this is harsher than any real mesh.
    The tile moves with each reset.
    """

    params: AcceleratorParams  # type: ignore
    reset_count = 30

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed, "heads_checked", MAC_BOUND)
        self.wires = wires = TileWires(params)
        fields, (width, height) = params.mesh_params.flit_fields, params.mesh
        incoming, outgoing = [], []
        for side in _SIDES:
            incoming += port_wires(fields, f"{side}_in", f"{side}_out_credit", f"{side} port")
            outgoing += port_wires(fields, f"{side}_out", f"{side}_in_credit", f"{side} port")
        from_memory, to_memory = memory_wires(params, {"": "memory port"})
        place = [Wire("x", bits_for(width)), Wire("y", bits_for(height)), Wire("root_has_room")]
        self.status = status = [Wire(name) for name in ("command_ready", "done", "written")]
        status.append(Wire("occupancy", bits_for(len(_SIDES) * params.depth + 1)))
        self.inputs = Frame(incoming + from_memory + place + wires.commit + wires.flit("command"))
        self.bytes = byte_wires(params, {"": "memory port"})
        self.outputs = Frame(outgoing + to_memory + self.bytes + status + wires.flit("arrival"))
        self.incoming = rows(self.inputs, incoming, len(_SIDES))
        self.outgoing = rows(self.outputs, outgoing, len(_SIDES))
        self.from_memory = split_rows(FromMemory, rows(self.inputs, from_memory, 1))
        self.to_memory = split_rows(ToMemory, rows(self.outputs, to_memory, 1))
        self.probes = LinkProbes(params.mesh_params, "node")
        self.probes.attach(Frame(self.probes.wires))
        self.patience += 4 * params.group_timeout
        self.reset_states = tuple(tile_states(params, self.tile))
        self.aim_for(tile_goals(params))

    def reset(self) -> None:
        p, pick = self.params, self.random
        self.machine, self.node, self.wanted, self.now = directed_machine(p), self._place(), {}, 0
        self.tile = self.machine.tiles[self.node]
        self.memory, self.links = Memory(p, pick), Neighbours(p.mesh_params, pick, self.node)
        self.tasks = Tasks(self, self.memory, self.links)
        self.fetchers = Fetchers(self.memory, self.links, pick)
        self.appends = Appends(self.memory, self.links, pick, self.rng)
        self.root_has_room = Weather(pick, _ROOM_CHANCES)
        self.tasks.start(home_is_free=True)

    def _place(self) -> int:
        """Mostly away from the edges, where all its links are in use. Under ``near``, at a home."""
        p, (width, height) = self.params, self.params.mesh
        nodes = range(p.mesh.nodes) if p.moves_kv else np.unique(home_table(p)).tolist()
        inner = [n for n in nodes if 0 < n % width < width - 1 and 0 < n // width < height - 1]
        is_early = self.counts["places"] < self.reset_count // 2
        self.counts["places"] += 1
        return self.random.choice(nodes if is_early or not inner else inner)

    def step(self) -> None:
        self._drive()
        self.predict()
        inputs, outputs = self.inputs, self.outputs
        self.memory.observe(inputs, outputs)
        for dest, flit in self.links.observe(outputs):
            self.progress += 1
            self._receive(dest, flit)
        self.appends.credits += outputs["written"]
        self.tasks.running &= not outputs["done"]
        self.progress += inputs["memory_data_valid"]
        self.cover(
            "a write is stalled", outputs["memory_write_valid"] > inputs["memory_write_ready"]
        )
        if self.now % _GLANCE_CYCLES == 0:
            cover_tile(self, self.params, self.tile, self.now - 1)

    def _drive(self) -> None:
        inputs, tasks = self.inputs, self.tasks
        self.make_noise()
        inputs["y"], inputs["x"] = divmod(self.node, self.params.mesh.width)
        inputs["root_has_room"], inputs["commit_valid"] = bool(self.root_has_room), 0
        if self.offering and not tasks.running:
            if self.params.moves_kv and self.random.random() < _SWAP_CHANCE:
                self.wires.drive_commit(inputs, 1, *tasks.swap())
            tasks.start(home_is_free=len(self.fetchers.owed) < 8)
        if self.offering:
            self.fetchers.ask()
        tasks.answer(self.now)
        self.appends.send(self.offering)
        self.links.drive(inputs, self.offering)
        self.memory.drive(inputs)

    def _receive(self, dest: int, flit: Flit) -> None:
        kind = kind_in(flit.tag)
        if kind == PART and flit.vn == 0:
            self.tasks.receive_part(dest, flit)
        elif kind == KV_FETCH and dest != self.node:
            self.tasks.receive_fetch(dest, flit, self.now)
        elif kind == KV_DATA and dest != self.node:
            self.counts["chunks_served"] += self.fetchers.receive(dest, flit)

    def current_states(self) -> Iterator[str]:
        return (state for state, holds in tile_states(self.params, self.tile).items() if holds)

    @property
    def idle(self) -> bool:
        at_rest = self.links.idle and self.memory.idle and self.appends.idle
        return at_rest and not (self.wanted or self.tasks.running or self.fetchers.owed)

    def predict(self) -> None:
        m, inputs, outputs, mesh = self.machine, self.inputs, self.outputs, self.params.mesh
        node = require_below("x", inputs["x"], mesh.width)
        node += mesh.width * require_below("y", inputs["y"], mesh.height)
        self.probes.show(m.net)
        self.probes.around(node, np.empty_like(self.incoming), self.outgoing)
        self.wires.show_arrival(m, node, outputs)
        follow_memories(m, self.from_memory, node)
        memory = self.from_memory, self.to_memory
        show_memory_ports(m.tiles, m.tile_rams, m.memories, m.setup, self.now, node, *memory)
        show_bytes(outputs, self.bytes, m, node, self.now)

        command, has_room = self.wires.row(inputs, "command"), bool(inputs["root_has_room"])
        status = step_alone(
            m, self.wires.wiring, node, self.incoming, command, self.from_memory, has_room
        )
        for wire, value in zip(self.status, status, strict=True):
            outputs[wire.name] = value
        self.wires.follow_commit(m, inputs)
        self.now += 1
