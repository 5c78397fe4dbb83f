"""The twin of ``hw.noc.router``'s allocation, for all five outputs at once.

A word has a twelve-bit lane for each output. In ``requests``, ``blocked`` and ``after_last`` a
lane holds a bit for each input; in ``credits`` it holds a count, and the local output's lane is
the tile's ``ready``. Arithmetic on whole words then does the work of five arbiters with no branch.
"""

from typing import Any

import numpy as np

from kvloom.model.bits import NOT_YET, records
from kvloom.model.jit import fragment
from kvloom.spec.noc import PORT_NAMES, VNS

PORTS = len(PORT_NAMES)
LANE = 12
EACH = sum(1 << LANE * output for output in range(PORTS))
"""A one in every lane."""
INPUTS = (1 << PORTS) - 1
SPREAD = np.array(
    [sum(1 << LANE * o for o in range(PORTS) if route >> o & 1) for route in range(1 << PORTS)]
)
"""A set of outputs as ones in their lanes."""


def new_routers(count: int, depth: int) -> Any:
    """Routers after reset, with tiles that are ready. ``room`` is what a tile may still inject."""
    routers = records(
        count,
        "inputs_vn1_first outputs_vn1_first in_packet dropped_at",
        requests=VNS,
        blocked=VNS,
        credits=VNS,
        after_last=VNS,
        room=VNS,
    )
    routers.credits = depth * (EACH - 1) + 1
    routers.room = depth
    routers.dropped_at = NOT_YET
    return routers


@fragment
def busy_lanes(word: int) -> int:
    """A one in each lane that is not zero, for lanes below 64."""
    return word + 63 * EACH >> 6 & EACH


@fragment
def _any_lane(word: int) -> int:
    """The inputs that appear in any lane."""
    word |= word >> 2 * LANE
    return (word | word >> LANE | word >> 4 * LANE) & INPUTS


@fragment
def _possible(router: Any, vn: int) -> int:
    """The requests that have a credit and that no lock shuts out."""
    return router.requests[vn] & ~router.blocked[vn] & INPUTS * busy_lanes(router.credits[vn])


@fragment
def _grant(router: Any, vn: int, ask: int) -> int:
    """Round-robin in every lane, and what a grant changes. Returns the winners."""
    # Line up the inputs after the last winner, then all of them, then a stop bit; take the first.
    line = ask & router.after_last[vn] | ask << PORTS | EACH << 2 * PORTS
    first = line & ~(line - EACH)
    winners = (first | first >> PORTS) & INPUTS * EACH

    used, served = busy_lanes(ask), _any_lane(winners)
    lanes = INPUTS * used
    router.after_last[vn] = router.after_last[vn] & ~lanes | (EACH << PORTS) - 2 * winners & lanes
    router.credits[vn] -= used & ~1
    # Inputs and outputs that have served this network prefer the other one next.
    router.outputs_vn1_first = router.outputs_vn1_first & ~used | used & vn - 1
    router.inputs_vn1_first = router.inputs_vn1_first & ~served | served & vn - 1
    return winners


@fragment
def allocate(router: Any) -> tuple[int, int]:
    """Decide this cycle's moves. Returns each output's winning input, one-hot in its lane, and a
    one in the lanes whose winner is on network 1."""
    if router.requests[0] == 0 or router.requests[1] == 0:
        vn = int(router.requests[0] == 0)
        return _grant(router, vn, _possible(router, vn)), EACH * vn

    # Each input reads one of its two queues, and each output listens to one network.
    can0, can1 = _possible(router, 0), _possible(router, 1)
    reads1 = _any_lane(can1) & (router.inputs_vn1_first | ~_any_lane(can0))
    ask0, ask1 = can0 & ~(reads1 * EACH), can1 & reads1 * EACH
    on_vn1 = busy_lanes(ask1) & (router.outputs_vn1_first | ~busy_lanes(ask0))
    lanes = INPUTS * on_vn1
    return _grant(router, 0, ask0 & ~lanes) | _grant(router, 1, ask1 & lanes), on_vn1


@fragment
def occupancy(router: Any, depth: int) -> int:
    """Flits of network 1 for which credits are outstanding."""
    spent = 0
    for output in range(1, PORTS):
        spent += depth - (router.credits[1] >> LANE * output & 63)
    return spent
