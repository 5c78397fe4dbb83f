"""The twin of ``hw.axi.planner``: from operations to the commands and tasks of the tiles.

``Planner.plan`` says what an operation comes to, with an item for each cycle that it takes if
nothing stalls it. ``step`` adds the waiting.
"""

import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kvloom.model.meshkv.commands import Return, append_tags, descriptor_flits, query_tags
from kvloom.model.meshkv.host import Swap
from kvloom.model.meshkv.operations import Header, task_scale
from kvloom.model.meshkv.placement import home_table
from kvloom.model.meshkv.tasks import Span
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fields import bits_for, pack
from kvloom.spec.head_maps import Deal, deal
from kvloom.spec.operations import COUNT_BITS, WORD_BITS, Fault, Kind


class Send(NamedTuple):
    """A command for some tiles. With no ``word``, that is the operation's next beat."""

    tiles: tuple[int, ...]
    tag: int
    word: int | None


Plan = Iterator[Send | None]


@dataclass
class Pulses:
    """What the planner shows for one cycle, about the cycle before."""

    mapped: tuple[tuple[int, int], int] | None = None
    guest: tuple[int, int, int] | None = None
    """The tile, its spare place, and the block."""
    head_sent: bool = False
    ended: bool = False


class Moves(NamedTuple):
    """What happens at the planner's ports in a cycle."""

    sent: Send | None = None
    takes_beat: bool = False
    starved: bool = False
    finishes: bool = False


