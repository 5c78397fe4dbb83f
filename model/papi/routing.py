"""How many of a step's tokens each expert gets, as an expectation over independent routing."""

import math

import numpy as np
from numpy.typing import NDArray

_DEVIATIONS = 8


class Router:
    """Each token picks ``active`` of ``experts``, whose popularity falls as rank ** -skew."""

    def __init__(self, experts: int, active: int, skew: float = 0.0) -> None:
        chances = _chances(experts, active, skew)
        # Ranks 1, 2-3, 4-7 ... each count as one class.
        edges = [(1 << n) - 1 for n in range(1, experts.bit_length())] if skew else []
        self._classes = [(len(part), float(part.mean())) for part in np.split(chances, edges)]

    def loads(self, tokens: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Token counts above zero, and the expected number of experts that get each."""
        parts = [(_binomial(tokens, chance), size) for size, chance in self._classes]
        counts = np.concatenate([counts for (counts, _), _ in parts])
        experts = np.concatenate([size * shares for (_, shares), size in parts])
        return counts[counts > 0], experts[counts > 0]


def _chances(experts: int, active: int, skew: float) -> NDArray[np.float64]:
    """The chance that a token picks each expert: by popularity, but never above one."""
    popularity = np.arange(1, experts + 1, dtype=np.float64) ** -skew
    for certain in range(active):
        rest = popularity[certain:] * (active - certain) / popularity[certain:].sum()
        if rest[0] <= 1:
            return np.concatenate([np.ones(certain), rest])
    return np.concatenate([np.ones(active), np.zeros(experts - active)])


def _binomial(trials: int, chance: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The outcomes that are not vanishingly rare, and their probabilities."""
    if not 1e-12 < chance < 1 - 1e-12:
        return np.array([round(trials * chance)]), np.ones(1)
    mean = trials * chance
    reach = _DEVIATIONS * (math.sqrt(mean * (1 - chance)) + 1)
    counts = np.arange(max(0, int(mean - reach)), min(trials, int(mean + reach)) + 1)
    ratios = (trials - counts[:-1]) / counts[1:] * (chance / (1 - chance))
    logs = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    shares = np.exp(logs - logs.max())
    return counts, shares / shares.sum()
