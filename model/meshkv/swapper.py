"""The twin of ``hw.meshkv.swapper``, which judges the host's proposal to swap two blocks' homes.

It accepts a swap if the first tile's outgoing links have been fuller than the second's since the
last proposal, and the tiles' tables have room. Within a cycle, read ``writes_tables``; then call
``add_sample`` for each tile if a sample is due, and ``step_swapper``.
"""

from kvloom.model.bits import clear_words
from kvloom.model.jit import fragment
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.accelerator import SAMPLE_CYCLES
from kvloom.spec.noc import MAX_SIDE


class Proposal(Record):
    """Two blocks, each with the tile that holds it now."""

    block_a: int = 0
    tile_a: int = 0
    block_b: int = 0
    tile_b: int = 0


class SwapInputs(Record):
    propose: bool = False
    proposal: Proposal = Proposal()
    commit: bool = False


class Swapper(Record):
    swaps_left: int
    accepted: bool = False
    """The port of that name."""
    table: Proposal = Proposal()
    """The last proposal, which is what the port ``table`` carries."""
    loads: Ints = ints(MAX_SIDE**2)
    """For each tile, the sum of its samples since that proposal, but for the latest."""
    latest: Ints = ints(MAX_SIDE**2)


@fragment
def writes_tables(swapper: Swapper, given: SwapInputs) -> bool:
    """The port ``table.valid``."""
    return given.commit and swapper.accepted


@fragment
def add_sample(swapper: Swapper, given: SwapInputs, tile: int, occupancy: int) -> None:
    """Every ``SAMPLE_CYCLES``. A proposal discards the sample of its own cycle."""
    swapper.loads[tile] += swapper.latest[tile]
    swapper.latest[tile] = 0 if given.propose else occupancy


def all_loads(swapper: Swapper) -> Ints:
    return swapper.loads + swapper.latest


@fragment
def _load(swapper: Swapper, tile: int, now: int) -> int:
    """A sample takes a cycle to be added."""
    return swapper.loads[tile] + swapper.latest[tile] * (now % SAMPLE_CYCLES != 1)


@fragment
def step_swapper(swapper: Swapper, given: SwapInputs, now: int) -> None:
    new, kept = given.proposal, swapper.table
    if writes_tables(swapper, given):
        swapper.accepted = False
        swapper.swaps_left -= 1
    elif given.propose:
        is_busier = _load(swapper, new.tile_a, now) > _load(swapper, new.tile_b, now)
        swapper.accepted = is_busier and swapper.swaps_left > 0
        kept.block_a, kept.tile_a = new.block_a, new.tile_a
        kept.block_b, kept.tile_b = new.block_b, new.tile_b
    if given.propose:
        clear_words(swapper.loads)
        clear_words(swapper.latest)
