"""The network and the fabric against their twins, and each bench against a planted fault."""

import pytest

from kvloom.flows.cosim import cosim
from kvloom.flows.diff import diff
from kvloom.spec.diff import DiffParams

NARROW = {"payload_bits": 64, "tags": 4, "bloom_bits": 16, "bloom_cycles": 20}
SMALL_MODEL = NARROW | {
    "head_dim": 12,
    "block_tokens": 4,
    "heads": 8,
    "kv_heads": 2,
    "context": 23,
    "chunk_flits": 6,
    "fifo_flits": 18,
    "memory_latency": 2,
    "group_timeout": 60,
}


@pytest.mark.parametrize(
    ("design", "params", "must_happen"),
    [
        ("dedup", {"mesh": "9x9"}, ["suppressed", "filtered"]),
        ("dedup", {"mesh": "1x1", "tags": 3, "bloom": False}, ["suppressed"]),
        ("router", NARROW | {"mesh": "9x9", "depth": 3}, ["dropped", "stalled_offers"]),
        ("mesh", NARROW | {"mesh": "1x1", "depth": 1, "tag_bits": 8}, ["duplicates_dropped"]),
        ("mesh", NARROW | {"mesh": "3x2", "dedup": False}, ["multicast", "stalled_offers"]),
        (
            "fabric",
            SMALL_MODEL | {"mesh": "2x3"},
            ["merged_fetches", "duplicates_discarded_by_tiles"],
        ),
        ("fabric", SMALL_MODEL | {"mesh": "1x1", "jobs": 1}, ["requests_served_locally"]),
        (
            "fabric",
            SMALL_MODEL
            | {"mesh": "2x1", "fetch_vn": 1, "coalescing": "window", "placement": "paper"},
            ["fetches"],
        ),
    ],
)
def test_rtl_matches_its_twin(design, params, must_happen):
    result = cosim(design, params, cycles=900, simulator="icarus")
    assert result.match, (result.first_divergence, result.failure)
    assert all(result.counters[name] for name in must_happen), result.counters


@pytest.mark.parametrize("placement", ["balanced", "paper", "round-robin", "central"])
def test_takv_matches_its_twin(placement):
    params = {"mesh": "5x3", "layers": 7, "ports": 4, "port_tile": 6, "placement": placement}
    result = cosim("takv", params, cycles=600, simulator="icarus")
    assert result.match, (result.first_divergence, result.failure)
    assert result.counters["lookups_of_swapped_blocks"]


@pytest.mark.parametrize(
    ("design", "params", "fault"),
    [
        ("dedup", {"mesh": "9x9"}, {"port": "fresh", "bit": 70}),
        ("takv", {}, {"port": "home"}),
        ("router", NARROW | {"mesh": "9x9", "depth": 3}, {"port": "west_in_credit", "bit": 1}),
        (
            "mesh",
            NARROW | {"mesh": "3x2", "dedup": False},
            {"module": "router", "port": "east_out_flit"},
        ),
        (
            "fabric",
            SMALL_MODEL | {"mesh": "2x3"},
            {"module": "router", "port": "south_out_flit", "bit": 63},
        ),
    ],
)
def test_a_planted_fault_is_caught_and_diff_names_the_same_cycle(
    plant_fault, design, params, fault
):
    result = plant_fault(design, params, after=100, cycles=900, **fault)
    found = diff(DiffParams(a=result.golden_trace, b=result.rtl_trace)).first_divergence
    assert found.cycle == result.first_divergence.cycle


@pytest.mark.long
@pytest.mark.parametrize("mesh", ["1x1", "2x1", "5x3", "8x8"])
def test_the_full_width_fabric_on_verilator(mesh):
    assert cosim("fabric", {"mesh": mesh}).match
