"""Choosing the swap to propose, from the link loads that XY routing predicts."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kvloom.model.meshkv.host import Host, Swap
from kvloom.model.meshkv.tasks import prefix_tokens
from kvloom.spec.noc import EAST, NORTH, PORT_NAMES, SOUTH, WEST
from kvloom.spec.params import Size


@functools.lru_cache(maxsize=4096)
def _trees(mesh: Size, dests: frozenset[int]) -> np.ndarray:
    """``[source, link]`` is one where the multicast tree from that source uses the link."""
    used = np.zeros((mesh.nodes, mesh.height, mesh.width, len(PORT_NAMES)), np.int8)
    for source, tree in enumerate(used):
        y, x = divmod(source, mesh.width)
        for row, column in (divmod(dest, mesh.width) for dest in dests):
            tree[y, x:column, EAST] = tree[y, column + 1 : x + 1, WEST] = 1
            tree[y:row, column, SOUTH] = tree[row + 1 : y + 1, column, NORTH] = 1
    return used.reshape(mesh.nodes, -1)


def _token_loads(host: Host, length: int, window: int | None) -> dict[int, np.ndarray]:
    """For each owner, ``[home, link]``: how often one of its tokens would cross the link."""
    p = host.params
    loads = defaultdict(lambda: np.zeros((p.mesh.nodes, p.mesh.nodes * len(PORT_NAMES)), np.int64))
    for tasks in host.rounds(length, window):
        groups = defaultdict(set)
        for task in tasks:
            groups[task.span, task.group > 1 or task].add(task.tile)
        for (span, _), tiles in groups.items():
            loads[span.owner] += _trees(p.mesh, frozenset(tiles))
    return loads


def best_swap(host: Host, length: int, windows: Sequence[int | None]) -> Swap | None:
    """The swap that most lowers the busiest link's load, or failing that the sum of squares."""
    p = host.params
    loads = {window: _token_loads(host, length, window) for window in set(windows)}
    prefix = prefix_tokens(p) // p.block_tokens
    total = np.zeros(p.mesh.nodes * len(PORT_NAMES), np.int64)
    # Blocks with the same readers, share of tokens read, and home are alike: keep one of each.
    alike: dict[tuple[int | None, int, int, int], list[int]] = defaultdict(list)
    for layer, window in enumerate(windows):
        first = max(0, length - (window or length))
        for segment in range(-(-length // p.block_tokens)):
            start = segment * p.block_tokens
            tokens = max(0, min(length, start + p.block_tokens) - max(first, start))
            for owner in [p.prefix_owner] if segment < prefix else range(p.batch):
                block = host.block(owner, layer, segment)
                alike[window, owner, tokens, host.home(block)].append(block)
    kinds = list(alike)
    for (window, owner, tokens, home), blocks in alike.items():
        total += len(blocks) * tokens * loads[window][owner][home]

    def cost(load: np.ndarray) -> tuple[int, float]:
        return int(load.max()), float(np.square(load, dtype=float).sum())

    busiest, best, choice = int(total.argmax()), cost(total), None
    for hot in kinds:
        window, owner, tokens, home = hot
        carried = tokens * loads[window][owner]
        for cold in kinds if carried[home, busiest] else ():
            if cold[3] != home and (cold[:3] != hot[:3]):
                other = loads[cold[0]][cold[1]]
                change = carried[cold[3]] - carried[home] + cold[2] * (other[home] - other[cold[3]])
                if (after := cost(total + change)) < best:
                    best, choice = after, Swap(alike[hot][0], home, alike[cold][0], cold[3])
    return choice
