"""Families with gated MLPs: Llama, Mistral, Qwen, Gemma, DeepSeek, GLM and their kin."""

from collections.abc import Callable

from kvloom.model.llm.families.parts import (
    ALL_BIASES,
    Fields,
    experts,
    family,
    gated,
    more_vectors,
    windows,
)
from kvloom.model.llm.settings import Settings


@family("llama", "granite")
def _llama(c: Settings) -> Fields:
    return gated(c)


@family("mistral", "ministral", num_key_value_heads=8, sliding_window=4096)
@family("ministral3", num_key_value_heads=8, head_dim=128)
@family("phi3")
def _mistral(c: Settings) -> Fields:
    return gated(c) | windows(c) | {"biases": ()}


@family("mixtral", num_key_value_heads=8, num_experts_per_tok=2)
def _mixtral(c: Settings) -> Fields:
    return _mistral(c) | experts(c, "intermediate_size")


def _qwen_windows(c: Settings, slides: Callable[[int, int], bool]) -> Fields:
    if not c.flag("use_sliding_window"):
        return {}
    boundary = c.count("max_window_layers", default=28)
    return windows(c.with_defaults(sliding_window=4096), lambda layer: slides(layer, boundary))


def _qwen_experts(c: Settings) -> Fields:
    listed, step = c.indices("mlp_only_layers"), c.size("decoder_sparse_step", default=1)
    return experts(c, "moe_intermediate_size", lambda i: i in listed or (i + 1) % step > 0)


@family("qwen2", num_key_value_heads=32)
def _qwen2(c: Settings) -> Fields:
    return gated(c) | _qwen_windows(c, lambda layer, first: layer >= first) | {"biases": ("qkv",)}


@family("qwen2_moe", num_key_value_heads=16)
def _qwen2_moe(c: Settings) -> Fields:
    shape = gated(c) | _qwen_windows(c, lambda layer, end: layer % 2 == 0 and layer < end)
    return {
        **shape,
        **_qwen_experts(c),
        "biases": ("qkv",) * c.flag("qkv_bias", True),
        "shared_mlp": c.size("shared_expert_intermediate_size", minimum=0),
        "sparse_vectors": shape["hidden"],  # The shared expert's gate.
    }


@family("qwen3", num_key_value_heads=32, head_dim=128)
def _qwen3(c: Settings) -> Fields:
    shape = gated(c) | _qwen_windows(c, lambda layer, first: layer >= first)
    return more_vectors(shape, 2 * shape["head_dim"])


@family("qwen3_moe", num_key_value_heads=4)
def _qwen3_moe(c: Settings) -> Fields:
    return _qwen3(c) | _qwen_windows(c, lambda layer, first: True) | _qwen_experts(c)


_GEMMA: Fields = {"head_dim": 256, "tie_word_embeddings": True}
_GEMMA2: Fields = _GEMMA | {"num_key_value_heads": 4, "sliding_window": 4096}
# Gemma 3's files leave out every key that has its default.
_GEMMA3: Fields = _GEMMA2 | {"num_attention_heads": 8, "max_position_embeddings": 131072}

family("gemma", num_key_value_heads=16, **_GEMMA)(_llama)


@family("gemma2", **_GEMMA2)
def _gemma2(c: Settings) -> Fields:
    return gated(c, norms=4) | windows(c, lambda layer: layer % 2 == 0)


@family("gemma3_text", "gemma3", vocab_size=262208, **_GEMMA3)
def _gemma3(c: Settings) -> Fields:
    period = c.size("sliding_window_pattern", default=6)
    shape = gated(c, norms=4) | windows(c, lambda layer: (layer + 1) % period > 0)
    return more_vectors(shape, 2 * shape["head_dim"])


@family("gpt_oss", head_dim=64, num_key_value_heads=8, sliding_window=128, attention_bias=True)
def _gpt_oss(c: Settings) -> Fields:
    shape = gated(c) | windows(c, lambda layer: layer % 2 == 0) | experts(c, "intermediate_size")
    shape["biases"] += ("mlp", "router")
    return more_vectors(shape, shape["heads"])  # An attention sink for each head.


