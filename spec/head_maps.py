"""The built-in head maps: the tile that computes each head of each stream.

They are part of the contract because the planner in the hardware deals its tasks after them.
"""

from typing import Any, NamedTuple

from kvloom.spec.fabric import FabricParams


def down_columns(params: FabricParams, place: Any) -> Any:
    x, y = divmod(place % params.mesh.nodes, params.mesh.height)
    return x + params.mesh.width * y


def _spread(params: FabricParams, stream: int, head: int) -> int:
    """Heads evenly spaced, those of one KV head together, and each stream shifted along."""
    nodes, group = params.mesh.nodes, params.heads // params.kv_heads
    kv_head, member = divmod(head, group)
    spacing = max(group, nodes // params.kv_heads)
    step = max(1, min(spacing, params.mesh.height) // group)
    return kv_head * spacing + member * step + 17 * stream


def column(params: FabricParams, stream: int, head: int) -> int:
    """The heads of one KV head run down a column, where XY multicast shares the most links."""
    return down_columns(params, _spread(params, stream, head))


def row(params: FabricParams, stream: int, head: int) -> int:
    return _spread(params, stream, head) % params.mesh.nodes


def packed(params: FabricParams, stream: int, head: int) -> int:
    """Like ``column``, but with more heads than tiles those that share data share a tile."""
    group = params.heads // params.kv_heads
    rank = (head // group * params.batch + stream) * group + head % group
    return down_columns(params, rank * params.mesh.nodes // (params.heads * params.batch))


BUILT_IN = {"column": column, "row": row, "packed": packed}


class Deal(NamedTuple):
    """How the planner spreads tasks of any shape, so that those of the largest follow the map.

    Attributes:
        tiles: They get tasks in this order, round and round.
        bundle: The most heads in a task.
        spacing: Each group of sharers starts its walk this many blocks after the one before.
    """

    tiles: tuple[int, ...]
    bundle: int
    spacing: int
    merges: bool

    def sharers(self, group: int) -> int:
        """The tiles that fetch together for a KV head with ``group`` heads."""
        return min(len(self.tiles), -(-group // self.bundle)) if self.merges else 1


def deal(params: FabricParams, contexts: int) -> Deal:
    """A map of the user's own has no RTL, and ``column`` stands in for it."""
    p, head_map = params, BUILT_IN.get(params.head_map, column)
    mapped = [head_map(p, stream, head) for stream in range(p.batch) for head in range(p.heads)]
    others = (down_columns(p, place) for place in range(p.mesh.nodes))
    sharers = mapped[: p.heads // p.kv_heads].count(mapped[0]) if p.moves_kv else contexts
    groups = p.batch * (p.kv_heads if p.multicast else p.heads)
    return Deal(
        tiles=tuple(dict.fromkeys([*mapped, *others])),
        bundle=min(contexts, sharers) if p.multicast else 1,
        spacing=p.mesh.nodes // groups | 1,
        merges=p.multicast and p.moves_kv,
    )
