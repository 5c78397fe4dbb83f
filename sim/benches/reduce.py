"""The bench of ``reduce``, the root that merges a head's parts."""

from collections import deque
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from kvloom.model.attention import reduce, reduce_math
from kvloom.model.bits import NEVER
from kvloom.sim.benches.attention import VectorBench, Word, payload, stream_wires, word_of, words_of
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.attention import ROOT_STEPS, AttentionParams
from kvloom.spec.errors import InputError
from kvloom.spec.fields import pack, unpack
from kvloom.spec.fixed_point import LEVEL_BITS, PART_BITS, PART_HEADER

ROOT_BOUND = 1e-5
_FLOAT = np.finfo(np.float32)
_FAR_LEVELS = ((-38, -28), (28, 36), (-150, 150))
"""From the sum of the weights to the vector, for results round both ends of FP32, and beyond."""


class ReduceBench(VectorBench):
    """Parts for several slots at once, in any order, with levels near and far apart."""

    reset_states = (
        "a part is arriving",
        "a slot waits for more parts",
        "every slot is open",
        "a result is being divided",
        "a result waits",
    )

    def __init__(self, params: AttentionParams, seed: int) -> None:
        super().__init__(params, seed, "results", ROOT_BOUND)
        self.heads = self.plans = 0
        self.inputs = Frame([*stream_wires("part", params.root_part_fields), Wire("result_ready")])
        result = stream_wires("result", params.result_fields)
        self.outputs = Frame([Wire("part_ready"), *result, Wire("idle")])
        points = (
            "a slot is rescaled",
            "a part is rescaled",
            "one side is too small to keep",
            "a head is NaN",
            "a result is infinite",
            "a result is subnormal",
            "a result is stalled",
            "a part waits for a result",
        )
        self.aim_for(dict.fromkeys(points, 1) | {"several slots are open": params.root_slots > 1})

    def reset(self) -> None:
        self.timing = reduce.new_root_timing(self.params)
        self.math = reduce_math.new_root_math(self.params, 1)
        self.offers: deque[dict[str, Any]] = deque()
        self.wanted = {}
        self.result: list[Word] = []
        self.now, self.held, self.load = 0, False, 1.0

    def _plan_heads(self) -> None:
        pick, slots = self.random, self.params.root_slots
        self.load = pick.choice((1.0, 0.5, 0.5))
        self.plans += 1
        is_full = self.plans % 16 == 8
        chosen = pick.sample(range(slots), slots if is_full else pick.randint(1, min(slots, 3)))
        counts = (2, 2, 3) if is_full else (1, 2, 3, 6)
        heads = [list(self._head(slot, pick.choice(counts))) for slot in chosen]
        first = [parts.pop() for parts in heads] if is_full else []
        rest = [part for parts in heads for part in parts]
        for part in first + pick.sample(rest, len(rest)):
            self.offers += part

    def _head(self, slot: int, parts: int) -> Iterator[list[dict[str, Any]]]:
        params, rng = self.params, self.rng
        spread, centre = self.random.choice((1, 1, 3, 12, 1 << 17)), rng.integers(-99, 99)
        sum_levels = centre + rng.integers(-spread, spread, parts)
        above = self.random.choice((0, 0, *(rng.integers(*span) for span in _FAR_LEVELS)))
        levels = sum_levels + above + rng.integers(-1, 2, parts)
        sums = (2 ** rng.uniform(20, PART_BITS, parts)).astype(np.int64)
        sizes = 2 ** rng.uniform(0, PART_BITS, (1, params.head_dim))
        sizes[0, rng.integers(params.head_dim)] = 2**PART_BITS
        vectors = (rng.uniform(-1, 1, (parts, params.head_dim)) * sizes).astype(np.int32)
        shares, scales = (16.0 ** (each - sum_levels.max()) for each in (sum_levels, levels))
        total = shares @ sums
        size = max(scales.max() * 2**PART_BITS / total, _FLOAT.smallest_normal)
        self.wanted[slot] = ((scales @ vectors / total).clip(_FLOAT.min, _FLOAT.max), size)
        self.heads += 1
        if self.heads % 6 == 0:
            sums[rng.integers(parts)] = 0
            self.wanted[slot] = (np.full(params.head_dim, np.nan), 1)
        for n, vector in enumerate(vectors):
            sum_level, level = (each[n] % (1 << LEVEL_BITS) for each in (sum_levels, levels))
            header = pack(PART_HEADER, sum=sums[n], sum_level=sum_level, level=level)
            pieces = (np.array([header], np.uint64), vector)
            words = [word for piece in pieces for word in words_of(piece, params.payload_bits)]
            yield [
                {"slot": slot, "parts": parts, "word": word, "last": word is words[-1]}
                for word in words
            ]

    def predict(self) -> None:
        p, t, now, inputs, outputs = self.params, self.timing, self.now, self.inputs, self.outputs
        outputs["part_ready"] = reduce.root_ready(t, now)
        outputs["result_valid"] = reduce.result_valid(t, now)
        outputs["idle"] = reduce.root_idle(t, now)
        if outputs["result_valid"]:
            word, slot, last = word_of(0, p.payload_bits), t.result_slot, reduce.result_last(t)
            reduce_math.result_word(self.math, 0, slot, t.result_index, word)
            outputs["result_payload"] = payload(p.result_fields, slot=slot, word=word, last=last)
            if inputs["result_ready"]:
                reduce.take_result(t, now)
        if inputs["part_valid"] and outputs["part_ready"]:
            part = unpack(p.root_part_fields, inputs["part_payload"])
            slot, parts = require_below("a part's slot", part["slot"], p.root_slots), part["parts"]
            if not parts:
                raise InputError("a part must count itself among its head's parts")
            reduce.take_root_word(t, now, slot, parts)
            reduce_math.merge_word(self.math, 0, slot, parts, word_of(part["word"], p.payload_bits))
        self.now += 1

    def step(self) -> None:
        inputs, outputs = self.inputs, self.outputs
        if self.offering and self.idle:
            self._plan_heads()
        self.make_noise()
        inputs["part_valid"] = offered = bool(self.offers) and (
            self.held or self.random.random() < self.load
        )
        if offered:
            inputs["part_payload"] = payload(self.params.root_part_fields, **self.offers[0])
        inputs["result_ready"] = self.random.random() < 0.7
        self.predict()

        if outputs["result_valid"]:
            self._receive_result()
        self.held = offered and not outputs["part_ready"]
        self.cover("a part waits for a result", self.held and outputs["result_valid"])
        if offered and not self.held:
            self.progress += 1
            if self.offers.popleft()["last"]:
                self._count_part()

    def _count_part(self) -> None:
        part = self.math.part[0]
        self.counts["parts"] += 1
        self.cover("several slots are open", self.timing.open_slots > 1)
        if not part.fresh:
            self.cover("a slot is rescaled", 0 < part.stored_steps < ROOT_STEPS)
            self.cover("a part is rescaled", 0 < part.part_steps < ROOT_STEPS)
            self.cover(
                "one side is too small to keep", part.stored_steps + part.part_steps >= ROOT_STEPS
            )

    def _receive_result(self) -> None:
        if not self.inputs["result_ready"]:
            self.cover("a result is stalled")
            return
        result = unpack(self.params.result_fields, self.outputs["result_payload"])
        self.result.append(word_of(result["word"], self.params.payload_bits))
        if result["last"]:
            vector = np.concatenate(self.result).view(np.float32)
            self.cover("a result is infinite", np.isinf(vector).any())
            self.cover("a result is subnormal", (abs(vector[vector != 0]) < _FLOAT.tiny).any())
            self.check(result["slot"], vector.clip(_FLOAT.min, _FLOAT.max))
            self.result = []

    def current_states(self) -> Iterator[str]:
        t = self.timing
        states = (
            t.part_index,
            t.merged.any(),
            t.open_slots == self.params.root_slots,
            self.now < t.result_at < NEVER,
            t.result_at <= self.now,
        )
        return compress(self.reset_states, states)
