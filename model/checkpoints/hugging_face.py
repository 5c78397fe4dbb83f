"""A Hugging Face checkpoint: ``config.json``, and safetensors in one file or in shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It gives NumPy the type bfloat16.)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from kvloom.model.checkpoints.families import decoder_of, stop_tokens
from kvloom.model.checkpoints.stored import Entry, StoredCheckpoint, split_name
from kvloom.model.engine.decoder import Rows
from kvloom.model.llm.files import read_object
from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import note_input

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
_PARTS = {
    **{"embedding": "model.embed_tokens", "final_norm": "model.norm", "head": "lm_head"},
    **{"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"},
    **{name: f"self_attn.{name}_proj" for name in "qkvo"},
    **{name: f"self_attn.{name}" for name in ("q_norm", "k_norm")},
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}


def hugging_face_key(name: str) -> str:
    layer, part, kind = split_name(name)
    return f"model.layers.{layer}." * bool(layer) + f"{_PARTS[part]}.{kind}"


def weight_files(folder: Path) -> list[Path]:
    if (folder / WHOLE).exists() or not (folder / INDEX).exists():
        return [folder / WHOLE]
    shards = read_object(folder / INDEX, "index of shards").table("weight_map").values()
    return [folder / name for name in sorted({Path(str(shard)).name for shard in shards})]


class HuggingFaceCheckpoint(StoredCheckpoint):
    def __init__(self, config_file: Path, name: str) -> None:
        config, folder = read_object(config_file, "model config"), config_file.parent
        decoder, self.is_tied = decoder_of(config, name), config.flag("tie_word_embeddings")
        if (path := folder / "generation_config.json").exists():
            stops = {*decoder.stop_tokens, *stop_tokens(read_object(path, "generation config"))}
            decoder = replace(decoder, stop_tokens=tuple(sorted(stops)))
        spare = ("rotary_emb.inv_freq", *["lm_head.weight"] * self.is_tied)
        entries = (entry for path in weight_files(folder) for entry in _entries(path))
        found = {entry.key: entry for entry in entries if not entry.key.endswith(spare)}
        super().__init__(decoder, config.written, found, folder)

    def key(self, name: str) -> str:
        return hugging_face_key("embedding" if self.is_tied and name == "head" else name)

    def read(self, name: str, rows: Rows) -> NDArray[np.float32]:
        entry, first = self.entries[name], int(rows.min())
        with _opened(entry.path) as file:  # Each time, so that what was read does not stay mapped.
            span = file.get_slice(entry.key)[first : int(rows.max()) + 1]
        return span[rows - first].astype(np.float32)


def _entries(path: Path) -> list[Entry]:
    note_input(path)
    with _opened(path) as file:
        parts = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        return [Entry(k, path, part.get_dtype(), (*part.get_shape(),)) for k, part in parts.items()]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except OSError:
        raise InputError(f"cannot read {path}; is the download complete?") from None
    except SafetensorError as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}); download it again, and if it came "
            "from git, run `git lfs pull`"
        ) from None
