"""Check every family's rules against the models that the transformers library builds.

Small random configs, with some keys left out, are built on PyTorch's meta device. The parameter
count, the tokens that each layer's cache keeps and the key width must equal kvloom's.

    pip install torch transformers
    python benchmarks/model_families.py
"""

import random
import sys

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

from kvloom.model.llm.config import shape_of
from kvloom.model.llm.families import FAMILIES

TRIALS = 12
LAYERS = 7

SIZES = {
    "hidden_size": 256,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 32,
    "vocab_size": 301,
    "max_position_embeddings": 96,
    "max_seq_len": 96,
    "intermediate_size": 88,
    "intermediate_size_mlp": 104,
    "ffn_dim": 88,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 40,
    "num_local_experts": 16,
    "num_experts": 16,
    "n_routed_experts": 16,
    "num_experts_per_tok": 2,
    "kv_lora_rank": 48,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 12,
    "rotary_dim": 4,
    "pad_token_id": 0,
}
SWITCHES = (
    *("tie_word_embeddings", "attention_bias", "mlp_bias", "qkv_bias", "use_sliding_window"),
    *("use_qk_norm", "qk_layernorm", "lm_head_bias", "use_bias", "enable_bias", "bias"),
    *("do_layer_norm_before", "layer_norm_elementwise_affine", "multi_query"),
)
OPTIONS = dict.fromkeys(SWITCHES, (True, False)) | {
    "num_key_value_heads": (4, 16),
    "head_dim": (16, 32),
    "sliding_window": (20, 33),
    "attention_chunk_size": (20,),
    "max_window_layers": (2, 5),
    "decoder_sparse_step": (1, 2),
    "mlp_only_layers": ([], [1, 3]),
    "interleave_moe_layer_step": (1, 2),
    "first_k_dense_replace": (0, 2),
    "n_shared_experts": (1, 3),
    "q_lora_rank": (None, 56),
    "n_inner": (72,),
    "ffn_hidden_size": (72,),
    "word_embed_proj_dim": (64,),
}
FALCON_LAYOUTS = (
    {},
    {"parallel_attn": False},
    {"new_decoder_architecture": True, "num_kv_heads": 8},
    {"new_decoder_architecture": True, "num_kv_heads": 8, "num_ln_in_parallel_attn": 1},
)
# Wrappers round a text model, and families that only their publisher's own code can build.
NOT_BUILT = {"gemma3", "llama4", "chatglm", "kimi_k2", "refinedweb", "refinedwebmodel"}


def random_config(model_type: str, rng: random.Random) -> dict:
    defaults = AutoConfig.for_model(model_type)
    values = {key: value for key, value in SIZES.items() if hasattr(defaults, key)}
    for key, choices in OPTIONS.items():
        if key in type(defaults).__dataclass_fields__ and rng.random() < 0.6:
            values[key] = rng.choice(choices)
    if model_type == "falcon":
        values |= rng.choice(FALCON_LAYOUTS)
    if model_type.startswith("deepseek"):
        values["num_key_value_heads"] = values["num_attention_heads"]
        values.pop("head_dim", None)
        values.pop("mlp_bias", None)  # kvloom refuses it.
    if model_type == "ministral":  # Its class has no default that works.
        values.setdefault("head_dim", 8)
    return values


def differences(model_type: str, values: dict) -> list[str]:
    shape = shape_of(values | {"model_type": model_type}, model_type, model_type)
    config = AutoConfig.for_model(model_type, **values)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    cache = DynamicCache(config=config).layers
    pairs = {
        "parameters": (shape.parameters, sum(p.numel() for p in model.parameters())),
        "windows": (
            [layer.window for layer in shape.stack],
            [getattr(layer, "sliding_window", None) for layer in cache],
        ),
    }
    for name, module in model.named_modules():
        if name.endswith("k_proj"):
            pairs["key width"] = (shape.kv_heads * shape.head_dim, module.out_features)
    return [
        f"{name}: {ours} != {theirs}" for name, (ours, theirs) in pairs.items() if ours != theirs
    ]


def main() -> int:
    transformers.logging.set_verbosity_error()
    rng, failed = random.Random(1), 0
    model_types = sorted(set(FAMILIES) - NOT_BUILT)
    for model_type in model_types:
        for _ in range(TRIALS):
            values = random_config(model_type, rng)
            if found := differences(model_type, values):
                failed += 1
                options = {key: value for key, value in values.items() if key not in SIZES}
                print(model_type, found, options)
    print(
        f"{len(model_types)} families, {TRIALS} configs each: {failed} differ from "
        f"transformers {transformers.__version__}"
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
