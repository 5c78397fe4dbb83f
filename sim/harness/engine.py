"""What the lock-step loop asks of a simulator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.harness.packing import Rows


@dataclass(frozen=True)
class Response:
    """The RTL's outputs for a batch. There are fewer rows than cycles if it stopped part-way.

    Attributes:
        unknown: The bits that were X or Z, if any were.
        failure: The first cycle in which an assertion failed or the simulator stopped, and why.
    """

    values: Rows
    unknown: Rows | None = None
    failure: tuple[int, str] | None = None


class Engine(ABC):
    """A design that has just been reset. Up to two batches may be in it at once.

    Attributes:
        absent: Probes that this RTL does not have, and which are therefore not compared.
    """

    absent: frozenset[str] = frozenset()

    @abstractmethod
    def submit(self, resets: NDArray[np.bool_], inputs: Rows) -> None:
        """Start on the next cycles."""

    @abstractmethod
    def collect(self) -> Response:
        """Wait for the oldest batch."""
