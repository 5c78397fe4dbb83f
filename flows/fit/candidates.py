"""The cores that ``fit`` considers."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from kvloom.boards.board import Board
from kvloom.spec.attention import MAX_CONTEXTS
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import JOB_CYCLES, MAX_LAYERS, MAX_READS
from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.params import Size
from kvloom.spec.weights import MAX_HEAD_GROUPS

_WIDTHS = (64, 128, 256, 512)
_SIDES = (1, 2, 4, 8, 16)
"""Powers of two, on which a block's home needs no division."""
_FABRICS = ("near", "standard")
"""The others are baselines, and ``standard`` is at least as fast as each."""


def candidates(base: Mapping[str, Any], board: Board) -> list[MeshkvParams]:
    """``base`` has the model's shape and all that must stay fixed."""
    found, refusal = [], None
    for outline in _outlines(base, board):
        try:
            plain = MeshkvParams.of(outline, {"contexts": MAX_CONTEXTS}, base)
        except InputError as error:
            refusal = refusal or error
            continue
        for array in _arrays(plain, base):
            with suppress(InputError):
                found.append(MeshkvParams.of(outline, _reads(plain), array, base, _groups(plain)))
    if not found:
        raise refusal or InputError("no core has all of these parameters; leave some out")
    return found


def _outlines(base: Mapping[str, Any], board: Board) -> Iterator[dict[str, Any]]:
    """More tiles than ports, or a tile's port wider than the board's, would read no faster."""
    sizes = (Size(*sides) for sides in itertools.product(_SIDES, repeat=2))
    options: dict[str, Any] = {
        "fabric": _FABRICS,
        "mesh": [s for s in sizes if s.nodes < 2 * board.memory_ports and max(s) <= 4 * min(s)],
        "payload_bits": _WIDTHS,
        "memory_bits": [n for n in _WIDTHS if n < 2 * board.memory_port_bits] or _WIDTHS[:1],
    }
    if base.get("payload_bits", _WIDTHS[0]) not in _WIDTHS:
        options["memory_bits"] = [base["payload_bits"]]
    if base.get("weights", "none") != "none":
        options["fabric"] = _FABRICS[:1]  # The links then carry activations and products alone.
        options["payload_bits"] = [n for n in _WIDTHS if base["head_dim"] * 16 % n == 0] or _WIDTHS
    options |= {name: [base[name]] for name in options if name in base}
    for values in itertools.product(*options.values()):
        yield dict(zip(options, values, strict=True))


def _arrays(p: MeshkvParams, base: Mapping[str, Any]) -> Iterator[dict[str, int]]:
    """Contexts for all, a half, and so on of the heads that share KV, and lanes likewise."""
    sharers = p.heads // p.model_kv_heads * (p.batch if p.shared_prefix else 1)
    for contexts in [base["contexts"]] if "contexts" in base else _parts_of(sharers, MAX_CONTEXTS):
        whole = [p.word_elements * units for units in _parts_of(contexts, contexts)]
        partial = [n for n in (p.word_elements // 2, p.word_elements // 4) if n and n % 2 == 0]
        for lanes in [base["lanes"]] if "lanes" in base else whole + partial:
            yield {"contexts": contexts, "lanes": lanes}


def _groups(p: MeshkvParams) -> dict[str, int]:
    """A short context leaves tiles with no block, unless other heads' blocks lie there."""
    if not p.has_weights or "head_groups" in p.model_fields_set:
        return {}
    most = min(MAX_HEAD_GROUPS, p.mesh.nodes // p.segments, MAX_LAYERS // p.layers)
    count = max(n for n in range(1, max(1, most) + 1) if p.kv_heads % n == 0)
    return {"head_groups": count, "layers": p.layers * count, "kv_heads": p.kv_heads // count}


def _parts_of(count: int, most: int) -> list[int]:
    rounds = -(-count // most)
    return sorted({-(-count // (rounds << halvings)) for halvings in range(most.bit_length())})


def _reads(p: MeshkvParams) -> dict[str, int]:
    """A home reads enough chunks at once to cover the memory's latency."""
    needed = min(MAX_READS, 1 + math.ceil((p.memory_latency + JOB_CYCLES) / p.chunk_size))
    return {"reads": needed} if p.moves_kv and needed > p.reads else {}
