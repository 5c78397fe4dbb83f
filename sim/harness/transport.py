"""How batches of cycles get to a simulator's process, and its outputs back."""

import mmap
import os
from abc import ABC, abstractmethod
from collections import deque
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from kvloom.sim.frame import Frame
from kvloom.sim.harness.packing import Packing, Rows, largest_batch


class Transport(ABC):
    """Up to two batches are on their way at once.

    Attributes:
        files: The descriptors that the simulator inherits.
        environment: What tells it of them.
    """

    files: tuple[int, ...]
    environment: dict[str, str]

    @abstractmethod
    def put(self, resets: NDArray[np.bool_], inputs: Rows) -> str:
        """Returns the player's request for this batch."""

    @abstractmethod
    def cycles_done(self) -> int:
        """Of the oldest batch."""

    @abstractmethod
    def take(self) -> tuple[Rows, Rows | None]:
        """The oldest batch's outputs, as far as it came, and their unknown bits."""


def _scratch_file(stack: ExitStack, path: str) -> int:
    stack.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND))
    return descriptor


class Rings(Transport):
    """For a direct wrapper: the frames' own words, in the shared memory of ``rows.cpp``."""

    def __init__(self, stack: ExitStack, inputs: Frame, outputs: Frame) -> None:
        self._rows = rows = 2 * largest_batch(inputs, outputs)
        driven, seen = len(inputs.words) + 1, len(outputs.words)
        stack.callback(os.close, file := os.memfd_create("kvloom-rings"))
        os.ftruncate(file, 8 * (1 + rows * (driven + seen)))
        words = np.frombuffer(mmap.mmap(file, 0), np.uint64)
        self._done, stimulus, observed = np.split(words, [1, 1 + rows * driven])
        self._inputs, self._outputs = stimulus.reshape(rows, driven), observed.reshape(rows, seen)
        self._ends = deque([0])
        self.files = (file,)
        sizes = f"{rows} {inputs.words.nbytes} {outputs.words.nbytes}"
        self.environment = {"KVLOOM_RINGS": f"{file} {sizes}"}

    def put(self, resets: NDArray[np.bool_], inputs: Rows) -> str:
        self._ends.append(self._ends[-1] + len(inputs))
        places = np.arange(self._ends[-2], self._ends[-1]) % self._rows
        self._inputs[places, :-1], self._inputs[places, -1] = inputs, resets
        return str(len(inputs))

    def cycles_done(self) -> int:
        return max(0, min(int(self._done[0]), self._ends[1]) - self._ends[0])

    def take(self) -> tuple[Rows, None]:
        places = np.arange(self.cycles_done()) + self._ends.popleft()
        return self._outputs.take(places, axis=0, mode="wrap"), None


class BitStrings(Transport):
    """For any other: a string of bits for each cycle, which the player passes through VPI."""

    def __init__(self, stack: ExitStack, folder: str, inputs: Frame, outputs: Frame) -> None:
        self._driven, self._seen = Packing(inputs), Packing(outputs)
        self._waiting: deque[int] = deque()
        self._batches = 0
        self.files = tuple(_scratch_file(stack, f"{folder}/{n}") for n in range(4))
        self.environment = {}

    def put(self, resets: NDArray[np.bool_], inputs: Rows) -> str:
        slot, self._batches = self._batches % 2, self._batches + 1
        stimulus, observed = self.files[2 * slot : 2 * slot + 2]
        reset_text = resets.astype(np.uint8)[:, None] | np.uint8(ord("0"))
        os.ftruncate(stimulus, 0)
        os.ftruncate(observed, 0)
        with open(stimulus, "ab", closefd=False) as file:
            file.write(np.hstack([reset_text, self._driven.to_text(inputs)]).data)
        self._waiting.append(observed)
        return f"{len(inputs)} {stimulus} {observed}"

    def cycles_done(self) -> int:
        return os.fstat(self._waiting[0]).st_size // (self._seen.width + 1)

    def take(self) -> tuple[Rows, Rows | None]:
        done, width = self.cycles_done(), self._seen.width + 1
        text = np.frombuffer(os.pread(self._waiting.popleft(), done * width, 0), np.uint8)
        return self._seen.from_text(text.reshape(done, width)[:, 1:])
