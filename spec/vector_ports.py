"""The payloads of the ports by which a host and a memory reach the vector unit."""

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import Fields, bits_for
from kvloom.spec.vector import ADDRESS_BITS, COUNT_BITS, READ_WORDS
from kvloom.spec.weights import TOKEN_BITS


def position_bits(params: AcceleratorParams) -> int:
    return bits_for(params.segments) + params.block_tokens.bit_length() - 1


def seat_fields(params: AcceleratorParams) -> Fields:
    """Seat ``number`` gets a stream's token, and the position that it has there."""
    return (
        ("number", bits_for(params.seats)),
        ("stream", bits_for(params.batch)),
        ("position", position_bits(params)),
        ("token", TOKEN_BITS),
    )


def run_fields(params: AcceleratorParams) -> Fields:
    """The program's first ``instructions`` are carried out ``steps`` times, for seats from 0."""
    return (
        ("last_seat", bits_for(params.seats)),
        ("instructions", COUNT_BITS),
        ("steps", COUNT_BITS),
    )


def place_fields(params: AcceleratorParams) -> Fields:
    """A word in the model's part of a tile's share. The program starts at word 0 of share 0."""
    return ("share", bits_for(params.mesh.nodes)), ("address", ADDRESS_BITS)


def read_fields(params: AcceleratorParams) -> Fields:
    return (*place_fields(params), ("words", READ_WORDS.bit_length()))
