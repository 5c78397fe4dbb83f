"""The attention datapath: its parameters, its shape, its payloads and its latencies."""

import math
from typing import Any, Self

from pydantic import model_validator

from kvloom.spec.curves import log2_e
from kvloom.spec.elements import SCALE
from kvloom.spec.fields import Fields, bits_for
from kvloom.spec.fixed_point import (
    DOT_RANGE_BITS,
    FACTOR_BITS,
    FIXED_WEIGHT_BITS,
    PART_BITS,
    VALUE_BITS,
)
from kvloom.spec.fp import FORMATS, FP32, Format, HalfFormatName
from kvloom.spec.kv import KvFormat, is_power_of_two
from kvloom.spec.params import Count, param

MAX_CONTEXTS = 8
MAX_LANES = 64 * MAX_CONTEXTS
MAX_ROOT_SLOTS = 256
MAX_PARTS = 512
MAX_QUEUE_WORDS = 256

SCALE_OFFSET = SCALE.fraction_bits
"""Added to a normalised scale's biased exponent, so that only a scale of zero has exponent zero."""

ROOT_BITS = 1 + PART_BITS + bits_for(MAX_PARTS)
"""A root's signed sums."""
ROOT_STEPS = 8
"""Of two sums that a root adds, one that lies this many levels below the other is dropped."""

CONVERT_LATENCY = 9
"""Cycles from the last read of a query until it is stored as integers."""
WEIGH_LATENCY = 6
"""Cycles from a token's ``q · k`` to its weight."""
MULTIPLY_STAGE = 5
"""Cycles from an access to a row of sums until the weight meets the values."""
SUMS_LATENCY = MULTIPLY_STAGE + 2
"""Cycles from that access until the row is in the lanes' output registers."""
REACH_LATENCY = SUMS_LATENCY + 3
"""Cycles from the scan of a context's last row until its part's level is known."""
MERGE_LATENCY = 7
"""Cycles from a root's read of a row until another read sees the new sums."""
INVERT_LATENCY = 1 + FP32.precision
"""Cycles from a root's read of the sum of weights until it reads the vector."""
LOOKUP_LATENCY = 3
"""Cycles from a root's read of an element until the divider has it."""
DIVIDE_LATENCY = 9
OUTBOX_LATENCY = 2
"""Cycles from a word's last piece until the word can leave an outbox."""


