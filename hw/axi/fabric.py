"""``fabric`` behind AXI."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import Members, axi_stream, passes, receive, transmit
from kvloom.hw.axi.memory import add_memory_ports, memory_bus
from kvloom.hw.axi.top import AxiTop, latch_error
from kvloom.hw.meshkv.fabric import Fabric
from kvloom.hw.meshkv.streams import view
from kvloom.spec.axi import REQUEST, bus_bytes, fabric_view
from kvloom.spec.fabric import FabricParams
from kvloom.spec.noc import width_of

_QUEUED = 8
"""More chunks than can wait in a tile's queues, outside its slots."""


class FabricAxi(AxiTop):
    """Any tile asks for a chunk of the KV cache, and gets its words from the tile that holds it.

    Ports:
        s_axis_requestN: A `request` in each beat. `group` is the number of tiles, this one
            included, that will ask for that chunk at about this time.
        m_axis_responseN: Each chunk's words, in the order asked, with `tlast` on its last.
        m_axi_tileN: Reads the chunks that tile N is home to. Word `i` of a chunk is at
            `base + address * CHUNK_BYTES + i * BEAT_BYTES`, whichever tile reads it.
    """

    def __init__(self, params: FabricParams, module: str) -> None:
        self.params = params
        buses: Members = {}
        for node in range(params.mesh.nodes):
            buses |= {
                f"s_axis_request{node}": In(axi_stream(bus_bytes(width_of(REQUEST)))),
                f"m_axis_response{node}": Out(
                    axi_stream(bus_bytes(params.payload_bits), last=True)
                ),
                f"m_axi_tile{node}": Out(memory_bus(params, writes=False)),
            }
        super().__init__(fabric_view(params), Fabric(params), module, buses)

    def elaborate(self, platform: Any) -> Module:
        m, nodes = Module(), self.params.mesh.nodes
        per_tile = ("requests", "responses", "reads", "merged", "discarded")
        registers = self.begin(m, **dict.fromkeys(per_tile, nodes))
        ports = add_memory_ports(m, self, registers, "fabric", writes=False)
        for node, port in enumerate(ports):
            wiring.connect(m, getattr(self.core, f"tile{node}").memory, port.memory)
        busy = Cat(self._streams(m, registers, node) for node in range(nodes))
        m.d.sync += registers.status.busy.eq(busy.any())
        latch_error(m, registers, "read_error", Cat(port.read_error for port in ports).any())
        return m

    def _streams(self, m: Module, registers: Any, node: int) -> Value:
        """Returns whether the tile owes an answer."""
        p, tile = self.params, getattr(self.core, f"tile{node}")
        asks = getattr(self, f"s_axis_request{node}")
        answers = getattr(self, f"m_axis_response{node}")
        waiting = receive(m, f"requests{node}", asks, width_of(REQUEST))
        request, word = view(REQUEST, waiting.r_data), tile.response
        last = word.index == p.chunk_size - 1
        leaving = transmit(m, f"responses{node}", answers, word.valid, word.word, last)
        answered = passes(answers) & answers.tlast
        owed = Signal(range(p.slots + _QUEUED), name=f"owed{node}")
        m.d.sync += owed.eq(owed + passes(asks) - answered)
        m.d.comb += [
            tile.request.valid.eq(waiting.r_rdy),
            tile.request.address.eq(request.address),
            tile.request.group.eq(request.group),
            waiting.r_en.eq(tile.request.ready),
            word.ready.eq(leaving.w_rdy),
            registers.requests[node].eq(passes(asks)),
            registers.responses[node].eq(answered),
            registers.merged[node].eq(tile.merged),
            registers.discarded[node].eq(tile.discarded),
        ]
        return owed != 0
