"""Build a bitstream that tests itself, or a Vivado project.

ulx3s holds a small meshkv behind its AXI ports, and ulx3s-pim a PIM bank; each is simulated through
its pins first. u280 writes the Tcl for an Alveo U280 with HBM, and kv260 that for a Kria KV260,
with its device-tree overlay. None has run on a physical board.
The exit status is 1 if the self-test fails, the design does not fit, or it misses timing.

example: kvloom build ulx3s
example: kvloom build u280 --mesh 4x4 --model mistral-7b --set context=4k
example: kvloom build kv260 --config build/fit/core.toml
"""

import argparse

from kvloom.cli.hardware import add_size_arguments, sizes
from kvloom.cli.options import add_parameters, chosen
from kvloom.cli.outcome import Outcome, facts, footer
from kvloom.spec.build import BOARDS
from kvloom.spec.options import BuildOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("board", choices=tuple(BOARDS))
    add_size_arguments(parser)
    add_parameters(parser, BuildOptions, "--simulator", "--no-route")


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.build import board_params, build
    from kvloom.flows.designs import find_design
    from kvloom.flows.designs.resolve import configured

    options = chosen(args, BuildOptions)
    board = BOARDS[args.board]
    own = {k: v for k, v in args.configured.items() if k in board.params.model_fields}
    hardware = configured(find_design(board.design), args.configured)
    values = {**hardware, **own, **sizes(args, args.board, board.params)}
    params = board_params(args.board, values, model=args.model)
    simulator = None if options.simulator == "none" else options.simulator
    result = build(
        args.board, params, out=args.out, simulator=simulator, route=options.route, seed=args.seed
    )
    rows: list = [("project", result.project), ("clock", result.clock_mhz, "MHz")]
    if test := result.self_test:
        rows.append(("simulated self-test", "passes" if test.passed else "FAILS"))
        rows += [("", line) for line in test.lines]
    if used := result.resources:
        rows += [("LUTs", used.luts), ("flip-flops", used.ffs)]
        rows += [("block RAMs", used.brams), ("DSPs", used.dsps)]
    if result.fmax_mhz:
        rows.append(("closes at", round(result.fmax_mhz, 1), "MHz"))
    view: list = [facts(*rows), *footer(result.notes)]
    if result.bitstream:
        view.append(f"load it: openFPGALoader -b ulx3s {result.bitstream}")
    if result.problem:
        view += [f"critical path: {' > '.join(result.critical_path)}"] * bool(result.critical_path)
        view.append(result.problem)
    return Outcome(result, view, params, ok=result.problem is None)
