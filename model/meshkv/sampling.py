"""What is looked at only now and then: the swapper's loads, and what each block is waiting for."""

from typing import Any

from kvloom.model.bits import bit_count
from kvloom.model.jit import fragment
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.requester import is_busy
from kvloom.model.noc.router import busy_lanes, occupancy

_MULTIPLYING, _NO_DATA, _TURNING_ROUND, _NO_TASK = range(4)
_SENDING, _NETWORK_FULL, _NO_WORD, _NO_SHARERS, _NO_JOB = range(5)


@fragment
def _mac_state(tile: Any, r: Any) -> int:
    if r.valid:
        return _MULTIPLYING
    return _NO_DATA if is_busy(r) else _TURNING_ROUND if tile.active else _NO_TASK


@fragment
def _home_state(tile: Any, home: Any, router: Any) -> int:
    if tile.window_valid:
        return _SENDING if router.room[1] else _NETWORK_FULL
    return _NO_WORD if home.started != home.sent else _NO_SHARERS if home.live else _NO_JOB


@fragment
def sample(m: Machine) -> None:
    control, f = m.control[0], m.fabric
    for node in range(len(m.tiles)):
        tile, router = m.tiles[node], f.net.routers[node]
        tile.load += occupancy(router, control.depth)
        control.mac_states[_mac_state(tile, f.requesters[node])] += 1
        control.home_states[_home_state(tile, f.homes[node], router)] += 1
        wanted = busy_lanes(router.requests[1]) & ~1
        control.links_wanted += bit_count(wanted)
        control.links_blocked += bit_count(wanted & ~busy_lanes(router.credits[1]))
