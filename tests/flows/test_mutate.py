import dataclasses

import pytest

from kvloom.flows.generate import bundle, verilog_of
from kvloom.flows.mutate import mutate
from kvloom.flows.vectors import record_vectors
from kvloom.sim.mutation import faults
from kvloom.sim.mutation.equivalence import Prover
from kvloom.sim.mutation.runner import Runner


def test_no_mutant_that_a_run_catches_is_proved_equivalent(toy, tmp_path):
    params = toy.params(width=12)
    verilog, bench = verilog_of(toy, params), toy.bench(params, 1)
    cycles = record_vectors(bench, 500, tmp_path)
    chosen = faults.choose(faults.flatten(bundle.sources(verilog), "toy", tmp_path), 40, 1)
    faults.inject(chosen, "toy", tmp_path)
    runner = Runner(tmp_path, "toy", (bench.inputs, bench.outputs), cycles)
    prover = Prover(tmp_path, bench.outputs)
    verdicts = {
        (runner.caught_at(fault.number) is not None, prover.is_equivalent(fault.number, 10))
        for fault in chosen
    }
    assert runner.caught_at(0) is None
    assert {(True, False), (False, True)} <= verdicts
    assert (True, True) not in verdicts


def test_a_weak_bench_scores_low(kvloom, toy, toy_name):
    strong = kvloom("mutate", toy_name, "--mutants", 30, "--min-score", 0.9, "--json")
    assert (strong.status, strong.json["mutants"]) == (0, 30)
    zeros = type("Zeros", (toy.bench,), {"payload": lambda _: 0})
    weak = mutate(dataclasses.replace(toy, bench=zeros), mutants=30)
    assert weak.killed < strong.json["killed"]
    assert len(weak.survivors) == 30 - weak.killed
    assert any("(old[" in s.fault and s.source.startswith("toy.v:") for s in weak.survivors)


@pytest.mark.parametrize("flags", [("--mutants", 0), ("--min-score", 95), ("--proof-seconds", -1)])
def test_bad_flags_are_refused(kvloom, toy_name, flags):
    ran = kvloom("mutate", toy_name, *flags)
    assert ran.status == 2
    assert flags[0] in ran.err


@pytest.mark.long
@pytest.mark.parametrize(
    ("design", "mutants", "seed", "least"),
    [
        ("router", 200, 11, 0.97),
        ("dedup", 200, 7, 0.97),
        ("fp-add", 200, 7, 0.97),
        ("pim-bank", 200, 7, 0.97),
        ("mac", 200, 11, 0.95),
        ("reduce", 200, 7, 0.95),
        ("tile", 100, 11, 0.95),
        ("matrix", 100, 7, 0.95),
        ("vector", 100, 7, 0.93),
    ],
)
def test_the_benches_catch_nearly_all(design, mutants, seed, least):
    result = mutate(design, mutants=mutants, seed=seed, proof_s=5)
    assert result.mutants == mutants
    assert result.score >= least, result.survivors
