"""Putting the accelerator on a board: its clock, and each tile's share of its memory."""

import math
from typing import TypeVar

import numpy as np

from kvloom.boards.board import Board
from kvloom.model.meshkv.cache import bytes_at_homes
from kvloom.model.meshkv.placement import home_table
from kvloom.spec.accelerator import MIN_MEMORY_RATE, AcceleratorParams
from kvloom.spec.errors import InputError
from kvloom.spec.meshkv import FROM_BOARD, MeshkvParams

P = TypeVar("P", bound=MeshkvParams)


def with_board_defaults(p: P, board: Board) -> P:
    """The board's clock, latency and energies, where the user has not set them."""
    unset = FROM_BOARD - p.model_fields_set
    p = p.replace(**{name: getattr(board, name) for name in unset - {"memory_latency"}})
    if "memory_latency" in unset:
        p = p.replace(memory_latency=math.ceil(board.memory_latency_ns * p.clock_mhz / 1000))
    return p


def shared_rate(p: MeshkvParams, board: Board) -> float:
    """The ``memory_rate`` that the board gives each home.

    A tile reads through one port, and where tiles outnumber the ports, neighbours share one. Layers
    take turns, so only the homes of one layer compete, each for an equal part. All tiles read
    weights at once.
    """
    nodes, port = p.mesh.nodes, board.port_bytes_per_s(p.clock_mhz)
    bytes_per_s = p.port_bytes_per_s
    readers = [np.arange(nodes)] if p.has_weights else map(np.unique, home_table(p).astype(int))
    for homes in readers:
        on_one_port = np.bincount(homes * board.memory_ports // nodes).max()
        bytes_per_s = min(bytes_per_s, port / on_one_port, board.memory_bytes_per_s / len(homes))
    if (rate := float(bytes_per_s / p.port_bytes_per_s)) < MIN_MEMORY_RATE:
        raise InputError(
            f"the memory of {board.name} would give each of these {nodes} tiles one beat in "
            f"{1 / rate:,.0f} cycles; choose a smaller --mesh"
        )
    return rate


def lack_of_room(p: AcceleratorParams, board: Board) -> str | None:
    """Why the board's memory cannot hold the cache. Homes have equal parts of its channels."""
    held = bytes_at_homes(p)
    total, share = held.sum(), board.memory_bytes / len(held)
    takes = f"the KV cache takes {size_text(total)}"
    has = f"{size_text(board.memory_bytes)} of {board.name}"
    if total > board.memory_bytes:
        return f"{takes}, more than the {has}; lower --context or --batch"
    if board.memory_channels > 1 and held.max() > share:
        return (
            f"{takes}, of which {size_text(held.max())} lie at the fullest home, whose share of "
            f"the {has} is {size_text(share)}; lower --context or --batch, or use "
            "--placement balanced"
        )
    return None


def size_text(size: float) -> str:
    return f"{size / 2**30:.4g} GiB" if size >= 2**30 else f"{size / 2**20:.4g} MiB"
