"""Tasks for one tile: the host that sends them, the homes that feed them, and the roots."""

import heapq
import itertools
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from kvloom.model.attention.parts import attention_of
from kvloom.model.attention.storage import Stored
from kvloom.model.meshkv.cache import block_bytes
from kvloom.model.meshkv.commands import Return, descriptor_flits, query_flits
from kvloom.model.meshkv.host import Host, Swap
from kvloom.model.meshkv.tasks import Span, Task, chunk_addresses
from kvloom.sim.bench import BenchError
from kvloom.sim.benches.attention import VectorBench, Word, word_of
from kvloom.sim.benches.heads import (
    SWELLING_TOKENS,
    Heads,
    random_heads,
    random_scale,
    swelling_head,
)
from kvloom.sim.benches.packets import Flit
from kvloom.sim.benches.tile.memory import Memory
from kvloom.sim.benches.tile.neighbours import Neighbours
from kvloom.spec.accelerator import PART_TAG
from kvloom.spec.attention import MAX_PARTS, MAX_ROOT_SLOTS
from kvloom.spec.fabric import KIND_BITS, KV_DATA, PART
from kvloom.spec.fields import pack, shift_of, unpack
from kvloom.spec.noc import MAX_SIDE

_SHORT_WORDS = 48
"""Most tasks have at most this many words of K, so that a run holds many."""


class _Walk(NamedTuple):
    """``tokens`` are those of the span that count: under ``local``, the tile's own."""

    layer: int
    span: Span
    start: int
    tokens: list[int]
    local: bool


