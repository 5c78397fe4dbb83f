"""From a token's position to its place in the cache, as commands state it."""

from amaranth import Value
from amaranth.utils import exact_log2

from kvloom.spec.fabric import FabricParams


def in_block(params: FabricParams, token: Value) -> tuple[Value, Value]:
    """A token's chunk, and the index of its first word there."""
    offset, bits = token[: exact_log2(params.block_tokens)], exact_log2(params.chunk_tokens)
    return offset[bits:], offset[:bits] * params.token_words


def task_ends(params: FabricParams, first: Value, last: Value) -> dict[str, Value]:
    """The fields of a task's second word, for the tokens from ``first`` to ``last``."""
    ends: dict[str, Value] = {}
    for end, token, word in (("first", first, 0), ("last", last, params.token_words - 1)):
        ends[f"{end}_chunk"], index = in_block(params, token)
        segment = token[exact_log2(params.block_tokens) :]
        ends |= {f"{end}_segment": segment, f"{end}_index": index + word}
    return ends
