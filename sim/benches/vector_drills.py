"""Short programs that try the vector unit's functions on awkward numbers, against float64."""

import random
from collections.abc import Callable

import numpy as np

from kvloom.model.engine.assembler import Assembler, Loaded, Span
from kvloom.model.engine.layout import Layout, Table
from kvloom.model.engine.session import Seat, read_row
from kvloom.model.fp.arrays import to_floats
from kvloom.model.meshkv.exact import Reals
from kvloom.model.meshkv.session import Script
from kvloom.model.records import Ints
from kvloom.sim.bench import BenchError
from kvloom.sim.benches.decoders import Start
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES
from kvloom.spec.fabric import INBOX_FLITS
from kvloom.spec.fields import unpack
from kvloom.spec.fp import FP32
from kvloom.spec.vector import PICKED, Function, Index, Source
from kvloom.spec.weights import TOKEN_BITS

_FLOAT = np.finfo(np.float32)
_ARITHMETIC, _LINES = 2.0**-22, 1e-4
"""The largest errors allowed, as shares of the larger operand or of the result."""
DRILL_POINTS = (
    "a result is NaN",
    "a result overflows",
    "a result underflows",
    "a sum cancels",
    "a half is subnormal",
    "the top logit is tied",
    "the top logit is negative",
)


