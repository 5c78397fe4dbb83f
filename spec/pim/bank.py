"""A bank with its FPUs."""

import functools
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import model_validator

from kvloom.spec.fp import ADD_LATENCY, FORMATS, MUL_LATENCY, Format
from kvloom.spec.params import LOWER_CASE, Params, param

MAX_FPUS = 16
MAC_SPACING = ADD_LATENCY + 1
"""The length of the accumulation loop: the fewest cycles from one MAC to the next."""
PRODUCT_LATENCY = 1 + MUL_LATENCY
"""From a MAC to its products."""

Accumulation = Annotated[Literal["fp16", "fp32"], LOWER_CASE]
FPUS_DOC = "FPUs for each bank: 4 is 4P1B, 1 is 1P1B, 0.5 is 1P2B"
ACCUMULATION_DOC = "format of products and sums in a bank: fp16 or fp32"
ENTRIES_DOC = "words in each of an FPU's two input buffers, and in each of its two sets of sums"


def tree_levels(inputs: int) -> int:
    return (inputs - 1).bit_length()


@functools.cache
def arrangement(fpus_per_bank: float) -> tuple[int, int]:
    """``(n, m)`` of nPmB."""
    ratio = Fraction(fpus_per_bank)
    if ratio.denominator not in (1, 2, 4) or not 1 <= ratio.numerator <= MAX_FPUS:
        raise ValueError(
            f"fpus_per_bank = {fpus_per_bank:g} is not 1 to {MAX_FPUS} FPUs for every 1, 2 or 4 "
            "banks; try 0.5, 1 or 4"
        )
    return ratio.numerator, ratio.denominator


class BankParams(Params):
    """A *unit*: the m banks of nPmB with the n FPUs that share their column latch."""

    fpus_per_bank: float = param(1.0, FPUS_DOC, source="AttAcc", gt=0)
    accumulation: Accumulation = param("fp16", ACCUMULATION_DOC, source="AttAcc")
    lanes: int = param(16, "FP16 values in a column: 2, 4, 8 or 16", source="HBM3")
    buffer_entries: int = param(16, ENTRIES_DOC, source="AttAcc; sums assumed", ge=2, le=64)
    row_columns: int = param(32, "columns in a bank's row", source="HBM3", ge=2, le=32)
    rows: int = param(16, "rows in a bank (16,384 in HBM3)", ge=2, le=16384)

    @model_validator(mode="after")
    def _check_bank(self) -> Self:
        arrangement(self.fpus_per_bank)
        if self.lanes not in (2, 4, 8, 16):
            raise ValueError(f"lanes = {self.lanes}: choose 2, 4, 8 or 16")
        for name in ("buffer_entries", "row_columns"):
            if (value := getattr(self, name)).bit_count() != 1:
                raise ValueError(f"{name} = {value}: choose a power of two")
        return self

    @property
    def fpus(self) -> int:
        """FPUs in a unit."""
        return arrangement(self.fpus_per_bank)[0]

    @property
    def unit_banks(self) -> int:
        return arrangement(self.fpus_per_bank)[1]

    @property
    def unit_columns(self) -> int:
        """Columns that one activate opens to a unit: those of its banks, in turn."""
        return self.row_columns * self.unit_banks

    @property
    def depth(self) -> int:
        """Columns that a unit holds."""
        return self.rows * self.unit_columns

    @property
    def sum_format(self) -> Format:
        return FORMATS[self.accumulation]

    @property
    def tree_latency(self) -> int:
        return ADD_LATENCY * tree_levels(self.lanes)

    @property
    def mac_latency(self) -> int:
        """From a tree-mode MAC to the cycle in which its sum is written."""
        return PRODUCT_LATENCY + self.tree_latency + ADD_LATENCY

    @property
    def unload_latency(self) -> int:
        """From an unload to its word. It follows the MACs down the pipeline, so it never waits."""
        return self.mac_latency + 1

    @property
    def mode_gap(self) -> int:
        """From a tree-mode MAC to one in accumulate mode, which needs the tree's adders."""
        return self.tree_latency + MAC_SPACING

    @property
    def reuse_gap(self) -> int:
        """From an unload to a MAC on the same sums, which in accumulate mode would overtake it."""
        return self.tree_latency
