"""The twin of ``hw.meshkv.takv``. All tiles' tables are alike, so one serves the whole mesh."""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.jit import fragment
from kvloom.model.meshkv.placement import home_table
from kvloom.model.meshkv.setup import field
from kvloom.spec.fabric import FabricParams


class Takv(NamedTuple):
    """``moved`` has rows of (block, new home), oldest first, of which ``used[0]`` count."""

    homes: np.ndarray
    moved: np.ndarray
    used: np.ndarray


def new_takv(params: FabricParams, swaps: int) -> Takv:
    return Takv(home_table(params), np.zeros((2 * swaps, 2), np.int64), np.zeros(1, np.int64))


@fragment
def home_of(takv: Takv, setup: Any, block: int) -> int:
    address = block << setup.segment_at
    layer = field(address, setup.layer_at, setup.owner_at)
    home = np.int64(takv.homes[layer, field(address, setup.segment_at, setup.layer_at)])
    for entry in range(takv.used[0]):
        if takv.moved[entry, 0] == block:
            home = takv.moved[entry, 1]
    return home  # type: ignore


@fragment
def commit(takv: Takv, block_a: int, tile_a: int, block_b: int, tile_b: int) -> None:
    used = takv.used[0]
    if used < len(takv.moved):
        takv.moved[used, 0], takv.moved[used, 1] = block_a, tile_b
        takv.moved[used + 1, 0], takv.moved[used + 1, 1] = block_b, tile_a
        takv.used[0] += 2
