import numpy as np
import pytest

from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.fp.units import compute
from kvloom.sim.fp.oracles import find_oracle
from kvloom.sim.fp.stimulus import aimed
from kvloom.spec.fp import BF16, FORMATS, FP16, FP32, LATENCIES

SAME = [(operation, name, name) for operation in LATENCIES for name in FORMATS]
WIDENING = [(op, name, "fp32") for op in ("mul", "fma") for name in ("fp16", "bf16")]
CONVERSIONS = [("convert", a, b) for a in FORMATS for b in FORMATS if a != b]
INF = np.inf


def twin(operation, fmt, *values):
    operands = {
        port: to_bits(fmt, np.atleast_1d(x)) for port, x in zip("abc", values, strict=False)
    }
    return compute(operation, fmt, fmt, operands)["y"]


@pytest.mark.parametrize(("operation", "source", "target"), SAME + WIDENING + CONVERSIONS)
def test_twin_agrees_with_its_oracle(operation, source, target):
    formats = FORMATS[source], FORMATS[target]
    operands = aimed(operation, *formats, 100_000, np.random.default_rng(3))
    verdict = find_oracle(operation, *formats).judge(
        operands, compute(operation, *formats, operands)
    )
    assert not verdict.wrong.any()
    assert verdict.error_ulp is None or verdict.error_ulp.max() < 0.6


@pytest.mark.parametrize("fmt", FORMATS.values(), ids=list(FORMATS))
def test_exact_cases_of_the_approximate_units(fmt):
    assert to_floats(fmt, twin("exp", fmt, [0.0, -0.0, -INF, INF])).tolist() == [1, 1, 0, INF]
    powers = 2.0 ** np.arange(-fmt.bias, fmt.bias + 1)
    exact = np.concatenate([powers, -powers, [0.0, -0.0, INF, -INF]])
    with np.errstate(divide="ignore"):
        assert (twin("recip", fmt, exact) == to_bits(fmt, 1 / exact)).all()


@pytest.mark.parametrize("fmt", FORMATS.values(), ids=list(FORMATS))
def test_no_negative_operand_has_an_exponential_above_one(fmt):
    assert twin("exp", fmt, -np.logspace(-45, 3, 200_000)).max() == fmt.one


def test_fma_rounds_once():
    # The product lies exactly between two numbers, so the smallest addend decides the result.
    a, b, tiny = 1 + 2**-3, 1 + 2**-5, 2.0**-133
    results = to_floats(BF16, twin("fma", BF16, [a] * 2, [b] * 2, [tiny, -tiny]))
    assert results.tolist() == [a * b + 2**-8, a * b - 2**-8]


def test_signs_of_zero():
    assert twin("add", FP16, [1, -0.0, -0.0], [-1, 0.0, -0.0]).tolist() == [0, 0, 0x8000]
    assert twin("fma", FP32, -1e-30, 1e-30, 0.0).tolist() == [FP32.sign_bit]
    assert twin("compare", FP16, [0.0, -0.0], [-0.0, 0.0]).tolist() == [0, 0]
