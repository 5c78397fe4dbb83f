"""The bench of ``pad``: one Pad's ports, cut out of a working accelerator."""

from kvloom.model.bits import from_words, to_words, words_for
from kvloom.model.meshkv import memory, pad, tile, window
from kvloom.model.meshkv.accelerator import tile_inputs
from kvloom.model.meshkv.injection import sender_of
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.pad import Pad
from kvloom.model.meshkv.swapper import writes_tables
from kvloom.model.noc.flit import kind_of
from kvloom.model.noc.mesh import advance
from kvloom.model.records import ints
from kvloom.sim.benches.machine import MachineBench
from kvloom.sim.benches.ports import (
    memory_wires,
    word_wires,
)
from kvloom.sim.benches.tile.wires import TileWires
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import DESCRIPTOR, KV_DATA, QUERY
from kvloom.spec.fields import bits_for


class PadBench(MachineBench):
    """Only the watched tile's Pad has wires."""

    reset_count = 12

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        super().__init__(params, seed)
        self.wires = wires = TileWires(params)
        self.word = ints(words_for(params.word_bits))
        inputs = [Wire("tile", bits_for(params.mesh.nodes)), Wire("part_ready"), *wires.commit]
        outputs = [*wires.flit("part", masked=True), Wire("done")]
        if params.moves_kv:
            inputs.append(Wire("fetch_ready"))
            outputs += wires.flit("fetch", masked=True)
        else:
            from_memory, to_memory = memory_wires(params, {"": "memory port"})
            inputs += [w for w in from_memory if w.name.startswith(("memory_read", "memory_data"))]
            outputs += [w for w in to_memory if w.name.startswith("memory_read")]
        if params.swaps:
            inputs.append(Wire("copy_ready"))
            outputs += word_wires(params, "copy")
        self.inputs, self.outputs = Frame(inputs + wires.flit("arrival")), Frame(outputs)

    def _show_outputs(self, m: Machine, twin: Pad, now: int) -> None:
        out, setup, rams, offered = self.outputs, m.setup, m.tile_rams.pads, self.wires.offered
        shown = pad.pad_outputs(twin, now)
        out["part_valid"], out["done"] = shown.part_valid, shown.done
        if shown.part_valid:
            out["part_flit"] = offered(lambda pool: pad.part_flit(twin, rams, setup, pool))
        if self.params.moves_kv:
            out["fetch_valid"] = shown.fetch_valid
            if shown.fetch_valid:
                out["fetch_flit"] = offered(lambda pool: pad.fetch_flit(twin, setup, pool))
        else:
            out["memory_read_valid"] = twin.reader.read_valid
            out["memory_read_address"] = twin.reader.read_address
        if self.params.swaps:
            out["copy_valid"], out["copy_address"], out["copy_index"] = shown.copy
            pad.copy_word(twin, rams, self.word)
            out["copy_word"] = from_words(self.word)

    def show(self, m: Machine, now: int) -> None:
        inputs, to_tile = self.inputs, tile_inputs(m, None, self.node)
        inputs["tile"] = self.node
        self.wires.show_arrival(m, self.node, inputs)
        moved = m.swapper.table
        swap = moved.block_a, moved.tile_a, moved.block_b, moved.tile_b
        self.wires.drive_commit(inputs, writes_tables(m.swapper, m.swap), *swap)
        sender = sender_of(self.tile.injection, tile.may_go(self.tile, m.setup, now, to_tile))
        readies = tile.pad_inputs(self.tile, m.setup, now, to_tile, sender)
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
        self.wires.follow_commit(m, inputs)
        if not self.params.moves_kv and inputs["memory_data_valid"]:
            word = to_words(inputs["memory_data_word"], len(self.word))
            window.refill(twin.reader.window, rams.buffers, twin.tile, m.setup, word)
        if inputs["arrival_valid"]:
            flit = self.wires.read_flit(m, inputs, "arrival")
            if kind_of(flit) in (KV_DATA, DESCRIPTOR, QUERY):
                pad.take_flit(twin, rams, m.setup, m.net.pool, now, flit)
        advance(m.net)  # The empty mesh keeps the time, and takes back the flits' handles.
