"""The far end of each AXI channel: it stalls at random, and checks the handshake's rules."""

import random
from collections import deque

from kvloom.sim.bench import BenchError
from kvloom.sim.benches.packets import Weather
from kvloom.sim.frame import Frame

Beat = dict[str, int]
"""A channel's payload, by the ends of its wires' names."""
_CHANCES = (0.1, 0.6, 1.0, 1.0, 1.0)


def payload_wires(frame: Frame, stem: str) -> dict[str, int]:
    """The width of each field of the channel whose wires start with ``stem``."""
    ends = {
        wire.name.removeprefix(stem): wire.width
        for wire in frame.wires
        if wire.name.startswith(stem)
    }
    return {end: width for end, width in ends.items() if end not in ("valid", "ready")}


class Source:
    """Offers the beats in ``waiting``, and holds each until it is taken. Between them is noise."""

    def __init__(self, stem: str, inputs: Frame, outputs: Frame, rng: random.Random) -> None:
        self.stem, self.inputs, self.outputs, self.rng = stem, inputs, outputs, rng
        self.fields, self.weather = payload_wires(inputs, stem), Weather(rng, _CHANCES)
        self.waiting: deque[Beat] = deque()
        self.offering = False

    def drive(self) -> None:
        if self.offering:
            return
        self.inputs[self.stem + "valid"] = self.offering = bool(self.waiting and self.weather)
        for name, width in self.fields.items():
            self.inputs[self.stem + name] = (
                self.waiting[0].get(name, 0) if self.offering else self.rng.getrandbits(width)
            )

    def observe(self) -> bool:
        """Returns whether a beat passed."""
        passes = self.offering and bool(self.outputs[self.stem + "ready"])
        if passes:
            self.waiting.popleft()
            self.offering = False
        return passes


class Sink:
    """Gathers beats in ``taken``. An offer must stay as it is until then."""

    def __init__(self, stem: str, inputs: Frame, outputs: Frame, rng: random.Random) -> None:
        self.stem, self.inputs, self.outputs = stem, inputs, outputs
        self.fields, self.weather = payload_wires(outputs, stem), Weather(rng, _CHANCES)
        self.taken: deque[Beat] = deque()
        self.stalled: Beat | None = None

    def drive(self) -> None:
        self.inputs[self.stem + "ready"] = bool(self.weather)

    def observe(self) -> bool:
        stem, beat = self.stem, None
        if self.outputs[stem + "valid"]:
            beat = {name: self.outputs[stem + name] for name in self.fields}
        if self.stalled not in (None, beat):
            raise BenchError(f"{stem}valid fell, or its payload changed, before {stem}ready")
        passes = beat is not None and bool(self.inputs[stem + "ready"])
        self.stalled = None if passes else beat
        if passes and beat is not None:
            self.taken.append(beat)
        return passes
