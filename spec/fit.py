"""The parameters of ``kvloom fit``."""

from typing import Any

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

    @property
    def fixed(self) -> dict[str, Any]:
        """The parameters of ``kvloom meshkv`` that were given."""
        return self.model_dump(exclude_unset=True, exclude={"max_share"})
