"""Count a design's LUTs, flip-flops, RAMs and DSPs, and find its clock rate.

The clock rate needs --target ecp5; --target xc7 gives the longest delay in cells, and its path.
DESIGN may be an AXI top: fabric-axi, meshkv-axi or pim-channel-axi.
The exit status is 1 if it does not fit the device, or misses --frequency.
The netlist that it leaves can be checked with `kvloom cosim DESIGN --rtl build/synth/netlist`.

example: kvloom synth router --target xcup
example: kvloom synth mac --target xc7
example: kvloom synth meshkv-axi --mesh 2x2 --board kv260
example: kvloom synth fp-add --target ecp5 --frequency 80
"""

import argparse

from kvloom.cli.hardware import add_design_arguments, chosen_design
from kvloom.cli.options import add_parameters, chosen
from kvloom.cli.outcome import Outcome, footer, table
from kvloom.spec.meshkv import configured_board
from kvloom.spec.options import SynthOptions

_ROWS = {
    "luts": "LUTs",
    "lut_rams": "  of which memory",
    "ffs": "flip-flops",
    "brams": "block RAMs",
    "urams": "UltraRAMs",
    "dsps": "DSPs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design_arguments(parser)
    add_parameters(parser, SynthOptions, "--target", "--board", "--frequency MHZ", "--no-route")
    add_parameters(parser, SynthOptions, "--flatten", "--keep MODULE ...", "--no-block-ram")


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.synth import synth

    options = chosen(args, SynthOptions)
    design, params = chosen_design(args)
    result = synth(
        design,
        params,
        target=options.target,
        board=options.board or (None if options.target else configured_board(args.configured)),
        route=options.route,
        frequency_mhz=options.frequency,
        flatten=options.flatten,
        keep=options.keep,
        block_ram=options.block_ram,
        seed=args.seed,
        out=args.out,
    )
    rows = []
    for key, label in _ROWS.items():
        used, there = getattr(result, key), getattr(result.capacity, key)
        each = [getattr(module.resources, key) for module in result.modules]
        rows += [(label, used, f"{used / there:.1%}", *each)] if there else []
    if result.logic_delay_ns is not None:
        each = [module.logic_delay_ns for module in result.modules]
        rows.append(("logic delay, ns", result.logic_delay_ns, "", *each))
    modules = [f"each {module.name} (×{module.instances})" for module in result.modules]
    view: list = [table(("", result.design, f"of {result.device}", *modules), rows)]
    if result.fmax_mhz:
        view.append(f"clock: up to {result.fmax_mhz:.1f} MHz")
    if result.critical_path:
        view.append(f"critical path: {' > '.join(result.critical_path)}")
    if result.logic_delay_ns is not None:
        view.append(f"the slowest paths, cell by cell: {result.logs[-1]}")
    if result.netlist:
        view.append(f"netlist: {result.netlist}")
    else:
        view.append("no netlist to simulate, as block RAM has no model; --no-block-ram gives one")
    view += footer(result.notes)
    view += [result.problem] if result.problem else []
    return Outcome(result, view, params, ok=result.problem is None)
