"""What the matrix lanes' flits hold, and their port to the memory."""

from typing import Protocol

from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kvloom.hw.interfaces import Interface, Strobe, strobe
from kvloom.hw.layouts import Spread, layout
from kvloom.spec import matrix
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import FlitKind

MATRIX_TAG = layout(matrix.MATRIX_TAG, kind=FlitKind, step=matrix.MatrixStep)
PRODUCT_TAG = layout(matrix.PRODUCT_TAG, kind=FlitKind)
PLACE_WORD, BEGIN_WORD = layout(matrix.PLACE_WORD), layout(matrix.BEGIN_WORD)
MATRIX_LAYOUTS = {
    "The tag of activations and of a matrix task": MATRIX_TAG,
    "The first word of a matrix task": PLACE_WORD,
    "The second word of a matrix task": BEGIN_WORD,
    "The tag of a product": PRODUCT_TAG,
}


class WeightReads(Interface, Protocol):
    read: stream.Interface
    data: Strobe


def weight_reads(params: AcceleratorParams) -> wiring.Signature:
    """A ``read`` asks for the first ``words`` of a burst; they come back on ``data``, in order."""
    read = Spread(burst=PLACE_WORD["burst"].width, words=range(matrix.BURST_WORDS + 1))
    data = strobe(word=params.memory_bits)
    return wiring.Signature({"read": Out(stream.Signature(read)), "data": In(data)})
