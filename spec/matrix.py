"""A tile's matrix lanes: how a matrix is stored, the flits that drive them, and their numbers.

A *panel* is as many rows as make one flit of FP32 sums. Panel ``n`` of a matrix lies at tile ``n``
modulo the tiles, and a tile's panels follow one another in its memory. A panel holds its rows in
order, each padded with zeros to whole words and whole groups. With scales, every ``scale_period``
words of a panel follow a word that holds their groups' scales, lowest first.
"""

from enum import IntEnum
from typing import NamedTuple

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.elements import ELEMENTS, GROUP, SCALE, Element
from kvloom.spec.fabric import KIND_BITS
from kvloom.spec.fields import Fields, bits_for
from kvloom.spec.fixed_point import VALUE_BITS
from kvloom.spec.fp import FP32
from kvloom.spec.noc import MAX_TILES
from kvloom.spec.weights import MAX_COLUMNS, MAX_SEATS

ACTIVATION_BITS = 16
"""An activation is a signed integer under the largest FP32 exponent in its ``GROUP``."""
TERM_BITS = 44
"""The signed field in which a slice's sum lines up with the largest that the task could have."""
SHIFT_BITS = 6
SCALED_SUM_BITS = 25
"""The most of a slice's sum that is multiplied by its scale: what one DSP takes."""
TO_FP32_LATENCY = 7

BURST_WORDS = 32
"""A matrix starts at a multiple of this many words, and is read so many at a time."""
PANEL_PLACES = 32
"""The panels that can have been asked of the memory and not yet sent."""
PANEL_BITS = 18
SEAT_BITS = bits_for(MAX_SEATS)


class MatrixStep(IntEnum):
    ACTIVATIONS = 0
    PLACE = 1  # A task's first word.
    BEGIN = 2  # Its second, which starts it.


MATRIX_TAG: Fields = (
    ("kind", KIND_BITS),
    ("step", 2),
    ("seat", SEAT_BITS),
    ("first", 1),
    ("exponent", FP32.exponent_bits),
)
"""A seat's activations come in order, from the ``first``. A task's ``seat`` is the last in use."""
PLACE_WORD: Fields = (("burst", 28), ("panel_words", 22), ("top", 8))
"""Where a tile's panels start, the size of each, and the top exponent of any scale or weight."""
BEGIN_WORD: Fields = (
    ("last_word", bits_for(MAX_COLUMNS)),
    ("rounds", PANEL_BITS),
    ("extra", bits_for(MAX_TILES)),
)
"""A row's last word. Every tile has ``rounds`` panels, and the first ``extra`` have one more."""
PRODUCT_TAG: Fields = (("kind", KIND_BITS), ("seat", SEAT_BITS), ("panel", PANEL_BITS))


class MatrixShape(NamedTuple):
    """Compiled code can read the fields, but not the properties.

    Attributes:
        slice_elements: The weights of a word that are summed under one exponent.
        scale_period: The words of weights for each word of scales; 0 in a format without scales.
        columns: The longest row, padded.
        dropped_bits: The low bits of a slice's sum that its scale does not meet.
        share_bits: A slice's signed sum, after that.
        exponent_offset: Added to the two top exponents, it gives that of a row's sum's lowest bit.
        most_awaited: The words that can have been asked of the memory and not had.
        latency: From a panel's last word until its sums are queued.
    """

    element: Element
    seats: int
    tiles: int
    word_elements: int
    slice_elements: int
    flit_elements: int
    panel_rows: int
    scale_period: int
    columns: int
    dropped_bits: int
    share_bits: int
    exponent_offset: int
    most_awaited: int
    latency: int

    @property
    def slices(self) -> int:
        return self.word_elements // self.slice_elements

    @property
    def lookup_stages(self) -> int:
        """From a word's place in its row to its activations: read, register, and perhaps pick."""
        return 2 + (self.flit_elements > self.word_elements)

    @property
    def unpack_latency(self) -> int:
        """From a word's arrival until its weights meet the activations."""
        return 1 + self.lookup_stages if self.scale_period else 6 + _levels(self.slice_elements)

    @property
    def lanes_latency(self) -> int:
        """From a panel's last weights until its word of sums."""
        sums = 1 + _levels(self.slice_elements) + bool(self.scale_period)
        return sums + 2 + _levels(self.slices) + 1 + TO_FP32_LATENCY + 1

    def row_words(self, columns: int) -> int:
        unit = max(GROUP, self.word_elements)
        return -(-columns // unit) * unit // self.word_elements

    def panel_words(self, columns: int) -> int:
        words = self.panel_rows * self.row_words(columns)
        return words + (-(-words // self.scale_period) if self.scale_period else 0)


def _levels(leaves: int) -> int:
    return (leaves - 1).bit_length()


def matrix_shape(p: AcceleratorParams) -> MatrixShape:
    element = ELEMENTS[p.weights]
    word_elements = p.memory_bits // element.bits
    slice_elements, unit = min(GROUP, word_elements), max(GROUP, word_elements)
    digits = element.bits if element.scaled else 1 + VALUE_BITS
    sum_bits = digits + ACTIVATION_BITS - 1 + _levels(slice_elements)
    if element.scaled:
        dropped = max(0, sum_bits - SCALED_SUM_BITS)
        share_bits, unit_power = (
            sum_bits - dropped + SCALE.precision,
            SCALE.bias + SCALE.fraction_bits,
        )
    else:
        dropped, share_bits, unit_power = 0, sum_bits, element.bias + VALUE_BITS - 1
    registers = 8  # Of the streamer, and of an AXI port.
    shape = MatrixShape(
        element=element,
        seats=p.seats,
        tiles=p.mesh.nodes,
        word_elements=word_elements,
        slice_elements=slice_elements,
        flit_elements=p.payload_bits // ACTIVATION_BITS,
        panel_rows=p.result_elements,
        scale_period=element.scaled * GROUP * element.bits // SCALE.width,
        columns=-(-max(p.hidden, p.mlp, p.heads * p.head_dim) // unit) * unit,
        dropped_bits=dropped,
        share_bits=share_bits,
        exponent_offset=dropped - unit_power - (ACTIVATION_BITS - 2) - (TERM_BITS - share_bits),
        most_awaited=BURST_WORDS * (2 + -(-(p.memory_latency + registers) // BURST_WORDS)),
        latency=0,
    )
    return shape._replace(latency=shape.unpack_latency + shape.lanes_latency + 1)
