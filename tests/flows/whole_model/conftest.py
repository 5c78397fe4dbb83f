"""Seeded tiny models of each family, saved as Transformers and as llama.cpp save them."""

import json
import os
import zlib

import gguf
import ml_dtypes
import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from kvloom.flows.generate import generate

COMMON = {
    "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 16, "vocab_size": 270, "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5, "rope_theta": 100.0, "eos_token_id": 269, "bos_token_id": 269,
}  # fmt: skip
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 16}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_scaling": LLAMA3 | ORIGINAL},
    "mistral": {"sliding_window": 3, "rope_scaling": {"type": "linear", "factor": 2.0}},
    "qwen2": {
        "tie_word_embeddings": True,
        "rope_scaling": {"type": "yarn", "factor": 4.0} | ORIGINAL,
    },
    "qwen3": {"head_dim": 32, "num_attention_heads": 3, "num_key_value_heads": 3},
    "smollm2": {"model_type": "llama", "tie_word_embeddings": True, "num_key_value_heads": 1},
}
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("o", "n"), ("c", "e"), ("Ġ", "a"), ("1", "2")]
WORDS = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
WORDS += [f"<spare{n}>" for n in range(COMMON["vocab_size"] - len(WORDS))]
CORE = {
    "mesh": "2x1", "payload_bits": 128, "memory_bits": 128, "lanes": 8, "contexts": 2, "seats": 2,
    "batch": 2, "weights": "q8_0", "layers": 4, "hidden": 64, "mlp": 96, "heads": 4, "kv_heads": 2,
    "head_dim": 32, "vocabulary": 300, "context": 32, "block_tokens": 8, "memory_latency": 6,
    "head_groups": 2,
}  # fmt: skip


class Tiny:
    """Its numbers are exact in BF16 and in FP16, so every kind of file holds the same model."""

    def __init__(self, family, **changes):
        self.family = family
        self.config = c = COMMON | {"model_type": family} | FAMILIES[family] | changes
        hidden, mlp, dim = c["hidden_size"], c["intermediate_size"], c["head_dim"]
        q, kv = c["num_attention_heads"] * dim, c["num_key_value_heads"] * dim
        layer = {
            f"self_attn.{n}_proj": (rows, hidden)
            for n, rows in zip("qkv", (q, kv, kv), strict=True)
        }
        layer |= {"self_attn.o_proj": (hidden, q), "mlp.down_proj": (hidden, mlp)}
        layer |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (mlp, hidden))
        biased = {"llama": list(layer), "qwen2": list(layer)[:3]}.get(family, [])
        layer |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (hidden,))
        layer |= {f"self_attn.{n}_norm": (dim,) for n in "qk" * (family == "qwen3")}
        shapes = {
            "model.embed_tokens.weight": (c["vocab_size"], hidden),
            "model.norm.weight": (hidden,),
        }
        if not c.get("tie_word_embeddings"):
            shapes["lm_head.weight"] = c["vocab_size"], hidden
        for n in range(c["num_hidden_layers"]):
            shapes |= {f"model.layers.{n}.{name}.weight": shape for name, shape in layer.items()}
            shapes |= {f"model.layers.{n}.{name}.bias": layer[name][:1] for name in biased}
        self.tensors = {name: self._draw(name, shape) for name, shape in shapes.items()}

    def _draw(self, name, shape):
        rng = np.random.default_rng(zlib.crc32(f"{self.family} {name}".encode()))
        return (rng.integers(-32, 33, shape) / 128 + ("norm" in name)).astype(np.float32)

    def save(self, folder, dtype=ml_dtypes.bfloat16, shards=1):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
        files = files if shards > 1 else ["model.safetensors"]
        homes = {name: files[n % shards] for n, name in enumerate(self.tensors)}
        for file in files:
            own = {k: v.astype(dtype) for k, v in self.tensors.items() if homes[k] == file}
            save_file(own, folder / file, {"format": "pt"})
        if shards > 1:
            index = {"metadata": {}, "weight_map": homes}
            (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        tokenizer = Tokenizer(models.BPE({word: n for n, word in enumerate(WORDS)}, MERGES))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(WORDS[-1:])
        tokenizer.save(str(folder / "tokenizer.json"))
        return str(folder)

    def save_gguf(self, path, kind="F16", kinds=(), **options):
        """``kinds`` gives some tensors another type."""
        c, dim = self.config, self.config["head_dim"]
        architecture = self.family if "qwen" in self.family else "llama"
        writer = gguf.GGUFWriter(path, architecture, **options)
        self._describe(writer)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 99)
        for key, values in self.tensors.items():
            if architecture == "llama" and ("q_proj" in key or "k_proj" in key):
                halves = values.reshape(-1, 2, dim // 2, *values.shape[1:])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            name = names.get_name(key, (".weight", ".bias"))
            is_table = name == "token_embd.weight" and not c.get("tie_word_embeddings")
            own = dict(kinds).get(name, "F32" if values.ndim == 1 or is_table else kind)
            own = gguf.GGMLQuantizationType[own]
            writer.add_tensor(name, gguf.quantize(values, own), raw_dtype=own)
        if (scaling := c.get("rope_scaling", {})).get("rope_type") == "llama3":
            waves = 2 * np.pi * c["rope_theta"] ** (np.arange(0, dim, 2) / dim)
            smooth = ((scaling["original_max_position_embeddings"] / waves - 1) / 3).clip(0, 1)
            divisors = 1 / ((1 - smooth) / scaling["factor"] + smooth)
            writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return str(writer.format_shard_names(path)[0])

    def _describe(self, writer):
        c = self.config
        writer.add_block_count(c["num_hidden_layers"])
        writer.add_context_length(c["max_position_embeddings"])
        writer.add_embedding_length(c["hidden_size"])
        writer.add_feed_forward_length(c["intermediate_size"])
        writer.add_head_count(c["num_attention_heads"])
        writer.add_head_count_kv(c["num_key_value_heads"])
        writer.add_key_length(c["head_dim"])
        writer.add_value_length(c["head_dim"])
        writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
        writer.add_rope_freq_base(c["rope_theta"])
        if "sliding_window" in c:
            writer.add_sliding_window(c["sliding_window"])
        if kind := (scaling := c.get("rope_scaling", {})).get("type"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
            writer.add_rope_scaling_factor(scaling["factor"])
            writer.add_rope_scaling_orig_ctx_len(scaling.get("original_max_position_embeddings", 0))
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(WORDS)
        writer.add_token_merges([" ".join(pair) for pair in MERGES])
        writer.add_token_types(
            [gguf.TokenType.NORMAL] * (len(WORDS) - 1) + [gguf.TokenType.CONTROL]
        )
        writer.add_eos_token_id(c["eos_token_id"])


@pytest.fixture(scope="session")
def tiny():
    return Tiny


@pytest.fixture(params=FAMILIES)
def model(request):
    return Tiny(request.param)


@pytest.fixture(scope="session")
def core(tmp_path_factory):
    """One generated core, which is large enough for all of them. The workers share it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "whole_model"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            generate("meshkv", CORE, out=folder)
    return folder
