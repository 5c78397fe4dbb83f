import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from kvloom.flows.dies import load_die
from kvloom.model.die.roofline import Roofline


@pytest.fixture(scope="module")
def bench():
    script = Path(__file__).parents[3] / "benchmarks/die_profiles.py"
    return SimpleNamespace(**runpy.run_path(str(script)))


@pytest.fixture
def folder(shared):
    return shared / "inputs/measured"


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("a100", "gemm"), ("h100", "gemm"), ("a100", "prefill"), ("a100", "decode")],
)
def test_the_constants_come_from_llama_2_7b_rows_alone(name, kernel, bench, folder):
    die = load_die(name)
    if kernel == "gemm":
        rows = bench.linear_rows(folder, name, "7b")
    else:
        rows = bench.attention_rows(folder, kernel, fitted=True)
    fitted = bench.fit(die, rows).model_dump(exclude={"origin"})
    assert fitted == pytest.approx(die.kernels[kernel].model_dump(exclude={"origin"}), rel=0.01)


def test_a100_predicts_llama_2_70b_and_a_plain_roofline_does_not(bench, folder):
    die, rows = load_die("a100"), bench.linear_rows(folder, "a100", "70b")
    said, measured = bench.times_s(die, die.gemm_kernel, rows)
    assert abs(said / measured - 1).mean() <= 0.08
    assert abs(bench.times_s(die, Roofline(), rows)[0] / measured - 1).mean() > 0.25


@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_a100_predicts_a_gpt3_layer(phase, bench, folder):
    die = load_die("a100")
    said, measured = bench.times_s(die, die.gemm_kernel, bench.gpt3_rows(folder, phase))
    assert said.sum() == pytest.approx(measured.sum(), rel=0.25)
    assert abs(said / measured - 1).mean() <= 0.25
