"""A decoder by its definition, in float64: the yardstick for a whole model on the hardware."""

from collections.abc import Sequence

import numpy as np

from kvloom.model.engine.decoder import Checkpoint
from kvloom.model.meshkv.exact import Reals, exact_attention


def exact_logits(checkpoint: Checkpoint, weights: str, tokens: Sequence[int]) -> Reals:
    """``[token, vocabulary]``, with the weights as a core of that format stores them."""
    d = checkpoint.decoder
    w = {
        name: checkpoint.on_core(name, shape, weights).astype(float) for name, shape in d.tensors()
    }
    angles = np.tile(d.angles(np.arange(len(tokens))), 2)[:, None]

    def norm(x: Reals, name: str) -> Reals:
        return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + d.epsilon) * w[name]

    def linear(x: Reals, name: str) -> Reals:
        return x @ w[name].T + w.get(f"{name}_bias", 0)

    def heads(x: Reals, name: str) -> Reals:
        return linear(x, name).reshape(len(x), -1, d.head_dim)

    def rotated(x: Reals, name: str) -> Reals:
        y = norm(heads(x, name), f"{name}_norm") if d.head_norms else heads(x, name)
        low, high = np.split(y, 2, axis=-1)
        return d.rope_gain * (
            y * np.cos(angles) + np.concatenate([-high, low], -1) * np.sin(angles)
        )

    x = w["embedding"][list(tokens)]
    for layer, window in enumerate(d.windows):
        h = norm(x, f"{layer}.attention_norm")
        q = rotated(h, f"{layer}.q")
        k, v = rotated(h, f"{layer}.k").swapaxes(0, 1), heads(h, f"{layer}.v").swapaxes(0, 1)
        seen = (slice(max(0, t + 1 - (window or t + 1)), t + 1) for t in range(len(x)))
        mixed = np.array([exact_attention(q[t], k[:, s], v[:, s]) for t, s in enumerate(seen)])
        x = x + linear(mixed.reshape(len(x), -1), f"{layer}.o")
        h = norm(x, f"{layer}.mlp_norm")
        gate, up = linear(h, f"{layer}.gate"), linear(h, f"{layer}.up")
        x = x + linear(gate / 2 * (1 + np.tanh(gate / 2)) * up, f"{layer}.down")
    return linear(norm(x, "final_norm"), "head")
