"""An instruction, as the twin reads it and as the compiler writes it."""

import numpy as np

from kvloom.model.jit import kernel
from kvloom.model.records import Ints, Record
from kvloom.spec.errors import InputError
from kvloom.spec.fields import shift_of
from kvloom.spec.vector import CHECK, CHECK_BITS, INSTRUCTION, INSTRUCTION_BITS, Action

_, KEEP, WRITE, SPREAD, APPEND, ATTEND, MULTIPLY, PICK = map(int, Action)
_SPANS = {name: (shift_of(INSTRUCTION, name), width) for name, width in INSTRUCTION}
_SPAN_TABLE = np.array(list(_SPANS.values()))
_CHECK_MASK = (1 << CHECK_BITS) - 1


class Instruction(Record):
    """The fields of ``INSTRUCTION``, in its order."""

    action: int
    waits: int
    function: int
    source: int
    swap: int
    is_constant: int
    b_holds: int
    rows: int
    words: int
    a: int
    b: int
    d: int
    a_stride: int
    b_stride: int
    d_stride: int
    constant: int
    index: int
    address: int
    pitch: int
    layer: int
    kv_head: int
    is_v: int
    reach: int
    scale: int
    root: int
    slot: int
    place_word: int
    begin_word: int


def encode(**fields: int) -> bytes:
    """Fields that are left out are zero."""
    bits = 0
    for name, value in fields.items():
        shift, width = _SPANS[name]
        if value >> width:
            raise InputError(f"the model is too large: an instruction's {name} would be {value:,}")
        bits |= int(value) << shift
    body = bits.to_bytes((INSTRUCTION_BITS - CHECK_BITS) // 8, "little")
    check = np.bitwise_xor.reduce(np.frombuffer(body, "<u4")) ^ CHECK
    return body + int(check).to_bytes(CHECK_BITS // 8, "little")


@kernel
def decode(pieces: Ints, fields: Ints) -> bool:
    """From 64-bit pieces. Returns whether the instruction is sound."""
    for n in range(len(fields)):
        (piece, shift), width = divmod(_SPAN_TABLE[n, 0], 64), _SPAN_TABLE[n, 1]
        inside = min(width, 64 - shift)
        fields[n] = pieces[piece] >> shift & (1 << inside) - 1
        if inside < width:
            fields[n] |= (pieces[piece + 1] & (1 << width - inside) - 1) << inside
    total = 0
    for piece in pieces:
        total ^= piece
    return (total ^ total >> CHECK_BITS) & _CHECK_MASK == CHECK and fields[0] != 0
