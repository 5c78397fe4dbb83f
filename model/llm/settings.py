"""Typed access to the keys of a Hugging Face ``config.json``."""

import re
from collections.abc import Mapping
from typing import Any

from kvloom.model.llm.shape import MAX_LAYERS
from kvloom.spec.errors import InputError
from kvloom.spec.files.headers import header_key
from kvloom.spec.files.text import quote

_WHOLE = re.compile(r"-?\d{1,18}(\.0*)?")
_MAX_FACTOR = 1 << 16


class Settings:
    """One JSON object. Keys match in any letter case, and a null counts as absent."""

    def __init__(self, values: Mapping[str, Any], source: str) -> None:
        self.source, self.written = source, values
        self._values: dict[str, Any] = {}
        for key, value in values.items():
            if self._values.setdefault(header_key(key), value) is not value:
                self._check_same(key, self._values[header_key(key)], value)

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.source}: {key} is {quote(self.get(key))}; {problem}")

    def get(self, key: str) -> Any:
        value = self._values.get(header_key(key))
        return value.strip() if isinstance(value, str) else value

    def has(self, key: str) -> bool:
        """Whether the key is there, even as a null."""
        return header_key(key) in self._values

    def with_defaults(self, **defaults: Any) -> "Settings":
        """Fill in absent keys as the family's own code does. A null stays a null."""
        absent = {key: value for key, value in defaults.items() if not self.has(key)}
        return Settings({**absent, **self.written}, self.source)

    def replace(self, **changes: Any) -> "Settings":
        changed = set(map(header_key, changes))
        kept = {key: value for key, value in self.written.items() if header_key(key) not in changed}
        return Settings(kept | changes, self.source)

    def size(self, *keys: str, default: int | None = None, minimum: int = 1) -> int:
        """A whole number under any of its ``keys``, which is required unless it has a default."""
        found = {key: self._whole(key, self.get(key)) for key in keys if self.get(key) is not None}
        if not found:
            if default is None:
                raise InputError(f"{self.source} has no {keys[0]}, which this architecture needs")
            return default
        key, value = next(iter(found.items()))
        self._check_same(" and ".join(found), *found.values())
        if value < minimum:
            raise self.error(key, f"it must be at least {minimum}")
        return value

    def count(self, *keys: str, default: int = 0) -> int:
        return self.size(*keys, default=default, minimum=0)

    def number(self, key: str, default: float | None = None, most: float = _MAX_FACTOR) -> float:
        """A positive factor, which is required unless it has a default."""
        if self.get(key) is None and default is not None:
            return default
        try:
            value = float(str(self.get(key)))
        except ValueError:
            raise self.error(key, "expected a number") from None
        if not 0 < value <= most:
            raise self.error(key, f"expected a number above 0 and up to {most:,.0f}")
        return value

    def layers(self) -> int:
        layers = self.size("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        if layers > MAX_LAYERS:
            raise InputError(f"{self.source} has {layers:,} layers; the limit is {MAX_LAYERS:,}")
        return layers

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key)
        if value is None:
            return default
        if (word := str(value).lower()) not in ("true", "false", "1", "0"):
            raise self.error(key, "expected true or false")
        return word in ("true", "1")

    def word(self, key: str, default: str = "") -> str:
        value = self.get(key)
        if value is not None and not isinstance(value, str):
            raise self.error(key, "expected text")
        return (value or default).lower()

    def items(self, key: str) -> list[Any]:
        value = self.get(key)
        if value is not None and not isinstance(value, list):
            raise self.error(key, "expected a list")
        return value or []

    def indices(self, key: str) -> list[int]:
        return [self._whole(key, item) for item in self.items(key)]

    def table(self, key: str) -> dict[str, Any]:
        """An object with its keys as they were written."""
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise self.error(key, "expected an object")
        return value or {}

    def section(self, key: str) -> "Settings":
        return Settings(self.table(key), self.source)

    def listed_sections(self, key: str) -> list["Settings"]:
        if not all(isinstance(item, dict) for item in self.items(key)):
            raise self.error(key, "expected a list of objects")
        return [Settings(item, self.source) for item in self.items(key)]

    def sections(self) -> list["Settings"]:
        return [self.section(key) for key in self._values]

    def _whole(self, key: str, value: Any) -> int:
        if not _WHOLE.fullmatch(text := str(value).strip()):
            raise self.error(key, "expected a whole number")
        return int(text.partition(".")[0])

    def _check_same(self, keys: str, first: Any, *others: Any) -> None:
        for other in others:
            if other != first:
                raise InputError(
                    f"{self.source}: {keys} cannot be both {quote(first)} and {quote(other)}"
                )
