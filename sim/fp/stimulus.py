"""Operands as bit patterns: every one, or a sample aimed at the cases that go wrong."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.fp.arrays import bits_type, to_bits, to_floats
from kvloom.spec.fp import Format

Operands = dict[str, NDArray[Any]]
Integers = NDArray[np.int64]

BATCH = 1 << 17  # Small enough for the oracle's arrays to stay in the processor's cache.


def every(formats: Mapping[str, Format]) -> Iterator[Operands]:
    """All combinations of operands in batches; together they have at most 32 bits."""
    total = 1 << sum(fmt.width for fmt in formats.values())
    offsets = np.arange(min(BATCH, total), dtype=np.uint32)
    for start in range(0, total, BATCH):
        counter, batch = offsets + np.uint32(start), {}
        for name, fmt in reversed(list(formats.items())):
            batch[name] = counter.astype(bits_type(fmt))
            counter = counter >> np.uint32(fmt.width % 32)
        yield batch


def aimed(
    operation: str, fmt: Format, result: Format, count: int, rng: np.random.Generator
) -> Operands:
    """Operands rich in cancellation, ties, subnormals, overflow and special values."""
    a = _numbers(fmt, count, rng)
    operands = {"a": a}
    if operation in ("add", "compare"):
        operands["b"] = _near(fmt, a, fmt.precision + 3, rng)
    elif operation in ("mul", "fma"):
        operands["b"] = b = _factors(fmt, result, a, rng)
        if operation == "fma":
            with np.errstate(invalid="ignore"):
                product = to_bits(result, to_floats(fmt, a) * to_floats(fmt, b)).astype(np.int64)
            operands["c"] = _near(result, product, 2 * result.precision + 3, rng)
    elif operation == "convert":
        at_edge = _edge_exponents(result, count, rng) - result.bias + fmt.bias
        operands["a"] = _mix(rng, a, _with_exponents(fmt, at_edge, rng))
    elif operation == "exp":
        in_range = fmt.bias + rng.integers(-fmt.precision - 2, fmt.exponent_bits, count)
        operands["a"] = _mix(rng, a, _with_exponents(fmt, in_range, rng))
    return {
        name: bits.astype(bits_type(result if name == "c" else fmt))
        for name, bits in operands.items()
    }


def _mix(rng: np.random.Generator, *choices: Integers) -> Integers:
    """Each element from one of ``choices``, with equal chances."""
    return np.choose(rng.integers(len(choices), size=len(choices[0])), choices)


def _fractions(fmt: Format, count: int, rng: np.random.Generator) -> Integers:
    """Short ones give ties; runs of ones and zeros give long carries and lone sticky bits."""
    top = 1 << fmt.fraction_bits
    noise = rng.integers(top, size=count)
    one, other = 1 << rng.integers(fmt.precision, size=(2, count))
    return _mix(rng, noise, noise & -one, noise & one - 1, noise | one - 1, one - other) % top


def _with_exponents(fmt: Format, exponents: Integers, rng: np.random.Generator) -> Integers:
    count, field = len(exponents), np.clip(exponents, 0, fmt.special_exponent - 1)
    sign = rng.integers(2, size=count) * fmt.sign_bit
    return sign | field << fmt.fraction_bits | _fractions(fmt, count, rng)


def _edge_exponents(fmt: Format, count: int, rng: np.random.Generator) -> Integers:
    """Through the subnormal range and just past it, or on the verge of overflow."""
    low = rng.integers(-fmt.precision - 1, 3, count)
    return _mix(rng, low, fmt.special_exponent - rng.integers(3, size=count))


def _numbers(fmt: Format, count: int, rng: np.random.Generator) -> Integers:
    anywhere = rng.integers(fmt.special_exponent, size=count)
    exponents = _mix(rng, anywhere, anywhere, _edge_exponents(fmt, count, rng))
    numbers = _with_exponents(fmt, exponents, rng)
    smallest_normal = 1 << fmt.fraction_bits
    landmarks = [0, 0, 1, smallest_normal - 1, smallest_normal, fmt.one, fmt.infinity - 1]
    landmarks += [fmt.infinity, fmt.infinity, fmt.infinity + 1, fmt.nan, fmt.sign_bit - 1]
    rare = rng.random(count) < 1 / 16
    numbers[rare] = numbers[rare] & fmt.sign_bit | rng.choice(landmarks, np.count_nonzero(rare))
    return numbers


def _exponents(fmt: Format, bits: Integers) -> Integers:
    return bits >> fmt.fraction_bits & fmt.special_exponent


def _near(fmt: Format, other: Integers, reach: int, rng: np.random.Generator) -> Integers:
    """Addends that overlap ``other``, that all but cancel it, or that are unrelated."""
    count = len(other)
    exponents = _exponents(fmt, other) + rng.integers(-reach, reach + 1, count)
    overlapping = _with_exponents(fmt, exponents, rng)
    nudge = (
        rng.integers(-2, 3, count) << rng.integers(fmt.fraction_bits, size=count) ** 2 // fmt.width
    )
    opposite = ((other ^ fmt.sign_bit) + nudge) % (1 << fmt.width)
    return _mix(rng, overlapping, overlapping, opposite, _numbers(fmt, count, rng))


def _factors(fmt: Format, result: Format, a: Integers, rng: np.random.Generator) -> Integers:
    """Factors that take ``a`` to an edge of the result's range, to its middle, or anywhere."""
    count = len(a)
    middle = rng.integers(1, result.special_exponent, count)
    target = _mix(rng, middle, _edge_exponents(result, count, rng))
    exponents = target - result.bias + 2 * fmt.bias - _exponents(fmt, a)
    steered = _with_exponents(fmt, exponents, rng)
    return _mix(rng, steered, steered, _numbers(fmt, count, rng))
