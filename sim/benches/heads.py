"""Queries and tokens that take the attention datapath to its corners."""

import math
import random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.attention.storage import Stored, store, stored_values
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv.exact import exact_attention
from kvloom.spec.attention import AttentionParams
from kvloom.spec.elements import SCALE
from kvloom.spec.fields import pack
from kvloom.spec.fixed_point import FACTOR_BITS, SCALE_FIELDS
from kvloom.spec.operations import BOOSTS

_VALUE_SIZES = {
    "fp16": (3e-7, 1e4),
    "bf16": (1e-30, 1e30),
    "fp8": (0.004, 100),
    "q8_0": (1e-5, 1e4),
}
"""Near both ends of each format's range."""
_FULL_LEVEL = 1.99
SWELLING_TOKENS = (3, 9, 17, 17, 17, 17, 35, 70)
"""With FP16, sums of so many end in each bit of their first two digits too many."""


class Heads(NamedTuple):
    """Heads that share their tokens.

    Attributes:
        queries: Bit patterns, ``[head, dim]``.
        wanted: Float64 attention on the stored values; NaN for a head that must be spoilt.
        size: The largest element of V.
    """

    queries: NDArray[Any]
    keys: Stored
    values: Stored
    wanted: NDArray[np.float64]
    size: float


def awkward_tensors(
    params: AttentionParams, heads: int, tokens: int, pick: random.Random, rng: np.random.Generator
) -> tuple[NDArray[np.float64], ...]:
    """``q``, ``k`` and ``v``, with scores from flat to steep and values of every size."""
    q, k, v = (rng.normal(size=(count, params.head_dim)) for count in (heads, tokens, tokens))
    q *= [[pick.choice((0.01, 1, 1, 3, 10, 40))] for _ in range(heads)]
    if pick.random() < 0.4:  # Elements of many sizes, and zeros, side by side.
        for array in (q, k, v):
            array *= 2.0 ** -rng.integers(0, 36, array.shape).clip(10) * 1024
    elif pick.random() < 0.3 and not params.quantises:  # Huge and tiny factors, in turn.
        apart = 2.0 ** rng.integers(-14, 15, params.head_dim)
        q, k = (q * apart).clip(-6e4, 6e4), (k / apart).clip(-6e4, 6e4)
    if pick.random() < 0.3:
        v *= 2.0 ** -rng.integers(0, 14, (tokens, 1)) * (rng.random((tokens, 1)) < 0.8)
    if pick.random() < 0.3:  # Sums that grow, and so outgrow a part's digits.
        q, v = q * 0.01, v + pick.choice((-3, 3))
    if pick.random() < 0.2:  # One channel alone sets the level of a slice.
        v *= 2.0**-9
        v[:, pick.randrange(params.head_dim)] *= 512
    v = v.clip(-6, 6) * pick.choice((1, 1, *_VALUE_SIZES[params.kv_format]))
    return q, k, v


def random_scale(params: AttentionParams, pick: random.Random) -> tuple[int, float, int]:
    """The bits of a task's scale, and its ``gain`` and ``boost``. Half are plain attention's."""
    factor, boost = params.score_factor, 0
    if pick.random() < 0.5:
        factor, boost = pick.getrandbits(FACTOR_BITS) | 1 << FACTOR_BITS - 1, pick.choice(BOOSTS)
    bits = pack(SCALE_FIELDS, factor=factor, boost=boost % len(BOOSTS))
    return bits, factor / params.score_factor, boost


def random_heads(
    params: AttentionParams,
    heads: int,
    tokens: int,
    pick: random.Random,
    rng: np.random.Generator,
    gain: float = 1,
    boost: int = 0,
) -> Heads:
    """Scores are ``gain × 2**boost`` times those of plain attention."""
    fmt, dim = params.operand_format, params.head_dim
    q, k, v = awkward_tensors(params, heads, tokens, pick, rng)
    q = (q * 2.0**-boost).clip(-6e4, 6e4)
    spoilt, fault = np.zeros(heads, bool), pick.randrange(2 * bool(boost), 6 if tokens == 1 else 16)
    if fault == 0:  # One head's product is out of range.
        q[:, 0], k[:, 0] = 0, 0
        q[0, 0], k[rng.integers(tokens), 0], spoilt[0] = 2e4, -400, True
    elif fault == 1:  # Each product is in range, and their sum is not.
        q[:], k[rng.integers(tokens)], spoilt[:] = 1000, 256, True
    queries = to_bits(fmt, q)
    keys, values = (store(params, fmt, to_bits(fmt, array)) for array in (k, v))
    k, v = stored_values(params, keys), stored_values(params, values)
    wanted = exact_attention(
        to_floats(fmt, queries).astype(float) * gain * 2.0**boost, k[None], v[None]
    )
    if fault == 2:
        queries[-1, rng.integers(dim)], spoilt[-1] = pick.choice((fmt.infinity, fmt.nan)), True
    elif fault in (3, 4):
        _spoil(params, keys if fault == 3 else values, rng)
        spoilt[:] = True
    wanted[spoilt] = np.nan
    return Heads(queries, keys, values, wanted, float(abs(v).max()) or 1.0)


def swelling_head(params: AttentionParams, tokens: int, turn: int) -> Heads:
    """One channel's terms are all as large as a level allows, so its sum alone outgrows a part's
    digits. Each ``turn`` takes the next lane, and each round of the lanes the other sign."""
    fmt, dim = params.operand_format, params.head_dim
    rounds, lane = divmod(turn, min(dim, params.slice_elements))
    q, k, v = np.zeros((1, dim)), np.zeros((tokens, dim)), np.full((tokens, dim), 2.0**-7)
    q[0, 0], k[:, 0], v[:, lane] = 1, 0.98 * math.log(2) * dim**0.5, (-1) ** rounds * _FULL_LEVEL
    keys, values = (store(params, fmt, to_bits(fmt, array)) for array in (k, v))
    return Heads(to_bits(fmt, q), keys, values, stored_values(params, values)[:1], _FULL_LEVEL)


def _spoil(params: AttentionParams, stored: Stored, rng: np.random.Generator) -> None:
    """Make one element, or one scale, NaN."""
    element = params.element
    bits, nan = stored.elements, (1 << element.bits - 1) - 1
    if element.scaled:
        bits, nan = stored.scales, SCALE.nan
    bits.flat[rng.integers(bits.size)] = nan
