"""Small pieces of decoding in shapes of their own, as operations and with their right answers."""

import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from kvloom.model.attention.storage import store, stored_values
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv import operations
from kvloom.model.meshkv.exact import exact_attention
from kvloom.model.meshkv.operations import Operation
from kvloom.sim.bench import BenchError
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.operations import most_heads

_BOUND = 1e-3
_STORED_FLITS = 48
"""About how many flits of K a stream stores, so that a run holds many scenes."""


class Scene(NamedTuple):
    """``answers`` has a row for each head of ``attends``."""

    maps: list[Operation]
    stores: list[Operation]
    attends: list[Operation]
    answers: np.ndarray

    def check(self, outputs: np.ndarray) -> None:
        error = np.abs(outputs[:, : self.answers.shape[1]] - self.answers).max()
        if not error <= _BOUND * np.abs(self.answers).max():
            raise BenchError(f"attention is {error:.3g} from float64")


def random_scene(p: AcceleratorParams, frames: int, pick: random.Random) -> Scene:
    """A window of one stream, which often spans blocks. Another stream may share its frames."""
    rng, fmt = np.random.default_rng(pick.getrandbits(62)), p.operand_format
    kv_heads = min(
        most_heads(p), pick.choice((1, 1, min(2, p.kv_heads), pick.randint(1, p.kv_heads)))
    )
    most = most_heads(p) // kv_heads
    group = pick.choice((1, min(most, pick.randint(2, 5)), most if kv_heads == 1 else 1))
    dim = pick.choice((p.head_dim, pick.randint(1, p.head_dim)))
    scale = pick.choice((dim**-0.5, dim**-0.5, pick.uniform(0.01, 0.5)))
    count = pick.randint(1, max(2, _STORED_FLITS // p.append_flits // kv_heads))
    count = min(count, p.capacity, (frames * p.ring - 1) * p.block_tokens + 1)
    boundary = pick.randrange(p.segments + 1) * p.block_tokens - pick.randint(0, count)
    first = max(0, min(p.capacity - count, pick.choice((boundary, pick.randrange(p.capacity)))))
    tokens, layer = range(first, first + count), pick.randrange(p.layers)
    streams = pick.sample(range(p.batch), min(p.batch, pick.randint(1, 2)))

    free = defaultdict(lambda: pick.sample(range(1, frames + 1), frames))
    segments = range(first // p.block_tokens, tokens[-1] // p.block_tokens + 1)
    places = [(segment, free[segment % p.ring].pop()) for segment in segments]
    maps = [operations.map_block(p, stream, *place) for stream in streams for place in places]

    k, v = to_bits(fmt, rng.normal(size=(2, kv_heads, count, dim)))
    cut = pick.randrange(count)
    pieces = [(0, slice(cut)), (cut, slice(cut, None))][cut == 0 :]
    stores = [
        operations.store(p, streams[0], layer, first + at, k[:, part], v[:, part])
        for at, part in pieces
    ]

    padding = [(0, 0), (0, 0), (0, p.head_dim - dim)]
    keys, values = (
        stored_values(p, store(p, fmt, np.pad(each, padding)))[..., :dim] for each in (k, v)
    )
    attends, answers = [], []
    for stream in pick.choices(streams, k=pick.choice((1, 2, 3))):
        q, skip = to_bits(fmt, rng.normal(size=(kv_heads, group, dim))), pick.choice((0, cut))
        attends.append(operations.attend(p, stream, layer, tokens[skip:], q, scale))
        scaled = to_floats(fmt, q).astype(float).reshape(-1, dim) * scale * dim**0.5
        answers.append(exact_attention(scaled, keys[:, skip:], values[:, skip:]))
    return Scene(maps, stores, attends, np.concatenate(answers))
