"""The twin of ``hw.axi.memory``: a tile's memory port as an AXI4 manager."""

from collections import deque

from kvloom.model.axi.pins import INCR, Pair, Pins
from kvloom.spec.axi import (
    MAX_BURST,
    MAX_WRITES,
    MODIFIABLE,
    PAGE_BYTES,
    bus_bytes,
    chunk_bytes,
    word_stride,
)
from kvloom.spec.fabric import FabricParams

_ADDRESSES = 1 << 64


class MemoryPort:
    """Between the core's ports ``tileN_memory_`` and the bus ``m_axi_tileN_``.

    Within a cycle, call ``drive`` before the core steps, and ``step`` after.

    Attributes:
        read_error, write_error: A response in the cycle before was not OKAY.
    """

    def __init__(self, params: FabricParams, node: int, *, writes: bool) -> None:
        self.params, self.writes = params, writes
        self.core, self.bus = f"tile{node}_memory_", f"m_axi_tile{node}_"
        self.beat, self.stride, self.chunk = (
            bus_bytes(params.port_bits),
            word_stride(params),
            chunk_bytes(params),
        )
        self.word_beats, self.word_mask = self.stride // self.beat, (1 << params.word_bits) - 1
        self.bursts: deque[tuple[int, int]] = deque()
        self.gathered: list[int] = []
        self.words = Pair[int]()
        self.placing: tuple[int, int, int] | None = None
        self.write_address: int | None = None
        self.write_beats: deque[tuple[int, int]] = deque()
        self.unanswered = 0
        self.read_error = self.write_error = False

    def drive(self, core: Pins) -> None:
        core[self.core + "read_ready"] = not self.bursts and not self.unanswered
        core[self.core + "data_valid"] = bool(self.words.held)
        core[self.core + "data_word"] = self.words.held[0] if self.words.held else 0
        if self.writes:
            is_sending = self.placing or self.write_address is not None or self.write_beats
            core[self.core + "write_ready"] = not is_sending and self.unanswered != MAX_WRITES

    def passes(self, core_in: Pins, core_out: Pins, port: str) -> bool:
        return bool(core_out[f"{self.core}{port}_valid"] and core_in[f"{self.core}{port}_ready"])

    def step(self, inputs: Pins, outputs: Pins, core_in: Pins, core_out: Pins, base: int) -> None:
        self._offer(outputs, "ar", self.bursts[0] if self.bursts else None)
        if self.bursts and inputs[self.bus + "arready"]:
            self.bursts.popleft()
        if self.passes(core_in, core_out, "read"):
            self._plan_bursts(base + core_out[self.core + "read_address"] * self.chunk)
        self._receive(inputs, outputs, self.writes or bool(core_out[self.core + "data_ready"]))
        if self.writes:
            self._write(inputs, outputs, base)
            if self.passes(core_in, core_out, "write"):
                self._take_write(core_out)

    def _offer(self, outputs: Pins, channel: str, burst: tuple[int, int] | None) -> None:
        outputs[f"{self.bus}{channel}valid"] = burst is not None
        if burst is not None:
            fields = {"addr": burst[0] % _ADDRESSES, "len": burst[1] - 1, "burst": INCR}
            for name, value in (
                fields | {"size": self.beat.bit_length() - 1, "cache": MODIFIABLE}
            ).items():
                outputs[f"{self.bus}{channel}{name}"] = value

    def _plan_bursts(self, address: int) -> None:
        beats, longest = (
            self.params.chunk_size * self.word_beats,
            min(MAX_BURST, PAGE_BYTES // self.beat),
        )
        for first in range(0, beats, longest):
            self.bursts.append((address + first * self.beat, min(longest, beats - first)))

    def _receive(self, inputs: Pins, outputs: Pins, word_taken: bool) -> None:
        outputs[self.bus + "rready"] = is_ready = self.words.has_room
        comes, word = inputs[self.bus + "rvalid"], None
        self.read_error = bool(comes and inputs[self.bus + "rresp"] & 0b10)
        if comes and is_ready:
            self.gathered.append(inputs[self.bus + "rdata"])
        if len(self.gathered) == self.word_beats:
            word = (
                sum(beat << 8 * self.beat * n for n, beat in enumerate(self.gathered))
                & self.word_mask
            )
            self.gathered = []
        self.words.step(word, word_taken)

    def _take_write(self, core: Pins) -> None:
        address, index, word = (
            core[f"{self.core}write_{name}"] for name in ("address", "index", "word")
        )
        strobes = core[self.core + "write_bytes"] if self.params.scale_words else -1
        self.placing = address * self.chunk + index * self.stride, word, strobes
        self.unanswered += 1

    def _write(self, inputs: Pins, outputs: Pins, base: int) -> None:
        bus, address, beats = self.bus, self.write_address, self.write_beats
        self._offer(outputs, "aw", None if address is None else (address, self.word_beats))
        outputs[bus + "wvalid"], outputs[bus + "bready"] = bool(beats), 1
        if beats:
            (outputs[bus + "wdata"], outputs[bus + "wstrb"]), outputs[bus + "wlast"] = (
                beats[0],
                len(beats) == 1,
            )
            if inputs[bus + "wready"]:
                beats.popleft()
        if inputs[bus + "awready"]:
            self.write_address = None
        if self.placing:
            (offset, word, strobes), self.placing = self.placing, None
            self.write_address = base + offset
            for n in range(self.word_beats):
                data, picked = word >> 8 * self.beat * n, strobes >> self.beat * n
                beats.append((data % (1 << 8 * self.beat), picked % (1 << self.beat)))
        self.unanswered -= inputs[bus + "bvalid"]
        self.write_error = bool(inputs[bus + "bvalid"] and inputs[bus + "bresp"] & 0b10)
