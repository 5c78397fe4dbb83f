"""LBCP's second stage: simulated annealing on the chunk boundaries."""

import math
import random
from collections.abc import Callable, Sequence

from kvloom.model.mocap.slicing import Slicing
from kvloom.spec import progress

# Temperatures are shares of the starting latency, and moves are shares of the smaller neighbour.
_HOT, _COLD = 1e-4, 1e-7
_SMALLEST_MOVE, _LARGEST_MOVE = 0.003, 0.5


def anneal(
    start: Slicing,
    movable: Sequence[int],
    latency_s: Callable[[Slicing], float],
    *,
    steps: int,
    seed: int,
) -> Slicing:
    """The best slicing met while moving one boundary at a time, of the lengths in ``movable``.

    Lengths and chunk counts stay as they are. ``latency_s`` is infinite for a plan to avoid.
    """
    boundaries = [(length, at) for length in movable for at in range(len(start[length]) - 1)]
    if not boundaries or not steps or math.isinf(scale := latency_s(start)):
        return start
    chance = random.Random(seed)
    best = current = start
    best_s = current_s = scale
    with progress.task("annealing", steps) as advance:
        for step in range(steps):
            trial = _moved(current, *chance.choice(boundaries), chance)
            trial_s = latency_s(trial)
            temperature = scale * _HOT * (_COLD / _HOT) ** (step / steps)
            if trial_s - current_s <= temperature * chance.expovariate(1):
                current, current_s = trial, trial_s
            if current_s < best_s:
                best, best_s = current, current_s
            advance(1)
    return best


def _moved(slicing: Slicing, length: int, at: int, chance: random.Random) -> Slicing:
    ends = slicing[length].copy()
    low, here, high = int(ends[at - 1]) if at else 0, int(ends[at]), int(ends[at + 1])
    share = _SMALLEST_MOVE * (_LARGEST_MOVE / _SMALLEST_MOVE) ** chance.random()
    shift = math.ceil(share * min(here - low, high - here)) * chance.choice((-1, 1))
    ends[at] = min(max(here + shift, low + 1), high - 1)
    return {**slicing, length: ends}
