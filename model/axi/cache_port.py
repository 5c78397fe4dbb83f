"""The twin of ``hw.axi.cache_port``: a tile's share of the paged cache, behind AXI4."""

from collections import deque
from dataclasses import dataclass

from kvloom.model.axi.memory import Bursts
from kvloom.model.axi.pager import BlockTable, Pager
from kvloom.model.axi.pins import Pins, is_error, offer_burst
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES, bus_bytes, word_stride
from kvloom.spec.paging import PAGER_CYCLES


@dataclass
class _Request:
    """A read has no ``word``. ``age`` counts the cycles since it was taken, less one."""

    address: int
    index: int = 0
    word: int | None = None
    strobes: int = -1
    age: int = 0
    offset: int = 0
    unmapped: bool = False


class CachePort:
    """Between the core's ports ``tileN_memory_`` and the bus ``m_axi_tileN_``.

    Within a cycle, call ``drive`` before the core steps; then read the flags, and call ``step``.

    Attributes:
        takes_read, takes_write: The core's ``read_ready`` and ``write_ready``.
        read_error, write_error, unmapped: That happened in the cycle before.
    """

    def __init__(self, params: AcceleratorParams, node: int, table: BlockTable) -> None:
        self.params, self.core, self.bus = params, f"tile{node}_memory_", f"m_axi_tile{node}_"
        self.beat, self.stride = bus_bytes(params.port_bits), word_stride(params)
        self.pager, self.bursts = Pager(params, table), Bursts(params, self.bus)
        self.request: _Request | None = None
        self.write_address: int | None = None
        self.write_beats: deque[tuple[int, int]] = deque()
        self.gathered: list[int] = []
        self.word: int | None = None
        self.open_bursts = self.unanswered = 0
        self.write_waits = self.read_error = self.write_error = self.unmapped = False

    @property
    def idle(self) -> bool:
        is_writing = self.write_address is not None or self.write_beats
        return not (self.request or self.bursts.waiting or is_writing)

    @property
    def reading(self) -> bool:
        return not self.idle or self.open_bursts != 0

    @property
    def writing(self) -> bool:
        return self.unanswered != 0 or (self.request is not None and self.request.word is not None)

    def drive(self, core: Pins, stop: bool) -> None:
        self.was_idle = self.idle
        is_open = self.was_idle and not stop
        self.takes_read = is_open and not self.write_waits and not self.unanswered
        self.takes_write = is_open and self.write_waits and self.unanswered != MAX_WRITES
        core[self.core + "read_ready"] = self.takes_read
        core[self.core + "write_ready"] = self.takes_write
        core[self.core + "data_valid"] = self.word is not None
        core[self.core + "data_word"] = self.word or 0
        if stop and self.idle:
            self.pager.guests.clear()

    def step(self, inputs: Pins, outputs: Pins, core: Pins, share: int, frames: int) -> str | None:
        """Returns ``read`` or ``write`` if one is taken."""
        self.open_bursts += self.bursts.step(inputs, outputs)
        self._receive(inputs, outputs)
        self._write(inputs, outputs)
        self.unmapped = False
        if self.request:
            self._place(self.request, share, frames)
        self.write_waits = bool(core[self.core + "write_valid"])
        if self.takes_read and core[self.core + "read_valid"]:
            self.request = _Request(core[self.core + "read_address"])
            return "read"
        if self.takes_write and self.write_waits:
            port = self.core + "write_"
            strobes = core[port + "bytes"] if self.params.scale_words else -1
            address, index, word = (core[port + name] for name in ("address", "index", "word"))
            self.request = _Request(address, index, word, strobes)
            return "write"
        return None

    def _place(self, request: _Request, share: int, frames: int) -> None:
        if request.age == 1:
            request.offset, request.unmapped = self.pager.place(request.address, frames)
        request.age += 1
        if request.age <= PAGER_CYCLES:
            return
        self.request, self.unmapped = None, request.unmapped
        if request.word is None:
            self.bursts.ask(share + request.offset)
        elif not request.unmapped:
            self.write_address = share + request.offset + request.index * self.stride
            self.unanswered += 1
            for first in range(0, self.stride, self.beat):
                data, strobes = request.word >> 8 * first, request.strobes >> first
                self.write_beats.append((data % (1 << 8 * self.beat), strobes % (1 << self.beat)))

    def _receive(self, inputs: Pins, outputs: Pins) -> None:
        outputs[self.bus + "rready"], self.word = 1, None
        self.read_error = is_error(inputs, self.bus + "r")
        if inputs[self.bus + "rvalid"]:
            self.gathered.append(inputs[self.bus + "rdata"])
            self.open_bursts -= inputs[self.bus + "rlast"]
        if len(self.gathered) == self.stride // self.beat:
            word = sum(beat << 8 * self.beat * n for n, beat in enumerate(self.gathered))
            self.word, self.gathered = word % (1 << self.params.word_bits), []

    def _write(self, inputs: Pins, outputs: Pins) -> None:
        bus, address, beats = self.bus, self.write_address, self.write_beats
        burst = None if address is None else (address, self.stride // self.beat)
        offer_burst(outputs, bus + "aw", self.beat, burst)
        outputs[bus + "wvalid"], outputs[bus + "bready"] = bool(beats), 1
        if beats:
            outputs[bus + "wdata"], outputs[bus + "wstrb"] = beats[0]
            outputs[bus + "wlast"] = len(beats) == 1
            if inputs[bus + "wready"]:
                beats.popleft()
        if inputs[bus + "awready"]:
            self.write_address = None
        self.unanswered -= inputs[bus + "bvalid"]
        self.write_error = is_error(inputs, bus + "b")
