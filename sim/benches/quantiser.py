"""The bench of ``quantiser``, which turns 16-bit K and V into ``fp8`` or ``q8_0``."""

import random
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.attention.quantiser import to_fp8, to_integers
from kvloom.model.attention.storage import store, stored_values
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.elements import GROUP, SCALE
from kvloom.spec.fp import FORMATS
from kvloom.spec.kv import KvFormat
from kvloom.spec.quantiser import (
    LARGEST_INTEGER,
    OPERAND_FIELDS,
    PIECE_ELEMENTS,
    QuantiserParams,
    quantiser_latency,
    stored_fields,
)


def _number(pieces: NDArray[Any]) -> int:
    return int.from_bytes(pieces.tobytes(), "little")


class QuantiserBench(Bench):
    """Groups of any bit patterns, of like sizes, and of exact halves, with and without gaps.

    The twin's results are checked against the rule for whole arrays, which uses NumPy's floats.
    """

    drives_reset, reset_count, reset_states = True, 8, ("results are on their way",)

    def __init__(self, params: QuantiserParams, seed: int) -> None:
        self.cache = KvFormat(kv_format=params.kv_format, head_dim=GROUP, payload_bits=64)
        self.fmt, self.element = FORMATS[params.number_format], self.cache.element
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.counts: Counter[str] = Counter()
        self.offering = True
        given = (Wire(f"given_{name}", bits) for name, bits in OPERAND_FIELDS)
        stored = stored_fields(self.element)
        self.inputs = Frame([Wire("given_valid"), *given])
        self.outputs = Frame(
            [Wire("stored_valid"), *(Wire(f"stored_{n}", b, "stored_valid") for n, b in stored)]
        )
        self.aim_for(dict.fromkeys(self._corners(np.zeros(GROUP, np.uint16)), 2))
        self.reset()

    def reset(self) -> None:
        self.pieces: deque[NDArray[Any]] = deque()
        self.awaited: deque[tuple[int, int]] = deque()
        self.gathered: list[int] = []
        self.due: dict[int, tuple[int, int]] = {}
        self.now, self.load = 0, 1.0

    def _operands(self) -> NDArray[Any]:
        rng, fmt, kind = self.rng, self.fmt, self.random.randrange(6)
        size = 2.0 ** self.random.randint(-fmt.bias - fmt.fraction_bits, fmt.bias - 2)
        if self.random.random() < 0.6:
            size = 2.0 ** self.random.randint(-20, 8)
        if kind == 0:
            return rng.integers(0, 1 << fmt.width, GROUP).astype(np.uint16)
        if kind == 1:  # Every quotient is a half, or would be but for FP32's rounding.
            unit = self.random.randrange(1, 2 << fmt.precision - 8, 2) * size / 2048
            halves = rng.integers(-LARGEST_INTEGER, LARGEST_INTEGER, GROUP) + 0.5
            return to_bits(fmt, np.append(halves[1:], LARGEST_INTEGER) * unit)
        values = rng.normal(size=GROUP) * size * (rng.random(GROUP) < self.random.choice((0, 1, 1)))
        if kind == 2:
            values[0] = np.abs(values[1:]).max() / 2
        if kind == 3 and self.random.random() < 0.3:
            values[rng.integers(GROUP)] = self.random.choice((np.inf, -np.inf, np.nan))
        return to_bits(fmt, values)

    def _plan_group(self) -> None:
        self.load = self.random.choice((1.0, 1.0, 0.5))
        operands = self._operands()
        wanted = store(self.cache, self.fmt, operands)
        self.counts["groups"] += 1
        self.pieces.extend(operands.reshape(-1, PIECE_ELEMENTS))
        pieces = wanted.elements.reshape(-1, PIECE_ELEMENTS)
        self.awaited += ((_number(piece), _number(wanted.scales)) for piece in pieces)
        for point, reached in self._corners(operands).items():
            self.cover(point, reached)

    def _corners(self, operands: NDArray[Any]) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            values = to_floats(self.fmt, operands).astype(float)
            stored = stored_values(self.cache, store(self.cache, self.fmt, operands))
            found = {
                "a group is all zeros": not values.any(),
                "an operand is not finite": not np.isfinite(values).all(),
            }
            if self.element.scaled:
                largest = abs(values).max()
                halves = abs(values) * LARGEST_INTEGER / largest % 1 == 0.5
                return found | {
                    "a quotient is a half": halves.any(),
                    "the scale is subnormal": 0
                    < largest / LARGEST_INTEGER
                    < 2.0 ** (1 - SCALE.bias),
                }
            other = to_bits(self.fmt, 2 * values - stored)
            mirrored = stored_values(self.cache, store(self.cache, self.fmt, other))
            return found | {
                "a tie is rounded to even": (
                    (mirrored + stored == 2 * values) & (stored != values)
                ).any(),
                "a value saturates": (abs(values) > 1.1 * abs(stored)).any()
                and abs(values).max() > 1,
                "a value becomes subnormal": (
                    (stored != 0) & (abs(stored) < 2.0 ** (1 - self.element.bias))
                ).any(),
            }

    def predict(self) -> None:
        self.outputs["stored_valid"] = self.now in self.due
        if self.now in self.due:
            self.outputs["stored_elements"], scale = self.due.pop(self.now)
            if self.element.scaled:
                self.outputs["stored_scale"] = scale
        if self.inputs["given_valid"]:
            piece = self.inputs["given_operands"].to_bytes(2 * PIECE_ELEMENTS, "little")
            self.gathered += np.frombuffer(piece, np.uint16).tolist()
        if len(self.gathered) == (GROUP if self.element.scaled else PIECE_ELEMENTS):
            elements, scale, self.gathered = np.array(self.gathered), 0, []
            if self.element.scaled:
                scale = to_integers(self.fmt, elements)
            else:
                elements = np.array([to_fp8(self.fmt, each) for each in elements])
            pieces = elements.astype(np.uint8).reshape(-1, PIECE_ELEMENTS)
            results = ((_number(piece), scale) for piece in pieces)
            self.due |= enumerate(results, self.now + quantiser_latency(self.element))
        self.now += 1

    def step(self) -> None:
        if self.offering and not self.pieces:
            self._plan_group()
        self.inputs["given_valid"] = gives = bool(self.pieces) and self.random.random() < self.load
        noise = self.random.getrandbits(dict(OPERAND_FIELDS)["operands"])
        self.inputs["given_operands"] = _number(self.pieces.popleft()) if gives else noise
        self.predict()
        if self.outputs["stored_valid"]:
            scale = self.outputs["stored_scale"] if self.element.scaled else 0
            if (got := (self.outputs["stored_elements"], scale)) != (
                wanted := self.awaited.popleft()
            ):
                raise BenchError(
                    f"the elements and scale are {got}, and the format's rule gives {wanted}"
                )
            self.progress += 1

    def current_states(self) -> tuple[str, ...]:
        return self.reset_states if self.due else ()

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return not (self.pieces or self.due)

    def finish(self) -> Mapping[str, Any]:
        return self.counts
