"""PAPI's data mapping: how one channel's share of a kernel falls into passes over its columns.

Outputs, and a head's tokens, are dealt out to the bank groups in turn. Inputs, and a head's
dimensions, are dealt out a word at a time to the units of a group. Padding is zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import Load, Unload


class Gemv(NamedTuple):
    """A ``rows`` × ``cols`` matrix times the vectors of ``tokens`` tokens."""

    rows: int
    cols: int
    tokens: int = 1


class Attention(NamedTuple):
    """``queries`` queries against the K and V of each of ``heads`` heads."""

    context: int
    heads: int
    head_dim: int
    value_dim: int
    queries: int = 1


Kernel = Gemv | Attention


class Fill(NamedTuple):
    """A word of stripe ``first`` for each token, or else consecutive words from ``first`` on."""

    load: Load
    first: int
    words: int


class Pass(NamedTuple):
    """A burst of MACs, with what it needs brought before it and taken away after it.

    Attributes:
        vector: The first token of a GEMV, or the index of a query over all heads.
        position: The first output or key, counted within each group.
        stripe: The first stripe of inputs or dimensions.
        span: Columns for each input entry.
        fill: What a fresh input buffer must hold; None keeps the last one.
        unload: Set when the sums are complete.
    """

    address: int
    columns: int
    span: int
    vector: int
    position: int
    stripe: int
    clear: bool
    fill: Fill | None
    unload: Unload | None
    tokens: int = 1
    accumulate: bool = False


def divide_up(amount: int, size: int) -> int:
    return -(-amount // size)


def even_parts(amount: int, parts: int) -> Iterator[tuple[int, int]]:
    """``(first, count)`` of parts that differ by one at most, and of which the first is least."""
    for part in range(parts):
        first = amount * part // parts
        yield first, amount * (part + 1) // parts - first


def _chunks(amount: int, size: int) -> list[tuple[int, int]]:
    return [(first, min(size, amount - first)) for first in range(0, amount, size)]


def _head_columns(p: ChannelParams, kernel: Attention, dim: int) -> int:
    """Room for one head's K or V. Each starts on a new row, as it must if it is to grow."""
    columns = divide_up(kernel.context, p.all_groups) * divide_up(dim, p.stripe)
    return divide_up(columns, p.unit_columns) * p.unit_columns


def columns_needed(p: ChannelParams, kernel: Kernel) -> int:
    """Columns of each unit that the kernel's data takes, padding included."""
    if isinstance(kernel, Gemv):
        return divide_up(kernel.rows, p.all_groups) * divide_up(kernel.cols, p.stripe)
    dims = (kernel.head_dim, kernel.value_dim)
    return kernel.heads * sum(_head_columns(p, kernel, dim) for dim in dims)


def passes(p: ChannelParams, kernel: Kernel) -> list[Pass]:
    return list(_gemv(p, kernel) if isinstance(kernel, Gemv) else _attention(p, kernel))


def _gemv(p: ChannelParams, kernel: Gemv) -> Iterator[Pass]:
    """The weights lie the same way for any number of tokens. Tiles are of even size, because a
    narrow one has too few MACs to hide the writing of its inputs."""
    positions, stripes = divide_up(kernel.rows, p.all_groups), divide_up(kernel.cols, p.stripe)
    for token, tokens in _chunks(kernel.tokens, p.fpus * p.buffer_entries):
        for position, span in even_parts(positions, divide_up(positions, p.lanes)):
            for stripe in range(stripes):
                address = position * stripes + stripe * span
                fill = Fill(Load.TOKENS, stripe, tokens)
                unload = Unload.OUTPUTS if stripe == stripes - 1 else None
                clear = stripe == 0
                yield Pass(
                    address, span, span, token, position, stripe, clear, fill, unload, tokens
                )


def _attention(p: ChannelParams, kernel: Attention) -> Iterator[Pass]:
    """Queries run in pairs, so that the softmax of one hides behind the MACs of the other."""
    keys = _head_columns(p, kernel, kernel.head_dim)
    head = keys + _head_columns(p, kernel, kernel.value_dim)
    for first, count in _chunks(kernel.heads * kernel.queries, 2):
        pair = range(first, first + count)
        for query in pair:
            yield from _scores(p, kernel, query, query // kernel.queries * head)
        for query in pair:
            yield from _context(p, kernel, query, query // kernel.queries * head + keys)


def _scores(p: ChannelParams, kernel: Attention, query: int, address: int) -> Iterator[Pass]:
    pieces = _chunks(divide_up(kernel.head_dim, p.stripe), p.buffer_entries)
    for position, span in _chunks(divide_up(kernel.context, p.all_groups), p.lanes):
        for stripe, count in pieces:
            loaded = position > 0 and len(pieces) == 1
            fill = None if loaded else Fill(Load.QUERY, stripe, count)
            unload = Unload.SCORES if stripe == pieces[-1][0] else None
            clear = stripe == 0
            yield Pass(address, count * span, span, query, position, stripe, clear, fill, unload)
            address += count * span


def _context(p: ChannelParams, kernel: Attention, query: int, address: int) -> Iterator[Pass]:
    pieces = _chunks(divide_up(kernel.context, p.all_groups), p.buffer_entries * p.lanes)
    for stripe in range(divide_up(kernel.value_dim, p.stripe)):
        for position, count in pieces:
            loaded = stripe > 0 and len(pieces) == 1
            load = Load.PROBABILITIES_AGAIN if stripe else Load.PROBABILITIES
            fill = None if loaded else Fill(load, position // p.lanes, divide_up(count, p.lanes))
            unload = Unload.CONTEXT if position == pieces[-1][0] else None
            clear = position == 0
            yield Pass(
                address, count, p.lanes, query, position, stripe, clear, fill, unload, 1, True
            )
            address += count
