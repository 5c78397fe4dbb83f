"""The benches of ``tile`` and ``pad``: one tile's ports, cut out of a working accelerator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kvloom.model.bits import from_words, to_words, words_for
from kvloom.model.meshkv import column, memory, pad, takv, tile, window
from kvloom.model.meshkv.accelerator import tile_inputs
from kvloom.model.meshkv.injection import SEND_COMMAND, SEND_NOTHING, sender_of
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.pad import Pad
from kvloom.model.meshkv.swapper import writes_tables
from kvloom.model.meshkv.tile import Tile
from kvloom.model.noc.channel import place_of
from kvloom.model.noc.flit import NO_FLIT, Pool, kind_of, new_pool, vn_of
from kvloom.model.noc.mesh import advance, inject
from kvloom.model.noc.router import occupancy, set_eject_ready
from kvloom.model.noc.wires import FLIT, drive_links, new_wiring, read_flit, row_words, show_flit
from kvloom.model.records import ints, split_rows
from kvloom.sim.benches.directed import follow_memories, with_kind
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
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import DESCRIPTOR, KV_DATA, PART, QUERY
from kvloom.spec.fields import bits_for, width_of
from kvloom.spec.noc import PORT_NAMES

_SIDES = PORT_NAMES[1:]


class _OneTile(MachineBench):
    """Only the watched tile's ports are wires."""

    reset_count = 12

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        self.wiring, self.commit = new_wiring(params.mesh_params), swap_wires(params, "commit")
        self.word = ints(words_for(params.word_bits))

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

    def ejected(self, m: Machine, node: int) -> int:
        flits = m.net.ejected[: m.net.state.ejected].tolist()
        return next((flit for flit in flits if place_of(flit)[0] == node), NO_FLIT)

    def show_arrival(self, m: Machine, node: int, frame: Frame) -> None:
        frame["arrival_valid"] = arrives = (flit := self.ejected(m, node)) != NO_FLIT
        frame["arrival_flit"] = arrives and self.bits_of(m.net.pool, flit)

    def read_flit(self, m: Machine, wire: str) -> int:
        row = ints(row_words(self.params.mesh_params))
        row[FLIT:] = self.inputs.words[self.inputs.spans[wire]].view(np.int64)
        return with_kind(m, read_flit(row, self.wiring, m.net.pool))

    def sender(self, m: Machine, now: int) -> int:
        offers = tile.may_go(self.tile, m.setup, now, tile_inputs(m, self.node))
        return sender_of(self.tile.injection, offers)

    def drive_commit(self, m: Machine) -> None:
        moved = m.swapper.table
        values = moved.block_a, moved.tile_a, moved.block_b, moved.tile_b
        for wire, value in zip(
            self.commit, (writes_tables(m.swapper, m.swap), *values), strict=True
        ):
            self.inputs[wire.name] = value

    def follow_commit(self, m: Machine) -> None:
        valid, *swap = (self.inputs[wire.name] for wire in self.commit)
        if valid:
            takv.commit(m.takv, *swap)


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

    def goals(self) -> dict[str, Any]:
        p = self.params
        merges = p.moves_kv and p.multicast and p.mesh.nodes > 1 and p.heads > p.kv_heads
        return super().goals() | {"a write is stalled": True, "a job is multicast": merges}

    def cover_tile(self, tile: Tile, now: int) -> None:
        super().cover_tile(tile, now)
        self.cover(
            "a write is stalled",
            self.outputs["memory_write_valid"] > self.inputs["memory_write_ready"],
        )
        self.cover("a job is multicast", tile.home.read_valid and tile.home.multicasts > 0)

    def tile_states(self, tile: Tile) -> dict[str, Any]:
        serving = {"its home is serving": tile.home_awake} if self.params.moves_kv else {}
        return super().tile_states(tile) | {"a token is being stored": tile.store_awake} | serving

    def _show_outputs(self, m: Machine, node: int, now: int, incoming: np.ndarray) -> None:
        """This also fills ``incoming`` and the memory's inputs, from the machine."""
        outputs, shown = self.outputs, tile.tile_outputs(m.tiles[node], m.setup, now)
        self.links.show(m.net)
        self.links.around(node, incoming, self.outgoing)
        self.show_arrival(m, node, outputs)
        outputs["occupancy"] = occupancy(m.net.routers[node], self.params.depth)
        show_memory_ports(
            m.tiles, m.tile_rams, m.memories, m.setup, now, node, self.from_memory, self.to_memory
        )
        show_bytes(outputs, self.bytes, m, node, now)
        outputs["done"], outputs["written"] = shown.done, shown.written

    def show(self, m: Machine, now: int) -> None:
        node, inputs, given = self.node, self.inputs, tile_inputs(m, self.node)
        inputs["y"], inputs["x"] = divmod(node, self.params.mesh.width)
        self._show_outputs(m, node, now, self.incoming)
        self.drive_commit(m)
        inputs["command_valid"], inputs["root_has_room"] = given.command_valid, given.root_has_room
        self.outputs["command_ready"] = self.sender(m, now) == SEND_COMMAND
        if given.command_valid:
            inputs["command_flit"] = self.offered(
                lambda pool: column.offer_flit(m.columns[node], m.column_rams, m.setup, pool)
            )

    def predict(self) -> None:
        m, inputs, (width, height) = self.directed, self.inputs, self.params.mesh
        node = require_below("x", inputs["x"], width) + width * require_below(
            "y", inputs["y"], height
        )
        net, this, now = m.net, m.tiles[node], int(m.net.state.now)
        follow_memories(m, self.from_memory, node)
        self._show_outputs(m, node, now, np.empty_like(self.incoming))
        command = self.read_flit(m, "command_flit")
        given = tile_inputs(m, node)._replace(
            command_valid=bool(inputs["command_valid"]),
            command_vn=vn_of(command),
            root_has_room=bool(inputs["root_has_room"]),
        )
        offers = tile.may_go(this, m.setup, now, given)
        sender = sender_of(this.injection, offers)
        self.outputs["command_ready"] = sender == SEND_COMMAND

        drive_links(net, self.wiring, node, self.incoming)
        set_eject_ready(net.routers[node], 0, this.takes_flits)
        if sender == SEND_COMMAND:
            inject(net, node, command)
        elif sender != SEND_NOTHING:
            inject(net, node, tile.own_flit(this, m.tile_rams, m.setup, net.pool, sender))
        tile.step_tile(this, m.tile_rams, m.setup, m.takv, now, given, offers)
        self.follow_commit(m)
        if inputs["memory_data_valid"]:
            tile.take_word(this, m.tile_rams, m.setup, self.from_memory.words[0])
        if (flit := self.ejected(m, node)) and kind_of(flit := with_kind(m, flit)) != PART:
            tile.take_flit(this, m.tile_rams, m.setup, net.pool, now, flit)
        advance(net)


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

    def _show_outputs(self, m: Machine, twin: Pad, now: int) -> None:
        out, shown, setup, rams = (
            self.outputs,
            pad.pad_outputs(twin, now),
            m.setup,
            m.tile_rams.pads,
        )
        out["part_valid"], out["done"] = shown.part_valid, shown.done
        if shown.part_valid:
            out["part_flit"] = self.offered(lambda pool: pad.part_flit(twin, rams, setup, pool))
        if self.params.moves_kv:
            out["fetch_valid"] = shown.fetch_valid
            if shown.fetch_valid:
                out["fetch_flit"] = self.offered(lambda pool: pad.fetch_flit(twin, setup, pool))
        else:
            out["memory_read_valid"] = twin.reader.read_valid
            out["memory_read_address"] = twin.reader.read_address
        if self.params.swaps:
            out["copy_valid"], out["copy_address"], out["copy_index"] = shown.copy
            pad.copy_word(twin, rams, self.word)
            out["copy_word"] = from_words(self.word)

    def show(self, m: Machine, now: int) -> None:
        inputs, to_tile = self.inputs, tile_inputs(m, self.node)
        inputs["tile"] = self.node
        self.show_arrival(m, self.node, inputs)
        self.drive_commit(m)
        readies = tile.pad_inputs(self.tile, m.setup, now, to_tile, self.sender(m, now))
        for name, ready in readies._asdict().items():
            if name in inputs.spans:
                inputs[name] = ready
        if not self.params.moves_kv:
            inputs["memory_data_valid"] = comes = memory.has_word(m.memories.ports[self.node], now)
            if comes:
                memory.next_word(m.memories, m.setup, self.node, self.word)
                inputs["memory_data_word"] = from_words(self.word)
        self._show_outputs(m, self.tile.pad, now)

    def predict(self) -> None:
        m, inputs, now = self.directed, self.inputs, int(self.directed.net.state.now)
        twin = m.tiles[require_below("tile", inputs["tile"], self.params.mesh.nodes)].pad
        rams = m.tile_rams.pads
        self._show_outputs(m, twin, now)
        readies = (name in inputs.spans and bool(inputs[name]) for name in pad.PadInputs._fields)
        pad.step_pad(twin, rams, m.setup, m.takv, now, pad.PadInputs(*readies))
        self.follow_commit(m)
        if not self.params.moves_kv and inputs["memory_data_valid"]:
            word = to_words(inputs["memory_data_word"], len(self.word))
            window.refill(twin.reader.window, rams.buffers, twin.tile, m.setup, word)
        if inputs["arrival_valid"]:
            flit = self.read_flit(m, "arrival_flit")
            if kind_of(flit) in (KV_DATA, DESCRIPTOR, QUERY):
                pad.take_flit(twin, rams, m.setup, m.net.pool, now, flit)
        advance(m.net)  # The empty mesh keeps the time, and takes back the flits' handles.
