"""The bench of ``matrix``, a tile's lanes for matrix products."""

import random
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from kvloom.model.bits import from_words, to_words, words_for
from kvloom.model.jit import kernel
from kvloom.model.matrix import matrix
from kvloom.model.matrix.matrix import Matrix
from kvloom.model.matrix.matrix_math import MatrixMath, new_matrix_math
from kvloom.model.matrix.storage import Weights, panel_bytes, quantise, task_words
from kvloom.model.records import Ints
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.attention import Reals, words_of
from kvloom.sim.benches.packets import Flit, Weather
from kvloom.sim.benches.weight_ports import weight_wires
from kvloom.sim.frame import Frame, Wire, require_below
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.elements import GROUP
from kvloom.spec.fabric import MATRIX
from kvloom.spec.fields import bits_for, pack, unpack, width_of
from kvloom.spec.fp import FORMATS, FP16, FP32
from kvloom.spec.matrix import (
    ACTIVATION_BITS,
    BURST_WORDS,
    MATRIX_TAG,
    PANEL_PLACES,
    PLACE_WORD,
    PRODUCT_TAG,
    MatrixStep,
    matrix_shape,
)

BOUND = 2e-5
"""Of the sum over a row's groups of the largest weight times the sizes of the activations."""
_FLOAT = np.finfo(np.float32)
_LARGEST = (1 << ACTIVATION_BITS - 1) - 1


@kernel
def _step(
    t: Matrix, math: MatrixMath, now: int, read: bool, data: bool, word: Ints, product: bool
) -> None:
    matrix.step_matrix(t, math, now, read, data, word, product)


