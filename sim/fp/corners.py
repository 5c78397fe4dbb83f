"""The cover points of a floating-point unit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.spec.fp import Format

Columns = Mapping[str, NDArray[Any]]


def corners(
    operation: str, formats: Mapping[str, Format], result: Format, given: Columns, got: Columns
) -> dict[str, NDArray[np.bool_]]:
    """For each point that this unit can reach, the vectors that do. ``formats`` are the ports'."""
    with np.errstate(all="ignore"):
        x = {port: to_floats(fmt, given[port]).astype(float) for port, fmt in formats.items()}
        y, source = to_floats(result, got["y"]).astype(float), formats["a"]
        found = {
            "an operand is subnormal": _is_subnormal(source, x["a"]),
            "an operand is infinite": np.isinf(x["a"]),
            "an operand is NaN": np.isnan(x["a"]),
            "the result is zero": y == 0,
        }
        if operation == "compare":
            return found | {flag: got[flag] != 0 for flag in ("less", "equal", "unordered")}
        if result.exponent_bits <= source.exponent_bits and result.precision <= source.precision:
            found["the result is subnormal"] = _is_subnormal(result, y)
            found["the result overflows"] = np.isinf(y) & np.isfinite(sum(x.values()))
        if (
            exact := _exact(operation, x, narrows=result.precision <= source.precision)
        ) is not None:
            other = 2 * exact - y
            is_tie = (
                (other != y)
                & np.isfinite(other)
                & (to_floats(result, to_bits(result, other)) == other)
            )
            found["a tie is rounded up to even"] = is_tie & (abs(y) > abs(exact))
            found["a tie is rounded down to even"] = is_tie & (abs(y) < abs(exact))
        if operation in ("add", "fma"):
            found["terms cancel exactly"] = (y == 0) & (x["a"] != 0) & (x["b"] != 0)
    return found


def _is_subnormal(fmt: Format, values: NDArray[Any]) -> NDArray[np.bool_]:
    return (values != 0) & (abs(values) < 2.0 ** (1 - fmt.bias))


def _exact(operation: str, x: Columns, *, narrows: bool) -> NDArray[Any] | None:
    """The result before rounding, as near as float64 has it; None if it is never a tie."""
    if operation == "add":
        return x["a"] + x["b"]
    if operation == "fma":
        return x["a"] * x["b"] + x["c"]
    if operation == "mul" and narrows:
        return x["a"] * x["b"]
    return x["a"] if operation == "convert" and narrows else None
