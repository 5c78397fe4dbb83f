"""The twin of ``hw.axi.intake``: the queue of operations' beats, from a list or a stream."""

from collections import deque

from kvloom.model.axi.pins import Pins, is_error, offer_burst
from kvloom.spec.operations import LIST_BURST

_BUS, _STREAM = "m_axi_list_", "s_axis_command_t"


class Intake:
    """``reading`` lasts from asking for a burst to its last beat. ``error`` is a cycle late."""

    def __init__(self, beat_bytes: int) -> None:
        self.beat_bytes = beat_bytes
        self.queue: deque[int] = deque()
        self.burst: tuple[int, int] | None = None
        self.address = self.unasked = 0
        self.reading = self.error = False

    @property
    def beat(self) -> int | None:
        return self.queue[0] if self.queue else None

    @property
    def empty(self) -> bool:
        return not (self.queue or self.reading or self.unasked)

    def start(self, address: int, beats: int) -> None:
        """Call it after ``step``."""
        self.address, self.unasked = address, beats

    def step(
        self, inputs: Pins, outputs: Pins, *, taken: bool, listing: bool, discard: bool
    ) -> None:
        asks = self.unasked and not self.reading and len(self.queue) <= LIST_BURST
        comes = self.reading and inputs[_BUS + "rvalid"]
        self.error = self.reading and is_error(inputs, _BUS + "r")
        has_room = not listing and len(self.queue) < 2 * LIST_BURST
        outputs[_STREAM + "ready"], outputs[_BUS + "rready"] = has_room, 1
        offer_burst(outputs, _BUS + "ar", self.beat_bytes, self.burst)

        if self.queue and (taken or discard):
            self.queue.popleft()
        if listing and comes and not self.error:
            self.queue.append(inputs[_BUS + "rdata"])
        elif has_room and inputs[_STREAM + "valid"]:
            self.queue.append(inputs[_STREAM + "data"])
        if inputs[_BUS + "arready"]:
            self.burst = None
        if comes and inputs[_BUS + "rlast"]:
            self.reading = False
        if discard:
            self.unasked = 0
        elif asks:
            beats = min(self.unasked, LIST_BURST)
            self.burst, self.reading = (self.address, beats), True
            self.address, self.unasked = (
                self.address + beats * self.beat_bytes,
                self.unasked - beats,
            )
