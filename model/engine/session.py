"""A host and the twin of a core with weights, together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvloom.model.engine import memory
from kvloom.model.engine.compiler import Program
from kvloom.model.engine.engine import new_engine
from kvloom.model.engine.layout import Table
from kvloom.model.engine.run import run_engine
from kvloom.model.meshkv.session import Script, Session
from kvloom.model.records import Ints
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.errors import InputError
from kvloom.spec.fields import unpack
from kvloom.spec.vector import INSTRUCTION_BITS, PICKED


class Seat(NamedTuple):
    stream: int
    position: int
    token: int


class NotFiniteError(InputError):
    pass


class EngineSession(Session):
    """``image`` is the model's memory, ``[share, piece]``. Without it, the twin only keeps time.

    Attributes:
        on_slice: Is told the cycles of each stretch that the twin has run.
    """

    def __init__(self, params: AcceleratorParams, image: Ints | None = None) -> None:
        super().__init__(params, payloads=image is not None)
        shown = np.zeros((1, 1), np.int64) if image is None else image
        self.engine = new_engine(params, shown, payloads=self.payloads)
        self.on_slice: Callable[[int], object] = lambda cycles: None

    def restarted(self) -> "EngineSession":
        """A core that is fresh from reset, on the memories that this one has filled."""
        new = EngineSession(self.params, self.engine.memory.image)
        memories = new.machine.memories._replace(storage=self.machine.memories.storage)
        new.machine, new.instructions = new.machine._replace(memories=memories), self.instructions
        return new

    def load(self, code: bytes) -> None:
        """Put a program at the start of share 0."""
        pieces, store = np.frombuffer(code, np.int64), self.engine.memory
        if self.payloads:
            store.image[0, : len(pieces)] = pieces
        else:
            self.engine = self.engine._replace(memory=store._replace(image=pieces[None].copy()))
        self.instructions = 8 * len(code) // INSTRUCTION_BITS

    @property
    def activity(self) -> int:
        return max(super().activity, memory.last_word_at(self.engine.memory))

    def run_until(self, end: int) -> bool:
        began, has_settled = self.now, run_engine(self.machine, self.engine, end)
        self.on_slice(self.now - began)
        return has_settled

    def start(
        self, seats: Sequence[Seat], instructions: int | None = None, steps: int = 1
    ) -> Script[None]:
        """Seat these tokens, and run the program's first ``instructions``, or all."""
        host = self.engine.vector.host
        for number, seat in enumerate(seats):
            host.seat_valid, host.seat_number = 1, number
            host.seat_stream, host.seat_position, host.seat_token = seat
            yield
        host.run_valid, host.run_last_seat, host.run_steps = 1, len(seats) - 1, steps
        host.run_instructions = self.instructions if instructions is None else instructions
        yield

    def generate(self, program: Program, seats: Sequence[Seat], steps: int = 1) -> Script[Ints]:
        """``[step, seat]``: the tokens that follow, each fed back without the host."""
        yield from self.start(seats, steps=steps)
        return picked_tokens(program, self.engine.memory.image, steps * len(seats)).reshape(
            steps, -1
        )

    def logits(self, program: Program, seat: int = 0) -> NDArray[np.float32]:
        return read_row(self.engine.memory.image, program.logits, seat, program.decoder.vocabulary)

    def states(self, program: Program, seat: int = 0) -> NDArray[np.float32]:
        """``[n, hidden]``: the seat's residual stream after ``n`` layers."""
        d, image, seats = program.decoder, self.engine.memory.image, self.params.seats
        rows = range(seat, (d.layers + 1) * seats, seats)
        return np.array([read_row(image, program.states, row, d.hidden) for row in rows])


def read_row(image: Ints, table: Table, row: int, count: int) -> NDArray[np.float32]:
    return image[0, (table.start + row * table.pitch) // 8 :].view(np.float32)[:count].copy()


def picked_tokens(program: Program, image: Ints, count: int) -> Ints:
    words = (read_row(image, program.picks, row, 1).view(np.uint32)[0] for row in range(count))
    picks = [unpack(PICKED, int(word)) for word in words]
    if any(pick["is_nan"] for pick in picks):
        raise NotFiniteError(
            f"{program.decoder.name}'s logits are not finite. A q, k or v may be beyond FP16, "
            "which --set number_format=bf16 would hold; --compare names the layer"
        )
    return np.array([pick["token"] for pick in picks])
