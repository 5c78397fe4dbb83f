"""Bit tricks on 64-bit words that compile to one instruction and also run as plain Python."""

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic, overload

from kvloom.model.jit import fragment

_WORD = (1 << 64) - 1
NEVER, NOT_YET = 1 << 62, -(1 << 62)
"""Timestamps later, and earlier, than any cycle."""


def lowest_bit(word: int) -> int:
    """The position of the lowest set bit of a word that is not zero."""
    return (int(word) & -int(word)).bit_length() - 1


def bit_count(word: int) -> int:
    return (int(word) & _WORD).bit_count()


@intrinsic
def _cttz(context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.int64), emit


@intrinsic
def _ctpop(context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


overload(lowest_bit, inline="always")(lambda word: lambda word: _cttz(word))  # type: ignore
overload(bit_count, inline="always")(lambda word: lambda word: _ctpop(word))  # type: ignore


@fragment
def bit(position: int) -> int:
    """A signed word with bit ``position mod 64`` set."""
    return np.int64(1) << (position & 63)  # type: ignore


@fragment
def add_member(members: np.ndarray, index: int) -> None:
    """Put ``index`` in a set that is held as an array of words."""
    members[index >> 6 & 0xFF] |= bit(index)


@fragment
def copy_words(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i]


def to_words(value: int, count: int) -> np.ndarray:
    """An unsigned integer as ``count`` signed words, lowest first."""
    return np.frombuffer(value.to_bytes(8 * count, "little"), np.int64).copy()


def from_words(words: np.ndarray) -> int:
    return int.from_bytes(words.tobytes(), "little")


def records(count: int, *counters: str, **arrays: int | tuple[int, ...]) -> Any:
    """``count`` zeroed records of 64-bit integers: a field per name, an array per keyword."""
    fields = [(name, np.int64, ()) for name in " ".join(counters).split()]
    fields += [(name, np.int64, shape) for name, shape in arrays.items()]
    return np.zeros(count, np.dtype(fields, align=True)).view(np.recarray)
