"""Which die each stage sits on: pools close together first, then the fewest activation hops."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from kvloom.model.mocap.pairing import Pools
from kvloom.model.wafer.layout import hops
from kvloom.spec.params import Size

SEARCH_BUDGET = 60_000
"""Partial placements that the exact search may try. Up to 32 dies it needs far fewer."""


@functools.cache
def place(grid: Size, pools: Pools) -> tuple[int, ...]:
    """The node of each stage. Paired stages are always neighbours."""
    stages = sum(map(len, pools))
    if len(pools) in (1, stages):
        return tuple(_snake(grid, 1)[:stages])
    order = [stage for pool in pools for stage in pool]
    largest = max(map(len, pools))
    starts = []
    for band in sorted({1, 2, round(largest**0.5)}):
        path = _snake(grid, band)
        starts.append([path[order.index(stage)] for stage in range(stages)])
    best = min((_descend(grid, pools, nodes) for nodes in starts), key=lambda found: found[0])[1]
    if largest == 2:
        best = _search_pairs(grid, pools, activation_hops(grid, best)) or best
    return tuple(best)


def activation_hops(grid: Size, nodes: list[int] | tuple[int, ...]) -> int:
    return sum(hops(grid, a, b) for a, b in itertools.pairwise(nodes))


def _snake(grid: Size, band: int) -> list[int]:
    """Every node, to and fro along bands of rows, and down each column of a band."""
    nodes: list[int] = []
    for turn, top in enumerate(range(0, grid.height, band)):
        columns = range(grid.width)[:: -1 if turn % 2 else 1]
        rows = range(top, min(top + band, grid.height))
        nodes += [x + grid.width * y for x in columns for y in rows]
    return nodes


def _descend(grid: Size, pools: Pools, nodes: list[int]) -> tuple[int, list[int]]:
    """Swap two stages, or two whole pools, for as long as that lowers the weighted hop count."""
    stages = len(nodes)
    linked = [(stage, stage + 1, 1) for stage in range(stages - 1)]
    outweighs_activations = stages * (grid.width + grid.height)
    for pool in pools:
        linked += [(a, b, outweighs_activations) for a, b in itertools.combinations(pool, 2)]
    first, second, weight = np.array(linked).T
    swaps = [([a], [b]) for a, b in itertools.combinations(range(stages), 2) if b - a <= 16]
    swaps += [(list(a), list(b)) for a, b in itertools.combinations(pools, 2) if len(a) == len(b)]
    swaps += [(list(pool[:1]), list(pool[-1:])) for pool in pools]

    def cost(at: np.ndarray) -> int:
        y, x = np.divmod(at, grid.width)
        return int(weight @ (abs(x[first] - x[second]) + abs(y[first] - y[second])))

    at = np.array(nodes)
    best, improved = cost(at), True
    while improved:
        improved = False
        for a, b in swaps:
            trial = at.copy()
            trial[a + b] = at[b + a]
            if (found := cost(trial)) < best:
                at, best, improved = trial, found, True
    return best, at.tolist()


def _search_pairs(grid: Size, pools: Pools, to_beat: int) -> list[int] | None:
    """Branch and bound over placements with neighbouring pairs, by ever more spare hops."""
    stages = sum(map(len, pools))
    order = [(stage, pool[0]) for pool in pools for stage in pool]
    at: dict[int, int] = {}
    tries = itertools.count()

    @functools.cache
    def within(node: int, reach: int) -> list[int]:
        return [other for other in range(grid.nodes) if hops(grid, node, other) <= reach]

    def candidates(stage: int, leader: int, spare: int) -> Iterator[tuple[int, int]]:
        beside = [at[other] for other in (stage - 1, stage + 1) if other in at]
        if stage != leader:
            nodes = within(at[leader], 1)
        else:
            nodes = within(beside[0], 1 + spare) if beside else range(grid.nodes)
        taken = set(at.values())
        for node in nodes:
            if node not in taken:
                left = spare - sum(hops(grid, node, other) - 1 for other in beside)
                if left >= 0:
                    yield node, left

    def extend(spare: int) -> bool:
        if len(at) == stages:
            return True
        if next(tries) > SEARCH_BUDGET:
            return False
        stage, leader = order[len(at)]
        for node, left in list(candidates(stage, leader, spare)):
            at[stage] = node
            if extend(left):
                return True
        at.pop(stage, None)
        return False

    for spare in range(to_beat - (stages - 1)):
        if extend(spare):
            return [at[stage] for stage in range(stages)]
    return None
