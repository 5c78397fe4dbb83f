"""Generate text with a whole model on the accelerator's twin, and through its RTL.

It runs Llama, Mistral, Qwen2, Qwen3 and SmolLM2, from safetensors or GGUF. With no prompt, or given
only a config, it times one token with no weights. The exit status is 1 if the RTL leaves the twin,
or if a layer drifts from PyTorch.

examples:
  kvloom decode HuggingFaceTB/SmolLM2-135M --prompt "Once upon a time" --rtl-tokens 1
  kvloom decode model.gguf --prompt "Once upon a time" --compare
  kvloom decode llama-2-7b --weights q4_0 --board kv260
"""

import argparse
import re
from typing import TYPE_CHECKING

from rich.console import RenderableType

from kvloom.cli.hardware import cosim_view, replay_command
from kvloom.cli.options import add_parameters, chosen, overrides
from kvloom.cli.outcome import Outcome, facts, footer, table
from kvloom.spec.decode import DecodeParams
from kvloom.spec.options import LockstepOptions

if TYPE_CHECKING:
    from kvloom.flows.decode.comparison import Comparison

PARAMS = DecodeParams
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_parameters(parser, PARAMS, "[model]", "--prompt TEXT", "--prompt-ids IDS", "--tokens N")
    add_parameters(parser, PARAMS, "--no-stop", "--weights FORMAT", "--kv-format FORMAT")
    add_parameters(parser, PARAMS, "--rtl-tokens N", "--compare", "--context T", "--mesh WxH")
    add_parameters(parser, PARAMS, "--board", "--rtl DIR")
    add_parameters(parser, LockstepOptions, "--simulator", "--trace")


def run(args: argparse.Namespace) -> Outcome:
    params = DecodeParams.of(overrides(args, DecodeParams))
    from kvloom.flows.decode import decode

    unsaid = [params.prompt or ""]

    def show(text: str) -> None:
        """A model's text must not steer the terminal."""
        if not args.json:
            print(_CONTROLS.sub("\ufffd", "".join([*unsaid, text])), end="", flush=True)
            unsaid.clear()

    def end_text() -> None:
        if not unsaid:
            print("\n", flush=True)

    options = dict(chosen(args, LockstepOptions))
    r = decode(params, seed=args.seed, out=args.out, on_text=show, on_end=end_text, **options)
    p = r.params
    view: list[RenderableType] = [*cosim_view(r.cosim, replay_command(args)), ""] if r.cosim else []
    view += _comparison_view(r.comparison) if r.comparison else []
    work = f"{len(r.tokens):,} after a prompt of {len(r.prompt_tokens):,}"
    memory = f"of a nominal {r.memory_bytes_per_s / 1e9:.4g} GB/s{f' on {r.board}' * bool(r.board)}"
    timing = facts(
        ("tokens", work if r.prompt_tokens else f"number {p.context:,} is timed, with no weights"),
        ("core", f"{p.mesh} tiles, {p.weights} weights, {p.kv_format} KV"),
        ("a token", r.cycles_per_token, f"cycles at an assumed {p.clock_mhz:g} MHz"),
        ("rate", r.tokens_per_s, "tokens/s, simulated"),
        ("memory utilisation", f"{r.memory_utilisation:.1%}", memory),
    )
    return Outcome(r, [*view, timing, *footer(r.notes)], p, ok=r.ok)


def _comparison_view(c: "Comparison") -> list[RenderableType]:
    verdict = f"no layer is further than {c.bound:g} from PyTorch, in {c.positions:,} positions"
    if c.first_drift:
        verdict = f"DRIFT: {c.first_drift} is the first to be further than {c.bound:g} from PyTorch"
    errors = ((name, f"{error:.1e}") for name, error in c.errors.items())
    figures = facts(
        ("mean KL divergence", f"{c.kl_divergence:.2e}"),
        ("same top token", f"{c.top_agreement:.1%}"),
        ("perplexity of the prompt", c.perplexity),
        ("  in PyTorch", c.torch_perplexity),
        ("  in PyTorch, on the file's weights", c.file_perplexity),
    )
    return [table(("output of", "worst relative error"), errors), "", verdict, figures, ""]
