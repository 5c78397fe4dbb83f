"""The timing of the MAC array, which never depends on data. ``mac_math`` has the arithmetic.

Each function takes one record of ``new_mac_timing`` and the cycle number, so a cycle in which
nothing is offered needs no call.
"""

from typing import Any

import numpy as np

from kvloom.model.bits import NEVER
from kvloom.model.jit import inlined
from kvloom.spec.attention import MAX_CONTEXTS, AttentionParams

_RECENT = 32  # At least the longest score latency: an older token's weight is sure to be there.

_TIMING = np.dtype(
    [
        ("token_flits", np.int64),
        ("part_flits", np.int64),
        ("score_latency", np.int64),
        ("flush_latency", np.int64),
        ("flit", np.int64),  # Of the next beat, in its token.
        ("active", np.int64),  # A bit for each context that has yet to be flushed.
        ("flushed", np.int64),  # The context whose part is leaving.
        ("part_index", np.int64),
        ("part_at", np.int64),
        ("free_at", np.int64),
        ("idle_from", np.int64),
        ("idle_to", np.int64),
        ("k_tokens", np.int64, MAX_CONTEXTS),
        ("v_tokens", np.int64, MAX_CONTEXTS),
        ("weight_at", np.int64, (MAX_CONTEXTS, _RECENT)),
    ],
    align=True,
)


def new_mac_timing(params: AttentionParams, count: int) -> np.recarray[Any, Any]:
    assert params.score_latency <= _RECENT
    timing = np.zeros(count, _TIMING).view(np.recarray)
    for name in ("token_flits", "part_flits", "score_latency", "flush_latency"):
        timing[name] = getattr(params, name)
    timing["part_at"] = timing["idle_to"] = NEVER
    return timing


@inlined
def beat_ready(t: Any, now: int, context: int, is_v: bool) -> bool:
    """A V token waits for the weight of its K token, and any beat for a part to leave."""
    if now < t.free_at:
        return False
    if not is_v:
        return True
    waiting = t.k_tokens[context] - t.v_tokens[context]
    if waiting > _RECENT:
        return True
    return waiting > 0 and t.weight_at[context, t.v_tokens[context] & _RECENT - 1] <= now


@inlined
def take_beat(t: Any, now: int, context: int, is_v: bool) -> None:
    t.active |= 1 << context
    t.idle_to = min(t.idle_to, now)
    t.flit += 1
    if t.flit < t.token_flits:
        return
    t.flit = 0
    if is_v:
        t.v_tokens[context] += 1
    else:
        t.weight_at[context, t.k_tokens[context] & _RECENT - 1] = now + t.score_latency
        t.k_tokens[context] += 1


@inlined
def flush_ready(t: Any, now: int) -> bool:
    return now >= t.free_at


@inlined
def take_flush(t: Any, now: int, context: int) -> None:
    t.flushed = context
    t.part_at = now + t.flush_latency
    t.free_at = NEVER


@inlined
def part_valid(t: Any, now: int) -> bool:
    return now >= t.part_at


@inlined
def part_last(t: Any) -> bool:
    return t.part_index == t.part_flits - 1


@inlined
def take_part(t: Any, now: int) -> None:
    if not part_last(t):
        t.part_index += 1
        return
    t.part_index = 0
    t.part_at = NEVER
    t.free_at = now + 1
    t.active &= ~(1 << t.flushed)
    if t.active == 0:
        t.idle_from = now + 1
        t.idle_to = NEVER


@inlined
def mac_idle(t: Any, now: int) -> bool:
    """Every context that has taken a beat has been flushed, and its part has left."""
    return t.idle_from <= now <= t.idle_to
