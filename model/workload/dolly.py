"""Request lengths like those of two categories of the Dolly data set.

The quantiles are GPT-2 token counts of the ``instruction`` and ``response`` fields of
databricks-dolly-15k (copyright 2023 Databricks, Inc., CC BY-SA 3.0).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.workload.requests import Requests


class Category(NamedTuple):
    size: int
    prompt: tuple[int, ...]
    output: tuple[int, ...]


# fmt: off
LEVELS = (
    0, .01, .025, .05, .1, .15, .2, .25, .3, .35, .4, .45, .5, .55, .6, .65, .7, .75, .8, .85,
    .9, .925, .95, .965, .98, .99, .995, .998, .999, .9995, 1,
)
DOLLY = {
    "dolly-creative-writing": Category(
        709,
        (1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 12, 13, 14, 16, 17, 19, 20, 23, 26, 31,
         38, 42, 48, 54, 58, 72, 81, 89, 178, 178, 178),
        (1, 11, 19, 31, 52, 70, 81, 91, 101, 110, 118, 131, 144, 161, 181, 201, 234, 258, 305, 365,
         451, 513, 646, 774, 987, 1537, 1772, 1909, 2091, 2091, 2091),
    ),
    "dolly-general-qa": Category(
        2191,
        (3, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 11, 11, 12, 13, 14, 16,
         19, 22, 28, 37, 71, 137, 336, 654, 755, 755, 5579),
        (1, 5, 14, 23, 33, 43, 50, 57, 63, 71, 77, 83, 91, 99, 108, 119, 133, 148, 166, 189,
         232, 271, 325, 381, 477, 579, 735, 883, 1040, 1509, 1895),
    ),
}
# fmt: on


def draw_dolly(name: str, count: int, seed: int) -> Requests:
    """``count`` requests, or as many as the category has. More requests extend the same list."""
    category = DOLLY[name]
    levels = np.random.default_rng([seed, 0]).random((count or category.size, 2))

    def lengths(column: int, quantiles: tuple[int, ...]) -> NDArray[np.int64]:
        return np.rint(np.interp(levels[:, column], LEVELS, quantiles)).astype(np.int64)

    requests = Requests.of(lengths(0, category.prompt), lengths(1, category.output))
    return requests.noting(f"lengths are drawn from the quantiles of {name} with seed {seed}")
