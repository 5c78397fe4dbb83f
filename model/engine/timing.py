"""A token's time on the twin, with no weights, and the bytes that it has to read."""

from kvloom.model.engine.compiler import compile_decoder
from kvloom.model.engine.decoder import Decoder
from kvloom.model.engine.session import EngineSession, Seat
from kvloom.model.meshkv.cache import bytes_needed
from kvloom.spec import progress
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.elements import ELEMENTS


def step_bytes(decoder: Decoder, core: AcceleratorParams, length: int) -> float:
    """For the ``length``-th token of all streams: each weight, K and V once, and no padding."""
    layer = sum(rows * columns for rows, columns in decoder.matrices.values())
    weights = decoder.layers * layer + decoder.vocabulary * decoder.hidden
    cache = core.model_copy(update={"kv_heads": decoder.kv_heads, "head_dim": decoder.head_dim})
    stored = weights * ELEMENTS[core.weights].stored_bits / 8
    return stored + bytes_needed(cache, length, decoder.windows)


def step_cycles(decoder: Decoder, core: AcceleratorParams, *, head: bool = True) -> int:
    """Every stream's token at the end of the context, as many at a time as there are seats."""
    program, session = compile_decoder(decoder, core), EngineSession(core)
    session.load(program.code)
    seats = [Seat(stream, core.context - 1, 0) for stream in range(core.batch)]
    instructions = program.instructions if head else program.prompt_instructions
    runs = range(0, core.batch, core.seats)
    with progress.task("timing a token", len(runs) * program.weight_words) as advance:
        session.on_slice = lambda cycles: advance(cycles * core.memory_rate)
        for first in runs:
            session.run(session.start(seats[first : first + core.seats], instructions))
    return session.now
