"""A Llama-like decoder, as the compiler and the packer need to know it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kvloom.model.matrix.storage import Weights, quantise
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import MODEL_SHAPE
from kvloom.spec.weights import WEIGHT_SHAPE, layer_matrices

Rows = NDArray[np.int64]

_IN_GROUPS = {"layers": "model_layers", "kv_heads": "model_kv_heads"}


@dataclass(frozen=True)
class Decoder:
    """Each layer is RMSNorm, attention with RoPE, RMSNorm, and an MLP gated by SiLU.

    Attributes:
        windows: For each layer, the tokens that it attends to, or None for all.
        biased: Those of ``matrices`` that have a bias.
        head_norms: Each head of ``q`` and of ``k`` has an RMSNorm.
        frequencies: RoPE's angle for each position, in each pair of a head's elements.
        rope_gain: What RoPE's sines and cosines are multiplied by.
        stop_tokens: Those that end a text.
        trained_context: The longest text that it was made for, or 0 if that is unknown.
    """

    name: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int
    vocabulary: int
    windows: tuple[int | None, ...]
    biased: frozenset[str]
    head_norms: bool
    epsilon: float
    frequencies: tuple[float, ...]
    rope_gain: float = 1.0
    stop_tokens: tuple[int, ...] = ()
    trained_context: int = 0

    def sizes(self, head_groups: int = 1) -> dict[str, int]:
        """The least of each of a core's maxima. Its ``kv_heads`` must divide its ``heads``."""
        sizes = {name: getattr(self, name) for name in (*MODEL_SHAPE, *WEIGHT_SHAPE)}
        enough = range(-(-self.kv_heads // head_groups), self.kv_heads + 1)
        kv_heads = next(count for count in enough if self.heads % count == 0)
        return sizes | {"layers": self.layers * head_groups, "kv_heads": kv_heads}

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """The rows and columns of each of a layer's."""
        q, kv = self.heads * self.head_dim, self.kv_heads * self.head_dim
        return layer_matrices(self.hidden, q, kv, self.mlp)

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The name and shape of each. One in a layer is called ``LAYER.NAME``."""
        yield from dict.fromkeys(("embedding", "head"), (self.vocabulary, self.hidden)).items()
        yield "final_norm", (self.hidden,)
        parts: dict[str, tuple[int, ...]] = {**self.matrices}
        parts |= {f"{name}_bias": parts[name][:1] for name in sorted(self.biased)}
        parts |= dict.fromkeys(("attention_norm", "mlp_norm"), (self.hidden,))
        parts |= dict.fromkeys(("q_norm", "k_norm") * self.head_norms, (self.head_dim,))
        for layer in range(self.layers):
            yield from ((f"{layer}.{name}", shape) for name, shape in parts.items())

    def angles(self, positions: Rows) -> NDArray[np.float64]:
        return np.outer(positions, self.frequencies)

    def require_room(self, core: AcceleratorParams) -> None:
        for name, size in self.sizes().items():
            if size > (most := getattr(core, _IN_GROUPS.get(name, name))):
                raise InputError(
                    f"{self.name} has {name} = {size:,}, and the core was made for {most:,}; "
                    f"raise {name}, or leave it out"
                )
        if self.head_dim % core.flit_operands:
            raise InputError(
                f"{self.name} has heads of {self.head_dim}, which must be whole flits of "
                f"{core.flit_operands} numbers; lower payload_bits"
            )


class Checkpoint(ABC):
    """A decoder's tensors, by the names of ``Decoder.tensors``, read some rows at a time.

    RoPE pairs each element in the first half of a head with its counterpart in the second.
    """

    decoder: Decoder

    @abstractmethod
    def read(self, name: str, rows: Rows) -> NDArray[np.float32] | Weights:
        """Rows that lie close together: as numbers, or else in the file's own integer format."""

    def values(self, name: str, rows: Rows) -> NDArray[np.float32]:
        found = self.read(name, rows)
        return found.values if isinstance(found, Weights) else found

    def stored(self, name: str, rows: Rows, weights: str) -> Weights:
        """In the format ``weights``. Integers that it can hold are not rounded again."""
        found = self.read(name, rows)
        if not isinstance(found, Weights):
            return quantise(weights, found)
        is_held = weights in (found.name, "q8_0")
        return found._replace(name=weights) if is_held else quantise(weights, found.values)

    def on_core(self, name: str, shape: tuple[int, ...], weights: str) -> NDArray[np.float32]:
        """A whole tensor, with the values that it has in a core of that format."""
        rows = np.arange(shape[0])
        if len(shape) == 1:
            return self.values(name, rows)
        fmt = table_format(weights) if name == "embedding" else weights
        return self.stored(name, rows, fmt).values[:, : shape[1]]


def table_format(weights: str) -> str:
    """That of the embedding table."""
    return "bf16" if weights == "bf16" else "fp16"


def paired(rows: Rows, head_dim: int) -> Rows:
    """A checkpoint's rows for these of the core, which keeps RoPE's pairs side by side."""
    head, place = np.divmod(rows, head_dim)
    return head * head_dim + place // 2 + place % 2 * (head_dim // 2)
