"""The twin of ``share_injection`` in ``hw.meshkv.streams``: whose flit a tile injects."""

from kvloom.model.intrinsics import lowest_bit
from kvloom.model.jit import fragment
from kvloom.model.records import Record

SEND_PART, SEND_FETCH, SEND_COMMAND, SEND_DATA, SEND_NOTHING = range(5)
"""What a tile injects in a cycle, in order of priority."""


class Injection(Record):
    chosen: int = SEND_PART
    """Only this offer can go in this cycle."""
    in_part: bool = False
    """Some but not all of a part's flits have been injected."""


@fragment
def sender_of(injection: Injection, may_go: int) -> int:
    """``may_go`` is the set of offers that are valid and whose network has room for them."""
    return injection.chosen if may_go >> injection.chosen & 1 else SEND_NOTHING


@fragment
def step_injection(injection: Injection, may_go: int, part_tail: bool) -> None:
    """The choice moves to the first offer that could go, unless that one ends its packet now."""
    sender = sender_of(injection, may_go)
    if sender == SEND_PART:
        injection.in_part = not part_tail
    if sender != SEND_PART or part_tail:
        may_go &= ~(1 << sender)
    if may_go:
        injection.chosen = lowest_bit(may_go)
