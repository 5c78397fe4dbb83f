"""The two files of a packed model, whose formats docs/formats.md gives."""

import mmap
import os
import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import IO, NamedTuple

import numpy as np

from kvloom.model.engine.compiler import Program, compile_decoder
from kvloom.model.engine.decoder import Checkpoint
from kvloom.model.engine.packer import pack
from kvloom.model.engine.session import EngineSession
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES, checksum_of
from kvloom.spec.image import IMAGE_HEADER, IMAGE_MAGIC, PACK_FORMAT, PROGRAM_HEADER, PROGRAM_MAGIC

_RESIDENT_BYTES = 1 << 29
"""A larger image leaves the process's memory again as the twin goes through it."""


class KnownGood(NamedTuple):
    """For a prompt's last token: the CRC-32 of its state after each number of layers, from 0, and
    then that of its logits."""

    prompt: Sequence[int]
    checks: Sequence[int]


class Image:
    """A model, packed into ``file``. The twin's writes never reach the file."""

    def __init__(self, file: IO[bytes], checkpoint: Checkpoint, core: AcceleratorParams) -> None:
        share, number = compile_decoder(checkpoint.decoder, core).share_bytes, file.fileno()
        self.file, self.core, self.size = file, core, core.mesh.nodes * share

        def store(node: int, place: int, data: bytes) -> None:
            file.seek(PAGE_BYTES + node * share + place)
            file.write(data)

        os.truncate(number, PAGE_BYTES + self.size)
        self.program = pack(checkpoint, core, store)
        file.flush()

    def seal(self) -> int:
        """Write the header. Returns the CRC-32 of the shares."""
        self.file.seek(PAGE_BYTES)
        check = 0
        while data := self.file.read(1 << 24):
            check = zlib.crc32(data, check)
        self.file.seek(0)
        self.file.write(_header(IMAGE_MAGIC, IMAGE_HEADER, self.program, image_check=check))
        self.file.flush()
        return check

    def session(self, core: AcceleratorParams) -> EngineSession:
        """``core`` may differ from the image's in its memory's rate."""
        mapped = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_COPY)
        shares = np.frombuffer(mapped, np.int64, offset=PAGE_BYTES).reshape(core.mesh.nodes, -1)
        session = EngineSession(core, shares)
        session.load(self.program.code)
        if self.size > _RESIDENT_BYTES:
            kept = PAGE_BYTES + self.program.written_bytes
            kept += -kept % mmap.PAGESIZE
            session.on_slice = lambda _: mapped.madvise(mmap.MADV_DONTNEED, kept)
        return session


def program_file(
    program: Program, image_check: int, test: KnownGood, pieces: Sequence[bytes]
) -> bytes:
    """``pieces`` are the bytes that each token of the vocabulary adds to a text."""
    d, ends = program.decoder, accumulate(map(len, pieces), initial=0)
    stops = [token for token in d.stop_tokens if 0 <= token < d.vocabulary]
    body = program.code + _words([*test.prompt, *test.checks, *stops, *ends]) + b"".join(pieces)
    values = d.sizes() | {
        "image_check": image_check,
        "body_check": zlib.crc32(body),
        "instructions": program.instructions,
        "prompt_instructions": program.prompt_instructions,
        "test_tokens": len(test.prompt),
        "stop_tokens": len(stops),
    }
    for name in ("logits", "states", "picks"):
        values[f"{name}_start"], values[f"{name}_pitch"] = getattr(program, name)
    return _header(PROGRAM_MAGIC, PROGRAM_HEADER, program, **values) + body


def _header(magic: int, names: Sequence[str], program: Program, **values: int) -> bytes:
    core = program.layout.params
    values |= {
        "magic": magic,
        "format_version": PACK_FORMAT,
        "parameters": checksum_of(core, AcceleratorParams),
        "model_pages": program.share_bytes // PAGE_BYTES,
    }
    data = _words([values[name] for name in names[:-1]])
    return data + _words([zlib.crc32(data)])


def _words(values: Sequence[int]) -> bytes:
    return np.array(values, "<u4").tobytes()
