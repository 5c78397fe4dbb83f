"""All the state of the accelerator's twin, and of the host and memories round it."""

from typing import NamedTuple

from kvloom.model.bits import NOT_YET, SET_WORDS, words_for
from kvloom.model.meshkv.column import Column, ColumnRams, new_column, new_column_rams
from kvloom.model.meshkv.host_ports import HostPorts, new_host_ports
from kvloom.model.meshkv.memory import Memories, new_memories
from kvloom.model.meshkv.sampling import Samples
from kvloom.model.meshkv.setup import Setup, new_setup
from kvloom.model.meshkv.swapper import SwapInputs, Swapper
from kvloom.model.meshkv.takv import Takv, new_takv
from kvloom.model.meshkv.tile import Tile, TileRams, new_tile, new_tile_rams
from kvloom.model.noc.mesh import Network, new_network
from kvloom.model.records import Ints, Record, Table, ints, table, table_of
from kvloom.spec.accelerator import AcceleratorParams


class Schedule(Record):
    """No part of the hardware. A block sleeps while a step would change nothing in it."""

    tiles_awake: Ints = ints(SET_WORDS)
    columns_awake: int = 0
    never_sleep: bool = False
    """Step every block in every cycle, which must make no difference."""
    sample_at: int = 0
    """The next cycle in which occupancy is sampled."""
    results_due: int = 0
    """The results, since reset, that the host has asked for."""


class ColumnWires(Record):
    """What a column's tiles tell its controller within one cycle."""

    offer_taken_at: int = NOT_YET
    """The last cycle in which the tile in row 0 took the controller's flit."""
    done: int = 0
    """The set of rows whose ``done`` is high; likewise the next."""
    written: int = 0


class Machine(NamedTuple):
    setup: Setup
    schedule: Schedule
    samples: Samples

    # The accelerator.
    net: Network
    takv: Takv
    tiles: Table[Tile]
    tile_rams: TileRams
    columns: Table[Column]
    column_rams: ColumnRams
    wires: Table[ColumnWires]
    swapper: Swapper
    word: Ints  # Room for one word on its way from a port to another.

    # What drives its ports.
    memories: Memories
    hosts: HostPorts
    swap: SwapInputs


def new_machine(params: AcceleratorParams, frames: int = 0) -> Machine:
    """With ``frames`` blocks of storage the machine computes; with none it only keeps time."""
    nodes, width, payloads = params.mesh.nodes, params.mesh.width, frames > 0
    tiles = table(new_tile(params, 0), nodes)
    for node, tile in enumerate(tiles):
        tile.pad.tile = node
    return Machine(
        setup=new_setup(params, payloads=payloads),
        schedule=Schedule(),
        samples=Samples(),
        net=new_network(params.mesh_params),
        takv=new_takv(params, params.swaps),
        tiles=tiles,
        tile_rams=new_tile_rams(params, nodes * payloads),
        columns=table_of(Column, [new_column(params, x) for x in range(width)]),
        column_rams=new_column_rams(params, width * payloads),
        wires=table(ColumnWires(), width),
        swapper=Swapper(swaps_left=params.swaps),
        word=ints(words_for(params.word_bits)),
        memories=new_memories(params, frames),
        hosts=new_host_ports(params, payloads),
        swap=SwapInputs(),
    )
