"""The benches of ``tile`` and ``pad``: one tile's ports, cut out of a working accelerator."""

from collections.abc import Callable

import numpy as np

from kvloom.model.bits import from_words, words_for
from kvloom.model.meshkv import column, memory, pad, tile
from kvloom.model.meshkv.accelerator import tile_inputs
from kvloom.model.meshkv.injection import SEND_COMMAND, sender_of
from kvloom.model.meshkv.swapper import writes_tables
from kvloom.model.noc.channel import place_of
from kvloom.model.noc.flit import NO_FLIT, Pool, new_pool
from kvloom.model.noc.router import occupancy
from kvloom.model.noc.wires import FLIT, new_wiring, row_words, show_flit
from kvloom.model.records import ints, split_rows
from kvloom.sim.benches.links import LinkProbes, port_wires, rows
from kvloom.sim.benches.machine import MachineBench
from kvloom.sim.benches.ports import (
    FromMemory,
    ToMemory,
    byte_wires,
    memory_wires,
    show_bytes,
    show_memory_ports,
    word_wires,
)
from kvloom.sim.benches.takv import swap_wires
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for, width_of
from kvloom.spec.noc import PORT_NAMES

_SIDES = PORT_NAMES[1:]


class _OneTile(MachineBench):
    """Watches one tile that a head runs on, and after the reset another: the first such tile."""

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        self.wiring, self.commit = new_wiring(params.mesh_params), swap_wires(params, "commit")
        self.word = ints(words_for(params.word_bits))

    def reset(self) -> None:
        super().reset()
        tiles = np.unique(self.session.host.tiles)
        self.node = int(tiles[len(tiles) * 5 // 8 * (self.resets % 2)])
        self.tile = self.session.machine.tiles[self.node]

    def flit_wires(self, port: str, masked: bool = False) -> list[Wire]:
        fields, valid = self.params.mesh_params.flit_fields, f"{port}_valid"
        return [
            Wire(valid),
            Wire(f"{port}_flit", width_of(fields), valid * masked or None, fields=fields),
        ]

    def bits_of(self, pool: Pool, flit: int) -> int:
        row = ints(row_words(self.params.mesh_params))
        show_flit(row, self.wiring, pool, flit)
        return from_words(row[FLIT:])

    def offered(self, make_flit: Callable[[Pool], int]) -> int:
        """The bits of a flit that is only on offer, and so takes no handle from the mesh."""
        pool = new_pool(2, self.params.mesh.nodes, self.params.payload_bits)
        return self.bits_of(pool, make_flit(pool))

    def show_arrival(self, frame: Frame) -> None:
        net = self.session.machine.net
        ejected = net.ejected[: net.state.ejected].tolist()
        flit = next((flit for flit in ejected if place_of(flit)[0] == self.node), NO_FLIT)
        frame["arrival_valid"] = flit != NO_FLIT
        frame["arrival_flit"] = flit != NO_FLIT and self.bits_of(net.pool, flit)

    def sender(self, now: int) -> int:
        m = self.session.machine
        offers = tile.may_go(self.tile, m.setup, now, tile_inputs(m, self.node))
        return sender_of(self.tile.injection, offers)

    def drive_commit(self) -> None:
        m = self.session.machine
        moved = m.swapper.table
        values = moved.block_a, moved.tile_a, moved.block_b, moved.tile_b
        for wire, value in zip(
            self.commit, (writes_tables(m.swapper, m.swap), *values), strict=True
        ):
            self.inputs[wire.name] = value


class TileBench(_OneTile):
    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        fields, (width, height) = params.mesh_params.flit_fields, params.mesh
        incoming, outgoing = [], []
        for side in _SIDES:
            incoming += port_wires(fields, f"{side}_in", f"{side}_out_credit", f"{side} port")
            outgoing += port_wires(fields, f"{side}_out", f"{side}_in_credit", f"{side} port")
        from_memory, to_memory = memory_wires(params, {"": "memory port"})
        place = [Wire("x", bits_for(width)), Wire("y", bits_for(height)), Wire("root_has_room")]
        status = [Wire(name) for name in ("command_ready", "done", "written")]
        status.append(Wire("occupancy", bits_for(len(_SIDES) * params.depth + 1)))
        self.inputs = Frame(
            incoming + from_memory + place + self.commit + self.flit_wires("command")
        )
        self.bytes = byte_wires(params, {"": "memory port"})
        self.outputs = Frame(
            outgoing + to_memory + self.bytes + status + self.flit_wires("arrival")
        )
        self.incoming = rows(self.inputs, incoming, len(_SIDES))
        self.outgoing = rows(self.outputs, outgoing, len(_SIDES))
        self.from_memory = split_rows(FromMemory, rows(self.inputs, from_memory, 1))
        self.to_memory = split_rows(ToMemory, rows(self.outputs, to_memory, 1))
        self.links = LinkProbes(params.mesh_params, "node")
        self.links.attach(Frame(self.links.wires))

    def show(self, now: int) -> None:
        m, node, inputs, outputs = self.session.machine, self.node, self.inputs, self.outputs
        inputs["y"], inputs["x"] = divmod(node, self.params.mesh.width)
        self.links.show(m.net)
        self.links.around(node, self.incoming, self.outgoing)
        self.show_arrival(outputs)
        outputs["occupancy"] = occupancy(m.net.routers[node], self.params.depth)
        show_memory_ports(
            m.tiles, m.tile_rams, m.memories, m.setup, now, node, self.from_memory, self.to_memory
        )
        show_bytes(outputs, self.bytes, m, node, now)
        self.drive_commit()

        given, shown = tile_inputs(m, node), tile.tile_outputs(self.tile, m.setup, now)
        outputs["done"], outputs["written"] = shown.done, shown.written
        inputs["command_valid"], inputs["root_has_room"] = given.command_valid, given.root_has_room
        outputs["command_ready"] = self.sender(now) == SEND_COMMAND
        if given.command_valid:
            inputs["command_flit"] = self.offered(
                lambda pool: column.offer_flit(m.columns[node], m.column_rams, m.setup, pool)
            )


class PadBench(_OneTile):
    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        inputs = [Wire("tile", bits_for(params.mesh.nodes)), Wire("part_ready"), *self.commit]
        outputs = [*self.flit_wires("part", masked=True), Wire("done")]
        if params.moves_kv:
            inputs.append(Wire("fetch_ready"))
            outputs += self.flit_wires("fetch", masked=True)
        else:
            from_memory, to_memory = memory_wires(params, {"": "memory port"})
            inputs += [w for w in from_memory if w.name.startswith(("memory_read", "memory_data"))]
            outputs += [w for w in to_memory if w.name.startswith("memory_read")]
        if params.swaps:
            inputs.append(Wire("copy_ready"))
            outputs += word_wires(params, "copy")
        self.inputs, self.outputs = Frame(inputs + self.flit_wires("arrival")), Frame(outputs)

    def show(self, now: int) -> None:
        m, twin, inputs, out = self.session.machine, self.tile.pad, self.inputs, self.outputs
        setup, rams = m.setup, m.tile_rams.pads
        self.show_arrival(inputs)
        self.drive_commit()
        given = tile.pad_inputs(self.tile, setup, now, tile_inputs(m, self.node), self.sender(now))
        shown = pad.pad_outputs(twin, now)
        inputs["tile"], inputs["part_ready"] = self.node, given.part_ready
        out["part_valid"], out["done"] = shown.part_valid, shown.done
        if shown.part_valid:
            out["part_flit"] = self.offered(lambda pool: pad.part_flit(twin, rams, setup, pool))

        if self.params.moves_kv:
            inputs["fetch_ready"], out["fetch_valid"] = given.fetch_ready, shown.fetch_valid
            if shown.fetch_valid:
                out["fetch_flit"] = self.offered(lambda pool: pad.fetch_flit(twin, setup, pool))
        else:
            inputs["memory_read_ready"] = given.memory_read_ready
            out["memory_read_valid"] = twin.reader.read_valid
            out["memory_read_address"] = twin.reader.read_address
            inputs["memory_data_valid"] = comes = memory.has_word(m.memories.ports[self.node], now)
            if comes:
                memory.next_word(m.memories, setup, self.node, self.word)
                inputs["memory_data_word"] = from_words(self.word)
        if self.params.swaps:
            inputs["copy_ready"] = given.copy_ready
            out["copy_valid"], out["copy_address"], out["copy_index"] = shown.copy
            pad.copy_word(twin, rams, self.word)
            out["copy_word"] = from_words(self.word)
