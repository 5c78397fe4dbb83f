"""The whole accelerator: its parameters, and the commands that a host gives it."""

from typing import Any, Literal, Self

from pydantic import model_validator

from kvloom.spec.attention import MAX_CONTEXTS, MAX_PARTS, MAX_ROOT_SLOTS, AttentionParams
from kvloom.spec.elements import WeightFormatName
from kvloom.spec.fabric import (
    GROUP_BITS,
    KIND_BITS,
    MAX_BATCH,
    MAX_CHUNK_FLITS,
    MAX_HEADS,
    MAX_LAYERS,
    MAX_SEGMENTS,
    TakvParams,
)
from kvloom.spec.fields import Fields, bits_for, width_of
from kvloom.spec.fixed_point import SCALE_FIELDS
from kvloom.spec.kv import MAX_BLOCK_TOKENS, MAX_VECTOR_FLITS, is_power_of_two
from kvloom.spec.noc import MAX_SIDE, PAPER, MeshParams
from kvloom.spec.params import Count, param
from kvloom.spec.plugins import is_plugin
from kvloom.spec.weights import WEIGHT_SHAPE, WeightParams

FabricName = Literal["standard", "cent", "shared", "takv", "meshkv", "near"]
_UNICAST = {"multicast": False, "dedup": False, "swaps": 0}
FABRICS: dict[str, dict[str, Any]] = {
    "standard": {"placement": "balanced"},
    "cent": {"placement": "central", **_UNICAST},
    "shared": {"placement": "round-robin", **_UNICAST},
    "takv": {"placement": "paper", **_UNICAST},
    "meshkv": {"placement": "paper"},
    "near": {"placement": "balanced", "dedup": False, "swaps": 0},
}
"""What each fabric sets, unless the user sets it otherwise. The middle four are the paper's."""

APPEND_FLITS = 16
"""Space that each tile keeps for new K and V, for which its column holds the credits."""
SAMPLE_CYCLES = 61
"""How often occupancy is sampled: a prime, so that it does not beat with the chunk size."""
LOAD_BITS = 40
MIN_MEMORY_RATE = 0.001

# A host builds these, so each field is as wide as its parameter's limit, whatever the mesh.
_KIND = ("kind", KIND_BITS)
_MERGE: Fields = (("slot", bits_for(MAX_ROOT_SLOTS)), ("parts", bits_for(MAX_PARTS + 1)))
RETURN_FIELDS: Fields = (*_MERGE, ("root", bits_for(MAX_SIDE)))
"""Where a head's part goes: to ``slot`` of column ``root``, as one of ``parts``."""
PART_TAG: Fields = (_KIND, *_MERGE)
QUERY_TAG: Fields = (
    _KIND,
    *RETURN_FIELDS,
    ("context", bits_for(MAX_CONTEXTS)),
    ("index", bits_for(MAX_VECTOR_FLITS)),
)
"""Word ``index`` of the query for a tile's ``context``, and where that head's part goes."""
DESCRIPTOR_TAG: Fields = (_KIND, ("second", 1), ("scale", width_of(SCALE_FIELDS)))
"""The first word's ``scale`` is the task's. Zero stands for that of heads of ``head_dim``."""
TASK_WORDS: tuple[Fields, Fields] = (
    (
        ("start", bits_for(MAX_SEGMENTS)),
        ("owner", bits_for(MAX_BATCH + 1)),
        ("layer", bits_for(MAX_LAYERS)),
        ("kv_head", bits_for(MAX_HEADS)),
        ("group", GROUP_BITS),
        ("last_context", bits_for(MAX_CONTEXTS)),
        ("local", 1),
        ("whole", 1),
        ("copy", 1),
    ),
    (
        ("first_segment", bits_for(MAX_SEGMENTS)),
        ("last_segment", bits_for(MAX_SEGMENTS)),
        ("first_chunk", bits_for(MAX_BLOCK_TOKENS)),
        ("last_chunk", bits_for(MAX_BLOCK_TOKENS)),
        ("first_index", bits_for(MAX_CHUNK_FLITS)),
        ("last_index", bits_for(MAX_CHUNK_FLITS)),
    ),
)
"""A task, in the payloads of two flits; the second starts it.

The tile walks the segments from ``start``, wrapping round, and uses the words from the ``first_``
to the ``last_`` place, where an index leaves out a chunk's scales. ``local`` skips blocks held
elsewhere, ``whole`` fetches every KV head, and ``copy`` stores the words in the tile's own memory
in place of attending to them. Under ``near`` every task is local; without swaps, none copies.
"""


