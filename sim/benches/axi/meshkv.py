"""The bench of ``meshkv-axi``: the accelerator's episodes, carried out over the buses."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kvloom.hw.axi.meshkv import MeshkvAxi as Top
from kvloom.model.axi.beats import (
    block_images,
    command_bytes,
    from_beats,
    read_results,
    result_size,
    to_beats,
)
from kvloom.model.axi.meshkv import MeshkvAxi
from kvloom.model.meshkv.commands import Command
from kvloom.model.meshkv.host import Host, Phase, Swap
from kvloom.model.meshkv.session import Script
from kvloom.model.meshkv.swapper import all_loads
from kvloom.model.records import Ints
from kvloom.sim.benches.axi.memory import Memory
from kvloom.sim.benches.axi.top import AxiBench, require
from kvloom.sim.benches.episodes import Episodes
from kvloom.sim.benches.meshkv import MeshkvBench
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import REGISTER_BITS, bus_bytes, chunk_bytes
from kvloom.spec.fields import pack

_ERRORS = {"read_error": "r", "write_error": "b", "bad_command": ""}


class MeshkvAxiBench(AxiBench):
    """For ``Episodes``, it stands in for a session."""

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        self.accelerator = core = MeshkvBench(params, seed)
        super().__init__(Top(params, "meshkv"), core, lambda: MeshkvAxi(params, core), seed)
        self.params, self.beat = params, bus_bytes(params.payload_bits)
        self.memory = self.cache = Memory(bus_bytes(params.port_bits), lambda address: 0)
        swaps = params.swaps and params.mesh.nodes > 1 and params.segments > 1
        points = dict.fromkeys((f"{flag} is set" for flag in _ERRORS), 1)
        self.aim_for({**self.cover_goals, **points, "a swap is made": swaps and 1})

    def reset(self) -> None:
        super().reset()
        self.host, self.sent = Host(self.params), Counter[str]()
        self.cache.fails.clear()
        watched = self.rng.randrange(self.params.mesh.nodes)
        self.episodes = Episodes(self, self.rng.getrandbits(62), watched, self.counts)

    def episode(self) -> Script[None]:
        p = self.params
        self.base = yield from self.place_cache(p)
        errors = {flag for flag in _ERRORS if self.rng.random() < 0.5}
        self.cache.fails = {_ERRORS[flag] for flag in errors}
        if "bad_command" in errors:
            for column, rows in ((p.mesh.width, 1), (0, 0)):
                self._send([Phase([Command(column, rows, 0, 0)])])
            self.sent.clear()
        yield from self.episodes.one()
        flags = (yield from self.settle()) - {"swap_accepted"}
        require(flags == errors, f"the status has {sorted(flags)}, not {sorted(errors)}")
        for flag in errors:
            self.cover(f"{flag} is set")
        yield from self.expect_counts(**self.sent)
        self.sent.clear()

    def _send(self, phases: Sequence[Phase]) -> None:
        beats = from_beats(command_bytes(self.params, phases), self.beat)
        self.sources["s_axis_command_t"].waiting += ({"data": beat} for beat in beats)
        self.sent["commands"] += sum(len(phase.commands) for phase in phases)

    def loads(self) -> Ints:
        return all_loads(self.accelerator.directed.swapper)

    def preload(self, layer: int, k: np.ndarray, v: np.ndarray, first_block: int = 0) -> None:
        p = self.params
        for stream in range(p.batch):
            for segment, image in enumerate(block_images(p, k[stream], v[stream]), first_block):
                owner = self.host.owner(stream, segment * p.block_tokens)
                chunk = pack(p.address_fields, owner=owner, layer=layer, segment=segment)
                self.cache.store(self.base + chunk * chunk_bytes(p), image)

    def append(self, layer: int, token: int, k: np.ndarray, v: np.ndarray) -> Script[None]:
        self._send([self.host.append(layer, token, k, v)])
        yield

    def attend(self, layer: int, length: int, window: int, q: np.ndarray) -> Script[np.ndarray]:
        p, (phases, returns) = self.params, self.host.attention(layer, length, window, q)
        yield from self.write("packet_results", len(returns))
        self._send(phases)
        beats = yield from self.receive(
            "m_axis_result_t", len(returns) * result_size(p) // self.beat
        )
        require([beat["last"] for beat in beats].index(1) == len(beats) - 1, "tlast comes too soon")
        self.sent["results"] += len(returns)
        results, output = (
            read_results(p, to_beats((beat["data"] for beat in beats), self.beat)),
            np.zeros(q.shape, np.float32),
        )
        for head, (root, slot, _) in returns.items():
            output[head] = results[root, slot]
        return output

    def try_swap(self, swap: Swap, tokens: range) -> Script[bool]:
        yield from self.settle()
        for side, block, tile in (("a", *swap[:2]), ("b", *swap[2:])):
            yield from self.write(f"swap_block_high_{side}", block >> REGISTER_BITS)
            yield from self.write(f"swap_block_low_{side}", block % (1 << REGISTER_BITS))
            yield from self.write(f"swap_tile_{side}", tile)
        yield from self.pulse("propose")
        yield from self.read("status")  # The verdict takes two cycles to reach the register.
        if "swap_accepted" not in (yield from self.settle()):
            return False
        self._send([self.host.copy(swap, tokens)])
        yield from self.read("status")
        yield from self.settle()
        yield from self.pulse("commit")
        self.host.commit(swap)
        self.cover("a swap is made")
        return True
