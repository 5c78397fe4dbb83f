"""Write a design as Verilog.

Beside the modules go a file list, a manifest of the parameters, Verilator lint waivers,
a FuseSoC core and a table of the ports.

example: kvloom generate fabric --mesh 4x4 --model mistral-7b --prefix left
"""

import argparse

from kvloom.cli.hardware import add_design_arguments, chosen_design
from kvloom.cli.outcome import Outcome, facts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design_arguments(parser)
    parser.add_argument(
        "--prefix", default="", metavar="NAME", help="start each module's name with NAME_"
    )


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.generate import generate

    design, params = chosen_design(args)
    result = generate(design, params, out=args.out, prefix=args.prefix)
    view = facts(
        ("top module", result.top),
        ("modules", len(result.verilog)),
        ("file list", result.file_list),
        ("port table", result.port_table),
        ("FuseSoC core", result.core),
        ("manifest", result.manifest),
    )
    return Outcome(result, [view], params)
