"""What the twins of the AXI tops share: their view of wires, and of the core behind them."""

from collections import deque
from typing import Generic, Protocol, TypeVar

from kvloom.spec.axi import MODIFIABLE

OKAY, SLVERR, INCR = 0b00, 0b10, 0b01
T = TypeVar("T")


class Pins(Protocol):
    """Wires by their names in the Verilog."""

    def __getitem__(self, name: str, /) -> int: ...
    def __setitem__(self, name: str, value: int, /) -> None: ...


class Core(Protocol):
    """A core's twin. No input of a core depends on its outputs in the same cycle."""

    @property
    def inputs(self) -> Pins: ...
    @property
    def outputs(self) -> Pins: ...
    def predict(self) -> None: ...
    def reset(self) -> None: ...


def offer_burst(outputs: Pins, stem: str, beat_bytes: int, burst: tuple[int, int] | None) -> None:
    """Show an address and a number of beats, or nothing, on the channel ``stem``."""
    outputs[stem + "valid"] = burst is not None
    if burst is not None:
        fields = {"addr": burst[0] % (1 << 64), "len": burst[1] - 1, "burst": INCR}
        for name, value in (
            fields | {"size": beat_bytes.bit_length() - 1, "cache": MODIFIABLE}
        ).items():
            outputs[stem + name] = value


def is_error(inputs: Pins, stem: str) -> bool:
    return bool(inputs[stem + "valid"] and inputs[stem + "resp"] & SLVERR)


class Pair(Generic[T]):
    """The twin of a queue of two. Whether it has room does not depend on what leaves."""

    def __init__(self) -> None:
        self.held: deque[T] = deque()

    @property
    def has_room(self) -> bool:
        return len(self.held) < 2

    def step(self, offered: T | None, leaves: int) -> None:
        enters = offered is not None and self.has_room
        if leaves and self.held:
            self.held.popleft()
        if enters and offered is not None:
            self.held.append(offered)


class Transmitter(Pair[tuple[int, bool]]):
    """Beats of (data, last) on their way out of the AXI stream ``bus``."""

    def __init__(self, bus: str) -> None:
        super().__init__()
        self.bus = bus

    def show(self, outputs: Pins) -> None:
        outputs[f"{self.bus}_tvalid"] = bool(self.held)
        if self.held:
            outputs[f"{self.bus}_tdata"], outputs[f"{self.bus}_tlast"] = self.held[0]


class Packets:
    """Counts results, to say which one ends a packet of ``packet_results``."""

    def __init__(self) -> None:
        self.place = 1

    def ends(self, size: int) -> bool:
        return self.place >= size

    def count(self, size: int) -> None:
        self.place = 1 if self.ends(size) else self.place + 1
