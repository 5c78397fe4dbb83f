"""Random work for the accelerator's benches, checked against attention in float64."""

import itertools
import random
from collections import Counter
from collections.abc import Callable

import numpy as np

from kvloom.model.attention.storage import store, stored_values
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv.exact import exact_attention
from kvloom.model.meshkv.host import Swap
from kvloom.model.meshkv.placement import head_table
from kvloom.model.meshkv.session import Script, Session
from kvloom.model.meshkv.tasks import prefix_tokens
from kvloom.sim.bench import BenchError
from kvloom.sim.benches.heads import awkward_tensors

BOUND = 3e-4
"""The largest error allowed, as a share of a head's largest value."""
_SHORT_WORDS = 48
"""Most windows have about this many words of K, so that a run holds many tasks."""


class Episodes:
    """Append a token and attend; perhaps swap two of its blocks; attend again; and so on.

    Tasks and blocks lean towards the tile ``watched``. Every fourth episode is *heavy*: it gives
    that tile more than its multipliers can take.
    """

    def __init__(self, session: Session, seed: int, watched: int, counts: Counter[str]) -> None:
        self.session, self.params, self.watched, self.counts = (
            session,
            session.params,
            watched,
            counts,
        )
        self.pick, self.rng = random.Random(seed), np.random.default_rng(seed)

    def run(self, more: Callable[[], bool]) -> Script[None]:
        yield from self.one()
        while more():
            yield from self.one()

    def one(self) -> Script[None]:
        p, number = self.params, self.counts["attentions"]
        self.counts["attentions"] += 1
        self._choose_tokens(is_heavy=number % 4 == 3)
        self._choose_tiles(is_heavy=number % 4 == 3)
        yield from self._store()
        yield from self._attend(self.length - self.first)
        if p.swaps and number % 2 == 0:
            window = self.pick.randint(1, min(self.length - self.first, p.chunk_tokens))
            last = (self.length - 1) % p.block_tokens
            tokens = range(max(0, last + 1 - window), last + 1)
            yield from self._swap(tokens)
            yield from self._attend(len(tokens))

    def _choose_tokens(self, is_heavy: bool) -> None:
        """A window that often reaches over the start of a block."""
        p, pick, homes = self.params, self.pick, self.session.host.homes
        places = np.argwhere(homes == self.watched).tolist()
        anywhere = pick.randrange(p.layers), pick.randrange(p.segments)
        self.layer, segment = pick.choice(places) if places and pick.random() < 0.7 else anywhere
        short = max(2, _SHORT_WORDS // p.token_words)
        ahead = pick.choice((pick.randint(1, short // 2), pick.randint(1, p.block_tokens)))
        start = (segment + (pick.random() < 0.3)) * p.block_tokens
        self.length = min(p.capacity, max(start, prefix_tokens(p)) + ahead)
        tokens = 4 * short if is_heavy else ahead % short + pick.randint(1, pick.choice((1, short)))
        self.first = max(0, self.length - tokens)

    def _choose_tiles(self, is_heavy: bool) -> None:
        """Mostly a few of the KV heads, of which one has some of its heads on the watched tile."""
        p, host, pick = self.params, self.session.host, self.pick
        count = 1 if is_heavy else min(p.kv_heads, pick.choice((1, 1, 1, 2, 2, 4)))
        host.kv_heads = self.kv_heads = pick.sample(range(p.kv_heads), count)
        host.tiles = head_table(p)
        if p.moves_kv:
            group = host.tiles.reshape(p.batch, p.kv_heads, -1)[0, self.kv_heads[0]]
            group[: len(group) if is_heavy else pick.randint(1, len(group))] = self.watched

    def _store(self) -> Script[None]:
        p, fmt, pick = self.params, self.params.operand_format, self.pick
        first_block, skipped = divmod(self.first, p.block_tokens)
        tokens, group = self.length - self.first, p.heads // p.kv_heads
        made = [
            awkward_tensors(p, group, tokens, pick, self.rng) for _ in range(p.batch * p.kv_heads)
        ]
        q, k, v = (
            to_bits(fmt, np.reshape(each, (p.batch, p.kv_heads, -1, p.head_dim)))
            for each in zip(*made, strict=True)
        )
        for tensor in (q, k, v):
            if pick.random() < 0.3:
                tensor.flat[pick.randrange(tensor.size)] = fmt.nan
        shared = max(0, prefix_tokens(p) - self.first)
        k[1:, :, :shared], v[1:, :, :shared] = k[0, :, :shared], v[0, :, :shared]
        self.q, self.k, self.v = q, k, v

        keys, values = (
            np.pad(t[:, :, :-1], [(0, 0), (0, 0), (skipped, 0), (0, 0)]) for t in (k, v)
        )
        self.session.preload(self.layer, keys, values, first_block)
        yield from self.session.append(self.layer, self.length - 1, k[:, :, -1], v[:, :, -1])

    def _attend(self, window: int) -> Script[None]:
        p, fmt = self.params, self.params.operand_format
        queries = self.q.reshape(p.batch, p.heads, p.head_dim)
        gain = self.pick.choice((1, 2 ** self.pick.uniform(-4, 1.5)))
        self.session.host.scale = None if gain == 1 else gain / p.head_dim**0.5
        output = yield from self.session.attend(self.layer, self.length, window, queries)
        for stream, kv_head in itertools.product(range(p.batch), self.kv_heads):
            k, v = (
                stored_values(p, store(p, fmt, t[stream, kv_head, None, -window:]))
                for t in (self.k, self.v)
            )
            q = to_floats(fmt, self.q[stream, kv_head]).astype(float) * gain
            exact = exact_attention(q, k, v)
            got = output[stream].reshape(p.kv_heads, -1, p.head_dim)[kv_head]
            spoilt = np.isnan(exact).any(axis=1)
            error = abs(got - exact)[~spoilt].max(initial=0)
            if not (np.isnan(got[spoilt]).all() and error <= BOUND * np.nanmax(abs(v), initial=0)):
                raise BenchError(f"attention over {window} tokens is {error:.3g} from float64")
        self.counts["heads_checked"] += p.batch * len(self.kv_heads) * p.heads // p.kv_heads

    def _swap(self, tokens: range) -> Script[None]:
        """The window's last block with one elsewhere. Only ``tokens`` are copied, to save time."""
        p, host, loads = self.params, self.session.host, self.session.loads()
        blocks = [
            host.block(host.owner(0, segment * p.block_tokens), self.layer, segment)
            for segment in ((self.length - 1) // p.block_tokens, *range(p.segments))
        ]
        if others := [block for block in blocks if host.home(block) != host.home(blocks[0])]:
            pair = [blocks[0], min(others, key=lambda block: loads[host.home(block)])]
            a, b = sorted(pair, key=lambda block: -loads[host.home(block)])
            a, b = (b, a) if self.counts["swaps"] > 4 * self.counts["swaps_refused"] else (a, b)
            swapped = yield from self.session.try_swap(
                Swap(a, host.home(a), b, host.home(b)), tokens
            )
            self.counts["swaps" if swapped else "swaps_refused"] += 1
