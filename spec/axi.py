"""What a host sees of the AXI tops: registers, stream formats and the layout of memory."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kvloom.spec.accelerator import DESCRIPTOR_TAG, QUERY_TAG, TASK_WORDS, AcceleratorParams
from kvloom.spec.fabric import APPEND, DESCRIPTOR, QUERY, FabricParams
from kvloom.spec.fields import Fields, bits_for, width_of
from kvloom.spec.fp import FP16, FP32
from kvloom.spec.params import Params
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import STEP

FORMAT_VERSION = 1
REGISTER_BITS = 32
REGISTER_ADDRESS_BITS = 12
PAGE_BYTES = 4096
"""No AXI burst may cross a multiple of this."""
MAX_BURST = 256
MAX_WRITES = 63
"""The most that a tile leaves unanswered."""
MODIFIABLE = 0b0010
"""A tile's ``AxCACHE``: not bufferable, so that a write's response comes from the memory itself."""

COMMAND_HEADER: Fields = (("tag", 64), ("rows", 16), ("column", 8), ("wait", 1))
RESULT_HEADER: Fields = (("slot", 16), ("column", 8))
REQUEST: Fields = (("group", 12), ("address", 52))


class Flag(NamedTuple):
    name: str
    meaning: str


class Register(NamedTuple):
    """``value`` is a constant's, or a setting's after reset. ``flags`` start at bit 0."""

    name: str
    offset: int
    kind: Literal["constant", "setting", "pulse", "status", "counter"]
    meaning: str
    value: int = 0
    flags: tuple[Flag, ...] = ()

    def mask(self, flag: str) -> int:
        return 1 << [each.name for each in self.flags].index(flag)


class Layout(NamedTuple):
    name: str
    meaning: str
    fields: Fields


@dataclass(frozen=True)
class HostView:
    """All that software needs to know of one AXI top."""

    registers: tuple[Register, ...]
    layouts: tuple[Layout, ...]
    constants: dict[str, int] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Register:
        return next(register for register in self.registers if register.name == name)


def bus_bytes(bits: int) -> int:
    """The narrowest AXI data bus that holds ``bits``."""
    return max(32, 1 << (bits - 1).bit_length()) // 8


def header_beats(params: FabricParams) -> int:
    return -(-width_of(COMMAND_HEADER) // (8 * bus_bytes(params.payload_bits)))


def word_stride(params: FabricParams) -> int:
    """From one word to the next in memory."""
    return bus_bytes(params.word_bits)


def chunk_bytes(params: FabricParams) -> int:
    """From one chunk to the next in memory."""
    return word_stride(params) << bits_for(params.chunk_size)


def cache_bytes(params: FabricParams) -> int:
    """How far above the base address the cache reaches."""
    return params.owners * chunk_bytes(params) << width_of(params.address_fields[:-1])


def unit_bytes(params: ChannelParams) -> int:
    """From one unit's columns to the next's on the fill bus."""
    return bus_bytes(params.lanes * FP16.width) << bits_for(params.depth)


_UNSEEN_BY_HOSTS = ("memory_bits", "lanes", "task_tokens")
_CLEAR = Flag("clear", "zero the counters and the error flags")
_READ_ERROR = Flag("read_error", "memory has answered a read with an error")
_BASE = (
    Register("base_low", 0x20, "setting", "the cache's address; bits 11 to 0 count as zero"),
    Register("base_high", 0x24, "setting", "its upper 32 bits"),
)
_PACKET = Register("packet_results", 0x28, "setting", "results from one `tlast` to the next", 1)


def _checksum(params: Params, kind: type[Params]) -> int:
    """Of the design's own parameters, whatever a subclass adds, and not of its bench's files."""
    names = set(kind.model_fields) - {"gemv", "attention", *_UNSEEN_BY_HOSTS}
    if not (isinstance(params, FabricParams) and params.quantises):
        names.discard("kv_format")  # It then only repeats number_format.
    if isinstance(params, FabricParams) and params.word_bits != params.payload_bits:
        names.add("memory_bits")  # It then sets the layout of the cache.
    return zlib.crc32(json.dumps(params.model_dump(include=names), sort_keys=True).encode())


def _head(
    name: bytes, checksum: int, actions: list[Flag], states: list[Flag]
) -> tuple[Register, ...]:
    return (
        Register("id", 0x00, "constant", f"`{name.decode()}` in ASCII", int.from_bytes(name)),
        Register("format_version", 0x04, "constant", "of this register map", FORMAT_VERSION),
        Register("parameters", 0x08, "constant", "a checksum of the parameters", checksum),
        Register("control", 0x0C, "pulse", "write a 1 to act", flags=(_CLEAR, *actions)),
        Register("status", 0x10, "status", "errors stay until cleared", flags=tuple(states)),
    )


def _counters(**meanings: str) -> tuple[Register, ...]:
    listed = ({"cycles": "clock cycles"} | meanings).items()
    return tuple(
        Register(name, 0x80 + 4 * i, "counter", meaning) for i, (name, meaning) in enumerate(listed)
    )


def _memory(params: FabricParams) -> tuple[Layout, dict[str, int]]:
    address = Layout("address", "Names a chunk.", params.address_fields)
    return address, {
        "mesh_width": params.mesh.width,
        "mesh_height": params.mesh.height,
        "beat_bytes": bus_bytes(params.payload_bits),
        "memory_beat_bytes": bus_bytes(params.port_bits),
        "word_bytes": params.word_bits // 8,
        "word_stride": word_stride(params),
        "token_words": params.token_words,
        "chunk_words": params.chunk_size,
        "scale_words": params.scale_words,
        "chunk_bytes": chunk_bytes(params),
        "block_tokens": params.block_tokens,
        "cache_bytes": cache_bytes(params),
    }


def fabric_view(params: FabricParams) -> HostView:
    states = [Flag("busy", "some request is not yet answered in full"), _READ_ERROR]
    counters = _counters(
        requests="chunks asked for",
        responses="chunks delivered",
        reads="chunks read from memory",
        merged="fetches that joined another's job",
        discarded="duplicate words thrown away",
    )
    address, constants = _memory(params)
    request = Layout("request", "One beat of a request stream.", REQUEST)
    return HostView(
        (*_head(b"KVFB", _checksum(params, FabricParams), [], states), *_BASE, *counters),
        (request, address),
        constants,
    )


def meshkv_view(params: AcceleratorParams) -> HostView:
    actions = [
        Flag("propose", "judge the swap in the `swap_` registers"),
        Flag("commit", "make the accepted swap"),
    ]
    states = [
        Flag("busy", "a command, a task or a write to memory is unfinished"),
        _READ_ERROR,
        Flag("write_error", "memory has answered a write with an error"),
        Flag("bad_command", "a command named no tile of the mesh, and was dropped"),
        Flag("swap_accepted", "the last swap proposed may be committed"),
    ]
    swap = tuple(
        Register(f"swap_{name}_{side}", 0x40 + 0x10 * i + 4 * j, "setting", meaning)
        for i, side in enumerate("ab")
        for j, (name, meaning) in enumerate(
            (
                ("block_low", f"block {side}: its `segment`, `layer` and `owner`"),
                ("block_high", "its bits from 32 up"),
                ("tile", "the tile that holds it now"),
            )
        )
    )
    counters = _counters(
        busy_cycles="cycles with `busy` set",
        commands="commands passed to the mesh",
        results="heads whose result has left",
        reads="chunks read from memory",
        writes="words written to memory",
    )
    address, constants = _memory(params)
    layouts = (
        Layout("command", "A command's header.", COMMAND_HEADER),
        Layout("query", "The `tag` of a query's word.", QUERY_TAG),
        Layout("descriptor", "The `tag` of a task's word.", DESCRIPTOR_TAG),
        Layout("task0", "A task's first word.", TASK_WORDS[0]),
        Layout("task1", "A task's second word, which starts it.", TASK_WORDS[1]),
        Layout("append", "The `tag` of a word to store; `job` is 0.", params.tag_fields),
        Layout("result", "A result's header.", RESULT_HEADER),
        address,
    )
    constants |= {"header_beats": header_beats(params), "result_words": params.result_flits}
    constants |= {"kind_query": QUERY, "kind_descriptor": DESCRIPTOR, "kind_append": APPEND}
    head = _head(b"KVMK", _checksum(params, AcceleratorParams), actions, states)
    return HostView((*head, *_BASE, _PACKET, *swap, *counters), layouts, constants)


def pim_view(params: ChannelParams) -> HostView:
    counters = _counters(
        busy_cycles="cycles with `busy` set",
        steps="steps taken",
        results="results that have left",
        activates="ACTAB commands",
        refreshes="REFAB commands",
        macs="MACAB and MACLT commands",
    )
    constants = {
        "units": params.units,
        "unit_columns": params.depth,
        "unit_bytes": unit_bytes(params),
        "column_bytes": bus_bytes(params.lanes * FP16.width),
        "step_bytes": bus_bytes(width_of(STEP)),
        "result_bytes": bus_bytes(params.pseudo_channels * params.lanes * FP32.width),
    }
    states = [Flag("busy", "a step is waiting or under way, or a result has yet to be taken")]
    return HostView(
        (*_head(b"KVPC", _checksum(params, ChannelParams), [], states), _PACKET, *counters),
        (Layout("step", "One beat of the step stream.", STEP),),
        constants,
    )
