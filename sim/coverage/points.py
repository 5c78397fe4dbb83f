"""A bench's functional cover points."""

from dataclasses import dataclass

from kvloom.sim.bench import Bench


@dataclass(frozen=True)
class CoverPoint:
    name: str
    hits: int
    goal: int

    @property
    def reached(self) -> bool:
        return self.hits >= self.goal


def reset_point(state: str) -> str:
    return f"reset while {state}"


def cover_points(bench: Bench, *, resets: bool = True) -> tuple[CoverPoint, ...]:
    """What the bench has counted of the points that it declares, which may depend on parameters."""
    goals = {
        **bench.cover_goals,
        **{reset_point(state): 1 for state in bench.reset_states * resets},
    }
    return tuple(CoverPoint(name, bench.cover_hits[name], goal) for name, goal in goals.items())
