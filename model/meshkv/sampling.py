"""Probes for reports, looked at only now and then: what each block is doing or waiting for."""

from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.pad import Pad, awaits_words
from kvloom.model.meshkv.tile import Tile
from kvloom.model.noc.mesh import can_inject
from kvloom.model.noc.router import Router, back_pressure
from kvloom.model.records import Ints, Record, ints

MAC_STATES = ("multiplying", "waiting_for_data", "starting_or_finishing", "no_task")
_MULTIPLYING, _NO_DATA, _TURNING_ROUND, _NO_TASK = range(len(MAC_STATES))
HOME_STATES = ("sending", "network_full", "waiting_for_memory", "waiting_for_sharers", "no_job")
_SENDING, _NETWORK_FULL, _NO_WORD, _NO_SHARERS, _NO_JOB = range(len(HOME_STATES))


class Samples(Record):
    """Sums over all tiles and all samples."""

    mac_states: Ints = ints(len(MAC_STATES))
    home_states: Ints = ints(len(HOME_STATES))
    halves_fed: int = 0
    """Halves of MAC arrays whose tile had words of KV in hand."""
    halves_busy: int = 0
    """Those of them that were multiplying."""
    links_wanted: int = 0
    """Links that a flit of network 1 was waiting for."""
    links_blocked: int = 0
    """Those of them that had no credit."""


@fragment
def _mac_state(pad: Pad, busy_halves: int) -> int:
    if busy_halves:
        return _MULTIPLYING
    return _NO_DATA if awaits_words(pad) else _TURNING_ROUND if pad.active else _NO_TASK


@fragment
def _home_state(tile: Tile, router: Router) -> int:
    if tile.window.valid:
        return _SENDING if can_inject(router, 1) else _NETWORK_FULL
    home = tile.home
    return _NO_WORD if home.started != home.sent else _NO_SHARERS if home.jobs.promised else _NO_JOB


@kernel
def probe(samples: Samples, tile: Tile, router: Router, now: int) -> None:
    pad = tile.pad
    busy_halves = (now < pad.mac.keys.free_at) + (now < pad.mac.values.free_at)
    samples.mac_states[_mac_state(pad, busy_halves)] += 1
    samples.halves_busy += busy_halves
    samples.halves_fed += 2 * (
        busy_halves > 0 or pad.requester.unread > 0 or pad.reader.window.valid
    )
    samples.home_states[_home_state(tile, router)] += 1
    wanted, blocked = back_pressure(router, 1)
    samples.links_wanted += wanted
    samples.links_blocked += blocked
