"""The benches of ``tile`` and ``pad``: one tile's wires, cut out of a working accelerator."""

from typing import Any

import numpy as np

from kvloom.model.bits import from_words
from kvloom.model.meshkv.column import is_offered
from kvloom.model.meshkv.mac_math import part_word
from kvloom.model.meshkv.machine import ROWS, TAG, WORD
from kvloom.model.meshkv.walker import COPY
from kvloom.model.noc.flit import kind_of
from kvloom.model.noc.mesh import node_of
from kvloom.model.noc.router import occupancy
from kvloom.model.noc.wires import BACK, FLIT, VALID, new_wiring, row_words, show_flit
from kvloom.sim.benches.links import LinkProbes, port_wires, rows
from kvloom.sim.benches.machine import MachineBench, MemoryPorts, word_wires
from kvloom.sim.benches.packets import Flit, members
from kvloom.sim.benches.takv import swap_wires
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import INBOX_FLITS, PART_TAG, QUERY_TAG, AcceleratorParams
from kvloom.spec.fabric import APPEND, FETCH_FIELDS, KV_FETCH, PART
from kvloom.spec.fields import bits_for, pack, unpack, width_of
from kvloom.spec.noc import OPPOSITE, PORT_NAMES, neighbour


class _OneTile(MachineBench):
    """Watches one tile, and after the reset another: the first that a head runs on, in row 0."""

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        self.wiring, self.commit = new_wiring(params.mesh_params), swap_wires(params, "commit")

    def reset(self) -> None:
        super().reset()
        tiles = np.unique(self.session.host.tiles)
        self.node = int(tiles[len(tiles) * 5 // 8 * (self.resets % 2)])
        self.y, self.x = divmod(self.node, self.params.mesh.width)
        # The twin has one column controller for all its rows, so it keeps their reports.
        self.column = self.session.machine.columns[self.x]

    def flit_wires(self, port: str, masked: bool = False) -> list[Wire]:
        fields, valid = self.params.mesh_params.flit_fields, f"{port}_valid"
        return [
            Wire(valid),
            Wire(f"{port}_flit", width_of(fields), valid * masked or None, fields=fields),
        ]

    def show_arrival(self, frame: Frame) -> int:
        """Put what the router ejects on ``arrival``, and return that flit, or 0."""
        net, row = (
            self.session.machine.fabric.net,
            np.zeros(row_words(self.params.mesh_params), np.int64),
        )
        ejected = net.ejected[: net.state[0].ejected].tolist()
        flit = next((flit for flit in ejected if node_of(flit) == self.node), 0)
        if flit:
            show_flit(row, self.wiring, net.pool, flit)
        frame["arrival_valid"], frame["arrival_flit"] = row[VALID], from_words(row[FLIT:])
        return flit

    def show_reports(self) -> None:
        c = self.session.machine.control[0]
        values = c.commit and c.accepted, c.block_a, c.tile_a, c.block_b, c.tile_b
        for wire, value in zip(self.commit, values, strict=True):
            self.inputs[wire.name] = value
        self.outputs["done"] = self.column.done >> self.y & 1


class TileBench(_OneTile):
    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        fields, (width, height) = params.mesh_params.flit_fields, params.mesh
        incoming, outgoing = [], []
        for side in PORT_NAMES[1:]:
            incoming += port_wires(fields, f"{side}_in", f"{side}_out_credit", f"{side} port")
            outgoing += port_wires(fields, f"{side}_out", f"{side}_in_credit", f"{side} port")
        self.memory = MemoryPorts(params, {"": "memory port"})
        place = [Wire("x", bits_for(width)), Wire("y", bits_for(height)), Wire("root_has_room")]
        status = [Wire(name) for name in ("command_ready", "done", "written")]
        status.append(Wire("occupancy", bits_for(4 * params.depth + 1)))
        self.inputs = Frame(
            incoming + self.memory.inputs + place + self.commit + self.flit_wires("command")
        )
        self.outputs = Frame(outgoing + self.memory.outputs + status + self.flit_wires("arrival"))
        self.incoming, self.outgoing = (
            rows(self.inputs, incoming, 4),
            rows(self.outputs, outgoing, 4),
        )
        self.to_memory = rows(self.inputs, self.memory.inputs, 1)
        self.from_memory = rows(self.outputs, self.memory.outputs, 1)
        self.links = LinkProbes(params.mesh_params, "node")
        self.links.attach(Frame(self.links.wires))

    def before(self, now: int) -> None:
        m, node, links = self.session.machine, self.node, self.links
        links.show(m.fabric.net)
        self.incoming[:] = self.outgoing[:] = 0
        for side in range(4):
            if (far := neighbour(self.params.mesh, node, side + 1)) is not None:
                inward = links.rows[links.row_of[8 * node + side + 1]]
                outward = links.rows[links.row_of[8 * far + OPPOSITE[side + 1]]]
                self.incoming[side], self.outgoing[side] = inward, outward
                self.incoming[side, BACK], self.outgoing[side, BACK] = outward[BACK], inward[BACK]
        self.memory.before(self.session, slice(node, node + 1), self.to_memory, self.from_memory)
        self.show_reports()
        flit = self.show_arrival(self.outputs)
        waiting = (
            self.column.inbox_in - self.column.inbox_out + (flit != 0 and kind_of(flit) == PART)
        )
        self.inputs["x"], self.inputs["y"] = self.x, self.y
        self.inputs["root_has_room"] = self.y > 0 or waiting < INBOX_FLITS
        self.outputs["written"] = self.column.written >> self.y & 1
        self.outputs["occupancy"] = occupancy(m.fabric.net.routers[node], self.params.depth)
        self._offer_command(m.commands)

    def _offer_command(self, commands: np.ndarray) -> None:
        column, width = self.column, self.params.mesh.width
        self.inputs["command_valid"] = False
        if self.y == 0 and column.command_valid and column.next != column.end:
            command = commands[column.next]
            tag, rows = int(command[TAG]), int(command[ROWS])
            dests = sum(1 << self.x + width * y for y in members(rows))
            flit = Flit(from_words(command[WORD:]), tag, dests, tag & 7 == APPEND, 1, 0)
            self.inputs["command_valid"] = is_offered(column, tag, rows)
            self.inputs["command_flit"] = flit.bits(self.params.mesh_params)

    def after(self, now: int) -> None:
        self.memory.after(self.session, slice(self.node, self.node + 1), self.to_memory)
        self.outputs["command_ready"] = self.session.machine.tiles[self.node].command_at == now


class PadBench(_OneTile):
    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        readies = [Wire(f"{port}_ready") for port in ("fetch", "part", "copy")]
        tile = Wire("tile", bits_for(params.mesh.nodes))
        offers = self.flit_wires("fetch", masked=True) + self.flit_wires("part", masked=True)
        self.inputs = Frame([tile, *readies, *self.commit, *self.flit_wires("arrival")])
        self.outputs = Frame([*offers, *word_wires(params, "copy"), Wire("done")])

    def before(self, now: int) -> None:
        m, node, p = self.session.machine, self.node, self.params
        tile, r, out = m.tiles[node], m.fabric.requesters[node], self.outputs
        self.show_arrival(self.inputs)
        self.show_reports()
        self.inputs["tile"] = node
        self.inputs["copy_ready"] = tile.write_ready and tile.stored == tile.appended
        out["copy_valid"] = r.valid and m.walkers[node].task[COPY]
        out["copy_address"], out["copy_index"] = r.out_address, r.out_index
        out["copy_word"] = from_words(m.fabric.buffers[node, -1])

        body = pack(FETCH_FIELDS, source=node, group=r.fetch_group)
        tag = pack(p.tag_fields, kind=KV_FETCH, address=r.fetch_address)
        fetch = Flit(body, tag, 1 << int(r.fetch_home), p.fetch_vn, 1, 0)
        out["fetch_valid"], out["fetch_flit"] = r.fetching, fetch.bits(p.mesh_params)
        out["part_valid"] = now >= m.macs[node].part_at
        if out["part_valid"]:
            out["part_flit"] = self._part(tile, m.macs[node].part_index).bits(p.mesh_params)

    def _part(self, tile: Any, index: int) -> Flit:
        word = np.zeros(self.params.payload_bits // 64, np.int64)
        part_word(self.session.machine.data.macs, self.node, index, word)
        query = unpack(QUERY_TAG, int(tile.returns[tile.context]))
        tag = pack(PART_TAG, kind=PART, slot=query["slot"], parts=query["parts"])
        return Flit(
            from_words(word),
            tag,
            1 << query["root"],
            0,
            int(index == self.params.part_flits - 1),
            0,
        )

    def after(self, now: int) -> None:
        tile = self.session.machine.tiles[self.node]
        self.inputs["fetch_ready"], self.inputs["part_ready"] = (
            tile.fetch_at == now,
            tile.part_at == now,
        )
