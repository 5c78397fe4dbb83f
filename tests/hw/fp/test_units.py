import pytest

from kvloom.flows.designs import find_design
from kvloom.sim.harness.native import replay
from kvloom.spec.fp import FORMATS, LATENCIES

UNITS = [
    *((operation, name, None) for operation in LATENCIES for name in FORMATS),
    *((operation, name, "fp32") for operation in ("mul", "fma") for name in ("fp16", "bf16")),
    *(("convert", *pair) for pair in (("fp16", "bf16"), ("bf16", "fp16"), ("fp32", "bf16"))),
]


def settings(source, target):
    return {"format": source} | ({"result_format": target} if target else {})


@pytest.mark.parametrize(("operation", "source", "target"), UNITS)
def test_unit_matches_its_twin_and_oracle(operation, source, target):
    design = find_design(f"fp-{operation}")
    params = design.params.of(settings(source, target))
    counters = replay(design.component(params), design.bench(params, 1), 400)
    assert counters["results"] > 300
    assert counters["oracle"]


@pytest.mark.parametrize(("design", "port"), [("fp-add", "y"), ("fp-compare", "equal")])
def test_bench_finds_a_planted_fault(plant_fault, design, port):
    result = plant_fault(design, port=port, after=20, cycles=100)
    assert result.first_divergence.signal == port


@pytest.mark.long
@pytest.mark.parametrize(("operation", "source", "target"), UNITS)
def test_a_million_vectors_through_the_rtl(kvloom, operation, source, target):
    ran = kvloom("fp", operation, "--format", source, "--result-format", target or "auto", "--json")
    assert (ran.json["checked"], ran.json["mismatches"]) == (1 << 20, 0)


@pytest.mark.long
@pytest.mark.parametrize("operation", LATENCIES)
def test_widest_unit_closes_timing(kvloom, operation):
    flags = ("--set", "format=fp32", "--target", "ecp5", "--frequency", 50, "--json")
    assert kvloom("synth", f"fp-{operation}", *flags).json["fmax_mhz"] >= 50
