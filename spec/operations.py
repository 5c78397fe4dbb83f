"""The operations that ``meshkv_axi`` carries out, and why it may refuse one."""

from enum import IntEnum

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import Fields, width_of
from kvloom.spec.fixed_point import FACTOR_BITS, SCALE_FIELDS
from kvloom.spec.fp import FP32

WORD_BITS = 32
OPERATION: Fields = (
    ("kind", 8),
    ("wait", 8),
    ("serial", 8),
    ("vector_beats", 8),
    ("stream", 16),
    ("layer", 16),
    ("kv_heads", 16),
    ("group", 16),
    ("first", 32),
    ("tokens", 32),
    ("value", 32),
    ("data_check", 32),
    ("check", 32),
)
"""A header. No field crosses a 32-bit word, and every one is checked, whatever the kind."""
HEADER_WORDS = width_of(OPERATION) // WORD_BITS
JUDGED, OFFERED = HEADER_WORDS + 2, HEADER_WORDS + 4
"""The steps of reading a header in which it meets the registers, and from which it is on offer."""
LIST_BURST = 16
"""The most beats of a list that are read at once."""
COLUMN_COMMANDS = 32
"""How far the planner can be ahead of a column."""
COUNT_BITS = 24
"""Of a list's beats, and of its results."""


class Kind(IntEnum):
    NONE = 0  # Refused, so that memory which is all zeros holds no operation.
    MAP = 1
    STORE = 2
    ATTEND = 3
    COPY = 4
    END = 5


KINDS = {
    Kind.MAP: "the stream's block that holds token `first` is in frame `value`; 0 is none",
    Kind.STORE: "K and V of `tokens` tokens from `first` follow: by token, KV head, then K and V",
    Kind.ATTEND: "`kv_heads` times `group` queries follow, which attend over those tokens; "
    "`value` is the scale of the scores times log2(e), as an FP32 number",
    Kind.COPY: "for an accepted swap, tile `value` copies those tokens, which lie in one block",
    Kind.END: "once all earlier work is finished, `done` is set",
}


class Fault(IntEnum):
    """Where several apply, the lowest is reported."""

    NONE = 0
    CHECK = 1
    SERIAL = 2
    KIND = 3
    STREAM = 4
    LAYER = 5
    HEAD_SIZE = 6
    HEADS = 7
    TOKENS = 8
    FRAME = 9
    SCALE = 10
    RESULTS = 11
    SWAP = 12
    DATA = 13
    CUT_OFF = 14
    LIST = 15
    UNMAPPED = 16
    START = 17
    PROGRAM = 18


FAULTS = {
    Fault.CHECK: "`check` is not the CRC-32 of the header's other 28 bytes",
    Fault.SERIAL: "`serial` is not that of the register, so the operation is of another list",
    Fault.KIND: "`kind` is unknown, or `wait` is neither 0 nor 1",
    Fault.STREAM: "the core has no such `stream`",
    Fault.LAYER: "the core has no such `layer`",
    Fault.HEAD_SIZE: "`vector_beats` is zero, or more than the largest head has",
    Fault.HEADS: "`kv_heads` or `group` is zero, or there are more heads than the core has",
    Fault.TOKENS: "`tokens` is zero, or the tokens end beyond the longest context",
    Fault.FRAME: "the frame is beyond `frames`",
    Fault.SCALE: "the scale is not within a factor of about 128 of that of the largest head",
    Fault.RESULTS: "the list has more results than `results_room`",
    Fault.SWAP: "no swap is accepted, or the copy is not of one block to another tile",
    Fault.DATA: "`data_check` is not the XOR of the 32-bit words that followed the header",
    Fault.CUT_OFF: "the list's beats ran out before its END",
    Fault.LIST: "memory answered a read of the list with an error",
    Fault.UNMAPPED: "a token lies in a block that has no frame",
    Fault.START: "a list was started while the core was busy",
}
MODEL_FAULTS = {
    Fault.START: "a list or a run was started while the core was busy",
    Fault.PROGRAM: "an instruction has failed its check, or written beyond `model_pages`",
}

DROPPED_SCALE_BITS = FP32.precision - FACTOR_BITS
"""Rounded off an operation's scale."""
BOOSTS = range(-(1 << dict(SCALE_FIELDS)["boost"] - 1), 1 << dict(SCALE_FIELDS)["boost"] - 1)


def scales(params: AcceleratorParams) -> range:
    """The FP32 bit patterns that an ATTEND's ``value`` may be."""
    exponents = (plain_exponent(params) + boost for boost in (BOOSTS.start, BOOSTS.stop))
    return range(
        *((each << FP32.fraction_bits) - (1 << DROPPED_SCALE_BITS - 1) for each in exponents)
    )


def most_heads(params: AcceleratorParams) -> int:
    """In one ATTEND."""
    return min(params.heads, params.most_results)


def plain_exponent(params: AcceleratorParams) -> int:
    """The biased exponent of a scale that needs no ``boost``."""
    return FP32.bias + FACTOR_BITS - 1 - params.factor_shift
