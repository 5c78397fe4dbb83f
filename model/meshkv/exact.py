"""Attention by its definition, in float64: the yardstick for the hardware's arithmetic."""

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]


def exact_attention(q: Reals, k: Reals, v: Reals) -> Reals:
    """``q`` is ``[heads, dim]``; ``k`` and ``v`` are ``[kv_heads, tokens, dim]``.

    Neighbouring query heads share a KV head.
    """
    kv_heads, _, dim = k.shape
    scores = q.reshape(kv_heads, -1, dim) @ k.transpose(0, 2, 1) / np.sqrt(dim)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights @ v / weights.sum(axis=-1, keepdims=True)).reshape(q.shape)
