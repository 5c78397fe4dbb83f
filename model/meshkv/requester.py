"""The twin of ``hw.meshkv.requester``.

Within a cycle, call ``can_request`` first; then ``fetch_flit``, ``request``, ``read_word`` and
``receive`` in that order. Payloads are the caller's: these functions say which row of the buffer.
"""

from typing import Any

from kvloom.model.bits import NOT_YET, records
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import chunk_tag
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, VN_SHIFT, Pool, handle_of, unicast
from kvloom.spec.fabric import KV_FETCH, MAX_SLOTS

NONE = -1
RING = MAX_SLOTS - 1


def new_requesters(count: int) -> Any:
    """``order`` and ``notes`` are a ring of requests, from ``answered`` up to ``asked``.

    ``valid``, ``out_*`` are the response register; ``stored`` counts words that wait unread.
    """
    requesters = records(
        count,
        "asked answered position valid out_address out_index out_note recent stored",
        "fetching fetch_address fetch_home fetch_group opened opened_at shared discarded",
        received=MAX_SLOTS,
        address=MAX_SLOTS,
        users=MAX_SLOTS,
        order=MAX_SLOTS,
        notes=MAX_SLOTS,
    )
    requesters.address, requesters.opened_at = NONE, NOT_YET
    return requesters


@fragment
def can_request(r: Any, setup: Any) -> bool:
    return r.asked - r.answered < setup.slots and not r.fetching


@fragment
def is_busy(r: Any) -> bool:
    return r.asked != r.answered or r.valid != 0 or r.fetching != 0


@fragment
def fetch_flit(r: Any, setup: Any, pool: Pool, node: int) -> int:
    """Take the waiting fetch. Only the first word of its payload is set."""
    r.fetching = False
    flags = KV_FETCH << KIND_SHIFT | setup.fetch_vn << VN_SHIFT | TAIL
    flit = unicast(pool, r.fetch_home, flags, chunk_tag(setup, KV_FETCH, r.fetch_address, 0))
    pool.payloads[handle_of(flit), 0] = r.fetch_group << 8 | node
    return flit


@kernel
def request(r: Any, setup: Any, now: int, address: int, home: int, group: int, note: int) -> None:
    slot = NONE
    for other in range(setup.slots if setup.multicast else 0):
        if r.address[other] == address:
            slot = other
    if slot == NONE:
        slot = 0
        while r.users[slot]:
            slot += 1
        r.address[slot], r.received[slot], r.opened, r.opened_at = address, 0, slot, now
        r.fetching, r.fetch_address, r.fetch_home, r.fetch_group = True, address, home, group
    else:
        r.shared += 1
        if r.users[slot] == 1 and r.order[r.answered & RING] == slot:
            r.stored += r.position  # The words already read are wanted again.
    r.users[slot] += 1
    r.order[r.asked & RING], r.notes[r.asked & RING] = slot, note
    r.asked += 1


@fragment
def has_word(r: Any) -> bool:
    return r.asked != r.answered and r.received[r.order[r.answered & RING] & RING] > r.position


@fragment
def read_word(r: Any, setup: Any) -> int:
    """Load the response register, given ``has_word``. Returns the row of the word."""
    slot, index = r.order[r.answered & RING] & RING, r.position
    r.valid, r.out_address, r.out_index = True, r.address[slot], index
    r.out_note = r.notes[r.answered & RING]
    r.stored -= r.users[slot] == 1
    r.position += 1
    if r.position == setup.chunk_size:
        r.position = 0
        r.answered += 1
        r.users[slot] -= 1
        if not r.users[slot]:
            r.address[slot] = NONE
    return slot * setup.chunk_size + index


@fragment
def _needs(r: Any, slot: int, now: int, address: int, index: int) -> bool:
    fits = r.address[slot] == address and r.received[slot] == index
    return fits and not (r.opened_at == now and r.opened == slot)


@fragment
def receive(r: Any, setup: Any, now: int, address: int, index: int) -> int:
    """Returns the row for an arriving word, or ``NONE`` for a duplicate."""
    slot = r.recent & RING
    # Without multicast two slots may hold one chunk, and then the lowest takes the word.
    if not (setup.multicast and _needs(r, slot, now, address, index)):
        slot = 0
        while slot < setup.slots and not _needs(r, slot & RING, now, address, index):
            slot += 1
        if slot == setup.slots:
            r.discarded += 1
            return NONE
    r.recent = slot
    r.received[slot & RING] += 1
    r.stored += 1
    return slot * setup.chunk_size + index
