"""Between NumPy's real numbers and bit patterns."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kvloom.spec.fp import BF16, FP16, FP32, Format

_FLOAT_TYPES = {FP16: np.float16, BF16: ml_dtypes.bfloat16, FP32: np.float32}


def float_type(fmt: Format) -> np.dtype[Any]:
    return np.dtype(_FLOAT_TYPES[fmt])


def bits_type(fmt: Format) -> np.dtype[Any]:
    return np.dtype(f"uint{fmt.width}")


def to_bits(fmt: Format, values: ArrayLike) -> NDArray[Any]:
    """Round real numbers to ``fmt``; any beyond its range become infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(float_type(fmt)).view(bits_type(fmt))


def to_floats(fmt: Format, bits: ArrayLike) -> NDArray[np.float64]:
    """The exact values of bit patterns."""
    with np.errstate(invalid="ignore"):
        return np.asarray(bits).astype(bits_type(fmt)).view(float_type(fmt)).astype(np.float64)
