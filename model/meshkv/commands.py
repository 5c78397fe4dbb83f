"""The host's commands, flit by flit."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kvloom.model.meshkv.tasks import Span
from kvloom.spec.accelerator import DESCRIPTOR_TAG, QUERY_TAG, TASK_WORDS, AcceleratorParams
from kvloom.spec.fabric import APPEND, DESCRIPTOR, KIND_BITS, QUERY
from kvloom.spec.fields import pack


class Command(NamedTuple):
    """One flit for the tiles of ``column`` whose bit is set in ``rows``."""

    column: int
    rows: int
    tag: int
    word: int


class Return(NamedTuple):
    """Where a head's parts go, and how many there will be."""

    root: int
    slot: int
    parts: int


def vector_words(params: AcceleratorParams, vector: np.ndarray | None, flits: int) -> list[int]:
    """A vector of 16-bit patterns as flits, padded with zeros; None gives zeros."""
    size = params.payload_bits // 8
    raw = b"" if vector is None else vector.astype("<u2").tobytes()
    return [int.from_bytes(raw[i * size : (i + 1) * size], "little") for i in range(flits)]


def for_tiles(
    params: AcceleratorParams, tiles: Iterable[int], flits: list[tuple[int, int]]
) -> Iterator[Command]:
    """Send (tag, word) pairs to a set of tiles, one broadcast for each column."""
    rows = [0] * params.mesh.width
    for tile in tiles:
        rows[tile % params.mesh.width] |= 1 << tile // params.mesh.width
    for column, mask in enumerate(rows):
        if mask:
            yield from (Command(column, mask, tag, word) for tag, word in flits)


def query_tags(params: AcceleratorParams, context: int, target: Return) -> list[int]:
    tag = pack(QUERY_TAG, kind=QUERY, context=context, **target._asdict())
    step = pack(QUERY_TAG, index=1)
    return [tag + index * step for index in range(params.vector_flits)]


def query_flits(
    params: AcceleratorParams, context: int, target: Return, query: np.ndarray | None
) -> list[tuple[int, int]]:
    words = vector_words(params, query, params.vector_flits)
    return list(zip(query_tags(params, context, target), words, strict=True))


def descriptor_flits(
    params: AcceleratorParams, span: Span, scale: int = 0, **fields: int
) -> list[tuple[int, int]]:
    """``fields`` are those of the first of ``TASK_WORDS`` that the span does not give."""
    ends = {}
    for end, flit in (
        ("first", span.first * params.token_words),
        ("last", span.end * params.token_words - 1),
    ):
        chunk, ends[f"{end}_index"] = divmod(flit, params.element_words)
        ends[f"{end}_segment"], ends[f"{end}_chunk"] = divmod(chunk, params.chunks)
    first = pack(TASK_WORDS[0], owner=span.owner, kv_head=span.kv_head, **fields)
    words = first, pack(TASK_WORDS[1], **ends)
    return [
        (pack(DESCRIPTOR_TAG, kind=DESCRIPTOR, second=i, scale=scale), word)
        for i, word in enumerate(words)
    ]


def append_tags(
    params: AcceleratorParams, block: int, token: int, kv_head: int, is_v: int
) -> list[int]:
    """An 8-bit cache makes one word of two flits, which both bear that word's index."""
    p, flits = params, params.append_flits
    chunk, index = divmod(token % p.block_tokens * p.token_words, p.element_words)
    address = pack(p.address_fields, segment=block, kv_head=kv_head, is_v=is_v, chunk=chunk)
    tag, step = pack(p.tag_fields, kind=APPEND, address=address), 1 << KIND_BITS
    return [tag + (index + i * p.token_words // flits) * step for i in range(flits)]


def append_flits(
    params: AcceleratorParams, block: int, token: int, k: np.ndarray | None, v: np.ndarray | None
) -> list[tuple[int, int]]:
    """One token's K and V, each ``[kv_heads, dim]``, for its place in ``block``."""
    first = append_tags(params, block, token, 0, 0)
    head_step, v_step = (
        append_tags(params, block, token, *place)[0] - first[0] for place in ((1, 0), (0, 1))
    )
    return [
        (tag + head * head_step + is_v * v_step, word)
        for head in range(params.kv_heads)
        for is_v, vectors in enumerate((k, v))
        for tag, word in zip(
            first,
            vector_words(params, None if vectors is None else vectors[head], len(first)),
            strict=True,
        )
    ]
