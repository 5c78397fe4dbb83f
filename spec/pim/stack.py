"""A whole HBM3 stack with PIM, and the kernels that ``kvloom pim`` runs on one."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from kvloom.spec.params import LOWER_CASE, Count, param
from kvloom.spec.pim.bank import ACCUMULATION_DOC, ENTRIES_DOC, FPUS_DOC, Accumulation, arrangement
from kvloom.spec.pim.timing import ATTACC, TimingParams

DEVICES = {"attacc": 1.0, "hbm-pim": 0.5, "fc-pim": 4.0, "attn-pim": 0.5}
"""FPUs per bank. PAPI models Samsung's HBM-PIM as its own Attn-PIM: 1P2B in HBM3."""

# An 8-high HBM3 stack.
DIES = 8
CHANNELS = 16
PSEUDO_CHANNELS = 2
RANKS = 2
MAX_BANK_GROUPS = 4
GROUP_BANKS = 4
ROWS = 16384
ROW_COLUMNS = 32
COLUMN_BYTES = 32

Device = Annotated[Literal["attacc", "hbm-pim", "fc-pim", "attn-pim"], LOWER_CASE]


def _energy(default: float, doc: str, unit: str = "pJ/bit") -> Any:
    return param(default, doc, unit=unit, source=ATTACC, ge=0, le=1e6)


def _area(default: float, doc: str) -> Any:
    return param(default, doc, unit="mm^2", source="PAPI 6.1", gt=0, le=1e6)


class StackParams(TimingParams):
    device: Device = param("attacc", "attacc, hbm-pim, fc-pim or attn-pim")
    fpus_per_bank: float | None = param(None, f"{FPUS_DOC}; unset, the device's", gt=0)
    bank_groups: int | None = param(
        None, "bank groups in a rank; unset, as many as fit the die", ge=1, le=MAX_BANK_GROUPS
    )
    accumulation: Accumulation = param("fp16", ACCUMULATION_DOC, source="AttAcc")
    buffer_entries: int = param(16, ENTRIES_DOC, source="AttAcc; sums assumed", ge=2, le=64)
    clock_mhz: float = param(1300.0, "command clock", unit="MHz", source=ATTACC, ge=1, le=1e6)

    activate_pj: float = _energy(0.11, "activate and precharge, for each bit of the row")
    read_pj: float = _energy(0.44, "column read")
    die_path_pj: float = _energy(2.74, "between a bank and the buffer die: two muxes and the TSV")
    interposer_pj: float = _energy(0.30, "between the buffer die and the host")
    mac_pj: float = _energy(0.32, "one multiply and add", "pJ")
    power_budget_w: float = param(116.0, "limit for a stack", unit="W", source="assumed", gt=0)

    fpu_area_mm2: float = _area(0.1025, "one FPU")
    bank_area_mm2: float = _area(0.83, "one bank")
    die_area_mm2: float = _area(121.0, "limit for a die")

    @model_validator(mode="after")
    def _check_stack(self) -> Self:
        arrangement(self.fpu_ratio)
        return self

    @property
    def fpu_ratio(self) -> float:
        """FPUs per bank, resolved."""
        return DEVICES[self.device] if self.fpus_per_bank is None else self.fpus_per_bank

    @property
    def arrangement(self) -> str:
        return "{}P{}B".format(*arrangement(self.fpu_ratio))


_SHAPES = {
    "attention": (("context", "heads"), ("head_dim", "value_dim", "queries")),
    "gemv": (("rows", "cols"), ("reuse",)),
}


def _size(default: int | None, doc: str) -> Any:
    return param(default, doc, ge=1, le=1 << 40)


class PimParams(StackParams):
    kernel: Literal["attention", "gemv"] = param(..., "attention or gemv")
    context: Count | None = _size(None, "attention: tokens in each head's K and V")
    heads: Count | None = _size(None, "attention: KV heads on this stack, over all requests")
    head_dim: Count = _size(128, "attention: length of a query and a key")
    value_dim: Count | None = _size(None, "attention: length of a value; unset, head_dim")
    queries: Count = _size(1, "attention: queries for each KV head (TLP times the GQA group)")
    rows: Count | None = _size(None, "gemv: outputs")
    cols: Count | None = _size(None, "gemv: inputs")
    reuse: Count = _size(1, "gemv: tokens that share the weights")
    check: bool = param(False, "audit every command against the timing table")
    trace: bool = param(False, "write the busiest channel's commands to commands.csv")

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        for kernel, (required, optional) in _SHAPES.items():
            for name in required + optional:
                value, flag = getattr(self, name), "--" + name.replace("_", "-")
                if kernel == self.kernel and name in required and value is None:
                    raise ValueError(f"`pim {kernel}` needs {flag}")
                if kernel != self.kernel and value != type(self).model_fields[name].default:
                    raise ValueError(f"{flag} belongs to `pim {kernel}`, not `pim {self.kernel}`")
        return self
