"""Tags that come close to earlier ones. Random tags alone leave most of a bloom filter untested."""

import random
from collections import deque

from kvloom.spec.noc import MeshParams, bloom_taps


class Tags:
    """``recent`` holds the tags that ``remember`` was last given, and ``used`` all of them."""

    def __init__(self, params: MeshParams, rng: random.Random) -> None:
        self.bits, self.rng = params.tag_bits, rng
        self.recent: deque[int] = deque([0], maxlen=3 * params.tags)
        self.used: set[int] = set()
        self._unseen = [self._unseen_by(taps) for taps in bloom_taps(params.bloom_bits)]

    def _unseen_by(self, taps: tuple[int, ...]) -> list[int]:
        """Pairs of tag bits that feed one bit of a hash, which so misses that both have flipped."""
        groups = ([1 << i for i in range(self.bits) if tap >> i & 1] for tap in taps)
        return [group[0] | other for group in groups for other in group[1:]]

    def remember(self, tag: int) -> None:
        self.recent.append(tag)
        self.used.add(tag)

    def old(self) -> int:
        return self.recent[-self.rng.choice((1, self.rng.randint(1, len(self.recent))))]

    def draw(self) -> int:
        """A random tag, an old one with a bit flipped, or one with an old one's bloom index."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.2:
            return rng.getrandbits(self.bits)
        tag = self.old()
        if kind < 0.4:
            return tag ^ 1 << rng.randrange(self.bits)
        for pair in rng.choice(self._unseen):
            tag ^= pair * rng.getrandbits(1)
        return tag
