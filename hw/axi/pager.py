"""From a chunk's name to its place in a tile's memory."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from kvloom.hw.attention.numbers import divided
from kvloom.hw.interfaces import Strobe, strobe
from kvloom.hw.layouts import layout, packed
from kvloom.hw.logic import named
from kvloom.hw.meshkv.flits import address_layout
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for
from kvloom.spec.paging import NO_FRAME, frame_layers, layer_spacing, most_frames


def frame_bits(params: AcceleratorParams) -> int:
    return bits_for(most_frames(params) + 1)


def table_ports(params: AcceleratorParams) -> dict[str, wiring.Member]:
    """What fills a pager, as the planner sees it."""
    block = layout(params.block_fields)
    return {
        "mapped": Out(strobe(block=block, frame=frame_bits(params))),
        "guest": Out(strobe(block=block, spare=bits_for(params.swaps))),
    }


class Pager(wiring.Component):
    """The block table, which gives each stream's block its frame. A reset leaves it as it is.

    A share starts with a spare block for each swap. The frames follow, each with this tile's
    layers in order, and each layer with its KV heads in order.

    Ports:
        address: Hold it for three cycles.
        head, unmapped: Then, the number of its KV head in the share, and whether its block has no
            frame. In that case `head` is one of the first block's.
        mapped: Sets a block's frame, for all layers.
        guest, forget: A swap brings a block to a spare place here; and all such blocks leave.
        frames: A higher frame counts as none.
    """

    address: data.View
    mapped: Strobe
    guest: Strobe
    forget: Signal
    frames: Signal
    head: Signal
    unmapped: Signal

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, self.blocks = params, params.swaps + most_frames(params) * frame_layers(params)
        super().__init__(
            {name: member.flip() for name, member in table_ports(params).items()}
            | {
                "address": In(address_layout(params)),
                "forget": In(1),
                "frames": In(frame_bits(params)),
                "head": Out(bits_for(self.blocks * params.kv_heads)),
                "unmapped": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, p, address, mapped = Module(), self.params, self.address, self.mapped.payload
        depth = 1 << len(address.segment) + ceil_log2(p.batch)
        m.submodules.block_table = table = Memory(shape=len(self.frames), depth=depth, init=[])
        write, read = table.write_port(), table.read_port()
        m.d.comb += [
            write.en.eq(self.mapped.valid),
            write.addr.eq(Cat(mapped.block.segment, mapped.block.owner)),
            write.data.eq(mapped.frame),
            read.addr.eq(Cat(address.segment, address.owner)),
        ]
        is_guest, spare = self._find_guest(m)
        layer = Signal(range(p.swaps + frame_layers(p)), name="layer_place", reset_less=True)
        m.d.sync += layer.eq(p.swaps + divided(m, "layer", address.layer, layer_spacing(p))[0])

        frame = named(m, "frame", read.data)
        block, lacks = (
            Signal(bits_for(self.blocks), reset_less=True, name="block"),
            Signal(reset_less=True),
        )
        m.d.sync += [
            block.eq(Mux(is_guest, spare, (frame - 1) * frame_layers(p) + layer)),
            lacks.eq(~is_guest & ((frame == NO_FRAME) | (frame > self.frames))),
            self.head.eq(Mux(lacks, 0, block) * p.kv_heads + address.kv_head),
            self.unmapped.eq(lacks),
        ]
        return m

    def _find_guest(self, m: Module) -> tuple[Signal, Signal]:
        """A cycle later: whether the block is in a spare place, and in which. The newest counts."""
        guest = self.guest.payload
        wanted = packed(m, "wanted", guest.block.shape(), self.address)
        is_guest, spare = Signal(name="is_guest"), Signal.like(guest.spare, name="spare")
        m.d.sync += is_guest.eq(0)
        for n in range(self.params.swaps):
            holds = Signal(name=f"holds_guest{n}")
            block = Signal.like(guest.block, name=f"guest{n}", reset_less=True)
            with m.If(self.forget):
                m.d.sync += holds.eq(0)
            with m.Elif(self.guest.valid & (guest.spare == n)):
                m.d.sync += [holds.eq(1), block.eq(guest.block)]
            with m.If(holds & (block == wanted)):
                m.d.sync += [is_guest.eq(1), spare.eq(n)]
        return is_guest, spare
