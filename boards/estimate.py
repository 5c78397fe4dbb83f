"""A quick estimate of what ``meshkv_axi`` takes, for searches that cannot synthesise every choice.

Memories follow from their shapes. The LUTs of each block's logic are fitted to Yosys's counts for
that block; ``benchmarks/fit_estimate.py`` compares the whole with synthesis.
"""

from collections import Counter

from kvloom.boards.targets import ECP5, XC7, Resources, Target
from kvloom.spec.accelerator import APPEND_FLITS, AcceleratorParams
from kvloom.spec.attention import ROOT_BITS
from kvloom.spec.elements import SCALE
from kvloom.spec.fabric import INBOX_FLITS
from kvloom.spec.fields import bits_for, width_of
from kvloom.spec.fixed_point import LEVEL_BITS, PART_BITS, SCORE_BITS, WEIGHT_BITS, WIDE_BITS
from kvloom.spec.fp import FP32
from kvloom.spec.kv import OPERAND_BITS
from kvloom.spec.lines import line_table
from kvloom.spec.matrix import PANEL_PLACES, matrix_shape
from kvloom.spec.noc import PORT_NAMES, VNS
from kvloom.spec.operations import COLUMN_COMMANDS, LIST_BURST
from kvloom.spec.paging import most_frames
from kvloom.spec.vector import OPERAND_WORDS, OUTBOX_WORDS, PROGRAM_WORDS, vector_shape

_ELEMENT_LUTS = {"fp16": (224, 71), "bf16": (224, 71), "fp8": (192, 55), "q8_0": (127, 5)}
"""For each element of a slice: its two lanes in every unit, and its share of the aligner."""
_ECP5_LUTS = 1.7
"""Four-input LUTs for each six-input one."""
_FFS_PER_LUT = 1.7
"""The most that any core has had, for each six-input LUT of logic. It never binds."""
_HALF_BRAM_LUTS = 64
"""Yosys uses an 18 Kb block RAM where that saves more LUTs than this."""
_BRAM_WIDTH, _BRAM_DEPTH, _URAM_WIDTH, _URAM_DEPTH = 36, 512, 72, 4096


