"""What a decoding run leaves behind."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.papi.costs import Spent

KERNELS = (
    *("prefill", "fc_pim", "fc_gpu", "attention", "attention_link", "allreduce"),
    *("norm_activation", "draft"),
)


class Stretches(NamedTuple):
    """Runs of steps with one batch and one decision, as parallel arrays.

    ``admitted`` requests join before a stretch's first step, and ``finished`` leave after its last.
    """

    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    steps: NDArray[np.int64]
    rlp: NDArray[np.int64]
    tlp: NDArray[np.int64]
    target: NDArray[np.int64]
    admitted: NDArray[np.int64]
    finished: NDArray[np.int64]

    @classmethod
    def of(cls, flat: NDArray[np.float64]) -> "Stretches":
        start_s, end_s, *counts = flat.reshape(-1, len(cls._fields)).T
        return cls(start_s, end_s, *(column.astype(np.int64) for column in counts))

    @property
    def reschedules(self) -> int:
        return int(np.count_nonzero(np.diff(self.target)))


@dataclass(frozen=True)
class Run:
    """The arrays have an entry per request.

    Attributes:
        admitted_s: When the request joined a batch, before any prefill.
        generated: Its output tokens, counted step by step, with the first one from prefill.
        fc_alternatives_s: The FC time of the same steps under ``oracle``, ``pim`` and ``gpu``.
        limits: How often each limit (``batch``, ``memory``, ``latency``) kept a request waiting.
    """

    admitted_s: NDArray[np.float64]
    first_token_s: NDArray[np.float64]
    finish_s: NDArray[np.float64]
    generated: NDArray[np.int64]
    stretches: Stretches
    breakdown: dict[str, Spent]
    fc_alternatives_s: dict[str, float]
    limits: dict[str, int]
    peak_kv_bytes: int
    alpha: int | None

    @property
    def busy_s(self) -> float:
        return sum(part.time_s for part in self.breakdown.values())

    @property
    def energy_j(self) -> float:
        return sum(part.energy_j for part in self.breakdown.values())

    def busy_s_under(self, alternative: str) -> float | None:
        if alternative not in self.fc_alternatives_s:
            return None
        fc_s = self.breakdown["fc_pim"].time_s + self.breakdown["fc_gpu"].time_s
        return self.busy_s + (self.fc_alternatives_s[alternative] - fc_s)

    @property
    def oracle_gap(self) -> float:
        """How much longer the run was busy than under a per-step oracle, as a share."""
        oracle_s = self.busy_s_under("oracle")
        return max(0.0, round(self.busy_s / oracle_s - 1, 12)) if oracle_s else 0.0


def is_overloaded(
    arrival_s: NDArray[np.float64], waited_s: NDArray[np.float64], served_s: NDArray[np.float64]
) -> bool:
    """Whether the queue grows through the trace. A single burst has no rate to keep up with.

    The last tenth of the requests must wait longer than the first tenth, by more than a tenth of
    the trace's span and more than a typical request's service.
    """
    span_s, tenth = float(arrival_s[-1] - arrival_s[0]), max(1, len(arrival_s) // 10)
    growth_s = float(np.median(waited_s[-tenth:]) - np.median(waited_s[:tenth]))
    return span_s > 0 and growth_s > max(span_s / 10, float(np.median(served_s)))
