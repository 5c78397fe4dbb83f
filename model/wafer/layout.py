"""Which dies there are, and how they are joined."""

from dataclasses import dataclass
from typing import NamedTuple

from kvloom.model.die.profile import Die
from kvloom.spec.params import Size


class Link(NamedTuple):
    """One direction of a link, with its bandwidth in bytes a second."""

    bandwidth: float
    latency_s: float = 0.0
    byte_energy_j: float = 0.0

    def time_s(self, size: float) -> float:
        """How long ``size`` bytes take when nothing else wants the link."""
        return self.latency_s + size / self.bandwidth


@dataclass(frozen=True)
class Wafer:
    """``wafers`` meshes of ``size`` in a row, each joined to the next by a link in every row.

    Node ``x + grid.width * y`` is in column x and row y of the whole chain.

    Attributes:
        dies: The kind of each node, in node order; a short list repeats.
        edge_link: The links between wafers, if they differ from ``link``.
    """

    size: Size
    dies: tuple[Die, ...]
    link: Link
    wafers: int = 1
    edge_link: Link | None = None

    @property
    def grid(self) -> Size:
        return Size(self.size.width * self.wafers, self.size.height)

    def die(self, node: int) -> Die:
        return self.dies[node % len(self.dies)]

    def position(self, node: int) -> tuple[int, int]:
        y, x = divmod(node, self.grid.width)
        return x, y

    def label(self, node: int) -> str:
        x, y = self.position(node)
        return f"die ({x}, {y})"

    def link_between(self, node: int, neighbour: int) -> Link:
        wafers = {self.position(end)[0] // self.size.width for end in (node, neighbour)}
        return self.link if len(wafers) == 1 else self.edge_link or self.link


def hops(grid: Size, a: int, b: int) -> int:
    """Links on the route between two nodes."""
    return abs(a % grid.width - b % grid.width) + abs(a // grid.width - b // grid.width)
