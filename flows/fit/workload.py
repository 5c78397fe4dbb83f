"""What ``fit`` has to run, and whether the board's memory can hold its cache."""

from collections.abc import Mapping
from typing import Any

from kvloom.boards.board import Board
from kvloom.flows.decode.core import lack_of_room as lack_of_room_for
from kvloom.flows.inputs.boards import lack_of_room, size_text, with_board_defaults
from kvloom.flows.inputs.checkpoints import load_decoder
from kvloom.flows.inputs.shapes import fit_model
from kvloom.flows.inputs.support import model_for
from kvloom.spec.fabric import MODEL_SHAPE
from kvloom.spec.fit import FitParams
from kvloom.spec.meshkv import FROM_BOARD, MeshkvParams
from kvloom.spec.meshkv_axi import driven_bytes
from kvloom.spec.paging import paged_bytes
from kvloom.spec.weights import MAX_SEATS, WEIGHT_SHAPE

_WORKLOAD = {*MODEL_SHAPE, *FROM_BOARD, "model", "context", "batch", "window", "block_tokens"}
_ANY_CORE = {"fabric": "near", "mesh": "1x1", "payload_bits": 64}
_OF_WEIGHTS = ("weights", "head_groups", *WEIGHT_SHAPE)


def workload(params: FitParams, board: Board) -> tuple[dict[str, Any], int]:
    """What every core has in common, and the most tokens that a layer attends to.

    Unless it is given, the context is the default, halved until the memory holds it.
    """
    fixed = params.fixed | {"board": None}
    given = {name: value for name, value in fixed.items() if name in _WORKLOAD}
    p = with_board_defaults(MeshkvParams.of(_ANY_CORE, given), board)
    p, windows, _ = fit_model(p, p.model, p.window)
    base = fixed | p.model_dump(include={*MODEL_SHAPE, *FROM_BOARD, "context"})
    if params.whole_model:
        usual = {"weights": "fp16", "seats": min(p.batch, MAX_SEATS)}
        if fixed.keys() & {"layers", "kv_heads"}:
            usual["head_groups"] = 1  # Any other number would change them.
        base = (
            usual | base | load_decoder(p.model).sizes(params.fixed.get("head_groups", 1)) | fixed
        )
    if "context" not in fixed:
        longest = model_for("hardware", p.model).trained_context or p.context
        base["context"] = longest_context(base | {"context": min(p.context, longest)}, board) or 1
    context: int = base["context"] or 1
    return base, min(context, max(window or context for window in windows))


def memory_problem(p: MeshkvParams, board: Board) -> str | None:
    if p.has_weights:
        return lack_of_room_for(load_decoder(p.model), p, board)
    if problem := lack_of_room(p, board):
        return problem
    if (span := paged_bytes(p)) > board.memory_bytes:
        return (
            f"the KV cache spans {size_text(span)} of addresses, more than the "
            f"{size_text(board.memory_bytes)} of {board.name}; lower --context or --batch"
        )
    return None


def driver_notes(p: MeshkvParams, board: Board) -> list[str]:
    """Operations can come on a stream, so a core can do without room for the C driver's lists."""
    lacks = "the C driver keeps its lists in the same memory, so it cannot reach this --context"
    return [lacks] * (driven_bytes(p) > board.memory_bytes)


def longest_context(base: Mapping[str, Any], board: Board) -> int | None:
    """The context of ``base``, or else the largest power of two below it, that the memory holds."""
    given = {
        name: base[name]
        for name in (*_WORKLOAD, *_OF_WEIGHTS, "kv_format", "shared_prefix")
        if name in base
    }
    context = base["context"]
    while context:
        p = MeshkvParams.of(_ANY_CORE, given, {"context": context})
        if not (memory_problem(p, board) or driver_notes(p, board)):
            return context
        context = 1 << (context - 1).bit_length() >> 1
    return None
