"""Where blocks live and where heads run. Both are small functions that a user can replace."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kvloom.spec.errors import InputError
from kvloom.spec.fabric import FabricParams
from kvloom.spec.plugins import load_plugin

Placement = Callable[[FabricParams, int, int], int]
"""``(params, layer, segment)`` to the home tile, ``x + width * y``."""
HeadMap = Callable[[FabricParams, int, int], int]
"""``(params, stream, head)`` to the tile that computes it."""


def _down_columns(params: FabricParams, place: Any) -> Any:
    x, y = divmod(place % params.mesh.nodes, params.mesh.height)
    return x + params.mesh.width * y


def balanced(params: FabricParams, layer: Any, segment: Any) -> Any:
    """Every layer uses every tile, and no tile holds more than its share, rounded up."""
    return _down_columns(params, segment + layer * params.mesh.nodes // params.layers)


def paper(params: FabricParams, layer: Any, segment: Any) -> Any:
    """A layer lives in one column."""
    width, height = params.mesh
    return layer % width + width * ((params.stride * layer + segment) % height)


def round_robin(params: FabricParams, layer: Any, segment: Any) -> Any:
    return (layer * params.segments + segment) % params.mesh.nodes


def central(params: FabricParams, layer: Any, segment: Any) -> Any:
    return np.array(params.port_tiles)[(layer * params.segments + segment) % params.ports]


def _spread(params: FabricParams, stream: int, head: int) -> int:
    """Heads evenly spaced, those of one KV head together, and each stream shifted along."""
    nodes, group = params.mesh.nodes, params.heads // params.kv_heads
    kv_head, member = divmod(head, group)
    spacing = max(group, nodes // params.kv_heads)
    step = max(1, min(spacing, params.mesh.height) // group)
    return kv_head * spacing + member * step + 17 * stream


def column(params: FabricParams, stream: int, head: int) -> int:
    """The heads of one KV head run down a column, where XY multicast shares the most links."""
    return _down_columns(params, _spread(params, stream, head))


def row(params: FabricParams, stream: int, head: int) -> int:
    return _spread(params, stream, head) % params.mesh.nodes


def packed(params: FabricParams, stream: int, head: int) -> int:
    """Like ``column``, but with more heads than tiles those that share data share a tile."""
    group = params.heads // params.kv_heads
    rank = (head // group * params.batch + stream) * group + head % group
    return _down_columns(params, rank * params.mesh.nodes // (params.heads * params.batch))


_PLACEMENTS = {"balanced": balanced, "paper": paper, "round-robin": round_robin, "central": central}
_HEAD_MAPS = {"column": column, "row": row, "packed": packed}


def _tabulate(name: str, policy: Any, params: FabricParams, shape: tuple[int, int]) -> np.ndarray:
    table = np.zeros(shape, np.uint8)
    for first, second in np.ndindex(shape):
        try:
            tile = policy(params, first, second)
        except Exception as error:
            raise InputError(
                f"{name} failed on (params, {first}, {second}): {type(error).__name__}: {error}"
            ) from error
        if not isinstance(tile, int | np.integer) or not 0 <= tile < params.mesh.nodes:
            raise InputError(
                f"{name} returned {tile!r} for (params, {first}, {second}); "
                f"a tile of {params.mesh} is a whole number from 0 to {params.mesh.nodes - 1}"
            )
        table[first, second] = tile
    return table


def home_table(params: FabricParams, shape: tuple[int, int] | None = None) -> np.ndarray:
    """``[layer, segment]`` is a block's home before any swap."""
    shape = shape or (params.layers, params.segments)
    if params.placement in _PLACEMENTS:
        return _PLACEMENTS[params.placement](params, *np.indices(shape)).astype(np.uint8)
    return _tabulate(params.placement, load_plugin(params.placement), params, shape)


def head_table(params: FabricParams) -> np.ndarray:
    """``[stream, head]`` is the tile that computes it."""
    policy = _HEAD_MAPS.get(params.head_map) or load_plugin(params.head_map)
    return _tabulate(params.head_map, policy, params, (params.batch, params.heads))
