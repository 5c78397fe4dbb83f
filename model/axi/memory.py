"""The twin of ``hw.axi.memory``: reading the cache's chunks over AXI4."""

from collections import deque
from itertools import accumulate

from kvloom.model.axi.pins import Pair, Pins, is_error, offer_burst
from kvloom.spec.axi import bus_bytes, chunk_bursts, chunk_bytes
from kvloom.spec.fabric import FabricParams


class Bursts:
    """Those of one chunk that have yet to be taken, as (address, beats)."""

    def __init__(self, params: FabricParams, bus: str) -> None:
        self.stem, self.beat, self.lengths = (
            bus + "ar",
            bus_bytes(params.port_bits),
            chunk_bursts(params),
        )
        self.waiting: deque[tuple[int, int]] = deque()

    def ask(self, address: int) -> None:
        starts = accumulate((beats * self.beat for beats in self.lengths), initial=address)
        self.waiting += zip(starts, self.lengths, strict=False)

    def step(self, inputs: Pins, outputs: Pins) -> bool:
        """Returns whether one is taken."""
        offer_burst(outputs, self.stem, self.beat, self.waiting[0] if self.waiting else None)
        return bool(self.waiting and inputs[self.stem + "ready"] and self.waiting.popleft())


class MemoryPort:
    """Between the core's ports ``tileN_memory_`` and the bus ``m_axi_tileN_``.

    Within a cycle, call ``drive`` before the core steps, and ``step`` after.

    Attributes:
        read_error: A response in the cycle before was not OKAY.
    """

    def __init__(self, params: FabricParams, node: int) -> None:
        self.params, self.core, self.bus = params, f"tile{node}_memory_", f"m_axi_tile{node}_"
        self.bursts, self.words, self.read_error = Bursts(params, self.bus), Pair[int](), False

    def drive(self, core: Pins) -> None:
        core[self.core + "read_ready"] = not self.bursts.waiting
        core[self.core + "data_valid"] = bool(self.words.held)
        core[self.core + "data_word"] = self.words.held[0] if self.words.held else 0

    def takes_read(self, core: Pins) -> bool:
        return bool(core[self.core + "read_valid"]) and not self.bursts.waiting

    def step(self, inputs: Pins, outputs: Pins, core: Pins, base: int) -> None:
        takes_read = self.takes_read(core)
        self.bursts.step(inputs, outputs)
        if takes_read:
            self.bursts.ask(base + core[self.core + "read_address"] * chunk_bytes(self.params))
        outputs[self.bus + "rready"] = self.words.has_room
        word = inputs[self.bus + "rdata"] % (1 << self.params.word_bits)
        self.words.step(
            word if inputs[self.bus + "rvalid"] else None, core[self.core + "data_ready"]
        )
        self.read_error = is_error(inputs, self.bus + "r")
