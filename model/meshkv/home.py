"""The twin of ``hw.meshkv.home``: it merges fetches into jobs, and multicasts each job's chunk.

Fetches wait in an inbox until ``jobs`` takes them. A job that has started has its chunk read, and
each word that comes from memory leaves as one flit for all who asked.

Within a cycle, read the outputs and call ``step_home``; then ``word_sent`` and ``take_fetch``, if
those happen.
"""

from kvloom.model.bits import SET_WORDS, field, span_of
from kvloom.model.intrinsics import bit_count
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv import jobs
from kvloom.model.meshkv.jobs import Jobs
from kvloom.model.meshkv.setup import Setup, chunk_tag, word_named
from kvloom.model.noc.flit import DEDUP, KIND_SHIFT, TAIL, VN_SHIFT, Pool, multicast
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.fabric import FETCH_FIELDS, INBOX_MARGIN, KV_DATA, MAX_JOBS, MAX_READS

_SOURCE, _GROUP = span_of(FETCH_FIELDS, "source"), span_of(FETCH_FIELDS, "group")


class Home(Record):
    read_valid: bool = False
    """The port ``memory.read``."""
    read_address: int = 0
    arrived: int = 0
    """Fetches that have entered the inbox since reset."""
    taken: int = 0
    """Those that have left it."""
    started: int = 0
    """Jobs whose chunk has been asked of the memory."""
    sent: int = 0
    """Those whose last word has left."""
    index: int = 0
    """The next word's place in its chunk."""
    multicasts: int = 0
    """For reports: jobs for more than one tile."""

    sending_address: Ints = ints(MAX_READS)
    """A ring of the jobs from ``sent`` up to ``started``."""
    sending_dests: Ints = ints(MAX_READS, SET_WORDS)
    jobs: Jobs = Jobs()
    inbox_tags: Ints = ints(MAX_JOBS)
    """A ring of the fetches from ``taken`` up to ``arrived``."""
    inbox_bodies: Ints = ints(MAX_JOBS)


@fragment
def has_work(home: Home) -> bool:
    """Without work, ``step_home`` changes nothing."""
    return jobs.has_jobs(home.jobs) or home.started != home.sent or home.arrived != home.taken


@fragment
def has_room(home: Home, setup: Setup) -> bool:
    """The port of that name: fetches may arrive for two more cycles."""
    return home.arrived - home.taken <= setup.inbox_fetches - INBOX_MARGIN


@fragment
def data_flit(home: Home, setup: Setup, pool: Pool) -> int:
    """The port ``offer``: the flit for the next word from memory, still without its payload."""
    job = home.sent % MAX_READS
    tag = chunk_tag(setup, KV_DATA, home.sending_address[job], home.index)
    tag |= field(home.sent, 0, setup.job_bits) << setup.job_at
    flags = KV_DATA << KIND_SHIFT | 1 << VN_SHIFT | TAIL | DEDUP
    return multicast(pool, home.sending_dests[job], flags, tag)


@kernel
def _read(home: Home) -> None:
    turn, askers = home.started % MAX_READS, 0
    home.read_valid = True
    home.sending_address[turn] = home.read_address = home.jobs.started_address
    for word in range(SET_WORDS):
        home.sending_dests[turn, word] = home.jobs.started_dests[word]
        askers += bit_count(home.jobs.started_dests[word])
    home.multicasts += askers > 1
    home.started += 1


@fragment
def step_home(home: Home, setup: Setup, now: int, read_ready: bool) -> None:
    passes_fetch = home.arrived != home.taken and jobs.fetch_ready(home.jobs, setup)
    may_start = not home.read_valid and home.started - home.sent != setup.reads
    home.read_valid &= not read_ready
    if jobs.is_handed_over(home.jobs):
        _read(home)
    jobs.step_jobs(home.jobs, setup, now, may_start)
    if passes_fetch:
        first = home.taken % MAX_JOBS
        address, body = word_named(setup, home.inbox_tags[first])[0], home.inbox_bodies[first]
        jobs.take_fetch(home.jobs, address, field(body, *_SOURCE), field(body, *_GROUP))
        home.taken += 1


@fragment
def word_sent(home: Home, setup: Setup) -> None:
    """The offer is taken, and is not to be sent again."""
    home.index += 1
    if home.index == setup.chunk_size:
        home.index = 0
        home.sent += 1


@fragment
def take_fetch(home: Home, tag: int, body: int) -> None:
    """The port ``arrival``, for a fetch."""
    home.inbox_tags[home.arrived % MAX_JOBS], home.inbox_bodies[home.arrived % MAX_JOBS] = tag, body
    home.arrived += 1
