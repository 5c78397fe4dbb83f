"""A matrix as the tiles store it: the rule for each format, on whole arrays."""

from typing import Any, NamedTuple

import numpy as np
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

from kvloom.model.fp.arrays import float_type, to_bits
from kvloom.spec.elements import ELEMENTS, GROUP, SCALE
from kvloom.spec.fields import pack
from kvloom.spec.fp import FORMATS
from kvloom.spec.matrix import BEGIN_WORD, PLACE_WORD, MatrixShape

_SCALE_BYTES = SCALE.width // 8


class Weights(NamedTuple):
    """Rows in the format ``name``: 16-bit patterns, or integers and each group's FP16 scale."""

    name: str
    elements: NDArray[Any]
    scales: NDArray[np.uint16]

    @property
    def values(self) -> NDArray[np.float32]:
        """What they are worth, exactly."""
        if self.name in FORMATS:
            return self.elements.view(float_type(FORMATS[self.name])).astype(np.float32)
        return self.elements * self.scales.view(np.float16).astype(np.float32).repeat(GROUP, 1)

    @property
    def top(self) -> int:
        """The largest exponent of any scale or, in a format without scales, of any weight."""
        fmt, bits = (
            (FORMATS[self.name], self.elements) if self.name in FORMATS else (SCALE, self.scales)
        )
        return max(1, int((bits & fmt.sign_bit - 1).max()) >> fmt.fraction_bits)

    @property
    def is_finite(self) -> bool:
        return self.top < FORMATS.get(self.name, SCALE).special_exponent


def from_blocks(name: str, blocks: NDArray[np.uint8]) -> Weights:
    """From rows of llama.cpp's blocks. There, byte ``j`` of ``q4_0`` has weights j and j + 16."""
    size = _SCALE_BYTES + GROUP * ELEMENTS[name].bits // 8
    scales, stored = np.split(blocks.reshape(len(blocks), -1, size), [_SCALE_BYTES], axis=2)
    if name == "q4_0":
        stored = np.concatenate([stored & 15, stored >> 4], axis=2) - np.uint8(8)
    elements = stored.reshape(len(blocks), -1).view(np.int8)
    return Weights(name, elements, scales.reshape(len(blocks), -1).copy().view(np.uint16))


def quantise(name: str, rows: NDArray[np.float32]) -> Weights:
    """Round to the format as llama.cpp does, after padding to whole groups."""
    if name in FORMATS:
        return Weights(name, to_bits(FORMATS[name], rows), np.zeros((len(rows), 0), np.uint16))
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % GROUP)])
    with np.errstate(all="ignore"):  # What is not finite shows in the scales.
        return from_blocks(name, quants.quantize(padded, GGMLQuantizationType[name.upper()]))


def panel_bytes(shape: MatrixShape, weights: Weights) -> NDArray[Any]:
    """``[panel, byte]`` for rows that make whole panels."""
    (rows, columns), word = weights.elements.shape, shape.word_elements * shape.element.bits // 8
    padded, panels = shape.row_words(columns) * shape.word_elements, rows // shape.panel_rows
    stored = np.pad(weights.elements, [(0, 0), (0, padded - columns)]).view(np.uint8)
    if shape.element.bits == 4:
        stored = stored[:, ::2] & 15 | stored[:, 1::2] << 4
    stored = stored.reshape(panels, -1)
    if not shape.scale_period:
        return stored
    scales = np.pad(weights.scales, [(0, 0), (0, padded // GROUP - weights.scales.shape[1])])
    periods = [
        np.pad(part, [(0, 0), (0, -part.shape[1] % size)]).reshape(panels, -1, size)
        for part, size in (
            (scales.view(np.uint8).reshape(panels, -1), word),
            (stored, shape.scale_period * word),
        )
    ]
    return np.concatenate(periods, axis=2).reshape(panels, -1)[
        :, : shape.panel_words(columns) * word
    ]


def task_words(
    shape: MatrixShape, burst: int, panels: int, columns: int, top: int
) -> tuple[int, int]:
    """The two words that have the tiles multiply by a matrix."""
    rounds, extra = divmod(panels, shape.tiles)
    return (
        pack(PLACE_WORD, burst=burst, panel_words=shape.panel_words(columns), top=top),
        pack(BEGIN_WORD, last_word=shape.row_words(columns) - 1, rounds=rounds, extra=extra),
    )
