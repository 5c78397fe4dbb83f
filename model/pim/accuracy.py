"""A kernel's float64 result, and how far from it the channel may be.

The bounds are worst cases from counting roundings. They hold while no sum overflows.
"""

import math
from typing import NamedTuple

import numpy as np

from kvloom.model.pim.layout import AttentionTensors, GemvTensors, Tensors
from kvloom.model.pim.mapping import divide_up
from kvloom.model.pim.records import Records
from kvloom.spec.fp import FP16, FP32, Format
from kvloom.spec.pim.bank import tree_levels
from kvloom.spec.pim.channel import ChannelParams

_FP16_UNDERFLOW = 2.0**-25  # Half the least FP16 number.
_FP32_ROUNDINGS = 128
"""Covers the buffer die. Subtracting the maximum costs up to 18 roundings' worth on any
probability that FP16 can hold; the exponential, accumulators and division a few each."""


class Expected(NamedTuple):
    values: Records
    bound: Records


def expected(params: ChannelParams, tensors: Tensors) -> Expected:
    """The float64 result on the tensors as rounded to FP16, and a bound for each element."""
    exact = [np.asarray(t).astype(np.float16).astype(np.float64) for t in tensors]
    if isinstance(tensors, GemvTensors):
        return _products(params, exact[1], exact[0].T)
    return _attention(params, AttentionTensors(*exact))


def _growth(fmt: Format, roundings: int) -> float:
    return math.expm1(roundings * 2.0**-fmt.precision)


def _underflow(p: ChannelParams) -> float:
    """The absolute error of a product. In FP32 every product is exact."""
    return _FP16_UNDERFLOW if p.sum_format == FP16 else 0.0


def _products(p: ChannelParams, vectors: Records, matrix: Records) -> Expected:
    """Tree mode: a product, the lanes' tree, one addition for each stripe, the group's tree."""
    inputs = vectors.shape[-1]
    depth = tree_levels(p.lanes) + divide_up(inputs, p.stripe) + tree_levels(p.group_units)
    growth = _growth(p.sum_format, depth)
    bound = growth * (np.abs(vectors) @ np.abs(matrix)) + (1 + growth) * inputs * _underflow(p)
    return Expected(vectors @ matrix, bound)


def _attention(p: ChannelParams, t: AttentionTensors) -> Expected:
    q, keys, context = t.q / math.sqrt(t.q.shape[-1]), t.k.swapaxes(1, 2), t.k.shape[1]
    scores = q @ keys
    held = _products(p, q.astype(np.float16).astype(np.float64), keys)
    score_error = held.bound + np.abs(held.values - scores)

    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = powers / powers.sum(axis=-1, keepdims=True)
    buffer_die = _growth(FP32, _FP32_ROUNDINGS)
    factor = np.exp(score_error) * (1 + _growth(FP16, 1) + buffer_die)
    least_total = (weights / factor).sum(axis=-1, keepdims=True)
    most_total = (weights * factor).sum(axis=-1, keepdims=True)
    above, below = factor / least_total - 1, 1 - 1 / (factor * most_total)
    # A probability that underflows is off in the numerator, and moves the denominator too.
    weight_error = weights * np.maximum(above, below)
    weight_error += _FP16_UNDERFLOW * (1 + context * (weights + weight_error))

    growth = _growth(p.sum_format, divide_up(context, p.all_groups)) + buffer_die
    bound = (weight_error + growth * (weights + weight_error)) @ np.abs(t.v)
    return Expected(weights @ t.v, bound + (1 + growth) * context * _underflow(p))
