"""Operations, results and tensors as the bytes that cross the buses."""

from collections.abc import Iterable, Iterator

import numpy as np

from kvloom.model.attention.storage import store
from kvloom.model.meshkv.cache import block_bytes
from kvloom.model.meshkv.host import Phase
from kvloom.model.meshkv.operations import operation_bytes
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes, chunk_bytes, word_stride
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import unpack
from kvloom.spec.fp import FP16
from kvloom.spec.meshkv_axi import RESULT_HEADER


def to_beats(values: Iterable[int], beat_bytes: int) -> bytes:
    return b"".join(value.to_bytes(beat_bytes, "little") for value in values)


def from_beats(data: bytes, beat_bytes: int) -> list[int]:
    starts = range(0, len(data), beat_bytes)
    return [int.from_bytes(data[start : start + beat_bytes], "little") for start in starts]


def command_bytes(params: AcceleratorParams, phases: Iterable[Phase]) -> bytes:
    """Each phase waits for the one before it, so any number can go in one transfer."""
    return b"".join(
        operation_bytes(params, operation.changed(wait=place == 0))
        for phase in phases
        for place, operation in enumerate(phase.operations)
    )


def result_size(params: AcceleratorParams) -> int:
    """Bytes in one head's result."""
    return (1 + params.result_flits) * bus_bytes(params.payload_bits)


def read_results(params: AcceleratorParams, data: bytes) -> dict[tuple[int, int], np.ndarray]:
    """Each head's float32 output, by column and slot."""
    beat, found = bus_bytes(params.payload_bits), {}
    for packet in np.frombuffer(data, np.uint8).reshape(-1, 1 + params.result_flits, beat):
        header = unpack(RESULT_HEADER, int.from_bytes(packet[0].tobytes(), "little"))
        words = packet[1:, : params.payload_bits // 8].tobytes()
        found[header["column"], header["slot"]] = np.frombuffer(words, "<f4")[: params.head_dim]
    return found


def block_images(params: FabricParams, k: np.ndarray, v: np.ndarray) -> Iterator[bytes]:
    """16-bit ``[kv_heads, tokens, dim]`` as it lies in memory, a block at a time."""
    p, stride = params, word_stride(params)
    fmt = p.operand_format if isinstance(p, AcceleratorParams) else FP16
    shape = p.kv_heads, 2, 1 << dict(p.address_fields)["chunk"], chunk_bytes(p) // stride, stride
    for first in range(0, k.shape[1], p.block_tokens):
        given = np.stack([t[:, first : first + p.block_tokens] for t in (k, v)], axis=1)
        image, words = np.zeros(shape, np.uint8), block_bytes(p, store(p, fmt, given))
        image[:, :, : p.chunks, : p.chunk_size, : p.word_bits // 8] = words
        yield image.tobytes()
