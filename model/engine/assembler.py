"""Instructions for the vector unit, written in terms of vectors."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kvloom.model.engine.layout import Layout, Strip, Table
from kvloom.model.matrix.storage import task_words
from kvloom.model.meshkv.operations import scale_value, task_scale
from kvloom.model.vector.instruction import encode
from kvloom.spec.matrix import BURST_WORDS, matrix_shape
from kvloom.spec.vector import POSITION_BITS, Action, Function, Index, Source, vector_shape


class Span(NamedTuple):
    """``rows`` of ``words`` in the scratch memory. As ``b``, one word serves a whole row."""

    start: int
    words: int
    rows: int = 1
    stride: int = 0

    def part(self, first: int, words: int) -> "Span":
        """Of each row."""
        return self._replace(start=self.start + first, words=words)

    def some_rows(self, first: int, rows: int) -> "Span":
        return self._replace(start=self.start + first * self.stride, rows=rows)

    def in_rows(self, rows: int, stride: int = 0) -> "Span":
        return Span(self.start, self.words // rows, rows, stride or self.words // rows)


class Loaded(NamedTuple):
    """``words`` from a row of a table in memory."""

    table: Table
    words: int
    row: Index = Index.NONE
    source: Source = Source.MEMORY


Operand = Span | Loaded


class Assembler:
    """``tops`` has each strip's largest exponent, once the weights have been packed."""

    def __init__(self, layout: Layout, tops: Mapping[Strip, int] | None = None) -> None:
        self.layout, self.params, self.tops = layout, layout.params, tops or {}
        self.shape, self.lanes = vector_shape(self.params), matrix_shape(self.params)
        self.instructions: list[dict[str, int]] = []
        self._waits = False

    @property
    def code(self) -> bytes:
        return b"".join(encode(**fields) for fields in self.instructions)

    def wait(self) -> None:
        """The next instruction waits for all products, attention and appends."""
        self._waits = True

    def _emit(self, action: Action, **fields: int) -> None:
        self.instructions.append({"action": action, "waits": self._waits, **fields})
        self._waits = False

    def _memory(self, table: Table, index: Index) -> dict[str, int]:
        word = self.params.payload_bits // 8
        pitch = table.pitch // word if index != Index.NONE else 0
        return {"address": table.start // word, "pitch": pitch, "index": index}

    def _operands(self, a: Operand, b: Span | float) -> dict[str, int]:
        if isinstance(a, Span):
            fields = {"a": a.start, "a_stride": a.stride, "rows": a.rows, "words": a.words}
        else:
            fields = {
                **self._memory(a.table, a.row),
                "source": a.source,
                "rows": 1,
                "words": a.words,
            }
        if isinstance(b, Span):
            return fields | {"b": b.start, "b_stride": b.stride, "b_holds": b.words < a.words}
        return fields | {"is_constant": 1, "constant": int(np.float32(b).view(np.uint32))}

    def keep(
        self,
        d: Span,
        a: Operand,
        b: Span | float = 1,
        function: Function = Function.MULTIPLY,
        swap: int = 0,
    ) -> None:
        """With ``swap``, ``a`` has those of its lanes exchanged that lie so far apart."""
        fields = self._operands(a, b) | {"d": d.start, "d_stride": d.stride}
        self._emit(Action.KEEP, **fields, function=function, swap=swap.bit_length())

    def add(self, d: Span, a: Operand, b: Span | float, swap: int = 0) -> None:
        self.keep(d, a, b, Function.ADD, swap)

    def write(self, table: Table, a: Span, b: Span | float = 1, first: int = 0) -> None:
        """``a × b`` goes to the seat's row, from word ``first`` on."""
        place = table._replace(start=table.start + first * self.params.payload_bits // 8)
        self._emit(Action.WRITE, **self._operands(a, b), **self._memory(place, Index.SEAT), d=first)

    def pick(self, table: Table) -> None:
        self._emit(Action.PICK, words=1, **self._memory(table, Index.PICKS))

    def spread(self, a: Operand, b: Span | float = 1) -> None:
        self.wait()
        self._emit(Action.SPREAD, **self._operands(a, b))

    def multiply(self, d: Span, tensor: str, columns: int, first: int = 0) -> None:
        """The rows of ``tensor`` from ``first`` on, by the activations that were last spread."""
        strip = self.layout.strip(tensor, first, d.words, columns)
        burst = strip.start // (BURST_WORDS * self.params.memory_bits // 8)
        place, begin = task_words(self.lanes, burst, d.words, columns, self.tops.get(strip, 0))
        self.wait()
        self._emit(Action.MULTIPLY, d=d.start, words=d.words, place_word=place, begin_word=begin)

    def _groups(self, layer: int, kv_heads: int) -> dict[int, range]:
        """The KV heads in each of the cache's layers that stand for one of the model's. Those lie
        far apart, so the placement starts their blocks at different tiles."""
        size, heads = -(-kv_heads // self.params.head_groups), range(kv_heads)
        return {
            layer + first // size * self.params.model_layers: heads[first : first + size]
            for first in heads[::size]
        }

    def append(self, layer: int, heads: Span, b: Span | float = 1, *, is_v: bool) -> None:
        for cached, group in self._groups(layer, heads.rows).items():
            rows = heads.some_rows(group.start, len(group))
            self._emit(Action.APPEND, **self._operands(rows, b), layer=cached, is_v=is_v)

    def attend(self, d: Span, layer: int, queries: Span, kv_heads: int, window: int | None) -> None:
        """A task for as many of a KV head's queries as a tile has contexts."""
        p, sharers = self.params, queries.rows // kv_heads
        scale = task_scale(p, scale_value(p, 1 / math.sqrt(queries.words * self.shape.lanes))) or 0
        reach = min(window or math.inf, 1 << POSITION_BITS) - 1
        # The groups take turns, each from another head on, so that neighbouring tasks share
        # neither their tiles nor their roots.
        turns = sorted(
            ((place - number) % len(group), member, cached, place, kv_head)
            for number, (cached, group) in enumerate(self._groups(layer, kv_heads).items())
            for place, kv_head in enumerate(group)
            for member in range(0, sharers, p.contexts)
        )
        self.wait()
        for _, member, cached, place, kv_head in turns:
            head = kv_head * sharers + member
            bundle = queries.some_rows(head, min(p.contexts, sharers - member))
            slot, root = divmod(head, p.mesh.width)
            self._emit(
                Action.ATTEND, **self._operands(bundle, 1), d=d.start, layer=cached,
                kv_head=place, reach=int(reach), scale=scale, slot=slot, root=root,
            )  # fmt: skip

    def inverse_norm(self, d: Span, x: Span, spare: Span, offset: float) -> None:
        """``1 / sqrt(Σx² + offset)`` for each row, in all lanes of ``d``; ``spare`` is lost."""
        squares = x._replace(start=spare.start)
        self.keep(squares, x, x)
        while squares.words > 1:
            half = squares.words // 2
            self.add(squares, squares.part(squares.words - half, half), squares.part(0, half))
            squares = squares.part(0, squares.words - half)
        for level in range(self.shape.lanes.bit_length() - 1):
            self.add(squares, squares, squares, swap=1 << level)
        self.add(squares, squares, offset)
        self.keep(d, squares, function=Function.RSQRT)
