"""Parameters of ``kvloom characterise``."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from kvloom.spec.accelerator import FabricName
from kvloom.spec.attention import MAX_ROOT_SLOTS
from kvloom.spec.kv import is_power_of_two
from kvloom.spec.meshkv import EnergyParams, MeshkvParams
from kvloom.spec.noc import PAPER
from kvloom.spec.params import Count, Params, param
from kvloom.spec.pim.stack import DEVICES, StackParams
from kvloom.spec.weights import MAX_SEATS, WEIGHT_SHAPE

KINDS = ("meshkv", *DEVICES)
WORKLOAD = frozenset(
    {"layers", "heads", "kv_heads", "context", "batch", "shared_prefix", "steps", "root_slots"}
    | {"weights", "head_groups", *WEIGHT_SHAPE}
)
"""The accelerator's parameters that characterisation varies itself."""
_MESHKV_MHZ = MeshkvParams.model_fields["clock_mhz"].default


class MeshkvDieParams(EnergyParams):
    """The accelerator as a die."""

    fabric: FabricName = param("near", "meshkv: how KV reaches the multipliers")
    clock_mhz: float = param(_MESHKV_MHZ, "clock", unit="MHz", source="assumed", ge=1, le=1e6)
    memory_bytes: int = param(
        16 << 30, "meshkv: backing memory", unit="B", source=PAPER, ge=1, le=1 << 52
    )
    seats: int = param(
        MAX_SEATS, "meshkv: tokens that share one read of the weights", ge=1, le=MAX_SEATS
    )

    @property
    def takes_weights(self) -> bool:
        """Whether a core of these widths can have matrix lanes and a vector unit."""
        widths = all(map(is_power_of_two, (self.payload_bits, self.memory_bits)))
        return widths and not (self.whole_blocks or self.head_dim % self.flit_operands)

    def with_weights(self, **sizes: int) -> Self:
        """One layer on the same core, with 16-bit matrices."""
        fixed = {"weights": self.number_format, "layers": 1, "swaps": 0}
        return self.replace(**fixed, root_slots=MAX_ROOT_SLOTS, **sizes)


class CharacteriseParams(StackParams, MeshkvDieParams):
    """The kind of die, and its hardware: a PIM stack's parameters, or the accelerator's."""

    DERIVED = MeshkvDieParams.DERIVED | {"clock_mhz", "device"}

    kind: str = param(..., f"the kind of die: {', '.join(KINDS)}")
    checks: Count = param(
        40, "other shapes of each kernel on which to compare it with the twin", ge=0, le=10_000
    )

    @model_validator(mode="before")
    @classmethod
    def _follow_kind(cls, values: dict[str, Any]) -> dict[str, Any]:
        kind = str(values.get("kind")).lower()
        if kind == "meshkv":
            return {"clock_mhz": _MESHKV_MHZ} | values
        return values | {"device": kind} if kind in DEVICES else values

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind.lower() not in KINDS:
            raise ValueError(f"choose from {', '.join(KINDS)}")
        return kind.lower()

    @model_validator(mode="after")
    def _check_used(self) -> Self:
        own: type[Params] = MeshkvDieParams if self.kind == "meshkv" else StackParams
        used = {"kind", "checks", "head_dim", *own.model_fields} - WORKLOAD
        given = self.model_fields_set - used
        # A default may follow from another parameter, so the field's own is not enough.
        plain = type(self)(kind=self.kind) if given else self
        for name in sorted(given):
            value = getattr(self, name)
            if value not in (getattr(plain, name), type(self).model_fields[name].default):
                raise ValueError(f"{name} is not a parameter of a {self.kind} die; leave it out")
        return self

    @property
    def stack(self) -> StackParams:
        return self.part(StackParams)

    @property
    def accelerator(self) -> MeshkvDieParams:
        """Less the sums' width, unless it was set, as that follows the context of each run."""
        unset = {"task_tokens"} - self.model_fields_set
        return MeshkvDieParams.of(
            self.model_dump(include=MeshkvDieParams.model_fields.keys() - unset)
        )
