"""Finding a die profile by name or file."""

from pathlib import Path

from kvloom.model.die.file import PRESETS, read_die
from kvloom.model.die.profile import Die
from kvloom.spec.characterise import KINDS, CharacteriseParams
from kvloom.spec.errors import InputError


def load_die(name: str | Path) -> Die:
    """A built-in die, or the profile in a file. A cycle-level die is measured on first use."""
    key = str(name).strip().lower()
    if key in PRESETS:
        return read_die(PRESETS[key])
    if key in KINDS:
        from kvloom.flows.characterise import characterise  # Loads the twins, which takes time.

        return characterise(CharacteriseParams(kind=key, checks=0)).die
    if not Path(name).is_file():
        known = ", ".join([*PRESETS, *KINDS])
        raise InputError(f"no die {str(name)!r}: give a profile's file, or one of {known}")
    return read_die(Path(name))
