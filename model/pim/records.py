"""Steps and commands as records. ``spec.pim.commands`` gives their bit layouts."""

import numpy as np

from kvloom.model.records import Int32, Record
from kvloom.spec.fields import Fields

Records = np.ndarray
"""A kernel's tensors and answers."""
Bits = np.ndarray
"""Floating-point numbers as bit patterns, usually one for each lane of a word."""


class Step(Record):
    """What a host asks of a channel: a burst of MACs and, beside it, three kinds of move in turn.

    The buffers of inputs and of sums have two halves, so that MACs use one while moves serve the
    other.
    """

    row: Int32 = 0
    column: Int32 = 0
    """Where the burst starts; it runs on into later rows."""
    columns: Int32 = 0
    """How many it reads; 0 for no burst."""
    span: Int32 = 0
    """Columns that use one input entry before the next is taken."""
    entry: Int32 = 0
    """The first input entry."""
    tokens: Int32 = 0
    """Tokens that share each column."""
    accumulate: Int32 = 0
    """1: each lane adds to a sum of its own. 0: a tree adds all lanes into one sum."""
    clear: Int32 = 0
    """Sums start from zero."""
    input_half: Int32 = 0
    sum_half: Int32 = 0

    unloads: Int32 = 0
    """First move: the tokens whose sums leave the other half; 0 for none."""
    unload: Int32 = 0
    """An ``Unload``."""
    unload_valid: Int32 = 0
    """Outputs of the tile that are not padding."""
    unload_word: Int32 = 0
    """The place in the softmax buffer."""
    unload_head: Int32 = 0
    """Which of the softmax unit's two heads."""

    softmax: Int32 = 0
    """Second move: an SFM for ``unload_head``."""

    loads: Int32 = 0
    """Last move: the tokens or entries that come to the input buffers; 0 for none."""
    load: Int32 = 0
    """A ``Load``."""
    load_half: Int32 = 0
    load_entry: Int32 = 0
    load_word: Int32 = 0
    """The place in the softmax buffer."""
    load_head: Int32 = 0


class Command(Record):
    """A command on the row bus or the column bus. Fields that it does not use are zero."""

    cycle: int = 0
    """When the sequencer chose it. No wire carries this."""
    row: Int32 = 0
    kind: Int32 = 0
    """A ``Kind``."""
    column: Int32 = 0
    accumulate: Int32 = 0
    """As in ``Step``."""
    clear: Int32 = 0
    lane: Int32 = 0
    """Tree mode: the sum to add to. Accumulate mode: the input to broadcast."""
    fpu: Int32 = 0
    """A MAC: how many FPUs of each bank work. A move: which one it serves."""
    input_half: Int32 = 0
    entry: Int32 = 0
    sum_half: Int32 = 0
    sum_word: Int32 = 0
    route: Int32 = 0
    """An ``Unload`` or a ``Load``."""
    target: Int32 = 0
    """The group that a move serves or, if it serves them all, the bank."""
    head: Int32 = 0
    word: Int32 = 0
    """With ``head``, the place in the softmax buffer."""
    valid: Int32 = 0
    """Outputs of the tile that are not padding."""


def pack(fields: Fields, record: Step | Command) -> int:
    """The record as the bits of a port."""
    bits, values = 0, np.asarray(record)
    for name, width in reversed(fields):
        value = int(values[name])
        assert 0 <= value < 1 << width, f"{name} = {value} needs more than {width} bits"
        bits = bits << width | value
    return bits


def unpack_lanes(word: int, lanes: int, width: int) -> Bits:
    return np.frombuffer(word.to_bytes(lanes * width // 8, "little"), f"<u{width // 8}")


def pack_lanes(lanes: Bits, width: int) -> int:
    """Bit patterns of ``width`` bits as one word, the first lowest."""
    return int.from_bytes(lanes.astype(f"<u{width // 8}").tobytes(), "little")
