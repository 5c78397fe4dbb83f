"""Where a model lies in the tiles' memories.

Every tile's share has the same layout. The program and all that is not a matrix or a table are used
only in share 0. Places are in bytes from the start of the model's part of a share.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES
from kvloom.spec.matrix import BURST_WORDS, matrix_shape
from kvloom.spec.vector import READ_WORDS, vector_shape


class Table(NamedTuple):
    """Rows that lie ``pitch`` bytes apart."""

    start: int
    pitch: int


class Strip(NamedTuple):
    """Some ``panels`` of a tensor, from row ``first`` on, that the tiles multiply by in one go."""

    tensor: str
    first: int
    panels: int
    columns: int
    start: int


@dataclass
class Layout:
    """``size`` is what has been placed so far."""

    params: AcceleratorParams
    size: int
    vectors: dict[str, Table] = field(default_factory=dict)
    strips: list[Strip] = field(default_factory=list)

    def _take(self, size: int, alignment: int) -> int:
        start = self.size + -self.size % alignment
        self.size = start + size
        return start

    def end_page(self) -> int:
        return self._take(0, PAGE_BYTES)

    def table(self, rows: int, words: int, *, striped: bool = False) -> Table:
        """Rows of the vector unit's words."""
        word, shares = (
            self.params.payload_bits // 8,
            1 << striped * vector_shape(self.params).table_bits,
        )
        pitch = (words + -words % READ_WORDS) * word
        return Table(self._take(-(-rows // shares) * pitch, READ_WORDS * word), pitch)

    def vector(self, name: str, words: int) -> Table:
        self.vectors[name] = self.table(1, words)
        return self.vectors[name]

    def strip(self, tensor: str, first: int, panels: int, columns: int) -> Strip:
        shape, word = matrix_shape(self.params), self.params.memory_bits // 8
        size = -(-panels // shape.tiles) * shape.panel_words(columns) * word
        self.strips.append(
            Strip(tensor, first, panels, columns, self._take(size, BURST_WORDS * word))
        )
        return self.strips[-1]
