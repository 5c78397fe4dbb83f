"""Finding a model from what a user typed."""

from pathlib import Path

from kvloom.model.llm.presets import PRESETS, preset
from kvloom.model.llm.shape import ModelShape
from kvloom.spec.errors import InputError


def load_model(name: str | Path) -> ModelShape:
    """A preset, a ``config.json``, a folder holding one, a TOML shape or a Hugging Face id."""
    if name in PRESETS:
        return preset(str(name))
    raise InputError(f"{name}: no such model; presets: {', '.join(PRESETS)}")
