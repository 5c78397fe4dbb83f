"""The bench of ``meshkv-axi``: scenes of decoding over the buses, with mishaps between them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from kvloom.hw.axi.meshkv import MeshkvAxi as Top
from kvloom.model.axi.beats import from_beats, read_results, result_size, to_beats
from kvloom.model.axi.meshkv import MeshkvAxi
from kvloom.model.axi.pager import BlockTable
from kvloom.model.meshkv import operations
from kvloom.model.meshkv.host import Host, Swap
from kvloom.model.meshkv.operations import END, Operation, operation_bytes
from kvloom.model.meshkv.session import Script
from kvloom.model.meshkv.swapper import all_loads
from kvloom.sim.benches.axi.memory import Memory
from kvloom.sim.benches.axi.scenes import Scene, random_scene
from kvloom.sim.benches.axi.spoiling import bad_fields, flips
from kvloom.sim.benches.axi.top import AxiBench, require
from kvloom.sim.benches.engine import meshkv_bench
from kvloom.spec import paging
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES, REGISTER_BITS, bus_bytes
from kvloom.spec.meshkv_axi import ERRORS, result_stride
from kvloom.spec.operations import FAULTS, Fault

_COMMANDS, _RESULTS = "s_axis_command_t", "m_axis_result_t"
_FLAGS = ("read_error", "write_error", "timeout")
_CUT_SHORT = ("a reset cuts a list short", "a reset cuts a stream short")
_MISHAPS_EACH = 4


class MeshkvAxiBench(AxiBench):
    """Each tile has a memory of its own, which holds garbage and refuses any other address."""

    reset_count = 2

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        p, table = params, BlockTable()
        self.accelerator = core = meshkv_bench(p, seed)
        super().__init__(Top(p, "meshkv"), core, lambda: MeshkvAxi(p, core, table), seed)
        self.params, self.beat = p, bus_bytes(p.payload_bits)
        self.shares = [Memory(bus_bytes(p.port_bits)) for _ in range(p.mesh.nodes)]
        self.lists = Memory(self.beat)
        self.memories = {f"m_axi_tile{node}_": each for node, each in enumerate(self.shares)}
        self.memories["m_axi_list_"] = self.lists
        self.may_swap = bool(p.swaps and p.mesh.nodes > 1 and p.segments > 1)
        self.mishaps = [*(f"fault {fault.name}" for fault in FAULTS), *_FLAGS, *_CUT_SHORT]
        points = [*self.mishaps, "a list is carried out", "a stream is carried out", "irq rises"]
        self.aim_for(
            {**self.cover_goals, **dict.fromkeys(points, 1), "a swap is made": self.may_swap}
        )

    def reset(self) -> None:
        super().reset()
        for memory in self.memories.values():
            memory.fails, memory.asleep = set(), False

    def episode(self) -> Script[None]:
        """Store a scene and attend; then, after things have gone wrong, attend again."""
        yield from self._set_up()
        scene = random_scene(self.params, self.frames, self.rng)
        yield from self._attend(scene, [*scene.maps, *scene.stores])
        if self.may_swap and (self.rng.random() < 0.3 or not self.cover_hits["a swap is made"]):
            yield from self._swap(scene)
        rarest = sorted(self.mishaps, key=lambda name: (self.cover_hits[name], self.rng.random()))
        for mishap in rarest[:_MISHAPS_EACH]:
            yield from self._suffer(mishap, scene)
            self.cover(mishap)
        yield from self._attend(scene, [])
        yield from self.expect_counts()

    def _share_memory(self) -> tuple[int, int]:
        """The frames in a share, and the pages from one share to the next."""
        p, rng = self.params, self.rng
        frames = rng.choice((paging.most_frames(p), rng.randint(1, paging.most_frames(p))))
        return frames, rng.choice((0, paging.tile_pages(p), rng.getrandbits(REGISTER_BITS)))

    def _set_up(self) -> Script[None]:
        p, rng, base = self.params, self.rng, (yield from self.write_address("base"))
        self.frames, pages = self._share_memory()
        size = (p.swaps + self.frames * paging.frame_layers(p)) * paging.block_bytes(p)
        for place, node in enumerate(paging.holders(p)):
            start = base + place * pages * PAGE_BYTES
            self.shares[node].spans = [range(start, start + size)]
            self.shares[node].beats.clear()
        self.list_at = yield from self.write_address("list")
        self.results_at = yield from self.write_address("results")
        self.results_at += PAGE_BYTES << 12
        self.serial, self.interrupts = rng.getrandbits(8), rng.getrandbits(2)
        settings = {"frames": self.frames, "tile_pages": pages, "serial": self.serial}
        settings["results_high"], settings["results_low"] = divmod(
            self.results_at, 1 << REGISTER_BITS
        )
        for name, value in (settings | {"interrupts": self.interrupts, "watchdog": 0}).items():
            yield from self.write(name, value)

    def _encode(self, work: Iterable[Operation]) -> bytes:
        return b"".join(operation_bytes(self.params, op.changed(serial=self.serial)) for op in work)

    def _stream(self, data: bytes) -> None:
        self.sources[_COMMANDS].waiting += ({"data": beat} for beat in from_beats(data, self.beat))

    def _start(self, data: bytes, room: int) -> Script[None]:
        ends = self.list_at + len(data), self.results_at + room * result_stride(self.params)
        self.lists.beats.clear()
        self.lists.spans = [range(self.list_at, ends[0]), range(self.results_at, ends[1])]
        self.lists.store(self.list_at, data)
        yield from self.write("list_beats", len(data) // self.beat)
        yield from self.write("results_room", room)
        yield from self.pulse("start")

    def _until(self, is_over: Callable[[set[str]], object]) -> Script[set[str]]:
        while not is_over(flags := (yield from self.status())):
            pass
        return flags

    def _attend(self, scene: Scene, before: Sequence[Operation]) -> Script[None]:
        as_list = self.rng.random() < 0.6
        outputs = yield from (self._by_list if as_list else self._by_stream)(scene, before)
        flags = yield from self.settle()
        require(not flags.intersection(ERRORS), f"the status has {sorted(flags)}")
        require("done" in flags, "an END did not set done")
        require(self.outputs["irq"] == self.interrupts & 1, "irq does not follow done")
        self.cover("irq rises", self.outputs["irq"])
        yield from self.pulse("acknowledge")
        scene.check(outputs)
        self.cover(f"a {'list' if as_list else 'stream'} is carried out")
        self.counts["heads_checked"] += len(outputs)

    def _by_list(self, scene: Scene, before: Sequence[Operation]) -> Script[np.ndarray]:
        p, heads = self.params, len(scene.answers)
        yield from self._start(self._encode([*before, *scene.attends, END]), heads)
        yield from self._until(lambda flags: flags & {"done", *ERRORS})
        starts = (self.results_at + head * result_stride(p) for head in range(heads))
        words = (
            self.lists.load(at + n * self.beat) for at in starts for n in range(p.result_flits)
        )
        data = to_beats((word % (1 << p.payload_bits) for word in words), p.payload_bits // 8)
        return np.frombuffer(data, "<f4").reshape(heads, -1)

    def _by_stream(self, scene: Scene, before: Sequence[Operation]) -> Script[np.ndarray]:
        p, heads, outputs = self.params, len(scene.answers) // len(scene.attends), []
        yield from self.write("packet_results", heads)
        self._stream(self._encode([*before, *(op.changed(wait=1) for op in scene.attends), END]))
        for _ in scene.attends:
            beats = yield from self.receive(_RESULTS, heads * result_size(p) // self.beat)
            require([beat["last"] for beat in beats].index(1) == len(beats) - 1, "tlast is early")
            results = read_results(p, to_beats((beat["data"] for beat in beats), self.beat))
            outputs += (results[rank % p.mesh.width, rank // p.mesh.width] for rank in range(heads))
        return np.array(outputs)

    def _swap(self, scene: Scene) -> Script[None]:
        """Lend the scene's first block to another tile, and perhaps store its tokens again."""
        p, host, at = self.params, Host(self.params), scene.stores[0].header
        loads, segment = all_loads(self.accelerator.directed.swapper), at.first // p.block_tokens
        own = host.block(at.stream, at.layer, segment)
        others = (
            host.block(at.stream, layer, s) for layer in range(p.layers) for s in range(p.segments)
        )
        other = min(
            others, key=lambda block: (host.home(block) == host.home(own), loads[host.home(block)])
        )
        a, b = sorted((own, other), key=lambda block: -loads[host.home(block)])
        for side, block in (("a", a), ("b", b)):
            yield from self.write(f"swap_block_high_{side}", block >> REGISTER_BITS)
            yield from self.write(f"swap_block_low_{side}", block % (1 << REGISTER_BITS))
            yield from self.write(f"swap_tile_{side}", host.home(block))
        yield from self.pulse("propose")
        yield from self.status()  # The verdict takes two cycles to reach the register.
        if "swap_accepted" not in (yield from self.status()):
            return
        swap = Swap(a, host.home(a), b, host.home(b))
        last = min(scene.stores[-1].header.last, (segment + 1) * p.block_tokens - 1)
        own_copy = operations.copy(at.stream, at.layer, range(at.first, last + 1), host.home(other))
        copies = [
            own_copy,
            *(op for op in host.copy(swap).operations if self._is_in(scene, op, own)),
        ]
        self._stream(self._encode(copies))
        yield from self.settle()
        yield from self.pulse("commit")
        yield from self._attend(scene, scene.stores[: self.rng.randrange(2)])
        yield from self._recover()
        self.cover("a swap is made")

    def _is_in(self, scene: Scene, copy: Operation, besides: int) -> bool:
        """Whether the copy is of another of the scene's blocks."""
        p, h = self.params, copy.header
        segment, mapped = h.first // p.block_tokens, {op.header.first for op in scene.maps}
        is_own = Host(p).block(h.stream, h.layer, segment) == besides
        return not is_own and h.layer == scene.stores[0].header.layer and h.first in mapped

    def _suffer(self, mishap: str, scene: Scene) -> Script[None]:
        """None of these may harm what the scene has stored."""
        rng, heads = self.rng, len(scene.answers)
        whole = self._encode([scene.stores[-1], *scene.attends, END])
        if mishap in _CUT_SHORT:
            if mishap == _CUT_SHORT[0]:
                yield from self._start(whole, heads)
            else:
                self._stream(whole[: self.beat * rng.randrange(len(whole) // self.beat)])
            for _ in range(rng.choice((rng.randrange(200), 10_000))):
                if self.outputs["m_axi_list_wvalid"] or self.outputs[_RESULTS + "valid"]:
                    break
                yield
                if not self.sources[_COMMANDS].waiting and rng.random() < 0.002:
                    break
        elif mishap in _FLAGS:
            yield from self._fail_memory(mishap, whole, heads)
        else:
            yield from self._raise(Fault[mishap.removeprefix("fault ")], scene)
        yield from self._recover()

    def _fail_memory(self, flag: str, work: bytes, heads: int) -> Script[None]:
        yield from self.write("watchdog", self.rng.randint(200, 400) * (flag == "timeout"))
        spoilt = (
            self.rng.choice((self.shares, [self.lists])) if flag == "write_error" else self.shares
        )
        for memory in spoilt:
            memory.asleep = flag == "timeout"
            memory.fails = {{"read_error": "r", "write_error": "b"}.get(flag, "")}
        yield from self._start(work, heads)
        flags = yield from self._until(lambda flags: flags & {"done", *ERRORS})
        require(flags.intersection(ERRORS) == {flag}, f"the status has {sorted(flags)}, not {flag}")
        yield from self.write("watchdog", 0)
        require(self.outputs["irq"] >= self.interrupts >> 1, "irq does not follow an error")
        for memory in spoilt:
            memory.fails, memory.asleep = set(), False

    def _raise(self, fault: Fault, scene: Scene) -> Script[None]:
        p, rng, good = self.params, self.rng, scene.attends[0].changed(serial=self.serial)
        room, fields = (
            good.header.kv_heads * good.header.group,
            bad_fields(p, good, self.frames, rng),
        )
        data = operation_bytes(p, good)
        if fault in fields:
            data = operation_bytes(p, good.changed(**fields[fault]))
        elif fault in (flipped := flips(p, good, rng)):
            data = flipped[fault]()
        elif fault == Fault.UNMAPPED:
            lost = [op.changed(stream=good.header.stream, value=0) for op in scene.maps]
            data = self._encode(lost) + data
        data += self._encode([END])
        if fault == Fault.CUT_OFF:
            data = data[: self.beat * rng.randrange(len(data) // self.beat)]
        self.lists.fails = {"r"} if fault == Fault.LIST else set()
        if fault in (*fields, Fault.CHECK, Fault.DATA) and rng.random() < 0.4:
            self._stream(data)
        else:
            yield from self._start(data, room - (fault == Fault.RESULTS))
        if fault == Fault.START:
            self.lists.asleep = True
            yield from self.pulse("start")
            self.lists.asleep = False
        yield from self._until(lambda flags: flags & {"done", *ERRORS})
        found = yield from self.read("fault")
        require(found == fault, f"the core reports fault {found}, and not {fault.name}")
        if fault == Fault.UNMAPPED:
            yield from self._recover()
            self._stream(self._encode(scene.maps))
            yield from self.settle()

    def _recover(self) -> Script[None]:
        while self.sources[_COMMANDS].waiting:
            yield
        is_halted = "bad_command" in (yield from self.status())
        yield from self.pulse(self.rng.choice(("reset", "clear")) if is_halted else "reset")
        yield from self.status()
        flags = yield from self._until(lambda flags: not flags & {"resetting", "result_waiting"})
        require(not flags, f"a reset leaves {sorted(flags)} set")
        left = self.sinks[_RESULTS].taken
        require(not left or left[-1]["last"], "a reset leaves a packet open")
        left.clear()
        for bus in self.memories:
            owed = (
                self.sources[bus + "r"].waiting,
                *(self.sinks[bus + c].taken for c in ("aw", "w")),
            )
            require(not any(owed), f"a reset leaves a burst unfinished on {bus[:-1]}")
