"""The wires between routers, and between a router and its tile."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import layout
from kvloom.spec.noc import VNS, MeshParams


def link(params: MeshParams) -> wiring.Signature:
    """From one router to the next. The receiver cannot stall it: the sender counts credits, one
    for each cycle in which ``credit[vn]`` is high. ``flit`` is zero while ``valid`` is low."""
    flit = layout(params.flit_fields)
    return wiring.Signature({"valid": Out(1), "flit": Out(flit), "credit": In(VNS)})


def local_port(params: MeshParams) -> wiring.Signature:
    """Between a tile and its router, with a ``ready`` bit for each virtual network."""
    flit = layout(params.flit_fields)
    return wiring.Signature({"valid": Out(1), "flit": Out(flit), "ready": In(VNS)})
