"""The share of a GPU's SMs that a kernel keeps busy, by the AttAcc simulator's method.

Thread blocks run in waves of one per SM, so a last wave that is not full wastes the rest.
"""

import functools

import numpy as np

from kvloom.model.die.work import Amount

_TILE_SIDES = np.array([8, 16, 32, 64, 128, 192, 256, 320, 384, 448, 512])
_TILE_DEPTH = 32
_L1_VALUES = 192 * 1024 // 2


def wave_occupancy(blocks: Amount, cores: int) -> Amount:
    return blocks / (-(-blocks // cores) * cores) if cores else 1.0


@functools.lru_cache(maxsize=1 << 14)
def gemm_occupancy(tokens: int, inputs: int, outputs: int, cores: int) -> float:
    """With the output tile that best trades L2 traffic against the square of occupancy."""
    if not cores:
        return 1.0
    heights, widths = np.minimum(_TILE_SIDES, tokens)[:, None], np.minimum(_TILE_SIDES, outputs)
    down, across = -(-tokens // heights), -(-outputs // widths)
    occupancy = wave_occupancy(down * across, cores)
    traffic = 1.0 * inputs * (1.0 * across * tokens + 1.0 * down * outputs) + tokens * outputs
    fits = (heights + widths) * _TILE_DEPTH + heights * widths <= _L1_VALUES
    return float(occupancy.flat[np.where(fits, traffic / occupancy**2, np.inf).argmin()])
