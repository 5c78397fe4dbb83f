"""How the requests of a load are cut into chunks."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kvloom.model.mocap.balance import ChunkTime, Ends
from kvloom.model.mocap.own import call_own
from kvloom.spec.errors import InputError
from kvloom.spec.mocap import MAX_CHUNKS

Slicing = Mapping[int, Ends]
"""Chunk ends for some lengths, ascending. Any other length scales those of the next one up."""

_EXACT_LENGTHS = 16
_BANDS_PER_OCTAVE = 3


def model_lengths(prompt: NDArray[np.int64]) -> list[int]:
    """The lengths to plan for: each one if they are few, or else the longest of each band."""
    lengths = np.unique(prompt)
    if len(lengths) > _EXACT_LENGTHS:
        bands = np.ceil(np.log2(lengths) * _BANDS_PER_OCTAVE)
        lengths = lengths[np.diff(bands, append=np.inf) > 0]
    return lengths.tolist()


def cut(slicing: Slicing, lengths: NDArray[np.int64]) -> tuple[Ends, Ends, Ends]:
    """For ascending ``lengths``: the size and prefix of every chunk, and each length's count."""
    tokens, prefixes, counts = [], [], []
    done = 0
    for model_length, ends in slicing.items():
        upto = int(np.searchsorted(lengths, model_length, side="right"))
        if upto > done:
            scaled = np.multiply.outer(lengths[done:upto], np.append(0, ends)) // model_length
            sizes = np.diff(scaled)
            tokens.append(sizes[sizes > 0])
            prefixes.append(scaled[:, :-1][sizes > 0])
            counts.append((sizes > 0).sum(axis=1))
        done = upto
    return np.concatenate(tokens), np.concatenate(prefixes), np.concatenate(counts)


def own_chunks(reference: str, length: int, chunks: int, time_s: ChunkTime) -> Ends:
    sizes = call_own(
        reference,
        lambda own: np.array(list(own(length, chunks, time_s))),
        "take (length, chunks, time_s) and return the size of each chunk",
    )
    whole = sizes.ndim == 1 and sizes.dtype.kind in "iu"
    if not whole or not 1 <= len(sizes) <= MAX_CHUNKS or sizes.min() < 1 or sizes.sum() != length:
        raise InputError(
            f"{reference} returned {str(sizes.tolist())[:80]} for {length:,} tokens; it must "
            f"return 1 to {MAX_CHUNKS} whole, positive sizes that add up to the length"
        )
    return np.cumsum(sizes, dtype=np.int64)
