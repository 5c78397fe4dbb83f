"""The whole MeshKV accelerator."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import Out

from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import expose
from kvloom.hw.matrix.matrix import Matrix
from kvloom.hw.matrix.ports import WeightReads, weight_reads
from kvloom.hw.meshkv.column import Column, HostPorts, host_ports
from kvloom.hw.meshkv.flits import command_layouts
from kvloom.hw.meshkv.swapper import Swapper, SwapPorts, swap_ports
from kvloom.hw.meshkv.tile import MemoryPorts, Tile, memory_ports
from kvloom.hw.noc.mesh import join_grid
from kvloom.hw.vector.ports import ModelPorts, model_ports
from kvloom.hw.vector.unit import VectorUnit
from kvloom.spec.accelerator import AcceleratorParams


class Accelerator(wiring.Component):
    """Decode attention on a mesh of tiles, each of which holds part of the KV cache.

    Tile `x + width * y` is in column x and row y; (0, 0) is the north-west corner. Whatever has
    `valid` and `ready` passes in a cycle in which both are high. An `address` names a chunk, from
    its lowest bit up: `chunk`, `is_v`, `kv_head`, `segment`, `layer`, `owner`. The manual's MeshKV
    page gives the commands and their order.

    Ports:
        columnN_command: A query word, a descriptor word or a word to append, for the column's
            tiles in `rows`. `ready` waits for `valid`.
        columnN_result: A head's FP32 output vector, element 0 lowest, for the `slot` that its query
            named. It must be taken for the column to go on.
        tileN_memory_read, tileN_memory_data: This tile's share of the cache. Answer each read with
            the chunk's words, in order, no sooner than the next cycle. They are always taken.
        tileN_memory_write: One word to store. Once taken, it must show in any later read. With
            `q8_0`, store only the bytes whose bit is set in `bytes`.
        tileN_resend: Sends the data flit that leaves now twice, to test duplicate suppression.
            Tie low.
        swap_propose, swap_accepted: Between steps, name two blocks and their tiles. From the next
            cycle, `accepted` says whether tile a has been the busier and the table has room.
        swap_commit: Once both blocks are copied, makes the accepted swap in every tile at once.
        busy: Some task or appended word is unfinished.
        tileN_weights_read, tileN_weights_data: With `weights`: this tile's part of the matrices.
            Answer each read with its words, in order, no sooner than the next cycle.
        model_seat, model_run, model_running, model_fault, model_memory: With `weights`: those of
            the vector unit. While it runs, the columns take no commands and give no results.
    """

    swap: SwapPorts
    busy: Signal
    model: ModelPorts

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.carried_layouts = params, command_layouts(params)
        reads = {"weights": Out(weight_reads(params))} if params.has_weights else {}
        model = {"model": Out(wiring.Signature(model_ports(params)))} if params.has_weights else {}
        column, tile = (
            wiring.Signature(host_ports(params)),
            wiring.Signature(memory_ports(params) | reads),
        )
        super().__init__(
            {f"column{x}": Out(column) for x in range(params.mesh.width)}
            | {f"tile{node}": Out(tile) for node in range(params.mesh.nodes)}
            | {"swap": Out(wiring.Signature(swap_ports(params))), "busy": Out(1)}
            | model
        )

    def column(self, x: int) -> HostPorts:
        return getattr(self, f"column{x}")

    def tile(self, node: int) -> MemoryPorts:
        return getattr(self, f"tile{node}")

    def weights(self, node: int) -> WeightReads:
        return getattr(self, f"tile{node}").weights

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        tiles = [Tile(p) for _ in range(p.mesh.nodes)]
        join_grid(m, p.mesh, tiles)
        for node, tile in enumerate(tiles):
            m.submodules[f"node{node}"] = Shared("tile", tile)
            expose(m, self.tile(node), tile, only=memory_ports(p))

        columns = [Column(p) for _ in range(p.mesh.width)]
        for x, column in enumerate(columns):
            m.submodules[f"controller{x}"] = Shared("column", column)
            if not p.has_weights:
                expose(m, self.column(x), column)
                wiring.connect(m, column.offer, tiles[x].command)
            wiring.connect(m, tiles[x].arrival, column.arrival)
            m.d.comb += [
                column.x.eq(x),
                tiles[x].root_has_room.eq(column.has_room),
                column.done.eq(Cat(tile.done for tile in tiles[x :: p.mesh.width])),
                column.written.eq(Cat(tile.written for tile in tiles[x :: p.mesh.width])),
            ]
        m.d.comb += self.busy.eq(Cat(column.busy for column in columns).any())

        if p.has_weights:
            self._add_matrices(m, tiles, columns)
            self._add_vector_unit(m, tiles[0], columns)
        if p.swaps:
            m.submodules.swapper = swapper = Swapper(p)
            expose(m, self.swap, swapper)
            wiring.connect(m, swapper.table, *(tile.commit for tile in tiles))
            for occupancy, tile in zip(swapper.occupancy, tiles, strict=True):
                m.d.comb += occupancy.eq(tile.occupancy)
        return m

    def _add_matrices(self, m: Module, tiles: list[Tile], columns: list[Column]) -> None:
        """A tile's products enter its router as a controller's commands do, and after them."""
        for node, tile in enumerate(tiles):
            matrix = Matrix(self.params)
            m.submodules[f"matrix{node}"] = Shared("matrix", matrix)
            wiring.connect(m, tile.arrival, matrix.arrival)
            expose(m, self.weights(node), matrix.weights)
            m.d.comb += matrix.tile.eq(node)
            if node < len(columns):
                offer = columns[node].offer
                _select(m, offer.valid, offer, matrix.product, tile.command)
            else:
                wiring.connect(m, matrix.product, tile.command)

    def _add_vector_unit(self, m: Module, corner: Tile, columns: list[Column]) -> None:
        unit = VectorUnit(self.params)
        m.submodules.vector = Shared("vector", unit)
        expose(m, self.model, unit)
        wiring.connect(m, corner.arrival, unit.arrival)
        m.d.comb += unit.mesh_busy.eq(self.busy)
        m.d.comb += corner.root_has_room.eq(columns[0].has_room & unit.has_room)
        for x, column in enumerate(columns):
            own, host = unit.column(x), self.column(x)
            _select(m, unit.running, own.command, host.command, column.command)
            for taker, is_turn in ((own.result, unit.running), (host.result, ~unit.running)):
                m.d.comb += taker.valid.eq(column.result.valid & is_turn)
                m.d.comb += taker.payload.eq(column.result.payload)
            m.d.comb += column.result.ready.eq(
                Mux(unit.running, own.result.ready, host.result.ready)
            )


def _select(
    m: Module,
    takes_first: Value,
    first: stream.Interface,
    second: stream.Interface,
    sink: stream.Interface,
) -> None:
    m.d.comb += [
        sink.valid.eq(Mux(takes_first, first.valid, second.valid)),
        sink.payload.eq(Mux(takes_first, first.payload, second.payload)),
        first.ready.eq(sink.ready & takes_first),
        second.ready.eq(sink.ready & ~takes_first),
    ]
