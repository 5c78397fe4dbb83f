"""Built-in models, stated from their published sizes."""

from typing import Any

from kvloom.model.llm.shape import ModelShape


def _llama(
    layers: int, hidden: int, heads: int, kv_heads: int, mlp: int, **rest: Any
) -> dict[str, Any]:
    """Gated MLPs, two RMS norms a layer and no biases."""
    sizes = {"layers": layers, "hidden": hidden, "heads": heads, "kv_heads": kv_heads, "mlp": mlp}
    norms = {"layer_vectors": 2 * hidden, "other_parameters": hidden}
    return sizes | norms | {"head_dim": 128, "gated": True} | rest


def _gpt(layers: int, hidden: int, heads: int, vocabulary: int, positions: int) -> dict[str, Any]:
    """Plain MLPs, layer norms, biases, learned positions and a tied head."""
    return {
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "kv_heads": heads,
        "head_dim": hidden // heads,
        "mlp": 4 * hidden,
        "gated": False,
        "vocabulary": vocabulary,
        "tied": True,
        "trained_context": positions,
        "biases": ("qkv", "output", "mlp"),
        "layer_vectors": 4 * hidden,
        "other_parameters": (positions + 2) * hidden,
    }


def _opt(layers: int, hidden: int, heads: int) -> dict[str, Any]:
    """GPT's layout, with two spare rows in the position table."""
    return _gpt(layers, hidden, heads, 50272, 2048) | {"other_parameters": (2050 + 2) * hidden}


_GPT3_66B = "GPT-3 has no 66B size; this is OPT-66B, which follows GPT-3's layout"

PRESETS: dict[str, dict[str, Any]] = {
    "gpt2": _gpt(12, 768, 12, 50257, 1024),
    "llama-2-7b": _llama(32, 4096, 32, 32, 11008, vocabulary=32000, trained_context=4096),
    "mistral-7b": _llama(
        32, 4096, 32, 8, 14336, vocabulary=32000, trained_context=32768, windows=(4096,)
    ),
    "opt-30b": _opt(48, 7168, 56),
    "mixtral-8x7b": _llama(32, 4096, 32, 8, 0, vocabulary=32000, trained_context=32768)
    | {"experts": 8, "active_experts": 2, "expert_mlp": 14336},
    "llama-65b": _llama(80, 8192, 64, 64, 22016, vocabulary=32000, trained_context=2048),
    "gpt3-66b": _opt(64, 9216, 72) | {"notes": (_GPT3_66B,)},
    "llama-3-70b": _llama(80, 8192, 64, 8, 28672, vocabulary=128256, trained_context=8192),
    "mistral-123b": _llama(88, 12288, 96, 8, 28672, vocabulary=32768, trained_context=131072),
    "gpt3-175b": _gpt(96, 12288, 96, 50257, 2048),
    "qwen3-235b": _llama(94, 4096, 64, 4, 0, vocabulary=151936, trained_context=40960)
    | {"experts": 128, "active_experts": 8, "expert_mlp": 1536, "layer_vectors": 2 * (4096 + 128)},
    "llama-3.1-405b": _llama(126, 16384, 128, 8, 53248, vocabulary=128256, trained_context=131072),
}


def preset(name: str) -> ModelShape:
    return ModelShape.of(PRESETS[name], {"name": name})
