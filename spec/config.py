"""Reading users' TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from kvloom.spec.errors import InputError

CONFIG_FORMAT = 1


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def read_config(path: Path) -> dict[str, Any]:
    """Parameter values from a ``--config`` file, as ``kvloom params`` writes them."""
    values = read_toml(path)
    version = values.pop("format_version", CONFIG_FORMAT)
    if version != CONFIG_FORMAT:
        raise InputError(
            f"{path} has format_version {version!r}, and this kvloom reads {CONFIG_FORMAT}; "
            "upgrade kvloom"
        )
    return values
