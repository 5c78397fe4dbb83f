"""The parameters of ``kvloom fit``."""

from typing import Any

from pydantic import create_model

from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.options import BOARD_DOC
from kvloom.spec.params import Params, param

SEARCHED = ("fabric", "mesh", "payload_bits", "memory_bits", "lanes", "contexts", "reads")
"""What ``fit`` chooses, unless it is given."""

_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in MeshkvParams.model_fields.items()
    if name not in ("model", "board", "memory", "memory_rate")
}
# Each value is checked alone. Whether they go together depends on what the search chooses.
_Given: type[Params] = create_model("_Given", __base__=Params, **_FIELDS)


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
