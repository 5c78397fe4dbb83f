"""From a checkpoint to the tiles' memories, a few million weights at a time."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from kvloom.model.engine.compiler import Program, compile_decoder
from kvloom.model.engine.decoder import Checkpoint, Rows, paired, table_format
from kvloom.model.engine.layout import Strip, Table
from kvloom.model.matrix.storage import Weights, panel_bytes
from kvloom.spec import progress
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.errors import InputError

Store = Callable[[int, int, bytes], object]
"""Puts bytes in a share, from a place on. Whatever is never stored must be zero."""
_PIECE_WEIGHTS = 1 << 21


def pack(checkpoint: Checkpoint, params: AcceleratorParams, store: Store) -> Program:
    """Store all but the program, which is returned."""
    packer = _Packer(checkpoint, compile_decoder(checkpoint.decoder, params), store)
    strips, tops = packer.program.layout.strips, {}
    with progress.task("packing the weights", sum(s.panels * s.columns for s in strips)) as advance:
        packer.tables()
        for name, table in packer.program.layout.vectors.items():
            packer.vector(name, table)
        for strip in strips:
            tops[strip] = packer.strip(strip)
            advance(strip.panels * strip.columns)
    return compile_decoder(checkpoint.decoder, params, tops)


def _pieces(rows: int, columns: int, unit: int) -> Iterator[Rows]:
    """Each starts at a multiple of ``unit``."""
    size = max(1, _PIECE_WEIGHTS // columns // unit) * unit
    return (np.arange(first, min(rows, first + size)) for first in range(0, rows, size))


class _Packer:
    def __init__(self, checkpoint: Checkpoint, program: Program, store: Store) -> None:
        self.checkpoint, self.program, self.store = checkpoint, program, store
        self.decoder, self.params = checkpoint.decoder, program.layout.params
        self.shapes = dict(self.decoder.tensors())

    def _sources(self, name: str, rows: Rows) -> Rows:
        is_rotated = name.partition(".")[2].partition("_")[0] in ("q", "k")
        return paired(rows, self.decoder.head_dim) if is_rotated else rows

    def _require_finite(self, name: str, is_finite: object, fmt: str) -> None:
        if not is_finite:
            raise InputError(
                f"{self.decoder.name}: the tensor {name} has a value that is not finite in {fmt}"
                + "; try --weights bf16" * (fmt not in ("bf16", "FP32"))
            )

    def _stored(self, name: str, rows: Rows, fmt: str) -> Weights:
        weights = self.checkpoint.stored(name, rows, fmt)
        self._require_finite(name, weights.is_finite, fmt)
        return weights

    def _deal(self, rows: NDArray[np.generic], first: int, table: Table, shares: int) -> None:
        """Rows from ``first`` on, which is a multiple of ``shares``."""
        data = np.ascontiguousarray(rows).view(np.uint8)
        data = np.pad(data, [(0, 0), (0, table.pitch - data.shape[1])])
        for share in range(min(shares, len(data))):
            self.store(
                share, table.start + first // shares * table.pitch, data[share::shares].tobytes()
            )

    def tables(self) -> None:
        d, program, shares = (
            self.decoder,
            self.program,
            1 << self.program.assembler.shape.table_bits,
        )
        for rows in _pieces(d.vocabulary, d.hidden, shares):
            halves = self._stored("embedding", rows, table_format(self.params.weights)).elements
            self._deal(halves, rows[0], program.embedding, shares)
        for positions in _pieces(self.params.capacity, d.head_dim, shares):
            angles = d.angles(positions).repeat(2, axis=1)
            signs = np.resize([-1, 1], d.head_dim)
            for values, table in zip(
                (np.cos(angles), signs * np.sin(angles)), program.rotations, strict=True
            ):
                self._deal((d.rope_gain * values).astype(np.float32), positions[0], table, shares)

    def vector(self, name: str, table: Table) -> None:
        (size,) = self.shapes[name]
        values = self.checkpoint.values(name, self._sources(name, np.arange(size)))
        self._require_finite(name, np.isfinite(values).all(), "FP32")
        gain = math.sqrt(size) if name.endswith("norm") else 1
        self.store(0, table.start, (gain * values).astype(np.float32).tobytes())

    def strip(self, strip: Strip) -> int:
        """Returns its top exponent. Rows past the tensor's end are zero; those of the head repeat
        its last, which can then win no argmax."""
        shape, (count, _) = self.program.assembler.lanes, self.shapes[strip.tensor]
        pitch, top = shape.panel_words(strip.columns) * self.params.memory_bits // 8, 0
        for rows in _pieces(
            strip.panels * shape.panel_rows, strip.columns, shape.tiles * shape.panel_rows
        ):
            sources = self._sources(strip.tensor, (strip.first + rows).clip(max=count - 1))
            weights = self._stored(strip.tensor, sources, self.params.weights)
            if strip.tensor != "head":
                weights.elements[rows >= count] = 0
            panels = panel_bytes(shape, weights)
            self._deal(panels, rows[0] // shape.panel_rows, Table(strip.start, pitch), shape.tiles)
            top = max(top, weights.top)
        return top
