"""All the state of the accelerator's twin, and of the host and memories round it."""

from typing import Any, NamedTuple

import numpy as np

from kvloom.model.bits import NOT_YET, records
from kvloom.model.jit import fragment
from kvloom.model.meshkv.fabric import Fabric, new_fabric
from kvloom.model.meshkv.mac import new_mac_timing
from kvloom.model.meshkv.mac_math import MacMath, new_mac_math
from kvloom.model.meshkv.memory import Memories, new_memories
from kvloom.model.meshkv.reduce import new_root_timing
from kvloom.model.meshkv.reduce_math import RootMath, new_root_math
from kvloom.model.meshkv.walker import new_walkers
from kvloom.model.noc.mesh import Network, allow, can_inject, inject
from kvloom.spec.accelerator import APPEND_FLITS, INBOX_FLITS, AcceleratorParams
from kvloom.spec.attention import MAX_CONTEXTS
from kvloom.spec.noc import MAX_SIDE

PADS, HOMES, STORES = range(3)
"""The rows of ``Machine.awake``."""
TAG, ROWS, WORD = range(3)
"""The columns of a command."""
MAC_STATES = ("multiplying", "waiting_for_data", "starting_or_finishing", "no_task")
HOME_STATES = ("sending", "network_full", "waiting_for_memory", "waiting_for_sharers", "no_job")
_EVENTS = "injected_at part_at fetch_at command_at write_at"


class Machine(NamedTuple):
    """Only blocks that are ``awake`` are stepped; a block sleeps when a step would change nothing.

    Attributes:
        control: The host's requests, the swapper's registers, and the settings of the run.
        tiles: What a tile has besides its home and requester. ``*_at`` is when each event last
            happened; ``*_ready``, ``refill_allowed`` and ``resend`` are the outside's to set.
        columns: ``ending`` and ``writing`` are the rows that report in this cycle; a cycle later
            they are ``done`` and ``written``, as the controller sees them.
        commands: The host's current commands; each column sends a range of them.
    """

    control: Any
    awake: np.ndarray
    fabric: Fabric
    memories: Memories
    tiles: Any
    walkers: Any
    macs: Any
    columns: Any
    roots: Any
    commands: np.ndarray
    data: "Payloads"


class Payloads(NamedTuple):
    """The arithmetic's state and the words in each queue; all empty when only keeping time.

    A window's last row is its output register. ``results[column, slot]`` is the latest result.
    """

    macs: MacMath
    roots: RootMath
    windows: np.ndarray
    appends: np.ndarray
    inboxes: np.ndarray
    results: np.ndarray


def new_machine(params: AcceleratorParams, frames: int = 0) -> Machine:
    """With ``frames`` blocks of storage the machine computes; with none it only keeps time."""
    (width, height), nodes, words = params.mesh, params.mesh.nodes, params.payload_bits // 64
    control = records(
        1,
        "payloads wake_all width height depth swaps results expected columns_awake",
        "propose commit accepted block_a tile_a block_b tile_b sample_at",
        "links_wanted links_blocked",
        mac_states=len(MAC_STATES),
        home_states=len(HOME_STATES),
    )
    control.payloads, control.width, control.height = frames > 0, width, height
    control.depth, control.swaps = params.depth, params.swaps

    tiles = records(
        nodes,
        _EVENTS,
        "read_ready write_ready refill_allowed resend home_has_room root_has_room",
        "refilled taken window_valid active context flushed in_part beats holding held",
        "appended stored load",
        returns=MAX_CONTEXTS,
        append_tags=APPEND_FLITS,
    )
    for name in _EVENTS.split():
        tiles[name] = NOT_YET
    for name in ("read_ready", "write_ready", "refill_allowed", "home_has_room", "root_has_room"):
        tiles[name] = True

    columns = records(
        width,
        "next end command_valid result_ready working ending done writing written",
        "inbox_in inbox_out inbox_level",
        unstored=MAX_SIDE,
        inbox_tags=INBOX_FLITS,
        dests=MAX_SIDE**2 // 64,
    )
    columns.command_valid = columns.result_ready = True

    def buffers(count: int, *rows: int) -> np.ndarray:
        return np.zeros((count if frames else 0, *rows, words), np.int64)

    return Machine(
        control=control,
        awake=np.zeros((3, -(-nodes // 64)), np.int64),
        fabric=new_fabric(params, params.swaps),
        memories=new_memories(params, frames),
        tiles=tiles,
        walkers=new_walkers(nodes),
        macs=new_mac_timing(params, nodes),
        columns=columns,
        roots=new_root_timing(params, width),
        commands=np.zeros((0, WORD + words), np.int64),
        data=Payloads(
            macs=new_mac_math(params, nodes if frames else 0),
            roots=new_root_math(params, width if frames else 0),
            windows=buffers(nodes, params.reads * params.chunk_size + 1),
            appends=buffers(nodes, APPEND_FLITS),
            inboxes=buffers(width, INBOX_FLITS),
            results=buffers(width, params.root_slots, params.result_flits),
        ),
    )


@fragment
def may_inject(net: Network, tile: Any, node: int, vn: int) -> bool:
    """Blocks try in order of priority. A part that has begun keeps the others off network 0."""
    free = tile.injected_at != net.state[0].now and (vn == 1 or not tile.in_part)
    return free and can_inject(net, node, vn)


@fragment
def send(net: Network, tile: Any, node: int, flit: int) -> None:
    tile.injected_at = net.state[0].now
    inject(net, node, flit)


@fragment
def wake_column(m: Machine, node: int) -> tuple[int, int]:
    """Wake a tile's column. Returns its number, and the tile's bit in its masks of rows."""
    y, x = divmod(node, m.control[0].width)
    m.control[0].columns_awake |= 1 << x
    return x, 1 << y


@fragment
def set_ready(net: Network, tile: Any, node: int) -> None:
    allow(net, node, 0, tile.home_has_room & tile.root_has_room)
