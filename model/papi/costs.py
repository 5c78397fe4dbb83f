"""What one model costs on one system: a decode step, and a batch's prefill."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.die.work import ACTIVATION_BYTES
from kvloom.model.llm.shape import ModelShape
from kvloom.model.papi.attention import Attention
from kvloom.model.papi.fc import Experts, FcLayers
from kvloom.model.papi.ranges import RangeWatch
from kvloom.model.papi.system import System
from kvloom.spec.papi import SystemParams

ALLREDUCES_PER_LAYER = NORMS_PER_LAYER = 2
_NORM_VECTORS = 3  # The input, the residual and the output.


class Spent(NamedTuple):
    time_s: float = 0.0
    energy_j: float = 0.0


class Costs:
    """Kernels run in turn. Raises ``InputError`` if the model's weights do not fit."""

    def __init__(
        self, system: System, model: ModelShape, params: SystemParams, expert_skew: float = 0.0
    ) -> None:
        self.system, self.model, self._params = system, model, params
        self.kv_capacity = system.kv_capacity(model)
        self.watch = RangeWatch()
        self.fc = FcLayers(system, model, expert_skew, self.watch)
        self.attention = Attention(system, model, params.slice_tokens, self.watch)
        self.glue_s = functools.lru_cache(maxsize=1 << 14)(self._glue_s)
        # Values that the activation kernels read and write for one token, in all layers.
        self._activated = sum(
            count * matrix.active * (matrix.rows + matrix.rows // (1 + model.gated))
            for layer, count in model.layer_kinds
            for matrix in layer.matrices
            if matrix.role != "attention" and matrix.name.endswith("up")
        )

    def allreduce(self, tokens: int) -> Spent:
        """Round a ring: every GPU passes on a part of the sum at each of 2 (N − 1) hops."""
        link, gpus = self.system.gpu_link, self.system.gpus
        hops = 2 * (gpus - 1) * ALLREDUCES_PER_LAYER * self.model.layers
        size = tokens * self.model.hidden * ACTIVATION_BYTES
        hop_s = link.time_s(size / gpus / self._params.allreduce_efficiency)
        return Spent(hops * hop_s, hops * size * link.byte_energy_j)

    def norm_activation(self, tokens: int) -> Spent:
        """Every GPU norms whole vectors, and activates its share of the MLP.

        A system with no GPU is taken to do the same beside its stacks, at their pin rate.
        """
        system, params, layers = self.system, self._params, self.model.layers
        die, dies = (system.gpu, 1) if system.gpu else (system.dies["fc"], system.fc_stacks)
        normed = NORMS_PER_LAYER * layers * _NORM_VECTORS * self.model.hidden
        activated = self._activated / system.gpus
        weighted = normed / params.norm_efficiency + activated / params.activation_efficiency
        fixed_s = layers * (NORMS_PER_LAYER * params.norm_s + params.activation_s)
        size = tokens * ACTIVATION_BYTES
        return Spent(
            fixed_s + size * weighted / (dies * die.memory_bandwidth),
            size * (normed + activated) * system.gpus * die.byte_energy_j,
        )

    def _glue_s(self, tokens: int) -> float:
        """The time between the FC and attention kernels."""
        return self.allreduce(tokens).time_s + self.norm_activation(tokens).time_s

    def plain_step(self, contexts: NDArray[np.int64]) -> Spent:
        """A step with no speculation, on the faster FC target."""
        tokens = len(contexts)
        choices = (self.fc.cost(tokens, target) for target in self.system.targets)
        fc = min(choices, key=lambda cost: cost.time_s)
        return self._whole(
            tokens, Spent(fc.time_s, fc.energy_j), self.attention.decode(contexts, 1)
        )

    def prefill(self, prompts: NDArray[np.int64]) -> Spent:
        """A batch of prompts at once, on the GPUs if there are any."""
        tokens = int(prompts.sum())
        fc = self.fc.cost(tokens, self.system.targets[-1], Experts.FOLLOW, len(prompts))
        return self._whole(tokens, Spent(fc.time_s, fc.energy_j), self.attention.prefill(prompts))

    def _whole(self, tokens: int, fc: Spent, attention: tuple[float, float, float, float]) -> Spent:
        parts = (
            fc,
            attention[:2],
            attention[2:],
            self.allreduce(tokens),
            self.norm_activation(tokens),
        )
        return Spent(*map(sum, zip(*parts, strict=True)))
