"""Finding a whole model from what a user typed: its sizes, and perhaps its weights and words."""

from pathlib import Path
from typing import NamedTuple

from kvloom.flows.inputs.models import hub_errors, locate_model
from kvloom.model.checkpoints.families import decoder_like, decoder_of
from kvloom.model.checkpoints.gguf_file import GgufCheckpoint, gguf_decoder
from kvloom.model.checkpoints.hugging_face import INDEX, WHOLE, HuggingFaceCheckpoint, weight_files
from kvloom.model.checkpoints.stored import StoredCheckpoint
from kvloom.model.checkpoints.vocabulary import Vocabulary, gguf_vocabulary, read_vocabulary
from kvloom.model.engine.decoder import Decoder
from kvloom.model.llm.files import read_model, read_object
from kvloom.model.llm.gguf_header import is_gguf, read_header
from kvloom.model.llm.params_json import is_params_json
from kvloom.model.llm.presets import preset
from kvloom.spec import progress
from kvloom.spec.errors import InputError

_TOKENIZER = "tokenizer.json"
_OTHER_WEIGHTS = ("*.safetensors", "*.bin", "*.pth", "*.pt")


class WholeModel(NamedTuple):
    decoder: Decoder
    checkpoint: StoredCheckpoint | None = None
    vocabulary: Vocabulary | None = None


def load_decoder(name: str) -> Decoder:
    """This needs no weights, and fetches none."""
    path, title, _ = locate_model(name)
    if path is None:
        return decoder_like(preset(title))
    if is_gguf(path):
        return gguf_decoder(read_header(path), path, title)[0]
    if path.suffix.lower() == ".toml" or is_params_json(
        config := read_object(path, "model config")
    ):
        return decoder_like(read_model(path, title))
    return decoder_of(config, title)


def load_whole_model(name: str) -> WholeModel:
    """A preset, or a config with no weights beside it, has only its ``decoder``."""
    if name.lower().endswith(".safetensors"):
        name = str(Path(name).absolute().with_name("config.json"))
    decoder, (path, title, is_remote) = load_decoder(name), locate_model(name)
    if path and is_gguf(path):
        header = read_header(path, whole=True)
        checkpoint = GgufCheckpoint(header, path, title)
        return WholeModel(checkpoint.decoder, checkpoint, gguf_vocabulary(header.metadata, path))
    if path is None or path.name not in ("config.json", "params.json"):
        return WholeModel(decoder)
    folder = _download(name) if is_remote else path.parent
    if not any((folder / each).exists() for each in (WHOLE, INDEX)):
        others = [file.name for pattern in _OTHER_WEIGHTS for file in folder.glob(pattern)]
        if others or is_remote:
            raise InputError(
                f"{name} has no {WHOLE}{f', only {min(others)}' if others else ''}; save the "
                "model with Transformers' save_pretrained, or convert it to GGUF"
            )
        return WholeModel(decoder)
    checkpoint = HuggingFaceCheckpoint(folder / "config.json", title)
    return WholeModel(checkpoint.decoder, checkpoint, read_vocabulary(folder / _TOKENIZER))


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download, utils

    def fetch(names: list[str]) -> Path:
        return Path(str(snapshot_download(repository, allow_patterns=names)))

    with progress.task(f"fetching {repository}"), hub_errors(repository):
        utils.disable_progress_bars()  # pyright: ignore[reportPrivateImportUsage]
        folder = fetch(["config.json", "generation_config.json", _TOKENIZER, INDEX])
        return fetch([file.name for file in weight_files(folder)])
