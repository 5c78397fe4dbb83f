"""The formats in which the KV cache and the weights can be stored."""

from typing import Annotated, Literal, NamedTuple

from kvloom.spec.fp import BF16, FP16, Format
from kvloom.spec.params import LOWER_CASE

SCALE = FP16
"""The format of a group's scale."""
GROUP = 32
"""The elements that share a scale."""


class Element(NamedTuple):
    """One stored weight, K or V. Compiled code can read the fields, but not the properties.

    Attributes:
        exponent_bits: With none, the value is a two's complement integer times its group's scale.
        has_infinity: The highest exponent is kept for infinities and NaNs, as in IEEE 754. If not,
            it holds numbers too, and only a magnitude of all ones is NaN.
    """

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def scaled(self) -> bool:
        """Each ``GROUP`` elements have a ``SCALE``."""
        return self.exponent_bits == 0

    @property
    def stored_bits(self) -> float:
        """With its share of the scale."""
        return self.bits + self.scaled * SCALE.width / GROUP

    @property
    def precision(self) -> int:
        """Significant bits, without the sign."""
        return self.fraction_bits + (not self.scaled)

    @property
    def bias(self) -> int:
        return Format(self.exponent_bits, self.fraction_bits).bias


ELEMENTS = {
    "fp16": Element(*FP16, has_infinity=True),
    "bf16": Element(*BF16, has_infinity=True),
    "fp8": Element(exponent_bits=4, fraction_bits=3, has_infinity=False),  # OCP's E4M3.
    "q8_0": Element(exponent_bits=0, fraction_bits=7, has_infinity=False),  # llama.cpp's.
    "q4_0": Element(exponent_bits=0, fraction_bits=3, has_infinity=False),  # Likewise.
}
WeightFormatName = Annotated[Literal["none", "fp16", "bf16", "q8_0", "q4_0"], LOWER_CASE]
KvFormatName = Annotated[Literal["fp16", "bf16", "fp8", "q8_0"], LOWER_CASE]
