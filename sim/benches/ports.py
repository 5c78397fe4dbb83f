"""The accelerator's memory and host ports as rows of a bench's frames.

A bench fills these for every tile in every cycle, so the copying is compiled.
"""

from collections.abc import Mapping

from kvloom.model.jit import kernel
from kvloom.model.meshkv import column, memory
from kvloom.model.meshkv.column import Column, ColumnRams
from kvloom.model.meshkv.host_ports import HostPorts, command_at, command_word
from kvloom.model.meshkv.machine import Machine
from kvloom.model.meshkv.memory import Memories
from kvloom.model.meshkv.setup import Setup
from kvloom.model.meshkv.tile import Tile, TileRams, tile_outputs, write_word, written_bits
from kvloom.model.records import Record, Rows, Table
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for, width_of


class FromMemory(Record):
    """Followed by the word of ``memory_data``."""

    read_ready: int
    write_ready: int
    resend: int
    data_valid: int


class ToMemory(Record):
    """Followed by the word of ``memory_write``."""

    read_valid: int
    read_address: int
    write_valid: int
    write_address: int
    write_index: int


class FromHost(Record):
    """Followed by the word of ``command``."""

    result_ready: int
    command_valid: int
    command_tag: int
    command_rows: int


class ToHost(Record):
    """Followed by the word of ``result``."""

    command_ready: int
    result_valid: int
    result_slot: int
    result_last: int


def word_wires(params: AcceleratorParams, port: str, where: str = "") -> list[Wire]:
    """The forward half of a port that carries words of KV."""
    valid, fields = f"{port}_valid", params.address_fields
    return [
        Wire(valid, where=where),
        Wire(f"{port}_address", width_of(fields), valid, where=where, fields=fields),
        Wire(f"{port}_index", bits_for(params.chunk_size), valid, where=where),
        Wire(f"{port}_word", params.word_bits, valid, where=where),
    ]


def memory_wires(
    params: AcceleratorParams, prefixes: Mapping[str, str]
) -> tuple[list[Wire], list[Wire]]:
    """Rows of ``FromMemory`` and of ``ToMemory``. ``prefixes`` maps the start of each tile's port
    names to the tile in words."""
    inputs, outputs, fields = [], [], params.address_fields
    for tile, where in prefixes.items():
        ports = ("memory_read_ready", "memory_write_ready", "resend", "memory_data_valid")
        inputs += [Wire(tile + port) for port in ports]
        inputs.append(Wire(f"{tile}memory_data_word", params.word_bits))
        outputs += [
            Wire(f"{tile}memory_read_valid", where=where),
            Wire(f"{tile}memory_read_address", width_of(fields), where=where, fields=fields),
            *word_wires(params, f"{tile}memory_write", where),
        ]
    return inputs, outputs


def byte_wires(params: AcceleratorParams, prefixes: Mapping[str, str]) -> list[Wire]:
    """Each tile's ``memory_write_bytes``, which only a cache with scales has."""
    width = params.word_bits // 8
    return [
        Wire(f"{tile}memory_write_bytes", width, f"{tile}memory_write_valid", where=where)
        for tile, where in (prefixes.items() if params.scale_words else ())
    ]


def show_bytes(frame: Frame, wires: list[Wire], m: Machine, first_node: int, now: int) -> None:
    for node, wire in enumerate(wires, first_node):
        first, count = map(int, written_bits(m.tiles[node], m.setup, now))
        frame[wire.name] = (1 << count // 8) - 1 << first // 8


def host_wires(params: AcceleratorParams) -> tuple[list[Wire], list[Wire]]:
    """Rows of ``FromHost`` and of ``ToHost``."""
    inputs, outputs = [], []
    for x in range(params.mesh.width):
        command, result, where = f"column{x}_command", f"column{x}_result", f"column {x}"
        valid = f"{result}_valid"
        inputs += [
            Wire(f"{result}_ready"),
            Wire(f"{command}_valid"),
            Wire(f"{command}_tag", params.mesh_params.tag_bits),
            Wire(f"{command}_rows", params.mesh.height),
            Wire(f"{command}_word", params.payload_bits),
        ]
        outputs += [
            Wire(f"{command}_ready", where=where),
            Wire(valid, where=where),
            Wire(f"{result}_slot", bits_for(params.root_slots), valid, where=where),
            Wire(f"{result}_last", 1, valid, where=where),
            Wire(f"{result}_word", params.payload_bits, valid, where=where),
        ]
    return inputs, outputs


@kernel
def show_memory_ports(
    tiles: Table[Tile],
    rams: TileRams,
    memories: Memories,
    setup: Setup,
    now: int,
    first_node: int,
    driven: Rows[FromMemory],
    shown: Rows[ToMemory],
) -> None:
    for row in range(len(driven.records)):
        node, given, out = first_node + row, driven.records[row], shown.records[row]
        port = memories.ports[node]
        given.read_ready, given.write_ready = port.read_ready, port.write_ready
        given.resend, given.data_valid = port.resend, memory.has_word(port, now)
        if given.data_valid:
            memory.next_word(memories, setup, node, driven.words[row])

        outputs = tile_outputs(tiles[node], setup, now)
        out.read_valid, out.read_address = outputs.memory_read_valid, outputs.memory_read_address
        out.write_valid, out.write_address, out.write_index = outputs.memory_write
        write_word(tiles[node], rams, setup, now, shown.words[row])


@kernel
def show_host_ports(
    columns: Table[Column],
    rams: ColumnRams,
    hosts: HostPorts,
    now: int,
    driven: Rows[FromHost],
    shown: Rows[ToHost],
) -> bool:
    """Returns the port ``busy``."""
    busy = False
    for x in range(len(columns)):
        given, out, command = driven.records[x], shown.records[x], command_at(hosts, x)
        given.result_ready, given.command_valid = hosts.ports[x].result_ready, command.valid
        if command.valid:
            given.command_tag, given.command_rows = command.tag, command.rows
            command_word(hosts, x, driven.words[x])

        out.command_ready = column.command_ready(columns[x], command)
        out.result_valid, out.result_slot, out.result_last = column.result(columns[x], now)
        if out.result_valid:
            column.result_word(columns[x], rams, shown.words[x])
        busy |= column.is_busy(columns[x])
    return busy
