"""The parameters of ``kvloom run``."""

from typing import Annotated

from pydantic import BeforeValidator

from kvloom.spec.fabric import MODEL_SHAPE, FabricParams
from kvloom.spec.params import Count, param, parse_count

FROM_MODEL = -1


def _parse_window(value: object) -> object:
    words = {"none": 0, "model": FROM_MODEL}
    return words.get(str(value).strip().lower(), parse_count(value))


Window = Annotated[int, BeforeValidator(_parse_window)]
WINDOW_DOC = "sliding window; none (0) reads the whole context, and model (-1) follows the model"


class RunParams(FabricParams):
    """``layers``, ``heads``, ``kv_heads`` and ``head_dim`` come from the model unless set."""

    DERIVED = frozenset(MODEL_SHAPE)

    model: str = param(..., "a preset, a config.json, its folder, or a Hugging Face id")
    window: Window = param(FROM_MODEL, WINDOW_DOC, unit="tokens", ge=FROM_MODEL)
    cycles: Count = param(10_000, "how long traffic is offered", unit="cycles", ge=1)
