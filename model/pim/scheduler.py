"""The twin of the PAPI scheduler. System models call the same methods that its clock does."""

from collections import deque
from typing import NamedTuple

from kvloom.spec.pim.scheduler import DECISION_LATENCY, Register, SchedulerParams, Target


class Decision(NamedTuple):
    """``changed`` is whether the target differs from the last one; never so for the first."""

    target: Target
    changed: bool
    rlp: int
    load: int


def choose(load: int, alpha: int) -> Target:
    """PAPI's rule: RLP × TLP estimates the arithmetic intensity, and a tie goes to PIM."""
    return Target.GPU if load > alpha else Target.PIM


class Scheduler:
    """The registers, and what each event does to them.

    Attributes:
        error: The count of requests has left its range, and was held at the end of it.
    """

    def __init__(self, params: SchedulerParams | None = None) -> None:
        self.params = params or SchedulerParams()
        self.rlp = 0
        self.tlp = 1
        self.alpha = self.params.alpha
        self.eos = 0
        self.error = False
        self.target: Target | None = None
        self._ended = False

    def write(self, register: int, value: int) -> None:
        """Set a register to as many low bits of ``value`` as it has."""
        if register == Register.TLP:
            self.tlp = value % (1 << self.params.tlp_bits)
        elif register == Register.ALPHA:
            self.alpha = value % (1 << self.params.load_bits)
        elif register == Register.EOS:
            self.eos = value % (1 << self.params.token_bits)

    def finishes(self, token: int, last: bool) -> bool:
        """Watch a token go by. A request finishes, once, at the ``last`` of its tokens in a step
        if any of them was the end of sequence."""
        ended = self._ended or token == self.eos
        self._ended = ended and not last
        return ended and last

    def count(self, *, admitted: int = 0, finished: int = 0) -> None:
        wanted = self.rlp + admitted - finished
        self.rlp = min(max(wanted, 0), (1 << self.params.rlp_bits) - 1)
        self.error |= self.rlp != wanted

    def decide(self) -> Decision:
        load = self.rlp * self.tlp
        before, self.target = self.target, choose(load, self.alpha)
        return Decision(self.target, before not in (None, self.target), self.rlp, load)


class Events(NamedTuple):
    """The inputs of one cycle. A decision sees the events of earlier cycles only."""

    write: tuple[int, int] | None = None
    admitted: int = 0
    token: tuple[int, bool] | None = None
    decide: bool = False


class ClockedScheduler(Scheduler):
    """The scheduler cycle by cycle."""

    def __init__(self, params: SchedulerParams) -> None:
        super().__init__(params)
        self._pipeline: deque[Decision | None] = deque([None] * DECISION_LATENCY)

    def tick(self, events: Events) -> Decision | None:
        """Return the decision that appears in this cycle, and go over the clock edge."""
        self._pipeline.append(self.decide() if events.decide else None)
        finished = events.token is not None and self.finishes(*events.token)
        self.count(admitted=events.admitted, finished=finished)
        if events.write is not None:
            self.write(*events.write)
        return self._pipeline.popleft()
