"""From a decoder's shape to the program that takes one token through it.

The vector unit works on one matrix's products while the tiles read the next. For that, an RMSNorm
is split: its weights meet the activations, and its factor, found meanwhile, meets the products.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from kvloom.model.engine.assembler import Assembler, Loaded, Span
from kvloom.model.engine.decoder import Decoder
from kvloom.model.engine.layout import Layout, Strip, Table
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.vector import INSTRUCTION_BITS, Function, Index, Source


@dataclass(frozen=True)
class Program:
    """A token's instructions, and what they expect to find in memory.

    Attributes:
        prompt_instructions: The first so many leave out the head, which a prompt does not need.
        logits, picks: A row for each seat; and one for each token that a run picks.
        states: Row ``n × seats + seat`` is the residual stream after ``n`` layers.
        written_bytes: All that the core writes, and the program, lie below this.
        rotations: For each position, RoPE's cosines, and then its signed sines.
    """

    decoder: Decoder
    assembler: Assembler
    prompt_instructions: int
    logits: Table
    picks: Table
    states: Table
    written_bytes: int
    embedding: Table
    rotations: tuple[Table, Table]
    share_bytes: int

    @property
    def instructions(self) -> int:
        return len(self.assembler.instructions)

    @property
    def layout(self) -> Layout:
        return self.assembler.layout

    @property
    def weight_words(self) -> int:
        """Those that the fullest tile reads for a token."""
        lanes, strips = self.assembler.lanes, self.layout.strips
        return sum(-(-s.panels // lanes.tiles) * lanes.panel_words(s.columns) for s in strips)

    @cached_property
    def code(self) -> bytes:
        return self.assembler.code


def compile_decoder(
    decoder: Decoder, params: AcceleratorParams, tops: Mapping[Strip, int] | None = None
) -> Program:
    decoder.require_room(params)
    count = _Compiler(decoder, Assembler(Layout(params, 0))).program().instructions
    layout = Layout(params, count * INSTRUCTION_BITS // 8)
    return _Compiler(decoder, Assembler(layout, tops)).program()


class _Compiler:
    def __init__(self, decoder: Decoder, assembler: Assembler) -> None:
        self.decoder, self.asm, self.layout = d, _, layout = decoder, assembler, assembler.layout
        p, shape, used = layout.params, assembler.shape, 0

        def take(words: int) -> Span:
            nonlocal used
            used += words
            return Span(used - words, words)

        hidden, head = shape.words(d.hidden), shape.words(d.head_dim)
        self.x, self.factor = take(hidden), take(1)
        self.cosines, self.sines, self.head_weights = (take(head) for _ in range(3))
        self.spare = take(max(hidden, d.heads * shape.result_flits))
        self.products = take(shape.scratch_words - used)

        self.logits = layout.table(p.seats, -(-d.vocabulary // shape.lanes))
        self.states = layout.table((d.layers + 1) * p.seats, hidden)
        self.picks = layout.table(p.capacity * p.seats, 1)
        self.written_bytes = layout.end_page()
        self.embedding = layout.table(d.vocabulary, hidden // 2, striped=True)
        self.rotations = (
            layout.table(p.capacity, head, striped=True),
            layout.table(p.capacity, head, striped=True),
        )

    def program(self) -> Program:
        asm = self.asm
        asm.keep(self.x, Loaded(self.embedding, self.x.words, Index.TOKEN, Source.HALVES))
        for span, table in zip((self.cosines, self.sines), self.rotations, strict=True):
            asm.keep(span, Loaded(table, span.words, Index.POSITION))
        for layer in range(self.decoder.layers):
            self._attention(layer)
            self._mlp(layer)
        prompt_instructions = len(asm.instructions)
        self._head()
        return Program(
            self.decoder, asm, prompt_instructions, self.logits, self.picks, self.states,
            self.written_bytes, self.embedding, self.rotations, self.layout.end_page(),
        )  # fmt: skip

    def _vector(self, name: str, words: int) -> Loaded:
        return Loaded(self.layout.vector(name, words), words)

    def _spread_normed(self, norm: str) -> None:
        self.asm.spread(self._vector(norm, self.x.words), self.x)

    def _find_factor(self) -> None:
        """The stored weights of a norm over ``n`` elements are multiplied by ``sqrt(n)``."""
        d = self.decoder
        self.asm.inverse_norm(self.factor, self.x, self.spare, d.hidden * d.epsilon)

    def _report(self, layers: int) -> None:
        start, pitch = self.states
        self.asm.write(Table(start + layers * self.layout.params.seats * pitch, pitch), self.x)

    def _multiply(self, layer: int, name: str, first: int = 0) -> Span:
        rows, columns = self.decoder.matrices[name]
        d = self.products.part(first, self.asm.shape.words(rows))
        self.asm.multiply(d, f"{layer}.{name}", columns)
        return d

    def _add_bias(self, layer: int, name: str, y: Span) -> None:
        if name in self.decoder.biased:
            self.asm.add(y, self._vector(f"{layer}.{name}_bias", y.words), y)

    def _finish(self, layer: int, name: str, y: Span) -> None:
        self.asm.keep(y, y, self.factor)
        self._add_bias(layer, name, y)

    def _rotate(self, layer: int, name: str, y: Span, count: int) -> Span:
        asm, d, heads = self.asm, self.decoder, y.in_rows(count)
        turned = heads._replace(start=self.spare.start)
        self._finish(layer, name, y)
        if d.head_norms:
            asm.inverse_norm(turned, heads, self.spare, d.head_dim * d.epsilon)
            asm.keep(heads, heads, turned.part(0, 1))
            asm.keep(self.head_weights, self._vector(f"{layer}.{name}_norm", heads.words))
            asm.keep(heads, heads, self.head_weights)
        asm.keep(turned, heads, self.sines, swap=1)
        asm.keep(heads, heads, self.cosines)
        asm.add(heads, heads, turned)
        return heads

    def _add_residual(self, layer: int, name: str) -> None:
        y = self._multiply(layer, name)
        self.asm.wait()
        self._add_bias(layer, name, y)
        self.asm.add(self.x, self.x, y)

    def _attention(self, layer: int) -> None:
        asm, d = self.asm, self.decoder
        self._spread_normed(f"{layer}.attention_norm")
        q = self._multiply(layer, "q")
        self._find_factor()
        self._report(layer)
        k = self._multiply(layer, "k", q.words)
        queries = self._rotate(layer, "q", q, d.heads)
        v = self._multiply(layer, "v", q.words + k.words)
        asm.append(layer, self._rotate(layer, "k", k, d.kv_heads), is_v=False)
        asm.wait()
        if "v" in d.biased:
            self._finish(layer, "v", v)
        asm.append(layer, v.in_rows(d.kv_heads), 1 if "v" in d.biased else self.factor, is_v=True)
        asm.attend(self.spare, layer, queries, d.kv_heads, d.windows[layer])
        asm.spread(queries._replace(start=self.spare.start, stride=asm.shape.result_flits))
        self._add_residual(layer, "o")

    def _mlp(self, layer: int) -> None:
        asm = self.asm
        self._spread_normed(f"{layer}.mlp_norm")
        gate = self._multiply(layer, "gate")
        self._find_factor()
        up = self._multiply(layer, "up", gate.words)
        self._finish(layer, "gate", gate)
        asm.keep(gate, gate, function=Function.SILU)
        if "up" in self.decoder.biased:
            asm.wait()
            self._finish(layer, "up", up)
        else:
            asm.keep(gate, gate, self.factor)
        asm.spread(gate, up)
        self._add_residual(layer, "down")

    def _head(self) -> None:
        """In strips, of which one is written out while the tiles work on the next."""
        asm, d, tiles = self.asm, self.decoder, self.asm.lanes.tiles
        panels, size = (
            -(-d.vocabulary // asm.shape.lanes),
            self.products.words // 2 // tiles * tiles,
        )
        self._spread_normed("final_norm")
        last: tuple[Span, int] | None = None
        for number, first in enumerate(range(0, panels, size)):
            strip = self.products.part(number % 2 * size, min(size, panels - first))
            asm.multiply(strip, "head", d.hidden, first * asm.shape.lanes)
            if last:
                asm.write(self.logits, last[0], self.factor, last[1])
            else:
                self._find_factor()
                self._report(d.layers)
            last = strip, first
        assert last is not None
        asm.wait()
        asm.write(self.logits, last[0], self.factor, last[1])
        asm.pick(self.picks)
