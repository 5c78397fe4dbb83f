"""The bench of ``fabric-axi``: stampedes of requests over the streams."""

from kvloom.hw.axi.fabric import FabricAxi as Top
from kvloom.model.axi.fabric import FabricAxi
from kvloom.model.meshkv.session import Script
from kvloom.sim.benches.axi.memory import Memory
from kvloom.sim.benches.axi.top import AxiBench, require
from kvloom.sim.benches.fabric import FabricBench, stampede
from kvloom.spec.axi import REQUEST, cache_bytes, chunk_bytes, word_stride
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import pack


class FabricAxiBench(AxiBench):
    def __init__(self, params: FabricParams, seed: int) -> None:
        core = FabricBench(params, seed)
        super().__init__(Top(params, "fabric"), core, lambda: FabricAxi(params, core), seed)
        self.params, bits = params, 8 * word_stride(params)
        self.cache = Memory(bits // 8)
        self.memories = {f"m_axi_tile{node}_": self.cache for node in range(params.mesh.nodes)}
        self.aim_for({**self.cover_goals, "read_error is set": 1})

    def episode(self) -> Script[None]:
        p, fails = self.params, self.rng.random() < 0.5
        base = yield from self.write_address("base")
        self.cache.spans = [range(base, base + cache_bytes(p))]
        self.cache.fails = {"r"} if fails else set()
        work = stampede(p, self.rng, misstated=self.rng.random() < 0.3)
        for node, (chunks, group) in work.items():
            requests = (pack(REQUEST, address=chunk, group=group) for chunk in chunks)
            self.sources[f"s_axis_request{node}_t"].waiting += ({"data": each} for each in requests)
        for node, (chunks, _) in work.items():
            for chunk in chunks:
                beats = yield from self.receive(f"m_axis_response{node}_t", p.chunk_size)
                for index, beat in enumerate(beats):
                    stored = self.cache.load(base + chunk * chunk_bytes(p) + index * word_stride(p))
                    wanted = {
                        "data": stored % (1 << p.payload_bits),
                        "last": index == p.chunk_size - 1,
                    }
                    require(
                        beat == wanted, f"word {index} of chunk {chunk:#x} is not what memory holds"
                    )
        flags = yield from self.settle()
        require(flags == ({"read_error"} if fails else set()), f"the status has {sorted(flags)}")
        self.cover("read_error is set", fails)
        asked = sum(len(chunks) for chunks, _ in work.values())
        yield from self.expect_counts(requests=asked, responses=asked)
