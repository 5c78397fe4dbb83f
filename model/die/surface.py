"""Values measured at every crossing of three axes, and read off between and beyond them."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from kvloom.model.jit import inlined, kernel
from kvloom.spec.params import Params, param

Size = Annotated[int, Field(ge=1, le=1 << 48)]

# An axis is packed as a row of these three numbers, and then its points.
STEP, _PERIOD, _COUNT, _POINTS = range(4)


class Axis(Params):
    """Hardware works in whole units, so a cost climbs in stairs rather than along a line.

    Sizes round up to ``step``. With a ``period``, the stairs measured in the second period repeat
    in every later one, so that later points need only be at multiples of it.
    """

    points: tuple[Size, ...] = param(..., "The sizes measured, ascending", min_length=2)
    step: int = param(
        0, "Sizes round up to a multiple of this; 0 for no rounding", ge=0, le=1 << 48
    )
    period: int = param(0, "The distance after which the stairs repeat", ge=0, le=1 << 48)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(a >= b for a, b in itertools.pairwise(self.points)):
            raise ValueError("the points of an axis must ascend")
        return self


def axis_of(unit: int, counts: Iterable[int], *, step: bool = True, period: int = 0) -> Axis:
    """An axis with its points and its period counted in ``unit``, to which sizes may round up."""
    points = tuple(unit * count for count in sorted(set(counts)))
    return Axis(points=points, step=unit * step, period=unit * period)


class Surface(Params):
    """Linear along each axis between the points, and continued linearly beyond them."""

    axes: tuple[Axis, Axis, Axis] = param(..., "The last varies fastest in the values")
    values: tuple[Annotated[float, Field(ge=0)], ...] = param(..., "One at each crossing")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.values) != (crossings := math.prod(len(axis.points) for axis in self.axes)):
            raise ValueError(f"there are {len(self.values)} values for {crossings} crossings")
        return self

    @classmethod
    def measure(
        cls, axes: tuple[Axis, Axis, Axis], value: Callable[[int, int, int], float]
    ) -> Self:
        crossings = itertools.product(*(axis.points for axis in axes))
        return cls(axes=axes, values=tuple(float(f"{value(*at):.7g}") for at in crossings))

    @cached_property
    def packed(self) -> tuple[Any, Any]:
        """The form that ``read_off`` takes."""
        axes = np.zeros((3, _POINTS + max(len(axis.points) for axis in self.axes)))
        for row, axis in zip(axes, self.axes, strict=True):
            numbers = axis.step, axis.period, len(axis.points), *axis.points
            row[: len(numbers)] = numbers
        return axes, np.reshape(self.values, [len(axis.points) for axis in self.axes])


@kernel
def read_off(packed: Any, x: float, y: float, z: float) -> float:
    axes, values = packed
    total = 0.0
    for x_at, x_sign in _anchors(axes[0], x):
        for y_at, y_sign in _anchors(axes[1], y):
            for z_at, z_sign in _anchors(axes[2], z):
                sign = x_sign * y_sign * z_sign
                if sign != 0:
                    total += sign * _between(axes, values, x_at, y_at, z_at)
    # Continuing a line below the first point must never give a cost under zero.
    return max(total, 0.0)


@kernel
def _anchors(axis: Any, size: float) -> tuple[tuple[float, float], ...]:
    """Signed sizes whose values add up to this size's: the end of its period, less the rest."""
    step, period = axis[STEP], axis[_PERIOD]
    if step:
        size = np.ceil(size / step - 1e-9) * step
    if not period or size <= 2 * period:
        return (size, 1.0), (size, 0.0), (size, 0.0)
    end = np.ceil(size / period) * period
    return (end, 1.0), (2 * period, -1.0), (2 * period - (end - size), 1.0)


@kernel
def _between(axes: Any, values: Any, x: float, y: float, z: float) -> float:
    (i, u), (j, v), (k, w) = _locate(axes[0], x), _locate(axes[1], y), _locate(axes[2], z)
    total = 0.0
    for a in range(2):
        for b in range(2):
            line = (1 - w) * values[i + a, j + b, k] + w * values[i + a, j + b, k + 1]
            total += line * (u if a else 1 - u) * (v if b else 1 - v)
    return total


@inlined
def _locate(axis: Any, size: float) -> tuple[int, float]:
    index = 0
    while index + 2 < axis[_COUNT] and axis[_POINTS + index + 1] <= size:
        index += 1
    low, high = axis[_POINTS + index], axis[_POINTS + index + 1]
    return index, (size - low) / (high - low)
