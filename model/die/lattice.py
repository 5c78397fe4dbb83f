"""A kernel measured on a golden twin."""

import math
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from kvloom.model.die.roofline import Peaks
from kvloom.model.die.surface import STEP, Size, Surface, read_off
from kvloom.model.die.work import Amount, Cost, Work, larger, outside, smaller
from kvloom.model.jit import kernel
from kvloom.spec.params import Params, param

Span = tuple[Size, Size]
_VALUE_BYTES = 2
_SAMPLES = 2 * (np.arange(16) * (math.sqrt(5) - 1) / 2 % 1) - 1
_SAMPLES = np.concatenate([_SAMPLES, -_SAMPLES])
"""Places in a chunk, from -1 to 1, that beat with no period of an axis."""


class Lattice(Params):
    """Surfaces of time and energy over a kernel's three sizes.

    With ``units``, the surfaces are those of one of so many equal units, and the first two sizes
    are cut into a block for each. The cut is the first with the least ``cut_cost``.
    """

    origin: Literal["cycle-level"] = "cycle-level"
    operand_bytes: float = param(..., "Bytes of a weight, or of a token in a KV stream", gt=0)
    ranges: tuple[Span, Span, Span] = param(..., "The least and most of each size that it covers")
    units: int = param(1, "Units that share the work; a power of two", ge=1, le=1 << 16)
    pause_s: float = param(0.0, "A regular pause, such as a DRAM refresh", unit="s", ge=0)
    pause_energy_j: float = param(0.0, "What a pause costs each unit", unit="J", ge=0)
    pause_every_s: float = param(1.0, "From the start of one pause to the next", unit="s", gt=0)
    time_s: Surface = param(..., "Time without pauses", unit="s")
    energy_j: Surface = param(..., "Energy", unit="J")
    cut_cost: Surface | None = param(None, "What a block scores; its time if not given")
    query_by_query: bool = param(False, "Attention: it was measured for one query of a chunk")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.units & (self.units - 1):
            raise ValueError("units must be a power of two")
        if self.units > 1 and not all(axis.step for axis in self.time_s.axes[:2]):
            raise ValueError("with units, the first two axes of time_s need a step")
        if self.pause_s >= self.pause_every_s:
            raise ValueError("pause_s must be less than pause_every_s")
        if min(self.time_s.values) <= 0:
            raise ValueError("every value of time_s must be above 0")
        return self

    @cached_property
    def _packed(self) -> tuple[Any, ...]:
        surfaces = self.time_s, self.energy_j, self.cut_cost or self.time_s
        pause = self.pause_s, self.pause_energy_j, self.pause_every_s
        return *(surface.packed for surface in surfaces), self.units, *pause

    def cost(self, peaks: Peaks, work: Work) -> Cost:
        # Longer operands are taken as so many more along the first axis. The multipliers are 16
        # bits wide, so narrow values take as long as wide ones, and save only the reading.
        stored = work.operand_bytes / self.operand_bytes
        scale = max(stored, _VALUE_BYTES * work.operand_values / self.operand_bytes)
        x, y, z = work.shape
        if self.query_by_query and work.walk is not None:
            z = z / (queries := work.vectors / y)
            time_s, energy_j = self._read_chunk(x * scale, y, z, (work.walk - 1) * scale, queries)
        else:
            time_s, energy_j = self._read(x * scale, y, z)
        time_s, energy_j = time_s * work.copies, energy_j * work.copies
        # A line continued far past the measured points may slip just under the hardware's limits.
        time_s = larger(time_s, work.flops / peaks.peak_flops)
        if peaks.bank_bandwidth:
            time_s = larger(time_s, work.bytes / peaks.bank_bandwidth)
        if (narrow := work.operand_bytes / work.operand_values / _VALUE_BYTES) < 1:
            # Keys and then values are streamed, so a latent that serves as both is read twice.
            share = narrow if work.operand_values == 1 else 0.5 if work.fp8 else 1
            multiplying_j = smaller(work.flops * peaks.flop_energy_j, energy_j)
            energy_j = multiplying_j + share * (energy_j - multiplying_j)
        return Cost(time_s, energy_j, scale != 1 or outside((x * scale, y, z), self.ranges))

    def _read_chunk(
        self, x: Amount, y: Amount, z: Amount, reach: Amount, queries: Amount
    ) -> tuple[Amount, Amount]:
        """For queries whose contexts lie evenly within ``reach`` of ``x``."""
        x, y, z, reach = (np.expand_dims(size, -1) for size in (x, y, z, reach))
        costs = self._read(x + reach * _SAMPLES, y, z)
        time_s, energy_j = (queries * cost.mean(axis=-1) for cost in costs)
        return time_s, energy_j

    def _read(self, x: Amount, y: Amount, z: Amount) -> tuple[Amount, Amount]:
        if not isinstance(x + y + z, np.ndarray):
            return _cost(self._packed, float(x), float(y), float(z))
        sizes = np.array(np.broadcast_arrays(x, y, z), float)
        time_s, energy_j = costs = np.empty((2, *sizes.shape[1:]))
        _costs(self._packed, sizes.reshape(3, -1), costs.reshape(2, -1))
        return time_s, energy_j


@kernel
def _costs(packed: Any, sizes: Any, costs: Any) -> None:
    for at in range(sizes.shape[1]):
        costs[0, at], costs[1, at] = _cost(packed, sizes[0, at], sizes[1, at], sizes[2, at])


@kernel
def _cost(packed: Any, x: float, y: float, z: float) -> tuple[float, float]:
    times, energies, scores, units, pause_s, pause_j, pause_every_s = packed
    blocks = 1.0
    if units > 1:
        x_step, y_step = times[0][0, STEP], times[0][1, STEP]
        x_steps, y_steps = np.ceil(x / x_step), np.ceil(y / y_step)
        least, parts = math.inf, 1
        while parts <= units:
            across, down = min(parts, x_steps), min(units // parts, y_steps)
            width, height = x_steps / across * x_step, y_steps / down * y_step
            found = read_off(scores, width, height, z)
            if found < least * (1 - 1e-9):
                least, x, y, blocks = found, width, height, across * down
            parts *= 2
    # The mean block: its time rounds up to that of the largest, and its energy does not.
    time_s = read_off(times, x, y, z)
    pauses = np.floor(max(time_s - pause_s, 0) / (pause_every_s - pause_s))
    return time_s + pauses * pause_s, blocks * (read_off(energies, x, y, z) + pauses * pause_j)
