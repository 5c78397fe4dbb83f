"""The twin against Transformers' own model in float32, layer by layer."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from kvloom.model.checkpoints.gguf_file import GgufCheckpoint
from kvloom.model.checkpoints.hugging_face import hugging_face_key
from kvloom.model.checkpoints.stored import StoredCheckpoint
from kvloom.spec import progress
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.decode import MAX_COMPARED_TOKENS
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.tools.extras import install_command

Numbers = NDArray[np.float32]
DRIFT = {"fp16": 0.02, "bf16": 0.1, "q8_0": 0.3, "fp8": 0.9}
"""By the format of q, K and V: the error beyond which a layer has drifted. Each is about twice the
worst on SmolLM2-135M."""


@dataclass(frozen=True)
class Comparison:
    """Over all positions of the prompt and the new text, with the same stored weights on both.

    Attributes:
        errors: For the embedding, each layer and the head: the length of its output's error over
            that of PyTorch's output, at the worst position.
        first_drift: The first of those beyond ``bound``.
        kl_divergence: The mean, in nats, from PyTorch's prediction to the twin's.
        perplexity: The twin's on the prompt; and PyTorch's, on the stored weights and the file's.
    """

    positions: int
    errors: dict[str, float]
    bound: float
    first_drift: str | None
    kl_divergence: float
    top_agreement: float
    perplexity: float | None
    torch_perplexity: float | None
    file_perplexity: float | None


class TorchModel:
    """Built from the config alone, so none of a repository's own code is run."""

    def __init__(self, checkpoint: StoredCheckpoint, positions: int) -> None:
        self.checkpoint, decoder = checkpoint, checkpoint.decoder
        if positions > MAX_COMPARED_TOKENS:
            raise InputError(f"--compare takes {MAX_COMPARED_TOKENS:,} tokens, not {positions:,}")
        size = 4 * sum(int(np.prod(shape)) for _, shape in decoder.tensors())
        if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise InputError(
                f"--compare holds {decoder.name} in float32, which takes {size / 2**30:.0f} GiB, "
                "more than this machine has"
            )
        try:
            self.torch: Any = importlib.import_module("torch")
            self.library: Any = importlib.import_module("transformers")
        except ImportError:
            raise ToolError(f"--compare needs PyTorch; run `{install_command('torch')}`") from None

    def compare(
        self,
        core: AcceleratorParams,
        prompt: Sequence[int],
        new: Sequence[int],
        states: Numbers,
        logits: Numbers,
    ) -> Comparison:
        """The twin's ``states`` are ``[position, layers done, hidden]``."""
        tokens, checkpoint = [*prompt, *new][: len(logits)], self.checkpoint
        with progress.task("running PyTorch"), self.torch.no_grad():
            model = self._build()
            parameters = dict(model.named_parameters())

            def run(weights: str | None) -> list[Numbers]:
                for name, shape in checkpoint.decoder.tensors():
                    rows = np.arange(shape[0])
                    stored = checkpoint.on_core(name, shape, weights) if weights else None
                    values = checkpoint.values(name, rows) if stored is None else stored
                    parameters[hugging_face_key(name)].copy_(self.torch.from_numpy(values))
                return self._outputs(model, tokens)

            theirs, original = run(core.weights), run(None)[-1]
        names = ["the embedding", *(f"layer {n}" for n in range(len(theirs) - 2)), "the head"]
        ours = [*states.swapaxes(0, 1), logits]
        errors = {name: _error(*pair) for name, *pair in zip(names, ours, theirs, strict=True)}
        bound = max(DRIFT[core.kv_format], DRIFT[core.number_format])
        own, true, unquantised = (log_softmax(x, axis=1) for x in (logits, theirs[-1], original))

        def perplexity(predictions: Numbers) -> float | None:
            chances = predictions[np.arange(len(prompt) - 1), list(prompt[1:])]
            return float(np.exp(-chances.mean(dtype=float))) if len(prompt) > 1 else None

        return Comparison(
            positions=len(tokens),
            errors=errors,
            bound=bound,
            first_drift=next((name for name, error in errors.items() if not error <= bound), None),
            kl_divergence=float((np.exp(true) * (true - own)).sum(dtype=float) / len(tokens)),
            top_agreement=float(np.mean(own.argmax(axis=1) == true.argmax(axis=1))),
            perplexity=perplexity(own),
            torch_perplexity=perplexity(true),
            file_perplexity=perplexity(unquantised),
        )

    def _build(self) -> Any:
        library, stated = self.library, dict(self.checkpoint.config)
        library.logging.set_verbosity_error()
        config = library.AutoConfig.for_model(**stated | {"tie_word_embeddings": False})
        model = library.AutoModelForCausalLM.from_config(config, dtype=self.torch.float32).eval()
        if isinstance(self.checkpoint, GgufCheckpoint):  # It may state these in a tensor.
            frequencies = self.torch.tensor(self.checkpoint.decoder.frequencies)
            model.model.rotary_emb.inv_freq.copy_(frequencies)
        return model

    def _outputs(self, model: Any, tokens: Sequence[int]) -> list[Numbers]:
        seen: list[Any] = []
        hooks = [
            part.register_forward_hook(lambda _part, _inputs, output: seen.append(output))
            for part in (model.model.embed_tokens, *model.model.layers, model.lm_head)
        ]
        model(self.torch.tensor([tokens]), use_cache=False)
        for hook in hooks:
            hook.remove()
        return [output[0].numpy() for output in seen]


def _error(ours: Numbers, theirs: Numbers) -> float:
    error, size = (np.linalg.norm(x.astype(float), axis=1) for x in (ours - theirs, theirs))
    return float((error / np.maximum(size, 1e-30)).max())
