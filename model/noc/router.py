"""The twin of ``hw.noc.router``'s control, packed so that five arbiters work at once.

``plain_router`` states the rules. Here a word has a twelve-bit *lane* for each output. A lane holds
a set of inputs, a count or a flag, and arithmetic on whole words treats all lanes with no branch.
No other module looks inside these words.
"""

import numpy as np

from kvloom.model.bits import NOT_YET
from kvloom.model.intrinsics import bit_count
from kvloom.model.jit import fragment
from kvloom.model.noc.channel import PORTS
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.noc import LOCAL, MAX_DEPTH, VNS

ALL_PORTS = (1 << PORTS) - 1
"""The set of all inputs, or of all outputs."""
_LANE = 12
_EACH = sum(1 << _LANE * output for output in range(PORTS))
"""A one in every lane. Multiplying by it copies a value to all lanes."""
_LOCAL_LANE = 1 << _LANE * LOCAL
_VALUE_BITS = max(MAX_DEPTH, ALL_PORTS).bit_length()
_VALUE = (1 << _VALUE_BITS) - 1
_LANES_OF = np.array(
    [sum(1 << _LANE * o for o in range(PORTS) if route >> o & 1) for route in range(1 << PORTS)]
)
"""For each set of outputs, a one in their lanes."""


class Router(Record):
    """Each array has an entry for each virtual network."""

    requests: Ints = ints(VNS)
    """Lanes of the inputs whose first flit has yet to leave by that output."""
    blocked: Ints = ints(VNS)
    """Lanes of the inputs that are shut out, because another's packet is part-way through."""
    credits: Ints = ints(VNS)
    """Lanes of the free places at the far end. The local lane is the tile's ``eject.ready``."""
    after_last: Ints = ints(VNS)
    """Lanes of the inputs numbered above the last winner, which have the first turn."""
    inputs_vn1_first: int = 0
    """The set of inputs that favour network 1."""
    outputs_vn1_first: int = 0
    """A one in the lane of each output that favours network 1."""
    room: Ints = ints(VNS)
    """Flits that the tile may still inject."""
    in_packet: int = 0
    """A bit for each network on which the tile has injected part of a packet."""
    dropped_at: int = NOT_YET
    """The last cycle in which the tile injected a duplicate."""


def new_router(depth: int) -> Router:
    """After reset, with a tile that is ready."""
    credits = depth * (_EACH - _LOCAL_LANE) + _LOCAL_LANE
    return Router(credits=ints(VNS, each=credits), room=ints(VNS, each=depth))


@fragment
def _nonzero(lanes: int) -> int:
    """A one in each lane that is not zero: only such a lane carries when all ones are added."""
    return lanes + _VALUE * _EACH >> _VALUE_BITS & _EACH


@fragment
def _union(lanes: int) -> int:
    """The inputs that appear in any lane."""
    lanes |= lanes >> 2 * _LANE
    return (lanes | lanes >> _LANE | lanes >> 4 * _LANE) & ALL_PORTS


@fragment
def _replace(word: int, mask: int, new: int) -> int:
    return word & ~mask | new & mask


@fragment
def _possible(router: Router, vn: int) -> int:
    """The requests that have a credit and are not shut out."""
    return router.requests[vn] & ~router.blocked[vn] & ALL_PORTS * _nonzero(router.credits[vn])


@fragment
def _round_robin(asking: int, after_last: int) -> int:
    """Each lane's winner, one-hot: the first that asks after the last winner, wrapping round."""
    # From its low bit, a lane lines up those after the last winner, then all, then a stop bit.
    line = asking & after_last | asking << PORTS | _EACH << 2 * PORTS
    first_in_line = line & ~(line - _EACH)
    return (first_in_line | first_in_line >> PORTS) & ALL_PORTS * _EACH


