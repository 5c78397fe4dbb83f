"""Attention over a batch, with KV heads spread across dies, and the link that feeds them."""

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.die.profile import Die
from kvloom.model.die.work import ACTIVATION_BYTES, Heads
from kvloom.model.llm.shape import KV_VALUE_BYTES, ModelShape
from kvloom.model.papi.occupancy import wave_occupancy
from kvloom.model.papi.ranges import RangeWatch
from kvloom.model.papi.system import System


class AttentionCost(NamedTuple):
    """``link_s`` is the part of the transfers that the kernel does not hide."""

    time_s: float
    energy_j: float
    link_s: float
    link_j: float


class Attention:
    """A stream is one request's KV head, or a slice of a long one. Dies get equal numbers of them.

    A layer takes the longer of two times: the streams of one die at their mean length, and the
    longest request's streams alone.
    """

    def __init__(
        self, system: System, model: ModelShape, slice_tokens: int, watch: RangeWatch
    ) -> None:
        self._system, self._model, self._watch = system, model, watch
        self._remote = system.attention is not None
        self._die = system.attention or system.dies["gpu"]
        self._dies = system.gpus * (system.attention_stacks if self._remote else 1)
        self._cores = 0 if self._remote else system.gpu_cores
        self._slice = slice_tokens if self._remote else 0
        self._layers = Counter[int | None]()
        for layer, count in model.layer_kinds:
            self._layers[layer.window] += count
        self._kv_heads = model.cached_heads
        self._stream = _one_stream(Heads.of(model, absorbed=True), self._die)
        self._kernel = functools.lru_cache(maxsize=1 << 16)(self._run_kernel)

    def decode(self, contexts: NDArray[np.int64], speculation: int) -> AttentionCost:
        """One step in every layer. A request's first query sees ``contexts`` tokens."""
        time_s = energy_j = link_s = link_j = 0.0
        for window, layers in self._layers.items():
            kept = contexts if window is None else np.minimum(contexts, window)
            longest, slices = int(kept.max()), len(kept)
            if 0 < self._slice < longest:
                longest, slices = self._slice, int((-(-kept // self._slice)).sum())
            streams = slices * self._kv_heads
            share = -(-streams // self._dies)
            kernel_s, kernel_j = self._kernel(round(int(kept.sum()) / slices), share, speculation)
            alone_s, _ = self._kernel(longest, -(-self._kv_heads // self._dies), speculation)
            kernel_s = max(kernel_s / wave_occupancy(share, self._cores), alone_s)
            time_s += layers * kernel_s
            energy_j += layers * kernel_j * streams / share
            if self._remote:
                exposed_s, moved_j = self._exchange(len(kept), streams, speculation, kernel_s)
                link_s += layers * exposed_s
                link_j += layers * moved_j
        return AttentionCost(time_s, energy_j, link_s, link_j)

    def prefill(self, prompts: NDArray[np.int64]) -> AttentionCost:
        """On the GPUs, which then send the KV cache on; or on the attention dies, without GPUs."""
        system, model = self._system, self._model
        die, dies = (system.gpu, system.gpus) if system.gpu else (self._die, self._dies)
        streams, tokens = len(prompts) * self._kv_heads, int(prompts.sum())
        # Work grows with the square of the length, so the batch is taken at its RMS length.
        length = max(1, round(float(np.sqrt(np.square(prompts, dtype=np.float64).mean()))))
        share = -(-streams // dies)
        time_s = energy_j = 0.0
        for window, layers in self._layers.items():
            stream = _one_stream(Heads.of(model, window, absorbed=system.gpu is None), die)
            cost = self._watch(die, die.prefill(stream, length, 0, share))
            time_s += layers * cost.time_s
            energy_j += layers * cost.energy_j * streams / share
        sent = tokens * model.kv_bytes_per_token if self._remote else 0
        moved = sent
        if system.gpu is None:
            queries = tokens * model.layers * model.heads * ACTIVATION_BYTES
            sent += queries * self._stream.head_dim
            moved = sent + queries * self._stream.value_dim
        link = system.attention_link
        link_s = link.time_s(sent / system.gpus) if sent else 0.0
        return AttentionCost(time_s, energy_j, link_s, moved * link.byte_energy_j)

    def _run_kernel(self, context: int, streams: int, speculation: int) -> tuple[float, float]:
        cost = self._watch(self._die, self._die.decode(self._stream, context, streams, speculation))
        return float(cost.time_s), float(cost.energy_j)

    def _exchange(
        self, requests: int, streams: int, speculation: int, kernel_s: float
    ) -> tuple[float, float]:
        """Queries and new KV go out and results return, a stream at a time, beside the kernel."""
        link, gpus, stream = self._system.attention_link, self._system.gpus, self._stream
        queries = streams * speculation * stream.heads * ACTIVATION_BYTES
        new_kv = requests * speculation * self._model.kv_bytes_per_token_layer
        sent, returned = queries * stream.head_dim + new_kv, queries * stream.value_dim
        hidden_s = min(kernel_s, sent / gpus / link.bandwidth * (1 - min(gpus / streams, 1)))
        exposed_s = link.time_s(sent / gpus) - hidden_s + link.time_s(returned / streams)
        return exposed_s, (sent + returned) * link.byte_energy_j


def _one_stream(heads: Heads, die: Die) -> Heads:
    kv_bytes = heads.kv_bytes / heads.kv_heads
    if die.decode_kernel.origin == "cycle-level":
        # These dies stream keys and then values, so they read an MLA latent twice.
        kv_bytes = KV_VALUE_BYTES * (heads.head_dim + heads.value_dim)
    return heads._replace(heads=heads.heads / heads.kv_heads, kv_heads=1, kv_bytes=kv_bytes)
