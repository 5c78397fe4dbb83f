"""The twin of ``hw.meshkv.jobs``: the fetches for one chunk merge into a job.

A fetch is *matched* in the cycle after it is taken, and *placed* in the next: it joins a job, or
opens one. A job then passes through three stages:

1. It *waits* for at least ``hold_cycles``, and for its missing sharers up to ``patience_cycles``.
2. It is *ripe*, and queues. One job ripens in two cycles, the lowest. Fetches can still join it.
3. It *starts*. In the next cycle it closes, and two cycles after that it is handed over.

Ages are timestamps, so a waiting job costs nothing. Within a cycle, read ``fetch_ready`` and
``is_handed_over``; then call ``step_jobs``, and ``take_fetch`` if one is taken.
"""

from kvloom.model.bits import INDEX, NEVER, SET_WORDS, add_member, clear_words, copy_words, field
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.fabric import MAX_JOBS

_NONE = -1
_CLOSING, _HANDING_OVER = 1, 3
"""Cycles since a job's start."""
_AGE_SEEN = 2
"""Cycles from a job's reaching an age until it is due for that reason."""
_SHARER_SEEN = 4
"""Likewise, from the placing of its last sharer's fetch."""


class Fetch(Record):
    valid: bool = False
    address: int = 0
    source: int = 0
    group: int = 0
    """How many tiles will ask for this chunk."""


class Jobs(Record):
    matching: Fetch = Fetch()
    placing: Fetch = Fetch()
    free: int = 0
    """The place that ``placing`` takes if it joins no job."""
    merged: bool = False
    """The port of that name: the fetch that was placed in the cycle before joined a job."""
    promised: int = 0
    """Places that hold a job, or are kept for a fetch."""
    top: int = 0
    """No place from this one up holds a job, which shortens searches."""
    next_due: int = NEVER
    """The earliest of ``due``."""
    ripening: int = _NONE
    """The place that joins the queue in this cycle."""
    ripened: int = 0
    """Jobs that have joined it since reset."""
    started: int = 0
    """Those that have left it."""
    since_start: int = 0
    """Zero while no job is between its start and its handing over."""
    started_address: int = 0
    """With the next, the port ``started``."""
    started_dests: Ints = ints(SET_WORDS)

    fetches: int = 0
    """For reports: all fetches."""
    joined: int = 0
    """Those that joined a job."""
    behind: int = 0
    """Jobs that waited for no one, as their tile was behind."""
    timed_out: int = 0
    """Jobs that ripened with sharers missing."""

    ripe: Ints = ints(MAX_JOBS)
    """A ring of the places of the jobs from ``started`` up to ``ripened``."""
    address: Ints = ints(MAX_JOBS)
    """For each place, the chunk of the job there."""
    turn: Ints = ints(MAX_JOBS, each=_NONE)
    """That chunk's ``_turn``; ``_NONE`` at an empty place."""
    born: Ints = ints(MAX_JOBS)
    """The cycle in which its age was zero."""
    due: Ints = ints(MAX_JOBS, each=NEVER)
    """When it may ripen; ``NEVER`` once it has."""
    missing: Ints = ints(MAX_JOBS)
    """Sharers that have yet to ask."""
    dests: Ints = ints(MAX_JOBS, SET_WORDS)
    """The set of tiles that have."""


@fragment
def has_jobs(jobs: Jobs) -> bool:
    return jobs.promised | jobs.since_start != 0


@fragment
def fetch_ready(jobs: Jobs, setup: Setup) -> bool:
    return jobs.promised != setup.job_places


@fragment
def is_handed_over(jobs: Jobs) -> bool:
    """The port ``started.valid``."""
    return jobs.since_start == _HANDING_OVER


@fragment
def take_fetch(jobs: Jobs, address: int, source: int, group: int) -> None:
    fetch = jobs.matching
    fetch.valid, fetch.address, fetch.source, fetch.group = True, address, source, group
    jobs.promised += 1


@fragment
def _turn(setup: Setup, address: int) -> int:
    """Numbers the chunks of a KV head and block in a walk's order: each of V follows its K."""
    within = 2 * field(address, 0, setup.is_v_at) + (address >> setup.is_v_at & 1)
    return address >> setup.kv_head_at << setup.kv_head_at | within


