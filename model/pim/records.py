"""Steps and commands as NumPy records, whose fields compiled code reads by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kvloom.spec.fields import Fields
from kvloom.spec.pim.commands import COLUMN_COMMAND, STEP

Record = Any
Records = np.ndarray[Any, Any]


def record_type(names: Iterable[str], kind: type = np.int32) -> np.dtype[Any]:
    return np.dtype((np.record, [(name, kind) for name in names]))


STEP_TYPE = record_type(name for name, _ in STEP)
COMMAND_TYPE = np.dtype(
    (
        np.record,
        [("cycle", np.int64), ("row", np.int32), *((name, np.int32) for name, _ in COLUMN_COMMAND)],
    )
)
"""A row or a column command, and the cycle in which the sequencer chose it."""


def pack(fields: Fields, record: Record) -> int:
    """The record as the bits of a port."""
    bits = 0
    for name, width in reversed(fields):
        value = int(record[name])
        assert 0 <= value < 1 << width, f"{name} = {value} needs more than {width} bits"
        bits = bits << width | value
    return bits


def pack_lanes(lanes: Records, width: int) -> int:
    """Bit patterns of ``width`` bits as one word, the first lowest."""
    return int.from_bytes(lanes.astype(f"<u{width // 8}").tobytes(), "little")
