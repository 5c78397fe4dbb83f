"""``fabric`` behind AXI."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.axi.buses import AxiStream, Members, axi_stream, passes, receive, transmit
from kvloom.hw.axi.memory import MemoryPort, memory_bus
from kvloom.hw.axi.top import AxiTop, latch_error
from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import expose, fires, relay
from kvloom.hw.layouts import layout
from kvloom.hw.logic import named
from kvloom.hw.meshkv.fabric import Fabric, tile_ports
from kvloom.spec.axi import REQUEST, bus_bytes, fabric_view
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import width_of

_QUEUED = 8
"""More chunks than can wait in a tile's queues, outside its slots."""


class TileStreams(wiring.Component):
    """A tile's requests and responses as AXI streams. `owing`: some answer has yet to leave."""

    asks: AxiStream
    answers: AxiStream
    request: stream.Interface
    response: stream.Interface
    owing: Signal

    def __init__(self, params: FabricParams) -> None:
        self.params, tile = params, tile_ports(params)
        super().__init__(
            {
                "asks": In(axi_stream(bus_bytes(width_of(REQUEST)))),
                "answers": Out(axi_stream(bus_bytes(params.payload_bits), last=True)),
                "request": tile["request"].flip(),
                "response": tile["response"].flip(),
                "owing": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        relay(m, receive(m, "requests", self.asks, layout(REQUEST)), self.request)
        word, leaving = (
            self.response.payload,
            transmit(m, "responses", self.answers, p.payload_bits),
        )
        relay(m, self.response, leaving, data=word.word, last=word.index == p.chunk_size - 1)
        asked = named(m, "asked", passes(self.asks))
        answered = named(m, "answered", passes(self.answers) & self.answers.tlast)
        owed = Signal(range(p.slots + _QUEUED))
        m.d.sync += owed.eq(owed + asked - answered)
        m.d.comb += self.owing.eq(owed != 0)
        return m


class FabricAxi(AxiTop[Fabric]):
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

    def elaborate(self, platform: object) -> Module:
        m, nodes = Module(), self.params.mesh.nodes
        per_tile = ("requests", "responses", "reads", "merged", "discarded")
        registers = self.begin(m, None, **dict.fromkeys(per_tile, nodes))
        ports = [MemoryPort(self.params) for _ in range(nodes)]
        streams = [TileStreams(self.params) for _ in range(nodes)]
        for node, (port, ends) in enumerate(zip(ports, streams, strict=True)):
            tile = self.core.tile(node)
            m.submodules[f"memory{node}"] = Shared("fabric_axi_memory", port)
            expose(m, getattr(self, f"m_axi_tile{node}"), port.bus)
            m.submodules[f"streams{node}"] = Shared("fabric_axi_streams", ends)
            expose(m, getattr(self, f"s_axis_request{node}"), ends.asks)
            expose(m, getattr(self, f"m_axis_response{node}"), ends.answers)
            wiring.connect(m, tile.memory, port.memory)
            wiring.connect(m, tile.request, ends.request)
            wiring.connect(m, tile.response, ends.response)
            m.d.comb += [
                port.page.eq(registers.page("base")),
                registers["reads"][node].eq(fires(port.memory.read)),
                registers["requests"][node].eq(passes(ends.asks)),
                registers["responses"][node].eq(passes(ends.answers) & ends.answers.tlast),
                registers["merged"][node].eq(tile.merged),
                registers["discarded"][node].eq(tile.discarded),
            ]
        m.d.sync += registers.status.busy.eq(Cat(ends.owing for ends in streams).any())
        latch_error(m, registers, "read_error", Cat(port.read_error for port in ports).any())
        return m