class Tasks:
    """One at a time, with a swap now and then between two. Other homes answer after a random
    delay, and mix in flits that the requester must discard."""

    def __init__(self, bench: VectorBench, memory: Memory, links: Neighbours) -> None:
        self.bench, self.memory, self.links = bench, memory, links
        self.params, self.pick, self.host = memory.params, bench.random, Host(memory.params)
        self.running, self.started, self.swaps = False, 0, 0
        # Any tile that the field can name, so that parts leave by every port.
        nameable = range(min(self.params.mesh.nodes, MAX_SIDE))
        self.roots = [*nameable, *[links.node] * 4 * (links.node in nameable)]
        self.chunks: set[int] = set()
        self.answers: list[tuple[int, int]] = []
        self.due: dict[int, deque[tuple[int, Return]]] = defaultdict(deque)
        self.parts: dict[int, list[Word]] = defaultdict(list)
        self.keys, self.tag_fields = itertools.count(), self.params.tag_fields

    def _block(self, own: bool) -> int:
        """Often one that has moved, or whose name is nearly that of one."""
        p, pick, host = self.params, self.pick, self.host
        limits = {"owner": p.batch + 1, "layer": p.layers, "segment": p.segments}
        while True:
            at = {name: pick.randrange(limit) for name, limit in limits.items()}
            if host.moved and pick.random() < 0.4:
                at = unpack(p.block_fields, pick.choice(list(host.moved)))
                name = pick.choice(list(limits))
                at[name] = pick.choice((at[name], pick.randrange(limits[name])))
            if not own or host.home(host.block(**at)) == self.links.node:
                return host.block(**at)

    def swap(self) -> Swap:
        """The tile's table ignores it once it is full."""
        a, b = self._block(own=False), self._block(own=False)
        swap = Swap(a, self.host.home(a), b, self.host.home(b))
        self.swaps += 1
        if self.swaps <= self.params.swaps:
            self.host.commit(swap)
        return swap

    def _walk(self, tokens: int | None, home_is_free: bool) -> _Walk:
        """About so many ``tokens``, or else a random number."""
        p, pick, host, node = self.params, self.pick, self.host, self.links.node
        own = not p.moves_kv or (home_is_free and node in host.homes and pick.random() < 0.6)
        at = unpack(p.block_fields, self._block(own))
        local, size = not p.moves_kv or (own and pick.random() < 0.4), p.block_tokens
        count = tokens or pick.randint(
            1, pick.choice((2, 4, max(2, _SHORT_WORDS // p.token_words)))
        )
        anchor = at["segment"] * size + pick.choice((0, size - 1, pick.randrange(size)))
        reach = [before := pick.randrange(count), count - 1 - before]
        if not tokens and pick.random() < (0.5 if local else 0.02):
            reach[pick.randrange(2)] += pick.randrange(size * (p.ring if local else 2))
        first, end = max(0, anchor - reach[0]), min(p.segments * size, anchor + 1 + reach[1])
        span = Span(at["owner"], pick.randrange(p.kv_heads), first, end)
        homes = {n: host.home(host.block(span.owner, at["layer"], n)) for n in span.segments(p)}
        used = [t for t in range(first, end) if not local or homes[t // size] == node]
        if len(used) > p.task_tokens:
            return self._walk(1, home_is_free)
        return _Walk(at["layer"], span, pick.choice(span.segments(p)), used, local)

    def start(self, home_is_free: bool) -> None:
        """While the tile's own home is not free, a task that needs it would take long."""
        p, pick, links = self.params, self.pick, self.links
        copies = p.swaps > 0 and self.started % 16 == 1
        swells = self.started % 5 in (2, 4) and not copies
        whole = pick.random() < (0.3 if copies else 0.04) and not swells
        tokens = pick.choice(SWELLING_TOKENS) if swells else 1 if whole or copies else None
        walk = self._walk(tokens, home_is_free and not swells)
        self.running, self.started = True, self.started + 1
        self.chunks = self._chunks(walk, whole)
        blocks = {address >> shift_of(p.address_fields, "segment") for address in self.chunks}
        self.bench.cover("a swapped block is read", not blocks.isdisjoint(self.host.moved))
        # At its own home, a tile would wait for sharers that never come.
        is_alone = links.node in map(self.host.home, blocks)
        group = 1 if is_alone else pick.randint(1, p.mesh.nodes)

        contexts = 1 if swells else pick.choice((p.contexts, pick.randint(1, p.contexts)))
        scale, gain, boost = (0, 1, 0) if swells else random_scale(p, pick)
        flits = descriptor_flits(
            p, walk.span, 0 if (gain, boost) == (1, 0) else scale, layer=walk.layer,
            start=walk.start, group=group, last_context=contexts - 1, local=walk.local,
            whole=whole, copy=copies,
        )  # fmt: skip
        if copies:
            for address in self.chunks:
                words = enumerate(self.memory.chunk(address))
                self.memory.writes.update((address, index, word) for index, word in words)
        else:
            tokens, counts = len(walk.tokens), self.bench.counts
            heads = (
                swelling_head(p, tokens, counts["swelling_tasks"])
                if swells
                else random_heads(p, contexts, tokens, pick, self.bench.rng, gain, boost)
            )
            counts["swelling_tasks"] += swells
            self._store(walk, heads)
            flits = self._queries(heads) + flits
        lane = links.lane()
        for tag, word in flits:
            links.send(lane, tag, word)

    def _chunks(self, walk: _Walk, whole: bool) -> set[int]:
        p, span = self.params, walk.span
        segments = {token // p.block_tokens for token in walk.tokens}
        return {
            address
            for head in (range(p.kv_heads) if whole else [span.kv_head])
            for task in [Task(0, Span(span.owner, head, span.first, span.end), (), walk.start)]
            for address in chunk_addresses(p, walk.layer, task)
            if unpack(p.address_fields, address)["segment"] in segments
        }

    def _store(self, walk: _Walk, heads: Heads) -> None:
        """The rest of each chunk is noise."""
        p = self.params
        segments, places = np.divmod(walk.tokens, p.block_tokens)
        for segment in np.unique(segments).tolist():
            parts, here = [], segments == segment
            for keys, values in zip(heads.keys, heads.values, strict=True):
                shape = 1, 2, p.block_tokens, keys.shape[1]
                part = self.bench.rng.integers(1 << 8 * keys.itemsize, size=shape, dtype=keys.dtype)
                part[0][:, places[here]] = keys[here], values[here]
                parts.append(part)
            words = block_bytes(p, Stored(*parts))[0]
            for is_v, chunk in itertools.product((0, 1), set(places[here] // p.chunk_tokens)):
                address = pack(
                    p.address_fields, chunk=int(chunk), is_v=is_v, kv_head=walk.span.kv_head,
                    segment=segment, layer=walk.layer, owner=walk.span.owner,
                )  # fmt: skip
                self.memory.chunks[address] = [
                    int.from_bytes(word.tobytes(), "little") for word in words[is_v, chunk]
                ]

    def _queries(self, heads: Heads) -> list[tuple[int, int]]:
        p, pick, flits = self.params, self.pick, []
        for context, query in enumerate(heads.queries):
            root, key = pick.choice(self.roots), next(self.keys)
            target = Return(root, pick.randrange(MAX_ROOT_SLOTS), pick.randint(1, MAX_PARTS))
            self.bench.wanted[key] = heads.wanted[context], heads.size
            self.due[root].append((key, target))
            flits += query_flits(p, context, target, query)
        return flits

    def receive_fetch(self, home: int, flit: Flit, now: int) -> None:
        p = self.params
        address = unpack(self.tag_fields, flit.tag)["address"]
        block = address >> shift_of(p.address_fields, "segment")
        if address not in self.chunks or home != self.host.home(block):
            raise BenchError(
                f"tile {home} got a fetch for chunk {address:#x}, which it was not due"
            )
        heapq.heappush(self.answers, (now + self.pick.choice((0, 0, 0, 8, 40)), address))

    def answer(self, now: int) -> None:
        if not self.answers or self.answers[0][0] > now:
            return
        p, pick, lane = self.params, self.pick, self.links.lane(vn=1)
        address, noisy = heapq.heappop(self.answers)[1], pick.random() < 0.3
        for index, word in enumerate(self.memory.chunk(address)):
            job = pick.getrandbits(dict(self.tag_fields)["job"])
            tag = pack(self.tag_fields, kind=KV_DATA, index=index, address=address, job=job)
            if noisy and pick.random() < 0.5:
                self.links.send(lane, self._near_miss(tag), pick.getrandbits(p.payload_bits))
            self.links.send(lane, tag, word)

    def _near_miss(self, tag: int) -> int:
        """One bit away from the word that comes next, and no word that the task could take."""
        fields = self.tag_fields
        other = tag ^ 1 << self.pick.randrange(KIND_BITS, shift_of(fields, "job"))
        before, after = (unpack(fields, each)["address"] for each in (tag, other))
        return tag ^ KV_DATA ^ PART if after != before and after in self.chunks else other

    def receive_part(self, root: int, flit: Flit) -> None:
        self.parts[root].append(word_of(flit.payload, self.params.payload_bits))
        if flit.tail:
            key, target = self.due[root].popleft() if self.due[root] else (0, Return(0, 0, 0))
            if flit.tag != pack(PART_TAG, kind=PART, slot=target.slot, parts=target.parts):
                raise BenchError(f"tile {root} got a part that it was not due")
            self.bench.check(key, attention_of(np.stack(self.parts.pop(root))))
