"""The streams between the fabric's blocks, and between them and the router."""

from typing import Protocol

from amaranth import Cat, Module, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Interface, Strobe, fires, strobe
from kvloom.hw.layouts import Spread
from kvloom.hw.logic import choose, named
from kvloom.hw.meshkv.flits import address_layout
from kvloom.hw.noc.link import LocalPort, flit_layout
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import bits_for


class MemoryReads(Interface, Protocol):
    read: stream.Interface
    data: stream.Interface


class TileReads(Interface, Protocol):
    read: stream.Interface
    data: Strobe


def flit_offer(params: FabricParams) -> stream.Signature:
    """A flit that a block wants injected."""
    return stream.Signature(Spread(flit=flit_layout(params.mesh_params)))


def flit_arrival(params: FabricParams) -> wiring.Signature:
    """Whatever the router ejects; each block picks out its own kind."""
    return strobe(flit=flit_layout(params.mesh_params))


def chunk_addresses(params: FabricParams, **more: ShapeLike) -> stream.Signature:
    return stream.Signature(Spread(address=address_layout(params), **more))


def bare_words(params: FabricParams) -> stream.Signature:
    return stream.Signature(Spread(word=params.word_bits))


def memory_reads(params: FabricParams) -> wiring.Signature:
    """A ``read`` names a chunk; its words come back on ``data``, in order."""
    return wiring.Signature({"read": Out(chunk_addresses(params)), "data": In(bare_words(params))})


def tile_memory_reads(params: FabricParams) -> wiring.Signature:
    """Likewise, for a reader that always takes the words."""
    data = In(strobe(word=params.word_bits))
    return wiring.Signature({"read": Out(chunk_addresses(params)), "data": data})


def chunk_word(params: FabricParams, **more: ShapeLike) -> Spread:
    """A word of KV, with its chunk and its place in that chunk."""
    address, index = address_layout(params), bits_for(params.chunk_size)
    return Spread(address=address, index=index, word=params.word_bits, **more)


def written_word(params: FabricParams) -> Spread:
    """A word for the memory. Scales fill only part of one, so ``bytes`` says which to store."""
    return chunk_word(params, **{"bytes": params.word_bits // 8} if params.scale_words else {})


def hear(m: Module, listener: Strobe, eject: LocalPort) -> None:
    m.d.comb += [listener.valid.eq(eject.valid), listener.payload.flit.eq(eject.flit)]


def share_injection(m: Module, inject: LocalPort, **offers: stream.Interface) -> None:
    """Inject the offer that was chosen in the cycle before, so that a register steers the flit.

    The choice moves to the first offer that could go, unless that one ends its packet now. A packet
    of several flits may come only from the first offer, and keeps the others off its network until
    its tail has gone.
    """
    first = next(iter(offers.values()))
    chosen, in_packet = Signal(range(len(offers)), name="chosen_offer"), Signal()
    goes, waits = [], []
    for number, (name, offer) in enumerate(offers.items()):
        has_room = inject.ready.bit_select(offer.p.flit.vn, 1)
        if offer is not first:
            has_room &= ~(in_packet & (offer.p.flit.vn == first.p.flit.vn))
        may_go = named(m, f"{name}_may_go", offer.valid & has_room)
        m.d.comb += offer.ready.eq(has_room & (chosen == number))
        goes.append(named(m, f"{name}_goes", fires(offer)))
        waits.append(named(m, f"{name}_waits", may_go & ~(goes[-1] & offer.p.flit.tail)))
    for number in reversed(range(len(offers))):
        with m.If(waits[number]):
            m.d.sync += chosen.eq(number)
    with m.If(goes[0]):
        m.d.sync += in_packet.eq(~first.p.flit.tail)
    flits = [offer.p.flit.as_value() for offer in offers.values()]
    m.d.comb += [inject.valid.eq(Cat(goes).any()), inject.flit.eq(choose(chosen, flits))]
