"""The shape of a decoder-only transformer, and the sizes that follow from it."""

import math
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from kvloom.spec.params import Count, Params, param

MAX_LAYERS = 4096
MAX_WIDTH = 1 << 24
MAX_CONTEXT = 1 << 32
KV_VALUE_BYTES = 2

Role = Literal["attention", "mlp", "router", "expert", "shared_expert", "head"]
Bias = Literal["qkv", "output", "mlp", "router", "head"]
Width = Annotated[Count, Field(le=MAX_WIDTH)]
Tokens = Annotated[Count, Field(ge=0, le=MAX_CONTEXT)]


class Matrix(NamedTuple):
    """A weight matrix that turns ``cols`` inputs into ``rows`` outputs.

    A layer holds ``copies`` of it, and one token goes through ``active`` of them.
    """

    name: str
    role: Role
    rows: int
    cols: int
    bits: float
    copies: int = 1
    active: int = 1
    biases: int = 0

    @property
    def parameters(self) -> int:
        return (self.rows * self.cols + self.biases) * self.copies

    @property
    def active_parameters(self) -> int:
        return (self.rows * self.cols + self.biases) * self.active

    @property
    def bytes_each(self) -> int:
        """The stored size of one copy, quantisation scales included."""
        return math.ceil(self.rows * self.cols * self.bits / 8) + 2 * self.biases


class Layer(NamedTuple):
    """One decoder layer. ``window`` is the most tokens that it keeps, or None for all."""

    matrices: tuple[Matrix, ...]
    window: int | None
    vector_parameters: int

    @property
    def parameters(self) -> int:
        return sum(m.parameters for m in self.matrices) + self.vector_parameters

    @property
    def active_parameters(self) -> int:
        return sum(m.active_parameters for m in self.matrices) + self.vector_parameters

    @property
    def weight_bytes(self) -> int:
        return sum(m.bytes_each * m.copies for m in self.matrices) + 2 * self.vector_parameters

    def kept(self, context: int) -> int:
        """How many of ``context`` tokens this layer keeps and attends to."""
        return context if self.window is None else min(context, self.window)


