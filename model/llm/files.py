"""Reading a model's shape from whichever file states it."""

from pathlib import Path

from kvloom.model.llm.config import shape_of
from kvloom.model.llm.gguf_header import is_gguf, read_header
from kvloom.model.llm.gguf_shape import shape_of_gguf
from kvloom.model.llm.params_json import as_config, is_params_json
from kvloom.model.llm.settings import Settings
from kvloom.model.llm.shape import ModelShape
from kvloom.spec.errors import InputError
from kvloom.spec.files.config import read_config
from kvloom.spec.files.text import read_json

# ModelOpt, AutoGPTQ and AutoAWQ state their quantisation in these, beside config.json.
SIDE_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")


def read_model(path: Path, name: str) -> ModelShape:
    """A ``config.json``, a ``params.json``, a GGUF file or a shape in TOML."""
    if is_gguf(path):
        return shape_of_gguf(read_header(path), name, str(path))
    if path.suffix.lower() == ".toml":
        values = read_config(path, "model shape")
        try:
            return ModelShape.of({"name": name}, values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    config = read_object(path, "model config")
    values = as_config(config) if is_params_json(config) else config.written
    return shape_of(values, name, str(path), _side_file(path))


def model_file(folder: Path) -> Path:
    """The file that states the model in a checkpoint's folder."""
    for name in ("config.json", "params.json"):
        if (folder / name).exists():
            return folder / name
    whole = [
        path
        for path in sorted(folder.glob("*.gguf"))
        if "mmproj" not in path.name and ("-of-0" not in path.name or "-00001-of-" in path.name)
    ]
    if len(whole) > 1:
        raise InputError(f"{folder} holds {len(whole)} GGUF models; give one, such as {whole[0]}")
    return whole[0] if whole else folder / "config.json"


def read_object(path: Path, what: str) -> Settings:
    values = read_json(path, what)
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a {what}: expected one JSON object")
    return Settings(values, str(path))


def _side_file(config: Path) -> Settings | None:
    """A collection of configs gives both files the same prefix, as in ``NAME_config.json``."""
    prefix = config.name.removesuffix("config.json")
    for name in SIDE_FILES if prefix != config.name else ():
        if (path := config.with_name(prefix + name)).exists():
            stored = read_object(path, "quantisation config")
            return stored.section("quantization") if stored.get("quantization") else stored
    return None
