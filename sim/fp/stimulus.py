"""Operands as bit patterns: every one, or a sample aimed at the cases that go wrong."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.fp.arrays import bits_type
from kvloom.model.fp.mul import mul
from kvloom.model.fp.number import bias, infinity, nan, negate, sign_bit
from kvloom.model.jit import compiled, fragment
from kvloom.spec.fp import Format, operand_ports

Operands = dict[str, NDArray[Any]]

BATCH = 1 << 17  # Small enough for the oracle's arrays to stay in the processor's cache.

_SUM, _PRODUCT, _FUSED, _RESULT_RANGE, _EXP_RANGE = range(5)
_AIMS = {
    "add": _SUM,
    "compare": _SUM,
    "mul": _PRODUCT,
    "fma": _FUSED,
    "convert": _RESULT_RANGE,
    "recip": _RESULT_RANGE,
    "exp": _EXP_RANGE,
}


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
    ports = operand_ports(operation)
    columns = np.empty((3, count), np.int64)
    _fill(_AIMS[operation], fmt, result, int(rng.integers(1 << 32)), columns)
    return {
        port: column.astype(bits_type(result if port == "c" else fmt))
        for port, column in zip(ports, columns, strict=False)
    }


@compiled
def _fill(aim: int, fmt: Format, result: Format, seed: int, columns: NDArray[np.int64]) -> None:
    np.random.seed(seed)
    for i in range(columns.shape[1]):
        a, b, c = _number(fmt), 0, 0
        if aim == _SUM:
            b = _addend(fmt, a, fmt.fraction_bits + 4)
        elif aim in (_PRODUCT, _FUSED):
            b = _factor(fmt, result, a)
            if aim == _FUSED:
                c = _addend(result, mul(fmt, result, a, b), 2 * result.fraction_bits + 5)
        elif aim == _RESULT_RANGE and _below(2):
            a = _with_exponent(fmt, _edge_exponent(result) - bias(result) + bias(fmt))
        elif aim == _EXP_RANGE and _below(2):
            span = fmt.exponent_bits + fmt.fraction_bits + 3
            a = _with_exponent(fmt, bias(fmt) + fmt.exponent_bits - 1 - _below(span))
        if not _below(8):  # Special values seldom meet by chance.
            a, b, c = _landmark(fmt), _landmark(fmt), _landmark(result)
        columns[0, i], columns[1, i], columns[2, i] = a, b, c


@fragment
def _below(limit: int) -> int:
    return int(np.random.random() * limit)


@fragment
def _special_exponent(fmt: Format) -> int:
    return (1 << fmt.exponent_bits) - 1


@fragment
def _exponent(fmt: Format, bits: int) -> int:
    return bits >> fmt.fraction_bits & _special_exponent(fmt)


@compiled
def _with_exponent(fmt: Format, exponent: int) -> int:
    """Short fractions give ties; runs of ones and zeros give long carries and lone sticky bits."""
    noise = _below(2 * sign_bit(fmt))
    one, other = 1 << _below(fmt.fraction_bits + 1), 1 << _below(fmt.fraction_bits + 1)
    fraction = (noise, noise & -one, noise & one - 1, noise | one - 1, one - other)[_below(5)]
    field = min(max(exponent, 0), _special_exponent(fmt) - 1) << fmt.fraction_bits
    return noise & sign_bit(fmt) | field | fraction & (1 << fmt.fraction_bits) - 1


@fragment
def _edge_exponent(fmt: Format) -> int:
    """Through the subnormal range and just past it, or on the verge of overflow."""
    return 2 - _below(fmt.fraction_bits + 5) if _below(2) else _special_exponent(fmt) - _below(3)


@compiled
def _number(fmt: Format) -> int:
    if _below(16):
        anywhere = _below(_special_exponent(fmt))
        return _with_exponent(fmt, anywhere if _below(3) else _edge_exponent(fmt))
    return _landmark(fmt)


@compiled
def _landmark(fmt: Format) -> int:
    """Zero, the smallest normal number, one, infinity or NaN; or a neighbour of one of them."""
    unit = 1 << fmt.fraction_bits
    landmark = (0, 0, unit, bias(fmt) * unit, infinity(fmt), infinity(fmt), nan(fmt))[_below(7)]
    size = (landmark + (-1, 0, 0, 1)[_below(4)]) % sign_bit(fmt)
    return _below(2) * sign_bit(fmt) | size


@compiled
def _addend(fmt: Format, other: int, reach: int) -> int:
    """One that overlaps ``other``, that all but cancels it, or that is unrelated."""
    if _below(2):
        return _with_exponent(fmt, _exponent(fmt, other) - reach + _below(2 * reach + 1))
    if _below(2):
        return _number(fmt)
    nudge = _below(5) - 2 << _below(1 + _below(fmt.fraction_bits))
    return (negate(fmt, other) + nudge) % (2 * sign_bit(fmt))


@fragment
def _factor(fmt: Format, result: Format, a: int) -> int:
    """One that takes ``a`` to an edge of the result's range, into that range, or anywhere."""
    if not _below(3):
        return _number(fmt)
    target = _edge_exponent(result) if _below(2) else _below(_special_exponent(result))
    return _with_exponent(fmt, target - bias(result) + 2 * bias(fmt) - _exponent(fmt, a))
