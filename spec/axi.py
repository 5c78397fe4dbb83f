"""What a host sees of the AXI tops: registers, stream formats and the layout of memory."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import Fields, bits_for, width_of
from kvloom.spec.fp import FP16, FP32
from kvloom.spec.params import Params
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import STEP
from kvloom.spec.weights import WeightParams

REGISTER_BITS = 32
REGISTER_ADDRESS_BITS = 12
PAGE_BYTES = 4096
"""No AXI burst may cross a multiple of this."""
MAX_BURST = 256
MAX_WRITES = 32
"""The most that a tile leaves unanswered."""
MODIFIABLE = 0b0010
"""A tile's ``AxCACHE``: not bufferable, so that a write's response comes from the memory itself."""

REQUEST: Fields = (("group", 12), ("address", 52))


class Flag(NamedTuple):
    name: str
    meaning: str


class Register(NamedTuple):
    """``value`` is a constant's, or a setting's after reset. ``flags`` start at bit 0."""

    name: str
    offset: int
    kind: Literal["constant", "setting", "pulse", "status", "report", "counter"]
    meaning: str
    value: int = 0
    flags: tuple[Flag, ...] = ()

    def mask(self, flag: str) -> int:
        return 1 << [each.name for each in self.flags].index(flag)


class Layout(NamedTuple):
    name: str
    meaning: str
    fields: Fields


class Traffic(NamedTuple):
    """The most bursts that an AXI4 manager leaves unanswered, and the beats in its longest."""

    reads: int
    writes: int
    beats: int


@dataclass(frozen=True)
class HostView:
    """All that software needs to know of one AXI top."""

    registers: tuple[Register, ...]
    layouts: tuple[Layout, ...]
    constants: dict[str, int] = field(default_factory=dict)
    traffic: dict[str, Traffic] = field(default_factory=dict)
    """By the manager's name, less a tile's number."""
    codes: dict[str, Mapping[Any, str]] = field(default_factory=dict)
    """For each enumeration, what its members mean."""

    def __getitem__(self, name: str) -> Register:
        return next(register for register in self.registers if register.name == name)


def bus_bytes(bits: int) -> int:
    """The narrowest AXI data bus that holds ``bits``."""
    return max(32, 1 << (bits - 1).bit_length()) // 8


def word_stride(params: FabricParams) -> int:
    """From one word to the next in memory."""
    return bus_bytes(params.word_bits)


def chunk_bytes(params: FabricParams) -> int:
    """From one chunk to the next in memory."""
    return word_stride(params) << bits_for(params.chunk_size)


def chunk_bursts(params: FabricParams) -> list[int]:
    """The beats in each of the bursts that read a chunk."""
    beat = bus_bytes(params.port_bits)
    beats, longest = (
        params.chunk_size * word_stride(params) // beat,
        min(MAX_BURST, PAGE_BYTES // beat),
    )
    return [min(longest, beats - first) for first in range(0, beats, longest)]


def cache_bytes(params: FabricParams) -> int:
    """How far above the base address the cache of ``fabric_axi`` reaches. It has no pages."""
    return params.owners * chunk_bytes(params) << width_of(params.address_fields[:-1])


def unit_bytes(params: ChannelParams) -> int:
    """From one unit's columns to the next's on the fill bus."""
    return bus_bytes(params.lanes * FP16.width) << bits_for(params.depth)


_UNSEEN_BY_HOSTS = ("memory_bits", "lanes", "task_tokens")
_CLEAR = Flag("clear", "zero the counters and the error flags")
READ_ERROR = Flag("read_error", "memory has answered a read with an error")
BASE = (
    Register("base_low", 0x20, "setting", "the cache's address; bits 11 to 0 count as zero"),
    Register("base_high", 0x24, "setting", "its upper 32 bits"),
)
PACKET = Register("packet_results", 0x28, "setting", "results from one `tlast` to the next", 1)


def checksum_of(params: Params, kind: type[Params]) -> int:
    """Of the design's own parameters, whatever a subclass adds, and not of its bench's files."""
    names = set(kind.model_fields) - {"gemv", "attention", *_UNSEEN_BY_HOSTS}
    if not (isinstance(params, FabricParams) and params.quantises):
        names.discard("kv_format")  # It then only repeats number_format.
    if isinstance(params, FabricParams) and params.word_bits != params.payload_bits:
        names.add("memory_bits")  # It then sets the layout of the cache.
    if isinstance(params, WeightParams) and params.has_weights:
        names.add("memory_bits")  # Likewise that of the matrices.
    else:
        names -= WeightParams.model_fields.keys()
    return zlib.crc32(json.dumps(params.model_dump(include=names), sort_keys=True).encode())


def first_registers(
    name: bytes, checksum: int, actions: list[Flag], states: list[Flag], version: int = 1
) -> tuple[Register, ...]:
    return (
        Register("id", 0x00, "constant", f"`{name.decode()}` in ASCII", int.from_bytes(name)),
        Register("format_version", 0x04, "constant", "of this register map", version),
        Register("parameters", 0x08, "constant", "a checksum of the parameters", checksum),
        Register("control", 0x0C, "pulse", "write a 1 to act", flags=(_CLEAR, *actions)),
        Register("status", 0x10, "status", "errors stay until cleared", flags=tuple(states)),
    )


def counters_of(**meanings: str) -> tuple[Register, ...]:
    listed = ({"cycles": "clock cycles"} | meanings).items()
    return tuple(
        Register(name, 0x80 + 4 * i, "counter", meaning) for i, (name, meaning) in enumerate(listed)
    )


def memory_constants(params: FabricParams) -> dict[str, int]:
    return {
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
    }


def fabric_view(params: FabricParams) -> HostView:
    states = [Flag("busy", "some request is not yet answered in full"), READ_ERROR]
    counters = counters_of(
        requests="chunks asked for",
        responses="chunks delivered",
        reads="chunks read from memory",
        merged="fetches that joined another's job",
        discarded="duplicate words thrown away",
    )
    address = Layout("address", "Names a chunk.", params.address_fields)
    constants = memory_constants(params) | {"cache_bytes": cache_bytes(params)}
    bursts = chunk_bursts(params)
    request = Layout("request", "One beat of a request stream.", REQUEST)
    return HostView(
        (
            *first_registers(b"KVFB", checksum_of(params, FabricParams), [], states),
            *BASE,
            *counters,
        ),
        (request, address),
        constants,
        {"m_axi_tile": Traffic(params.reads * len(bursts), 0, bursts[0])},
    )


def pim_view(params: ChannelParams) -> HostView:
    counters = counters_of(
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
        (
            *first_registers(b"KVPC", checksum_of(params, ChannelParams), [], states),
            PACKET,
            *counters,
        ),
        (Layout("step", "One beat of the step stream.", STEP),),
        constants,
    )
