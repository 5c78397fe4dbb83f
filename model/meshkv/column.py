"""The twin of ``hw.meshkv.column``: the controller and the reduce root at the top of a column.

The controller passes the host's commands through a register to the tile in row 0, as flits for some
of the column's rows. It takes one only when those rows have room, so none waits in the network.
Parts come back through an inbox, and the root merges them into results.

Within a cycle, read the outputs; then call ``step_column``, and ``take_part`` if a part's flit
arrives.
"""

from typing import NamedTuple

from kvloom.model.attention import reduce, reduce_math
from kvloom.model.attention.reduce import RootTiming, new_root_timing
from kvloom.model.attention.reduce_math import RootMath, new_root_math
from kvloom.model.bits import (
    SET_WORDS,
    add_member,
    clear_words,
    copy_words,
    field,
    span_of,
    words_for,
)
from kvloom.model.jit import fragment, kernel
from kvloom.model.meshkv.setup import Setup, kind_in
from kvloom.model.noc.flit import KIND_SHIFT, TAIL, VN_SHIFT, Pool, handle_of, multicast
from kvloom.model.records import Ints, Record, ints
from kvloom.spec.accelerator import (
    APPEND_FLITS,
    DESCRIPTOR_TAG,
    PART_TAG,
    AcceleratorParams,
)
from kvloom.spec.fabric import APPEND, DESCRIPTOR, INBOX_FLITS, INBOX_MARGIN
from kvloom.spec.noc import MAX_SIDE

_SECOND = span_of(DESCRIPTOR_TAG, "second")
_SLOT, _PARTS = span_of(PART_TAG, "slot"), span_of(PART_TAG, "parts")


class Column(Record):
    x: int
    """The port of that name: this column's number."""
    offer_valid: bool = False
    """With the next two, the command that is on offer to the tile."""
    offer_tag: int = 0
    offer_rows: int = 0
    working: int = 0
    """The set of rows that have a task."""
    arrived: int = 0
    """Flits that have entered the inbox since reset."""
    merged: int = 0
    """Those that the root has taken."""
    inbox_tags: Ints = ints(INBOX_FLITS)
    """A ring of the tags from ``merged`` up to ``arrived``."""
    unstored: Ints = ints(MAX_SIDE)
    """For each row, the appended words that it has yet to store."""
    dests: Ints = ints(SET_WORDS)
    """No register: room to gather a flit's destinations."""
    root: RootTiming


class ColumnRams(NamedTuple):
    """``inboxes[x]`` is the ring of the flits' words, ``offers[x]`` the word of the command on
    offer, and ``math`` the roots' data."""

    inboxes: Ints
    offers: Ints
    math: RootMath


class CommandPort(NamedTuple):
    """The port ``command``, less its word: one flit for the tiles in the set ``rows``."""

    valid: bool
    tag: int
    rows: int


class ColumnInputs(NamedTuple):
    command: CommandPort
    offer_taken: bool
    result_ready: bool
    done: int
    """The set of rows that report the end of a task."""
    written: int
    """The set that report a stored word."""


class ResultPort(NamedTuple):
    """The port ``result``. ``result_word`` gives its word."""

    valid: bool
    slot: int
    last: bool


def new_column(params: AcceleratorParams, x: int) -> Column:
    return Column(x=x, root=new_root_timing(params))


def new_column_rams(params: AcceleratorParams, count: int) -> ColumnRams:
    words = words_for(params.payload_bits)
    offers = ints(params.mesh.width, words)
    return ColumnRams(ints(count, INBOX_FLITS, words), offers, new_root_math(params, count))


@kernel
def _full_rows(column: Column) -> int:
    rows = 0
    for y in range(MAX_SIDE):
        rows |= (column.unstored[y] == APPEND_FLITS) << y
    return rows


@fragment
def command_ready(column: Column, command: CommandPort) -> bool:
    """A word to append needs a place at each of its rows. A query or descriptor needs them idle."""
    if column.offer_valid or not command.valid:
        return False
    blocked = _full_rows(column) if kind_in(command.tag) == APPEND else column.working
    return command.rows & blocked == 0


