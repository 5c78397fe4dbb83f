"""How K and V vectors are stored, and cut into words."""

from typing import Self

from pydantic import model_validator

from kvloom.spec.elements import ELEMENTS, GROUP, Element, KvFormatName
from kvloom.spec.noc import MIN_PAYLOAD_BITS, PAPER, PayloadParams
from kvloom.spec.params import Count, param

OPERAND_BITS = 16
"""An element of a query, or of a new K or V, as the host sends it."""
MAX_HEAD_DIM = 256
MAX_BLOCK_TOKENS = 256
MAX_VECTOR_FLITS = MAX_HEAD_DIM * OPERAND_BITS // MIN_PAYLOAD_BITS


def is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


class KvFormat(PayloadParams):
    head_dim: int = param(128, "elements in one head's vector", source=PAPER, ge=8, le=MAX_HEAD_DIM)
    block_tokens: Count = param(
        64, "tokens in a block", unit="tokens", source=PAPER, ge=1, le=MAX_BLOCK_TOKENS
    )
    kv_format: KvFormatName = param("fp16", "how the cache stores K and V", source=PAPER)

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if not is_power_of_two(self.block_tokens):
            raise ValueError(f"block_tokens must be a power of two, not {self.block_tokens}")
        if self.element.scaled and not is_power_of_two(self.payload_bits):
            raise ValueError(
                f"{self.kv_format} needs payload_bits of 64, 128, 256 or 512, so that its groups "
                f"of {GROUP} line up with words; it is {self.payload_bits}"
            )
        return self

    @property
    def element(self) -> Element:
        return ELEMENTS[self.kv_format]

    @property
    def word_bits(self) -> int:
        """A *word* of KV: what a tile can take in one cycle."""
        return self.payload_bits

    @property
    def port_bits(self) -> int:
        """The width of a tile's bus to the memory."""
        return self.word_bits

    @property
    def word_elements(self) -> int:
        """Element 0 is in a word's lowest bits."""
        return self.word_bits // self.element.bits

    @property
    def word_scales(self) -> int:
        """The groups that have elements in one word."""
        return self.element.scaled * -(-self.word_elements // GROUP)

    @property
    def padded_dim(self) -> int:
        """``head_dim`` and the zeros that fill its last word and its last group."""
        unit = max(self.word_elements, GROUP * self.element.scaled)
        return -(-self.head_dim // unit) * unit

    @property
    def token_words(self) -> int:
        """Words of elements in one token's K or V."""
        return self.padded_dim // self.word_elements

    @property
    def token_scales(self) -> int:
        return self.element.scaled * self.padded_dim // GROUP

    @property
    def run_words(self) -> int:
        """A *run* is a word of elements or, if that is longer, the words that share one scale."""
        return max(1, GROUP * self.element.scaled // self.word_elements)

    @property
    def quantises(self) -> bool:
        return self.element.bits < OPERAND_BITS

    @property
    def run_flits(self) -> int:
        """The host's flits that make one run."""
        return self.run_words * self.word_elements // self.flit_operands

    @property
    def append_flits(self) -> int:
        """Flits in a new K or V, which the host pads with zeros to ``padded_dim``."""
        return self.padded_dim // self.flit_operands

    @property
    def flit_operands(self) -> int:
        return self.payload_bits // OPERAND_BITS

    @property
    def vector_flits(self) -> int:
        """Flits in a query. The last one is padded with zeros."""
        return -(-self.head_dim // self.flit_operands)