class AttentionParams(KvFormat):
    DERIVED = frozenset({"kv_format", "number_format", "memory_bits", "lanes", "task_tokens"})

    number_format: HalfFormatName = param("fp16", "format of the q, k and v that the host sends")
    memory_bits: int = param(
        512, "a tile's memory port; as wide as the links unless set", unit="bits",
        ge=64, le=512, multiple_of=64,
    )  # fmt: skip
    lanes: int = param(
        32, "a tile's multipliers, half for K and half for V; one for each element of a word "
        "unless set", ge=2, le=MAX_LANES, multiple_of=2,
    )  # fmt: skip
    contexts: int = param(4, "heads that a tile works on at once", ge=1, le=MAX_CONTEXTS)
    task_tokens: Count = param(
        32768, "the most tokens that a tile sums for one part; sets the sums' width",
        unit="tokens", ge=1, le=1 << 25,
    )  # fmt: skip
    root_slots: int = param(32, "heads that a reduce root merges at once", ge=1, le=MAX_ROOT_SLOTS)

    def model_post_init(self, context: Any, /) -> None:
        # In this order, since each follows from those before it.
        if self.kv_format in FORMATS and "kv_format" in self.model_fields_set:
            self.imply(number_format=self.kv_format)
        self.imply(kv_format=self.number_format, memory_bits=self.payload_bits)
        self.imply(lanes=self.word_elements)

    @model_validator(mode="after")
    def _check_datapath(self) -> Self:
        if self.kv_format in FORMATS and self.kv_format != self.number_format:
            raise ValueError(
                f"kv_format {self.kv_format} stores what the host sends, so number_format cannot "
                f"be {self.number_format}; set only one of them"
            )
        widths = self.payload_bits, self.memory_bits
        if len(set(widths)) > 1 and not all(map(is_power_of_two, widths)):
            raise ValueError(
                f"payload_bits ({widths[0]}) and memory_bits ({widths[1]}) must be equal, or each "
                "be 64, 128, 256 or 512"
            )
        if self.units > self.contexts:
            raise ValueError(
                f"{self.lanes} lanes serve {self.units} heads at once on words of "
                f"{self.word_elements} elements, and contexts is {self.contexts}; raise contexts, "
                f"or give lanes an even divisor or a smaller multiple of {self.word_elements}"
            )
        return self

    @property
    def operand_format(self) -> Format:
        return FORMATS[self.number_format]

    @property
    def word_bits(self) -> int:
        return max(self.payload_bits, self.memory_bits)

    @property
    def port_bits(self) -> int:
        return self.memory_bits

    # The array's shape. Each half of it takes a word in slices, once for each pass.

    @property
    def slice_elements(self) -> int:
        """Elements of K, and of V, that meet the multipliers in one cycle."""
        return math.gcd(self.lanes, self.word_elements) // 2

    @property
    def word_slices(self) -> int:
        """At least two, so no row of sums is used in two cycles running."""
        return self.word_elements // self.slice_elements

    @property
    def token_slices(self) -> int:
        return self.token_words * self.word_slices

    @property
    def units(self) -> int:
        """Heads that meet each slice in the same cycle. Context ``c`` is on unit ``c % units``."""
        return self.lanes // 2 // self.slice_elements

    @property
    def passes(self) -> int:
        """Context ``c`` has pass ``c // units``."""
        return -(-self.contexts // self.units)

    @property
    def queue_words(self) -> int:
        """The depth of the queue before each half, which covers the wait for a token's weight."""
        return max(32, 1 << bits_for(4 * self.token_words))

    @property
    def convert_elements(self) -> int:
        """For integer keys, the elements of a query that become integers in one cycle."""
        return min(4, self.slice_elements)

    @property
    def lead_tokens(self) -> int:
        """How many tokens' K may come before the first of their V."""
        return self.block_tokens

    @property
    def ring_bits(self) -> int:
        """Numbers the tokens whose weights wait: those above, and those whose V is queued."""
        return bits_for(self.lead_tokens + -(-self.queue_words // self.token_words) + 4)

    # Its numbers.

    @property
    def dot_bias(self) -> int:
        """By how much the sum of a product's exponents overstates it."""
        if self.element.scaled:
            return self.operand_format.bias + SCALE.bias + SCALE_OFFSET - self.element.precision
        return self.operand_format.bias + self.element.bias

    @property
    def highest_dot_exponent(self) -> int:
        return self.dot_bias + DOT_RANGE_BITS - 1

    @property
    def factor_shift(self) -> int:
        """The bits after the point in ``score_factor``."""
        return FACTOR_BITS + 32 - log2_e(32, over_root_of=self.head_dim).bit_length()

    @property
    def score_factor(self) -> int:
        """Unless a task has a scale, a score is ``q · k × log2(e) / sqrt(head_dim)``."""
        return log2_e(self.factor_shift, over_root_of=self.head_dim)

    @property
    def value_bits(self) -> int:
        """A value's digits, without the sign, as they reach the multiplier."""
        return self.element.precision if self.element.scaled else VALUE_BITS

    @property
    def term_bits(self) -> int:
        """What is kept of ``weight × v``. A subnormal value leaves its top bits unused."""
        return max(FIXED_WEIGHT_BITS, 15 + self.element.precision)

    @property
    def value_bias(self) -> int:
        """Taken off a slice's exponent, so that the vector's sums have the unit of the weights'."""
        if self.element.scaled:
            return SCALE.bias + SCALE_OFFSET - self.element.bits
        return self.element.bias + self.term_bits - FIXED_WEIGHT_BITS - 1

    @property
    def headroom_bits(self) -> int:
        """Above a term, so that no sum of ``task_tokens`` of them overflows."""
        return max(8, bits_for(self.task_tokens))

    @property
    def rescale_steps(self) -> int:
        """Sums that lie this many levels below a new term are too small to keep."""
        return 8 if self.headroom_bits < 16 else 12

    # Parts and results.

    @property
    def result_elements(self) -> int:
        """The 32-bit elements in one word of a part or a result."""
        return self.payload_bits // FP32.width

    @property
    def result_flits(self) -> int:
        return -(-self.head_dim // self.result_elements)

    @property
    def part_flits(self) -> int:
        return 1 + self.result_flits

    @property
    def piece_elements(self) -> int:
        """Elements that a flush moves to the outbox in one cycle."""
        return math.gcd(self.slice_elements, self.result_elements)

    @property
    def part_pieces(self) -> int:
        return self.result_flits * self.result_elements // self.piece_elements

    @property
    def root_lanes(self) -> int:
        """Elements that a root merges in a cycle."""
        return 2 if self.result_elements % 4 else 4

    @property
    def word_steps(self) -> int:
        """Cycles that a root spends on one word of a vector."""
        return self.result_elements // self.root_lanes

    # Latencies, in cycles.

    @property
    def tree_levels(self) -> int:
        return (self.slice_elements - 1).bit_length()

    @property
    def convert_cycles(self) -> int:
        """What each query takes to become integers, before any K can start."""
        steps = 2 * self.padded_dim // self.convert_elements
        return 1 + steps + CONVERT_LATENCY if self.element.scaled else 0

    @property
    def dot_latency(self) -> int:
        """From a token's last slice reaching the multipliers' first stage to its ``q · k``."""
        return 6 + self.tree_levels if self.element.scaled else 7 + 2 * self.tree_levels

    @property
    def weight_latency(self) -> int:
        """From the cycle after a K token's last slice leaves its queue until its V can start."""
        return 2 + self.dot_latency + WEIGH_LATENCY

    @property
    def align_latency(self) -> int:
        """From a slice of V leaving its queue until the access to its row."""
        return 4 if self.element.scaled else 3 + self.tree_levels

    @property
    def header_read(self) -> int:
        """From a flush, through the scan of every row, to the step that reads the part's header."""
        return self.token_slices + REACH_LATENCY

    @property
    def flush_latency(self) -> int:
        """From a flush to its part's first word. The others can then follow without a gap."""
        last_piece = self.header_read + self.part_pieces + self.align_latency + SUMS_LATENCY
        return last_piece + OUTBOX_LATENCY - self.result_flits

    @property
    def result_latency(self) -> int:
        """From a root's read of the sum of weights to the result's first word; likewise."""
        last_element = INVERT_LATENCY + self.result_flits * self.result_elements - 1
        return (
            last_element + LOOKUP_LATENCY + DIVIDE_LATENCY + OUTBOX_LATENCY - self.result_flits + 1
        )

    # Payloads.

    @property
    def query_fields(self) -> Fields:
        index = ("index", bits_for(self.vector_flits))
        return (*self.flush_fields, index, ("word", self.payload_bits))

    @property
    def beat_fields(self) -> Fields:
        """``context`` is the last of those that the word is for, which start from 0."""
        scales = (("scales", self.word_scales * SCALE.width),) if self.element.scaled else ()
        return (*self.flush_fields, ("is_v", 1), ("word", self.word_bits), *scales)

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
