"""A model's shape from a GGUF header, whose keys are put into a ``config.json``'s words."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kvloom.model.llm.config import shape_of
from kvloom.model.llm.gguf_header import Header, Tensor
from kvloom.model.llm.quantisation import unsized, with_bits
from kvloom.model.llm.settings import Settings
from kvloom.model.llm.shape import ModelShape
from kvloom.spec.errors import InputError
from kvloom.spec.files.text import quote

ARCHITECTURES = {
    **{name: name for name in ("llama", "granite", "smollm3", "seed_oss", "exaone", "exaone4")},
    **{name: name for name in ("qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3", "glm4")},
    **{"olmo2": "olmo3", "olmoe": "olmoe", "command-r": "cohere", "cohere2": "cohere2"},
    **{"qwen2vl": "qwen2", "qwen2moe": "qwen2_moe", "qwen3vl": "qwen3", "qwen3moe": "qwen3_moe"},
    **{"qwen3vlmoe": "qwen3_moe", "qwen3next": "qwen3_next", "qwen35": "qwen3_5"},
    **{"qwen35moe": "qwen3_5_moe", "deepseek2": "deepseek_v3", "glm4moe": "glm4_moe"},
    **{"gpt-oss": "gpt_oss", "minimax-m2": "minimax_m2", "mistral3": "ministral3"},
}
_KEYS = {
    "embedding_length": "hidden_size",
    "context_length": "max_position_embeddings",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "leading_dense_block_count": "first_k_dense_replace",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
_SCALING = {
    "type": "rope_type",
    "factor": "factor",
    "original_context_length": "original_max_position_embeddings",
}
_TENSORS = {
    "qkv": "attn_q attn_k attn_v attn_qkv",
    "attention_gate": "attn_q",
    "q_down": "attn_q_a",
    "q": "attn_q attn_q_b",
    "kv_down": "attn_kv_a_mqa",
    "kv_up": "attn_kv_b attn_k_b attn_v_b",
    "output": "attn_output",
    "state_in": "ssm_in attn_qkv attn_gate",
    "state_step": "ssm_ba ssm_alpha ssm_beta",
    "state_output": "ssm_out",
    "router": "ffn_gate_inp",
    "mlp_up": "ffn_gate ffn_up",
    "mlp_down": "ffn_down",
    "expert_up": "ffn_gate_exps ffn_up_exps ffn_gate_up_exps",
    "expert_down": "ffn_down_exps",
    "shared_expert_up": "ffn_gate_shexp ffn_up_shexp",
    "shared_expert_down": "ffn_down_shexp",
}
_IN_BLOCK = re.compile(r"blk\.(\d{1,9})\.(.+)")
# Rotary tables and routing biases are tensors, but not parameters.
_TOLERANCE = 1e-3


def shape_of_gguf(header: Header, name: str, source: str) -> ModelShape:
    model = shape_of(as_config(header, source), name, source)
    if not header.tensors:
        guess = "only tensors show biases and a tied head, so parameters are the family's usual"
        model = model.replace(notes=(*model.notes, guess))
        return unsized(model, "gguf", "the file lists no tensors, or some of its parts are absent")
    blocks = defaultdict[int, dict[str, Tensor]](dict)
    for key, tensor in header.tensors.items():
        inside = _IN_BLOCK.fullmatch(key)
        blocks[int(inside[1]) if inside else -1][inside[2] if inside else key] = tensor
    counted = [tensor for index in range(-1, model.layers) for tensor in blocks[index].values()]
    weights = sum(tensor.weights for tensor in counted)
    if abs(weights - model.parameters) > _TOLERANCE * weights:
        raise InputError(
            f"{source} holds {weights:,} weights, and its metadata describe {model.parameters:,}; "
            "give the model's config.json"
        )
    if any(tensor.bits is None for tensor in counted):
        return unsized(model, "gguf", "kvloom does not know the type of one of its tensors")
    layers = [
        {m.name: _bits(blocks[index], _TENSORS.get(m.name, "").split()) for m in layer.matrices}
        for index, layer in enumerate(model.stack)
    ]
    outer = {
        "embedding": _bits(blocks[-1], ["token_embd"]),
        "head": _bits(blocks[-1], ["token_embd" if model.tied else "output"]),
    }
    return with_bits(model, "gguf", layers, outer)


def _bits(block: dict[str, Tensor], names: Iterable[str]) -> float:
    """The mean over these tensors, or over the whole block if it names them otherwise."""
    tensors = [block[key] for name in names if (key := f"{name}.weight") in block]
    tensors = tensors or list(block.values())
    weights = sum(tensor.weights for tensor in tensors)
    return sum(t.weights * (t.bits or 0) for t in tensors) / weights if weights else 16.0


def as_config(header: Header, source: str) -> dict[str, Any]:
    architecture = str(header.metadata.get("general.architecture"))
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"{source}: kvloom does not know the GGUF architecture {quote(architecture)}; "
            "give the model's config.json"
        )
    own = {key.removeprefix(f"{architecture}."): value for key, value in header.metadata.items()}
    c = Settings({k: v for k, v in own.items() if not k.startswith(("general.", "tok"))}, source)
    hidden, heads = c.size("embedding_length"), c.size("attention.head_count")
    # GGUF's defaults are the same for every family: no window, and plain multi-head attention.
    config: dict[str, Any] = {"sliding_window": None, "q_lora_rank": None}
    config |= {"num_key_value_heads": heads, "head_dim": hidden // heads}
    config |= {new: c.count(old) for old, new in _KEYS.items() if c.has(old)}
    config["model_type"] = ARCHITECTURES[architecture]
    config["num_hidden_layers"] = c.size("block_count") - c.count("nextn_predict_layers")
    config["rope_scaling"] = {new: c.get(f"rope.scaling.{old}") for old, new in _SCALING.items()}
    if isinstance(pattern := c.get("attention.sliding_window_pattern"), list):
        config["layer_types"] = ["sliding_attention" if s else "full_attention" for s in pattern]
    elif pattern:
        config["sliding_window_pattern"] = pattern
    if table := header.tensors.get("token_embd.weight"):
        config["vocab_size"] = table.weights // hidden
        config["tie_word_embeddings"] = "output.weight" not in header.tensors
        config["attention_bias"] = any(".attn_q.bias" in key for key in header.tensors)
        config["use_qk_norm"] = any(".attn_q_norm." in key for key in header.tensors)
    else:
        words = header.metadata.get("tokenizer.ggml.tokens")
        listed = len(words) if isinstance(words, list | range) else None
        config["vocab_size"] = c.size("vocab_size", default=listed)
    if architecture == "llama" and c.count("expert_count"):
        config["model_type"] = "mixtral"
    elif architecture == "llama" and config["sliding_window"]:
        config["model_type"] = "mistral"
    elif architecture in ("gpt-oss", "minimax-m2") and c.has("expert_feed_forward_length"):
        config["intermediate_size"] = config["moe_intermediate_size"]
    elif architecture == "deepseek2":
        # Newer files state the latent as one KV head, and the real heads under *_mla.
        rope = c.size("rope.dimension_count")
        suffix = "_mla" if c.has("attention.key_length_mla") else ""
        config |= {"num_key_value_heads": heads, "qk_rope_head_dim": rope}
        config["qk_nope_head_dim"] = c.size(f"attention.key_length{suffix}") - rope
        config["v_head_dim"] = c.size(f"attention.value_length{suffix}")
    elif c.has("ssm.inner_size"):
        config["linear_value_head_dim"] = c.size("ssm.inner_size") // c.size("ssm.time_step_rank")
    return config
