"""The memory behind one tile. It holds noise, but for the chunks that a task has put there."""

import random
from collections import Counter, defaultdict, deque

from kvloom.sim.bench import BenchError
from kvloom.sim.benches.packets import Weather
from kvloom.sim.frame import Frame
from kvloom.spec.accelerator import AcceleratorParams

_READY_CHANCES = (0.05, 0.3, 1, 1, 1)
_ANSWER_CHANCES = (0.2, 0.8, 1, 1, 1)
_RESEND_CHANCES = (0, 0, 0, 0.1)


class Memory:
    """Attributes:
    given: For an address and index, every word that has been read there.
    writes: Those that are due, as address, index and word.
    """

    def __init__(self, params: AcceleratorParams, rng: random.Random) -> None:
        self.params, self.rng = params, rng
        self.chunks: dict[int, list[int]] = {}
        self.given: dict[tuple[int, int], set[int]] = defaultdict(set)
        self.writes: Counter[tuple[int, int, int]] = Counter()
        self.reads: deque[int] = deque()
        self.index, self.chunk_size, self.masks = 0, params.chunk_size, params.scale_words > 0
        self.weather = {
            f"memory_{w}_ready": Weather(rng, _READY_CHANCES) for w in ("read", "write")
        }
        self.answers = Weather(rng, _ANSWER_CHANCES)
        # With neither guard, a late repeat of a chunk's only word would pass for a later task's.
        may_repeat = params.dedup or params.chunk_size > 1
        self.weather["resend"] = Weather(rng, _RESEND_CHANCES if may_repeat else (0,))

    def chunk(self, address: int) -> list[int]:
        if address not in self.chunks:
            p = self.params
            self.chunks[address] = [self.rng.getrandbits(p.word_bits) for _ in range(p.chunk_size)]
        return self.chunks[address]

    @property
    def idle(self) -> bool:
        return not (self.reads or self.writes)

    def drive(self, inputs: Frame) -> None:
        for wire, weather in self.weather.items():
            inputs[wire] = bool(weather)
        inputs["memory_data_valid"] = answers = bool(self.reads and self.answers)
        if answers:
            inputs["memory_data_word"] = word = self.chunk(self.reads[0])[self.index]
            self.given[self.reads[0], self.index].add(word)
            self.index = (self.index + 1) % self.chunk_size
            if not self.index:
                self.reads.popleft()

    def observe(self, inputs: Frame, outputs: Frame) -> None:
        if outputs["memory_read_valid"] and inputs["memory_read_ready"]:
            self.reads.append(outputs["memory_read_address"])
        if outputs["memory_write_valid"] and inputs["memory_write_ready"]:
            address, index, word = (
                outputs[f"memory_write_{wire}"] for wire in ("address", "index", "word")
            )
            if self.masks:
                picked, places = outputs["memory_write_bytes"], range(self.params.word_bits // 8)
                word &= sum(0xFF << 8 * n for n in places if picked >> n & 1)
            if not self.writes[address, index, word]:
                raise BenchError(f"word {index} of chunk {address:#x} got a write that was not due")
            self.writes -= {(address, index, word): 1}