class Planner:
    """``heads``, ``place`` and ``turn`` belong to a round, and ``results`` to a list."""

    def __init__(self, params: AcceleratorParams) -> None:
        self.params, (self.deal, self.homes) = params, _tables(params)  # type: ignore
        self.moved: dict[int, int] = {}
        self.heads = self.place = self.turn = self.results = self.earlier = self.swaps = 0
        self.last_kind: int = Kind.NONE
        self.pulses, self.fault = Pulses(), Fault.NONE
        self._script: Iterator[Moves] | None = None

    def restart(self) -> None:
        self.results, self.last_kind = 0, Kind.NONE

    def commit(self, swap: Swap) -> None:
        self.moved |= {swap.block_a: swap.tile_b, swap.block_b: swap.tile_a}
        self.swaps += 1

    def step(self, operation: Header | None, beat: int | None, *, free: bool, quiet: bool) -> Moves:
        """``free``: a command would be taken. ``quiet``: all earlier work is finished."""
        self._beat, self._free, self._quiet, self.pulses = beat, free, quiet, Pulses()
        if self._script is None and operation:
            self._script = self._carry_out(operation)
        moves = next(self._script, Moves()) if self._script else Moves()
        if moves.finishes:
            self._script = None
        return moves

    def _carry_out(self, op: Header) -> Iterator[Moves]:
        follows, folded = self.follows(op), 0
        yield Moves()
        while follows and not self._quiet:
            yield Moves()
        for send in self.plan(op):
            needs_beat = send is not None and send.word is None
            while send and not (self._free and (self._beat is not None or not needs_beat)):
                yield Moves(starved=needs_beat and self._beat is None)
            if send and needs_beat:
                send = send._replace(word=(self._beat or 0) % (1 << self.params.payload_bits))
                folded ^= _fold(send.word or 0)
            yield Moves(send, needs_beat)
            if self.fault:
                return
        if folded != op.data_check:
            self.fault = Fault.DATA
            return
        self.pulses.ended = op.kind == Kind.END
        yield Moves(finishes=True)

    def follows(self, op: Header) -> bool:
        """Whether it must wait for all earlier work, and so begins a round."""
        if op.wait or op.kind != self.last_kind or op.kind in (Kind.COPY, Kind.END):
            return True
        heads = self.heads + op.kv_heads * op.group
        return op.kind == Kind.ATTEND and heads > self.params.most_results

    def plan(self, op: Header) -> Plan:
        if self.follows(op):
            self.heads, self.place, self.turn, self.earlier = 0, 0, 0, self.results
        self.last_kind = op.kind
        if op.kind == Kind.MAP:
            self.pulses.mapped = (op.stream, op.first // self.params.block_tokens), op.value
        yield None
        kinds = {Kind.STORE: self._store, Kind.ATTEND: self._attend, Kind.COPY: self._copy}
        if op.kind in kinds:
            yield from kinds[Kind(op.kind)](op)

    def _look_up(self, op: Header, segment: int) -> tuple[int, int, int]:
        """The block, its home, and the one that it had before any swap."""
        block = pack(self.params.block_fields, owner=op.stream, layer=op.layer, segment=segment)
        first_home = int(self.homes[op.layer, segment])
        return block, self.moved.get(block, first_home), first_home

    def _vector(self, op: Header, tiles: tuple[int, ...], tags: list[int]) -> Plan:
        return (Send(tiles, tag, None if n < op.vector_beats else 0) for n, tag in enumerate(tags))

    def _task(self, tiles: tuple[int, ...], span: Span, **fields: int) -> Plan:
        return (Send(tiles, *flit) for flit in descriptor_flits(self.params, span, **fields))

    def _store(self, op: Header) -> Plan:
        for token in range(op.first, op.last + 1):
            block, *homes = self._look_up(op, token // self.params.block_tokens)
            yield from (None, None)
            for kv_head, is_v in itertools.product(range(op.kv_heads), (0, 1)):
                tags = append_tags(self.params, block, token, kv_head, is_v)
                yield from self._vector(op, tuple(homes), tags)
                yield None

    def _copy(self, op: Header) -> Plan:
        segment = op.first // self.params.block_tokens
        block, home, first_home = self._look_up(op, segment)
        yield None
        if op.value == home:
            self.fault = Fault.SWAP
        elif op.value != first_home:  # Which has had every token anyway.
            self.pulses.guest = op.value, self.swaps, block
        copies = self.pulses.guest is not None
        yield None
        if copies:
            span = Span(op.stream, 0, op.first, op.last + 1)
            fields = {"layer": op.layer, "start": segment, "group": 1, "whole": 1, "copy": 1}
            yield from self._task((op.value,), span, **fields)

    def _attend(self, op: Header) -> Plan:
        p, bundle = self.params, self.deal.bundle
        segments = Span(op.stream, 0, op.first, op.last + 1).segments(p)
        tiles, start = (), segments.start
        for segment in () if p.moves_kv else segments[: p.ring]:
            tiles += (self._look_up(op, segment)[1],)
            yield from (None, None)
        for kv_head, member in itertools.product(range(op.kv_heads), range(0, op.group, bundle)):
            if p.moves_kv and not (member and p.multicast):
                start = segments[self.turn % len(segments)]
                yield from [None] * (self.turn + 1)
                self.turn = (self.turn + self.deal.spacing) % (1 << bits_for(p.mesh.nodes))
            if p.moves_kv:
                tiles, self.place = (self.deal.tiles[self.place],), (self.place + 1) % p.mesh.nodes
                yield None
            contexts = range(min(bundle, op.group - member))
            for context in contexts:
                slot, root = divmod(self.heads, p.mesh.width)
                yield from self._vector(
                    op, tiles, query_tags(p, context, Return(root, slot, len(tiles)))
                )
                self.heads, self.results = self.heads + 1, (self.results + 1) % (1 << COUNT_BITS)
                self.pulses.head_sent = True
                yield None
            yield from self._task(
                tiles,
                Span(op.stream, kv_head, op.first, op.last + 1),
                scale=task_scale(p, op.value) or 0,
                layer=op.layer,
                start=start,
                group=self.deal.sharers(op.group),
                last_context=contexts[-1],
                local=not p.moves_kv,
                whole=p.whole_blocks,
            )


@functools.lru_cache(4)
def _tables(params: AcceleratorParams) -> tuple[Deal, np.ndarray]:
    """A planner is made afresh in every cycle of a reset."""
    return deal(params, params.contexts), home_table(params)


def _fold(word: int) -> int:
    words = (word >> shift for shift in range(0, word.bit_length(), WORD_BITS))
    return functools.reduce(operator.xor, words, 0) % (1 << WORD_BITS)