class MatrixBench(Bench):
    """Matrices of every size, with outliers and zeros, checked against float64."""

    drives_reset, reset_count = True, 6
    reset_states = ("weights are on their way", "a row is half summed", "a product waits")

    def __init__(self, params: AcceleratorParams, seed: int) -> None:
        self.params, self.shape, self.mesh = params, matrix_shape(params), params.mesh_params
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.counts: Counter[str] = Counter()
        self.worst, self.offering = 0.0, True
        flit, fields = width_of(self.mesh.flit_fields), self.mesh.flit_fields
        from_memory, to_memory = weight_wires(params, {"": ""})
        tile = Wire("tile", bits_for(params.mesh.nodes))
        arrival = Wire("arrival_valid"), Wire("arrival_flit", flit)
        product = Wire("product_valid"), Wire("product_flit", flit, "product_valid", fields=fields)
        self.inputs = Frame([tile, *arrival, *from_memory, Wire("product_ready")])
        self.outputs = Frame([*to_memory, *product])
        points = (
            *("a row is the longest", "a row is padded", "a task has no panel here"),
            *("a sum is NaN", "a sum is too small", "a sum is too large"),
            *("every place is reserved", "the most words are awaited", "a burst is short"),
            *("a read is stalled", "a product is stalled", "activations serve two tasks"),
        )
        self.aim_for(dict.fromkeys(points, 1) | {"every seat is in use": 1})
        self.reset()

    def reset(self) -> None:
        self.twin, self.math = Matrix(tile=0), new_matrix_math(self.shape, self.shape.tiles)
        self.tile, self.now = self.random.randrange(self.shape.tiles), 0
        self.flits: deque[Flit] = deque()
        self.unread: deque[int] = deque()
        self.answers: deque[tuple[int, int]] = deque()
        self.wanted: deque[tuple[int, int, Reals, Reals]] = deque()
        self.vectors: list[Reals] = []
        self.is_dammed = False  # No product is taken until every place is reserved and filled.
        self.weather = {
            name: Weather(self.random, chances, spell)
            for name, chances, spell in (
                ("arrival_valid", (0.5, 1), 60),
                ("weights_read_ready", (0.2, 1, 1), 60),
                ("weights_data_valid", (0, 0.5, 1, 1, 1, 1), 100),
                ("product_ready", (0, 0.5, 1, 1), 200),
            )
        }

    def _offer(self, word: int, **tag: int) -> None:
        self.flits.append(Flit(word, pack(MATRIX_TAG, kind=MATRIX, **tag), 1, 0, 1, 0))

    def _plan_vectors(self, is_long: bool, is_short: bool) -> None:
        shape, pick, rng = self.shape, self.random, self.rng
        most = shape.columns // shape.flit_elements
        flits = most if is_long else pick.randint(1, min(most, pick.choice((1, 4, 24))))
        self.vectors, flits = [], 1 if is_short else flits
        for seat in range(pick.choice((shape.seats, pick.randint(1, shape.seats)))):
            digits = rng.integers(-_LARGEST, _LARGEST + 1, flits * shape.flit_elements)
            digits = np.full_like(digits, _LARGEST) if pick.random() < 0.15 else digits
            centre, spread = pick.choice((1, 127, 127, 127, 127, 254)), pick.choice((1, 3, 12, 90))
            exponents = (centre + rng.integers(-spread, spread, len(digits))).clip(0, 254)
            if pick.random() < 0.1:
                exponents[0] = FP32.special_exponent
            exponents = exponents[::GROUP].repeat(GROUP)[: len(digits)]
            for n, word in enumerate(words_of(digits.astype(np.int16), self.params.payload_bits)):
                exponent = exponents[n * shape.flit_elements]
                self._offer(from_words(word), seat=seat, first=n == 0, exponent=exponent)
            values = np.ldexp(digits.astype(float), exponents - FP32.bias - (ACTIVATION_BITS - 2))
            self.vectors.append(np.where(exponents == FP32.special_exponent, np.nan, values))

    def _matrix(self, rows: int, columns: int) -> Weights:
        pick, rng, name = self.random, self.rng, self.params.weights
        reach = FORMATS.get(name, FP16).bias - 5
        size = 2.0 ** pick.choice((-5, -5, -reach - 7, pick.randint(-reach, reach - 6), reach - 6))
        values = rng.normal(size=(rows, columns)) * size * (rng.random((rows, 1)) < 0.9)
        values *= 2.0 ** rng.integers(0, pick.choice((1, 7)), (rows, columns))
        if pick.random() < 0.15:
            values = np.full_like(values, pick.choice((-1.999, 1.999)) * size)
        return quantise(name, values.astype(np.float32))

    def _plan_task(self) -> None:
        shape, pick = self.shape, self.random
        self.counts["tasks"] += 1
        is_long, is_tall = self.counts["tasks"] % 16 == 2, self.counts["tasks"] % 8 == 1
        self.is_dammed = self.counts["tasks"] % 16 == 1
        if is_long or self.is_dammed or not self.vectors or pick.random() < 0.7:
            self._plan_vectors(is_long, self.is_dammed)
        else:
            self.cover("activations serve two tasks")
        columns = len(self.vectors[0])
        many = is_tall * min(2 * PANEL_PLACES, 1000 // shape.panel_words(columns))
        many = max(many, self.is_dammed * (PANEL_PLACES + 2))
        rounds = 1 if is_long else max(many, pick.choice((0, 1, 1, 2, 3)))
        panels = rounds * shape.tiles + pick.randrange(shape.tiles)
        own = range(self.tile, panels, shape.tiles)
        weights = self._matrix(max(1, len(own)) * shape.panel_rows, columns)
        self.burst = pick.getrandbits(dict(PLACE_WORD)["burst"] - 1) << 1 & -(1 << 12) | 0xFF
        place, begin = task_words(shape, self.burst, panels, columns, weights.top)
        self._offer(place, step=MatrixStep.PLACE)
        self._offer(begin, step=MatrixStep.BEGIN, seat=len(self.vectors) - 1)
        words = words_of(panel_bytes(shape, weights)[: len(own)], self.params.memory_bits)
        self.unread += map(from_words, words)
        self._expect(weights.values[:, :columns].astype(float), own)
        self.cover("a row is the longest", columns == shape.columns)
        self.cover("a row is padded", columns % GROUP or shape.flit_elements == GROUP)
        self.cover("a task has no panel here", not own)
        self.cover("every seat is in use", len(self.vectors) == shape.seats)

    def _expect(self, weights: Reals, own: range) -> None:
        """Besides ``BOUND``, each slice may lose what lies far below the task's largest term."""
        starts, rows = range(0, weights.shape[1], GROUP), self.shape.panel_rows
        largest = np.maximum.reduceat(abs(weights), starts, axis=1)
        floor = max(largest.max(), 2.0**-6 if self.shape.element.scaled else 2.0**-14) * 2.0**-32
        for n, panel in enumerate(own):
            for seat, x in enumerate(self.vectors):
                part = slice(n * rows, (n + 1) * rows)
                size = largest[part] @ np.add.reduceat(abs(x), starts)
                size += floor * abs(x).max() * len(x) / BOUND + _FLOAT.tiny / BOUND
                self.wanted.append((panel, seat, weights[part] @ x, size))

    def predict(self) -> None:
        t, s, inputs, outputs = self.twin, self.twin.streamer, self.inputs, self.outputs
        outputs["weights_read_valid"], outputs["product_valid"] = s.read_valid, t.product_valid
        outputs["weights_read_burst"], outputs["weights_read_words"] = s.read_burst, s.read_words
        sums = from_words(t.product_word) % (1 << self.params.payload_bits)
        outputs["product_flit"] = Flit(sums, int(t.product_tag), 1, 0, 1, 0).bits(self.mesh)

        word = to_words(inputs["weights_data_word"], words_for(self.params.memory_bits))
        read, data = bool(inputs["weights_read_ready"]), bool(inputs["weights_data_valid"])
        t.tile = require_below("tile", inputs["tile"], self.shape.tiles)
        _step(t, self.math, self.now, read, data, word, bool(inputs["product_ready"]))
        flit = Flit.of(self.mesh, inputs["arrival_flit"])
        if inputs["arrival_valid"] and unpack(MATRIX_TAG, flit.tag)["kind"] == MATRIX:
            payload = to_words(flit.payload, words_for(self.params.payload_bits))
            matrix.take_flit(t, self.math, self.now, flit.tag, payload)
        self.now += 1

    def step(self) -> None:
        inputs, outputs, pick = self.inputs, self.outputs, self.random
        if self.offering and self.idle:
            self._plan_task()
        for wire in inputs.wires:
            weather = self.weather.get(wire.name)
            inputs[wire.name] = pick.getrandbits(wire.width) if weather is None else bool(weather)
        self.is_dammed &= bool(self.twin.streamer.places < PANEL_PLACES or self.answers)
        inputs["tile"], inputs["product_ready"] = (
            self.tile,
            inputs["product_ready"] > self.is_dammed,
        )
        if inputs["arrival_valid"] and self.flits:
            inputs["arrival_flit"] = self.flits.popleft().bits(self.mesh)
        elif unpack(MATRIX_TAG, Flit.of(self.mesh, inputs["arrival_flit"]).tag)["kind"] == MATRIX:
            inputs["arrival_valid"] = 0
        inputs["weights_data_valid"] &= bool(self.answers) and self.answers[0][0] <= self.now
        if inputs["weights_data_valid"]:
            inputs["weights_data_word"] = self.answers.popleft()[1]
            self.progress += 1
        self.predict()

        s = self.twin.streamer
        self.cover("every place is reserved", s.places == PANEL_PLACES)
        self.cover("the most words are awaited", s.awaited > self.shape.most_awaited - BURST_WORDS)
        self.cover(
            "a read is stalled", outputs["weights_read_valid"] > inputs["weights_read_ready"]
        )
        self.cover("a product is stalled", outputs["product_valid"] > inputs["product_ready"])
        if outputs["weights_read_valid"] and inputs["weights_read_ready"]:
            self._serve(outputs["weights_read_burst"], outputs["weights_read_words"])
        if outputs["product_valid"] and inputs["product_ready"]:
            self._check(Flit.of(self.mesh, outputs["product_flit"]))

    def _serve(self, burst: int, words: int) -> None:
        if burst != self.burst or words != min(BURST_WORDS, len(self.unread)):
            raise BenchError(f"{words} words of burst {burst:#x} are not the matrix's next")
        due = self.now + self.random.choice((0, self.params.memory_latency))
        self.answers += ((due, self.unread.popleft()) for _ in range(words))
        self.burst += 1
        self.cover("a burst is short", words < BURST_WORDS)

    def _check(self, flit: Flit) -> None:
        tag, (panel, seat, exact, size) = unpack(PRODUCT_TAG, flit.tag), self.wanted.popleft()
        if (tag["panel"], tag["seat"]) != (panel, seat):
            raise BenchError(f"the product {tag} came in place of panel {panel} for seat {seat}")
        got = to_words(flit.payload, words_for(self.params.payload_bits)).view(np.float32)
        may_be_nan = ~(abs(exact) + BOUND * size < _FLOAT.max)
        error = np.where(np.isnan(got) & may_be_nan, 0, abs(got - exact) / size).max()
        if not error <= BOUND:
            raise BenchError(f"panel {panel} is {error:.3g} of its terms away from float64")
        self.cover("a sum is NaN", np.isnan(exact).any())
        self.cover("a sum is too large", (np.isnan(got) & ~np.isnan(exact)).any())
        self.cover("a sum is too small", ((exact != 0) & (abs(exact) < _FLOAT.tiny)).any())
        self.worst = max(self.worst, float(error))
        self.counts["products"] += 1
        self.progress += 1

    def current_states(self) -> Iterator[str]:
        t = self.twin
        return compress(self.reset_states, (t.streamer.awaited, t.column, t.product_valid))

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        has_begun = not self.flits and not self.now <= self.twin.task.starts_at < self.now + 9
        return has_begun and not self.wanted

    def finish(self) -> Mapping[str, Any]:
        if not self.counts["products"]:
            raise BenchError("no products were made; run more cycles")
        return {**self.counts, "worst_error": self.worst}
