"""The operations that a host gives ``meshkv_axi``, and their bytes."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.errors import InputError
from kvloom.spec.fields import pack
from kvloom.spec.fixed_point import FACTOR_BITS, SCALE_FIELDS
from kvloom.spec.meshkv_axi import header_beats
from kvloom.spec.operations import (
    BOOSTS,
    DROPPED_SCALE_BITS,
    FAULTS,
    HEADER_WORDS,
    OPERATION,
    Fault,
    Kind,
    plain_exponent,
    scales,
)


class Header(NamedTuple):
    """The fields of ``OPERATION``. Those that a kind does not use must still be in range."""

    kind: int
    wait: int = 0
    serial: int = 0
    vector_beats: int = 1
    stream: int = 0
    layer: int = 0
    kv_heads: int = 1
    group: int = 1
    first: int = 0
    tokens: int = 1
    value: int = 0
    data_check: int = 0
    check: int = 0

    @property
    def last(self) -> int:
        return self.first + self.tokens - 1


class Operation(NamedTuple):
    """``vectors`` are 16-bit patterns, with a vector along the last axis."""

    header: Header
    vectors: np.ndarray | None = None

    def changed(self, **fields: int) -> "Operation":
        return Operation(self.header._replace(**fields), self.vectors)


END = Operation(Header(Kind.END))


def map_block(params: AcceleratorParams, stream: int, segment: int, frame: int) -> Operation:
    return Operation(
        Header(Kind.MAP, stream=stream, first=segment * params.block_tokens, value=frame)
    )


def store(
    params: AcceleratorParams, stream: int, layer: int, first: int, k: np.ndarray, v: np.ndarray
) -> Operation:
    """``k`` and ``v`` are ``[kv_heads, tokens, dim]``."""
    kv_heads, tokens, dim = k.shape
    beats = -(-dim // params.flit_operands)
    header = Header(Kind.STORE, 0, 0, beats, stream, layer, kv_heads, 1, first, tokens)
    return Operation(header, np.stack([k, v], axis=2).swapaxes(0, 1))


def attend(
    params: AcceleratorParams,
    stream: int,
    layer: int,
    tokens: range,
    q: np.ndarray,
    scale: float | None = None,
) -> Operation:
    """``q`` is ``[kv_heads, group, dim]``. Unless given, ``scale`` is ``1 / sqrt(dim)``."""
    kv_heads, group, dim = q.shape
    value = scale_value(params, 1 / math.sqrt(dim) if scale is None else scale)
    sizes = -(-dim // params.flit_operands), stream, layer, kv_heads, group
    return Operation(Header(Kind.ATTEND, 0, 0, *sizes, tokens.start, len(tokens), value), q)


def copy(stream: int, layer: int, tokens: range, tile: int) -> Operation:
    span = {"first": tokens.start, "tokens": len(tokens)}
    return Operation(Header(Kind.COPY, stream=stream, layer=layer, value=tile, **span))


def scale_value(params: AcceleratorParams, scale: float) -> int:
    value = int(np.float32(scale * math.log2(math.e)).view(np.uint32))
    if value not in scales(params):
        raise InputError(f"scale is {scale:g}: {FAULTS[Fault.SCALE]}")
    return value


def task_scale(params: AcceleratorParams, value: int) -> int | None:
    """An ATTEND's ``value`` as its tasks have it, or None if it is out of range."""
    one = 1 << FACTOR_BITS - 1
    exponent, fraction = divmod((value >> DROPPED_SCALE_BITS - 1) + 1 >> 1, one)
    if (boost := exponent - plain_exponent(params)) not in BOOSTS:
        return None
    return pack(SCALE_FIELDS, factor=one | fraction, boost=boost % len(BOOSTS))


def data_bytes(params: AcceleratorParams, operation: Operation) -> bytes:
    """What follows the header: each vector padded to whole beats, and each beat to the bus."""
    if operation.vectors is None:
        return b""
    vectors = operation.vectors.reshape(-1, operation.vectors.shape[-1])
    padding = -vectors.shape[1] % params.flit_operands
    beats = np.pad(vectors, [(0, 0), (0, padding)]).reshape(-1, params.flit_operands)
    padding = bus_bytes(params.payload_bits) // 2 - params.flit_operands
    return np.pad(beats, [(0, 0), (0, padding)]).astype("<u2").tobytes()


def operation_bytes(params: AcceleratorParams, operation: Operation) -> bytes:
    """With both checks filled in."""
    data = data_bytes(params, operation)
    folded = np.bitwise_xor.reduce(np.frombuffer(data, "<u4"), initial=0)
    fields = operation.header._asdict() | {"data_check": folded, "check": 0}
    header = pack(OPERATION, **fields).to_bytes(4 * HEADER_WORDS - 4, "little")
    header += zlib.crc32(header).to_bytes(4, "little")
    return header.ljust(header_beats(params) * bus_bytes(params.payload_bits), b"\0") + data
