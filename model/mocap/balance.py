"""LBCP's first stage: the chunks that minimise ``t_sum + (N − 1) · t_max``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.model.jit import compiled

Ends = NDArray[np.int64]
"""Where each chunk ends, in tokens; the last is the sequence's length."""
ChunkTime = Callable[[Any, Any], NDArray[np.float64]]
"""The time of chunks, from arrays of their sizes and prefixes."""

_LEVELLING_ROUNDS = 12
_GRID_POINTS = 256


def uniform(length: int, chunks: int) -> Ends:
    return np.arange(1, chunks + 1) * length // chunks


def chunk_times(ends: Ends, time_s: ChunkTime) -> NDArray[np.float64]:
    sizes = np.diff(ends, prepend=0)
    return time_s(sizes, ends - sizes)


def objective(ends: Ends, time_s: ChunkTime, stages: int) -> float:
    """One request's time through equal stages, when transfers are free."""
    times = chunk_times(ends, time_s)
    return float(times.sum() + (stages - 1) * times.max())


def levelled(length: int, chunks: int, time_s: ChunkTime) -> Ends:
    """Chunks of nearly equal time: cut the running total of time evenly, again and again."""
    ends, order = uniform(length, chunks), np.arange(1, chunks + 1)
    for _ in range(_LEVELLING_ROUNDS):
        total = np.cumsum(np.append(0, chunk_times(ends, time_s)))
        even = np.interp(total[-1] * order / chunks, total, np.append(0, ends))
        # Keep at least one token in every chunk.
        spare = np.clip(np.rint(even).astype(np.int64) - order, 0, length - chunks)
        before, ends = ends, np.maximum.accumulate(spare) + order
        if np.array_equal(before, ends):
            break
    return ends


def token_grid(length: int, chunks: int, time_s: ChunkTime) -> Ends:
    """The boundaries to choose from, 0 included: every token of a short sequence.

    A long one has its levelled chunks cut finely, and the uniform boundaries too.
    """
    if length <= _GRID_POINTS:
        return np.arange(length + 1)
    cuts = max(4, _GRID_POINTS // chunks)
    coarse = np.append(0, levelled(length, chunks, time_s))
    fine = np.interp(np.arange(chunks * cuts + 1) / cuts, np.arange(chunks + 1), coarse)
    return np.union1d(np.rint(fine).astype(np.int64), uniform(length, chunks))


def balanced(length: int, chunks: int, time_s: ChunkTime, stages: int) -> Ends:
    """The exact optimum on ``token_grid``, provided that a chunk never gets quicker by growing.

    The least ``t_sum`` under a bound on ``t_max`` is a dynamic program. The bounds are searched by
    branch and bound: in a range of them, none beats the top's ``t_sum`` with the bottom's bound.
    """
    best = uniform(length, chunks)
    if chunks in (1, length):
        return best
    least = objective(best, time_s, stages)
    grid = token_grid(length, chunks, time_s)
    times = _band(grid, time_s, least / stages, 2 * len(grid) // chunks)
    bounds = np.unique(times[times <= least / stages])
    ranges = [(0, len(bounds) - 1)]
    while ranges:
        low, high = ranges.pop()
        if low > high:
            continue
        t_sum, t_max, path = _least_sum(times, chunks, bounds[high])
        if (found := t_sum + (stages - 1) * t_max) < least * (1 - 1e-12):
            best, least = grid[path], found
        if t_sum + (stages - 1) * bounds[low] < least * (1 - 1e-12):
            high = int(np.searchsorted(bounds, t_max)) - 1
            middle = (low + high) // 2
            ranges += [(middle + 1, high), (low, middle)]
    return best


def _band(grid: Ends, time_s: ChunkTime, useful_s: float, width: int) -> NDArray[np.float64]:
    """``times[i, k]``, from point i to i + k + 1, as wide as any chunk within ``useful_s``."""
    while True:
        width = min(width, len(grid) - 1)
        start, step = np.indices((len(grid) - 1, width))
        inside = start + step + 1 < len(grid)
        times = np.full(start.shape, np.inf)
        first, last = grid[start[inside]], grid[(start + step + 1)[inside]]
        times[inside] = time_s(last - first, first)
        if width == len(grid) - 1 or times[:, -1].min() > useful_s:
            return times
        width *= 2


@compiled
def _least_sum(times: Any, chunks: int, bound: float) -> tuple[float, float, Any]:
    """The least total time with no chunk over ``bound``, its longest chunk, and its end points."""
    points, width = times.shape
    total = np.full((chunks + 1, points + 1), np.inf)
    came_from = np.zeros((chunks + 1, points + 1), np.int64)
    total[0, 0] = 0.0
    for chunk in range(chunks):
        for start in range(points):
            for step in range(width if total[chunk, start] < np.inf else 0):
                end, reached = start + step + 1, total[chunk, start] + times[start, step]
                if times[start, step] <= bound and reached < total[chunk + 1, end]:
                    total[chunk + 1, end], came_from[chunk + 1, end] = reached, start
    path, end, longest = np.zeros(chunks, np.int64), points, 0.0
    for chunk in range(chunks if total[chunks, points] < np.inf else 0, 0, -1):
        path[chunk - 1], start = end, came_from[chunk, end]
        end, longest = start, max(longest, times[start, end - start - 1])
    return total[chunks, points], longest, path
