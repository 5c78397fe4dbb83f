"""Where the paged cache lies in the tiles' memories.

Every placement deals a layer's blocks round a *ring* of tiles, so blocks whose numbers are equal
modulo the ring's size have the same homes. Such a class of blocks has ``frames`` of its own. A
*frame* holds one block of tokens for all layers, each layer's part at that layer's home.
"""

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES, chunk_bytes

PAGER_CYCLES = 3
NO_FRAME = 0
"""Frames count from 1."""


def stream_frames(params: AcceleratorParams) -> int:
    """The most that one stream needs of a class."""
    return -(-params.segments // params.ring)


def most_frames(params: AcceleratorParams) -> int:
    return params.batch * stream_frames(params)


def layer_spacing(params: AcceleratorParams) -> int:
    """A tile holds one layer in this many."""
    return params.mesh.width if params.placement == "paper" else 1


def frame_layers(params: AcceleratorParams) -> int:
    return -(-params.layers // layer_spacing(params))


def block_bytes(params: AcceleratorParams) -> int:
    return params.kv_heads * 2 * params.chunks * chunk_bytes(params)


def share_bytes(params: AcceleratorParams) -> int:
    """A tile's share: a spare block for each swap, and then its part of each frame."""
    return (params.swaps + most_frames(params) * frame_layers(params)) * block_bytes(params)


def tile_pages(params: AcceleratorParams) -> int:
    return -(-share_bytes(params) // PAGE_BYTES)


def holders(params: AcceleratorParams) -> tuple[int, ...]:
    """The tiles that have a share, in the order of their shares."""
    is_central = params.placement == "central" and not (params.swaps or params.has_weights)
    return params.port_tiles if is_central else tuple(range(params.mesh.nodes))


def paged_bytes(params: AcceleratorParams) -> int:
    """How far above the base address the shares reach, if they lie side by side."""
    return len(holders(params)) * tile_pages(params) * PAGE_BYTES
