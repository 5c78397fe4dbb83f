"""The twins of ``hw.axi.weight_port`` and ``hw.axi.model_port``.

Within a cycle, call ``drive`` before the core steps; then read the flags, and call ``step``.
"""

from collections.abc import Sequence

from kvloom.model.axi.cache_port import CachePort
from kvloom.model.axi.pins import Pins, is_error, offer_burst
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES, PAGE_BYTES
from kvloom.spec.matrix import BURST_WORDS
from kvloom.spec.vector import vector_shape


class _Hiding:
    """A bus's inputs, of which some are low."""

    def __init__(self, pins: Pins, *hidden: str) -> None:
        self.pins, self.hidden = pins, hidden

    def __getitem__(self, name: str, /) -> int:
        return 0 if name in self.hidden else self.pins[name]

    def __setitem__(self, name: str, value: int, /) -> None:
        self.pins[name] = value


class WeightPort:
    """Shares ``m_axi_tileN_`` with the cache's port, which steps first, on ``cache_inputs``."""

    def __init__(self, params: AcceleratorParams, node: int, cache: CachePort) -> None:
        self.core, self.bus, self.cache = f"tile{node}_weights_", cache.bus, cache
        self.beat, self.open_bursts = params.memory_bits // 8, 0
        self.burst: tuple[int, int] | None = None
        self.word: int | None = None
        self.has_bus = self.read_error = False

    @property
    def reading(self) -> bool:
        return self.has_bus or self.burst is not None

    def drive(self, core: Pins, stop: bool) -> None:
        self.takes = core[self.core + "read_ready"] = self.burst is None and not stop
        core[self.core + "data_valid"] = self.word is not None
        core[self.core + "data_word"] = self.word or 0

    def cache_inputs(self, inputs: Pins) -> Pins:
        return (
            _Hiding(inputs, self.bus + "arready", self.bus + "rvalid") if self.has_bus else inputs
        )

    def step(self, inputs: Pins, outputs: Pins, core: Pins, start: int) -> bool:
        """Returns whether a read is taken."""
        bus, had_bus = self.bus, self.has_bus
        if had_bus:
            offer_burst(outputs, bus + "ar", self.beat, self.burst)
        if not (outputs[bus + "arvalid"] or self.open_bursts):
            self.has_bus = self.burst is not None
        self.open_bursts += outputs[bus + "arvalid"] & inputs[bus + "arready"]
        self.open_bursts -= inputs[bus + "rvalid"] & inputs[bus + "rlast"]
        self.word = inputs[bus + "rdata"] if had_bus and inputs[bus + "rvalid"] else None
        self.read_error = had_bus and is_error(inputs, bus + "r")
        if had_bus and inputs[bus + "arready"]:
            self.burst = None
        if is_taken := self.takes and bool(core[self.core + "read_valid"]):
            address = start + core[self.core + "read_burst"] * BURST_WORDS * self.beat
            self.burst = address, core[self.core + "read_words"]
        return is_taken


class ModelPort:
    """Between the core's ports ``model_memory_`` and the bus ``m_axi_model_``.

    Attributes:
        placing, burst: A read's address and beats, in the cycle after it is taken; and on offer.
        read_error, write_error, strays: That happened in the cycle before.
    """

    core, bus = "model_memory_", "m_axi_model_"

    def __init__(self, params: AcceleratorParams) -> None:
        self.beat, self.shares = params.payload_bits // 8, 1 << vector_shape(params).table_bits
        self.placing: tuple[int, int] | None = None
        self.burst: tuple[int, int] | None = None
        self.write_address: int | None = None
        self.write_word: int | None = None
        self.answer = {"valid": 0, "last": 0, "word": 0}
        self.open_bursts = self.unanswered = 0
        self.read_error = self.write_error = self.strays = False

    @property
    def offers_write(self) -> bool:
        return self.write_address is not None or self.write_word is not None

    @property
    def busy(self) -> bool:
        return bool(self.placing or self.open_bursts or self.offers_write or self.unanswered)

    def drive(self, core: Pins, stop: bool) -> None:
        self.takes_read = not (self.placing or self.burst or stop)
        self.takes_write = not (self.offers_write or stop) and self.unanswered != MAX_WRITES
        core[self.core + "read_ready"] = self.takes_read
        core[self.core + "write_ready"] = self.takes_write
        for name, value in self.answer.items():
            core[f"{self.core}data_{name}"] = value

    def step(
        self, inputs: Pins, outputs: Pins, core: Pins, starts: Sequence[int], pages: int
    ) -> bool:
        """``starts`` are the model's addresses in the shares. Returns whether a read is taken."""
        self._write(inputs, outputs, core, starts[0], pages)
        bus, port = self.bus, self.core + "read_"
        offer_burst(outputs, bus + "ar", self.beat, self.burst)
        outputs[bus + "rready"], self.read_error = 1, is_error(inputs, bus + "r")
        given = (inputs[bus + name] for name in ("rvalid", "rlast", "rdata"))
        self.answer = dict(zip(self.answer, given, strict=True))
        self.open_bursts += bool(self.placing) - (self.answer["valid"] & self.answer["last"])
        self.burst = self.placing or (None if inputs[bus + "arready"] else self.burst)
        self.placing = None
        if self.takes_read and core[port + "valid"]:
            start = starts[core[port + "share"] % self.shares]
            self.placing = start + core[port + "address"] * self.beat, core[port + "words"]
        return self.placing is not None

    def _write(self, inputs: Pins, outputs: Pins, core: Pins, start: int, pages: int) -> None:
        bus, port, address = self.bus, self.core + "write_", self.write_address
        offer_burst(outputs, bus + "aw", self.beat, None if address is None else (address, 1))
        outputs[bus + "wvalid"], outputs[bus + "bready"] = self.write_word is not None, 1
        outputs[bus + "wdata"], outputs[bus + "wlast"] = self.write_word or 0, 1
        outputs[bus + "wstrb"] = (1 << self.beat) - 1
        if inputs[bus + "awready"] and address is not None:
            self.write_address, self.unanswered = None, self.unanswered + 1
        if inputs[bus + "wready"]:
            self.write_word = None
        self.unanswered -= inputs[bus + "bvalid"]
        self.write_error, self.strays = is_error(inputs, bus + "b"), False
        if self.takes_write and core[port + "valid"]:
            offset = core[port + "address"] * self.beat
            self.strays = offset >= pages * PAGE_BYTES
            if not self.strays:
                self.write_address, self.write_word = start + offset, core[port + "word"]
