"""The bench of ``dedup``: new tags, repeats, and tags close to a remembered one."""

import random
from collections import Counter
from collections.abc import Mapping

from kvloom.model.bits import from_words, to_words
from kvloom.model.noc.mesh import new_network
from kvloom.model.noc.wires import check_tag
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.packets import Weather
from kvloom.sim.benches.tags import Tags
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.noc import MeshParams


class DedupBench(Bench):
    def __init__(self, params: MeshParams, seed: int) -> None:
        self.params, self.rng = params, random.Random(seed)
        nodes = params.mesh.nodes
        self.inputs = Frame([Wire("check"), Wire("tag", params.tag_bits), Wire("dests", nodes)])
        self.outputs = Frame([Wire("fresh", nodes), Wire("filtered")])
        self.busy = Weather(self.rng, (0.02, 0.2, 0.6, 1.0), spell=2 * params.bloom_cycles)
        self.tags = Tags(params, self.rng)
        self.counts: Counter[str] = Counter()

    def reset(self) -> None:
        self.net, self.now, self.fresh = new_network(self.params), 0, 0
        self.served: dict[int, int] = {}

    def step(self) -> None:
        nodes, table = self.params.mesh.nodes, self.net.dedups.tables[0]
        self.outputs["fresh"] = self.fresh
        self.outputs["filtered"] = table.filtered_at == self.now - 1
        check, tag = bool(self.busy), self.rng.choice((self.tags.old, self.tags.draw))()
        self.fresh = dests = self.rng.getrandbits(nodes) & self.rng.getrandbits(nodes) or 1
        self.inputs["check"], self.inputs["tag"], self.inputs["dests"] = check, tag, dests
        if check:
            words = to_words(dests, -(-nodes // 64))
            check_tag(self.net, self.now, tag, words)
            self.fresh, before = from_words(words), self.served.get(tag, 0)
            if self.fresh & ~dests or dests & ~before & ~self.fresh:
                raise BenchError(f"tag {tag:#x} was withheld from a tile that never had it")
            if not before:
                self.tags.remember(tag)
            self.served[tag] = before | dests
            self.counts.update(
                checked=1,
                suppressed=int(self.fresh != dests),
                filtered=int(table.filtered_at == self.now),
            )
        self.now += 1
        self.progress += 1

    def drain(self) -> None:
        pass

    @property
    def idle(self) -> bool:
        return True

    def finish(self) -> Mapping[str, int]:
        return {name: int(count) for name, count in self.counts.items()}
