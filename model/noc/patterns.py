"""The classic synthetic traffic patterns, as BookSim defines them."""

import numpy as np

from kvloom.spec.params import Size
from kvloom.spec.traffic import Pattern

RANDOM = -1


def destinations(pattern: Pattern, mesh: Size) -> np.ndarray:
    """Each tile's destination, or ``RANDOM`` where every packet draws its own."""
    (width, height), node = mesh, np.arange(mesh.nodes)
    y, x = np.divmod(node, width)
    bits = (mesh.nodes - 1).bit_length()

    def shifted(dx: int, dy: int) -> np.ndarray:
        return (x + dx) % width + width * ((y + dy) % height)

    match pattern:
        case "uniform" | "hotspot":
            return np.full(mesh.nodes, RANDOM)
        case "transpose":
            return y + width * x
        case "bitcomp":
            return mesh.nodes - 1 - node
        case "tornado":
            return shifted((width - 1) // 2, (height - 1) // 2)
        case "neighbor":
            return shifted(1, 1)
        case "shuffle":
            return (node << 1 | node >> max(bits - 1, 0)) % mesh.nodes
        case "bitrev":
            return np.array([int(f"{n:0{bits}b}"[::-1], 2) for n in node])


def distances(mesh: Size) -> np.ndarray:
    """Links on the path between each two tiles."""
    y, x = np.divmod(np.arange(mesh.nodes), mesh.width)
    return (abs(x - x[:, None]) + abs(y - y[:, None])).astype(np.uint8)
