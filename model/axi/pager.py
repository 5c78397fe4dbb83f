"""The twin of ``hw.axi.pager``: from a chunk's name to its place in a tile's share."""

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import chunk_bytes
from kvloom.spec.fields import pack, unpack
from kvloom.spec.paging import NO_FRAME, frame_layers, layer_spacing

BlockTable = dict[tuple[int, int], int]
"""The frame of each (stream, segment). Every tile has the same, and no reset changes it."""


class Pager:
    """``guests`` has the block in each spare place."""

    def __init__(self, params: AcceleratorParams, table: BlockTable) -> None:
        self.params, self.table = params, table
        self.guests: dict[int, int] = {}

    def place(self, address: int, frames: int) -> tuple[int, bool]:
        """The chunk's offset in bytes, and whether its block has no frame."""
        p, at = self.params, unpack(self.params.address_fields, address)
        name = pack(p.block_fields, **{field: at[field] for field, _ in p.block_fields})
        spares = [spare for spare, guest in self.guests.items() if guest == name]
        frame = self.table.get((at["owner"], at["segment"]), NO_FRAME)
        unmapped = not spares and not NO_FRAME < frame <= frames
        framed = p.swaps + (frame - 1) * frame_layers(p) + at["layer"] // layer_spacing(p)
        block = max(spares, default=0 if unmapped else framed)
        chunk = ((block * p.kv_heads + at["kv_head"]) * 2 + at["is_v"]) * p.chunks + at["chunk"]
        return chunk * chunk_bytes(p), unmapped
