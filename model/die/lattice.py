"""A kernel measured on a golden twin at every crossing of three axes."""

import bisect
import itertools
import math
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from kvloom.model.die.roofline import Peaks
from kvloom.model.die.work import Amount, Cost, Work, anywhere
from kvloom.spec.params import Params, param

Size = Annotated[int, Field(ge=1, le=1 << 48)]


class Axis(Params):
    """Hardware works in whole steps (a DRAM row, a round of channels), so sizes round up to one."""

    name: str = param(..., "The size that it measures")
    points: tuple[Size, ...] = param(..., "The sizes measured, ascending", min_length=2)
    time_step: Size = param(1, "Time is that of the next multiple of this size")
    energy_step: Size = param(1, "The same for energy")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(a >= b for a, b in itertools.pairwise(self.points)):
            raise ValueError(f"the points of axis {self.name} must ascend")
        return self

    def locate(self, size: Amount, step: int) -> tuple[Amount, Amount]:
        """The interval to interpolate in, and how far along it ``size`` lies."""
        size = -(-size // step) * step
        last = len(self.points) - 1
        if isinstance(size, np.ndarray):
            points = np.array(self.points)
            index = np.searchsorted(points[1:last], size, side="right")
        else:
            points = self.points
            index = bisect.bisect(points, size, 1, last) - 1
        low = points[index]
        return index, (size - low) / (points[index + 1] - low)


class Lattice(Params):
    """Linear along each axis between the points, and continued linearly beyond them."""

    origin: Literal["cycle-level"] = "cycle-level"
    operand_bytes: float = param(..., "Bytes of a weight, or of a token in a KV stream", gt=0)
    axes: tuple[Axis, Axis, Axis] = param(..., "The last axis varies fastest in the values")
    time_s: tuple[Annotated[float, Field(gt=0)], ...] = param(..., "At each crossing", unit="s")
    energy_j: tuple[Annotated[float, Field(ge=0)], ...] = param(..., "At each crossing", unit="J")

    @model_validator(mode="after")
    def _check(self) -> Self:
        crossings = math.prod(len(axis.points) for axis in self.axes)
        if not len(self.time_s) == len(self.energy_j) == crossings:
            raise ValueError(f"time_s and energy_j each need {crossings} values, one a crossing")
        return self

    @cached_property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return tuple(
            (max(1, axis.points[0] - axis.time_step + 1), axis.points[-1]) for axis in self.axes
        )

    def cost(self, peaks: Peaks, work: Work) -> Cost:
        # Operands of another width are taken as so many more, or fewer, along the first axis.
        scale = work.operand_bytes / self.operand_bytes
        first, second, third = self.axes
        x, y, z = work.shape[0] * scale, work.shape[1], work.shape[2]
        time_s = self._interpolate(
            self.time_s,
            first.locate(x, first.time_step),
            second.locate(y, second.time_step),
            third.locate(z, third.time_step),
        )
        energy_j = self._interpolate(
            self.energy_j,
            first.locate(x, first.energy_step),
            second.locate(y, second.energy_step),
            third.locate(z, third.energy_step),
        )
        beyond = scale != 1 or outside((x, y, z), self.ranges)
        return Cost(time_s * work.copies, energy_j * work.copies, beyond)

    def _interpolate(self, values: Amount, *located: tuple[Amount, Amount]) -> Amount:
        (i, x), (j, y), (k, z) = located
        row = len(self.axes[2].points)
        plane = row * len(self.axes[1].points)
        corner = i * plane + j * row + k
        if isinstance(corner, np.ndarray):
            values = np.array(values)

        def along_row(at: Amount) -> Amount:
            return values[at] + z * (values[at + 1] - values[at])

        near = (1 - y) * along_row(corner) + y * along_row(corner + row)
        far = (1 - y) * along_row(corner + plane) + y * along_row(corner + plane + row)
        # Continuing a line below the first point must never give a cost under zero.
        return abs(near + x * (far - near))


def outside(shape: tuple[Amount, ...], ranges: tuple[tuple[float, float], ...]) -> bool:
    for size, (low, high) in zip(shape, ranges, strict=True):
        if anywhere((size < low) | (size > high)):
            return True
    return False
