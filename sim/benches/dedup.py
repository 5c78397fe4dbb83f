"""The bench of ``dedup``: new tags, repeats, and tags close to a remembered one."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress

from kvloom.model.bits import from_words, to_words
from kvloom.model.noc.mesh import new_network
from kvloom.model.noc.wires import check_tag
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.packets import Weather
from kvloom.sim.benches.tags import Tags
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.noc import MeshParams


class DedupBench(Bench):
    drives_reset, reset_count = True, 24
    reset_states = ("the table is full", "a generation ends", "a tag has just been checked")

    def __init__(self, params: MeshParams, seed: int) -> None:
        self.params, self.rng = params, random.Random(seed)
        nodes = params.mesh.nodes
        self.inputs = Frame([Wire("check"), Wire("tag", params.tag_bits), Wire("dests", nodes)])
        self.outputs = Frame([Wire("fresh", nodes), Wire("filtered")])
        self.busy = Weather(self.rng, (0.02, 0.2, 0.6, 1.0), spell=2 * params.bloom_cycles)
        self.tags = Tags(params, self.rng)
        self.counts: Counter[str] = Counter()
        self.aim_for(
            {
                "some destinations are taken out": 8 * (nodes > 1),
                "all destinations are taken out": 8,
                "a tag is repeated in the next cycle": 8,
                "a forgotten tag passes again": 8,
                "a full table lets a tag pass": 8 * (params.tags < params.bloom_cycles),
                "the bloom filter rules a tag out": 8 * params.bloom,
                "the bloom filter lets a new tag through": 8 * params.bloom,
            }
        )

    def reset(self) -> None:
        self.net, self.now, self.fresh = new_network(self.params), 0, 0
        self.table, self.last_checked = self.net.dedups.tables[0], None
        self.served: dict[int, int] = {}

    def predict(self) -> None:
        self.outputs["fresh"] = self.fresh
        self.outputs["filtered"] = self.table.filtered_at == self.now - 1
        self.fresh = self.inputs["dests"]
        if self.inputs["check"]:
            words = to_words(self.fresh, -(-self.params.mesh.nodes // 64))
            check_tag(self.net, self.now, self.inputs["tag"], words)
            self.fresh = from_words(words)
        self.now += 1

    def step(self) -> None:
        nodes, was_full = self.params.mesh.nodes, self._is_full()
        check, tag = bool(self.busy), self.rng.choice((self.tags.old, self.tags.draw))()
        dests = self.rng.getrandbits(nodes) & self.rng.getrandbits(nodes) or 1
        self.inputs["check"], self.inputs["tag"], self.inputs["dests"] = check, tag, dests
        self.predict()
        if check:
            self._judge(tag, dests, was_full)
        self.last_checked = tag if check else None
        self.progress += 1

    def _judge(self, tag: int, dests: int, was_full: bool) -> None:
        fresh, before = self.fresh, self.served.get(tag, 0)
        if fresh & ~dests or dests & ~before & ~fresh:
            raise BenchError(f"tag {tag:#x} was withheld from a tile that never had it")
        if not before:
            self.tags.remember(tag)
        self.served[tag] = before | dests
        filtered = bool(self.table.filtered_at == self.now - 1)
        self.counts.update(checked=1, suppressed=int(fresh != dests), filtered=int(filtered))
        self.cover("some destinations are taken out", 0 != fresh != dests)
        self.cover("all destinations are taken out", not fresh)
        self.cover("a tag is repeated in the next cycle", tag == self.last_checked)
        self.cover("a forgotten tag passes again", fresh & before != 0)
        self.cover("a full table lets a tag pass", was_full and not before)
        self.cover("the bloom filter rules a tag out", filtered)
        self.cover("the bloom filter lets a new tag through", not (filtered or before))

    def _is_full(self) -> bool:
        return bool(self.table.young | self.table.old == (1 << self.params.tags) - 1)

    def current_states(self) -> Iterator[str]:
        turns = (self.now + 1) % self.params.bloom_cycles == 0
        return compress(self.reset_states, (self._is_full(), turns, self.last_checked is not None))

    def drain(self) -> None:
        pass

    @property
    def idle(self) -> bool:
        return True

    def finish(self) -> Mapping[str, int]:
        return {name: int(count) for name, count in self.counts.items()}
