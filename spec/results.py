"""Results as plain data, ready for JSON or a table."""

import dataclasses
import math
from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from kvloom.spec.params import Size

UNLISTED = {"listed": False}
"""``field(metadata=UNLISTED)`` keeps a bulky dataclass field for Python callers only."""


def as_data(value: Any) -> Any:
    """Turn dataclasses, parameters, paths and arrays into dicts, lists, text and numbers."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        listed = (f.name for f in dataclasses.fields(value) if f.metadata.get("listed", True))
        return {name: as_data(getattr(value, name)) for name in listed}
    if isinstance(value, PurePath | Size):
        return str(value)
    if isinstance(value, Enum):
        return as_data(value.value)
    if hasattr(value, "_asdict"):
        return as_data(value._asdict())
    if hasattr(value, "tolist"):
        return as_data(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no NaN or infinity.
    return value
