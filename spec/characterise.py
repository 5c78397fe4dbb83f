"""Parameters of ``kvloom characterise``."""

from typing import Any

from pydantic import field_validator, model_validator

from kvloom.spec.params import Count, param
from kvloom.spec.pim.stack import DEVICES, StackParams

KINDS = (*DEVICES,)


class CharacteriseParams(StackParams):
    """The kind of die, and the parameters of its hardware."""

    kind: str = param(..., ", ".join(KINDS))
    head_dim: Count = param(128, "Length of a key and of a value", ge=1, le=1024)
    checks: Count = param(
        40, "Other shapes of each kernel on which to compare it with the twin", ge=0, le=10_000
    )

    @model_validator(mode="before")
    @classmethod
    def _kind_names_device(cls, values: dict[str, Any]) -> dict[str, Any]:
        kind = str(values.get("kind")).lower()
        return values | {"device": kind} if kind in DEVICES else values

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind.lower() not in KINDS:
            raise ValueError(f"choose from {', '.join(KINDS)}")
        return kind.lower()

    @property
    def stack(self) -> StackParams:
        return StackParams.of(self.model_dump(include=set(StackParams.model_fields)))
