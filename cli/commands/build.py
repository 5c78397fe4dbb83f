"""Build a bitstream that tests itself, or a Vivado project.

ulx3s holds a small meshkv behind its AXI ports, and ulx3s-pim a PIM bank; each is simulated through
its pins first. u280 writes the Tcl for an Alveo U280 with HBM. None has run on a physical board.
The exit status is 1 if the self-test fails, the design does not fit, or it misses timing.

example: kvloom build ulx3s
example: kvloom build u280 --mesh 4x4 --model mistral-7b --set context=4k
"""

import argparse

from kvloom.cli.options import overrides
from kvloom.cli.outcome import Outcome, facts, footer
from kvloom.spec.build import BOARDS
from kvloom.spec.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("board", choices=tuple(BOARDS))
    parser.add_argument("--mesh", metavar="WxH", help="mesh size, such as 2x1")
    parser.add_argument("--model", help="take heads and head size from a preset or config.json")
    parser.add_argument(
        "--simulator",
        choices=("verilator", "icarus", "none"),
        default="verilator",
        help="what runs the self-test before the board is routed",
    )
    parser.add_argument("--no-route", action="store_true", help="stop after the simulation")


def run(args: argparse.Namespace) -> Outcome:
    from kvloom.flows.build import board_params, build

    board = BOARDS[args.board]
    if args.mesh and "mesh" not in board.params.model_fields:
        raise InputError(f"{args.board} has no mesh; leave out --mesh")
    params = board_params(args.board, overrides(args, board.params), model=args.model)
    simulator = None if args.simulator == "none" else args.simulator
    result = build(
        args.board,
        params,
        out=args.out,
        simulator=simulator,
        route=not args.no_route,
        seed=args.seed,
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
