"""The KV fabric's parameters, and how blocks, chunks and flits are named."""

import math
from enum import IntEnum
from typing import Literal, Self

from pydantic import model_validator

from kvloom.spec.elements import SCALE
from kvloom.spec.fields import Fields, bits_for, width_of
from kvloom.spec.kv import KvFormat
from kvloom.spec.noc import MAX_TAG_BITS, MAX_TILES, PAPER, MeshParams, NetworkParams
from kvloom.spec.params import Count, param
from kvloom.spec.plugins import is_plugin

PLACEMENTS = ("balanced", "paper", "round-robin", "central")
HEAD_MAPS = ("column", "row", "packed")
MAX_SLOTS = 64
MAX_JOBS = 256
MAX_READS = 16
MAX_SWAPS = 16
MAX_SEGMENTS = 1 << 16
MAX_LAYERS = 512
MAX_HEADS = 256
MAX_BATCH = 256
MAX_CHUNK_FLITS = 128

INBOX_FLITS = 16
"""Room for fetches before a home, and for parts before a root."""
INBOX_MARGIN = 3
"""Flits that may still reach an inbox, this cycle's included, once it says that it has room."""
JOB_CYCLES = 9
"""What a home's pipeline adds to each job's wait, and takes off the time for which it holds one."""
JOIN_CYCLES = 6
"""For how many of those cycles fetches can still join the job."""

MODEL_SHAPE = ("layers", "heads", "kv_heads", "head_dim")
"""The parameters that a model fills in."""


class FlitKind(IntEnum):
    """What a flit carries: the lowest field of its tag, which says how to read the rest."""

    KV_DATA = 0  # A word of a chunk, from its home.
    KV_FETCH = 1  # A request for a chunk, to its home.
    PART = 2  # A word of a head's partial result, to a column's reduce root.
    DESCRIPTOR = 3  # One of the two words of a tile's task.
    QUERY = 4  # A word of a head's query.
    APPEND = 5  # A word of a new token, to its home.
    MATRIX = 6  # A word of activations, or of a task, for every tile's matrix lanes.
    PRODUCT = 7  # Some rows of a matrix product, to the vector unit.


KV_DATA, KV_FETCH, PART, DESCRIPTOR, QUERY, APPEND, MATRIX, PRODUCT = map(int, FlitKind)
"""The same as plain numbers, for the compiled twins' arrays."""
KIND_NAMES = tuple(kind.name.lower() for kind in FlitKind if kind < MATRIX)
"""The kinds that attention uses."""
KIND_BITS = bits_for(len(FlitKind))
GROUP_BITS = bits_for(MAX_TILES + 1)
FETCH_FIELDS: Fields = (("source", bits_for(MAX_TILES)), ("group", GROUP_BITS))
"""A fetch's payload: who asks, and how many tiles will ask for the same chunk."""


