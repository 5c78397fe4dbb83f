"""Calling a user's own chunking or pairing."""

from collections.abc import Callable
from typing import Any, TypeVar

from kvloom.spec.errors import InputError
from kvloom.spec.plugins import load_plugin

T = TypeVar("T")


def call_own(reference: str, use: Callable[[Any], T], contract: str) -> T:
    """Give ``use`` the function that ``file.py:Name`` names, or an instance if it is a class."""
    own = load_plugin(reference)
    try:
        return use(own() if isinstance(own, type) else own)
    except Exception as error:
        raise InputError(
            f"{reference} failed with {type(error).__name__}: {error}; it must {contract}"
        ) from error
