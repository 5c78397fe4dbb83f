import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvloom.model.mocap.anneal import anneal
from kvloom.model.mocap.balance import balanced, levelled, objective, token_grid, uniform
from kvloom.model.mocap.slicing import cut, model_lengths


def chunk_time(floor, gemm, attention, tile):
    def time_s(tokens, prefix):
        padded = -(-tokens // tile) * tile
        return np.maximum(floor, gemm * padded) + attention * tokens * (prefix + (tokens + 1) / 2)

    return time_s


COSTS = st.builds(
    chunk_time, st.floats(0.1, 9), st.floats(0, 3), st.floats(0, 2), st.integers(1, 4)
)


def brute_force(points, chunks, time_s, stages):
    choices = itertools.combinations(points[1:-1], chunks - 1)
    return min(objective(np.array([*cuts, points[-1]]), time_s, stages) for cuts in choices)


@given(COSTS, st.integers(1, 14), st.integers(1, 5), st.integers(1, 16))
def test_dynamic_program_equals_brute_force(time_s, length, chunks, stages):
    chunks = min(chunks, length)
    ends = balanced(length, chunks, time_s, stages)
    assert (len(ends), ends[-1]) == (chunks, length)
    best = brute_force(range(length + 1), chunks, time_s, stages)
    assert objective(ends, time_s, stages) == pytest.approx(best, rel=1e-9)


def test_the_optimum_can_be_neither_uniform_nor_level():
    time_s = chunk_time(0.1, 3, 0.1, 4)  # Whole tiles waste least, at the price of balance.
    others = uniform(12, 2), levelled(12, 2, time_s)
    least = objective(balanced(12, 2, time_s, 1), time_s, 1)
    assert all(least < objective(ends, time_s, 1) for ends in others)


@pytest.mark.parametrize("stages", [1, 16])
def test_a_long_sequence_gets_the_optimum_of_its_grid(stages):
    time_s = chunk_time(50, 1, 1e-3, 128)
    best = brute_force(token_grid(9000, 2, time_s), 2, time_s, stages)
    assert objective(balanced(9000, 2, time_s, stages), time_s, stages) == pytest.approx(best)


def roughness(slicing):
    sizes = np.diff(slicing[1000], prepend=0)
    return 1 + float(np.square(sizes - [400, 300, 200, 100]).sum())


@given(st.integers(0, 1000), st.integers(0, 60))
def test_annealing_repeats_and_never_ends_worse(seed, steps):
    start = {1000: uniform(1000, 4)}
    first, again = (anneal(start, [1000], roughness, steps=steps, seed=seed) for _ in range(2))
    assert first[1000].tolist() == again[1000].tolist()
    assert roughness(first) <= roughness(start)
    assert first[1000][-1] == 1000
    assert (np.diff(first[1000], prepend=0) > 0).all()


def test_annealing_improves_and_avoids_infeasible_plans():
    def latency_s(slicing):
        return roughness(slicing) if slicing[1000][0] <= 350 else math.inf

    found = anneal({1000: uniform(1000, 4)}, [1000], latency_s, steps=500, seed=1)
    assert 340 <= found[1000][0] <= 350


@given(st.lists(st.integers(1, 1 << 20), min_size=1, max_size=60))
def test_every_length_is_cut_into_chunks_that_tile_it(prompt):
    lengths = np.unique(prompt)
    tokens, prefix, counts = cut(
        {n: uniform(n, min(n, 7)) for n in model_lengths(lengths)}, lengths
    )
    firsts = np.cumsum(counts) - counts
    assert tokens.min() > 0
    assert np.add.reduceat(tokens, firsts).tolist() == lengths.tolist()
    assert (prefix + tokens)[firsts + counts - 1].tolist() == lengths.tolist()
