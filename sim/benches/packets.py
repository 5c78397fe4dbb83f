"""Random packets for the network's benches, and the scoreboard that follows them."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kvloom.sim.bench import BenchError
from kvloom.sim.benches.tags import Tags
from kvloom.spec.noc import EAST, LOCAL, NORTH, PORT_NAMES, SOUTH, VNS, WEST, MeshParams
from kvloom.spec.params import Size


class Flit(NamedTuple):
    """The fields of ``MeshParams.flit_fields``."""

    payload: int
    tag: int
    dests: int
    vn: int
    tail: int
    dedup: int

    def bits(self, params: MeshParams) -> int:
        value = 0
        for field, (_, width) in zip(reversed(self), reversed(params.flit_fields), strict=True):
            value = value << width | field
        return value

    @classmethod
    def of(cls, params: MeshParams, bits: int) -> "Flit":
        fields = []
        for _, width in params.flit_fields:
            fields.append(bits & (1 << width) - 1)
            bits >>= width
        return cls(*fields)


def members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def beyond_ports(mesh: Size, node: int) -> list[int]:
    """For each output of a router, the set of tiles that it leads to."""
    beyond = [0] * len(PORT_NAMES)
    for dest in range(mesh.nodes):
        dx, dy = dest % mesh.width - node % mesh.width, dest // mesh.width - node // mesh.width
        way = EAST if dx > 0 else WEST if dx < 0 else SOUTH if dy > 0 else NORTH if dy else LOCAL
        beyond[way] |= 1 << dest
    return beyond


class Weather:
    """A chance that changes every so often, so that a run has calm, busy and blocked spells."""

    def __init__(self, rng: random.Random, chances: Sequence[float], spell: int = 60) -> None:
        self.rng, self.chances, self.spell = rng, chances, spell
        self.chance, self.left = 0.0, 0

    def __bool__(self) -> bool:
        if not self.left:
            self.chance, self.left = self.rng.choice(self.chances), self.rng.randint(1, self.spell)
        self.left -= 1
        return self.rng.random() < self.chance


class PacketSource:
    """Worms, unicast and multicast flits, and repeats of recent tags, on both networks."""

    def __init__(
        self, params: MeshParams, rng: random.Random, reach: Sequence[int], tags: Tags
    ) -> None:
        self.params, self.rng, self.reach, self.tags = params, rng, reach, tags
        self.queues: list[deque[Flit]] = [deque() for _ in range(VNS)]
        self.recent: deque[Flit] = deque(maxlen=24)
        self.busy = Weather(rng, (0.05, 0.3, 0.9, 1.0))

    @property
    def spent(self) -> bool:
        return not any(self.queues)

    def offer(self, start_more: bool) -> Flit | None:
        """The next flit of a random network; it stays first in its queue until ``take``."""
        vn = self.rng.randrange(VNS)
        if not self.busy:
            return None
        if not self.queues[vn] and start_more and self.reach:
            self.queues[vn] += self.packet(vn)
        return self.queues[vn][0] if self.queues[vn] else None

    def take(self, flit: Flit) -> None:
        self.queues[flit.vn].popleft()

    def packet(self, vn: int, worm_chance: float = 0.1) -> list[Flit]:
        rng, p = self.rng, self.params

        def flit(dests: int, tail: int) -> Flit:
            payload, tag = rng.getrandbits(p.payload_bits), self.tags.draw()
            # New data under a used tag would rightly be dropped.
            dedup = rng.random() < 0.8 and tag not in self.tags.used
            return Flit(payload, tag, dests, vn, tail, dedup)

        kind = rng.random()
        fanout = 1 if kind < 0.45 else min(len(self.reach), rng.choice((2, 2, 3, 6)))
        dests = sum(1 << node for node in rng.sample(self.reach, fanout))
        if kind < worm_chance:
            length = rng.randint(2, 2 * p.depth + 2)
            return [flit(dests, i == length - 1) for i in range(length)]
        if kind > 0.75 and self.recent:
            old = self.recent[-rng.choice((1, 1, rng.randint(1, len(self.recent))))]
            if old.vn == vn:
                return [old._replace(dests=rng.choice((old.dests, dests, old.dests | dests)))]
        fresh = flit(dests, 1)
        if fresh.dedup:
            self.recent.append(fresh)
            self.tags.remember(fresh.tag)
        return [fresh]


class Scoreboard:
    """Each flit reaches each of its destinations once, whole and in order, and worms stay in one
    piece. A repeat of a tag that a destination was already sent may arrive or not."""

    def __init__(self) -> None:
        self.due: dict[tuple[int, int, int], deque[tuple[Flit, bool]]] = {}
        self.source_of: dict[int, int] = {}
        self.served: dict[int, int] = {}
        self.worms: dict[tuple[int, int], int | None] = {}
        self.waiting = self.delivered = 0

    def sent(self, source: int, flit: Flit, dests: int, may_repeat: bool = True) -> None:
        self.source_of[flit.payload] = source
        before = self.served.get(flit.payload, 0)
        self.served[flit.payload] = before | dests
        for dest in members(dests):
            needed = not (may_repeat and before >> dest & 1)
            self.due.setdefault((source, dest, flit.vn), deque()).append((flit, needed))
            self.waiting += needed

    def left_by(self, port: int, flit: Flit) -> None:
        """Check that a port which is part-way through a worm carries nothing else."""
        source = self.source_of.get(flit.payload)
        if self.worms.get((port, flit.vn)) not in (None, source):
            raise BenchError(f"a flit from {source} broke into another packet at port {port}")
        self.worms[port, flit.vn] = None if flit.tail else source

    def received(self, dest: int, flit: Flit) -> None:
        due = self.due.get((self.source_of.get(flit.payload, -1), dest, flit.vn), deque())
        while due:
            expected, needed = due.popleft()
            if expected._replace(dests=0) == flit._replace(dests=0):
                self.waiting -= needed
                self.delivered += 1
                return
            if needed:
                raise BenchError(
                    f"tag {expected.tag:#x} was lost or overtaken on its way to {dest}"
                )
        raise BenchError(f"tile {dest} got tag {flit.tag:#x}, which it was not due")
