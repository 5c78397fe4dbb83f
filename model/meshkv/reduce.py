"""The timing of a reduce root, which never depends on data. ``reduce_math`` has the arithmetic.

Each function takes one record of ``new_root_timing`` and the cycle number.
"""

from typing import Any

import numpy as np

from kvloom.model.bits import NEVER
from kvloom.model.jit import inlined
from kvloom.spec.attention import (
    INVERT_LATENCY,
    MAX_ROOT_SLOTS,
    MERGE_LATENCY,
    NORMALISE_LATENCY,
    AttentionParams,
)

_TIMING = np.dtype(
    [
        ("word_steps", np.int64),
        ("result_flits", np.int64),
        ("part_index", np.int64),  # Of the next word, in its part.
        ("ready_at", np.int64),
        ("result_slot", np.int64),
        ("result_index", np.int64),
        ("result_at", np.int64),
        ("open_slots", np.int64),
        ("idle_from", np.int64),
        ("idle_to", np.int64),
        ("merged", np.int64, MAX_ROOT_SLOTS),  # Parts that each slot has had.
    ],
    align=True,
)


def new_root_timing(params: AttentionParams, count: int) -> np.recarray[Any, Any]:
    timing = np.zeros(count, _TIMING).view(np.recarray)
    timing["word_steps"], timing["result_flits"] = params.word_steps, params.result_flits
    timing["result_at"] = timing["idle_to"] = NEVER
    return timing


@inlined
def root_ready(t: Any, now: int) -> bool:
    return now >= t.ready_at


@inlined
def take_root_word(t: Any, now: int, slot: int, parts: int) -> None:
    if t.part_index == 0:
        t.open_slots += t.merged[slot] == 0
        t.merged[slot] += 1
        t.idle_to = min(t.idle_to, now)
    t.ready_at = now + (t.word_steps if t.part_index else 1)
    t.part_index += 1
    if t.part_index <= t.result_flits:
        return
    t.part_index = 0
    t.ready_at += MERGE_LATENCY + 1
    if t.merged[slot] == parts:
        t.merged[slot] = 0
        t.result_slot = slot
        t.result_at = t.ready_at + INVERT_LATENCY + t.word_steps + NORMALISE_LATENCY
        t.ready_at = NEVER


@inlined
def result_valid(t: Any, now: int) -> bool:
    return now >= t.result_at


@inlined
def result_last(t: Any) -> bool:
    return t.result_index == t.result_flits - 1


@inlined
def take_result(t: Any, now: int) -> None:
    if not result_last(t):
        t.result_index += 1
        t.result_at = now + t.word_steps + NORMALISE_LATENCY
        return
    t.result_index = 0
    t.result_at = NEVER
    t.ready_at = now + 1
    t.open_slots -= 1
    if t.open_slots == 0:
        t.idle_from = now + 1
        t.idle_to = NEVER


@inlined
def root_idle(t: Any, now: int) -> bool:
    """Every slot that has had a word has given its result."""
    return t.idle_from <= now <= t.idle_to
