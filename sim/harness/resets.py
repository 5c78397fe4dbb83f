"""When a run resets its design."""

import random

from kvloom.sim.bench import Bench
from kvloom.sim.coverage.points import reset_point

_AIM = 0.3
"""The chance, in each cycle, that a state which still lacks its reset gets it."""
_GLANCE_CYCLES = 4


class Resets:
    """Some at random times in the first third of the run, and one aimed at each of the bench's
    states until two thirds have passed. The rest of the run is undisturbed."""

    def __init__(self, bench: Bench, cycles: int, seed: int) -> None:
        self._bench, self._rng = bench, random.Random(f"resets {seed}")
        times = range(1, cycles // 3 + 1)
        self._times = sorted(self._rng.sample(times, min(bench.reset_count, len(times))))
        self._lacking, self._last_aim = set(bench.reset_states), 2 * cycles // 3

    def is_due(self, cycle: int) -> bool:
        """Ask once for a cycle, before it is stepped."""
        planned = bool(self._times) and self._times[0] == cycle
        if not (planned or self._is_aiming(cycle)):
            return False
        states = set(self._bench.current_states()) if self._bench.reset_states else set()
        if not (planned or (states & self._lacking and self._rng.random() < _AIM)):
            return False
        del self._times[:planned]
        self._lacking -= states
        for state in states:
            self._bench.cover(reset_point(state))
        return True

    def free_cycles(self, cycle: int, most: int) -> int:
        """How many cycles from this one may be stepped before asking again."""
        most = min(most, _GLANCE_CYCLES) if self._is_aiming(cycle) else most
        return min(most, self._times[0] - cycle) if self._times else most

    def _is_aiming(self, cycle: int) -> bool:
        return bool(self._lacking) and 0 < cycle <= self._last_aim
