"""``kvloom decode``: a whole model on the twin, and some of its tokens through the RTL."""

import codecs
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kvloom.flows.cosim import CosimResult, cosim, traced
from kvloom.flows.decode.comparison import Comparison, TorchModel
from kvloom.flows.decode.core import Core, core_for, prompt_tokens
from kvloom.flows.decode.speaker import Speaker
from kvloom.flows.inputs.checkpoints import WholeModel, load_decoder, load_whole_model
from kvloom.model.engine.decoder import Decoder
from kvloom.model.engine.packed import Image
from kvloom.model.engine.session import Seat
from kvloom.model.engine.timing import step_bytes, step_cycles
from kvloom.sim.benches.engine import EngineBench
from kvloom.spec.decode import DecodeParams
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.options import LockstepOptions
from kvloom.spec.results import UNLISTED
from kvloom.spec.tools.cache import cache_dir

_DEFAULT = LockstepOptions()


@dataclass(frozen=True)
class DecodeResult:
    """Times are simulated, at the clock and the memory rate of ``params``.

    Attributes:
        tokens, text: What was generated; nothing, if a token was only timed.
        match: The RTL equalled the twin, bit for bit and cycle for cycle; None if it was not run.
        cycles_per_token: The mean for a new token: of all streams, if a token was only timed.
        memory_utilisation: The weights, K and V of a token, over what the memory could deliver.
        prompt_cycles: For all of the prompt but its last token.
    """

    tokens: tuple[int, ...]
    text: str
    match: bool | None
    cycles_per_token: int
    memory_utilisation: float
    tokens_per_s: float
    weights: str
    bytes_per_token: int
    memory_bytes_per_s: float
    clock_mhz: float
    board: str | None
    notes: tuple[str, ...]
    params: MeshkvParams = field(metadata=UNLISTED)
    prompt_tokens: tuple[int, ...] = ()
    prompt_cycles: int = 0
    comparison: Comparison | None = None
    cosim: CosimResult | None = None

    @property
    def ok(self) -> bool:
        return self.match is not False and not (self.comparison and self.comparison.first_drift)


@writes
def decode(
    params: DecodeParams,
    *,
    seed: int = 1,
    out: Path | None = None,
    simulator: str = _DEFAULT.simulator,
    trace: str = _DEFAULT.trace,
    on_text: Callable[[str], object] = lambda text: None,
    on_end: Callable[[], object] = lambda: None,
    force: bool = False,
) -> DecodeResult:
    """Generate the likeliest tokens. ``on_text`` gets the text as it comes; then ``on_end`` is
    called, before the comparison and the RTL."""
    no_effect("seed", because="the likeliest token is always picked")
    if params.rtl_tokens:
        will_write("rtl/*", *(f"{side}.vcd" for side in traced(trace)))
    else:
        no_effect("simulator", "trace", because="no token goes through the RTL")
    load = load_whole_model if params.has_prompt else lambda name: WholeModel(load_decoder(name))
    model = load(params.model)
    if model.checkpoint is None:
        return _time_only(params, model)

    decoder, prompt = model.decoder, prompt_tokens(model, params.prompt, params.prompt_ids)
    length = len(prompt) + params.tokens - 1
    core = core_for(params, model, length)
    torch = TorchModel(model.checkpoint, length) if params.compare else None
    try:
        with tempfile.TemporaryFile(dir=cache_dir()) as file:
            image = Image(file, model.checkpoint, core.hardware)
            speaker = Speaker(image.session(core.params), image.program, records=params.compare)
    except OSError as error:
        raise InputError(f"cannot pack {decoder.name} in {cache_dir()}: {error.strerror}") from None
    tokens, text = _generate(speaker, model, prompt, params, on_text)
    on_end()

    one = core.params.replace(batch=1)
    size = np.mean([step_bytes(decoder, one, len(prompt) + n) for n in range(len(speaker.cycles))])
    result = replace(
        _timed(core, decoder, float(np.mean(speaker.cycles)), float(size), 1, length),
        tokens=tuple(tokens),
        text=text,
        prompt_tokens=tuple(prompt),
        prompt_cycles=speaker.prompt_cycles,
    )
    if torch:
        numbers = np.array(speaker.states), np.array(speaker.logits)
        result = replace(result, comparison=torch.compare(core.params, prompt, tokens, *numbers))
    if params.rtl_tokens and tokens:
        options = {"simulator": simulator, "trace": trace, "out": out, "rtl": params.rtl}
        ran = _through_rtl(speaker, core, prompt, tokens[: params.rtl_tokens], options)
        result = replace(result, match=ran.match, cosim=ran)
    return result


