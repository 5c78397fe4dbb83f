"""The twin of ``hw.vector.seats``: the tokens that are on their way through the model."""

from kvloom.model.jit import fragment
from kvloom.model.records import Ints, Record, ints
from kvloom.model.vector.instruction import Instruction
from kvloom.spec.vector import Index
from kvloom.spec.weights import MAX_SEATS

_NONE, _SEAT, _TOKEN, _POSITION, _PICKS = map(int, Index)


class Seats(Record):
    streams: Ints = ints(MAX_SEATS)
    positions: Ints = ints(MAX_SEATS)
    tokens: Ints = ints(MAX_SEATS)
    number: int = 0
    """The seat whose turn it is."""
    last: int = 0
    picks: int = 0


@fragment
def first_token(seats: Seats, op: Instruction) -> int:
    """The first that the seat attends to."""
    return max(0, seats.positions[seats.number] - op.reach)


@fragment
def memory_place(seats: Seats, op: Instruction, table_bits: int) -> tuple[int, int]:
    """The share and the address at which the instruction uses memory for this seat."""
    row, share = 0, 0
    if op.index == _SEAT:
        row = seats.number
    elif op.index == _PICKS:
        row = seats.picks
    elif op.index != _NONE:
        picked = (seats.tokens if op.index == _TOKEN else seats.positions)[seats.number]
        row, share = divmod(picked, 1 << table_bits)
    return share, op.address + row * op.pitch
