"""The errors that users are meant to see."""

import difflib
from collections.abc import Collection


class KvloomError(Exception):
    """A problem that the user can put right. The message names the cause and the remedy."""


class InputError(KvloomError, ValueError):
    """A file, flag or parameter that cannot be used."""


class ToolError(KvloomError, RuntimeError):
    """An outside program or optional package that is missing or failed."""


def hint(name: str, known: Collection[str], otherwise: str = "") -> str:
    """What to say after an unknown ``name``: the nearest known one, or else all of them."""
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]}?"
    return otherwise or f"known: {', '.join(sorted(known))}"


def check_version(found: object, current: int, what: object) -> None:
    """Refuse a stored file that a later kvloom wrote."""
    if str(found) != str(current):
        raise InputError(
            f"{what} has format_version {found}, and this kvloom reads {current}; upgrade kvloom"
        )
