"""XY routing as tables, worked out once for a mesh."""

from typing import NamedTuple

import numpy as np

from kvloom.spec.noc import EAST, LOCAL, NORTH, OPPOSITE, SOUTH, TURNS, VNS, WEST, neighbour
from kvloom.spec.params import Size


class Routes(NamedTuple):
    """Tables for ``model.noc.mesh``.

    Attributes:
        towards: ``[node, dest]`` is the output, one-hot, that leads to ``dest``.
        beyond: ``[node, word, output]`` is the set of all destinations that way.
        turns: The outputs allowed from each input.
        facing: The channel at the other end of each channel's link; a local one faces itself.
    """

    towards: np.ndarray
    beyond: np.ndarray
    turns: np.ndarray
    facing: np.ndarray


def new_routes(mesh: Size) -> Routes:
    y, x = np.divmod(np.arange(mesh.nodes), mesh.width)
    dx, dy = x - x[:, None], y - y[:, None]
    outputs = np.select([dx > 0, dx < 0, dy > 0, dy < 0], [EAST, WEST, SOUTH, NORTH], LOCAL)

    members = np.zeros((mesh.nodes, len(TURNS), -(-mesh.nodes // 64) * 64), bool)
    members[:, :, : mesh.nodes] = outputs[:, None, :] == np.arange(len(TURNS))[:, None]
    beyond = np.packbits(members, axis=2, bitorder="little").view(np.int64).transpose(0, 2, 1)

    facing = np.arange(16 * mesh.nodes, dtype=np.int16)
    for node in range(mesh.nodes):
        for port, opposite in enumerate(OPPOSITE):
            if (far := neighbour(mesh, node, port)) is not None:
                for vn in range(VNS):
                    facing[node << 4 | port << 1 | vn] = far << 4 | opposite << 1 | vn
    turns = np.array([sum(1 << output for output in allowed) for allowed in TURNS])
    return Routes((1 << outputs).astype(np.uint8), beyond.copy(), turns, facing)
