"""The lock-step comparison: every wire, on every cycle, up to the first that differs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kvloom.sim.frame import Frame
from kvloom.sim.harness.divergence import Divergence, describe
from kvloom.sim.harness.engine import Engine, Response
from kvloom.sim.harness.packing import Packing
from kvloom.sim.harness.record import Batch
from kvloom.sim.trace.write import Stretch


class Comparison(NamedTuple):
    """``cycles`` were compared. ``failure`` is an assertion, or a simulator that stopped."""

    cycles: int
    divergence: Divergence | None = None
    failure: tuple[int, str] | None = None


def compare(
    batches: Iterable[Batch],
    outputs: Frame,
    engine: Engine,
    observe: Callable[[Stretch, Stretch], object],
) -> Comparison:
    """Play ``batches`` on ``engine``. ``observe`` gets both sides of all that is compared."""
    packing = Packing(outputs)
    spans = (outputs.spans[name] for name in engine.absent)
    absent = [word for span in spans for word in range(span.start, span.stop)]
    cycles = 0
    for batch, response in responses(batches, engine):
        count = len(response.values)
        failure = response.failure
        if failure and failure[0] < batch.first + count:
            count = max(0, failure[0] + 1 - batch.first)
        resets, golden, rtl = batch.resets[:count], batch.golden[:count], response.values[:count]
        rtl[:, absent] = golden[:, absent]
        packing.mask(rtl)
        rtl[resets] = 0
        wrong = (golden != rtl).any(axis=1)
        if (unknown := response.unknown) is not None:
            unknown = unknown[:count]
            unknown[resets] = 0
            wrong |= unknown.any(axis=1)

        divergence = None
        if wrong.any():
            row = int(wrong.argmax())
            doubt = np.zeros_like(rtl[row]) if unknown is None else unknown[row]
            divergence = describe(outputs, batch.first + row, golden[row], rtl[row], doubt)
            count = row + 1
        shared = batch.first, resets[:count], batch.inputs[:count]
        observe(
            Stretch(*shared, golden[:count]),
            Stretch(*shared, rtl[:count], None if unknown is None else unknown[:count]),
        )
        cycles = batch.first + count
        # The simulator runs ahead, so its failure may belong to a cycle that is still to come.
        due = failure and (failure[0] < cycles or (not divergence and count < len(batch.resets)))
        if divergence or due:
            return Comparison(cycles, divergence, failure if due else None)
    return Comparison(cycles)


def responses(batches: Iterable[Batch], engine: Engine) -> Iterator[tuple[Batch, Response]]:
    """Keep the simulator one batch ahead, so that it works while the twin does."""
    waiting: deque[Batch] = deque()
    for batch in batches:
        engine.submit(batch.resets, batch.inputs)
        waiting.append(batch)
        if len(waiting) == 2:
            yield waiting.popleft(), engine.collect()
    while waiting:
        yield waiting.popleft(), engine.collect()
