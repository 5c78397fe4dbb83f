"""Every built-in property fails when one net of the real block is stuck."""

import functools
from dataclasses import replace

import pytest

from kvloom.flows.designs import find_design
from kvloom.flows.generate import verilog_of
from kvloom.flows.prove.blocks import Subject, proofs_of
from kvloom.sim.proofs.engine import Limits, decide
from kvloom.sim.proofs.monitor import Monitor
from kvloom.sim.proofs.netlist import from_verilog

SIZES = {
    "router": {"depth": 2},
    "dedup": {"bloom_cycles": 4, "tags": 2, "tag_bits": 8, "bloom_bits": 8},
    "mesh": {"mesh": "3x2"},
    "takv": {"mesh": "3x2"},
    "sequencer": {"n_rc": 80, "n_rfc": 100, "n_refi": 400},  # HBM3's nRC hides behind nRAS + nRP.
}
FAULTS = [
    ("router", "credits", "east_arbiter.open_0", 0, 1),
    ("router", "credits", "west_in_credit", 1, 0),
    ("router", "injection", "stage", 1, 0),
    ("router", "delivery", "west_buffer.vn0_left", 0, 0),  # Loses a branch.
    ("router", "delivery", "west_buffer.vn0_first", 0, 0),  # Repeats a flit.
    ("router", "delivery", "north_buffer.vn1_end", 0, 1),  # Writes out of order.
    ("router", "delivery", "south_buffer.flits[1]", 0, 0),
    ("router", "xy-turns", "columns_east", 1, 1),
    ("router", "whole-packets", "east_arbiter.vn0_allowed", 0, 1),
    ("router", "fairness", "east_arbiter.vn0_after_last", 1, 0),
    ("router", "fairness", "west_arbiter.vn1_first", 0, 0),
    ("router", "fairness", "west_vn1_first", 0, 0),
    ("router", "assert-a-flit-arrived-without-a-credit", "inject_ready", 0, 1),
    ("router", "assert-a-flit-arrived-with-nowhere-to-go", "local_route", 1, 0),
    ("router", "assert-a-credit-came-back-with-no-flit-outstanding", "east_vn0_spent", 0, 0),
    ("router", "assert-a-packet-of-several-flits-needs-exactly-one-destination", "single", 0, 0),
    ("dedup", "first-arrival", "tag0", 3, 0),
    ("dedup", "first-arrival", "entry", 0, 0),
    ("dedup", "pass-through", "wanted", 2, 1),
    ("dedup", "bloom-filter", "bloom0_old", 1, 0),
    ("mesh", "masks", "rows_south", 1, 0),
    ("mesh", "reach", "rows_south", 1, 0),
    ("mesh", "reach", "west_rows_here", 0, 1),
    ("takv", "n-max", "place", 0, 0),
    ("takv", "swap", "home1b", 0, 0),
    ("sequencer", "nRCD", "read_wait", 4, 0),
    ("sequencer", "nRAS", "precharge_wait", 5, 0),
    ("sequencer", "nRC", "activate_wait", 6, 0),
    ("sequencer", "nRP", "activate_allowed", 0, 1),
    ("sequencer", "nRTP", "precharge_allowed", 0, 1),
    ("sequencer", "nRFC", "activate_wait", 5, 0),
    ("sequencer", "nCCDAB", "mac_wait", 0, 0),
    ("sequencer", "nCCDS", "move_allowed", 0, 1),
    ("sequencer", "nCCDL", "same_group_allowed", 0, 1),
    ("sequencer", "mode", "accumulate_allowed", 0, 1),
    ("sequencer", "unload", "sums1_allowed", 0, 1),
    ("sequencer", "maximum", "mvgb_allowed", 0, 1),
    ("sequencer", "exponential", "inputs0_allowed", 0, 1),
    ("sequencer", "input-port", "wrgb_allowed", 0, 1),
    ("sequencer", "bank-state", "row_open", 0, 0),
    ("sequencer", "nREFI", "refresh_due", 0, 0),
]


@functools.cache
def built(block):
    (proof,) = proofs_of(find_design("pim-channel" if block == "sequencer" else block))
    params = proof.design.params.of(proof.small, SIZES[block])
    if block in ("router", "mesh"):
        params = params.model_copy(update={"payload_bits": 2, "tag_bits": 2, "bloom": False})
    verilog = verilog_of(proof.design, params)
    module = proof.module or verilog.top
    netlist = from_verilog(verilog.modules, module)
    monitor = Monitor(netlist, assertions=proof.assertions)
    proof.monitor(monitor, params)
    return proof, params, Subject(verilog.modules, verilog.top, module, netlist), monitor


def stuck(netlist, net, bit, level):
    literal = netlist.net(net)[bit]
    node, value = literal & ~1, level ^ literal & 1
    if node in netlist.registers:
        return replace(netlist, registers={**netlist.registers, node: value})
    assert node in netlist.gates
    return replace(netlist, gates={**netlist.gates, node: (value, value)})


def verdict_with(block, name, *fault):
    proof, params, subject, monitor = built(block)
    faulty = stuck(subject.netlist, *fault)
    problem = monitor.join(faulty)
    if wanted := [each for each in problem.properties if each.name == name]:
        return decide(problem, wanted, Limits(depth=12, time_limit_s=10))[0]
    verdicts = proof.exhaustive(subject._replace(netlist=faulty), params)
    return next(each for each in verdicts if each.name == name)


# One test a block, so that one worker builds each.
@pytest.mark.parametrize(
    "block", [pytest.param(name, marks=[pytest.mark.long] * (name == "router")) for name in SIZES]
)
def test_each_property_fails_on_a_stuck_net(block):
    faults = [fault for fault in FAULTS if fault[0] == block]
    verdicts = {fault: verdict_with(*fault) for fault in faults}
    assert [fault for fault, each in verdicts.items() if each.status != "failed"] == []
    assert all(each.run or each.method == "exhaustion" for each in verdicts.values())

    proof, params, subject, monitor = built(block)
    properties = [*monitor.join(subject.netlist).properties, *proof.exhaustive(subject, params)]
    # No stuck net can add a turn that the router has no wire for; test_mesh.py breaks `acyclic`.
    assert {each.name for each in properties} - {"acyclic"} == {fault[1] for fault in faults}