@family("llama4_text", "llama4", num_key_value_heads=8, head_dim=128, attention_chunk_size=8192)
def _llama4(c: Settings) -> Fields:
    step = c.size("interleave_moe_layer_step", default=1)
    listed = c.get("moe_layers") is not None
    sparse = c.indices("moe_layers") if listed else range(step - 1, c.layers(), step)
    period = c.size("no_rope_layer_interval", default=4)
    rotary = c.indices("no_rope_layers") or [(i + 1) % period for i in range(c.layers())]
    if len(rotary) != c.layers():
        raise c.error("no_rope_layers", f"expected {c.layers()} entries")
    return {
        **gated(c),
        **windows(c, lambda layer: rotary[layer] > 0, "attention_chunk_size"),
        **experts(c, "intermediate_size", lambda layer: layer not in sparse),
        "mlp": c.size("intermediate_size_mlp"),
        "shared_mlp": c.size("intermediate_size"),
        "notes": ("chunked attention is taken as a window of one chunk, which is its worst case",),
    }


def _shared_experts(c: Settings) -> Fields:
    first, step = c.count("first_k_dense_replace"), c.size("moe_layer_freq", default=1)
    shape = experts(c, "moe_intermediate_size", lambda layer: layer < first or layer % step > 0)
    shared = c.count("n_shared_experts") * shape["expert_mlp"]
    return shape | {"shared_mlp": shared}


@family("deepseek_v3", "kimi_k2", q_lora_rank=1536, n_shared_experts=1, first_k_dense_replace=3)
@family("deepseek_v2", q_lora_rank=1536, n_shared_experts=2)
def _deepseek(c: Settings) -> Fields:
    if c.flag("mlp_bias"):
        raise c.error("mlp_bias", "kvloom cannot give biases to only some of a layer's MLPs")
    rope, latent, query = c.size("qk_rope_head_dim"), c.size("kv_lora_rank"), c.count("q_lora_rank")
    head_dim = c.size("qk_nope_head_dim") + rope
    shape = more_vectors(gated(c.with_defaults(head_dim=head_dim)), latent + query)
    return shape | {
        **_shared_experts(c),
        "head_dim": head_dim,
        "latent_rank": latent,
        "query_rank": query,
        "rope_dim": rope,
        "value_dim": c.size("v_head_dim"),
    }


_GLM: Fields = {"num_key_value_heads": 2, "head_dim": 128, "attention_bias": True}


@family("glm", **_GLM)
def _glm(c: Settings) -> Fields:
    return gated(c) | {"biases": ("qkv",) * c.flag("attention_bias")}


@family("glm4", **_GLM)
def _glm4(c: Settings) -> Fields:
    shape = _glm(c)
    return more_vectors(shape, 2 * shape["hidden"])


@family("glm4_moe", num_key_value_heads=8, n_shared_experts=1, first_k_dense_replace=1)
def _glm4_moe(c: Settings) -> Fields:
    shape = _glm(c) | _shared_experts(c)
    return more_vectors(shape, 2 * shape["head_dim"] * c.flag("use_qk_norm"))


@family("chatglm")
def _chatglm(c: Settings) -> Fields:
    """ChatGLM2, ChatGLM3 and the first GLM-4 files. The first ChatGLM has no ffn_hidden_size."""
    c = c.with_defaults(
        intermediate_size=c.size("ffn_hidden_size"), vocab_size=c.size("padded_vocab_size")
    )
    shape = gated(c, norm_bias=not c.flag("rmsnorm", True))
    grouped = c.flag("multi_query_attention")
    return shape | {
        "kv_heads": c.size("multi_query_group_num", default=1) if grouped else shape["heads"],
        "head_dim": c.size("kv_channels", default=128),
        "vocabulary": c.size("padded_vocab_size"),
        "biases": ALL_BIASES if c.flag("add_bias_linear") else ("qkv",) * c.flag("add_qkv_bias"),
    }


@family("olmo2")
def _olmo2(c: Settings) -> Fields:
    shape = gated(c)
    return more_vectors(shape, (shape["heads"] + shape["kv_heads"]) * shape["head_dim"])


@family("olmoe")
def _olmoe(c: Settings) -> Fields:
    return _olmo2(c) | experts(c, "intermediate_size")


@family("phimoe", num_key_value_heads=8, num_experts_per_tok=2)
def _phimoe(c: Settings) -> Fields:
    shape = gated(c, norm_bias=True) | windows(c) | experts(c, "intermediate_size")
    shape["biases"] += ("head",) * c.flag("lm_head_bias")
    return shape
