"""What a lock-step bench provides. A bench knows nothing of the simulator or the RTL's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from kvloom.sim.frame import Frame


class BenchError(AssertionError):
    """An end-to-end property failed, or the stimulus never exercised what it should."""


class Bench(ABC):
    """Stimulus, a golden twin and end-to-end checks for one design.

    The harness calls ``reset``, then ``step`` once a cycle. It drives ``inputs`` into the RTL and
    compares every wire of ``outputs`` just before the clock edge. Part-way it resets the RTL and
    calls ``reset`` again. At the end it calls ``drain``, steps until ``idle``, and calls
    ``finish``. End-to-end checks read the twin's outputs, which lock-step shows to be the RTL's.

    Attributes:
        inputs: Every input port but the clock and reset.
        outputs: Every output port, and any probes.
        progress: Any count that rises while useful work gets done. A run in which it stands
            still for ``patience`` cycles while the bench is not ``idle`` has hung.
    """

    inputs: Frame
    outputs: Frame
    progress: int = 0
    patience: int = 10_000

    @abstractmethod
    def reset(self) -> None:
        """Put the twin in its reset state and forget the work in flight."""

    @abstractmethod
    def step(self) -> None:
        """Fill both frames for this cycle, then take the twin over the clock edge."""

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
