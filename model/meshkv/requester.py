"""The twin of ``hw.meshkv.requester``: it turns requests for chunks into their words, in order.

A request reserves a *slot*, room for one chunk, before its fetch leaves, so data never waits in the
network. With multicast on, a request for a chunk that has a slot shares it and fetches nothing.

Within a cycle, read the outputs and ``has_word`` first. Then clear ``fetch.valid`` and
``response.valid`` if they are taken, and call ``request``, ``load_response`` and ``receive`` in
that order. The words are the caller's to copy: these functions say which row of its buffer.
"""

from kvloom.model.bits import INDEX, NOT_YET, clear_words, words_for
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup, chunk_tag, word_named
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, VN_SHIFT, Pool, handle_of, unicast
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.fabric import FETCH_FIELDS, KV_FETCH, MAX_SLOTS, FabricParams
from kvloom.spec.fields import shift_of

NONE = -1
RESPONSE_ROW = -1
"""The row of a buffer that stands for the response's ``word``."""
_SOURCE_AT, _GROUP_AT = shift_of(FETCH_FIELDS, "source"), shift_of(FETCH_FIELDS, "group")


class Fetch(Record):
    """The register behind the port ``offer``."""

    valid: bool = False
    address: int = 0
    home: int = 0
    group: int = 0
    """How many tiles will ask for this chunk."""


class Response(Record):
    """The register behind the port ``response``."""

    valid: bool = False
    address: int = 0
    index: int = 0


class Requester(Record):
    fetch: Fetch = Fetch()
    response: Response = Response()
    asked: int = 0
    """Requests since reset."""
    answered: int = 0
    """Those whose last word has reached ``response``."""
    position: int = 0
    """The next word of the oldest request that is not answered."""
    opened: int = 0
    """The slot last reserved. It takes no word in that same cycle."""
    opened_at: int = NOT_YET
    recent: int = 0
    """The slot last filled, which shortens the search for the next."""

    unread: int = 0
    """For reports: words that have arrived and that some request has yet to read."""
    shared: int = 0
    """Requests that found their chunk in a slot."""
    discarded: int = 0
    """Duplicates."""

    order: Ints = ints(MAX_SLOTS)
    """A ring of the slots of the requests from ``answered`` up to ``asked``."""
    slot_address: Ints = ints(MAX_SLOTS, each=NONE)
    """For each slot, its chunk."""
    slot_received: Ints = ints(MAX_SLOTS)
    """The words that it has."""
    slot_users: Ints = ints(MAX_SLOTS)
    """The requests that need it; 0 if it is free."""


def new_buffers(params: FabricParams, count: int) -> Ints:
    """``[tile, row]`` is a word. A slot takes ``chunk_size`` rows."""
    return ints(count, params.slots * params.chunk_size + 1, words_for(params.word_bits))


@fragment
def has_free_slot(r: Requester, setup: Setup) -> bool:
    return r.asked - r.answered < setup.slots


@fragment
def request_ready(r: Requester, setup: Setup) -> bool:
    return has_free_slot(r, setup) and not r.fetch.valid


@fragment
def is_busy(r: Requester) -> bool:
    return r.asked != r.answered or r.response.valid or r.fetch.valid


@fragment
def has_word(r: Requester) -> bool:
    """The next word for ``response`` has arrived."""
    slot: int = r.order[r.answered % MAX_SLOTS] & INDEX
    return r.asked != r.answered and r.slot_received[slot] > r.position


@fragment
def fetch_flit(r: Requester, setup: Setup, pool: Pool, tile: int) -> int:
    """The port ``offer``."""
    flags = KV_FETCH << KIND_SHIFT | setup.fetch_vn << VN_SHIFT | TAIL
    flit = unicast(pool, r.fetch.home, flags, chunk_tag(setup, KV_FETCH, r.fetch.address, 0))
    if setup.payloads:
        clear_words(pool.payloads[handle_of(flit)])
    pool.payloads[handle_of(flit), 0] = r.fetch.group << _GROUP_AT | tile << _SOURCE_AT
    return flit


@kernel
def request(r: Requester, setup: Setup, now: int, address: int, home: int, group: int) -> None:
    """A request is taken."""
    slot = NONE
    for other in range(setup.slots if setup.multicast else 0):
        if r.slot_address[other] == address:
            slot = other
    if slot == NONE:
        slot = 0
        while r.slot_users[slot]:
            slot += 1
        r.slot_address[slot], r.slot_received[slot] = address, 0
        r.opened, r.opened_at = slot, now
        r.fetch.valid, r.fetch.address, r.fetch.home, r.fetch.group = True, address, home, group
    else:
        r.shared += 1
        if r.slot_users[slot] == 1 and r.order[r.answered % MAX_SLOTS] == slot:
            r.unread += r.position  # The words already read are wanted again.
    r.slot_users[slot] += 1
    r.order[r.asked % MAX_SLOTS] = slot
    r.asked += 1


@fragment
def load_response(r: Requester, setup: Setup) -> int:
    """Given ``has_word`` and an empty ``response``. Returns the row of the word."""
    oldest, response = r.answered % MAX_SLOTS, r.response
    slot: int = r.order[oldest] & INDEX
    index = r.position
    response.valid = True
    response.address, response.index = r.slot_address[slot], index
    r.unread -= r.slot_users[slot] == 1
    r.position += 1
    if r.position == setup.chunk_size:
        r.position = 0
        r.answered += 1
        r.slot_users[slot] -= 1
        if not r.slot_users[slot]:
            r.slot_address[slot] = NONE
    return slot * setup.chunk_size + index


@fragment
def _needs(r: Requester, slot: int, now: int, address: int, index: int) -> bool:
    """A slot takes only the very word that comes next in it."""
    is_next = r.slot_address[slot & INDEX] == address and r.slot_received[slot & INDEX] == index
    return is_next and not (r.opened_at == now and r.opened == slot)


@fragment
def receive(r: Requester, setup: Setup, now: int, tag: int) -> int:
    """A data flit arrives. Returns the row for its word, or ``NONE`` for a duplicate."""
    (address, index), slot = word_named(setup, tag), r.recent
    # Without multicast two slots may hold one chunk, and then the lowest takes the word.
    if not (setup.multicast and _needs(r, slot, now, address, index)):
        slot = 0
        while slot < setup.slots and not _needs(r, slot, now, address, index):
            slot += 1
        if slot == setup.slots:
            r.discarded += 1
            return NONE
    r.recent = slot
    r.slot_received[slot & INDEX] += 1
    r.unread += 1
    return slot * setup.chunk_size + index
