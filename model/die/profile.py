"""A die, as the system models see it."""

from typing import Any

from kvloom.model.die.lattice import Lattice
from kvloom.model.die.measured import Measured
from kvloom.model.die.roofline import Peaks, Roofline
from kvloom.model.die.work import (
    ATTENTION_AXES,
    GEMM_AXES,
    Amount,
    Cost,
    Heads,
    attention_work,
    gemm_work,
)
from kvloom.spec.params import param

Kernel = Roofline | Lattice | Measured
KERNEL_AXES = {"gemm": GEMM_AXES, "prefill": ATTENTION_AXES, "decode": ATTENTION_AXES}


class Die(Peaks):
    """Time and energy of the kernels of a transformer layer on one kind of die.

    Sizes are positive numbers, or NumPy arrays that broadcast together.
    """

    name: str = param(..., "What reports call it")
    source: str = param("", "Where its figures come from")
    memory_bytes: int = param(..., "Memory capacity", unit="B", ge=1, le=1 << 52)
    parameters: dict[str, Any] = param({}, "The hardware parameters that it was measured with")
    gemm_kernel: Kernel = Roofline()
    prefill_kernel: Kernel = Roofline()
    decode_kernel: Kernel = Roofline()

    def gemm(
        self,
        tokens: Amount,
        inputs: Amount,
        outputs: Amount,
        *,
        weight_bytes: float = 2,
        copies: Amount = 1,
    ) -> Cost:
        """``tokens`` vectors through an inputs × outputs matrix, whose weights are read once.

        ``copies`` such products, each with a matrix of its own, share one launch, as experts do.
        """
        work = gemm_work(tokens, inputs, outputs, weight_bytes, copies)
        return self.gemm_kernel.cost(self, work)

    def prefill(self, heads: Heads, tokens: Amount, prefix: Amount, requests: Amount = 1) -> Cost:
        """Causal attention of a chunk of ``tokens`` after ``prefix`` cached ones, per request."""
        return self.prefill_kernel.cost(self, attention_work(heads, tokens, prefix, requests))

    def decode(
        self, heads: Heads, context: Amount, requests: Amount = 1, speculation: Amount = 1
    ) -> Cost:
        """One step's attention: the first of ``speculation`` queries sees ``context`` tokens."""
        work = attention_work(heads, speculation, context - 1, requests)
        return self.decode_kernel.cost(self, work)

    @property
    def kernels(self) -> dict[str, Kernel]:
        kernels = self.gemm_kernel, self.prefill_kernel, self.decode_kernel
        return dict(zip(KERNEL_AXES, kernels, strict=True))

    @property
    def origin(self) -> str:
        """``roofline``, ``measured`` or ``cycle-level``; kernel by kernel if they differ."""
        if len({kernel.origin for kernel in self.kernels.values()}) == 1:
            return self.gemm_kernel.origin
        return ", ".join(f"{kernel.origin} {name}" for name, kernel in self.kernels.items())

    @property
    def range_note(self) -> str:
        """What to tell the user when a ``Cost`` is ``extrapolated``."""
        covered: dict[str, list[str]] = {}
        for name, kernel in self.kernels.items():
            if not isinstance(kernel, Roofline):
                spans = zip(KERNEL_AXES[name], kernel.ranges, strict=True)
                sizes = [f"{axis} {low:,.0f} to {high:,.0f}" for axis, (low, high) in spans]
                if isinstance(kernel, Lattice):
                    sizes.append(f"operands of {kernel.operand_bytes:g} bytes")
                covered.setdefault(", ".join(sizes), []).append(name)
        ranges = "; ".join(f"{' and '.join(names)}: {sizes}" for sizes, names in covered.items())
        return f"die {self.name} is extrapolated beyond its measured range ({ranges})"
