"""A stand-in for the mesh, which answers the vector unit's commands in float64."""

import random
from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from kvloom.model.bits import from_words, to_words, words_for
from kvloom.model.fp.arrays import to_floats
from kvloom.model.meshkv.exact import Reals, exact_attention
from kvloom.model.meshkv.placement import home_table
from kvloom.sim.bench import BenchError
from kvloom.sim.benches.attention import words_of
from kvloom.sim.benches.packets import Flit
from kvloom.spec.accelerator import DESCRIPTOR_TAG, QUERY_TAG, TASK_WORDS, AcceleratorParams
from kvloom.spec.fabric import APPEND, DESCRIPTOR, MATRIX, PRODUCT, QUERY
from kvloom.spec.fields import pack, unpack
from kvloom.spec.fixed_point import SCALE_FIELDS
from kvloom.spec.fp import FP32
from kvloom.spec.matrix import ACTIVATION_BITS, MATRIX_TAG, PLACE_WORD, PRODUCT_TAG, MatrixStep
from kvloom.spec.operations import BOOSTS


class FloatMesh:
    """``matrix_at`` gives the rows of the strip that starts at a burst.

    Attributes:
        products: Flits for the vector unit, in any order.
        results: For each column, the words of heads: slot, whether it is the last, and the word.
    """

    def __init__(
        self, p: AcceleratorParams, matrix_at: Callable[[int], Reals], pick: random.Random
    ) -> None:
        self.params, self.matrix_at, self.pick, self.homes = p, matrix_at, pick, home_table(p)
        self.products: list[Flit] = []
        self.results = [deque[tuple[int, bool, int]]() for _ in range(p.mesh.width)]
        self.activations: dict[int, list[float]] = {}
        self.cache = defaultdict[tuple[int, ...], list[float]](list)
        self.queries: dict[int, tuple[dict[str, int], list[float]]] = {}
        self.first_word = 0

    def take(self, tiles: set[int], tag: int, word: int) -> None:
        halves = to_words(word, words_for(self.params.payload_bits)).view(np.int16)
        numbers = to_floats(self.params.operand_format, halves).tolist()
        kind = unpack(MATRIX_TAG, tag)["kind"]
        if kind == MATRIX:
            _require(len(tiles) == self.params.mesh.nodes, "a tile is left out of a matrix product")
            self._take_matrix_flit(unpack(MATRIX_TAG, tag), word, halves.astype(float))
        elif kind == APPEND:
            self._append(tiles, unpack(self.params.tag_fields, tag), numbers)
        elif kind == QUERY:
            query = unpack(QUERY_TAG, tag)
            before = self.queries[query["context"]][1] if query["index"] else []
            self.queries[query["context"]] = query, before + numbers
        elif kind == DESCRIPTOR and unpack(DESCRIPTOR_TAG, tag)["second"]:
            task = unpack(TASK_WORDS[0], self.first_word) | unpack(TASK_WORDS[1], word)
            self._attend(tiles, task | unpack(SCALE_FIELDS, unpack(DESCRIPTOR_TAG, tag)["scale"]))
        self.first_word = word

    def _take_matrix_flit(self, tag: dict[str, int], word: int, digits: Reals) -> None:
        if tag["step"] == MatrixStep.ACTIVATIONS:
            values = np.ldexp(digits, tag["exponent"] - FP32.bias - (ACTIVATION_BITS - 2))
            before = [] if tag["first"] else self.activations[tag["seat"]]
            self.activations[tag["seat"]] = before + values.tolist()
        elif tag["step"] == MatrixStep.BEGIN:
            rows = self.matrix_at(unpack(PLACE_WORD, self.first_word)["burst"])
            for seat in range(tag["seat"] + 1):
                sums = (rows @ self.activations[seat][: rows.shape[1]]).astype(np.float32)
                for panel, each in enumerate(words_of(sums, self.params.payload_bits)):
                    named = pack(PRODUCT_TAG, kind=PRODUCT, seat=seat, panel=panel)
                    self.products.append(Flit(from_words(each), named, 1, 0, 1, 0))
            self.pick.shuffle(self.products)

    def _token(self, segment: int, chunk: int, index: int) -> int:
        p = self.params
        return segment * p.block_tokens + chunk * p.chunk_tokens + index // p.token_words

    def _append(self, tiles: set[int], tag: dict[str, int], numbers: list[float]) -> None:
        p, at = self.params, unpack(self.params.address_fields, tag["address"])
        _require(tiles == {self.homes[at["layer"], at["segment"]]}, "an append misses its home")
        token = self._token(at["segment"], at["chunk"], tag["index"])
        vector = self.cache[at["owner"], at["layer"], at["kv_head"], at["is_v"], token]
        vector[:] = vector[: len(vector) % p.padded_dim] + numbers

    def _attend(self, tiles: set[int], task: dict[str, int]) -> None:
        p, head = self.params, (task["owner"], task["layer"], task["kv_head"])
        first, last = (
            self._token(*(task[f"{end}_{name}"] for name in ("segment", "chunk", "index")))
            for end in ("first", "last")
        )
        homes = {*self.homes[task["layer"], task["first_segment"] : task["last_segment"] + 1]}
        _require(len(tiles) == 1 if p.moves_kv else tiles == homes, "a task misses its tiles")
        k, v = (
            np.array(
                [[self.cache[*head, is_v, token][: p.head_dim] for token in range(first, last + 1)]]
            )
            for is_v in (0, 1)
        )
        boost = (task["boost"] ^ len(BOOSTS) // 2) - len(BOOSTS) // 2
        gain = task["factor"] * 2.0**boost / p.score_factor
        for context in range(task["last_context"] + 1):
            query, q = self.queries[context]
            _require(query["parts"] == len(tiles), "a query misstates its parts")
            output = exact_attention(np.array([q[: p.head_dim]]) * gain, k, v)
            words = words_of(output.astype(np.float32), p.payload_bits)
            self.results[query["root"]] += (
                (query["slot"], n == len(words) - 1, from_words(word))
                for n, word in enumerate(words)
            )


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise BenchError(otherwise)
