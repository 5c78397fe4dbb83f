"""What the readers of safetensors and of GGUF share: finding each tensor, and checking it."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kvloom.model.engine.decoder import Checkpoint, Decoder
from kvloom.spec.errors import InputError
from kvloom.spec.files.text import quote

FORMATS = {"Q4_0": "q4_0", "Q8_0": "q8_0", "F16": "fp16", "F32": "fp16", "BF16": "bf16"}
"""For each type that can be read, the core's format for it. Later ones win in a mixed file."""


class Entry(NamedTuple):
    """A tensor in a file. ``offset`` is known only in GGUF."""

    key: str
    path: Path
    kind: str
    shape: tuple[int, ...]
    offset: int = 0


class StoredCheckpoint(Checkpoint):
    """``config`` is the model in the words of a ``config.json``."""

    remedy = "give the model's unquantised checkpoint"

    def __init__(
        self, decoder: Decoder, config: Mapping[str, Any], found: Mapping[str, Entry], source: Path
    ) -> None:
        self.decoder, self.config, self.entries = decoder, config, dict[str, Entry]()
        for entry in found.values():
            if entry.kind not in FORMATS:
                raise InputError(
                    f"{entry.path}: the tensor {quote(entry.key)} has the type {entry.kind}, and "
                    f"the core reads {', '.join(FORMATS)}; {self.remedy}"
                )
        for name, shape in decoder.tensors():
            if (entry := found.get(self.key(name))) is None:
                raise InputError(f"{source} lacks the tensor {self.key(name)}; give a whole model")
            if entry.shape != shape:
                raise InputError(
                    f"{entry.path}: the tensor {entry.key} has the shape {list(entry.shape)}, and "
                    f"the model's sizes give {list(shape)}"
                )
            self.entries[name] = entry
        if unused := found.keys() - {entry.key for entry in self.entries.values()}:
            raise InputError(
                f"{source} has the tensor {quote(min(unused))}, for which the core has no use; "
                "it would not run this model as it was trained"
            )

    @abstractmethod
    def key(self, name: str) -> str:
        """What the file calls one of ``Decoder.tensors``."""

    @property
    def own_format(self) -> str:
        """The narrowest format that holds the matrices as they are, unless those are FP32."""
        entries = (entry for name, entry in self.entries.items() if name != "embedding")
        kinds = {entry.kind for entry in entries if len(entry.shape) == 2}
        return FORMATS[max(kinds, key=[*FORMATS].index)]


def split_name(name: str) -> tuple[str, str, str]:
    """A tensor's layer, or nothing; its part of the model; and ``weight`` or ``bias``."""
    layer, _, part = name.rpartition(".")
    return layer, part.removesuffix("_bias"), "bias" if part.endswith("_bias") else "weight"
