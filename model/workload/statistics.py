"""The figures by which lengths and latencies are reported."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def distribution(values: NDArray[Any]) -> dict[str, float]:
    """Mean, median, 99th percentile and maximum; each is NaN if there are no values."""
    if not len(values):
        return dict.fromkeys(("mean", "p50", "p99", "max"), math.nan)
    p50, p99 = np.percentile(values, [50, 99]).tolist()
    return {"mean": float(values.mean()), "p50": p50, "p99": p99, "max": float(values.max())}
