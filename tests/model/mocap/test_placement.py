import itertools

import pytest

from kvloom.model.mocap.pairing import cross_half, head_to_tail
from kvloom.model.mocap.placement import activation_hops, place
from kvloom.model.wafer.layout import hops
from kvloom.spec.params import Size


def neighbouring(grid, pools, nodes):
    return all(hops(grid, nodes[pool[0]], nodes[pool[-1]]) <= 1 for pool in pools)


def test_pairings():
    assert cross_half(6) == ((0, 3), (1, 4), (2, 5))
    assert cross_half(8, 4) == ((0, 2, 4, 6), (1, 3, 5, 7))
    assert cross_half(5) == ((0, 3), (1, 4), (2,))
    assert head_to_tail(5) == ((0, 4), (1, 3), (2,))


@pytest.mark.parametrize("pairing", [cross_half, head_to_tail])
@pytest.mark.parametrize(("grid", "stages"), [((4, 2), 8), ((3, 2), 6), ((1, 7), 7), ((3, 3), 5)])
def test_pairs_get_the_fewest_activation_hops(pairing, grid, stages):
    grid, pools = Size(*grid), pairing(stages)
    every = itertools.permutations(range(grid.nodes), stages)
    fewest = min(
        activation_hops(grid, nodes) for nodes in every if neighbouring(grid, pools, nodes)
    )
    assert activation_hops(grid, place(grid, pools)) == fewest


@pytest.mark.parametrize("grid", [(1, 1), (4, 4), (5, 3), (3, 5), (7, 1), (8, 4), (7, 7)])
def test_pairs_are_neighbours_on_any_grid(grid):
    grid = Size(*grid)
    nodes = place(grid, cross_half(grid.nodes))
    assert sorted(nodes) == list(range(grid.nodes))
    assert neighbouring(grid, cross_half(grid.nodes), nodes)


def test_pools_of_four_are_squares_and_lone_stages_a_path():
    grid = Size(4, 4)
    nodes = place(grid, cross_half(16, 4))
    for pool in cross_half(16, 4):
        assert max(hops(grid, nodes[a], nodes[b]) for a in pool for b in pool) == 2
    assert activation_hops(grid, place(grid, cross_half(16, 1))) == 15
