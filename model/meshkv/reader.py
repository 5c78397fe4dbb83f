"""The twin of ``hw.meshkv.reader``, by which a tile of ``near`` reads its own chunks.

A request reserves room in the window until its last word has left. Within a cycle, read the outputs
and call ``step_reader``; then ``request`` and ``window.refill``, if those happen.
"""

from kvloom.model.jit import fragment
from kvloom.model.meshkv.setup import Setup
from kvloom.model.meshkv.window import Window, step_window
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.fabric import MAX_SLOTS


class Reader(Record):
    read_valid: bool = False
    """The port ``memory.read``."""
    read_address: int = 0
    asked: int = 0
    """Requests since reset."""
    answered: int = 0
    """Those whose last word has left."""
    index: int = 0
    """The next word's place in its chunk."""
    window: Window = Window()
    """Its output register is the port ``response``."""
    addresses: Ints = ints(MAX_SLOTS)
    """A ring of the requests from ``answered`` up to ``asked``."""


@fragment
def request_ready(r: Reader, setup: Setup) -> bool:
    return not r.read_valid and r.asked - r.answered != setup.slots


@fragment
def response_address(r: Reader) -> int:
    return r.addresses[r.answered % MAX_SLOTS]


@fragment
def request(r: Reader, address: int) -> None:
    r.read_valid = True
    r.addresses[r.asked % MAX_SLOTS] = r.read_address = address
    r.asked += 1


@fragment
def step_reader(
    r: Reader, buffers: Ints, tile: int, setup: Setup, read_ready: bool, word_taken: bool
) -> None:
    r.read_valid &= not read_ready
    step_window(r.window, buffers, tile, setup, word_taken)
    r.index += word_taken
    if r.index == setup.chunk_size:
        r.index = 0
        r.answered += 1
