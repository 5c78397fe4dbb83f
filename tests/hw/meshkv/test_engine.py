"""The blocks of a core with weights in lock-step, and what their benches make of planted faults."""

import pytest

from kvloom.flows.cosim import cosim
from kvloom.flows.designs.table import DESIGNS

SMALL = dict(DESIGNS["matrix"].small)
NARROW = SMALL | {"mesh": "2x1", "payload_bits": 64, "seats": 2, "weights": "q4_0"}
long = pytest.mark.long


@pytest.mark.parametrize(
    "more",
    [
        {"weights": "fp16", "payload_bits": 512, "memory_bits": 128, "head_dim": 32},
        {"weights": "bf16", "payload_bits": 64, "seats": 1},
        {"weights": "q4_0", "payload_bits": 64, "memory_bits": 256, "hidden": 300},
    ],
)
def test_matrix_lanes_match_in_every_format(more):
    result = cosim("matrix", SMALL | more, cycles=2000, simulator="icarus")
    assert (result.first_divergence, result.failure) == (None, None)
    assert result.counters["products"] > 10


@long
@pytest.mark.parametrize(
    ("design", "more", "cycles"),
    [
        (
            "vector",
            {"weights": "bf16", "number_format": "bf16", "payload_bits": 512, "head_dim": 64},
            20_000,
        ),
        ("meshkv", {"weights": "fp16", "kv_format": "q8_0", "fabric": "standard"}, 30_000),
        ("meshkv", {"weights": "q8_0", "memory_bits": 256, "head_groups": 2}, 30_000),
        ("meshkv-axi", NARROW, 60_000),
    ],
)
def test_whole_models_match_under_stalls_and_resets(design, more, cycles):
    result = cosim(design, SMALL | more, cycles=cycles)
    assert (result.first_divergence, result.failure) == (None, None)
    assert result.counters["tokens_checked"]


@pytest.mark.parametrize(
    ("design", "fault"),
    [
        ("matrix", {"module": "matrix_streamer", "port": "read_burst", "after": 200}),
        ("matrix", {"module": "matrix_lanes", "port": "sums_word", "after": 200}),
        ("vector", {"module": "vector_lane", "port": "y", "bit": 12, "after": 100}),
        pytest.param(
            "meshkv-axi",
            {"module": "axi/meshkv_axi_weights", "port": "bus_araddr", "bit": 9},
            marks=long,
        ),
        pytest.param(
            "meshkv-axi",
            {"module": "axi/meshkv_axi_adapters_model_port", "port": "strays"},
            marks=long,
        ),
    ],
)
def test_a_planted_fault_is_caught(plant_fault, design, fault):
    assert plant_fault(design, NARROW, cycles=3000, **fault).first_divergence
