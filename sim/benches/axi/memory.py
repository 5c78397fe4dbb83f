"""The memory behind the tiles' AXI4 buses, which checks each burst against the protocol."""

import hashlib
from collections.abc import Mapping

from kvloom.model.axi.pins import INCR, OKAY, SLVERR
from kvloom.sim.bench import BenchError
from kvloom.sim.benches.axi.channels import Beat, Sink, Source
from kvloom.spec.axi import PAGE_BYTES


class Memory:
    """Beats by address. One that was never stored is garbage.

    Attributes:
        spans: The addresses that the core may touch.
        fails: The next response on this channel, ``r`` or ``b``, is SLVERR, with the right data.
        asleep: It answers nothing.
        images: Bytes that lie here as well, by the address of their first.
    """

    def __init__(self, beat_bytes: int) -> None:
        self.beat_bytes, self.asleep = beat_bytes, False
        self.beats: dict[int, int] = {}
        self.spans: list[range] = []
        self.fails: set[str] = set()
        self.images: dict[int, memoryview] = {}

    def _in_image(self, address: int) -> memoryview | None:
        for start, image in self.images.items():
            if 0 <= address - start < len(image):
                return image[address - start :][: self.beat_bytes]
        return None

    def store(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), self.beat_bytes):
            self.beats[address + at] = int.from_bytes(data[at : at + self.beat_bytes], "little")

    def load(self, address: int) -> int:
        if beat := self._in_image(address):
            return int.from_bytes(beat, "little")
        if address in self.beats:
            return self.beats[address]
        return int.from_bytes(hashlib.shake_128(b"%d" % address).digest(self.beat_bytes))

    def serve(self, bus: str, sinks: Mapping[str, Sink], sources: Mapping[str, Source]) -> None:
        if self.asleep:
            return
        if asked := sinks[bus + "ar"].taken:
            places = self._places(bus, asked.popleft())
            for place in places:
                beat = {
                    "data": self.load(place),
                    "last": place == places[-1],
                    "resp": self._response("r"),
                }
                sources[bus + "r"].waiting.append(beat)
        if bus + "aw" in sinks and (asked := sinks[bus + "aw"].taken):
            places, beats = self._places(bus, asked[0]), sinks[bus + "w"].taken
            if len(beats) >= len(places):
                for place in places:
                    self._write(bus, place, beats.popleft(), is_last=place == places[-1])
                asked.popleft()
                sources[bus + "b"].waiting.append({"resp": self._response("b")})

    def _places(self, bus: str, burst: Beat) -> range:
        start = burst["addr"]
        places = range(start, start + (burst["len"] + 1) * self.beat_bytes, self.beat_bytes)
        rules = {
            "is not an INCR burst of whole beats": burst["burst"] == INCR
            and 1 << burst["size"] == self.beat_bytes,
            "is not aligned": start % self.beat_bytes == 0,
            "crosses 4 KiB": start // PAGE_BYTES == places[-1] // PAGE_BYTES,
            "leaves its own memory": any(
                start in span and places[-1] in span for span in self.spans
            )
            or all(map(self._in_image, (start, places[-1]))),
        }
        if broken := next((rule for rule, holds in rules.items() if not holds), None):
            raise BenchError(f"the burst at {start:#x} on {bus[:-1]} {broken}")
        return places

    def _write(self, bus: str, place: int, beat: Beat, *, is_last: bool) -> None:
        if beat["last"] != is_last:
            raise BenchError(f"{bus}wlast does not mark the end of its burst")
        mask = sum(0xFF << 8 * n for n in range(self.beat_bytes) if beat["strb"] >> n & 1)
        self.beats[place] = self.load(place) & ~mask | beat["data"] & mask
        if stored := self._in_image(place):
            stored[:] = self.beats[place].to_bytes(self.beat_bytes, "little")

    def _response(self, channel: str) -> int:
        fails = channel in self.fails
        self.fails.discard(channel)
        return SLVERR if fails else OKAY
