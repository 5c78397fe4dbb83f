"""A run's stimulus, kept so that another build can be given the very same."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kvloom.sim.frame import Frame
from kvloom.sim.harness import wrapper
from kvloom.sim.harness.build import Rtl, build
from kvloom.sim.harness.engine import Engine, Response
from kvloom.sim.harness.lockstep import responses
from kvloom.sim.harness.packing import largest_batch
from kvloom.sim.harness.record import Batch
from kvloom.sim.harness.session import Session
from kvloom.sim.trace.write import Stretch
from kvloom.spec.errors import ToolError
from kvloom.spec.files.write import copy_file


@dataclass
class Stimulus:
    """``file`` has a row for each of the ``cycles``: the inputs' words, and then the reset."""

    file: BinaryIO
    inputs: Frame
    cycles: int = 0

    def add(self, stretch: Stretch) -> None:
        self.file.write(np.column_stack([stretch.inputs, stretch.resets]).tobytes())
        self.cycles = stretch.end

    def play(self, engine: Engine, outputs: Frame, end: int) -> Iterator[tuple[Batch, Response]]:
        """The cycles before ``end``, or as many as the simulator lives through."""
        for batch, response in responses(
            self._batches(largest_batch(self.inputs, outputs), end), engine
        ):
            yield batch, response
            if len(response.values) < len(batch.resets):
                return

    def _batches(self, size: int, end: int) -> Iterator[Batch]:
        words = len(self.inputs.words) + 1
        self.file.seek(0)
        for first in range(0, end, size):
            data = self.file.read(8 * words * min(size, end - first))
            rows = np.frombuffer(data, np.uint64).reshape(-1, words)
            yield Batch(first, rows[:, -1] != 0, rows[:, :-1].copy(), rows[:, :0])

    def dump(self, rtl: Rtl, outputs: Frame, simulator: str, cycles: range, path: Path) -> Path:
        """Write every signal of ``rtl`` in those cycles to an FST file."""
        ports = Frame(wire for wire in outputs.wires if not wire.probe)
        built = build(rtl, self.inputs, ports, simulator, waves=True)
        with Session(
            built, self.inputs, ports, [f"+{wrapper.WAVES_FROM}={cycles.start}"]
        ) as engine:
            for _ in self.play(engine, ports, cycles.stop):
                pass
            if (waves := engine.end(wrapper.WAVES)) is None:
                raise ToolError(f"{simulator} stopped before it had written the waveforms")
            return copy_file(waves, path)
