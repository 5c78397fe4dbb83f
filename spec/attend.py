"""The parameters of ``kvloom attend``."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import MODEL_SHAPE
from kvloom.spec.params import param

ERROR_BOUND = 1e-3
"""Of the largest output: how far from float64 attention a result is expected to be at most."""


class AttendParams(AcceleratorParams):
    """``layers``, ``heads``, ``kv_heads``, ``head_dim`` and ``context`` follow from the input."""

    DERIVED = AcceleratorParams.DERIVED | {*MODEL_SHAPE, "context"}

    model: str | None = param(None, "gpt2, a Hugging Face id, or a folder with the weights")
    prompt: str | None = param(None, "the text whose last token is attended for")
    tensors: Path | None = param(None, "an .npz file of q, k and v, in place of a model")
    layer: int | None = param(
        None, "the layer that the RTL runs; otherwise layer 0, and the next in each step", ge=0
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.tensors is None and (self.model is None or self.prompt is None):
            raise ValueError("give a model and --prompt TEXT, or --tensors FILE.npz")
        if self.tensors is not None and (self.model is not None or self.prompt is not None):
            raise ValueError(
                "--tensors takes the place of a model and a prompt; give one or the other"
            )
        if self.tensors is not None and (self.steps > 1 or self.layer):
            raise ValueError("a file of tensors is one layer of one step; drop --layer and --steps")
        if self.batch != 1 or self.shared_prefix:
            raise ValueError(
                "attend runs one stream; `kvloom meshkv` takes batch and shared_prefix"
            )
        return self
