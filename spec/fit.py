"""The parameters of ``kvloom fit``."""

from typing import Any, Self

from pydantic import model_validator

from kvloom.spec.meshkv import MeshkvParams, unchecked_together
from kvloom.spec.options import BOARD_DOC
from kvloom.spec.params import param

SEARCHED = ("fabric", "mesh", "payload_bits", "memory_bits", "lanes", "contexts", "reads")
"""What ``fit`` chooses, unless it is given."""

_Given = unchecked_together("model", "board", "memory", "memory_rate")


class FitParams(_Given):
    """A model, a board, and any parameters of ``kvloom meshkv`` that are to stay fixed."""

    DERIVED = MeshkvParams.DERIVED | {*SEARCHED, "context"}

    model: str = param(..., "a preset, a config.json, its folder, or a Hugging Face id")
    board: str = param(..., BOARD_DOC)
    max_share: float = param(0.9, "the most of each resource to use", source="assumed", gt=0, le=1)
    whole_model: bool = param(False, "size a core that runs the whole model; --weights implies it")

    @model_validator(mode="before")
    @classmethod
    def _follow_weights(cls, values: dict[str, Any]) -> dict[str, Any]:
        has_weights = str(values.get("weights", "none")).strip().lower() != "none"
        return {"whole_model": True} | values if has_weights else values

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if "weights" in self.fixed and self.whole_model == (self.fixed["weights"] == "none"):
            raise ValueError("weights and whole_model contradict each other; leave one out")
        return self

    @property
    def fixed(self) -> dict[str, Any]:
        """The parameters of ``kvloom meshkv`` that were given."""
        return self.model_dump(exclude_unset=True, exclude={"max_share", "whole_model"})
