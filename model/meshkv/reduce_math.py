"""The arithmetic of a reduce root, bit for bit. ``reduce`` has the timing.

A word is a row of 64-bit pieces, lowest first. ``i`` picks one of the roots.
"""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.fp.add import add
from kvloom.model.fp.mul import mul
from kvloom.model.fp.recip import recip
from kvloom.model.jit import kernel
from kvloom.model.meshkv.accumulator import Words, element, pair, rescale
from kvloom.spec.attention import LEVEL_BITS, AttentionParams
from kvloom.spec.fp import FP32

_PART = np.dtype([(name, np.int64) for name in ("flit", "fresh", "stored_drop", "part_drop")])
_SLOT = np.dtype([(name, np.int64) for name in ("merged", "maximum", "total")])
_LEVEL_SIGN = 1 << LEVEL_BITS - 1


class RootMath(NamedTuple):
    """The data in ``count`` roots.

    Attributes:
        part: The part under way, ``[i]``.
        slots: ``[i, slot]``.
        vectors: Weighted sums of values, ``[i, slot, word, element]``.
    """

    part: Any
    slots: Any
    vectors: Words


def new_root_math(params: AttentionParams, count: int) -> RootMath:
    slots = (count, params.root_slots)
    return RootMath(
        part=np.zeros(count, _PART).view(np.recarray),
        slots=np.zeros(slots, _SLOT).view(np.recarray),
        vectors=np.zeros((*slots, params.result_flits, params.word_elements), np.int64),
    )


@kernel
def merge_word(roots: RootMath, i: int, slot: int, parts: int, word: Words) -> None:
    """Work on a word that is taken: scale both sides to the higher maximum, and add."""
    part, head = roots.part[i], roots.slots[i, slot]
    if part.flit == 0:
        level = (element(word, 1) & 2 * _LEVEL_SIGN - 1 ^ _LEVEL_SIGN) - _LEVEL_SIGN
        part.fresh = head.merged == 0
        maximum = level if part.fresh else max(level, head.maximum)
        part.stored_drop = maximum - head.maximum
        part.part_drop = maximum - level
        head.maximum = maximum
        head.merged = (head.merged + 1) % parts
        head.total = _merged(part, head.total, element(word, 0))
    else:
        row = roots.vectors[i, slot, part.flit - 1]
        for at in range(len(row)):
            row[at] = _merged(part, row[at], element(word, at))
    part.flit = (part.flit + 1) % (1 + roots.vectors.shape[2])


@kernel
def _merged(part: Any, stored: int, arriving: int) -> int:
    before = 0 if part.fresh else rescale(stored, part.stored_drop)
    return add(FP32, before, rescale(arriving, part.part_drop))


@kernel
def result_word(roots: RootMath, i: int, slot: int, index: int, out: Words) -> None:
    """Word ``index`` of a result; the timing has ``result_slot`` and ``result_index``."""
    inverse = recip(FP32, rescale(roots.slots[i, slot].total, 0))
    row = roots.vectors[i, slot, index]
    for piece in range(len(row) // 2):
        low = mul(FP32, FP32, rescale(row[2 * piece], 0), inverse)
        out[piece] = pair(low, mul(FP32, FP32, rescale(row[2 * piece + 1], 0), inverse))
