"""The attention datapath: its parameters, number ranges, payload layouts and latencies."""

from kvloom.spec.curves import Scaling, log2_e
from kvloom.spec.fields import Fields, bits_for
from kvloom.spec.fp import (
    ADD_LATENCY,
    FORMATS,
    FP32,
    MUL_LATENCY,
    RECIP_LATENCY,
    Format,
    HalfFormatName,
)
from kvloom.spec.kv import KvFormat
from kvloom.spec.params import param

MAX_CONTEXTS = 8
MAX_ROOT_SLOTS = 256
MAX_PARTS = 512

DOT_RANGE_BITS = 20
"""A flit's share of ``q · k`` must be below ``2**DOT_RANGE_BITS`` in size, or the head is NaN."""
SCORE_POINT_BITS = 24
"""A score, ``q · k × log2(e) / sqrt(head_dim)``, is in fixed point with this many fraction bits."""
LEVEL_BITS = 24
"""A score's signed whole part is its level. The running maximum is the highest level so far."""
WEIGHT_EXPONENT = 14
"""A token weighs ``2**(score - maximum + WEIGHT_EXPONENT)``, which uses all of FP16's range."""
DROP_BITS = 8
"""A rise in the maximum is cut to this many bits: enough to take any FP32 number to zero."""

SOFTMAX_LATENCY = 8
ACCUMULATE_LOOP = 1 + ADD_LATENCY
"""Cycles from one use of a scratchpad row to the next: rescale, then add."""
MERGE_LATENCY = 2 + ADD_LATENCY
"""Cycles from a root's read of a row to its write: read, rescale, add."""
INVERT_LATENCY = 2 + RECIP_LATENCY
NORMALISE_LATENCY = 3 + MUL_LATENCY

PART_HEADER: Fields = (("sum", FP32.width), ("maximum", LEVEL_BITS))
"""A part's first word. The FP32 vector fills the words after it, element 0 lowest."""


class AttentionParams(KvFormat):
    number_format: HalfFormatName = param("fp16", "format of queries, keys and values")
    contexts: int = param(4, "heads that a tile works on at once", ge=1, le=MAX_CONTEXTS)
    root_slots: int = param(32, "heads that a reduce root merges at once", ge=1, le=MAX_ROOT_SLOTS)

    @property
    def operand_format(self) -> Format:
        return FORMATS[self.number_format]

    @property
    def weight_format(self) -> Format:
        """The operands' format, with all the precision that keeps ``weight × v`` exact in FP32."""
        operand = self.operand_format
        return Format(operand.exponent_bits, FP32.fraction_bits - operand.precision)

    @property
    def score_scaling(self) -> Scaling:
        factor_bits = 34  # Its rounding error is then far below that of an FP32 dot product.
        factor = log2_e(factor_bits, over_root_of=self.head_dim)
        return Scaling(DOT_RANGE_BITS, factor, factor_bits, SCORE_POINT_BITS)

    @property
    def ways(self) -> int:
        """Partial sums that a context's tokens take in turn, so that none waits for the adder."""
        return 1 << (-(-ACCUMULATE_LOOP // self.token_flits) - 1).bit_length()

    @property
    def tree_levels(self) -> int:
        return (self.lanes - 1).bit_length()

    @property
    def score_latency(self) -> int:
        """Cycles from a token's last K beat until its first V beat can be taken."""
        return 1 + MUL_LATENCY + self.tree_levels * ADD_LATENCY + SOFTMAX_LATENCY + 1

    @property
    def folds(self) -> int:
        """Additions of one scratchpad row to another that bring a context's ways together."""
        return (self.ways - 1) * self.token_flits

    @property
    def flush_latency(self) -> int:
        """Cycles from a flush to its part's first word."""
        return MUL_LATENCY + ACCUMULATE_LOOP * (1 + self.folds)

    @property
    def word_elements(self) -> int:
        """FP32 elements in one word of a part or a result."""
        return self.payload_bits // FP32.width

    @property
    def result_flits(self) -> int:
        return -(-self.head_dim // self.word_elements)

    @property
    def part_flits(self) -> int:
        return 1 + self.result_flits

    @property
    def root_lanes(self) -> int:
        """Elements that a root merges in a cycle."""
        return 2 if self.word_elements % 4 else 4

    @property
    def word_steps(self) -> int:
        """Cycles that a root spends on one word of a vector."""
        return self.word_elements // self.root_lanes

    @property
    def query_fields(self) -> Fields:
        index = ("index", bits_for(self.token_flits))
        return (*self.flush_fields, index, ("word", self.payload_bits))

    @property
    def beat_fields(self) -> Fields:
        return (*self.flush_fields, ("is_v", 1), ("word", self.payload_bits))

    @property
    def flush_fields(self) -> Fields:
        return (("context", bits_for(self.contexts)),)

    @property
    def part_fields(self) -> Fields:
        return (("word", self.payload_bits), ("last", 1))

    @property
    def root_part_fields(self) -> Fields:
        slot = ("slot", bits_for(self.root_slots))
        return (slot, ("parts", MAX_PARTS.bit_length()), *self.part_fields)

    @property
    def result_fields(self) -> Fields:
        return (("slot", bits_for(self.root_slots)), *self.part_fields)
