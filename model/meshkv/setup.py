"""The fabric's parameters as one record that compiled twins can read, and the naming of chunks."""

from typing import Any

from kvloom.model.bits import records
from kvloom.model.jit import fragment
from kvloom.spec.fabric import KIND_BITS, FabricParams
from kvloom.spec.fields import shift_of

_COPIED = (
    "chunk_size chunks slots job_places reads multicast fetch_vn hold_cycles patience_cycles "
    "kv_heads layers segments"
)


def new_setup(params: FabricParams) -> Any:
    """An array of one record. Fields named ``*_at`` are bit positions in an address or a tag."""
    setup = records(
        1,
        _COPIED,
        "open_cycles is_v_at kv_head_at segment_at layer_at owner_at address_at job_at job_mask",
    )
    for name in _COPIED.split():
        setup[name] = getattr(params, name)
    setup.open_cycles = params.coalescing_cycles if params.coalescing == "window" else 1 << 40
    for name in ("is_v", "kv_head", "segment", "layer", "owner"):
        setup[f"{name}_at"] = shift_of(params.address_fields, name)
    for name in ("address", "job"):
        setup[f"{name}_at"] = shift_of(params.tag_fields, name)
    setup.job_mask = (1 << dict(params.tag_fields)["job"]) - 1
    return setup


@fragment
def field(word: int, start: int, end: int) -> int:
    return word >> start & (1 << end - start) - 1


@fragment
def chunk_tag(setup: Any, kind: int, address: int, index: int) -> int:
    return address << setup.address_at | index << KIND_BITS | kind


@fragment
def address_in(setup: Any, tag: int) -> int:
    return field(tag, setup.address_at, setup.job_at)


@fragment
def index_in(setup: Any, tag: int) -> int:
    return field(tag, KIND_BITS, setup.address_at)
