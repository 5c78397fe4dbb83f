"""The PAPI scheduler's parameters and registers."""

from enum import IntEnum
from typing import Self

from pydantic import model_validator

from kvloom.spec.params import Params, param

DECISION_LATENCY = 2
REGISTER_BITS = 32


class Target(IntEnum):
    """Where the fully connected layers run."""

    PIM = 0
    GPU = 1


class Register(IntEnum):
    TLP = 0
    ALPHA = 1
    EOS = 2


class SchedulerParams(Params):
    rlp_bits: int = param(16, "width of the count of unfinished requests", ge=2, le=24)
    tlp_bits: int = param(8, "width of the speculation length", ge=1, le=8)
    token_bits: int = param(20, "width of a token's id", ge=1, le=REGISTER_BITS)
    alpha: int = param(32, "the threshold after reset", unit="tokens", source="assumed", ge=0)

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if self.alpha >> self.load_bits:
            raise ValueError(
                f"alpha = {self.alpha} needs more than rlp_bits + tlp_bits = {self.load_bits} bits"
            )
        return self

    @property
    def load_bits(self) -> int:
        """The width of RLP × TLP, and of α."""
        return self.rlp_bits + self.tlp_bits
