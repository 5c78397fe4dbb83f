"""Run a design's RTL in lock-step with its golden model.

Every output is compared on every cycle, under seeded random stimulus and with resets at random
times. After a failure, it looks for the inner net or block at which that begins.
The exit status is 1 on a mismatch, a failed assertion, a failed end-to-end check or a hang.

example: kvloom cosim fabric --mesh 2x2 --cycles 5k
example: kvloom cosim router --rtl build/generate --simulator icarus --waves
"""

import argparse

from kvloom.cli import hardware
from kvloom.cli.options import add_parameters, chosen
from kvloom.cli.outcome import Outcome
from kvloom.spec.options import CosimOptions
from kvloom.spec.results import as_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    hardware.add_design_arguments(parser)
    add_parameters(parser, CosimOptions, "--simulator", "--trace", "--cycles N", "--rtl PATH")
    add_parameters(parser, CosimOptions, "--top MODULE", "--check", "--prefix NAME")
    add_parameters(parser, CosimOptions, "--waves", "--no-locate")


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.cosim import cosim

    options = chosen(args, CosimOptions)
    design, params = hardware.chosen_design(args, options.rtl)
    result = cosim(design, params, seed=args.seed, out=args.out, **dict(options))
    replay = hardware.replay_command(args)
    view = hardware.cosim_view(result, replay)
    return Outcome(as_data(result) | {"replay": replay}, view, params, ok=result.match)
