"""What the benches of the attention datapath share: vectors, with float64 as their judge."""

import random
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.bits import to_words
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Wire
from kvloom.spec.attention import AttentionParams
from kvloom.spec.fields import Fields, pack, width_of

Word = NDArray[np.int64]
Reals = NDArray[np.float64]


def words_of(vector: NDArray[Any], bits: int) -> Word:
    """An array of bit patterns cut into words, the last padded with zeros."""
    size = bits // 8
    padded = vector.tobytes().ljust(-(-vector.nbytes // size) * size, b"\0")
    return np.frombuffer(padded, np.int64).reshape(-1, size // 8).copy()


def payload(fields: Fields, **values: Any) -> int:
    """Those of ``values`` that are fields, as one number. ``word`` is an array."""
    if "word" in values:
        values["word"] = int.from_bytes(values["word"].tobytes(), "little")
    return pack(fields, **{name: values[name] for name, _ in fields})


def word_of(value: int, bits: int) -> Word:
    return to_words(value, bits // 64)


def stream_wires(name: str, fields: Fields) -> list[Wire]:
    valid = f"{name}_valid"
    return [Wire(valid), Wire(f"{name}_payload", width_of(fields), valid, fields=fields)]


class VectorBench(Bench):
    """Answers are vectors. Each is ``wanted`` with the size of its largest input."""

    wanted: dict[int, tuple[Reals, float]]
    drives_reset, reset_count = True, 10

    def __init__(self, params: AttentionParams, seed: int, answers: str, bound: float) -> None:
        self.params, self.answers, self.bound = params, answers, bound
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.counts: Counter[str] = Counter()
        self.worst, self.offering = 0.0, True
        self.reset()

    def check(self, key: int, vector: NDArray[Any]) -> None:
        got = vector[: self.params.head_dim].astype(float)
        wanted, size = self.wanted.pop(key)
        both_nan = np.isnan(wanted).all() and np.isnan(got).all()
        error = 0.0 if both_nan else float(np.abs(got - wanted).max() / size)
        if not error <= self.bound:
            raise BenchError(f"a vector is {error:.3g} of its largest input away from float64")
        self.cover("a head is NaN", both_nan)
        self.worst = max(self.worst, error)
        self.counts[self.answers] += 1

    def make_noise(self) -> None:
        """Whatever is not valid is noise."""
        for wire in self.inputs.wires:
            self.inputs[wire.name] = self.random.getrandbits(wire.width)

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return not self.wanted

    def finish(self) -> Mapping[str, Any]:
        if not self.counts[self.answers]:
            raise BenchError(f"no {self.answers} were made; run more cycles")
        return {**self.counts, "worst_error": self.worst}
