"""What a lock-step bench provides. A bench knows nothing of the simulator or the RTL's outputs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.frame import Frame
from kvloom.spec.errors import InputError


class BenchError(AssertionError):
    """An end-to-end property failed, or the stimulus never exercised what it should."""


class Bench(ABC):
    """Stimulus, a golden twin and end-to-end checks for one design.

    The harness calls ``reset``, then ``step`` once a cycle. It drives ``inputs`` into the RTL and
    compares every wire of ``outputs`` just before the clock edge. Several times it resets the RTL
    and calls ``reset`` again. At the end it calls ``drain``, steps until ``idle``, and calls
    ``finish``. End-to-end checks read the twin's outputs, which lock-step shows to be the RTL's.

    Attributes:
        inputs: Every input port but the clock and reset.
        outputs: Every output port, and any probes.
        progress: Any count that rises while useful work gets done. A run in which it stands
            still for ``patience`` cycles while the bench is not ``idle`` has hung.
        cover_goals: The cover points, and how often a run should ``cover`` each.
        reset_states: The states in which a reset must be tried. The harness aims one at each of
            them that ``current_states`` names, and each is a cover point.
        reset_count: Further resets, at random times in the first third of the run.
        drives_reset: In a reset's cycle, ``step`` drives the inputs, and ``reset`` follows. The
            twin must then keep whatever that cycle writes to a memory. If not, they are zero.
    """

    inputs: Frame
    outputs: Frame
    progress: int = 0
    patience: int = 10_000
    cover_goals: Mapping[str, int] = MappingProxyType({})
    reset_states: tuple[str, ...] = ()
    reset_count: int = 3
    drives_reset: bool = False

    @abstractmethod
    def reset(self) -> None:
        """Put the twin in its reset state and forget the work in flight."""

    @abstractmethod
    def step(self) -> None:
        """Fill both frames for this cycle, then take the twin over the clock edge."""

    def step_many(self, inputs: NDArray[np.uint64], outputs: NDArray[np.uint64]) -> int:
        """Take at least one step, with a row of each frame's words for each; return how many.

        A bench whose steps are compiled overrides this, and may fill every row.
        """
        self.step()
        inputs[0], outputs[0] = self.inputs.words, self.outputs.words
        return 1

    def predict(self) -> None:
        """For directed tests: fill ``outputs`` from ``inputs`` by the twin alone, and take it over
        the clock edge. Call ``reset`` first, and do not mix this with ``step``."""
        raise InputError(f"{type(self).__name__} has no predict(), so it cannot take your stimulus")

    @cached_property
    def cover_hits(self) -> Counter[str]:
        return Counter()

    def cover(self, point: str, times: Any = 1) -> None:
        """Count a cover point. ``times`` may be a condition."""
        if times:
            self.cover_hits[point] += int(times)

    def aim_for(self, points: Mapping[str, Any]) -> None:
        """Declare cover points: each with its goal, or with whether these parameters allow it."""
        self.cover_goals = {point: int(goal) for point, goal in points.items() if goal}

    def current_states(self) -> Iterable[str]:
        """Those of ``reset_states`` that the twin is in."""
        return ()

    @abstractmethod
    def drain(self) -> None:
        """Start no new work from now on."""

    @property
    @abstractmethod
    def idle(self) -> bool:
        """Whether all the work that was started has finished."""

    @abstractmethod
    def finish(self) -> Mapping[str, Any]:
        """Make the last checks, raising ``BenchError``, and return counters of what was checked."""


class PortBench(Bench):
    """A bench whose drivers and scoreboards know the design by its ports alone.

    It can therefore also check RTL with other latencies (``--check transactions``). The harness
    then never calls ``predict``, and fills the ports of ``outputs`` from the RTL instead.
    """

    @abstractmethod
    def drive(self) -> None:
        """Fill ``inputs`` for this cycle."""

    @abstractmethod
    def predict(self) -> None:
        """Fill ``outputs`` from the twin, and take it over the clock edge."""

    @abstractmethod
    def observe(self) -> None:
        """Act on this cycle's handshakes, and check what arrived."""

    def step(self) -> None:
        self.drive()
        self.predict()
        self.observe()
