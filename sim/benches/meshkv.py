"""The bench of ``meshkv``: every port and every link of the whole accelerator."""

from collections.abc import Sequence
from typing import Any

from kvloom.model.meshkv.accelerator import run_until
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.tile import Tile
from kvloom.model.records import split_rows
from kvloom.sim.benches.directed import follow_hosts, follow_memories
from kvloom.sim.benches.links import LinkProbes, rows, tile_name
from kvloom.sim.benches.machine import Job, MachineBench
from kvloom.sim.benches.ports import (
    FromHost,
    FromMemory,
    ToHost,
    ToMemory,
    byte_wires,
    host_wires,
    memory_wires,
    show_bytes,
    show_host_ports,
    show_memory_ports,
)
from kvloom.sim.benches.takv import swap_wires
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import AcceleratorParams


def tile_prefixes(params: AcceleratorParams) -> dict[str, str]:
    return {f"tile{node}_": tile_name(params.mesh, node) for node in range(params.mesh.nodes)}


class MeshkvBench(MachineBench):
    """``more`` are further inputs and outputs, for a core with weights."""

    def __init__(
        self,
        params: AcceleratorParams,
        seed: int,
        job: Job | None = None,
        more: tuple[Sequence[Wire], Sequence[Wire]] = ((), ()),
    ) -> None:
        super().__init__(params, seed, job)
        width, nodes = params.mesh.width, params.mesh.nodes
        tiles = tile_prefixes(params)
        from_memory, to_memory = memory_wires(params, tiles)
        from_host, to_host = host_wires(params)
        swap = [*swap_wires(params, "swap_propose"), Wire("swap_commit")]
        status = [Wire("swap_accepted"), Wire("busy")]
        self.links = LinkProbes(params.mesh_params, "node")
        self.inputs = Frame([*from_memory, *from_host, *swap, *more[0]])
        self.bytes = byte_wires(params, tiles)
        self.outputs = Frame(
            [*to_memory, *to_host, *self.bytes, *status, *more[1], *self.links.wires]
        )
        self.links.attach(self.outputs)
        self.from_memory = split_rows(FromMemory, rows(self.inputs, from_memory, nodes))
        self.to_memory = split_rows(ToMemory, rows(self.outputs, to_memory, nodes))
        self.from_host = split_rows(FromHost, rows(self.inputs, from_host, width))
        self.to_host = split_rows(ToHost, rows(self.outputs, to_host, width))
        self.swap = rows(self.inputs, swap, 1)[0]

    def goals(self) -> dict[str, Any]:
        return super().goals() | {"a result is stalled": True, "a command is held back": True}

    def cover_tile(self, tile: Tile, now: int) -> None:
        """Every tile in turn, and the host's ports."""
        tiles, given, out = self.session.machine.tiles, self.from_host.records, self.to_host.records
        super().cover_tile(tile, now)
        super().cover_tile(tiles[now % len(tiles)], now)
        x = now % len(given)
        self.cover("a result is stalled", out[x].result_valid > given[x].result_ready)
        self.cover("a command is held back", given[x].command_valid > out[x].command_ready)

    def tile_states(self, tile: Tile) -> dict[str, Any]:
        return super().tile_states(tile) | {"a token is being stored": tile.store_awake}

    def predict(self) -> None:
        m, swap = self.directed, self.directed.swap
        follow_memories(m, self.from_memory)
        follow_hosts(m.hosts, self.from_host)
        new = swap.proposal
        swap.propose, new.block_a, new.tile_a, new.block_b, new.tile_b, swap.commit = self.swap
        self.show(m, now := int(m.net.state.now))
        self.step_directed(now)

    def step_directed(self, now: int) -> None:
        run_until(self.directed, now + 1)

    def show(self, m: Machine, now: int) -> None:
        self.links.show(m.net)
        show_memory_ports(
            m.tiles, m.tile_rams, m.memories, m.setup, now, 0, self.from_memory, self.to_memory
        )
        show_bytes(self.outputs, self.bytes, m, 0, now)
        self.outputs["busy"] = show_host_ports(
            m.columns, m.column_rams, m.hosts, now, self.from_host, self.to_host
        )
        swap, new = m.swap, m.swap.proposal
        self.swap[:] = swap.propose, new.block_a, new.tile_a, new.block_b, new.tile_b, swap.commit
        self.outputs["swap_accepted"] = m.swapper.accepted
