"""The twin of ``hw.noc.dedup``. Generations age when next looked at, so idling costs nothing."""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import NOT_YET, bit, records
from kvloom.model.jit import fragment, kernel
from kvloom.model.noc.flit import MULTICAST, Pool, dest_word, handle_of
from kvloom.spec.noc import MAX_BLOOM_BITS, MAX_SIDE, MAX_TAGS, MeshParams, bloom_taps

HALF = 16
"""Both bloom indices share one entry of ``hashes``, in this many bits each."""


class Dedups(NamedTuple):
    """A table for each router. ``hashes[i, b]`` is what byte ``i`` of a tag adds to the indices."""

    tables: Any
    hashes: np.ndarray


def new_dedups(params: MeshParams, count: int) -> Dedups:
    words = MAX_BLOOM_BITS // 64
    tables = records(
        count,
        "entries period bloom_words turn_at young old oldest",
        "filtered_at checked filtered trimmed dropped",
        bloom_young=words,
        bloom_old=words,
        tags=MAX_TAGS,
        served=(MAX_TAGS, MAX_SIDE**2 // 64),
    )
    tables.entries = params.tags
    tables.period = tables.turn_at = params.bloom_cycles
    tables.bloom_words = -(-params.bloom_bits // 64) if params.bloom else 0
    tables.filtered_at = NOT_YET

    tags = np.arange(256, dtype=np.uint64) << np.arange(0, 64, 8, dtype=np.uint64)[:, None]
    hashes = np.zeros(tags.shape, np.int32)
    for n, taps in enumerate(bloom_taps(params.bloom_bits)):
        for place, tap in enumerate(taps):
            parity = np.bitwise_count(tags & np.uint64(tap)).astype(np.int32) & 1
            hashes |= parity << (HALF * n + place)
    hashes[0] |= params.bloom_bits // 2 << HALF  # The second index is in the upper half.
    return Dedups(tables, hashes)


@kernel
def _age(table: Any, now: int) -> None:
    turns = (now - table.turn_at) // table.period + 1
    table.turn_at += turns * table.period
    keep = -1 if turns == 1 else 0
    table.old, table.young = table.young & keep, 0
    for word in range(table.bloom_words):
        table.bloom_old[word], table.bloom_young[word] = table.bloom_young[word] & keep, 0


@fragment
def _in_bloom(table: Any, index: int) -> int:
    return (table.bloom_young[index >> 6] | table.bloom_old[index >> 6]) >> (index & 63) & 1


@kernel
def _trim(table: Any, entry: int, pool: Pool, flit: int) -> int:
    fresh = removed = 0
    for word in range(pool.dests.shape[1]):
        wanted, served = dest_word(pool, flit, word), table.served[entry, word]
        table.served[entry, word] = wanted | served
        fresh |= wanted & ~served
        removed |= wanted & served
        if flit & MULTICAST:
            pool.dests[handle_of(flit), word] = wanted & ~served
    table.dropped += fresh == 0
    table.trimmed += fresh != 0 and removed != 0
    return flit if fresh else 0


@fragment
def check(dedups: Dedups, node: int, now: int, pool: Pool, flit: int) -> int:
    """The flit less the destinations already served, or 0 if it has none left."""
    table, tag = dedups.tables[node], pool.tags[handle_of(flit)]
    if now >= table.turn_at:
        _age(table, now)
    table.checked += 1
    indices = 0
    for byte in range(8):
        indices ^= dedups.hashes[byte, tag >> 8 * byte & 0xFF]
    first, second = indices & MAX_BLOOM_BITS - 1, indices >> HALF & MAX_BLOOM_BITS - 1

    live = table.young | table.old
    if table.bloom_words and not _in_bloom(table, first) & _in_bloom(table, second):
        table.filtered += 1
        table.filtered_at = now
    else:
        for entry in range(table.entries):
            if table.tags[entry] == tag and live >> entry & 1:
                return _trim(table, entry, pool, flit)

    entry = table.oldest & MAX_TAGS - 1
    if not live >> entry & 1:
        table.young |= 1 << entry
        table.oldest = (entry + 1) % table.entries
        table.tags[entry] = tag
        for word in range(pool.dests.shape[1]):
            table.served[entry, word] = dest_word(pool, flit, word)
        table.bloom_young[first >> 6] |= bit(first)
        table.bloom_young[second >> 6] |= bit(second)
    return flit