class FabricParams(NetworkParams, KvFormat):
    layers: int = param(4, "layers whose KV is held", ge=1, le=MAX_LAYERS)
    heads: int = param(32, "query heads", source=PAPER, ge=1, le=MAX_HEADS)
    kv_heads: int = param(8, "KV heads", source=PAPER, ge=1, le=MAX_HEADS)
    context: Count = param(1024, "tokens in each stream", unit="tokens", ge=1)
    batch: Count = param(1, "streams", ge=1, le=MAX_BATCH)
    shared_prefix: float = param(0.0, "share of the context that all streams share", ge=0, le=1)
    placement: str = param("balanced", f"homes of blocks: {', '.join(PLACEMENTS)} or file.py:Name")
    head_map: str = param("column", f"tiles of heads: {', '.join(HEAD_MAPS)} or file.py:Name")
    ports: int = param(1, "memory ports of the central placement, spread evenly", ge=1)
    port_tile: int = param(0, "the tile of its first port", ge=0)

    chunk_flits: int = param(
        16, "size of a fetch; rounded down to a power of two tokens, at least one", unit="flits",
        ge=1, le=MAX_CHUNK_FLITS,
    )  # fmt: skip
    fifo_flits: Count = param(
        0, "receive space; 0 derives what full rate needs (the paper has 48)", unit="flits", ge=0
    )
    prefetch: bool = param(True, "keep several fetches in flight", source=PAPER)
    multicast: bool = param(True, "merge fetches and multicast the data", source=PAPER)
    coalescing: Literal["group", "window"] = param(
        "group", "merge until a job starts and wait for its sharers, or merge in the window only"
    )
    coalescing_cycles: int = param(12, "the window", unit="cycles", source=PAPER, ge=0, le=1024)
    control_cycles: int = param(4, "delay after it", unit="cycles", source=PAPER, ge=0, le=64)
    group_timeout: Count = param(512, "longest wait for sharers", unit="cycles", ge=0, le=4096)
    jobs: int = param(
        0, "jobs that can wait at a home; 0 is one for each fetch that a row of tiles can have out",
        ge=0, le=MAX_JOBS,
    )  # fmt: skip
    reads: int = param(4, "chunks that a home reads at once", source=PAPER, ge=1, le=MAX_READS)
    fetch_vn: int = param(0, "virtual network of fetches (the paper uses 1)", ge=0, le=1)
    memory_latency: int = param(
        24, "from a read to its first word", unit="cycles", source="assumed", ge=1, le=2048
    )

    @model_validator(mode="after")
    def _check_fabric(self) -> Self:
        for name, known in (("placement", PLACEMENTS), ("head_map", HEAD_MAPS)):
            value = getattr(self, name)
            if value not in known and not is_plugin(value):
                raise ValueError(f"{name} {value!r}: choose {', '.join(known)} or file.py:Name")
        nodes = self.mesh.nodes
        if self.heads % self.kv_heads:
            raise ValueError(
                f"heads ({self.heads}) must be a multiple of kv_heads ({self.kv_heads})"
            )
        if self.ports > nodes or self.port_tile >= nodes:
            raise ValueError(
                f"ports and port_tile must lie within the {nodes} tiles of {self.mesh}"
            )
        if self.segments > MAX_SEGMENTS:
            raise ValueError(
                f"context {self.context:,} is more than {MAX_SEGMENTS:,} blocks of "
                f"{self.block_tokens} tokens; raise block_tokens"
            )
        if 0 < self.fifo_flits < self.chunk_size or self.fifo_flits > MAX_SLOTS * self.chunk_size:
            raise ValueError(
                f"fifo_flits {self.fifo_flits} must hold 1 to {MAX_SLOTS} chunks of "
                f"{self.chunk_size} flits, because space is reserved before a fetch"
            )
        if self.fetch_vn == 1 and self.job_places < nodes * self.slots:
            raise ValueError(
                f"fetch_vn=1 can deadlock unless a home has a job for every fetch that can be "
                f"outstanding: {nodes} tiles x {self.slots} = {nodes * self.slots}, and jobs is "
                f"{self.job_places}; raise jobs, lower fifo_flits, or use fetch_vn=0"
            )
        if width_of(self.tag_fields) > MAX_TAG_BITS:
            raise ValueError(
                f"naming every flit takes {width_of(self.tag_fields)} bits and a tag has at most "
                f"{MAX_TAG_BITS}; lower batch, layers or context"
            )
        return self

    @property
    def capacity(self) -> int:
        """The most tokens that a stream holds."""
        return self.context

    @property
    def moves_kv(self) -> bool:
        """If not, a tile reads only its own memory, and has no home, requester or dedup."""
        return True

    @property
    def segments(self) -> int:
        return -(-self.capacity // self.block_tokens)

    @property
    def prefix_owner(self) -> int:
        """Blocks belong to a stream, or to this owner when all streams share them."""
        return self.batch

    @property
    def owners(self) -> int:
        return self.batch + (self.batch > 1 and self.shared_prefix > 0)

    @property
    def chunk_tokens(self) -> int:
        fitting = max(1, self.chunk_flits // self.token_words)
        return min(self.block_tokens, 1 << fitting.bit_length() - 1)

    @property
    def element_words(self) -> int:
        """A chunk's words of elements, after rounding."""
        return self.chunk_tokens * self.token_words

    @property
    def scale_words(self) -> int:
        """A chunk starts with its groups' scales, in order, lowest first."""
        return -(-self.chunk_tokens * self.token_scales * SCALE.width // self.word_bits)

    @property
    def chunk_size(self) -> int:
        """Words in a chunk."""
        return self.scale_words + self.element_words

    @property
    def chunks(self) -> int:
        """Chunks in the K, or the V, of one head in one block."""
        return self.block_tokens // self.chunk_tokens

    @property
    def hold_cycles(self) -> int:
        """The age from which a job may ripen."""
        return self._merging_cycles * self.multicast

    @property
    def _merging_cycles(self) -> int:
        window = self.coalescing_cycles
        return max(0, window - JOIN_CYCLES, window + self.control_cycles - JOB_CYCLES)

    @property
    def patience_cycles(self) -> int:
        """The age at which a job ripens even though sharers are missing."""
        waits = self.multicast and self.coalescing == "group"
        return max(self.hold_cycles, self.group_timeout * waits)

    @property
    def round_trip_cycles(self) -> int:
        """From a request to its first flit, between opposite corners of an empty mesh."""
        crossing = 3 + 2 * (self.mesh.width + self.mesh.height - 2)
        registers = 9  # Two in the requester, three in the home, two each in window and FIFO.
        return 2 * crossing + self._merging_cycles + JOB_CYCLES + self.memory_latency + registers

    @property
    def full_rate_fifo_flits(self) -> int:
        in_flight = math.ceil(self.round_trip_cycles * self.taking_rate / self.chunk_size)
        return (1 + in_flight) * self.chunk_size

    @property
    def taking_rate(self) -> float:
        """The most words that a tile can use in a cycle."""
        return 1

    @property
    def slots(self) -> int:
        """Chunks that a requester can have in flight."""
        flits = self.fifo_flits or self.full_rate_fifo_flits
        return min(MAX_SLOTS, flits // self.chunk_size) if self.prefetch else 1

    @property
    def job_places(self) -> int:
        """With fewer, jobs that wait for sharers can fill a home and shut those sharers out."""
        return self.jobs or min(MAX_JOBS, self.mesh.width * self.slots)

    @property
    def inbox_fetches(self) -> int:
        """On network 1 nothing can hold fetches back, so the inbox has room for them all."""
        return max(INBOX_FLITS, self.job_places * self.fetch_vn)

    @property
    def stride(self) -> int:
        """The paper's ``a``: odd, above the width, and coprime to the height."""
        width, height = self.mesh
        return next(a for a in range(width + 1 | 1, 99, 2) if math.gcd(a, height) == 1)

    @property
    def port_tiles(self) -> tuple[int, ...]:
        nodes = self.mesh.nodes
        return tuple((self.port_tile + i * nodes // self.ports) % nodes for i in range(self.ports))

    @property
    def ring(self) -> int:
        """The tiles round which a built-in placement deals a layer's blocks."""
        rings = {"paper": self.mesh.height, "central": self.ports}
        return rings.get(self.placement, self.mesh.nodes)

    @property
    def block_fields(self) -> Fields:
        return (
            ("segment", bits_for(self.segments)),
            ("layer", bits_for(self.layers)),
            ("owner", bits_for(self.batch + 1)),
        )

    @property
    def address_fields(self) -> Fields:
        """Names a chunk."""
        within = ("chunk", bits_for(self.chunks)), ("is_v", 1), ("kv_head", bits_for(self.kv_heads))
        return (*within, *self.block_fields)

    @property
    def tag_fields(self) -> Fields:
        """A home's job number wraps only after every tag that bore it has been forgotten."""
        return (
            ("kind", KIND_BITS),
            ("index", bits_for(self.chunk_size)),
            ("address", width_of(self.address_fields)),
            ("job", bits_for(2 * self.bloom_cycles // self.chunk_size + 3)),
        )

    @property
    def mesh_params(self) -> MeshParams:
        return self.network(width_of(self.tag_fields))


class TakvParams(FabricParams):
    swaps: int = param(4, "swaps that the override table can hold", ge=0, le=MAX_SWAPS)
