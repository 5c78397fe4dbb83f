"""Pack a whole model into the memory image and the program that the C driver loads.

It also runs a test prompt on the twin, and stores each layer's checksum, so that the driver can
name the first layer that a board gets wrong. Give the core with --config or --rtl; or else generate
it from the core.toml that this writes.

examples:
  kvloom pack HuggingFaceTB/SmolLM2-135M --config build/fit/core.toml
  kvloom pack model.gguf --rtl build/generate
"""

import argparse

from kvloom.cli.options import add_parameters, overrides
from kvloom.cli.outcome import Outcome, facts, footer
from kvloom.spec.decode import PackParams

PARAMS = PackParams


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_parameters(parser, PARAMS, "[model]", "--weights FORMAT", "--kv-format FORMAT")
    add_parameters(parser, PARAMS, "--prompt TEXT", "--prompt-ids IDS", "--context T", "--mesh WxH")
    add_parameters(parser, PARAMS, "--board", "--rtl DIR")


def run(args: argparse.Namespace) -> Outcome:
    params = PackParams.of(overrides(args, PackParams))
    from kvloom.flows.pack import pack

    r = pack(params, seed=args.seed, out=args.out)
    summary = facts(
        ("image", r.image_bytes, f"bytes in {r.weights}, for {r.params.mesh} tiles"),
        ("program", r.instructions, "instructions for a token"),
        ("test prompt", " ".join(map(str, r.test_tokens))),
    )
    return Outcome(r, [summary, *footer(files=(r.image, r.program, r.config))], r.params)
