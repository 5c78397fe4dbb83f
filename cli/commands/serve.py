"""Serve a request trace: prefill by MOCAP on a wafer, then decode under PAPI.

Reports time to first token, time per output token, throughput, energy and the bottleneck. Writes a
row per request, and a timeline for ui.perfetto.dev.

examples:
  kvloom serve llama-3-70b --requests dolly-general-qa --arrival-rate 20
  kvloom serve mistral-123b --requests trace.jsonl --die attention=meshkv
"""

import argparse
from typing import TYPE_CHECKING

from rich.console import RenderableType

from kvloom.cli.decoding import add_decode_arguments, breakdown_table
from kvloom.cli.options import overrides
from kvloom.cli.outcome import Outcome, facts, footer, table
from kvloom.spec.serve import ServeParams

if TYPE_CHECKING:
    from kvloom.flows.serve import ServeResult

PARAMS = ServeParams


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_decode_arguments(parser, ServeParams, "prefill, gpu, fc or attention")
    parser.add_argument("--wafer", metavar="WxH", help="dies on the prefill wafer (default 4x4)")
    parser.add_argument("--policy", help="the prefill policy, as in `kvloom mocap` (default mocap)")


def run(args: argparse.Namespace) -> Outcome:
    params = ServeParams.of(overrides(args, ServeParams))

    from kvloom.flows.serve import serve

    result = serve(params, seed=args.seed, out=args.out)
    return Outcome(result, [*_tables(result), *footer(result.notes, result.files)], params)


def _tables(r: "ServeResult") -> list[RenderableType]:
    offered = f" of {r.offered_per_s:.4g} offered" if r.offered_per_s else ""
    summary = facts(
        ("requests", r.requests, f"completed, {r.refused:,} refused"),
        ("throughput", r.tokens_per_s, f"tokens/s ({r.requests_per_s:.4g} requests/s{offered})"),
        ("energy", r.energy_j, f"J ({r.energy_j / r.output_tokens:.4g} J an output token)"),
        ("bottleneck", r.bottleneck),
        ("overloaded", r.overloaded),
        ("timings", r.origins["energy_j"]),
    )
    figures = {"first token": r.ttft_s, "per output token": r.tpot_s, "whole request": r.latency_s}
    latencies = table(
        ("seconds", *r.ttft_s), ((name, *values.values()) for name, values in figures.items())
    )
    stages = table(
        ("stage", "mean wait (s)", "mean service (s)", "busy", "energy (J)"),
        (
            (name, stage.wait_s, stage.service_s, f"{stage.utilisation:.1%}", stage.energy_j)
            for name, stage in r.stages.items()
        ),
    )
    return [summary, "", latencies, "", stages, "", breakdown_table(r.breakdown), ""]
