"""The twin of ``hw.meshkv.home``. Ages are timestamps, so a waiting job costs nothing.

Within a cycle, call ``schedule`` first; then ``data_flit`` and ``word_sent``, and ``take_fetch``.
"""

from typing import Any

from kvloom.model.bits import NEVER, NOT_YET, add_member, bit_count, records
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import chunk_tag
from kvloom.model.noc.flit import DEDUP, KIND_SHIFT, TAIL, VN1, Pool, multicast
from kvloom.spec.fabric import KV_DATA, MAX_JOBS, MAX_READS
from kvloom.spec.noc import MAX_SIDE

FREE = -1
WORDS = MAX_SIDE**2 // 64


def new_homes(count: int) -> Any:
    """A job is an entry of ``address``, ``born``, ``due``, ``missing`` and ``dests``, below
    ``top``. ``ripe`` and ``sending`` are rings, counted in and out."""
    homes = records(
        count,
        "live top next_due ripe_in ripe_out reading read_address started sent index",
        "freed freed_at fetches merged multicasts",
        sending=MAX_READS,
        sending_dests=(MAX_READS, WORDS),
        address=MAX_JOBS,
        due=MAX_JOBS,
        born=MAX_JOBS,
        missing=MAX_JOBS,
        dests=(MAX_JOBS, WORDS),
        ripe=MAX_JOBS,
    )
    homes.address, homes.due, homes.next_due, homes.freed_at = FREE, NEVER, NEVER, NOT_YET
    return homes


@kernel
def _start(home: Any, now: int) -> None:
    job, place = home.ripe[home.ripe_out % MAX_JOBS], home.started % MAX_READS
    home.sending[place] = home.read_address = home.address[job]
    askers = 0
    for word in range(WORDS):
        home.sending_dests[place, word] = home.dests[job, word]
        askers += bit_count(home.dests[job, word])
    home.multicasts += askers > 1
    home.ripe_out += 1
    home.started += 1
    home.live -= 1
    home.address[job], home.freed, home.freed_at = FREE, job, now
    while home.top and home.address[home.top - 1] == FREE:
        home.top -= 1


@kernel
def _ripen(home: Any, now: int) -> None:
    """Queue the first job that is due. A queued job is never due again."""
    found, home.next_due = False, NEVER
    for job in range(home.top):
        if home.due[job] <= now and not found:
            found, home.due[job] = True, NEVER
            home.ripe[home.ripe_in % MAX_JOBS] = job
            home.ripe_in += 1
        home.next_due = min(home.next_due, home.due[job])


@fragment
def schedule(home: Any, setup: Any, now: int, read_taken: bool) -> None:
    if home.reading:
        home.reading = not read_taken
    elif home.ripe_out != home.ripe_in and home.started - home.sent < setup.reads:
        home.reading = True
        _start(home, now)
    if home.next_due <= now:
        _ripen(home, now)


@fragment
def places(home: Any, setup: Any, now: int) -> int:
    """The free jobs at the start of this cycle; ask before ``take_fetch``."""
    return setup.job_places - home.live - (home.freed_at == now)


@kernel
def take_fetch(home: Any, setup: Any, now: int, address: int, body: int) -> bool:
    """Returns whether the fetch joined a job."""
    job, behind = FREE, False
    for other in range(home.top if setup.multicast else 0):
        named = home.address[other]
        if named == address and now - home.born[other] < setup.open_cycles:
            job = other
        behind |= named > address and (named ^ address) >> setup.kv_head_at == 0
    merged = job != FREE
    if not merged:
        job = 0
        while home.address[job] != FREE or (job == home.freed and home.freed_at == now):
            job += 1
        home.address[job], home.born[job] = address, now + 1
        home.missing[job] = 1 if behind else body >> 8
        home.due[job] = now + 1 + setup.patience_cycles
        for word in range(WORDS):
            home.dests[job, word] = 0
        home.live += 1
        home.top = max(home.top, job + 1)
    add_member(home.dests[job], body & 0xFF)
    home.missing[job] -= 1
    if home.missing[job] <= 0 and home.due[job] != NEVER:
        home.due[job] = min(home.due[job], max(home.born[job] + setup.hold_cycles, now + 1))
    home.next_due = min(home.next_due, home.due[job])
    home.fetches += 1
    home.merged += merged
    return merged


@fragment
def data_flit(home: Any, setup: Any, pool: Pool) -> int:
    """The flit for the next word from memory, still without its payload."""
    place = home.sent & MAX_READS - 1
    tag = chunk_tag(setup, KV_DATA, home.sending[place], home.index)
    tag |= (home.sent & setup.job_mask) << setup.job_at
    flags = KV_DATA << KIND_SHIFT | VN1 | TAIL | DEDUP
    return multicast(pool, home.sending_dests[place], flags, tag)


@fragment
def word_sent(home: Any, setup: Any) -> None:
    home.index += 1
    if home.index == setup.chunk_size:
        home.index = 0
        home.sent += 1
