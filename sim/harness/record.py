"""A bench's stimulus and expected outputs, taken a batch of cycles at a time."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from threading import Thread
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.harness.packing import Packing, Rows, largest_batch
from kvloom.sim.harness.resets import Resets
from kvloom.spec import progress
from kvloom.spec.errors import InputError

_NOTICEABLE_S = 2


@dataclass(frozen=True)
class Batch:
    """Cycles from ``first`` on. ``golden`` is masked by ``valid``, and is zero during reset."""

    first: int
    resets: NDArray[np.bool_]
    inputs: Rows
    golden: Rows


class Recording:
    """Iterate once to run a bench: work for ``cycles``, with resets in it, and a drain.

    Attributes:
        counters: What the bench's ``finish`` returned.
        failure: The cycle and the reason, if the run hung or an end-to-end check failed.
    """

    def __init__(self, bench: Bench, cycles: int, *, mid_reset: bool = True, seed: int = 1) -> None:
        self.bench = bench
        self.cycles = cycles
        self.counters: Mapping[str, Any] = {}
        self.failure: tuple[int, str] | None = None
        self._resets = Resets(bench, cycles * mid_reset, seed)
        self._cycle = self._moved_at = self._progress = 0
        self._batches = self._record()

    def __iter__(self) -> Iterator[Batch]:
        return self._batches

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Take the first batch meanwhile, in another thread, because that may compile the twin."""
        first: Future[list[Batch]] = Future()

        def start() -> None:
            try:
                first.set_result(list(islice(self._batches, 1)))
            except BaseException as error:
                first.set_exception(error)

        # An executor's thread would hold Ctrl-C up until the compiler had finished.
        (thread := Thread(target=start, daemon=True)).start()
        try:
            yield
        except Exception:
            thread.join()
            raise
        thread.join(_NOTICEABLE_S)
        with progress.detour(progress.COMPILING) if thread.is_alive() else nullcontext():
            self._batches = chain(first.result(), self._batches)

    def _record(self) -> Iterator[Batch]:
        inputs, outputs = self.bench.inputs, self.bench.outputs
        driven, seen = Packing(inputs), Packing(outputs)
        size, largest, goes_on = 16, largest_batch(inputs, outputs), True
        while goes_on:
            stimulus = np.empty((size, len(inputs.words)), np.uint64)
            golden = np.empty((size, len(outputs.words)), np.uint64)
            batch = Batch(self._cycle, np.zeros(size, np.bool_), stimulus, golden)
            try:
                goes_on = self._fill(batch)
            except BenchError as error:
                self.failure, goes_on = (self._cycle, f"a check failed: {error}"), False
            if count := self._cycle - batch.first:
                driven.require_fit(stimulus[:count])
                seen.mask(golden[:count])
                seen.require_fit(golden[:count])
                yield Batch(batch.first, batch.resets[:count], stimulus[:count], golden[:count])
            # Small batches come first, so that an early mismatch shows at once.
            size = min(largest, 4 * size)

    def _fill(self, batch: Batch) -> bool:
        """Returns whether the run goes on."""
        bench = self.bench
        if not self._cycle:
            bench.reset()
            self._progress = bench.progress
        while (row := self._cycle - batch.first) < len(batch.resets):
            if self._cycle == self.cycles:
                bench.drain()
            if self._cycle >= self.cycles and bench.idle:
                self._finish()
                return False
            if self._resets.is_due(self._cycle):
                self._reset(batch, row)
            else:
                end = row + self._resets.free_cycles(self._cycle, max(1, self.cycles - self._cycle))
                self._cycle += bench.step_many(batch.inputs[row:end], batch.golden[row:end])
            if bench.progress != self._progress or bench.idle:
                self._progress, self._moved_at = bench.progress, self._cycle
            elif self._cycle - self._moved_at >= bench.patience:
                self.failure = (
                    self._cycle,
                    f"the run hung: work is outstanding, and none has moved for "
                    f"{bench.patience:,} cycles, since cycle {self._moved_at:,}",
                )
                return False
        return True

    def _reset(self, batch: Batch, row: int) -> None:
        batch.inputs[row] = 0
        if self.bench.drives_reset:
            self.bench.step_many(batch.inputs[row : row + 1], batch.golden[row : row + 1])
        batch.resets[row], batch.golden[row] = True, 0
        self.bench.reset()
        self._cycle += 1

    def _finish(self) -> None:
        if not self._cycle:
            raise InputError("the bench ran no cycle, so nothing was checked; raise --cycles")
        self.counters = dict(self.bench.finish())
