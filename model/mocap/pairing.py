"""Which stages share their memory for KV."""

import operator

from kvloom.model.mocap.own import call_own
from kvloom.spec.errors import InputError

Pools = tuple[tuple[int, ...], ...]
"""Every stage, in exactly one group."""


def cross_half(stages: int, pool: int = 2) -> Pools:
    """Stages evenly spaced along the pipeline, so that they are never all full at once."""
    stride = -(-stages // pool)
    return tuple(tuple(range(first, stages, stride)) for first in range(stride))


def head_to_tail(stages: int) -> Pools:
    return tuple(tuple(sorted({first, stages - 1 - first})) for first in range((stages + 1) // 2))


def pools_for(pairing: str, stages: int, pool: int) -> Pools:
    """Under ``dynamic`` any stage may come to hold any other's KV, so all are one pool."""
    if pairing == "cross-half":
        return cross_half(stages, pool)
    if pairing == "head-to-tail":
        return head_to_tail(stages)
    if pairing == "dynamic":
        return cross_half(stages, stages)
    groups = call_own(
        pairing,
        lambda own: [tuple(sorted(map(operator.index, group))) for group in own(stages)],
        "take the stage count and return groups of stages, such as [(0, 2), (1, 3)]",
    )
    named = [stage for group in groups for stage in group]
    if len(set(named)) != len(named) or not all(0 <= stage < stages for stage in named):
        raise InputError(f"{pairing} must name each of stages 0 to {stages - 1} at most once")
    alone = [(stage,) for stage in range(stages) if stage not in named]
    return tuple(sorted(group for group in groups + alone if group))
