"""The host: it turns a layer's attention, or a swap, into phases of commands.

Nothing here depends on what carries the commands out, so the same host can drive the twin, a
co-simulation or a real device.
"""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kvloom.model.meshkv import operations
from kvloom.model.meshkv.commands import (
    Command,
    Return,
    append_flits,
    descriptor_flits,
    for_tiles,
    query_flits,
)
from kvloom.model.meshkv.operations import Operation
from kvloom.model.meshkv.placement import head_table, home_table
from kvloom.model.meshkv.tasks import Head, Span, Task, bundles, plan_rounds, prefix_tokens, readers
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.errors import InputError
from kvloom.spec.fields import pack, unpack
from kvloom.spec.paging import stream_frames


class Swap(NamedTuple):
    block_a: int
    tile_a: int
    block_b: int
    tile_b: int


class Phase(NamedTuple):
    """For the core's own ports: send ``commands``, in order within each column; then wait for
    ``results`` more results and for ``busy`` to be low.

    The AXI top makes its own commands, from ``operations``. A run without values has none.
    """

    commands: Sequence[Command]
    results: int = 0
    operations: Sequence[Operation] = ()


class Attention(NamedTuple):
    """A layer's phases, and the root and slot at which each head's output appears."""

    phases: list[Phase]
    returns: dict[Head, Return]


class _Work(NamedTuple):
    tiles: Sequence[int]
    task: Task