class _Bill:
    """What one block takes."""

    def __init__(self, target: Target) -> None:
        self.target, self.used = target, Counter[str]()

    def logic(self, luts: float) -> None:
        self.used["logic"] += round(luts)

    def mux(self, bits: int, inputs: int) -> None:
        self.logic(bits * -(-(inputs - 1) // 3))

    def ram(self, bits: int, words: int, *, copies: int = 1, clocked: bool = False) -> None:
        """Only a RAM that is read with a clock can be a block RAM."""
        deep, has = words > 32, self.target.capacity
        if self.target.name == ECP5.name:
            banks, luts = -(-words // 16), 6 * -(-bits // 4)
        elif self.target.name == XC7.name:
            banks, luts = -(-words // 64), 4 * -(-bits // (3 if deep else 6))
        else:
            banks, luts = -(-words // 64), 8 * -(-bits // (7 if deep else 14))
        halves = -(-bits // _BRAM_WIDTH) * -(-words // _BRAM_DEPTH)
        if clocked and has.urams and words > _URAM_DEPTH // 2:
            self.used["urams"] += copies * -(-bits // _URAM_WIDTH) * -(-words // _URAM_DEPTH)
        elif clocked and has.brams and banks * luts > _HALF_BRAM_LUTS * halves:
            self.used["half_brams"] += copies * halves
        else:
            self.used["lut_rams"] += copies * banks * luts
            self.mux(copies * bits, banks)


def estimate(p: AcceleratorParams, target: Target) -> Resources:
    tile, column, top = (_Bill(target) for _ in range(3))
    for add in (_router, _supply, _mac, _store):
        add(tile, p)
    _column(column, p)
    _top(top, p)
    if p.has_weights:
        _matrix(tile, p)
        _vector(top, p)

    def total(name: str) -> int:
        return p.mesh.nodes * tile.used[name] + p.mesh.width * column.used[name] + top.used[name]

    is_ecp5 = target.name == ECP5.name
    unit_dsps = 3 + 3 * p.element.scaled + is_ecp5
    tile_dsps = p.lanes * (1 + is_ecp5) + p.units * unit_dsps + 4 * p.element.scaled
    return Resources(
        luts=round(total("logic") * (_ECP5_LUTS if is_ecp5 else 1)) + total("lut_rams"),
        lut_rams=total("lut_rams"),
        ffs=round(total("logic") * _FFS_PER_LUT),
        brams=total("half_brams") / (1 if is_ecp5 else 2),
        urams=total("urams"),
        dsps=p.mesh.nodes * tile_dsps + (2 * p.mesh.width + 1 + total("dsps")) * (1 + is_ecp5),
    )


def _router(bill: _Bill, p: AcceleratorParams) -> None:
    mesh = p.mesh_params
    flit = width_of(mesh.flit_fields)
    ports = len(PORT_NAMES) if p.mesh.nodes > 1 else 1  # A lone tile's links are optimised away.
    crossing = (750 + 7 * flit) * ports / len(PORT_NAMES)  # With the choice of what to inject.
    bill.logic(crossing + 2 * p.mesh.nodes)
    bill.ram(flit, VNS * p.depth, copies=ports)
    bill.ram(len(PORT_NAMES) + 1, p.depth, copies=VNS * ports)
    if p.dedup:
        bill.logic(p.tags * (mesh.tag_bits / 2 + 4) + 2 * p.mesh.nodes)
        bill.ram(p.mesh.nodes, p.tags)


def _supply(bill: _Bill, p: AcceleratorParams) -> None:
    """The walker, the AXI port, and the reader or all that moves KV."""
    bill.logic(350 + 35 * p.swaps)
    bill.ram(bits_for(most_frames(p) + 1), p.batch << bits_for(p.segments), clocked=True)
    bill.ram(p.word_bits, 1 << bits_for(p.slots * p.chunk_size), clocked=True)
    if p.moves_kv:
        job = width_of(p.address_fields) + p.mesh.nodes
        bill.logic(200 + 50 * p.slots + p.job_places * (32 if p.multicast else 11))
        bill.ram(job, p.job_places, copies=1 + p.multicast)
        bill.ram(job, p.reads)
        bill.ram(p.word_bits, 1 << bits_for(p.reads * p.chunk_size), clocked=True)


def _mac(bill: _Bill, p: AcceleratorParams) -> None:
    elements, (in_unit, in_aligner) = p.slice_elements, _ELEMENT_LUTS[p.kv_format]
    rows = p.passes << bits_for(p.token_slices)
    bill.logic(250 + p.units * (700 + in_unit * elements) + in_aligner * elements)
    bill.ram(p.word_bits + p.word_scales * SCALE.width, p.queue_words, copies=2)
    bill.mux(2 * elements * p.element.bits, p.word_slices)
    bill.ram(elements * (1 + p.headroom_bits + p.term_bits) + LEVEL_BITS, rows, copies=p.units)
    bill.ram(WEIGHT_BITS + SCORE_BITS + 1, p.passes << p.ring_bits, copies=p.units, clocked=True)
    bill.ram(p.payload_bits, p.part_flits)
    bill.mux(p.piece_elements * PART_BITS, p.units * elements // p.piece_elements)
    if p.element.scaled:
        bill.logic(600)
        bill.ram(p.payload_bits, p.contexts * p.vector_flits, clocked=True)
        bill.ram(elements * (1 + WIDE_BITS), rows, copies=p.units, clocked=True)
    else:
        line = max(p.payload_bits, elements * OPERAND_BITS)
        lines = p.passes * -(-p.padded_dim * OPERAND_BITS // line)
        bill.ram(line, lines, copies=p.units, clocked=True)
        bill.mux(p.units * elements * OPERAND_BITS, line // (elements * OPERAND_BITS))


def _store(bill: _Bill, p: AcceleratorParams) -> None:
    bill.ram(p.payload_bits + width_of(p.address_fields), APPEND_FLITS)
    bill.logic(p.word_bits * bool(p.swaps) + p.quantises * (300 + 600 * p.element.scaled))


def _top(bill: _Bill, p: AcceleratorParams) -> None:
    """The registers, and all that lies between the host's buses and the columns."""
    bill.logic(1250 + 5 * p.payload_bits + p.mesh.nodes * (40 + 50 * bool(p.swaps)))
    bill.mux(p.payload_bits, p.mesh.width + 1)
    bill.ram(p.payload_bits, 2)
    bill.ram(p.payload_bits, 2 * LIST_BURST)
    command = p.payload_bits + p.mesh_params.tag_bits + p.mesh.height
    bill.ram(command, COLUMN_COMMANDS, copies=p.mesh.width)


def _column(bill: _Bill, p: AcceleratorParams) -> None:
    bill.logic(1300 + p.payload_bits / 2)
    bill.ram(p.payload_bits + 32, INBOX_FLITS)
    bill.ram(p.payload_bits, p.result_flits)
    rows = p.root_slots * (1 + p.head_dim // p.root_lanes)
    bill.ram(p.root_lanes * ROOT_BITS + LEVEL_BITS, rows, clocked=True)


def _matrix(bill: _Bill, p: AcceleratorParams) -> None:
    """A tile's lanes for the weights, and its port for them."""
    shape, scaled = matrix_shape(p), matrix_shape(p).element.scaled
    elements, line = shape.word_elements, max(shape.word_elements, shape.flit_elements)
    seat = 520 + 250 * shape.slices + elements * (shape.element.bits - 2)
    bill.logic(500 + p.payload_bits + p.seats * seat + (p.memory_bits if scaled else 47 * elements))
    bill.mux(p.seats * elements * OPERAND_BITS, line // elements)
    bill.mux(p.payload_bits, p.seats)
    entry, banks = p.payload_bits + FP32.exponent_bits, p.seats * line // shape.flit_elements
    bill.ram(entry, shape.columns // line, copies=banks, clocked=True)
    bill.ram(p.seats * p.payload_bits, PANEL_PLACES)
    bill.used["dsps"] += p.seats * (elements + shape.slices * scaled)


def _vector(bill: _Bill, p: AcceleratorParams) -> None:
    shape, word = vector_shape(p), p.payload_bits
    bill.logic(2300 + (1100 + 20 * p.mesh.width) * shape.lanes + 70 * p.mesh.nodes)
    bill.ram(word, p.seats * shape.scratch_words, copies=2, clocked=True)
    bill.ram(2 * FP32.width, len(line_table()), copies=shape.lanes, clocked=True)
    for words in (PROGRAM_WORDS, OPERAND_WORDS, OUTBOX_WORDS, OUTBOX_WORDS, INBOX_FLITS):
        bill.ram(word, words)
    bill.used["lut_rams"] += 125 * shape.lanes  # Shift registers.
    bill.used["dsps"] += 2 * shape.lanes + 1