@fragment
def _grant(router: Router, vn: int, asking: int) -> int:
    """Choose each output's winner on one network, spend its credit and move the turns on."""
    winners = _round_robin(asking, router.after_last[vn])
    used, above_winners = _nonzero(asking), (_EACH << PORTS) - 2 * winners
    router.after_last[vn] = _replace(router.after_last[vn], ALL_PORTS * used, above_winners)
    router.credits[vn] -= used & ~_LOCAL_LANE
    vn1_next = -1 if vn == 0 else 0
    router.outputs_vn1_first = _replace(router.outputs_vn1_first, used, vn1_next)
    router.inputs_vn1_first = _replace(router.inputs_vn1_first, _union(winners), vn1_next)
    return winners


@fragment
def asks_on(router: Router, vn: int) -> bool:
    return router.requests[vn] != 0


@fragment
def allocate_alone(router: Router, vn: int) -> int:
    """The winners in a cycle in which only one network asks. ``winner_at`` reads them."""
    return _grant(router, vn, _possible(router, vn))


@fragment
def allocate_both(router: Router) -> tuple[int, int]:
    """Each network's winners. An input, and then an output, serves the one whose turn it is."""
    can0, can1 = _possible(router, 0), _possible(router, 1)
    inputs_on_vn1 = _EACH * (_union(can1) & (router.inputs_vn1_first | ~_union(can0)))
    ask0, ask1 = can0 & ~inputs_on_vn1, can1 & inputs_on_vn1
    outputs_on_vn1 = ALL_PORTS * (_nonzero(ask1) & (router.outputs_vn1_first | ~_nonzero(ask0)))
    return _grant(router, 0, ask0 & ~outputs_on_vn1), _grant(router, 1, ask1 & outputs_on_vn1)


@fragment
def winner_at(winners: int, output: int) -> int:
    """The input that has won an output, one-hot, or zero for none."""
    return winners >> _LANE * output & ALL_PORTS


@fragment
def request(router: Router, port: int, vn: int, route: int) -> None:
    """A flit that needs the outputs in ``route`` has become the first of its queue."""
    router.requests[vn] |= _LANES_OF[route & ALL_PORTS] << port


@fragment
def cross(router: Router, port: int, vn: int, output: int, is_tail: bool) -> bool:
    """A queue's first flit leaves by one output. Returns whether that was the last that it needed.

    Any flit but a tail keeps the output for its input.
    """
    lane = _LANE * output
    if router.blocked[vn] | (not is_tail):
        others = 0 if is_tail else ALL_PORTS ^ 1 << port
        router.blocked[vn] = _replace(router.blocked[vn], ALL_PORTS << lane, others << lane)
    router.requests[vn] &= ~(1 << lane + port)
    return router.requests[vn] & _EACH << port == 0


@fragment
def holds_flits(router: Router) -> bool:
    return router.requests[0] | router.requests[1] != 0


@fragment
def return_credit(router: Router, output: int, vn: int) -> None:
    router.credits[vn] += 1 << _LANE * output


@fragment
def set_eject_ready(router: Router, vn: int, ready: bool) -> None:
    """Set the tile's ``eject.ready``, for this cycle and those after it."""
    router.credits[vn] = router.credits[vn] & ~_LOCAL_LANE | _LOCAL_LANE * ready


@fragment
def occupancy(router: Router, depth: int) -> int:
    """The port of that name: flits of network 1 for which credits are outstanding."""
    spent = 0
    for output in range(LOCAL + 1, PORTS):
        spent += depth - (router.credits[1] >> _LANE * output & _VALUE)
    return spent


def askers(router: Router, output: int) -> int:
    """How many queues' first flits need an output."""
    return sum(int(winner_at(lanes, output)).bit_count() for lanes in router.requests)


@fragment
def back_pressure(router: Router, vn: int) -> tuple[int, int]:
    """How many links some flit is waiting for, and how many of those have no credit."""
    wanted = _nonzero(router.requests[vn]) & ~_LOCAL_LANE
    return bit_count(wanted), bit_count(wanted & ~_nonzero(router.credits[vn]))