class Host:
    """Makes the commands, and remembers where the blocks are.

    Attributes:
        moved: The blocks that swaps have taken from their first homes.
        kv_heads: Those that ``attention`` covers. A bench leaves some out, to have short steps.
        scale: What ``q · k`` is multiplied by, if not ``1 / sqrt(head_dim)``.
    """

    def __init__(self, params: AcceleratorParams) -> None:
        self.params = params
        self.homes, self.tiles = home_table(params), head_table(params)
        self.moved: dict[int, int] = {}
        self.kv_heads: Container[int] = range(params.kv_heads)
        self.scale: float | None = None

    def block(self, owner: int, layer: int, segment: int) -> int:
        return pack(self.params.block_fields, owner=owner, layer=layer, segment=segment)

    def home(self, block: int) -> int:
        at = unpack(self.params.block_fields, block)
        return self.moved.get(block, int(self.homes[at["layer"], at["segment"]]))

    def owner(self, stream: int, token: int) -> int:
        return self.params.prefix_owner if token < prefix_tokens(self.params) else stream

    def append(
        self, layer: int, token: int, k: np.ndarray | None = None, v: np.ndarray | None = None
    ) -> Phase:
        """Store a token of every stream. ``k`` and ``v`` are ``[batch, kv_heads, dim]``."""
        commands: list[Command] = []
        for stream in range(self.params.batch):
            block = self.block(stream, layer, token // self.params.block_tokens)
            new = (None if vectors is None else vectors[stream] for vectors in (k, v))
            flits = append_flits(self.params, block, token, *new)
            commands += for_tiles(self.params, [self.home(block)], flits)
        if k is None or v is None:
            return Phase(commands)
        maps = self.maps([token // self.params.block_tokens])
        stores = (
            operations.store(
                self.params, stream, layer, token, k[stream, :, None], v[stream, :, None]
            )
            for stream in range(self.params.batch)
        )
        return Phase(commands, operations=[*maps, *stores])

    def maps(self, segments: Iterable[int]) -> Iterator[Operation]:
        """Every stream has frames of its own for a whole context, but uses stream 0's prefix."""
        p = self.params
        for segment, stream in itertools.product(segments, range(p.batch)):
            holder = stream if self.owner(stream, segment * p.block_tokens) == stream else 0
            frame = 1 + holder * stream_frames(p) + segment // p.ring
            yield operations.map_block(p, stream, segment, frame)

    def _readers(self, length: int, window: int | None) -> dict[Span, list[Head]]:
        spans = readers(self.params, length, window).items()
        return {span: heads for span, heads in spans if span.kv_head in self.kv_heads}

    def rounds(self, length: int, window: int | None) -> list[list[Task]]:
        p = self.params
        return plan_rounds(p, self._readers(length, window), self.tiles, p.contexts, p.whole_blocks)

    def attention(
        self, layer: int, length: int, window: int | None = None, q: np.ndarray | None = None
    ) -> Attention:
        """Attend over the first ``length`` tokens. ``q`` is ``[batch, heads, dim]``."""
        p = self.params
        if not p.moves_kv:
            stages = [list(self._at_homes(layer, length, window))]
        else:
            stages = [[_Work([t.tile], t) for t in tasks] for tasks in self.rounds(length, window)]
        if all(work.task.group == 1 for stage in stages for work in stage):
            # Only sharers need to start together.
            stages = [[work for stage in stages for work in stage]]

        returns = self._returns([work for stage in stages for work in stage])
        phases, scale = [], 0
        if self.scale is not None:
            scale = operations.task_scale(p, operations.scale_value(p, self.scale)) or 0
        for stage in stages:
            commands: list[Command] = []
            for tiles, task in stage:
                flits = []
                for context, head in enumerate(task.heads):
                    flits += query_flits(p, context, returns[head], None if q is None else q[head])
                flits += descriptor_flits(
                    p,
                    task.span,
                    scale,
                    layer=layer,
                    start=task.start,
                    group=task.group,
                    last_context=len(task.heads) - 1,
                    local=not p.moves_kv,
                    whole=p.whole_blocks,
                )
                commands += for_tiles(p, tiles, flits)
            phases.append(Phase(commands, len(returns) if stage is stages[-1] else 0))
        if q is not None:
            tokens = range(max(0, length - (window or length)), length)
            groups = q.reshape(p.batch, p.kv_heads, -1, p.head_dim)
            attends = [
                operations.attend(p, s, layer, tokens, groups[s], self.scale)
                for s in range(p.batch)
            ]
            phases[-1] = phases[-1]._replace(operations=attends)
        return Attention(phases, returns)

    def _at_homes(self, layer: int, length: int, window: int | None) -> Iterator[_Work]:
        """Every tile that holds some of a span attends over its own blocks."""
        p = self.params
        for span, heads in self._readers(length, window).items():
            segments = span.segments(p)
            tiles = np.unique(self.homes[layer, segments.start : segments.stop]).tolist()
            for bundle in bundles(heads, p.contexts if p.multicast else 1):
                yield _Work(tiles, Task(tiles[0], span, bundle, segments.start))

    def _returns(self, works: Sequence[_Work]) -> dict[Head, Return]:
        p, parts = self.params, Counter[Head]()
        for tiles, task in works:
            parts.update(dict.fromkeys(task.heads, len(tiles)))
        if p.batch * p.heads > p.most_results:
            raise InputError(
                f"one column would merge {-(-p.batch * p.heads // p.mesh.width)} heads at once and "
                f"root_slots is {p.root_slots}; raise root_slots, widen the mesh or lower the batch"
            )
        places = {head: divmod(head[0] * p.heads + head[1], p.mesh.width) for head in parts}
        return {head: Return(root, slot, parts[head]) for head, (slot, root) in places.items()}

    def copy(self, swap: Swap, tokens: range | None = None) -> Phase:
        """Each of the two tiles fetches the other's block, or the chunks of some of its tokens."""
        p, commands, copies = self.params, [], []
        tokens = tokens or range(p.block_tokens)
        for block, tile in ((swap.block_a, swap.tile_b), (swap.block_b, swap.tile_a)):
            at = unpack(p.block_fields, block)
            first = at["segment"] * p.block_tokens
            span = Span(at["owner"], 0, first + tokens.start, first + tokens.stop)
            flits = descriptor_flits(
                p, span, layer=at["layer"], start=at["segment"], group=1, whole=True, copy=True
            )
            commands += for_tiles(p, [tile], flits)
            held = range(span.first, min(span.end, p.capacity))
            copies.append(operations.copy(at["owner"] % p.batch, at["layer"], held, tile))
        return Phase(commands, operations=copies)

    def commit(self, swap: Swap) -> None:
        self.moved |= {swap.block_a: swap.tile_b, swap.block_b: swap.tile_a}
