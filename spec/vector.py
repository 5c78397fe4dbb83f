"""The vector unit: its instructions, its sizes and its latencies.

The unit works on *words* of FP32 lanes, as wide as a flit. A *seat* holds one token on its way
through the model: its stream, its position, and a scratch memory of its own. Every instruction is
carried out for each seat that is in use, before the next begins.

Numbers are FP32 bit patterns, cut towards zero. One that is too small to be normal counts as zero,
and any result that is not finite, or comes of an operand that is not, is NaN.
"""

from enum import IntEnum
from typing import NamedTuple

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.attention import MAX_ROOT_SLOTS
from kvloom.spec.elements import GROUP
from kvloom.spec.fabric import MAX_HEADS, MAX_LAYERS, MAX_SEGMENTS
from kvloom.spec.fields import Fields, bits_for, width_of
from kvloom.spec.fixed_point import SCALE_FIELDS
from kvloom.spec.fp import BF16, FP16, FP32, Format
from kvloom.spec.kv import MAX_BLOCK_TOKENS
from kvloom.spec.matrix import BEGIN_WORD, PANEL_BITS, PLACE_WORD, TO_FP32_LATENCY
from kvloom.spec.noc import MAX_SIDE


class Action(IntEnum):
    """What becomes of an instruction's ``rows`` of ``words``."""

    NONE = 0  # Refused.
    KEEP = 1  # They go to the scratch memory, from `d` on.
    WRITE = 2  # They go to memory. As logits, the first is number `d` × lanes; 0 starts an argmax.
    SPREAD = 3  # They go to every tile, as the activations of the next products.
    APPEND = 4  # Each row is a KV head's new K, or V, and goes to its home.
    ATTEND = 5  # Each row is a query of one task. Head `n`'s output goes to row `n` from `d` on.
    MULTIPLY = 6  # No words: the tiles multiply by a matrix of `words` panels, into `d` on.
    PICK = 7  # No words: the argmax is written to memory, and becomes the seat's next token.


class Function(IntEnum):
    MULTIPLY = 0  # a × b
    ADD = 1  # a + b
    SILU = 2  # a / (1 + exp(-a))
    RSQRT = 3  # 1 / sqrt(|a|)


class Source(IntEnum):
    """Of ``a``. From memory there is one row."""

    SCRATCH = 0
    MEMORY = 1
    HALVES = 2  # Memory that holds 16-bit numbers.


class Index(IntEnum):
    """Memory is used from ``address + index × pitch``. The rows of a table that a token or a
    position picks are dealt round the first ``2**table_bits`` shares; all else is in share 0."""

    NONE = 0
    SEAT = 1
    TOKEN = 2
    POSITION = 3
    PICKS = 4  # The tokens picked so far in this run.


PLACE_BITS, STRIDE_BITS, ADDRESS_BITS = PANEL_BITS, 8, 32
POSITION_BITS = bits_for(MAX_SEGMENTS * MAX_BLOCK_TOKENS)
COUNT_BITS = 24
"""Of a run's instructions, and of its steps."""
INSTRUCTION_BITS, CHECK_BITS, CHECK = 512, 32, 0x4B56_4C4D
INSTRUCTION: Fields = (
    ("action", 3),
    ("waits", 1),  # For all products, attention and appends that are under way.
    ("function", 2),
    ("source", 2),
    ("swap", 3),  # Unless this is 0, lane n of a comes from lane n ^ 2**(swap - 1).
    ("is_constant", 1),  # b is `constant`.
    ("b_holds", 1),  # b is one word for a whole row.
    ("rows", bits_for(MAX_HEADS + 1)),
    ("words", PLACE_BITS + 1),
    *((operand, PLACE_BITS) for operand in "abd"),
    *((f"{operand}_stride", STRIDE_BITS) for operand in "abd"),
    ("constant", FP32.width),
    ("index", 3),
    ("address", ADDRESS_BITS),
    ("pitch", 17),
    ("layer", bits_for(MAX_LAYERS)),
    ("kv_head", bits_for(MAX_HEADS)),
    ("is_v", 1),
    ("reach", POSITION_BITS),  # How many tokens before the seat's own are attended to.
    ("scale", width_of(SCALE_FIELDS)),
    ("root", bits_for(MAX_SIDE)),  # The first query's head is `slot` × width + `root`.
    ("slot", bits_for(MAX_ROOT_SLOTS)),
    ("place_word", width_of(PLACE_WORD)),
    ("begin_word", width_of(BEGIN_WORD)),
)
"""Zeros follow, and then ``CHECK_BITS`` that make the XOR of all its 32-bit words ``CHECK``."""
PICKED: Fields = (("token", 31), ("is_nan", 1))
"""The word that a ``PICK`` writes."""

READ_WORDS = 16
"""What lies in memory starts at a multiple of this many words, and is read so many at a time."""
PROGRAM_WORDS, OPERAND_WORDS, OPEN_READS = 32, 64, 8
"""The room for words that have been asked of the memory, and the most reads under way."""
OUTBOX_WORDS = 32
SETUP_CYCLES = 5
GUARD_BITS = 3
"""Kept below the last digit of the larger of two numbers that are added."""
OPERAND_STAGES, LANE_LATENCY = 3, 10 + TO_FP32_LATENCY
ALU_LATENCY = OPERAND_STAGES + LANE_LATENCY
"""From a word's issue to its result."""
PACK_LATENCY = 7
"""From a word's leaving its group until it can leave the outbox."""


class VectorShape(NamedTuple):
    """Compiled code can read the fields, but not the properties.

    Attributes:
        half: The format of ``Source.HALVES``.
        operand: That of ``q``, ``k`` and ``v``.
        scratch_words: For each seat.
        group_latency: From a group's last result until its first word can leave it.
    """

    half: Format
    operand: Format
    lanes: int
    seats: int
    seat_bits: int
    table_bits: int
    scratch_words: int
    group_latency: int
    block_tokens: int
    chunk_tokens: int
    token_words: int
    ring: int
    vector_flits: int
    append_flits: int
    result_flits: int

    @property
    def group_words(self) -> int:
        return GROUP // self.lanes

    def words(self, elements: int) -> int:
        """An even number, since two words make a flit of 16-bit numbers."""
        return 2 * -(-elements // (2 * self.lanes))


def vector_shape(p: AcceleratorParams) -> VectorShape:
    lanes = p.result_elements
    shape = VectorShape(
        half=BF16 if p.weights == "bf16" else FP16,
        operand=p.operand_format,
        lanes=lanes,
        seats=p.seats,
        seat_bits=(p.seats - 1).bit_length(),
        table_bits=p.mesh.nodes.bit_length() - 1,
        scratch_words=0,
        group_latency=3 + (lanes - 1).bit_length(),
        block_tokens=p.block_tokens,
        chunk_tokens=p.chunk_tokens,
        token_words=p.token_words,
        ring=p.ring,
        vector_flits=p.vector_flits,
        append_flits=p.append_flits,
        result_flits=p.result_flits,
    )
    hidden, head = shape.words(p.hidden), shape.words(p.head_dim)
    products = max(
        (p.heads + 2 * p.model_kv_heads) * head, 2 * shape.words(p.mlp), 2 * p.mesh.nodes
    )
    # The residual, a temporary, the products, a norm's factor, RoPE's rows and a head's norm.
    words = hidden + max(hidden, p.heads * head) + max(hidden, products) + 1 + 3 * head
    return shape._replace(scratch_words=words)
