"""What a host sees of ``meshkv_axi``."""

from kvloom.spec import image, paging
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import (
    BASE,
    MAX_WRITES,
    PACKET,
    PAGE_BYTES,
    READ_ERROR,
    Flag,
    HostView,
    Layout,
    Register,
    Traffic,
    bus_bytes,
    checksum_of,
    chunk_bursts,
    counters_of,
    first_registers,
    memory_constants,
)
from kvloom.spec.fields import Fields, width_of
from kvloom.spec.matrix import BURST_WORDS, matrix_shape
from kvloom.spec.operations import (
    FAULTS,
    KINDS,
    LIST_BURST,
    MODEL_FAULTS,
    OPERATION,
    most_heads,
    scales,
)
from kvloom.spec.vector import INSTRUCTION_BITS, OPEN_READS, READ_WORDS

FORMAT_VERSION = 2
RESULT_HEADER: Fields = (("slot", 16), ("column", 8))
WATCHDOG_CYCLES = 1 << 28
RESET_CYCLES = 4
"""For how long the buses must have been settled before a reset ends."""
ERRORS = ("read_error", "write_error", "bad_command", "timeout")
"""The flags of ``status`` that the interrupt ``error`` follows."""

_ACTIONS = [
    Flag("propose", "judge the swap in the `swap_` registers"),
    Flag("commit", "make the accepted swap"),
    Flag("start", "carry out the list in memory"),
    Flag("reset", "drop all work and all swaps, and clear the flags; the cache and settings stay"),
    Flag("acknowledge", "clear `done`"),
]
_MODEL_ACTIONS = [
    Flag("seat", "put the token in the `seat_` registers in its seat, unless a run is under way"),
    Flag("run", "carry out the model's program; `done` is set when its results are in memory"),
]
_MODEL_SETTINGS = {
    "model_pages": "the model lies in so many 4 KiB pages just below each share",
    "run_instructions": "a run carries out the program's first so many instructions",
    "run_steps": "and does that so many times, each with the tokens that the last one picked",
    "run_last_seat": "for the seats from 0 to this",
    "seat_number": "the seat to fill",
    "seat_stream": "the stream that its token belongs to",
    "seat_position": "the token's position there, from 0",
    "seat_token": "the token's number in the vocabulary",
}
_STATES = [
    Flag("busy", "an operation, a result or a write to memory is unfinished"),
    READ_ERROR,
    Flag("write_error", "memory has answered a write with an error"),
    Flag("bad_command", "`fault` has stopped the core, until `reset` or `clear` resets it"),
    Flag("swap_accepted", "the last swap proposed may be committed"),
    Flag("done", "an END has been reached since `start` or `acknowledge`"),
    Flag("timeout", "the core was busy, and nothing moved for `watchdog` cycles"),
    Flag("resetting", "a reset waits for the buses to finish what they have begun"),
    Flag("result_waiting", "a beat of `m_axis_result` has yet to be taken"),
]
_INTERRUPTS = (Flag("done", "while `done` is set"), Flag("error", "while an error flag is set"))