class ModelShape(Params):
    """A model's sizes. The fields are also the keys of a shape stated by hand in TOML."""

    name: str = param("model", "What reports call it")
    layers: Count = param(..., "Decoder layers", ge=1, le=MAX_LAYERS)
    hidden: Width = param(..., "Width of the residual stream", ge=1)
    heads: Width = param(..., "Query heads", ge=1)
    kv_heads: Width = param(..., "Key and value heads", ge=1)
    head_dim: Width = param(..., "Width of one query or key head", ge=1)
    mlp: Width = param(..., "Inner width of a dense layer's MLP", ge=0)
    gated: bool = param(..., "Whether an MLP has a gate matrix beside its up matrix")
    vocabulary: Width = param(..., "Rows of the embedding table", ge=1)
    tied: bool = param(False, "Whether the output head is the embedding table")
    trained_context: Tokens = param(0, "Longest context it supports; 0 if unknown", unit="tokens")
    windows: tuple[Tokens, ...] = param(
        (0,), "Tokens that each layer keeps, 0 for all; a short list repeats", min_length=1
    )

    latent_rank: Width = param(0, "MLA: width of the cached latent; 0 without MLA", ge=0)
    query_rank: Width = param(0, "MLA: width of the query's bottleneck; 0 for none", ge=0)
    rope_dim: Width = param(0, "MLA: the rotary part of head_dim, cached once a token", ge=0)
    value_dim: Width = param(0, "MLA: width of one value head; 0 for head_dim", ge=0)

    experts: Width = param(0, "Routed experts in a layer; 0 for a dense model", ge=0)
    active_experts: Width = param(0, "Experts that a token is routed to", ge=0)
    expert_mlp: Width = param(0, "Inner width of one routed expert", ge=0)
    shared_mlp: Width = param(0, "Inner width of all shared experts together", ge=0)
    dense_layers: tuple[int, ...] = param((), "Layers, from 0, with a dense MLP and no experts")

    biases: tuple[Bias, ...] = param((), "The matrices that have biases")
    layer_vectors: Count = param(0, "Norm weights and the like, per layer", ge=0, le=1 << 40)
    sparse_vectors: Count = param(0, "More of them in a layer with experts", ge=0, le=1 << 40)
    other_parameters: Count = param(0, "Final norm, position table ...", ge=0, le=1 << 40)
    embedding_dim: Width = param(0, "Width of the embedding table; 0 for hidden", ge=0)

    quantised: tuple[Role, ...] = param((), "The matrices stored at quantised_bits, not 16 bits")
    quantised_bits: float = param(16.0, "Bits per weight, with scales", ge=1, le=32)
    notes: tuple[str, ...] = param((), "What a user should know about how it was read")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads do not share {self.kv_heads} KV heads evenly")
        if len(self.windows) > self.layers:
            raise ValueError(f"{len(self.windows)} windows are given for {self.layers} layers")
        if self.experts and not (1 <= self.active_experts <= self.experts and self.expert_mlp):
            raise ValueError(f"experts need expert_mlp, and active_experts in 1..{self.experts}")
        if not self.experts and (self.active_experts or self.expert_mlp or self.shared_mlp):
            raise ValueError("active_experts, expert_mlp and shared_mlp need experts")
        if not self.mlp and (self.dense_layers or not self.experts):
            raise ValueError("mlp must be at least 1, since some layers have no experts")
        if any(not 0 <= index < self.layers for index in self.dense_layers):
            raise ValueError(f"dense_layers must lie in 0..{self.layers - 1}")
        if self.mla and self.rope_dim >= self.head_dim:
            raise ValueError("head_dim includes rope_dim, so it must be the larger")
        if not self.mla and (self.query_rank or self.rope_dim or self.value_dim):
            raise ValueError("query_rank, rope_dim and value_dim need latent_rank")
        return self

    @property
    def mla(self) -> bool:
        """Whether every head reads one compressed latent per token, as in DeepSeek V2 and V3."""
        return self.latent_rank > 0

    @property
    def group(self) -> int:
        """Query heads that read each cached head."""
        return self.heads // self.cached_heads

    @property
    def cached_heads(self) -> int:
        """Separate streams in a layer's cache: the KV heads, or the one latent under MLA."""
        return 1 if self.mla else self.kv_heads

    @property
    def kv_bytes_per_token_layer(self) -> int:
        values = self.latent_rank + self.rope_dim if self.mla else 2 * self.kv_heads * self.head_dim
        return values * KV_VALUE_BYTES

    @property
    def kv_bytes_per_token(self) -> int:
        """At 16 bits. A window caps the tokens that a layer keeps, not the size of each."""
        return self.layers * self.kv_bytes_per_token_layer

    def kv_bytes(self, context: int) -> int:
        """The cache of one request of ``context`` tokens, with each layer's window applied."""
        kept = sum(count * layer.kept(context) for layer, count in self.layer_kinds)
        return kept * self.kv_bytes_per_token_layer

    @cached_property
    def stack(self) -> tuple[Layer, ...]:
        """Every layer, in order."""
        dense = Layer(self._attention() + self._mlp("mlp", self.mlp), None, self.layer_vectors)
        vectors = self.layer_vectors + self.sparse_vectors
        sparse = Layer(self._attention() + self._experts(), None, vectors)
        return tuple(
            (sparse if self.experts and index not in self.dense_layers else dense)._replace(
                window=self.windows[index % len(self.windows)] or None
            )
            for index in range(self.layers)
        )

    @cached_property
    def layer_kinds(self) -> tuple[tuple[Layer, int], ...]:
        """Each distinct layer, and how many of it there are."""
        return tuple((layer, self.stack.count(layer)) for layer in dict.fromkeys(self.stack))

    @property
    def head(self) -> Matrix:
        """The output projection, which every decoded token goes through, tied or not."""
        width = self.embedding_dim or self.hidden
        return self._matrix("head", "head", self.vocabulary, width, "head")

    @property
    def embedding_parameters(self) -> int:
        """All that is outside the layers: embeddings, an untied head and the final norm."""
        table = self.head.rows * self.head.cols
        return table * (1 if self.tied else 2) + self.head.biases + self.other_parameters

    @property
    def embedding_bytes(self) -> int:
        untied = 0 if self.tied else self.head.bytes_each - 2 * self.head.parameters
        return 2 * self.embedding_parameters + untied

    @cached_property
    def parameters(self) -> int:
        return self.embedding_parameters + sum(layer.parameters for layer in self.stack)

    @cached_property
    def active_parameters(self) -> int:
        """``parameters`` without the experts that a token is not routed to."""
        return self.embedding_parameters + sum(layer.active_parameters for layer in self.stack)

    @cached_property
    def weight_bytes(self) -> int:
        """As stored for serving: quantised matrices at their size, and the rest at 16 bits."""
        return self.embedding_bytes + sum(layer.weight_bytes for layer in self.stack)

    def context_notes(self, length: int) -> list[str]:
        """A note if ``length`` tokens are more than the model was trained for."""
        if not 0 < self.trained_context < length:
            return []
        return [f"{length:,} tokens is beyond {self.name}'s context of {self.trained_context:,}"]

    def _matrix(self, name: str, role: Role, rows: int, cols: int, bias: Bias | None) -> Matrix:
        bits = self.quantised_bits if role in self.quantised else 16.0
        return Matrix(name, role, rows, cols, bits, biases=rows if bias in self.biases else 0)

    def _attention(self) -> tuple[Matrix, ...]:
        queries = self.heads * self.head_dim
        values = self.heads * (self.value_dim or self.head_dim)
        sizes: list[tuple[str, int, int, Bias | None]]
        if not self.mla:
            sizes = [("qkv", queries + 2 * self.kv_heads * self.head_dim, self.hidden, "qkv")]
        else:
            sizes = [("q_down", self.query_rank, self.hidden, "qkv")] if self.query_rank else []
            sizes += [
                ("q", queries, self.query_rank or self.hidden, None),
                ("kv_down", self.latent_rank + self.rope_dim, self.hidden, "qkv"),
                ("kv_up", queries - self.heads * self.rope_dim + values, self.latent_rank, None),
            ]
        sizes.append(("output", self.hidden, values, "output"))
        return tuple(
            self._matrix(name, "attention", rows, cols, bias) for name, rows, cols, bias in sizes
        )

    def _mlp(self, role: Role, width: int) -> tuple[Matrix, ...]:
        """The up matrix, with the gate stacked on it, and the down matrix."""
        return (
            self._matrix(f"{role}_up", role, width * (1 + self.gated), self.hidden, "mlp"),
            self._matrix(f"{role}_down", role, self.hidden, width, "mlp"),
        )

    def _experts(self) -> tuple[Matrix, ...]:
        router = self._matrix("router", "router", self.experts, self.hidden, "router")
        routed = (
            matrix._replace(copies=self.experts, active=self.active_experts)
            for matrix in self._mlp("expert", self.expert_mlp)
        )
        shared = self._mlp("shared_expert", self.shared_mlp) if self.shared_mlp else ()
        return (router, *routed, *shared)
