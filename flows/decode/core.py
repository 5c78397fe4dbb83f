"""The core that a whole model runs on, and the prompt that it is given."""

import math
from dataclasses import dataclass

from kvloom.boards.board import Board, load_board
from kvloom.flows.designs.resolve import resolve
from kvloom.flows.inputs.boards import shared_rate, size_text, with_board_defaults
from kvloom.flows.inputs.checkpoints import WholeModel
from kvloom.model.engine.compiler import compile_decoder
from kvloom.model.engine.decoder import Decoder
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.decode import USUAL_CONTEXT, PackParams
from kvloom.spec.errors import InputError
from kvloom.spec.idle import note_idle_hardware
from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.meshkv_axi import driven_bytes
from kvloom.spec.plugins import is_plugin

_LINK_BITS, _MEMORY_BITS, _LEAST_BITS = 128, 512, 64
"""Unless they are set, or the model's heads are too small for them."""


@dataclass(frozen=True)
class Core:
    """``params`` has the clock and the board's share of memory for each tile; ``hardware`` is what
    ``generate`` builds. ``bytes_per_s`` is the most that the memory can deliver."""

    params: MeshkvParams
    hardware: AcceleratorParams
    board: Board | None
    bytes_per_s: float

    def utilisation(self, size: float, cycles: float) -> float:
        return size / (self.bytes_per_s * cycles / self.params.clock_mhz / 1e6)


def core_for(params: PackParams, model: WholeModel, length: int = 0) -> Core:
    """One with room for ``length`` tokens."""
    decoder, checkpoint = model.decoder, model.checkpoint
    word = max(_LEAST_BITS, math.gcd(_MEMORY_BITS, 16 * decoder.head_dim))
    usual = {
        "weights": checkpoint.own_format if checkpoint else "fp16",
        "context": max(USUAL_CONTEXT, 1 << (length - 1).bit_length()),
        "payload_bits": min(_LINK_BITS, word),
        "memory_bits": word,
        **params.model_dump(include={"mesh", "fabric", "seats", "model"}),
    }
    built = resolve("meshkv", rtl=params.rtl)[1].model_dump() if params.rtl else {}
    if params.rtl and built["weights"] == "none":
        raise InputError(f"{params.rtl} holds no core with weights; see `kvloom fit --whole-model`")
    sizes = decoder.sizes(params.given.get("head_groups", 1))
    p = MeshkvParams.of(usual, sizes, built, params.given)
    note_idle_hardware(p)
    if is_plugin(p.placement):
        raise InputError("a placement of your own has no RTL, so it cannot run a whole model")
    if length > p.capacity:
        raise InputError(
            f"the prompt and the new tokens take {length:,} positions, and the core has "
            f"{p.capacity:,}; raise --context, or lower --tokens"
        )
    decoder.require_room(p)
    core = on_board(p, load_board(p.board_name) if p.board_name else None)
    if core.board and (problem := lack_of_room(decoder, core.hardware, core.board)):
        raise InputError(problem)
    return core


def on_board(p: MeshkvParams, board: Board | None) -> Core:
    p = with_board_defaults(p, board) if board else p
    given = p.model_dump(include=set(AcceleratorParams.model_fields), exclude_unset=True)
    hardware = AcceleratorParams.of(given)
    if board is None:
        return Core(p, hardware, None, p.mesh.nodes * p.memory_rate * p.port_bytes_per_s)
    p = p.replace(memory_rate=shared_rate(p, board))
    return Core(p, hardware, board, board.bytes_per_s(p.clock_mhz))


def lack_of_room(decoder: Decoder, p: AcceleratorParams, board: Board) -> str | None:
    model, cache = p.mesh.nodes * compile_decoder(decoder, p).share_bytes, driven_bytes(p)
    if model + cache <= board.memory_bytes:
        return None
    return (
        f"{decoder.name} takes {size_text(model)} in {p.weights} and its KV cache "
        f"{size_text(cache)}, more than the {size_text(board.memory_bytes)} of {board.name}; "
        "choose narrower --weights, or lower --context"
    )


def prompt_tokens(model: WholeModel, text: str | None, ids: tuple[int, ...] | None) -> list[int]:
    decoder = model.decoder
    if ids is None and model.vocabulary is None:
        raise InputError(
            f"{decoder.name} has no tokenizer.json, and no tokenizer that kvloom can read; add "
            "one, or give the prompt's tokens with --prompt-ids"
        )
    tokens = model.vocabulary.encode(text or "") if model.vocabulary and ids is None else ids
    if not tokens:
        raise InputError("the prompt has no tokens; give some text")
    for token in tokens:
        if not 0 <= token < decoder.vocabulary:
            raise InputError(
                f"the prompt has the token {token}, and {decoder.name} has tokens 0 to "
                f"{decoder.vocabulary - 1:,}"
            )
    return list(tokens)
