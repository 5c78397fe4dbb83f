"""How large the KV cache is, where it lies, and how much of it a step must read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kvloom.model.attention.storage import Stored
from kvloom.model.meshkv.placement import home_table
from kvloom.model.meshkv.tasks import prefix_tokens
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import FabricParams


def block_bytes(p: FabricParams, stored: Stored) -> NDArray[np.uint8]:
    """``[kv_heads, 2, tokens]`` vectors as ``[kv_heads, 2, chunks, chunk_size, a word's bytes]``.

    Whatever they leave of the block is zero.
    """
    parts = []
    for values, words in ((stored.scales, p.scale_words), (stored.elements, p.element_words)):
        values = np.pad(values, [(0, 0), (0, 0), (0, p.block_tokens - values.shape[2]), (0, 0)])
        chunks = values.reshape(len(values), 2, p.chunks, p.chunk_tokens * values.shape[3])
        chunks = np.ascontiguousarray(chunks).view(np.uint8)
        parts.append(
            np.pad(chunks, [*[(0, 0)] * 3, (0, words * p.word_bits // 8 - chunks.shape[3])])
        )
    return np.concatenate(parts, axis=3).reshape(*parts[0].shape[:3], p.chunk_size, -1)


def bytes_at_homes(p: AcceleratorParams) -> np.ndarray:
    """What each tile that is a home holds at the last step, in whole blocks."""
    homes = home_table(p)
    shared = np.arange(p.segments) < prefix_tokens(p) // p.block_tokens
    copies = np.broadcast_to(np.where(shared, 1, p.batch), homes.shape)
    blocks = np.bincount(homes.ravel(), copies.ravel())
    return blocks[blocks > 0] * p.block_flits * p.word_bits / 8


def bytes_needed(p: AcceleratorParams, length: int, windows: Sequence[int | None]) -> float:
    """The K and V that a step attends to in these layers: each byte once, and no padding."""
    tokens, prefix = 0, prefix_tokens(p)
    for window in windows:
        first = max(0, length - (window or length))
        tokens += max(0, prefix - first) + p.batch * (length - max(first, prefix))
    return tokens * 2 * p.kv_heads * p.head_dim * p.element.stored_bits / 8
