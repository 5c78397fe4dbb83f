"""Keeping track of the dies that were asked beyond their measured range."""

from kvloom.model.die.profile import Die
from kvloom.model.die.work import Cost


class RangeWatch:
    def __init__(self) -> None:
        self._dies: dict[str, Die] = {}

    def __call__(self, die: Die, cost: Cost) -> Cost:
        if cost.extrapolated:
            self._dies[die.name] = die
        return cost

    @property
    def notes(self) -> list[str]:
        return [die.range_note for die in self._dies.values()]
