"""The bench of ``mac``, the MAC array with its online softmax."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from kvloom.model.attention import mac, mac_math
from kvloom.model.attention.parts import attention_of
from kvloom.model.attention.scores import set_scale
from kvloom.model.attention.storage import Stored
from kvloom.model.attention.sums import Row
from kvloom.model.bits import NEVER
from kvloom.model.records import column
from kvloom.sim.benches.attention import VectorBench, Word, payload, stream_wires, word_of, words_of
from kvloom.sim.benches.heads import (
    SWELLING_TOKENS,
    Heads,
    random_heads,
    random_scale,
    swelling_head,
)
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.attention import AttentionParams
from kvloom.spec.elements import GROUP
from kvloom.spec.fields import unpack, width_of
from kvloom.spec.fixed_point import LOWEST_LEVEL, PART_BITS, SCALE_FIELDS

MAC_BOUND = 2.5e-4  # Of the largest value.


@dataclass(frozen=True)
class _Offer:
    port: str
    context: int = 0
    word: Word = field(default_factory=lambda: np.zeros(0, np.int64))
    index: int = 0
    is_v: bool = False
    scales: int = 0


def beats_of(params: AttentionParams, stored: Stored, token: int) -> Iterator[tuple[Word, int]]:
    """Each word of a token, with the scales of its groups."""
    for n, word in enumerate(words_of(stored.elements[token], params.word_bits)):
        scales = stored.scales[token, n * params.word_elements // GROUP :][: params.word_scales]
        yield word, int.from_bytes(scales.tobytes(), "little")


class MacBench(VectorBench):
    """Tasks in turns of K and V, long and short, over scores from flat to far out of range."""

    reset_states = (
        "a query is loading",
        "weights wait for values",
        "a flush is under way",
        "a part waits",
    )

    def __init__(self, params: AttentionParams, seed: int) -> None:
        super().__init__(params, seed, "parts", MAC_BOUND)
        self.tasks = self.scale = 0
        query = (Wire(f"query_{name}", width) for name, width in params.query_fields)
        scale = Wire("scale", width_of(SCALE_FIELDS), fields=SCALE_FIELDS)
        beat = stream_wires("beat", params.beat_fields)
        flush = stream_wires("flush", params.flush_fields)
        self.inputs = Frame([Wire("query_valid"), *query, scale, *beat, *flush, Wire("part_ready")])
        part = stream_wires("part", params.part_fields)
        self.outputs = Frame([Wire("beat_ready"), Wire("flush_ready"), *part, Wire("idle")])
        self.aim_for(
            {
                "a row is rescaled": 8,
                "a row is rescaled until nothing is left": True,
                "a slice of V is all zeros": True,
                "sums outgrow a part's digits": True,
                "the scale is raised": True,
                "the scale is lowered": True,
                "a head is NaN": True,
                "all contexts are in use": True,
                "K is as far ahead of V as it may be": params.task_tokens >= params.lead_tokens,
                "a queue is full": True,
                "a flush waits for the queues": True,
                "a part is stalled": True,
            }
        )

    def reset(self) -> None:
        self.timing = mac.new_mac_timing(self.params)
        self.math = mac_math.new_mac_math(self.params, 1)
        self.offers: deque[_Offer] = deque()
        self.wanted = {}
        self.part: list[Word] = []
        self.now, self.held, self.load = 0, False, 1.0

    def _choose_task(self) -> tuple[list[int], Heads]:
        """The tokens of each turn of K and V, and the heads."""
        params, pick = self.params, self.random
        if self.tasks % 4 == 1:
            tokens, self.scale = (
                min(pick.choice(SWELLING_TOKENS), params.task_tokens),
                params.score_factor,
            )
            turns = [params.lead_tokens] * (tokens // params.lead_tokens)
            return turns, swelling_head(params, tokens, self.tasks // 4)
        full = self.tasks % 8 == 0
        contexts = 1 if full else pick.randint(1, params.contexts)
        longest = min(params.lead_tokens, pick.choice((1, 3, 6)))
        turns = [pick.randint(1, longest) for _ in range(pick.randint(1, 3))]
        turns += [params.lead_tokens] * full
        if self.tasks % 3 == 0 and not full:  # Short, so that each lane gets its turn at a NaN.
            contexts, turns = 1, [1]
        tokens = min(sum(turns), params.task_tokens)
        self.scale, gain, boost = random_scale(params, pick)
        self.cover("the scale is raised", boost > 0)
        self.cover("the scale is lowered", boost < 0)
        return turns, random_heads(params, contexts, tokens, pick, self.rng, gain, boost)

    def _plan_task(self) -> None:
        params, pick = self.params, self.random
        self.load, self.tasks = pick.choice((1.0, 1.0, 0.6)), self.tasks + 1
        turns, heads = self._choose_task()
        contexts, tokens = len(heads.queries), len(heads.keys.elements)
        for context, query in enumerate(heads.queries):
            self.wanted[context] = heads.wanted[context], heads.size
            words = enumerate(words_of(query, params.payload_bits))
            self.offers += (_Offer("query", context, word, index) for index, word in words)
        for turn in np.split(np.arange(tokens), np.cumsum(turns)):
            for is_v, stored in ((False, heads.keys), (True, heads.values)):
                for word, scales in (b for t in turn for b in beats_of(params, stored, t)):
                    self.offers.append(_Offer("beat", contexts - 1, word, 0, is_v, scales))
        self.offers += (_Offer("flush", n) for n in pick.sample(range(contexts), contexts))

    def predict(self) -> None:
        p, t, now, inputs, outputs = self.params, self.timing, self.now, self.inputs, self.outputs
        beat = unpack(p.beat_fields, inputs["beat_payload"])
        outputs["beat_ready"] = now >= mac.beat_ready_at(t, bool(beat["is_v"]))
        outputs["flush_ready"] = mac.flush_ready(t, now)
        outputs["part_valid"] = mac.part_valid(t, now)
        outputs["idle"] = mac.mac_idle(t, now)
        if outputs["part_valid"]:
            word = word_of(0, p.payload_bits)
            mac_math.part_word(self.math, 0, t.part_index, word)
            outputs["part_payload"] = payload(p.part_fields, word=word, last=mac.part_last(t))
            if inputs["part_ready"]:
                mac.take_part(t, now)
        if inputs["query_valid"]:
            context = require_below("query_context", inputs["query_context"], p.contexts)
            index = require_below("query_index", inputs["query_index"], p.vector_flits)
            mac.take_query(t, now, index)
            word = word_of(inputs["query_word"], p.payload_bits)
            mac_math.load_query(self.math, 0, context, index, word)
        if self._passes("beat"):
            context = require_below("a beat's context", beat["context"], p.contexts)
            is_v, word = bool(beat["is_v"]), word_of(beat["word"], p.word_bits)
            mac.take_beat(t, now, context, is_v)
            set_scale(self.math.scoring[0], inputs["scale"])
            mac_math.multiply(self.math, 0, context, is_v, word, beat.get("scales", 0))
        if self._passes("flush"):
            context = require_below("a flush's context", inputs["flush_payload"], p.contexts)
            mac.take_flush(t, now, context)
            mac_math.close_context(self.math, 0, context)
        self.now += 1

    def _passes(self, port: str) -> bool:
        return bool(self.inputs[f"{port}_valid"] and self.outputs[f"{port}_ready"])

    def step(self) -> None:
        if self.offering and self.idle:
            self._plan_task()
        offered = self.offers and (self.held or self.random.random() < self.load)
        offer = self.offers[0] if offered else _Offer("")
        self._drive(offer)
        levels = self._levels(offer).copy() if offer.is_v and self.math.tasks[0].v_tokens else None
        self.predict()

        if self.outputs["part_valid"]:
            self._receive_part()
        self.held = offer.port in ("beat", "flush") and not self._passes(offer.port)
        self.counts["beat_stalls"] += self.held and offer.port == "beat"
        self.cover("a queue is full", self.held and offer.port == "beat")
        self.cover(
            "a flush waits for the queues",
            self.held and self.timing.part_at == NEVER and offer.port == "flush",
        )
        if offer.port and not self.held:
            self.offers.popleft()
            self.progress += 1
            self.counts["beats"] += offer.port == "beat"
            self._cover(offer, levels)

    def _drive(self, offer: _Offer) -> None:
        params, inputs = self.params, self.inputs
        self.make_noise()
        inputs["scale"] = self.scale
        for port in ("query", "beat", "flush"):
            inputs[f"{port}_valid"] = port == offer.port
        if offer.port == "query":
            for each in params.query_fields:
                inputs[f"query_{each[0]}"] = payload((each,), **vars(offer))
        elif offer.port:
            fields = params.beat_fields if offer.port == "beat" else params.flush_fields
            inputs[f"{offer.port}_payload"] = payload(fields, **vars(offer))
        inputs["part_ready"] = self.random.random() < self.load

    def _levels(self, offer: _Offer) -> np.ndarray:
        return column(self.math.rows, Row.level)[0, : offer.context + 1]

    def _cover(self, offer: _Offer, levels_before: np.ndarray | None) -> None:
        p, task = self.params, self.math.tasks[0]
        if levels_before is not None:
            rises = (self._levels(offer) - levels_before)[levels_before != LOWEST_LEVEL]
            self.cover("a row is rescaled", ((rises > 0) & (rises < p.rescale_steps)).any())
            self.cover("a row is rescaled until nothing is left", (rises >= p.rescale_steps).any())
        if offer.port == "beat":
            self.cover("a slice of V is all zeros", offer.is_v and not self.math.values.any())
            self.cover("all contexts are in use", offer.context == p.contexts - 1)
            self.cover(
                "K is as far ahead of V as it may be",
                task.k_tokens - task.v_tokens == p.lead_tokens,
            )
        elif offer.port == "flush":
            outgrown = abs(self.math.vectors[0, offer.context]).max() >> PART_BITS
            self.cover("sums outgrow a part's digits", outgrown != 0)

    def _receive_part(self) -> None:
        if not self.inputs["part_ready"]:
            self.cover("a part is stalled")
            return
        part = unpack(self.params.part_fields, self.outputs["part_payload"])
        self.part.append(word_of(part["word"], self.params.payload_bits))
        if part["last"]:
            self.check(int(self.timing.flushed), attention_of(np.stack(self.part)))
            self.part = []

    def current_states(self) -> Iterator[str]:
        t, task = self.timing, self.math.tasks[0]
        loading = bool(self.offers) and self.offers[0].port == "query" and self.offers[0].index > 0
        states = (
            loading or self.params.vector_flits == 1,
            task.k_tokens > task.v_tokens,
            self.now < t.part_at < NEVER,
            t.part_at <= self.now,
        )
        return compress(self.reset_states, states)
