"""A bench's stimulus and expected outputs, taken a batch of cycles at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.harness.packing import Packing, Rows
from kvloom.spec.errors import InputError

_BATCH_BITS = 1 << 22
_BATCH_CYCLES = 2048


@dataclass(frozen=True)
class Batch:
    """Cycles from ``first`` on. ``golden`` is masked by ``valid``, and is zero during reset."""

    first: int
    resets: NDArray[np.bool_]
    inputs: Rows
    golden: Rows


class Recording:
    """Iterate once to run a bench: work for ``cycles``, a reset a third of the way, and a drain.

    Attributes:
        counters: What the bench's ``finish`` returned.
        failure: The cycle and the reason, if the run hung or an end-to-end check failed.
    """

    def __init__(self, bench: Bench, cycles: int, *, mid_reset: bool = True) -> None:
        self.bench = bench
        self.cycles = cycles
        self.counters: Mapping[str, Any] = {}
        self.failure: tuple[int, str] | None = None
        self._reset_at = cycles // 3 if mid_reset and cycles >= 3 else -1
        self._cycle = 0

    def __iter__(self) -> Iterator[Batch]:
        inputs, outputs = self.bench.inputs, self.bench.outputs
        driven, seen = Packing(inputs), Packing(outputs)
        largest = max(16, min(_BATCH_CYCLES, _BATCH_BITS // (1 + driven.width + seen.width)))
        steps, size, first = self._steps(), 16, 0
        while True:
            resets = np.zeros(size, np.bool_)
            stimulus = np.zeros((size, len(inputs.words)), np.uint64)
            golden = np.zeros((size, len(outputs.words)), np.uint64)
            count = 0
            for row, reset in zip(range(size), steps, strict=False):
                if reset:
                    resets[row] = True
                else:
                    stimulus[row], golden[row] = inputs.words, outputs.words
                count += 1
            if not count:
                return
            stimulus &= driven.used
            seen.mask(golden)
            yield Batch(first, resets[:count], stimulus[:count], golden[:count])
            # Small batches first, so that an early mismatch is reported at once.
            first, size = first + count, min(largest, 4 * size)

    def _steps(self) -> Iterator[bool]:
        """Fill the frames once for each cycle, and yield whether it is the reset."""
        bench = self.bench
        try:
            bench.reset()
            progress, moved_at = bench.progress, 0
            while True:
                if self._cycle == self.cycles:
                    bench.drain()
                if self._cycle >= self.cycles and bench.idle:
                    break
                if self._cycle == self._reset_at:
                    bench.reset()
                else:
                    bench.step()
                yield self._cycle == self._reset_at
                self._cycle += 1
                if bench.progress != progress or bench.idle:
                    progress, moved_at = bench.progress, self._cycle
                elif self._cycle - moved_at >= bench.patience:
                    self.failure = (
                        self._cycle,
                        f"the run hung: work is outstanding, and none has moved for "
                        f"{bench.patience:,} cycles, since cycle {moved_at:,}",
                    )
                    return
            if not self._cycle:
                raise InputError("the bench ran no cycle, so nothing was checked; raise --cycles")
            self.counters = dict(bench.finish())
        except BenchError as error:
            self.failure = self._cycle, f"a check failed: {error}"
