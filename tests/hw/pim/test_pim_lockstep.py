import subprocess
import sys
from pathlib import Path

import pytest

from kvloom.flows.cosim import cosim
from kvloom.sim.benches.papi_scheduler import DecodeStep, ReplayBench
from kvloom.spec.errors import InputError
from kvloom.spec.pim.scheduler import SchedulerParams, Target

TINY = {"lanes": 2, "buffer_entries": 2, "row_columns": 4, "rows": 64}
ONE_BANK = TINY | {"groups": 1, "banks": 1}
HURRIED = {"power_constraint": False, "n_refi": 400, "n_rfc": 40}
SHORT_ROWS = dict.fromkeys(("n_rcd", "n_rp", "n_rtp", "n_ras", "n_rc", "n_ccds"), 1) | {"n_ccdl": 1}
long = pytest.mark.long


def matching(design, params=None, **options):
    result = cosim(design, params, **options)
    assert result.match, result.failure or result.first_divergence
    return result.counters


@pytest.mark.parametrize(
    "params", [{}, {"rlp_bits": 2, "tlp_bits": 1, "token_bits": 1, "alpha": 3}]
)
def test_scheduler(params):
    assert matching("papi-scheduler", params, simulator="icarus")["reschedules"] > 10


def test_scheduler_replays_a_run():
    steps = [DecodeStep(10, 4, 32, 2), DecodeStep(0, 4, 32, 0), DecodeStep(9, 2, 32, 17)]
    bench = ReplayBench(SchedulerParams(), 1, steps)
    matching("papi-scheduler", cycles=1, simulator="icarus", bench=lambda: bench)
    assert [d.target for d in bench.decisions] == [Target.GPU, Target.PIM, Target.GPU]
    with pytest.raises(InputError, match="decode step 0"):
        ReplayBench(SchedulerParams(rlp_bits=3), 1, steps)


@pytest.mark.parametrize(
    "params",
    [
        TINY | {"fpus_per_bank": 4},
        TINY | {"fpus_per_bank": 0.5, "lanes": 4, "accumulation": "fp32"},
    ],
)
def test_bank_on_icarus(params):
    counters = matching("pim-bank", params, simulator="icarus", cycles=900)
    assert min(counters[name] for name in ("words", "tree_macs", "accumulate_macs")) > 10


@long
@pytest.mark.parametrize("fpus_per_bank", [0.5, 1, 4])
@pytest.mark.parametrize("accumulation", ["fp16", "fp32"])
def test_full_width_bank(fpus_per_bank, accumulation):
    params = {"fpus_per_bank": fpus_per_bank, "accumulation": accumulation}
    assert matching("pim-bank", params, cycles=20_000)["words"] > 1000


def test_channel_on_icarus():
    counters = matching("pim-channel", ONE_BANK | HURRIED, simulator="icarus", cycles=1200)
    assert counters["attentions"] > 0


@pytest.mark.parametrize(
    "params",
    [
        TINY | {"pseudo_channels": 2, "groups": 3, "banks": 4, "fpus_per_bank": 0.5} | HURRIED,
        pytest.param(TINY | {"groups": 2, "banks": 3, "fpus_per_bank": 4} | HURRIED, marks=long),
        pytest.param(
            ONE_BANK | HURRIED | SHORT_ROWS | {"n_ccdab": 4, "accumulation": "fp32"}, marks=long
        ),
        pytest.param(
            TINY | HURRIED | SHORT_ROWS | {"n_ccdab": 4, "lanes": 4, "fpus_per_bank": 1.5},
            marks=long,
        ),
        pytest.param({"n_refi": 2000}, marks=long),
    ],
)
def test_channel(params):
    counters = matching("pim-channel", params, cycles=15_000)
    assert min(counters[name] for name in ("gemvs", "attentions", "refreshes")) >= 3


@pytest.mark.parametrize(
    ("design", "params", "fault"),
    [
        ("papi-scheduler", {}, {"port": "decision_target", "after": 50}),
        ("pim-bank", TINY, {"module": "add_fp16", "port": "y"}),
        (
            "pim-channel",
            ONE_BANK | HURRIED,
            {"module": "pim_sequencer", "port": "row_command", "bit": 2},
        ),
        ("pim-channel", ONE_BANK | HURRIED, {"module": "pim_softmax", "port": "normaliser"}),
    ],
)
def test_a_planted_fault_is_caught(plant_fault, design, params, fault):
    assert plant_fault(design, params, **fault).first_divergence is not None


@long
def test_gpt2_through_the_channel(tmp_path):
    example = Path(__file__).parents[3] / "examples/pim_gpt2.py"
    command = [sys.executable, example, "--cosim", "--out", tmp_path]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed.count("RTL and twin match") == 2