@fragment
def _place(jobs: Jobs, setup: Setup, now: int) -> None:
    """A new job waits for no one if a later chunk of the same KV head and block is waiting already.
    Its tile has then fallen behind its group, and can catch up only if it does not wait."""
    fetch, job, later_jobs = jobs.placing, _NONE, 0
    turn, open_from = _turn(setup, fetch.address), now - setup.open_cycles
    last_turn = turn | (1 << setup.kv_head_at) - 1
    for other in range(jobs.top if setup.multicast else 0):  # With no branch, it is vectorised.
        later_jobs += (turn < jobs.turn[other]) & (jobs.turn[other] <= last_turn)
        is_match = (jobs.turn[other] == turn) & (jobs.born[other] > open_from)
        job = max(job, other if is_match else _NONE)
    jobs.merged = job != _NONE
    if not jobs.merged:
        job, jobs.top = jobs.free, max(jobs.top, jobs.free + 1)
        jobs.address[job], jobs.turn[job] = fetch.address, turn
        jobs.missing[job] = 1 if later_jobs else fetch.group
        jobs.born[job], jobs.due[job] = now + 1, now + 1 + setup.patience_cycles + _AGE_SEEN
        jobs.behind += later_jobs != 0
        clear_words(jobs.dests[job])

    add_member(jobs.dests[job], fetch.source)
    jobs.missing[job] -= 1
    if jobs.missing[job] <= 0 and jobs.due[job] != NEVER:
        held = jobs.born[job] + setup.hold_cycles + _AGE_SEEN
        jobs.due[job] = min(jobs.due[job], max(held, now + _SHARER_SEEN))
    jobs.next_due = min(jobs.next_due, jobs.due[job])
    jobs.fetches += 1
    jobs.joined += jobs.merged


@kernel
def _move_fetches(jobs: Jobs, setup: Setup, now: int) -> None:
    """A fetch is given the lowest place that is empty, and is not kept for the fetch before it."""
    old, new, free = jobs.placing, jobs.matching, 0
    while new.valid and (jobs.turn[free] != _NONE or (old.valid and free == jobs.free)):
        free += 1
    jobs.promised -= jobs.merged
    jobs.merged = False
    if old.valid:
        _place(jobs, setup, now)
    old.valid, old.address, old.source, old.group = new.valid, new.address, new.source, new.group
    new.valid, jobs.free = False, free


@kernel
def _close(jobs: Jobs) -> None:
    job: int = jobs.ripe[(jobs.started - 1) % MAX_JOBS]
    jobs.started_address, jobs.turn[job] = jobs.address[job], _NONE
    copy_words(jobs.started_dests, jobs.dests[job])
    jobs.promised -= 1
    while jobs.top and jobs.turn[jobs.top - 1] == _NONE:
        jobs.top -= 1


@kernel
def _pick(jobs: Jobs, now: int) -> None:
    job, soonest = 0, NEVER
    while jobs.due[job & INDEX] > now:
        job += 1
    jobs.ripening, jobs.due[job] = job, NEVER
    jobs.timed_out += jobs.missing[job] > 0
    for other in range(jobs.top):
        soonest = min(soonest, jobs.due[other])
    jobs.next_due = soonest


@fragment
def step_jobs(jobs: Jobs, setup: Setup, now: int, may_start: bool) -> None:
    if jobs.matching.valid | jobs.placing.valid | jobs.merged:
        _move_fetches(jobs, setup, now)

    if jobs.since_start:
        if jobs.since_start == _CLOSING:
            _close(jobs)
        jobs.since_start = 0 if is_handed_over(jobs) else jobs.since_start + 1
    elif may_start and jobs.started != jobs.ripened:
        jobs.started += 1
        jobs.since_start = _CLOSING

    if jobs.ripening != _NONE:
        jobs.ripe[jobs.ripened % MAX_JOBS], jobs.ripening = jobs.ripening, _NONE
        jobs.ripened += 1
    elif jobs.next_due <= now:
        _pick(jobs, now)
