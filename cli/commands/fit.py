"""Find the fastest accelerator that fits a board, for attention or a whole model.

It searches fabrics, meshes, widths and lanes; whatever you give stays fixed. It confirms its choice
by synthesis and on the golden model, and writes a config for generate, synth, cosim and meshkv.
The exit status is 1 if nothing fits.

examples:
  kvloom fit llama-2-7b --board kv260 --whole-model --weights q4_0 --context 512
  kvloom fit mistral-7b --board kv260 --context 4k --set kv_format=q8_0
  kvloom fit llama-2-7b --board u280 --mesh 8x8 --fabric meshkv --set payload_bits=512
"""

import argparse

from kvloom.cli.options import add_parameters, overrides
from kvloom.cli.outcome import Outcome, facts, footer, table
from kvloom.spec.fit import FitParams

PARAMS = FitParams


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_parameters(parser, PARAMS, "[model]", "--board", "--context T", "--batch B", "--mesh WxH")
    add_parameters(parser, PARAMS, "--fabric", "--max-share FRACTION", "--whole-model")
    add_parameters(parser, PARAMS, "--weights FORMAT")


def run(args: argparse.Namespace) -> Outcome:
    params = FitParams.of(overrides(args, FitParams))
    from kvloom.flows.fit import RESOURCE_NAMES, fit

    r = fit(params, seed=args.seed, out=args.out)
    used = (
        (label, getattr(r.resources, name), r.shares[name])
        for name, label in RESOURCE_NAMES.items()
    )
    view = [
        f"{params.model} at {r.context:,} tokens {'fits' if r.fits else 'DOES NOT FIT'} {r.board}; "
        f"{r.considered:,} cores were considered",
        facts(*r.core.items()),
        "",
        table(
            ("", "by Yosys" if r.synthesised else "estimated", "share"),
            ((label, amount, f"{share:.1%}") for label, amount, share in used if amount),
        ),
        "",
    ]
    if r.fits:
        timing = facts(
            ("step", r.cycles, f"cycles at an assumed {r.clock_mhz:g} MHz"),
            ("rate", r.tokens_per_s, f"tokens/s for {r.covers}"),
            ("memory utilisation", f"{r.memory_utilisation:.1%}"),
            ("limit", r.limit),
        )
        view += [timing, *footer(r.notes, [r.config] if r.config else [])]
    view += [r.problem] if r.problem else []
    return Outcome(r, view, params, ok=r.fits)
