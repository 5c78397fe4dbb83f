"""The vector unit's instructions, and its ports to the host and to the memory."""

from typing import Protocol

from amaranth import Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Interface, Strobe, strobe
from kvloom.hw.layouts import Spread, layout
from kvloom.spec import vector
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fp import FP32
from kvloom.spec.vector import Action, Function, Index, Source, VectorShape
from kvloom.spec.vector_ports import place_fields, read_fields, run_fields, seat_fields

INSTRUCTION = layout(
    vector.INSTRUCTION, action=Action, function=Function, source=Source, index=Index
)


class ModelMemory(Interface, Protocol):
    read: stream.Interface
    data: Strobe
    write: stream.Interface


class ModelPorts(Interface, Protocol):
    seat: Strobe
    run: Strobe
    running: Signal
    fault: Signal
    memory: ModelMemory


def word_layout(shape: VectorShape) -> data.ArrayLayout:
    return data.ArrayLayout(FP32.width, shape.lanes)


def results_signature(shape: VectorShape) -> wiring.Signature:
    """A word from the ALU: its ``place`` from ``d`` on, and whether it is the seat's ``last``."""
    return strobe(word=word_layout(shape), place=vector.PLACE_BITS, last=1)


def place_layout(params: AcceleratorParams) -> data.StructLayout:
    return layout(place_fields(params))


def model_memory(params: AcceleratorParams) -> wiring.Signature:
    word = params.payload_bits
    return wiring.Signature(
        {
            "read": Out(stream.Signature(Spread(**dict(read_fields(params))))),
            "data": In(strobe(last=1, word=word)),
            "write": Out(stream.Signature(Spread(address=vector.ADDRESS_BITS, word=word))),
        }
    )


def model_ports(params: AcceleratorParams) -> dict[str, wiring.Member]:
    return {
        "seat": In(strobe(**dict(seat_fields(params)))),
        "run": In(strobe(**dict(run_fields(params)))),
        "running": Out(1),
        "fault": Out(1),
        "memory": Out(model_memory(params)),
    }
