"""The fabric's parameters as one record that compiled twins can read, and the naming of chunks.

An *address* names a chunk. From bit 0 it holds the chunk's number, ``is_v``, the KV head, and the
*block*: segment, layer and owner. A flit's *tag* holds its kind, its index in the chunk, the
address and a job number.
"""

from kvloom.model.bits import NEVER, field
from kvloom.model.jit import fragment
from kvloom.model.records import Record
from kvloom.spec.elements import SCALE
from kvloom.spec.fabric import KIND_BITS, FabricParams
from kvloom.spec.fields import shift_of


class Setup(Record):
    """Fields without a description are those of ``FabricParams``."""

    payloads: bool
    """Compute with real words, and do not only keep time."""
    moves_kv: bool
    width: int
    height: int
    depth: int
    kv_heads: int
    chunk_size: int
    scale_words: int
    run_words: int
    run_scale_bits: int
    """The width of one run's scales."""
    chunks: int
    slots: int
    job_places: int
    inbox_fetches: int
    reads: int
    multicast: bool
    fetch_vn: int
    hold_cycles: int
    patience_cycles: int
    open_cycles: int
    """The age from which a job takes no more fetches."""

    is_v_at: int
    """Where this field starts in an address; likewise the next four."""
    kv_head_at: int
    segment_at: int
    layer_at: int
    owner_at: int
    address_at: int
    """Where this field starts in a tag; likewise the next."""
    job_at: int
    job_bits: int


def new_setup(params: FabricParams, *, payloads: bool = True) -> Setup:
    address, tag = params.address_fields, params.tag_fields
    return Setup(
        payloads=payloads,
        moves_kv=params.moves_kv,
        width=params.mesh.width,
        height=params.mesh.height,
        depth=params.depth,
        kv_heads=params.kv_heads,
        chunk_size=params.chunk_size,
        scale_words=params.scale_words,
        run_words=params.run_words,
        run_scale_bits=params.word_scales * SCALE.width,
        chunks=params.chunks,
        slots=params.slots,
        job_places=params.job_places,
        inbox_fetches=params.inbox_fetches,
        reads=params.reads,
        multicast=params.multicast,
        fetch_vn=params.fetch_vn,
        hold_cycles=params.hold_cycles,
        patience_cycles=params.patience_cycles,
        open_cycles=params.coalescing_cycles if params.coalescing == "window" else NEVER,
        is_v_at=shift_of(address, "is_v"),
        kv_head_at=shift_of(address, "kv_head"),
        segment_at=shift_of(address, "segment"),
        layer_at=shift_of(address, "layer"),
        owner_at=shift_of(address, "owner"),
        address_at=shift_of(tag, "address"),
        job_at=shift_of(tag, "job"),
        job_bits=dict(tag)["job"],
    )


@fragment
def kind_in(tag: int) -> int:
    return field(tag, 0, KIND_BITS)


@fragment
def chunk_tag(setup: Setup, kind: int, address: int, index: int) -> int:
    return address << setup.address_at | index << KIND_BITS | kind


@fragment
def word_named(setup: Setup, tag: int) -> tuple[int, int]:
    """The address and the index in a tag."""
    return field(tag, setup.address_at, setup.job_at), field(tag, KIND_BITS, setup.address_at)


@fragment
def block_of(setup: Setup, address: int) -> int:
    return address >> setup.segment_at
