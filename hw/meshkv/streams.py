"""The handshakes between the fabric's blocks, and the flits that they become."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import fires, handshake, layout
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import bits_for


def flit_offer(params: FabricParams) -> wiring.Signature:
    """A flit that a block wants injected."""
    return handshake(flit=layout(params.mesh_params.flit_fields))


def flit_arrival(params: FabricParams) -> wiring.Signature:
    """Whatever the router ejects; each block picks out its own kind."""
    return wiring.Signature({"valid": Out(1), "flit": Out(layout(params.mesh_params.flit_fields))})


def memory_reads(params: FabricParams) -> wiring.Signature:
    """A ``read`` names a chunk; its words come back on ``data``, in order."""
    read = handshake(address=layout(params.address_fields))
    return wiring.Signature({"read": Out(read), "data": In(handshake(word=params.payload_bits))})


def chunk_words(params: FabricParams, **more: Any) -> wiring.Signature:
    """Words of KV, each with its chunk and its place in that chunk."""
    address, index = layout(params.address_fields), bits_for(params.chunk_size)
    return handshake(address=address, index=index, word=params.payload_bits, **more)


def block_of(address: Any) -> Value:
    return Cat(address.segment, address.layer, address.owner)


def tile_bit(tile: Value, nodes: int) -> Value:
    return (Const(1) << tile)[:nodes]


def hear(m: Module, listener: Any, eject: Any) -> None:
    m.d.comb += [listener.valid.eq(eject.valid), listener.flit.eq(eject.flit)]


def share_injection(m: Module, inject: Any, offers: list[Any]) -> None:
    """Inject the first offer whose network has room. A packet of several flits may come only from
    the first offer, and keeps the others off its network until its tail has gone."""
    in_packet = Signal()
    with m.If(fires(offers[0])):
        m.d.sync += in_packet.eq(~offers[0].flit.tail)
    taken: Value = Const(0)
    for i, offer in enumerate(offers):
        shut_out = in_packet & (offer.flit.vn == offers[0].flit.vn) if i else Const(0)
        m.d.comb += offer.ready.eq(inject.ready.bit_select(offer.flit.vn, 1) & ~taken & ~shut_out)
        taken = taken | fires(offer)
    m.d.comb += [inject.valid.eq(taken), inject.flit.eq(offers[-1].flit)]
    for offer in offers[:-1]:
        with m.If(fires(offer)):
            m.d.comb += inject.flit.eq(offer.flit)
