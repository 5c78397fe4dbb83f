"""Many cycles of a frame at once: as rows of words, and as the bit strings that VPI carries."""

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.frame import Frame, misfit

Rows = NDArray[np.uint64]
"""``Frame.words`` of consecutive cycles, one to a row."""
_BATCH_BYTES = 1 << 20
_BATCH_CYCLES = 2048


def largest_batch(inputs: Frame, outputs: Frame) -> int:
    """Cycles whose rows stay in the processor's cache."""
    return max(
        16, min(_BATCH_CYCLES, _BATCH_BYTES // (8 + inputs.words.nbytes + outputs.words.nbytes))
    )


class Packing:
    """A frame's wires side by side in one vector, each on a byte boundary, first wire lowest."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.offsets: dict[str, int] = {}
        chosen: list[int] = []
        full = Frame(frame.wires)
        for wire in frame.wires:
            self.offsets[wire.name] = 8 * len(chosen)
            first = 8 * frame.spans[wire.name].start
            chosen += range(first, first + (wire.width + 7) // 8)
            full[wire.name] = (1 << wire.width) - 1
        self.width = 8 * len(chosen)
        self.used = full.words
        self._bytes = np.array(chosen[::-1], np.intp)  # A bit string starts at the top.

        gated = [
            (word, frame.spans[wire.valid].start)
            for wire in frame.wires
            if wire.valid
            for word in range(frame.spans[wire.name].start, frame.spans[wire.name].stop)
        ]
        self._gated, self._gates = np.array(gated, np.intp).reshape(-1, 2).T

    def to_text(self, rows: Rows) -> NDArray[np.uint8]:
        """A row of the characters 0 and 1 for each cycle."""
        text = np.unpackbits(rows.view(np.uint8).take(self._bytes, axis=1), axis=1)
        text |= ord("0")
        return text

    def from_text(self, text: NDArray[np.uint8]) -> tuple[Rows, Rows | None]:
        """The values, and the bits that are X or Z if there are any."""
        values = self._rows(text == ord("1"))
        if not text.size or text.max() <= ord("1"):
            return values, None
        return values, self._rows(text > ord("1"))

    def _rows(self, bits: NDArray[np.bool_]) -> Rows:
        rows = np.zeros((len(bits), len(self.frame.words)), np.uint64)
        rows.view(np.uint8)[:, self._bytes] = np.packbits(bits, axis=1)
        return rows

    def require_fit(self, rows: Rows) -> None:
        """Compiled code fills the words directly, past the frame's own check."""
        if not (np.bitwise_or.reduce(rows) & ~self.used).any():
            return
        frame = Frame(self.frame.wires)
        frame.words[:] = rows[(rows & ~self.used).any(axis=1).argmax()]
        wire = next(wire for wire in frame.wires if frame[wire.name] >> wire.width)
        raise misfit(wire.name, frame[wire.name], wire.width)

    def mask(self, rows: Rows) -> None:
        """Zero each wire in the cycles in which its ``valid`` is low."""
        rows[:, self._gated] *= rows[:, self._gates] & np.uint64(1)
