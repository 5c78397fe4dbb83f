"""The twin of ``hw.meshkv.walker``, with the task that it walks."""

from typing import Any

from kvloom.model.bits import records
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import field
from kvloom.spec.accelerator import TASK_WORDS
from kvloom.spec.fields import shift_of

_NAMES = [name for word in TASK_WORDS for name, _ in word]
(
    START, OWNER, LAYER, KV_HEAD, GROUP, LAST_CONTEXT, LOCAL, WHOLE, COPY,
    FIRST_SEGMENT, LAST_SEGMENT, FIRST_CHUNK, LAST_CHUNK, FIRST_INDEX, LAST_INDEX,
) = range(len(_NAMES))  # fmt: skip
"""Indices into a walker's ``task``."""
_PLACES = tuple(
    (second, shift_of(word, name), shift_of(word, name) + width)
    for second, word in enumerate(TASK_WORDS)
    for name, width in word
)


def new_walkers(count: int) -> Any:
    return records(count, "walking segment kv_head is_v step context", task=len(_NAMES))


@kernel
def take_descriptor(w: Any, second: int, word: int) -> None:
    for i, (which, start, end) in enumerate(_PLACES):
        if which == second:
            w.task[i] = field(word, start, end)
    if second:
        w.walking, w.segment = True, w.task[START]


@fragment
def _chunk(w: Any) -> int:
    return w.step + (w.task[FIRST_CHUNK] if w.segment == w.task[FIRST_SEGMENT] else 0)


@fragment
def wanted_address(w: Any, setup: Any) -> int:
    block = w.task[OWNER] << setup.owner_at | w.task[LAYER] << setup.layer_at
    kv_head = w.kv_head if w.task[WHOLE] else w.task[KV_HEAD]
    within = kv_head << setup.kv_head_at | w.is_v << setup.is_v_at | _chunk(w)
    return block | w.segment << setup.segment_at | within


@fragment
def next_segment(w: Any) -> None:
    w.segment = w.task[FIRST_SEGMENT] if w.segment == w.task[LAST_SEGMENT] else w.segment + 1
    w.walking = w.segment != w.task[START]


@fragment
def request_made(w: Any, setup: Any) -> None:
    last_chunk = w.task[LAST_CHUNK] if w.segment == w.task[LAST_SEGMENT] else setup.chunks - 1
    if w.context != w.task[LAST_CONTEXT]:
        w.context += 1
    elif _chunk(w) != last_chunk:
        w.context, w.step = 0, w.step + 1
    elif not w.is_v:
        w.context, w.step, w.is_v = 0, 0, 1
    elif w.task[WHOLE] and w.kv_head != setup.kv_heads - 1:
        w.context, w.step, w.is_v, w.kv_head = 0, 0, 0, w.kv_head + 1
    else:
        w.context = w.step = w.is_v = w.kv_head = 0
        next_segment(w)


@fragment
def is_used(w: Any, setup: Any, address: int, index: int) -> bool:
    """Whether a word is one of the task's tokens, and of its KV head."""
    segment, chunk = (
        field(address, setup.segment_at, setup.layer_at),
        field(address, 0, setup.is_v_at),
    )
    task = w.task
    if segment == task[FIRST_SEGMENT] and chunk == task[FIRST_CHUNK] and index < task[FIRST_INDEX]:
        return False
    if segment == task[LAST_SEGMENT] and chunk == task[LAST_CHUNK] and index > task[LAST_INDEX]:
        return False
    return field(address, setup.kv_head_at, setup.segment_at) == task[KV_HEAD]
