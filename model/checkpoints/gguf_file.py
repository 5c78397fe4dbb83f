"""A checkpoint in GGUF, as llama.cpp writes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from kvloom.model.checkpoints.families import decoder_of, require_family
from kvloom.model.checkpoints.stored import FORMATS, Entry, StoredCheckpoint, split_name
from kvloom.model.engine.decoder import Decoder, Rows, paired
from kvloom.model.llm.gguf_header import Header
from kvloom.model.llm.gguf_shape import as_config
from kvloom.model.llm.settings import Settings
from kvloom.model.matrix.storage import Weights, from_blocks
from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import note_input

_PARTS = {
    **{"embedding": "token_embd", "final_norm": "output_norm", "head": "output"},
    **{"attention_norm": "attn_norm", "mlp_norm": "ffn_norm", "o": "attn_output"},
    **{name: f"attn_{name}" for name in (*"qkv", "q_norm", "k_norm")},
    **{name: f"ffn_{name}" for name in ("gate", "up", "down")},
}
_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_TYPE_NAMES = {kind.value: kind.name for kind in GGMLQuantizationType}
_DIVISORS = "rope_freqs.weight"
"""Llama 3's scaling, as what each frequency is divided by."""


def gguf_decoder(header: Header, path: Path, name: str) -> tuple[Decoder, dict[str, Any]]:
    """Also returns the model in the words of a ``config.json``."""
    architecture = str(header.metadata.get("general.architecture"))
    require_family(architecture, str(path))
    own = {key.removeprefix(f"{architecture}."): value for key, value in header.metadata.items()}
    config = as_config(header, str(path))
    kind = own.get("rope.scaling.type", "linear")
    factor = own.get("rope.scaling.factor") or own.get("rope.scale_linear") or 1
    config["rope_scaling"] = {
        "rope_type": "default" if kind == "none" or factor == 1 else kind,
        "factor": factor,
        "rope_theta": own.get("rope.freq_base", 10_000),
        "partial_rotary_factor": (own.get("rope.dimension_count") or config["head_dim"])
        / config["head_dim"],
    }
    for old, new in (
        ("original_context_length", "original_max_position_embeddings"),
        ("yarn_beta_fast", "beta_fast"),
        ("yarn_beta_slow", "beta_slow"),
        ("yarn_attn_factor", "attention_factor"),
    ):
        if value := own.get(f"rope.scaling.{old}"):
            config["rope_scaling"][new] = value
    config["rms_norm_eps"] = own.get("attention.layer_norm_rms_epsilon")
    config["mlp_bias"] = "blk.0.ffn_up.bias" in header.tensors
    stops = (own.get(f"tokenizer.ggml.{which}_token_id") for which in ("eos", "eot", "eom"))
    config["eos_token_id"] = [token for token in stops if token is not None]
    return decoder_of(Settings(config, str(path)), name), config


class GgufCheckpoint(StoredCheckpoint):
    remedy = "make a Q8_0 file, or a Q4_0 one with `llama-quantize --pure`"

    def __init__(self, header: Header, path: Path, name: str) -> None:
        decoder, config = gguf_decoder(header, path, name)
        self.is_tied = config.get("tie_word_embeddings")
        self.has_pairs = header.metadata["general.architecture"] == "llama"
        found = {
            key: Entry(key, t.path, _TYPE_NAMES.get(t.kind, str(t.kind)), t.shape, t.offset)
            for key, t in header.tensors.items()
        }
        for file in {entry.path for entry in found.values()}:
            note_input(file)
        divisors = found.get(_DIVISORS)
        if divisors and (divisors.kind, divisors.shape) == ("F32", (decoder.head_dim // 2,)):
            values = _read(found.pop(_DIVISORS), np.arange(decoder.head_dim // 2))
            slowed = np.divide(decoder.frequencies, np.asarray(values))
            decoder = replace(decoder, frequencies=tuple(slowed.tolist()))
        super().__init__(decoder, config, found, path)
        for entry in self.entries.values():
            is_blocks = entry.kind not in _FLOATS
            if is_blocks and (len(entry.shape) == 1 or entry.shape[1] % _block(entry)[0]):
                raise InputError(f"{path}: the rows of {entry.key} are not whole blocks")
            _read(entry, np.array(entry.shape[:1]) - 1)

    def key(self, name: str) -> str:
        layer, part, kind = split_name("embedding" if self.is_tied and name == "head" else name)
        return f"blk.{layer}." * bool(layer) + f"{_PARTS[part]}.{kind}"

    def read(self, name: str, rows: Rows) -> NDArray[np.float32] | Weights:
        """For Llama, llama.cpp has put RoPE's pairs side by side."""
        if self.has_pairs and split_name(name)[1] in ("q", "k"):
            everything = np.arange(self.entries[name].shape[0])
            rows = np.argsort(paired(everything, self.decoder.head_dim))[rows]
        return _read(self.entries[name], rows)


def _block(entry: Entry) -> tuple[int, int]:
    """Its weights and its bytes."""
    return GGML_QUANT_SIZES[GGMLQuantizationType[entry.kind]]


def _read(entry: Entry, rows: Rows) -> NDArray[np.float32] | Weights:
    (weights, size), first = _block(entry), int(rows.min())
    pitch = size * (entry.shape[1] // weights if len(entry.shape) > 1 else 1)
    count, start = (int(rows.max()) + 1 - first) * pitch, entry.offset + first * pitch
    if start + count > entry.path.stat().st_size:
        raise InputError(f"{entry.path} ends within the tensor {entry.key}; download it again")
    data = np.fromfile(entry.path, np.uint8, count, offset=start).reshape(-1, pitch)[rows - first]
    if entry.kind not in _FLOATS:
        return from_blocks(FORMATS[entry.kind], data)
    return data.view(_FLOATS[entry.kind]).astype(np.float32).reshape(len(rows), *entry.shape[1:])