@fragment
def has_room(column: Column) -> bool:
    """The port of that name: parts' flits may arrive for two more cycles."""
    return column.arrived - column.merged <= INBOX_FLITS - INBOX_MARGIN


@fragment
def offer_vn(column: Column) -> int:
    return int(kind_in(column.offer_tag) == APPEND)


@kernel
def offer_flit(column: Column, rams: ColumnRams, setup: Setup, pool: Pool) -> int:
    clear_words(column.dests)
    for y in range(setup.height):
        if column.offer_rows >> y & 1:
            add_member(column.dests, column.x + setup.width * y)
    flags = kind_in(column.offer_tag) << KIND_SHIFT | offer_vn(column) << VN_SHIFT | TAIL
    flit = multicast(pool, column.dests, flags, column.offer_tag)
    copy_words(pool.payloads[handle_of(flit)], rams.offers[column.x])
    return flit


@fragment
def result(column: Column, now: int) -> ResultPort:
    root = column.root
    return ResultPort(reduce.result_valid(root, now), root.result_slot, reduce.result_last(root))


@fragment
def result_word(column: Column, rams: ColumnRams, out: Ints) -> None:
    root = column.root
    reduce_math.result_word(rams.math, column.x, root.result_slot, root.result_index, out)


@fragment
def is_busy(column: Column) -> bool:
    """The port ``busy``: some task or appended word is unfinished."""
    unfinished = column.working | column.offer_valid
    for y in range(MAX_SIDE):
        unfinished |= column.unstored[y]
    return unfinished != 0


@fragment
def _control(column: Column, setup: Setup, given: ColumnInputs) -> None:
    taken = command_ready(column, given.command)
    kind, sent_to = kind_in(given.command.tag), given.command.rows * taken
    column.offer_valid = taken or (column.offer_valid and not given.offer_taken)
    if taken:
        column.offer_tag, column.offer_rows = given.command.tag, given.command.rows
    column.working &= ~given.done
    if kind == DESCRIPTOR and field(given.command.tag, *_SECOND):
        column.working |= sent_to
    appended = sent_to if kind == APPEND else 0
    if appended or given.written:
        for y in range(setup.height):
            column.unstored[y] += (appended >> y & 1) - (given.written >> y & 1)


@fragment
def _reduce(column: Column, rams: ColumnRams, setup: Setup, now: int, result_ready: bool) -> None:
    """The root takes no word while it has a result to give."""
    if column.arrived != column.merged and reduce.root_ready(column.root, now):
        first = column.merged % INBOX_FLITS
        tag = column.inbox_tags[first]
        slot, parts = field(tag, *_SLOT), field(tag, *_PARTS)
        reduce.take_root_word(column.root, now, slot, parts)
        if setup.payloads:
            reduce_math.merge_word(rams.math, column.x, slot, parts, rams.inboxes[column.x, first])
        column.merged += 1
    elif reduce.result_valid(column.root, now) and result_ready:
        reduce.take_result(column.root, now)


@fragment
def step_column(
    column: Column, rams: ColumnRams, setup: Setup, now: int, given: ColumnInputs
) -> bool:
    """The clock edge. Returns whether to step again even if no row reports and no part arrives."""
    had_work = column.offer_valid or column.arrived != column.merged
    _control(column, setup, given)
    _reduce(column, rams, setup, now, given.result_ready)
    has_work = column.offer_valid or reduce.owes_result(column.root)
    return had_work or has_work or given.done | given.written != 0


@fragment
def take_part(column: Column, rams: ColumnRams, setup: Setup, pool: Pool, flit: int) -> None:
    """The port ``arrival``, for a part's flit."""
    last = column.arrived % INBOX_FLITS
    column.inbox_tags[last] = pool.tags[handle_of(flit)]
    if setup.payloads:
        copy_words(rams.inboxes[column.x, last], pool.payloads[handle_of(flit)])
    column.arrived += 1