class Drill:
    """Every function in turn on two vectors from memory, and an argmax of each result."""

    def __init__(self, p: AcceleratorParams, image: Ints, pick: random.Random) -> None:
        self.image, self.pick, self.rng = image, pick, np.random.default_rng(pick.getrandbits(32))
        self.asm = Assembler(Layout(p, PAGE_BYTES))
        self.words = 2 * pick.randint(1, min(40, self.asm.shape.scratch_words // 4))
        self.count = self.words * self.asm.shape.lanes

    def _numbers(self) -> np.ndarray:
        rng, count, kind = self.rng, self.count, self.pick.randrange(5)
        if kind == 0:
            return rng.integers(0, 1 << FP32.width, count).astype(np.uint32).view(np.float32)
        powers = rng.integers(*((-12, 6), (-12, 6), (-149, -40), (40, 126))[kind - 1], count)
        values = np.ldexp(rng.uniform(-2, 2, count), powers) * (rng.random(count) < 0.95)
        if self.pick.random() < 0.3:
            values = -abs(values[:3])[rng.integers(0, 3, count)]
        return values.astype(np.float32)

    def _table(self, values: np.ndarray) -> Table:
        table = self.asm.layout.table(1, self.words)
        self.image.view(np.uint8)[0, table.start :][: values.nbytes] = values.view(np.uint8)
        return table

    def hold(self, start: Start, cover: Callable[[str, object], None]) -> Script[None]:
        asm, words, rng, half = self.asm, self.words, self.rng, self.asm.shape.half
        a, b, halves = self._numbers(), self._numbers(), rng.integers(0, 1 << 16, self.count)
        if self.pick.random() < 0.25:
            a = rng.uniform(-4, -0.1, self.count).astype(np.float32)
        near = (-a).view(np.uint32) ^ rng.integers(0, 1 << rng.integers(0, 20, self.count))
        b = np.where(rng.random(self.count) < 0.3, near.astype(np.uint32).view(np.float32), b)
        kept, y = Span(asm.shape.scratch_words - words, words), Span(0, words)
        asm.keep(kept, Loaded(self._table(b), words))
        table, picks = self._table(a), asm.layout.table(len(Function) + 1, 1)
        narrow = Loaded(self._table(halves.astype(np.uint16)), words, Index.NONE, Source.HALVES)
        outputs = []
        for function in (*Function, None):
            if function is None:
                asm.keep(y, narrow)
            else:
                asm.keep(y, Loaded(table, words), kept, function)
            outputs.append(asm.layout.table(1, words))
            asm.write(outputs[-1], y)
            asm.pick(picks)
        self.image[0, : len(asm.code) // 8] = np.frombuffer(asm.code, np.int64)
        yield from start([Seat(0, 0, self.pick.getrandbits(TOKEN_BITS))], len(asm.instructions), 1)

        with np.errstate(all="ignore"):
            answers = _answers(_flushed(a), _flushed(b), _flushed(to_floats(half, halves)))
            for number, (table, (exact, room)) in enumerate(zip(outputs, answers, strict=True)):
                got = read_row(self.image, table, 0, self.count)
                _check(number, got, exact, room, cover)
                self._check_pick(got, read_row(self.image, picks, number, 1), cover)
            cover("a sum cancels", (abs(answers[1][0]) < 1e-3 * abs(a)).any())
        cover("a half is subnormal", (halves % half.sign_bit >> half.fraction_bits == 0).any())

    def _check_pick(
        self, logits: np.ndarray, word: np.ndarray, cover: Callable[[str, object], None]
    ) -> None:
        picked, best = unpack(PICKED, int(word.view(np.uint32)[0])), int(logits.argmax())
        if picked != {"token": best, "is_nan": np.isnan(logits[best])}:
            raise BenchError(f"{picked} was picked, and {best} has the top logit")
        cover("the top logit is tied", (logits == logits[best]).sum() > 1)
        cover("the top logit is negative", logits[best] < 0)


class Flood:
    """Products arrive while the lanes keep the scratch memory busy, and must all be stored."""

    def __init__(self, p: AcceleratorParams, image: Ints, pick: random.Random) -> None:
        self.image, self.asm = image, Assembler(Layout(p, PAGE_BYTES))
        shape, rng = self.asm.shape, np.random.default_rng(pick.getrandbits(32))
        self.words = min(3 * INBOX_FLITS, shape.scratch_words // 2 - 1)
        self.x = rng.integers(-9, 9, 2 * shape.lanes).astype(np.float32)
        self.matrix = rng.integers(-9, 9, (self.words * shape.lanes, len(self.x))).astype(float)

    def hold(self, start: Start) -> Script[None]:
        asm, products, busy = self.asm, Span(0, self.words), Span(self.words, self.words)
        given, found = asm.layout.table(1, 2), asm.layout.table(1, self.words)
        self.image.view(np.uint8)[0, given.start :][: self.x.nbytes] = self.x.view(np.uint8)
        asm.spread(Loaded(given, 2))
        asm.multiply(products, "flood", len(self.x))
        asm.keep(busy._replace(rows=4), busy._replace(rows=4))
        asm.wait()
        asm.write(found, products)
        self.image[0, : len(asm.code) // 8] = np.frombuffer(asm.code, np.int64)
        yield from start([Seat(0, 0, 0)], len(asm.instructions), 1)
        if (read_row(self.image, found, 0, len(self.matrix)) != self.matrix @ self.x).any():
            raise BenchError("a product was lost while the scratch memory was busy")


def _flushed(values: np.ndarray) -> Reals:
    exact = values.astype(float)
    return np.where(np.isfinite(exact), exact * (abs(exact) >= _FLOAT.tiny), np.nan)


def _answers(a: Reals, b: Reals, halves: Reals) -> list[tuple[Reals, Reals]]:
    """Each function's exact result, and how far from it the unit's may lie."""
    silu, root = a / 2 * (1 + np.tanh(a / 2)), abs(a) ** -0.5
    return [
        (a * b, _ARITHMETIC * abs(a * b)),
        (a + b, 2 * _ARITHMETIC * np.maximum(abs(a), abs(b))),
        (silu, _LINES * np.minimum(10 * abs(a), 1) + _ARITHMETIC * abs(silu)),
        (np.where(a == 0, 0, root), np.where(a == 0, np.inf, _LINES * root)),
        (halves, 0 * halves),
    ]


def _check(
    number: int, got: np.ndarray, exact: Reals, room: Reals, cover: Callable[[str, object], None]
) -> None:
    overflows = abs(exact) + room >= _FLOAT.max
    is_right = np.where(
        np.isnan(got), np.isnan(exact) | overflows, abs(got - exact) <= room + _FLOAT.tiny
    )
    if not is_right.all():
        at, name = is_right.argmin(), [*Function.__members__, "HALVES"][number]
        raise BenchError(f"{name} gives {got[at]:.8g}, and float64 {exact[at]:.8g}")
    cover("a result is NaN", np.isnan(exact).any())
    cover("a result overflows", (np.isnan(got) & overflows).any())
    cover("a result underflows", ((got == 0) & (exact != 0)).any())
