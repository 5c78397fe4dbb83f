"""One stream's text on the twin."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kvloom.model.engine.compiler import Program
from kvloom.model.engine.session import EngineSession, NotFiniteError, Seat
from kvloom.spec import progress


class Speaker:
    """If it ``records``, every token goes through the head too, and leaves its numbers here.

    Attributes:
        cycles: Those of each generated token, and ``prompt_cycles`` those before the first.
        states, logits: For each position, as ``EngineSession`` gives them.
    """

    def __init__(self, session: EngineSession, program: Program, *, records: bool = False) -> None:
        self.session, self.program, self.records = session, program, records
        self.cycles: list[int] = []
        self.prompt_cycles = 0
        self.states: list[NDArray[np.float32]] = []
        self.logits: list[NDArray[np.float32]] = []

    def speak(self, prompt: Sequence[int]) -> Iterator[int]:
        """The likeliest tokens. The prompt's last is the first to be timed as a whole token."""
        session = self.session
        self._read(prompt[:-1])
        self.prompt_cycles, seat = session.now, Seat(0, len(prompt) - 1, prompt[-1])
        while True:
            began = session.now
            try:
                token = int(session.run(session.generate(self.program, [seat]))[0, 0])
            except NotFiniteError:
                if not self.records:
                    raise
                return
            finally:
                self.cycles.append(session.now - began)
                self._record(1)
            yield token
            seat = Seat(0, seat.position + 1, token)

    def _read(self, tokens: Sequence[int]) -> None:
        session, size = self.session, self.session.params.seats
        instructions = None if self.records else self.program.prompt_instructions
        seats = [Seat(0, *each) for each in enumerate(tokens)]
        with progress.task("reading the prompt", len(seats)) as advance:
            for group in (seats[first : first + size] for first in range(0, len(seats), size)):
                session.run(session.start(group, instructions))
                self._record(len(group))
                advance(len(group))

    def _record(self, seats: int) -> None:
        for seat in range(seats * self.records):
            self.states.append(self.session.states(self.program, seat))
            self.logits.append(self.session.logits(self.program, seat))