def header_beats(params: AcceleratorParams) -> int:
    return -(-width_of(OPERATION) // (8 * bus_bytes(params.payload_bits)))


def result_stride(params: AcceleratorParams) -> int:
    """From one head's result to the next in memory."""
    return bus_bytes(params.result_flits * 8 * bus_bytes(params.payload_bits))


def buffer_bytes(params: AcceleratorParams) -> int:
    """The C driver's room for a list, and for its results: a step of all streams, or more."""
    p = params
    stream_beats = 2 * header_beats(p) + (2 * p.kv_heads + p.heads) * p.vector_flits
    step = (p.batch * stream_beats + header_beats(p)) * bus_bytes(p.payload_bits)
    return -(-max(1 << 16, step, p.batch * p.heads * result_stride(p)) // PAGE_BYTES) * PAGE_BYTES


def driven_bytes(params: AcceleratorParams) -> int:
    """With this much, the C driver has frames for every stream's longest context."""
    return paging.paged_bytes(params) + len(paging.holders(params)) * 2 * buffer_bytes(params)


def memory_bytes(params: AcceleratorParams) -> int:
    """And with this much, room for any model too."""
    model = len(paging.holders(params)) * image.most_model_pages(params) * PAGE_BYTES
    return driven_bytes(params) + model


def most_reads(params: AcceleratorParams) -> int:
    """The bursts that a tile can have asked for and not had in full."""
    return (params.reads if params.moves_kv else params.slots) * len(chunk_bursts(params))


def _address(name: str, offset: int, meaning: str) -> tuple[Register, Register]:
    return (
        Register(f"{name}_low", offset, "setting", f"{meaning}; bits 11 to 0 count as zero"),
        Register(f"{name}_high", offset + 4, "setting", "its upper 32 bits"),
    )


def _swap_registers() -> list[Register]:
    return [
        Register(f"swap_{name}_{side}", 0x40 + 0x10 * i + 4 * j, "setting", meaning)
        for i, side in enumerate("ab")
        for j, (name, meaning) in enumerate(
            (
                ("block_low", f"block {side}: its `segment`, `layer` and `owner`"),
                ("block_high", "its bits from 32 up"),
                ("tile", "the tile that holds it now"),
            )
        )
    ]


def meshkv_view(params: AcceleratorParams) -> HostView:
    p, checksum = params, checksum_of(params, AcceleratorParams)
    pages, frames = paging.tile_pages(p), paging.most_frames(p)
    actions = _ACTIONS + _MODEL_ACTIONS * p.has_weights
    registers = (
        *first_registers(b"KVMK", checksum, actions, _STATES, FORMAT_VERSION),
        Register("fault", 0x14, "report", "why the core has stopped, or 0"),
        Register("interrupts", 0x18, "setting", "when `irq` is high", flags=_INTERRUPTS),
        Register(
            "watchdog", 0x1C, "setting", "cycles until `timeout`; 0 is never", WATCHDOG_CYCLES
        ),
        *BASE,
        PACKET,
        Register("tile_pages", 0x2C, "setting", "4 KiB pages from one share to the next", pages),
        Register("frames", 0x30, "setting", "the frames that a tile's share has room for", frames),
        *_swap_registers(),
        *_address("list", 0x60, "the list's address"),
        Register("list_beats", 0x68, "setting", "its length, in 24 bits"),
        Register("serial", 0x6C, "setting", "its low 8 bits must be those of each operation"),
        *_address("results", 0x70, "where a list's results go"),
        Register("results_room", 0x78, "setting", "how many fit there, in 24 bits"),
        *counters_of(
            busy_cycles="cycles with `busy` set",
            commands="commands passed to the mesh",
            results="heads whose result has left",
            reads="chunks read from memory",
            writes="words written to memory",
            operations="operations whose commands have all been made",
        ),
    )
    layouts = (
        Layout("operation", "An operation's header.", OPERATION),
        Layout("result", "A result's header on `m_axis_result`.", RESULT_HEADER),
        Layout("block", "Names a block in a swap; its `owner` is its stream.", p.block_fields),
    )
    constants = memory_constants(p) | {
        "header_beats": header_beats(p),
        "beat_operands": p.flit_operands,
        "result_words": p.result_flits,
        "result_stride": result_stride(p),
        "max_layers": p.layers,
        "max_heads": most_heads(p),
        "max_kv_heads": p.kv_heads,
        "max_head_dim": p.head_dim,
        "max_streams": p.batch,
        "max_tokens": p.capacity,
        "max_frames": frames,
        "ring_tiles": p.ring,
        "shares": len(paging.holders(p)),
        "spare_bytes": p.swaps * paging.block_bytes(p),
        "frame_bytes": paging.frame_layers(p) * paging.block_bytes(p),
        "cache_bytes": paging.paged_bytes(p),
        "min_scale": scales(p)[0],
        "max_scale": scales(p)[-1],
        "is_bf16": int(p.number_format == "bf16"),
        "buffer_bytes": buffer_bytes(p),
        "memory_bytes": memory_bytes(p),
    }
    traffic = {
        "m_axi_tile": Traffic(most_reads(p), MAX_WRITES, chunk_bursts(p)[0]),
        "m_axi_list": Traffic(1, MAX_WRITES, max(LIST_BURST, p.result_flits)),
    }
    view = HostView(registers, layouts, constants, traffic, {"kind": KINDS, "fault": FAULTS})
    return _with_model(view, p) if p.has_weights else view


def _with_model(view: HostView, p: AcceleratorParams) -> HostView:
    settings = (
        Register(name, 0xC0 + 4 * i, "setting", meaning)
        for i, (name, meaning) in enumerate(_MODEL_SETTINGS.items())
    )
    reads, writes, beats = view.traffic["m_axi_tile"]
    bursts = matrix_shape(p).most_awaited // BURST_WORDS + 1
    traffic = {
        "m_axi_tile": Traffic(max(reads, bursts), writes, max(beats, BURST_WORDS)),
        "m_axi_model": Traffic(OPEN_READS, MAX_WRITES, READ_WORDS),
    }
    headers = (
        Layout(name, f"The header of a packed model's {name}.", tuple((n, 32) for n in words))
        for name, words in (("image", image.IMAGE_HEADER), ("program", image.PROGRAM_HEADER))
    )
    constants = {
        "seats": p.seats,
        "instruction_bytes": INSTRUCTION_BITS // 8,
        "pack_format": image.PACK_FORMAT,
        "image_magic": image.IMAGE_MAGIC,
        "program_magic": image.PROGRAM_MAGIC,
    }
    return HostView(
        (*view.registers, *settings),
        (*view.layouts, *headers),
        view.constants | constants,
        view.traffic | traffic,
        view.codes | {"fault": FAULTS | MODEL_FAULTS},
    )
