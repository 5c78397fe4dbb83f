"""New tokens for one tile, sent against its credits."""

import random
from collections import deque

import numpy as np

from kvloom.model.attention.storage import store
from kvloom.model.fp.arrays import to_bits
from kvloom.model.meshkv.commands import append_tags, vector_words
from kvloom.sim.benches.heads import awkward_tensors
from kvloom.sim.benches.packets import Weather
from kvloom.sim.benches.tile.memory import Memory
from kvloom.sim.benches.tile.neighbours import Neighbours
from kvloom.spec.accelerator import APPEND_FLITS
from kvloom.spec.elements import SCALE
from kvloom.spec.fields import unpack, width_of

_CHANCES = (0, 0, 0, 0, 0, 0, 0.02, 0.02, 0.02, 1)


class Appends:
    def __init__(
        self, memory: Memory, links: Neighbours, pick: random.Random, rng: np.random.Generator
    ) -> None:
        self.params, self.memory, self.links = memory.params, memory, links
        self.pick, self.rng, self.lane = pick, rng, links.lane()
        self.flits: deque[tuple[int, int]] = deque()
        self.credits, self.appending = APPEND_FLITS, Weather(pick, _CHANCES)
        self._add_vector()

    @property
    def idle(self) -> bool:
        return not self.flits and self.credits == APPEND_FLITS

    def send(self, start_more: bool) -> None:
        if not self.flits and start_more and self.appending:
            self._add_vector()
        if self.flits and self.credits:
            self.credits -= 1
            self.links.send(self.lane, *self.flits.popleft())

    def _add_vector(self) -> None:
        p, pick = self.params, self.pick
        vector = to_bits(p.operand_format, awkward_tensors(p, 1, 1, pick, self.rng)[2][0])
        place = pick.randrange(p.block_tokens), pick.randrange(p.kv_heads), pick.randrange(2)
        tags = append_tags(p, pick.getrandbits(width_of(p.block_fields)), *place)
        self.flits += zip(tags, vector_words(p, vector, len(tags)), strict=True)

        stored, tag = store(p, p.operand_format, vector), unpack(p.tag_fields, tags[0])
        elements, scales = (int.from_bytes(part.tobytes(), "little") for part in stored)
        for n in range(p.token_words):
            word = elements >> n * p.word_bits & (1 << p.word_bits) - 1
            self.memory.writes[tag["address"], p.scale_words + tag["index"] + n, word] += 1
        width = p.word_scales * SCALE.width
        for run in range(p.token_words // p.run_words if p.scale_words else 0):
            index, first = divmod((tag["index"] // p.run_words + run) * width, p.word_bits)
            word = (scales >> run * width & (1 << width) - 1) << first
            self.memory.writes[tag["address"], index, word] += 1
