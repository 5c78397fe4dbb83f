"""What a proof has to say about one property."""

from dataclasses import dataclass
from typing import Literal

from kvloom.sim.proofs.solver import Run

Status = Literal["proved", "bounded", "failed"]


@dataclass(frozen=True)
class Verdict:
    """``proved`` is for all time, and ``bounded`` for ``depth`` cycles from power-up.

    Attributes:
        covered: Every cover was reached, so the property is not vacuous.
        run: The inputs that break it; the last cycle is the one in which it fails.
    """

    name: str
    statement: str
    status: Status
    method: str
    covered: bool
    depth: int | None = None
    detail: str | None = None
    run: Run | None = None


def by_exhaustion(name: str, statement: str, problem: str | None, *, covered: bool) -> Verdict:
    """The verdict of a check that has tried every case."""
    status = "failed" if problem else "proved"
    return Verdict(name, statement, status, "exhaustion", covered, detail=problem)
