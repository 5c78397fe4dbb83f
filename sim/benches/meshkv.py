"""The bench of ``meshkv``: every port and every link of the whole accelerator."""

import numpy as np

from kvloom.sim.benches.links import LinkProbes, rows, tile_name
from kvloom.sim.benches.machine import Job, MachineBench, MemoryPorts
from kvloom.sim.benches.takv import swap_wires
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for


class MeshkvBench(MachineBench):
    def __init__(self, params: AcceleratorParams, seed: int, job: Job | None = None) -> None:
        super().__init__(params, seed, job)
        p, (width, height), nodes = params, params.mesh, params.mesh.nodes
        self.memories = MemoryPorts(p, {f"tile{n}_": tile_name(p.mesh, n) for n in range(nodes)})
        commands, results = [], []
        for x in range(width):
            command, result, where = f"column{x}_command", f"column{x}_result", f"column {x}"
            commands += [
                Wire(f"{result}_ready"),
                Wire(f"{command}_valid"),
                Wire(f"{command}_tag", p.mesh_params.tag_bits),
                Wire(f"{command}_rows", height),
                Wire(f"{command}_word", p.payload_bits),
            ]
            results += [Wire(f"{command}_ready", where=where), Wire(f"{result}_valid", where=where)]
            for name, bits in (
                ("slot", bits_for(p.root_slots)),
                ("last", 1),
                ("word", p.payload_bits),
            ):
                results.append(Wire(f"{result}_{name}", bits, f"{result}_valid", where=where))
        swap = [*swap_wires(p, "swap_propose"), Wire("swap_commit")]
        self.links = LinkProbes(p.mesh_params, "node")
        self.inputs = Frame(self.memories.inputs + commands + swap)
        self.outputs = Frame(
            [
                *self.memories.outputs,
                *results,
                Wire("swap_accepted"),
                Wire("busy"),
                *self.links.wires,
            ]
        )
        self.links.attach(self.outputs)
        self.nodes = slice(0, nodes)
        self.to_tiles = rows(self.inputs, self.memories.inputs, nodes)
        self.from_tiles = rows(self.outputs, self.memories.outputs, nodes)
        self.to_columns = rows(self.inputs, commands, width)
        self.from_columns = rows(self.outputs, results, width)
        self.swap = rows(self.inputs, swap, 1)[0]

    def before(self, now: int) -> None:
        m = self.session.machine
        c, columns, roots = m.control[0], np.asarray(m.columns), np.asarray(m.roots)
        self.links.show(m.fabric.net)
        self.memories.before(self.session, self.nodes, self.to_tiles, self.from_tiles)
        self.swap[:] = c.propose, c.block_a, c.tile_a, c.block_b, c.tile_b, c.commit
        self.outputs["swap_accepted"] = c.accepted
        self.outputs["busy"] = bool(columns["working"].any() or columns["unstored"].any())

        sending = (columns["next"] != columns["end"]) & (columns["command_valid"] != 0)
        self.to_columns[:, 0], self.to_columns[:, 1] = columns["result_ready"], sending
        self.to_columns[sending, -m.commands.shape[1] :] = m.commands[columns["next"][sending]]
        self.result_index = roots["result_index"].copy()
        self.from_columns[:, 1] = roots["result_at"] <= now
        self.from_columns[:, 2] = roots["result_slot"]
        self.from_columns[:, 3] = self.result_index == self.params.result_flits - 1

    def after(self, now: int) -> None:
        m, width = self.session.machine, self.params.mesh.width
        self.memories.after(self.session, self.nodes, self.to_tiles)
        self.from_columns[:, 0] = np.asarray(m.tiles)["command_at"][:width] == now
        slots = self.from_columns[:, 2]
        self.from_columns[:, 4:] = m.data.results[np.arange(width), slots, self.result_index]
