"""Finding a die profile by name or file."""

from pathlib import Path

from kvloom.model.die.file import PRESETS, read_die
from kvloom.model.die.profile import Die
from kvloom.spec.errors import InputError


def load_die(name: str | Path) -> Die:
    """A built-in die, or the profile in a file."""
    key = str(name).strip().lower()
    if key in PRESETS:
        return read_die(PRESETS[key])
    if not Path(name).is_file():
        raise InputError(f"no die {str(name)!r}: give a profile's file, or {', '.join(PRESETS)}")
    return read_die(Path(name))
