import numpy as np
import pytest

from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.fp.units import compute
from kvloom.sim.fp.oracles import find_oracle
from kvloom.sim.fp.stimulus import BATCH, aimed, every
from kvloom.spec.fp import FORMATS, FP16, FP32, LATENCIES


@pytest.mark.parametrize("operation", ["add", "mul", "fma"])
@pytest.mark.parametrize("fmt", FORMATS.values(), ids=list(FORMATS))
def test_samples_hit_the_hard_cases(operation, fmt):
    operands = aimed(operation, fmt, fmt, 100_000, np.random.default_rng(1))
    a, b, c = (to_floats(fmt, operands.get(port, 0)) for port in "abc")
    with np.errstate(all="ignore"):
        first, second = (a, b) if operation == "add" else (a * b, c)
        true = first + second
        bits = to_bits(fmt, abs(true))
        size = to_floats(fmt, bits)
        midpoints = ((size + to_floats(fmt, neighbour)) / 2 for neighbour in (bits - 1, bits + 1))
        cases = {
            "tie": np.isfinite(size) & np.any([abs(true) == m for m in midpoints], axis=0),
            "subnormal": (size > 0) & (size < 2.0 ** (1 - fmt.bias)),
            "overflow": np.isfinite(true) & np.isinf(size),
        }
        if operation != "mul":
            cases["cancellation"] = abs(true) < abs(first) * 2.0 ** (3 - fmt.precision)
    shares = {name: hits.mean() for name, hits in cases.items()}
    assert min(shares.values()) > 0.002, shares


def test_special_values_meet_in_every_pairing():
    operands = aimed("add", FP16, FP16, 10_000, np.random.default_rng(1))
    specials = [0, FP16.sign_bit, FP16.infinity, FP16.sign_bit | FP16.infinity]
    pairs = set(zip(operands["a"].tolist(), operands["b"].tolist(), strict=True))
    assert all((a, b) in pairs for a in specials for b in specials)


def test_exhaustive_operands_count_through_every_pair():
    count = 0
    for number, batch in enumerate(every({"a": FP16, "b": FP16})):
        if number % 1000 == 0:
            counter = batch["a"].astype(np.int64) << 16 | batch["b"]
            assert (counter == np.arange(count, count + BATCH)).all()
        count += len(batch["a"])
    assert (count, batch["a"][-1], batch["b"][-1]) == (1 << 32, 0xFFFF, 0xFFFF)
    assert [batch["a"].tolist() for batch in every({"a": FP16})] == [list(range(1 << 16))]


@pytest.mark.parametrize("operation", LATENCIES)
@pytest.mark.parametrize("bit", [2, 31])
def test_an_oracle_rejects_every_result_with_a_flipped_bit(operation, bit):
    operands = aimed(operation, FP32, FP32, 5000, np.random.default_rng(1))
    results = compute(operation, FP32, FP32, operands)
    results["y"] ^= np.uint32(1 << bit)
    assert find_oracle(operation, FP32, FP32).judge(operands, results).wrong.all()
