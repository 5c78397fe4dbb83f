"""The twin of ``hw.axi.decoder``: reading an operation's header, and checking it."""

import zlib
from typing import NamedTuple

from kvloom.model.meshkv.operations import Header, task_scale
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.fields import unpack
from kvloom.spec.operations import (
    HEADER_WORDS,
    JUDGED,
    KINDS,
    OFFERED,
    OPERATION,
    WORD_BITS,
    Fault,
    Kind,
    most_heads,
)


class Limits(NamedTuple):
    """What a header is checked against. ``room`` is for further results, and None off a list."""

    serial: int
    frames: int
    room: int | None
    may_swap: bool


def judge(params: AcceleratorParams, bits: int, limits: Limits) -> tuple[Header, Fault]:
    p, h = params, Header(**unpack(OPERATION, bits))
    attends, heads = h.kind == Kind.ATTEND, h.kv_heads * h.group
    is_one_block = h.first // p.block_tokens == h.last // p.block_tokens
    problems = {
        Fault.CHECK: h.check != zlib.crc32(bits.to_bytes(4 * HEADER_WORDS, "little")[:-4]),
        Fault.SERIAL: h.serial != limits.serial,
        Fault.KIND: h.kind not in KINDS or h.wait > 1,
        Fault.STREAM: h.stream >= p.batch,
        Fault.LAYER: h.layer >= p.layers,
        Fault.HEAD_SIZE: not 0 < h.vector_beats <= p.vector_flits,
        Fault.HEADS: not (
            0 < h.kv_heads <= p.kv_heads and 0 < (heads if attends else h.group) <= most_heads(p)
        ),
        Fault.TOKENS: not h.tokens or h.first + h.tokens > p.capacity,
        Fault.FRAME: h.kind == Kind.MAP and h.value > limits.frames,
        Fault.SCALE: attends and task_scale(p, h.value) is None,
        Fault.RESULTS: attends and limits.room is not None and heads > limits.room,
        Fault.SWAP: h.kind == Kind.COPY
        and not (limits.may_swap and h.value < p.mesh.nodes and is_one_block),
    }
    return h, next((fault for fault, applies in problems.items() if applies), Fault.NONE)


class Decoder:
    """``place`` counts a header's words, and then the cycles of its check."""

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        self.beat_words = min(HEADER_WORDS, 8 * bus_bytes(params.payload_bits) // WORD_BITS)
        self.place = self.bits = 0
        self.operation: Header | None = None
        self.fault = Fault.NONE

    @property
    def gathers(self) -> bool:
        return self.place < HEADER_WORDS

    def step(self, beat: int | None, limits: Limits, taken: bool) -> bool:
        """``taken`` is of the operation. Returns whether the beat is taken."""
        place = self.place
        if self.gathers:
            if beat is None:
                return False
            word = beat >> WORD_BITS * (place % self.beat_words) & (1 << WORD_BITS) - 1
            self.bits = self.bits >> WORD_BITS | word << WORD_BITS * (HEADER_WORDS - 1)
        elif place == JUDGED:
            self._verdict = judge(self.params, self.bits, limits)
        elif place == OFFERED - 1:
            header, self.fault = self._verdict
            self.operation = None if self.fault else header
        self.place = min(OFFERED, place + 1)
        if taken:
            self.place, self.operation = 0, None
        return place < HEADER_WORDS and (place + 1) % self.beat_words == 0
