"""The steps that a host gives a channel, and the commands that its sequencer makes of them."""

from enum import IntEnum

from kvloom.spec.fields import Fields


class Kind(IntEnum):
    """Commands, named as in AttAcc. The first three use the row bus, the others the column bus."""

    NONE = 0
    ACTAB = 1  # Open one row in all banks.
    PREA = 2  # Close it.
    REFAB = 3  # Refresh all banks.
    MACAB = 4  # Every bank reads a column into its latch, and its FPUs multiply it.
    MACLT = 5  # The FPUs multiply the latched column for further tokens. Not in AttAcc.
    WRGB = 6  # A word from the host to the input buffer of one bank in every group.
    MVGB = 7  # A word of probabilities to the input buffers of one group.
    MVSB = 8  # A word of sums through the accumulators, to the softmax buffer or the host.
    SFM = 9  # A head's scores are complete: fix their maximum.


class Unload(IntEnum):
    """What a step's MVSB commands carry."""

    OUTPUTS = 0  # A group at a time, summed over its banks, to the host.
    SCORES = 1  # The same, to the softmax buffer.
    CONTEXT = 2  # A bank at a time, summed over all groups and normalised, to the host.


class Load(IntEnum):
    """What a step brings to the input buffers."""

    TOKENS = 0  # By WRGB: a word for each token, dealt out to the FPUs in turn.
    QUERY = 1  # By WRGB: consecutive words for the first FPU.
    PROBABILITIES = 2  # By MVGB, to the first FPU, adding to the softmax's denominator.
    PROBABILITIES_AGAIN = 3  # The same, leaving the denominator as it is.


STEP: Fields = (
    # A burst of MACs over consecutive columns.
    ("row", 14),
    ("column", 7),
    ("columns", 11),  # How many; 0 for none.
    ("span", 5),  # Columns that use one input entry before the next is taken.
    ("entry", 6),  # The first input entry.
    ("tokens", 11),  # Tokens that share each column.
    ("accumulate", 1),  # Accumulate mode, not tree mode.
    ("clear", 1),  # Sums start from zero.
    ("input_half", 1),
    ("sum_half", 1),
    # Beside it, first: empty the other half of the sums.
    ("unloads", 11),  # Tokens; 0 for none.
    ("unload", 2),
    ("unload_valid", 9),  # Outputs of the tile that are not padding.
    ("unload_word", 16),  # Place in the softmax buffer.
    ("unload_head", 1),
    # Then: an SFM for `unload_head`.
    ("softmax", 1),
    # Last: fill input buffers.
    ("loads", 11),  # Tokens or entries; 0 for none.
    ("load", 2),
    ("load_half", 1),
    ("load_entry", 6),
    ("load_word", 16),  # Place in the softmax buffer.
    ("load_head", 1),
)
"""One step. Its MACs and moves overlap, and all have issued before the next step's first."""

ROW_COMMAND: Fields = (("kind", 2), ("row", 14))

COLUMN_COMMAND: Fields = (
    ("kind", 4),
    ("column", 7),
    ("accumulate", 1),
    ("clear", 1),
    ("lane", 4),  # Tree mode: the sum to add to. Accumulate mode: the input to broadcast.
    ("fpu", 5),  # A MAC: how many FPUs of each bank work. A move: which one it serves.
    ("input_half", 1),
    ("entry", 6),
    ("sum_half", 1),
    ("sum_word", 6),
    ("route", 2),  # An `Unload` or a `Load`.
    ("target", 3),  # The group that a move serves or, if it serves them all, the bank.
    ("head", 1),
    ("word", 16),
    ("valid", 9),
)
"""Fields that a command does not use are zero."""
