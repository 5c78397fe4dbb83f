"""Lock-step benches of the MAC array and the reduce root, with float64 attention as the judge."""

import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv import mac, mac_math, reduce, reduce_math
from kvloom.model.meshkv.exact import exact_attention
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.attention import LEVEL_BITS, AttentionParams
from kvloom.spec.fields import Fields, width_of

Word = NDArray[np.int64]
Reals = NDArray[np.float64]

MAC_BOUND = 2.5e-4  # Of the largest value: all that 13-bit weights can cost.
ROOT_BOUND = 1e-5


def words_of(vector: NDArray[Any], params: AttentionParams) -> Word:
    """An array of bit patterns cut into payload words, the last padded with zeros."""
    size = params.payload_bits // 8
    padded = vector.tobytes().ljust(-(-vector.nbytes // size) * size, b"\0")
    return np.frombuffer(padded, np.int64).reshape(-1, size // 8).copy()


def _pack(fields: Fields, **values: Any) -> int:
    packed = 0
    for name, width in reversed(fields):
        value = values[name]
        bits = int.from_bytes(value.tobytes(), "little") if name == "word" else int(value)
        packed = packed << width | bits
    return packed


def _stream(name: str, fields: Fields) -> list[Wire]:
    valid = f"{name}_valid"
    return [Wire(valid), Wire(f"{name}_payload", width_of(fields), valid, fields=fields)]


class _VectorBench(Bench):
    """Answers are FP32 vectors. Each is ``wanted`` with the size of its largest input."""

    wanted: dict[int, tuple[Reals, float]]

    def __init__(self, params: AttentionParams, seed: int, answers: str, bound: float) -> None:
        self.params, self.answers, self.bound = params, answers, bound
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.counts: Counter[str] = Counter()
        self.worst, self.offering = 0.0, True
        self.reset()

    def check(self, key: int, words: list[Word], divisor: float = 1.0) -> None:
        got = np.concatenate(words).view(np.float32)[: self.params.head_dim].astype(float) / divisor
        wanted, size = self.wanted.pop(key)
        both_nan = np.isnan(wanted).all() and np.isnan(got).all()
        error = 0.0 if both_nan else float(np.abs(got - wanted).max() / size)
        if not error <= self.bound:
            raise BenchError(f"a vector is {error:.3g} of its largest input away from float64")
        self.worst = max(self.worst, error)
        self.counts[self.answers] += 1

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return not self.wanted

    def finish(self) -> Mapping[str, Any]:
        if not self.counts[self.answers]:
            raise BenchError(f"no {self.answers} were made; run more cycles")
        return {**self.counts, "worst_error": self.worst}


@dataclass(frozen=True)
class _Offer:
    port: str
    context: int
    word: Word
    index: int = 0
    is_v: bool = False


class MacBench(_VectorBench):
    """Tasks of a few segments, full and short, over scores from flat to far out of range."""

    def __init__(self, params: AttentionParams, seed: int) -> None:
        super().__init__(params, seed, "parts", MAC_BOUND)
        query = (Wire(f"query_{name}", width) for name, width in params.query_fields)
        beat, flush = _stream("beat", params.beat_fields), _stream("flush", params.flush_fields)
        self.inputs = Frame([Wire("query_valid"), *query, *beat, *flush, Wire("part_ready")])
        part = _stream("part", params.part_fields)
        self.outputs = Frame([Wire("beat_ready"), Wire("flush_ready"), *part, Wire("idle")])

    def reset(self) -> None:
        self.timing = mac.new_mac_timing(self.params, 1)[0]
        self.math = mac_math.new_mac_math(self.params, 1)
        self.offers: deque[_Offer] = deque()
        self.wanted = {}
        self.part: list[Word] = []
        self.now, self.held, self.load = 0, False, 1.0

    def _plan_task(self) -> None:
        params, pick = self.params, self.random
        self.load = pick.choice((1.0, 1.0, 0.6))
        full = pick.random() < 0.2
        contexts = pick.sample(
            range(params.contexts), 1 if full else pick.randint(1, params.contexts)
        )
        longest = min(params.block_tokens, pick.choice((1, 3, 9)))
        segments = [
            {
                c: params.block_tokens if full and n == 0 else pick.randint(1, longest)
                for c in contexts
            }
            for n in range(pick.randint(1, 3))
        ]
        tokens = {}
        for context in contexts:
            query, *tokens[context] = self._head(context, sum(sizes[context] for sizes in segments))
            words = enumerate(words_of(query, params))
            self.offers += (_Offer("query", context, word, index) for index, word in words)
        for sizes in segments:
            for is_v in (False, True):
                turns = [context for context, size in sizes.items() for _ in range(size)]
                for context in pick.sample(turns, len(turns)):
                    words = words_of(next(tokens[context][is_v]), params)
                    self.offers += (_Offer("beat", context, word, is_v=is_v) for word in words)
        self.offers += (_Offer("flush", context, np.zeros(0, np.int64)) for context in contexts)

    def _head(self, context: int, tokens: int) -> tuple[NDArray[Any], Iterator[Any], Iterator[Any]]:
        fmt, dim = self.params.operand_format, self.params.head_dim
        spread = self.random.choice((0.01, 1, 1, 3, 10, 200))
        q, k, v = (
            self.rng.normal(size=shape) for shape in ((1, dim), (1, tokens, dim), (1, tokens, dim))
        )
        v *= self.random.choice((1e-5, 1, 1000))
        out_of_range = self.random.random() < 0.05
        if out_of_range:
            q[0, 0], k[0, self.random.randrange(tokens), 0], spread = 2e3, -2e3, 1
        q, k, v = (to_bits(fmt, x) for x in (q * spread, k, v))
        wanted = exact_attention(*(to_floats(fmt, x) for x in (q, k, v)))[0]
        self.wanted[context] = (
            wanted * (np.nan if out_of_range else 1),
            abs(to_floats(fmt, v)).max(),
        )
        return q[0], iter(k[0]), iter(v[0])

    def step(self) -> None:
        params, t, now, inputs, outputs = (
            self.params,
            self.timing,
            self.now,
            self.inputs,
            self.outputs,
        )
        if self.offering and self.idle:
            self._plan_task()
        offered = self.offers and (self.held or self.random.random() < self.load)
        offer = self.offers[0] if offered else _Offer("", 0, np.zeros(0, np.int64))
        inputs.words[:] = 0
        if offer.port == "query":
            for field in params.query_fields:
                inputs[f"query_{field[0]}"] = _pack((field,), **vars(offer))
        elif offer.port:
            fields = params.beat_fields if offer.port == "beat" else params.flush_fields
            inputs[f"{offer.port}_payload"] = _pack(fields, **vars(offer))
        if offer.port:
            inputs[f"{offer.port}_valid"] = 1
        inputs["part_ready"] = self.random.random() < self.load

        outputs["beat_ready"] = mac.beat_ready(
            t, now, offer.context * (offer.port == "beat"), offer.is_v
        )
        outputs["flush_ready"] = mac.flush_ready(t, now)
        outputs["part_valid"] = mac.part_valid(t, now)
        outputs["idle"] = mac.mac_idle(t, now)
        if outputs["part_valid"]:
            self._send_part()
        self.held = offer.port in ("beat", "flush") and not outputs[f"{offer.port}_ready"]
        self.counts["beat_stalls"] += self.held and offer.port == "beat"
        if offer.port and not self.held:
            self._take(self.offers.popleft())
        self.now += 1

    def _take(self, offer: _Offer) -> None:
        self.progress += 1
        if offer.port == "query":
            mac_math.load_query(self.math, 0, offer.context, offer.index, offer.word)
        elif offer.port == "beat":
            mac.take_beat(self.timing, self.now, offer.context, offer.is_v)
            mac_math.multiply(self.math, 0, offer.context, offer.is_v, offer.word)
            self.counts["beats"] += 1
        else:
            mac.take_flush(self.timing, self.now, offer.context)
            mac_math.close_context(self.math, 0, offer.context)

    def _send_part(self) -> None:
        word, last = np.zeros(self.params.payload_bits // 64, np.int64), mac.part_last(self.timing)
        mac_math.part_word(self.math, 0, self.timing.part_index, word)
        self.outputs["part_payload"] = _pack(self.params.part_fields, word=word, last=last)
        if not self.inputs["part_ready"]:
            return
        mac.take_part(self.timing, self.now)
        self.part.append(word)
        if last:
            total = float(self.part[0].view(np.float32)[0])
            self.check(int(self.timing.flushed), self.part[1:], total)
            self.part = []


class ReduceBench(_VectorBench):
    """Parts for several slots at once, in any order, with maxima near and far apart."""

    def __init__(self, params: AttentionParams, seed: int) -> None:
        super().__init__(params, seed, "results", ROOT_BOUND)
        self.inputs = Frame([*_stream("part", params.root_part_fields), Wire("result_ready")])
        result = _stream("result", params.result_fields)
        self.outputs = Frame([Wire("part_ready"), *result, Wire("idle")])

    def reset(self) -> None:
        self.timing = reduce.new_root_timing(self.params, 1)[0]
        self.math = reduce_math.new_root_math(self.params, 1)
        self.offers: deque[dict[str, Any]] = deque()
        self.wanted = {}
        self.result: list[Word] = []
        self.now, self.held, self.load = 0, False, 1.0

    def _plan_heads(self) -> None:
        pick, slots = self.random, self.params.root_slots
        self.load = pick.choice((1.0, 0.5))
        chosen = pick.sample(range(slots), pick.randint(1, min(slots, 3)))
        parts = [part for slot in chosen for part in self._head(slot, pick.choice((1, 2, 3, 6)))]
        for part in pick.sample(parts, len(parts)):
            self.offers += part

    def _head(self, slot: int, parts: int) -> Iterator[list[dict[str, Any]]]:
        params, rng = self.params, self.rng
        spread, centre = self.random.choice((1, 4, 40, 400, 1 << 22)), rng.integers(-99, 99)
        maxima = centre + rng.integers(-spread, spread, parts)
        sums = rng.uniform(2**14, 2**20, parts).astype(np.float32)
        vectors = (rng.normal(size=(parts, params.head_dim)) * sums[:, None]).astype(np.float32)
        shares = 2.0 ** (maxima - maxima.max())
        size = float(abs(vectors / sums[:, None]).max())
        self.wanted[slot] = (shares @ vectors / (shares @ sums), size)
        for maximum, total, vector in zip(maxima, sums, vectors, strict=True):
            header = np.array([total.view(np.uint32), maximum % (1 << LEVEL_BITS)], np.uint32)
            words = [*words_of(header, params), *words_of(vector, params)]
            yield [
                {"slot": slot, "parts": parts, "word": word, "last": word is words[-1]}
                for word in words
            ]

    def step(self) -> None:
        t, now, inputs, outputs = self.timing, self.now, self.inputs, self.outputs
        if self.offering and self.idle:
            self._plan_heads()
        offered = bool(self.offers) and (self.held or self.random.random() < self.load)
        inputs["part_valid"] = offered
        inputs["part_payload"] = offered and _pack(self.params.root_part_fields, **self.offers[0])
        inputs["result_ready"] = self.random.random() < self.load
        outputs["part_ready"] = reduce.root_ready(t, now)
        outputs["result_valid"] = reduce.result_valid(t, now)
        outputs["idle"] = reduce.root_idle(t, now)
        if outputs["result_valid"]:
            self._send_result()
        self.held = offered and not outputs["part_ready"]
        if offered and not self.held:
            offer = self.offers.popleft()
            reduce.take_root_word(t, now, offer["slot"], offer["parts"])
            reduce_math.merge_word(self.math, 0, offer["slot"], offer["parts"], offer["word"])
            self.counts["parts"] += offer["last"]
            self.progress += 1
        self.now += 1

    def _send_result(self) -> None:
        params, t = self.params, self.timing
        word, slot = np.zeros(params.payload_bits // 64, np.int64), int(t.result_slot)
        last = reduce.result_last(t)
        reduce_math.result_word(self.math, 0, slot, t.result_index, word)
        self.outputs["result_payload"] = _pack(
            params.result_fields, slot=slot, word=word, last=last
        )
        if not self.inputs["result_ready"]:
            return
        reduce.take_result(t, self.now)
        self.result.append(word)
        if last:
            self.check(slot, self.result)
            self.result = []