class AcceleratorParams(WeightParams, TakvParams, AttentionParams):
    DERIVED = AttentionParams.DERIVED.union(
        {"fabric", "root_slots", *WEIGHT_SHAPE}, *FABRICS.values()
    )

    fabric: FabricName = param("standard", "sets placement, multicast, dedup and swaps")
    whole_blocks: bool = param(False, "deliver all KV heads of a block to every head, as the paper")
    steps: Count = param(1, "decode steps; each adds a token", ge=1, le=1 << 20)
    swap_steps: Count = param(128, "steps between swaps", source=PAPER, ge=1)
    memory_rate: float = param(
        1.0, "rate of each tile's memory port", unit="beats/cycle", source="assumed",
        ge=MIN_MEMORY_RATE, le=1,
    )  # fmt: skip

    def model_post_init(self, context: Any, /) -> None:
        """Derive here, and nowhere else, so that every command gets the same hardware."""
        super().model_post_init(context)
        if self.has_weights:
            self.imply(fabric="near")
        self.imply(**FABRICS[self.fabric], root_slots=self._enough_root_slots())
        self.imply(task_tokens=self._longest_task())
        if not self.moves_kv:
            vars(self).update(dedup=False, swaps=0)
        if self.has_weights:
            self.imply(swaps=0)

    @model_validator(mode="after")
    def _check_accelerator(self) -> Self:
        if self.memory_bits > self.payload_bits and self.moves_kv:
            raise ValueError(
                f"the {self.fabric} fabric sends KV over links of {self.payload_bits} bits, so it "
                f"cannot use memory_bits={self.memory_bits}; widen payload_bits, or use fabric=near"
            )
        if self.task_tokens < (longest := self._longest_task()):
            raise ValueError(
                f"task_tokens is {self.task_tokens:,}, and a tile may sum {longest:,} tokens for "
                "one part, which could overflow; raise task_tokens, or leave it out"
            )
        if self.has_weights:
            self._check_weights()
        return self

    def _check_weights(self) -> None:
        for name in ("payload_bits", "memory_bits"):
            if not is_power_of_two(bits := getattr(self, name)):
                raise ValueError(f"weights need {name} of 64, 128, 256 or 512; it is {bits}")
        for name in ("swaps", "whole_blocks", "shared_prefix"):
            if getattr(self, name):
                raise ValueError(f"a core with weights has no {name}; leave one of the two out")
        if self.layers % self.head_groups:
            raise ValueError(
                f"layers counts each of the {self.head_groups} head_groups as a layer, so it must "
                f"be a multiple of that; it is {self.layers}"
            )
        if self.root_slots < self.seated_slots:
            remedy = "raise root_slots" if self.seated_slots <= MAX_ROOT_SLOTS else "widen the mesh"
            raise ValueError(
                f"{self.heads} heads in {self.seats} seats need {self.seated_slots} slots at each "
                f"root, and root_slots is {self.root_slots}; {remedy}, or lower seats"
            )

    @property
    def model_layers(self) -> int:
        """The most that a whole model can have. ``layers`` and ``kv_heads`` are the cache's."""
        return self.layers // self.head_groups

    @property
    def model_kv_heads(self) -> int:
        return min(self.heads, self.kv_heads * self.head_groups)

    @property
    def seated_slots(self) -> int:
        """The slots that a model's heads take at a root. A seat is a slot's lowest bits."""
        return self.has_weights * -(-self.heads // self.mesh.width) << (self.seats - 1).bit_length()

    def _longest_task(self) -> int:
        """Under ``near`` a tile sums only its own blocks."""
        if self.moves_kv or is_plugin(self.placement):
            return self.capacity
        return min(self.capacity, -(-self.segments // self.ring) * self.block_tokens)

    def _enough_root_slots(self) -> int:
        for_streams = -(-self.heads * self.batch // self.mesh.width)
        return min(MAX_ROOT_SLOTS, max(self.root_slots, for_streams, self.seated_slots))

    @property
    def most_results(self) -> int:
        """The heads that can be under way at once. They are dealt to the roots in turn."""
        return self.root_slots * self.mesh.width

    @property
    def moves_kv(self) -> bool:
        return self.fabric != "near"

    @property
    def round_trip_cycles(self) -> int:
        registers = 5  # One for the read, and two each in the AXI port and the window.
        return super().round_trip_cycles if self.moves_kv else self.memory_latency + registers

    @property
    def taking_rate(self) -> float:
        return 1 if self.whole_blocks else 2 / self.word_slices

    @property
    def word_rate(self) -> float:
        """Words a cycle from a tile's memory. One that is wider than the port takes some beats."""
        return self.memory_rate * self.memory_bits / self.word_bits

    @property
    def capacity(self) -> int:
        return self.context + self.steps - 1

    @property
    def lead_tokens(self) -> int:
        return self.chunk_tokens

    @property
    def block_flits(self) -> int:
        return 2 * self.kv_heads * self.chunks * self.chunk_size

    @property
    def mesh_params(self) -> MeshParams:
        return self.network(max(width_of(self.tag_fields), width_of(QUERY_TAG)))


class EngineParams(AcceleratorParams):
    """For the blocks that only a core with weights has."""

    weights: WeightFormatName = param("q8_0", "how the model's matrices are stored")

    @model_validator(mode="after")
    def _check_has_weights(self) -> Self:
        if not self.has_weights:
            raise ValueError("weights=none leaves this block out; choose a format")
        return self
