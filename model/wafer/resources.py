"""The contended parts of a wafer during one run: compute, memory ports, links and capacity.

Each resource serves its users in the order that they ask, so a policy calls these functions in
the order of its events. They work from compiled code and from Python alike.
"""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.jit import inlined, kernel
from kvloom.model.wafer.layout import Wafer

EAST, WEST, SOUTH, NORTH = range(4)

_DIE = np.dtype(
    [
        ("capacity", np.int64),
        ("used", np.int64),
        ("peak", np.int64),
        ("port_bandwidth", np.float64),
        ("port_byte_energy_j", np.float64),
        ("port_free_s", np.float64),
        ("port_bytes", np.float64),  # Of transfers only; a kernel's own are in its profile.
        ("busy_from_s", np.float64),
        ("busy_until_s", np.float64),
        ("compute_s", np.float64),
        ("delayed_s", np.float64),  # What kernels lost while the port served transfers.
    ]
)
_LINK = np.dtype(
    [
        ("bandwidth", np.float64),
        ("latency_s", np.float64),
        ("byte_energy_j", np.float64),
        ("free_s", np.float64),
        ("busy_s", np.float64),
        ("bytes", np.float64),
    ]
)


class Resources(NamedTuple):
    """Record arrays: ``dies[node]``, and ``links[node, direction]`` for the links leaving it."""

    width: int
    free_transfers: bool
    dies: Any
    links: Any


def idle_resources(wafer: Wafer, *, transfer_cost: bool = True) -> Resources:
    """An empty wafer at time 0. Without ``transfer_cost``, bytes are counted and take no time."""
    grid = wafer.grid
    dies, links = np.zeros(grid.nodes, _DIE), np.zeros((grid.nodes, 4), _LINK)
    kinds = [wafer.die(node) for node in range(grid.nodes)]
    dies["capacity"] = [die.memory_bytes for die in kinds]
    dies["port_bandwidth"] = [die.memory_bandwidth for die in kinds]
    dies["port_byte_energy_j"] = [die.byte_energy_j for die in kinds]
    for node in range(grid.nodes):
        for direction, step in enumerate((1, -1, 0, 0)):
            links[node, direction] = (*wafer.link_between(node, node + step), 0, 0, 0)
    return Resources(grid.width, not transfer_cost, dies, links)


def copy_of(resources: Resources) -> Resources:
    return resources._replace(dies=resources.dies.copy(), links=resources.links.copy())


def transfer_energy_j(resources: Resources) -> float:
    """Of every transfer so far, on the links and through the ports at both ends."""
    links, dies = resources.links, resources.dies
    on_links = (links["bytes"] * links["byte_energy_j"]).sum()
    return float(on_links + (dies["port_bytes"] * dies["port_byte_energy_j"]).sum())


@inlined
def room(resources: Resources, node: int) -> int:
    return resources.dies[node]["capacity"] - resources.dies[node]["used"]


@inlined
def allocate(resources: Resources, node: int, size: int) -> bool:
    """Take ``size`` bytes, or take nothing and return False."""
    die = resources.dies[node]
    if die["used"] + size > die["capacity"]:
        return False
    die["used"] += size
    die["peak"] = max(die["peak"], die["used"])
    return True


@inlined
def release(resources: Resources, node: int, size: int) -> None:
    resources.dies[node]["used"] -= size


@inlined
def compute(resources: Resources, node: int, ready_s: float, time_s: float) -> float:
    """Book a kernel, and return its start. ``busy_until_s`` is its end, which transfers delay."""
    die = resources.dies[node]
    start_s = max(ready_s, die["busy_until_s"], die["port_free_s"])
    die["busy_from_s"], die["busy_until_s"] = start_s, start_s + time_s
    die["compute_s"] += time_s
    return start_s


@inlined
def next_hop(width: int, node: int, target: int) -> tuple[int, int]:
    """The direction and the next node on the XY route."""
    x, target_x = node % width, target % width
    if x != target_x:
        return (EAST, node + 1) if x < target_x else (WEST, node - 1)
    return (SOUTH, node + width) if node < target else (NORTH, node - width)


@kernel
def transfer(
    resources: Resources, source: int, target: int, size: float, ready_s: float
) -> tuple[float, float]:
    """Move bytes from one die's memory to another's, and return the start and the end.

    The transfer waits for both ports and every link of its route, then cuts through at the rate of
    the slowest. A kernel that is running at either end pauses for the port's share of the time.
    """
    if source == target or size <= 0:
        return ready_s, ready_s
    reader, writer = resources.dies[source], resources.dies[target]
    reader["port_bytes"] += size
    writer["port_bytes"] += size
    start_s = max(ready_s, reader["port_free_s"], writer["port_free_s"])
    rate, latency_s = min(reader["port_bandwidth"], writer["port_bandwidth"]), 0.0
    node = source
    while node != target:
        direction, following = next_hop(resources.width, node, target)
        link = resources.links[node, direction]
        link["bytes"] += size
        start_s, rate = max(start_s, link["free_s"]), min(rate, link["bandwidth"])
        latency_s += link["latency_s"]
        node = following
    if resources.free_transfers:
        return ready_s, ready_s

    time_s = size / rate
    node = source
    while node != target:
        direction, following = next_hop(resources.width, node, target)
        link = resources.links[node, direction]
        link["free_s"] = start_s + time_s
        link["busy_s"] += time_s
        node = following
    _take_port(reader, start_s, size)
    _take_port(writer, start_s, size)
    return start_s, start_s + time_s + latency_s


@inlined
def _take_port(die: Any, start_s: float, size: float) -> None:
    end_s = start_s + size / die["port_bandwidth"]
    die["port_free_s"] = end_s
    if start_s < die["busy_until_s"] and end_s > die["busy_from_s"]:
        delay_s = end_s - max(start_s, die["busy_from_s"])
        die["busy_until_s"] += delay_s
        die["delayed_s"] += delay_s
