"""The KV fabric: a mesh with TaKV, a home and a requester at every tile."""

from typing import Protocol

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.hierarchy import Shared
from kvloom.hw.interfaces import Interface, expose, relay
from kvloom.hw.layouts import fill
from kvloom.hw.meshkv.home import Home
from kvloom.hw.meshkv.requester import Requester
from kvloom.hw.meshkv.streams import (
    MemoryReads,
    chunk_addresses,
    chunk_word,
    hear,
    memory_reads,
    share_injection,
)
from kvloom.hw.meshkv.takv import Takv
from kvloom.hw.noc.link import LocalPort, local_port
from kvloom.hw.noc.mesh import add_routers
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import bits_for


class TilePorts(Interface, Protocol):
    request: stream.Interface
    response: stream.Interface
    memory: MemoryReads
    resend: Signal
    merged: Signal
    discarded: Signal


def tile_ports(params: FabricParams) -> dict[str, wiring.Member]:
    return {
        "request": In(chunk_addresses(params, group=range(params.mesh.nodes + 1))),
        "response": Out(stream.Signature(chunk_word(params))),
        "memory": Out(memory_reads(params)),
        "resend": In(1),
        "merged": Out(1),
        "discarded": Out(1),
    }


class Endpoint(wiring.Component):
    """All of a fabric tile but its router."""

    tile: Signal
    inject: LocalPort
    eject: LocalPort
    request: stream.Interface
    response: stream.Interface
    memory: MemoryReads
    resend: Signal
    merged: Signal
    discarded: Signal

    def __init__(self, params: FabricParams) -> None:
        self.params = params
        port = local_port(params.mesh_params)
        network = {"tile": In(bits_for(params.mesh.nodes)), "inject": Out(port), "eject": In(port)}
        super().__init__(network | tile_ports(params))

    def elaborate(self, platform: object) -> Module:
        m, p = Module(), self.params
        m.submodules.takv = takv = Takv(p, swaps=0)
        m.submodules.home = home = Home(p)
        m.submodules.requester = requester = Requester(p, shares=p.multicast)
        wiring.connect(m, home.memory, wiring.flipped(self.memory))
        hear(m, home.arrival, self.eject)
        hear(m, requester.arrival, self.eject)
        share_injection(m, self.inject, fetch=requester.offer, data=home.offer)
        relay(m, self.request, requester.request, home=takv.home)
        relay(m, requester.response, self.response)
        takes_fetches = Signal(init=1)
        m.d.sync += takes_fetches.eq(home.has_room)
        m.d.comb += [
            # Data has reserved space; with fetches on network 1, so have they.
            self.eject.ready.eq(Cat(takes_fetches, 1)),
            *fill(takv.block, self.request.p.address),
            requester.tile.eq(self.tile),
            home.resend.eq(self.resend),
            self.merged.eq(home.merged),
            self.discarded.eq(requester.discarded),
        ]
        return m


class Fabric(wiring.Component):
    """Any tile asks for a chunk of the KV cache, and gets its words from the tile that holds it.

    Tile `x + width * y` is in column x and row y; (0, 0) is the north-west corner. Whatever has
    `valid` and `ready` passes in a cycle in which both are high. An `address` is, from its lowest
    bit up: `chunk`, `is_v`, `kv_head`, `segment`, `layer`, `owner` (the stream, or `batch` for a
    shared prefix).

    Ports:
        tileN_request: A chunk to fetch. `group` is the number of tiles, this one included, that
            will ask for it at about this time; its home waits for them and sends it once.
        tileN_response: The words of each requested chunk, in the order asked.
        tileN_memory_read, tileN_memory_data: This tile's share of the cache. Answer each read
            with the chunk's words, in order, no sooner than the next cycle.
        tileN_resend: Sends the word that leaves now twice, to test duplicate suppression. Tie low.
        tileN_merged: A fetch joined another's job at this home.
        tileN_discarded: A duplicate reached this tile and was thrown away.
    """

    def __init__(self, params: FabricParams) -> None:
        self.params = params
        tile = wiring.Signature(tile_ports(params))
        super().__init__({f"tile{index}": Out(tile) for index in range(params.mesh.nodes)})

    def tile(self, node: int) -> TilePorts:
        return getattr(self, f"tile{node}")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for index, router in enumerate(add_routers(m, self.params.mesh_params)):
            endpoint = Endpoint(self.params)
            m.submodules[f"endpoint{index}"] = Shared("kv_endpoint", endpoint)
            m.d.comb += endpoint.tile.eq(index)
            wiring.connect(m, endpoint.inject, router.inject)
            wiring.connect(m, router.eject, endpoint.eject)
            expose(m, self.tile(index), endpoint)
        return m
