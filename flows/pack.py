"""``kvloom pack``: a checkpoint as the memory image and the program that the C driver loads."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from kvloom.flows.decode.core import core_for, prompt_tokens
from kvloom.flows.decode.speaker import Speaker
from kvloom.flows.inputs.checkpoints import WholeModel, load_whole_model
from kvloom.model.engine.packed import Image, KnownGood, program_file
from kvloom.spec import progress
from kvloom.spec.decode import TEST_PROMPT, PackParams
from kvloom.spec.effect import no_effect
from kvloom.spec.errors import InputError
from kvloom.spec.files.config import CONFIG_FORMAT
from kvloom.spec.files.outputs import will_write, writes
from kvloom.spec.files.write import replacing, write_text
from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.results import UNLISTED

_FILES = ("model.image", "model.program", "core.toml")
_HEADING = "# From `kvloom pack`. Pass it with --config to generate, synth or cosim.\n"


@dataclass(frozen=True)
class PackResult:
    """``checksums`` are for the last of ``test_tokens``: the CRC-32 of its embedding, of its state
    after each layer, and of its logits."""

    image: Path
    program: Path
    config: Path
    weights: str
    image_bytes: int
    instructions: int
    test_tokens: tuple[int, ...]
    checksums: tuple[str, ...]
    params: MeshkvParams = field(metadata=UNLISTED)


@writes
def pack(params: PackParams, *, out: Path, seed: int = 1, force: bool = False) -> PackResult:
    """Pack the model, and run a test prompt on the twin for its known-good checksums."""
    will_write(*_FILES)
    no_effect("seed", because="nothing in a packed model is random")
    model = load_whole_model(params.model)
    decoder, vocabulary = model.decoder, model.vocabulary
    if model.checkpoint is None:
        raise InputError(
            f"{decoder.name} has no weights; give its Hugging Face id, its checkpoint's folder or "
            "a GGUF file"
        )
    core = core_for(params, model)
    prompt = _test_prompt(params, model, min(core.params.block_tokens, core.params.capacity))
    paths = [out / name for name in _FILES]
    with replacing(paths[0]) as scratch, scratch.open("w+b") as file:
        image = Image(file, model.checkpoint, core.hardware)
        session, program = image.session(core.params), image.program
        with progress.task("running the test prompt"):
            next(Speaker(session, program).speak(prompt))
        checks = [
            zlib.crc32(row.data) for row in (*session.states(program), session.logits(program))
        ]
        pieces = [
            vocabulary.piece(token) if vocabulary else b" %d" % token
            for token in range(decoder.vocabulary)
        ]
        data = program_file(program, image.seal(), KnownGood(prompt, checks), pieces)
    with replacing(paths[1]) as scratch:
        scratch.write_bytes(data)
    values = core.hardware.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    write_text(paths[2], _HEADING + tomli_w.dumps({"format_version": CONFIG_FORMAT, **values}))
    return PackResult(
        *paths,
        weights=core.params.weights,
        image_bytes=image.size,
        instructions=program.instructions,
        test_tokens=tuple(prompt),
        checksums=tuple(f"{check:08x}" for check in checks),
        params=core.params,
    )


def _test_prompt(params: PackParams, model: WholeModel, most: int) -> list[int]:
    """Within one block, one tile attends, so no bit depends on when the memory answers."""
    if not params.has_prompt:
        if model.vocabulary and not model.vocabulary.refusal:
            return prompt_tokens(model, TEST_PROMPT, None)[:most]
        return [token % model.decoder.vocabulary for token in (1, 2, 3)][:most]
    tokens = prompt_tokens(model, params.prompt, params.prompt_ids)
    if len(tokens) > most:
        raise InputError(f"the test prompt has {len(tokens):,} tokens; shorten it to {most}")
    return tokens
