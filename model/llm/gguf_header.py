"""The header of a GGUF file, as llama.cpp writes it: its metadata and the size of each tensor.

The ``gguf`` package makes NumPy views of every word in the vocabulary, which takes seconds.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from kvloom.spec.errors import InputError

_MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_SCALARS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_KEPT_ITEMS, _ALIGNMENT = 4096, 32
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)

# By ggml's number for a type: the weights in a block, and the block's bytes.
BLOCKS = {
    **{0: (1, 4), 1: (1, 2), 30: (1, 2)},  # F32, F16, BF16
    **{2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34)},  # Q4_0 to Q8_0
    **{10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210)},  # K
    **{16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18)},  # IQ
    **{21: (256, 110), 22: (256, 82), 23: (256, 136), 29: (256, 56)},
    **{34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36)},  # Ternary, MXFP4, NVFP4
    41: (128, 18),  # Q1_0
}


class Tensor(NamedTuple):
    """``shape`` has the rows first, ``kind`` is ggml's number, and ``offset`` is in ``path``."""

    shape: tuple[int, ...]
    kind: int
    path: Path
    offset: int

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def bits(self) -> float | None:
        """For each weight with its scales, or None for a type that is not in ``BLOCKS``."""
        block = BLOCKS.get(self.kind)
        return 8 * block[1] / block[0] if block else None


class Header(NamedTuple):
    """A long list, such as the vocabulary, is the ``range`` of its length, unless read whole."""

    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


def is_gguf(path: Path) -> bool:
    """By its name, or by the first bytes of a regular file, as Ollama's have no suffix."""
    if path.suffix.lower() == ".gguf":
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def read_header(path: Path, *, whole: bool = False) -> Header:
    """Of a model that is split over files, the tensors are listed only if all are present."""
    if not (shard := _SHARD.search(path.name)):
        return _read_one(path, whole)
    names = (_SHARD.sub(rf"-{n + 1:05}-of-\2", path.name) for n in range(int(shard[2]) or 1))
    first, *others = map(path.with_name, names)
    header = _read_one(first, whole)
    if not all(other.exists() for other in others):
        return Header(header.metadata, {})
    for other in others:
        header.tensors.update(_read_one(other, False).tensors)
    return header


def _read_one(path: Path, whole: bool) -> Header:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(data, path, whole).header()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (struct.error, KeyError, ValueError, OverflowError, RecursionError):
        raise InputError(
            f"{path} is not a little-endian GGUF file of version 2 or 3, or its header is cut off"
        ) from None


class _Parser:
    def __init__(self, data: mmap.mmap, path: Path, whole: bool) -> None:
        self._data, self._path, self._whole, self._at = data, path, whole, 0

    def header(self) -> Header:
        magic, version, tensors, keys = self._take("4sIQQ")
        if magic != _MAGIC or version not in (2, 3):
            raise ValueError
        metadata = {self._text(): self._value(*self._take("I")) for _ in range(keys)}
        listed = {self._text(): self._tensor() for _ in range(tensors)}
        alignment = metadata.get("general.alignment", _ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError
        start = self._at + -self._at % alignment
        return Header(metadata, {k: t._replace(offset=start + t.offset) for k, t in listed.items()})

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _text(self) -> str:
        (length,) = self._take("Q")
        return self._take(f"{length}s")[0].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY:
            return self._take(_SCALARS[kind])[0]
        kind, count = self._take("IQ")
        if count <= _KEPT_ITEMS or self._whole:
            return [self._value(kind) for _ in range(count)]
        if kind == _STRING:
            length = struct.Struct("<Q").unpack_from
            for _ in range(count):
                self._at += 8 + length(self._data, self._at)[0]
        else:
            self._at += count * struct.calcsize(f"<{_SCALARS[kind]}")
        if self._at > len(self._data):
            raise ValueError
        return range(count)

    def _tensor(self) -> Tensor:
        (dimensions,) = self._take("I")
        if dimensions > 8:
            raise ValueError
        *sizes, kind, offset = self._take(f"{dimensions}QIQ")
        return Tensor(tuple(reversed(sizes)), kind, self._path, offset)
