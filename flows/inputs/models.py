"""Finding a model from what a user typed."""

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kvloom.model.llm.files import SIDE_FILES, model_file, read_model
from kvloom.model.llm.presets import PRESETS, preset
from kvloom.model.llm.shape import ModelShape
from kvloom.spec.errors import InputError
from kvloom.spec.files.text import quote

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/[\w][\w.-]{0,95}")
_FILE_SUFFIXES = (
    ".json",
    ".toml",
    ".gguf",
    ".csv",
    ".jsonl",
    ".gz",
    ".vcd",
    ".fst",
    ".txt",
    ".tsv",
)


def load_model(name: str | Path) -> ModelShape:
    """A preset, a model's file (JSON, GGUF or TOML), its folder, or a Hugging Face id.

    A preset's name wins over a file's, so write ``./gpt2`` for a folder of that name.
    """
    path, title, _ = locate_model(name)
    return preset(title) if path is None else read_model(path, title)


def locate_model(name: str | Path) -> tuple[Path | None, str, bool]:
    """The file that states it, unless it is a preset; its name; and whether it is on the hub."""
    if isinstance(name, str) and name.strip().lower() in PRESETS:
        return None, name.strip().lower(), False
    path = Path(os.path.expanduser(name))
    if name and os.path.isdir(path):
        path = model_file(path)
    elif isinstance(name, str) and not (name and os.path.exists(path)):
        if is_hub_id(name):
            return _download_config(name), name, True
        if not path.name.lower().endswith(_FILE_SUFFIXES):
            raise _unknown(name)
    unnamed = path.stem in ("config", "params")
    return path, path.absolute().parent.name if unnamed else path.stem, False


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not name.lower().endswith(_FILE_SUFFIXES)


def _unknown(name: str) -> InputError:
    close = difflib.get_close_matches(name.lower(), PRESETS, n=1)
    hint = f"did you mean {close[0]}? The" if close else "the"
    return InputError(
        f"{quote(name)} is not a model preset, a file or a Hugging Face id (owner/name); "
        f"{hint} presets are {', '.join(PRESETS)}"
    )


def _download_config(repository: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    with hub_errors(repository):
        config = Path(hf_hub_download(repository, "config.json"))
        for name in () if b"quantization" in config.read_bytes() else SIDE_FILES:
            with suppress(errors.EntryNotFoundError):
                hf_hub_download(repository, name)
        return config


@contextmanager
def hub_errors(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
        return
    except InputError:
        raise
    except errors.GatedRepoError:
        problem = "it is gated, so accept its licence there and run `hf auth login`"
    except errors.RepositoryNotFoundError:
        problem = "there is no such model, or it is private"
    except errors.LocalEntryNotFoundError:
        problem = "the hub did not serve it, and it is not in the local cache"
    except errors.EntryNotFoundError:
        problem = "it has no config.json"
    except Exception as error:  # The hub's HTTP library, and so its errors, vary by version.
        problem = f"the download failed ({type(error).__name__})"
    raise InputError(
        f"{repository} is not a file here, and cannot be read from Hugging Face: {problem}; "
        "or give the path of its config.json"
    )
