"""The parameters of ``kvloom decode`` and ``kvloom pack``."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from kvloom.spec.accelerator import FabricName
from kvloom.spec.elements import WeightFormatName
from kvloom.spec.meshkv import MeshkvParams, unchecked_together
from kvloom.spec.options import BOARD_DOC
from kvloom.spec.params import Count, Grid, Size, param
from kvloom.spec.weights import MAX_SEATS

USUAL_CONTEXT = 512
MAX_COMPARED_TOKENS = 2048
TEST_PROMPT = "Once upon a time"


def _parse_ids(value: object) -> object:
    return re.findall(r"[^\s,;\[\]]+", value) if isinstance(value, str) else value


Ids = Annotated[tuple[int, ...], BeforeValidator(_parse_ids)]
_ATTENTION_RUNS = ("window", "steps", "swap_steps", "whole_blocks", "shared_prefix")
_ENERGIES = ("mac_pj", "memory_byte_pj", "hop_byte_pj", "idle_power_w")
_Core = unchecked_together(*_ATTENTION_RUNS, *_ENERGIES, "model", "board")


class PackParams(_Core):
    """A model, and the core that it is to run on. The core's maxima are the model's unless set."""

    DERIVED = MeshkvParams.DERIVED | {"context", "weights", "payload_bits"}

    model: str = param(..., "a Hugging Face id, a checkpoint's folder, or a GGUF file")
    prompt: str | None = param(None, "the text to go on from")
    prompt_ids: Ids | None = param(None, "the prompt as token numbers, such as 1,450,7483")
    weights: WeightFormatName = param("none", "the matrices' format; the file's own unless set")
    rtl: Path | None = param(None, "a folder from `kvloom generate`, whose core to use")
    board: str | None = param(None, f"whose clock and memory to use: {BOARD_DOC}")
    context: Count = param(
        USUAL_CONTEXT, f"the most tokens; {USUAL_CONTEXT}, or as many as are needed", ge=1
    )
    mesh: Grid = param(Size(2, 2), "width x height, up to 16x16", unit="tiles")
    fabric: FabricName = param("near", "sets placement, multicast and dedup")
    seats: int = param(4, "tokens that share one read of the weights", ge=1, le=MAX_SEATS)

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if self.prompt is not None and self.prompt_ids is not None:
            raise ValueError("--prompt-ids takes the place of --prompt; give one or the other")
        if self.weights == "none" and "weights" in self.model_fields_set:
            raise ValueError("weights=none is a core for attention alone; choose a format")
        return self

    @property
    def has_prompt(self) -> bool:
        return self.prompt is not None or self.prompt_ids is not None

    @property
    def given(self) -> dict[str, Any]:
        """The parameters of ``kvloom meshkv`` that were set."""
        return self.model_dump(include=set(MeshkvParams.model_fields), exclude_unset=True)


class DecodeParams(PackParams):
    """With no prompt, or with no weights, one token at the end of the context is timed."""

    model: str = param(..., "a Hugging Face id, a checkpoint, a GGUF file, a config or a preset")
    tokens: Count = param(32, "the most tokens to generate", ge=1, le=1 << 20)
    stop: bool = param(True, "stop at a token that ends the text")
    rtl_tokens: Count = param(0, "the first so many also go through the RTL, in lock-step", ge=0)
    compare: bool = param(False, "compare every layer with PyTorch, on the same stored weights")

    @model_validator(mode="after")
    def _check_work(self) -> Self:
        if self.rtl_tokens > self.tokens:
            raise ValueError(f"--rtl-tokens {self.rtl_tokens} is more than --tokens {self.tokens}")
        if (self.rtl_tokens or self.compare) and not self.has_prompt:
            raise ValueError("--rtl-tokens and --compare need a --prompt")
        return self
