"""Write a design as Verilog.

Beside the modules go a file list, a manifest of the parameters, Verilator lint waivers,
a FuseSoC core and a table of the ports. fabric, meshkv and pim-channel also get an AXI top in axi/,
with its register map, a C header, an instantiation template and Tcl for Vivado.

example: kvloom generate fabric --mesh 4x4 --model mistral-7b --prefix left
"""

import argparse

from kvloom.cli.hardware import add_design_arguments, chosen_design
from kvloom.cli.options import add_parameters, chosen
from kvloom.cli.outcome import Outcome, facts
from kvloom.spec.options import PrefixOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design_arguments(parser)
    add_parameters(parser, PrefixOptions, "--prefix NAME")
    parser.add_argument("--part", help="the FPGA that the Vivado script names, if not the U280's")


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.generate import generate

    design, params = chosen_design(args)
    prefix = chosen(args, PrefixOptions).prefix
    result = generate(design, params, out=args.out, prefix=prefix, part=args.part)
    rows = [
        ("top module", result.top),
        ("modules", len(result.verilog)),
        ("file list", result.file_list),
        ("port table", result.port_table),
        ("FuseSoC core", result.core),
        ("manifest", result.manifest),
    ]
    if axi := result.axi:
        rows += [("AXI top", axi.top), ("register map", axi.register_map), ("Vivado", axi.tcl)]
    rows += [("C driver", result.driver[0].parent)] if result.driver else []
    return Outcome(result, [facts(*rows)], params)
