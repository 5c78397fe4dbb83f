"""A kernel's cost from its FLOPs and bytes, and the fit of that cost to measurements."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from kvloom.model.die.work import Amount, Cost, Work, larger
from kvloom.spec.params import Params, param


class Peaks(Params):
    """The rates and energies of a die, which its kernels share."""

    peak_flops: float = param(..., "16-bit arithmetic rate", unit="FLOP/s", ge=1)
    memory_bandwidth: float = param(..., "Rate of the memory port", unit="B/s", ge=1)
    flop_energy_j: float = param(0.0, "Energy of one FLOP", unit="J", ge=0, le=1)
    byte_energy_j: float = param(0.0, "Energy of one byte through the port", unit="J", ge=0, le=1)


class Roofline(Params):
    """``overhead_s`` plus the longer of compute time and memory time.

    Real kernels hide neither time fully near the ridge. ``softness`` s takes the (1/s)-norm of the
    two in place of their maximum: 0 is the plain roofline, and 1 is their sum.
    """

    origin: Literal["roofline"] = "roofline"
    compute_efficiency: float = param(1.0, "Share of peak_flops reached", ge=1e-6)
    memory_efficiency: float = param(1.0, "Share of memory_bandwidth reached", ge=1e-6)
    overhead_s: float = param(0.0, "Fixed time of a launch", unit="s", ge=0, le=1e3)
    softness: float = param(0.0, "0 overlaps compute and memory fully, 1 not at all", ge=0, le=1)

    def cost(self, peaks: Peaks, work: Work) -> Cost:
        compute = work.flops / (peaks.peak_flops * self.compute_efficiency)
        memory = work.bytes / (peaks.memory_bandwidth * self.memory_efficiency)
        energy = work.flops * peaks.flop_energy_j + work.bytes * peaks.byte_energy_j
        return Cost(self.overhead_s + _overlap(compute, memory, self.softness), energy)

    @classmethod
    def fit(cls, peaks: Peaks, work: Work, time_s: NDArray[np.float64]) -> Self:
        """Least squares on the logarithm of time."""
        from scipy.optimize import least_squares  # Slow to import, and only a table needs it.

        compute, memory = work.flops / peaks.peak_flops, work.bytes / peaks.memory_bandwidth
        slowdown = np.log(np.median(time_s / np.maximum(compute, memory)))
        start = np.array([-slowdown, -slowdown, np.log(time_s.min() / 4), np.log(0.25)])
        lowest, highest = np.log([1e-6, 1e-6, 1e-12, 0.02]), np.log([1e6, 1e6, 1e3, 1])

        def errors(logs: Amount) -> NDArray[np.float64]:
            of_compute, of_memory, overhead, softness = np.exp(logs)
            modelled = overhead + _overlap(compute / of_compute, memory / of_memory, softness)
            # The faint pull to the start settles whatever the rows leave open.
            return np.concatenate([np.log(modelled / time_s), 1e-3 * (logs - start)])

        logs = least_squares(errors, np.clip(start, lowest, highest), bounds=(lowest, highest)).x
        names = "compute_efficiency", "memory_efficiency", "overhead_s", "softness"
        return cls.of({n: float(f"{v:.4g}") for n, v in zip(names, np.exp(logs), strict=True)})


def _overlap(compute: Amount, memory: Amount, softness: float) -> Amount:
    longer = larger(compute, memory)
    if softness == 0:
        return longer
    hidden = (compute + memory) / larger(longer, 1e-300) - 1
    return longer * (1 + abs(hidden) ** (1 / softness)) ** softness
