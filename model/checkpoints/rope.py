"""RoPE's frequencies, with the scalings that a ``config.json`` can ask for."""

import math

import numpy as np
from numpy.typing import NDArray

from kvloom.model.llm.settings import Settings

Frequencies = NDArray[np.float64]
_SCALINGS = ("default", "linear", "llama3", "yarn")
_LARGEST = 1e12


def rope_of(config: Settings, head_dim: int) -> tuple[Frequencies, float]:
    """The angle of each pair for each position, and the gain of the sines and cosines."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.section(key).with_defaults(
        rope_theta=config.get("rope_theta"),
        partial_rotary_factor=config.get("partial_rotary_factor"),
    )
    kind = rope.word("rope_type") or rope.word("type", "default")
    if kind not in _SCALINGS:
        raise config.error(key, f"the core has RoPE of the types {', '.join(_SCALINGS)}")
    if rope.number("partial_rotary_factor", 1) != 1:
        raise rope.error("partial_rotary_factor", "the core rotates all of a head")
    if config.flag("rope_interleaved"):
        raise config.error("rope_interleaved", "kvloom reads heads in Hugging Face's usual order")
    theta = rope.number("rope_theta", 10_000, most=_LARGEST)
    plain = theta ** -(np.arange(0, head_dim, 2) / head_dim)
    if kind == "default":
        return plain, 1.0
    factor = rope.number("factor")
    if kind == "linear":
        return plain / factor, 1.0
    trained = config.count("max_position_embeddings") or None
    original = rope.size("original_max_position_embeddings", default=trained)
    if kind == "llama3":
        slowed, gain = _llama3_share(rope, original * plain / math.tau), 1.0
    else:
        slowed, gain = _yarn_share(rope, original, theta, head_dim), _yarn_gain(rope, factor)
    return plain * (1 - slowed + slowed / factor), gain


def _llama3_share(rope: Settings, turns: Frequencies) -> Frequencies:
    """How far each pair is slowed, by the ``turns`` that it made in the original context."""
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    return np.interp(turns, (few, many), (1, 0))


def _yarn_share(rope: Settings, original: int, theta: float, head_dim: int) -> Frequencies:
    """Likewise, but along a straight line in the pair's number."""
    first, last = (
        head_dim / 2 * math.log(original / math.tau / turns, theta)
        for turns in (rope.number("beta_fast", 32), rope.number("beta_slow", 1))
    )
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_dim - 1)
    return ((np.arange(head_dim // 2) - first) / (last - first or 1e-3)).clip(0, 1)


def _yarn_gain(rope: Settings, factor: float) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(1, factor))

    usual = gain(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        usual = gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim"))
    return rope.number("attention_factor", usual)
