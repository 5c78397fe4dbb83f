"""A whole run of a bench on any engine: in lock-step, or checking transactions alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvloom.sim.bench import Bench, BenchError, PortBench
from kvloom.sim.harness.divergence import Divergence
from kvloom.sim.harness.engine import Engine
from kvloom.sim.harness.lockstep import Comparison, compare
from kvloom.sim.harness.record import Recording
from kvloom.sim.trace.write import Stretch
from kvloom.spec.errors import InputError

CHECKS = ("cycles", "transactions")
Observer = Callable[[Stretch, Stretch], object]
"""Gets the golden side and the RTL's side of each stretch."""


@dataclass(frozen=True)
class Verdict:
    """``failure`` is a failed assertion, a failed end-to-end check or a hang, in words."""

    cycles: int
    divergence: Divergence | None
    failure: str | None
    counters: Mapping[str, Any]

    @property
    def match(self) -> bool:
        return not (self.divergence or self.failure)

    def require_match(self) -> Mapping[str, Any]:
        """Return the counters, or raise ``BenchError`` with what went wrong."""
        if not self.match:
            raise BenchError(str(self.divergence or self.failure))
        return self.counters


def require_check(bench: Bench, check: str) -> None:
    if check not in CHECKS:
        raise InputError(f"--check {check}: choose {' or '.join(CHECKS)}")
    if check == "transactions" and not isinstance(bench, PortBench):
        raise InputError(
            f"{type(bench).__name__} follows its twin cycle by cycle and cannot check "
            "transactions alone; leave out --check, or make it a PortBench"
        )


def run(
    bench: Bench,
    engine: Engine,
    cycles: int,
    *,
    check: str = "cycles",
    mid_reset: bool = True,
    seed: int = 1,
    observe: Observer = lambda golden, rtl: None,
) -> Verdict:
    """Offer work for ``cycles``, then drain."""
    require_check(bench, check)
    if check == "cycles":
        return lock_step(Recording(bench, cycles, mid_reset=mid_reset, seed=seed), engine, observe)
    assert isinstance(bench, PortBench)
    recording = Recording(_Following(bench, engine), cycles, mid_reset=mid_reset, seed=seed)
    done = 0
    for batch in recording:
        stretch = Stretch(batch.first, batch.resets, batch.inputs, batch.golden)
        observe(stretch, stretch)
        done = stretch.end
    return _verdict(recording, Comparison(done))


def lock_step(recording: Recording, engine: Engine, observe: Observer) -> Verdict:
    return _verdict(recording, compare(recording, recording.bench.outputs, engine, observe))


def _verdict(recording: Recording, compared: Comparison) -> Verdict:
    done, divergence, failure = compared
    # The twin runs ahead, so its own failure counts only if the RTL followed it that far.
    failure = failure or (None if divergence else recording.failure)
    counters = {} if divergence or failure else recording.counters
    return Verdict(done, divergence, failure and f"cycle {failure[0]:,}: {failure[1]}", counters)


class _Following(Bench):
    """A bench with the RTL in the place of its twin, which costs a round trip for each cycle."""

    def __init__(self, bench: PortBench, engine: Engine) -> None:
        self.bench, self.engine = bench, engine
        self.inputs, self.outputs, self.patience = bench.inputs, bench.outputs, bench.patience
        self.reset_count, self.started = bench.reset_count, False

    def _cycle(self, *, reset: bool) -> None:
        inputs = np.zeros_like(self.inputs.words) if reset else self.inputs.words.copy()
        self.engine.submit(np.array([reset]), inputs[None])
        response = self.engine.collect()
        if response.failure:
            raise BenchError(response.failure[1])
        self.outputs.words[:] = response.values[0]
        if response.unknown is None or reset:
            return
        for wire in self.outputs.wires:
            # Wider wires may be X while they mean nothing; X in one that counts reads as zero.
            matters = self.outputs[wire.valid] if wire.valid else wire.width == 1
            if matters and response.unknown[0, self.outputs.spans[wire.name]].any():
                raise BenchError(f"{wire.name} is X")

    def reset(self) -> None:
        if self.started:
            self._cycle(reset=True)
        self.started = True
        self.bench.reset()

    def step(self) -> None:
        self.bench.drive()
        self._cycle(reset=False)
        self.bench.observe()
        self.progress = self.bench.progress

    def drain(self) -> None:
        self.bench.drain()

    @property
    def idle(self) -> bool:
        return self.bench.idle

    def finish(self) -> Mapping[str, Any]:
        # What the twin would have counted is zero here, and says nothing of the RTL.
        return {name: count for name, count in self.bench.finish().items() if np.any(count)}
