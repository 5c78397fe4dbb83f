"""HBM3 timing at 5.2 Gbps, in cycles of the command clock."""

from typing import Any, Self

from pydantic import model_validator

from kvloom.spec.params import Params, param
from kvloom.spec.pim.bank import MAC_SPACING

ATTACC = "AttAcc simulator"
_CONSTRAINED_CCDAB = 6


def _cycles(default: int | None, doc: str) -> Any:
    return param(default, doc, unit="cycles", source=ATTACC, ge=1, le=1 << 20)


class TimingParams(Params):
    power_constraint: bool = param(
        True, "space MACs for HBM3's power limit, and enforce the power budget", source=ATTACC
    )
    n_ccdab: int | None = _cycles(None, "MAC to MAC; unset, 6 under the constraint, else n_ccdl")
    n_ccds: int = _cycles(2, "move to move")
    n_ccdl: int = _cycles(4, "move to move in one bank group")
    n_rcd: int = _cycles(19, "activate to MAC")
    n_rtp: int = _cycles(8, "MAC to precharge")
    n_rp: int = _cycles(19, "precharge to activate or refresh")
    n_ras: int = _cycles(45, "activate to precharge")
    n_rc: int = _cycles(63, "activate to activate or refresh")
    n_rfc: int = _cycles(456, "refresh to activate")
    n_refi: int = _cycles(5070, "refresh interval")

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if self.mac_spacing < MAC_SPACING:
            raise ValueError(
                f"MACs {self.mac_spacing} cycles apart outrun the accumulation loop; "
                f"set n_ccdab to {MAC_SPACING} or more"
            )
        if not self.n_ccds <= self.n_ccdl <= 2 * self.n_ccds:
            raise ValueError(
                f"n_ccdl = {self.n_ccdl} must be from n_ccds to twice n_ccds ({self.n_ccds})"
            )
        row_cycle = self.n_rc + self.n_ras + self.n_rcd + self.n_rtp + self.n_rp
        if self.n_refi <= (least := self.n_rfc + row_cycle + self.mac_spacing):
            raise ValueError(
                f"n_refi = {self.n_refi} leaves no time between refreshes; make it over {least}"
            )
        return self

    @property
    def mac_spacing(self) -> int:
        """nCCDAB, resolved."""
        if self.n_ccdab is not None:
            return self.n_ccdab
        return max(_CONSTRAINED_CCDAB, self.n_ccdl) if self.power_constraint else self.n_ccdl