def _time_only(params: DecodeParams, model: WholeModel) -> DecodeResult:
    decoder = model.decoder
    if params.rtl_tokens or params.compare:
        raise InputError(
            f"{decoder.name} has no weights, which --rtl-tokens and --compare need; give its "
            "Hugging Face id, its checkpoint's folder or a GGUF file"
        )
    why = f"{decoder.name} has no weights" if params.has_prompt else "there is no prompt"
    no_effect("prompt", "prompt_ids", "tokens", "stop", because=f"{why}, so a token is only timed")
    core = core_for(params, model)
    p = core.params
    size = step_bytes(decoder, p, p.context)
    return _timed(core, decoder, step_cycles(decoder, p), size, p.batch, p.context)


def _timed(
    core: Core, decoder: Decoder, cycles: float, size: float, streams: int, length: int
) -> DecodeResult:
    p, trained = core.params, decoder.trained_context
    beyond = f"{length:,} tokens is beyond {decoder.name}'s context of {trained:,}"
    return DecodeResult(
        tokens=(),
        text="",
        match=None,
        cycles_per_token=round(cycles),
        memory_utilisation=core.utilisation(size, cycles),
        tokens_per_s=streams * p.clock_mhz * 1e6 / cycles,
        weights=p.weights,
        bytes_per_token=round(size),
        memory_bytes_per_s=core.bytes_per_s,
        clock_mhz=p.clock_mhz,
        board=core.board and core.board.name,
        notes=(beyond,) * (0 < trained < length),
        params=p,
    )


def _generate(
    speaker: Speaker,
    model: WholeModel,
    prompt: Sequence[int],
    params: DecodeParams,
    on_text: Callable[[str], object],
) -> tuple[list[int], str]:
    """Without a tokenizer, the text is the tokens' numbers."""
    tokens, text, letters = [], "", codecs.getincrementaldecoder("utf-8")("replace")
    for token in speaker.speak(prompt):
        tokens.append(token)
        ends = len(tokens) == params.tokens or (params.stop and token in model.decoder.stop_tokens)
        piece = model.vocabulary.piece(token) if model.vocabulary else b" %d" % token
        text += (new := letters.decode(piece, final=ends))
        on_text(new)
        if ends:
            break
    return tokens, text


def _through_rtl(
    speaker: Speaker, core: Core, prompt: Sequence[int], tokens: list[int], options: dict[str, Any]
) -> CosimResult:
    """From reset, with the prompt in the cache. The core feeds each token back by itself."""
    session, seat = speaker.session.restarted(), Seat(0, len(prompt) - 1, prompt[-1])
    bench = EngineBench(
        core.hardware, 0, lambda _: session.generate(speaker.program, [seat], len(tokens)), session
    )
    cycles = sum(speaker.cycles[: len(tokens)])
    ran = cosim(
        "meshkv", core.hardware, cycles=cycles, mid_reset=False, locate=False, bench=lambda: bench,
        **options,
    )  # fmt: skip
    if ran.match and (picked := bench.result.ravel().tolist()) != tokens:
        failure = f"the tokens: the RTL picked {picked}, and the twin alone {tokens}"
        return replace(ran, match=False, failure=failure)
    return ran
