"""The other tiles, as they fetch from this one's home."""

import random

from kvloom.sim.bench import BenchError
from kvloom.sim.benches.packets import Flit, Weather
from kvloom.sim.benches.tile.memory import Memory
from kvloom.sim.benches.tile.neighbours import Neighbours
from kvloom.spec.fabric import FETCH_FIELDS, KV_FETCH
from kvloom.spec.fields import pack, shift_of, unpack, width_of

_CHANCES = (0, 0, 0.02, 0.05, 0.5, 0.5)
_SPELL = 300


class Fetchers:
    """Most fetches are for, or near, a chunk that is asked for already, and they come in storms.

    Attributes:
        owed: For a tile and a chunk that it has asked for, the word that must come next.
    """

    def __init__(self, memory: Memory, links: Neighbours, rng: random.Random) -> None:
        self.memory, self.links, self.rng = memory, links, rng
        self.params = p = memory.params
        self.others = [node for node in range(p.mesh.nodes) if node != links.node and p.moves_kv]
        overflowing = p.job_places + p.inbox_fetches + p.reads
        self.most = len(self.others) * p.slots if p.fetch_vn else overflowing
        self.owed: dict[tuple[int, int], int] = {}
        self.tag_fields = p.tag_fields
        self.asking = Weather(rng, _CHANCES, _SPELL)

    def ask(self) -> None:
        if not (self.others and len(self.owed) < self.most and self.asking):
            return
        p, rng = self.params, self.rng
        source, address = rng.choice(self.others), self._address()
        if (source, address) not in self.owed:
            self.owed[source, address] = 0
            group = min(p.mesh.nodes, rng.choice((1, 2, 2, 2, 3, rng.randint(1, p.mesh.nodes))))
            tag = pack(self.tag_fields, kind=KV_FETCH, address=address)
            body = pack(FETCH_FIELDS, source=source, group=group)
            self.links.send(self.links.lane(p.fetch_vn), tag, body)

    def _address(self) -> int:
        rng, fields, kind = self.rng, self.params.address_fields, self.rng.random()
        if not self.owed or kind < 0.3:
            return rng.getrandbits(width_of(fields))
        _, address = rng.choice(list(self.owed))
        turn_bits = shift_of(fields, "kv_head")
        if kind < 0.5:
            return address
        if kind < 0.85:  # One bit of its turn decides which is the earlier, and lower ones do not.
            bit = 1 << rng.randrange(turn_bits)
            return address ^ bit ^ rng.getrandbits(turn_bits) & bit - 1
        return (
            address ^ rng.getrandbits(turn_bits) ^ 1 << rng.randrange(turn_bits, width_of(fields))
        )

    def receive(self, tile: int, flit: Flit) -> bool:
        """A word of KV. Returns whether it ends a chunk. Any but the next is a duplicate."""
        tag = unpack(self.tag_fields, flit.tag)
        address, index = tag["address"], tag["index"]
        if self.owed.get((tile, address)) != index:
            return False
        if flit.payload not in self.memory.given[address, index]:
            raise BenchError(f"word {index} of chunk {address:#x} is not what the memory gave")
        self.owed[tile, address] += 1
        if ends := index == self.memory.chunk_size - 1:
            del self.owed[tile, address]
        return ends
