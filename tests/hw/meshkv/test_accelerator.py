"""The accelerator and its parts against their twins, and each bench against a planted fault."""

import pytest

from kvloom.flows.cosim import cosim
from kvloom.flows.generate import generate
from kvloom.spec.errors import InputError

SMALL = {
    "mesh": "2x2",
    "payload_bits": 64,
    "head_dim": 10,
    "block_tokens": 4,
    "heads": 4,
    "kv_heads": 2,
    "layers": 2,
    "context": 30,
    "contexts": 2,
    "root_slots": 8,
    "chunk_flits": 6,
    "fifo_flits": 18,
    "jobs": 4,
    "tags": 4,
    "bloom_bits": 16,
    "memory_latency": 2,
    "group_timeout": 60,
}


@pytest.mark.parametrize(
    ("design", "more"),
    [
        ("meshkv", {"fabric": "cent", "mesh": "2x1"}),
        ("meshkv", {"fabric": "shared", "mesh": "1x2", "prefetch": False, "heads": 2}),
        ("meshkv", {"fabric": "takv", "mesh": "2x1", "number_format": "bf16", "memory_rate": 0.4}),
        ("meshkv", {"fabric": "meshkv", "batch": 2, "shared_prefix": 0.2, "kv_heads": 1}),
        ("meshkv", {"fabric": "near", "mesh": "2x1"}),
        ("meshkv", {"mesh": "1x2", "whole_blocks": True, "heads": 2}),
        ("meshkv", {"fabric": "meshkv", "mesh": "1x2", "kv_format": "q8_0", "chunk_flits": 8}),
        ("meshkv", {"fabric": "near", "mesh": "2x1", "kv_format": "fp8", "number_format": "bf16"}),
        ("tile", {"kv_format": "q8_0", "payload_bits": 512, "head_dim": 70, "lanes": 16}),
        ("tile", {}),
        ("pad", {}),
        ("pad", {"fabric": "near", "memory_bits": 128}),
        ("meshkv", {"fabric": "near", "mesh": "1x2", "memory_bits": 256, "lanes": 8}),
        ("tile", {"fabric": "near", "memory_bits": 512, "kv_format": "q8_0", "lanes": 16}),
        ("tile", {"payload_bits": 128, "memory_bits": 64, "coalescing": "window", "jobs": 1}),
    ],
)
def test_rtl_matches_its_twin(design, more):
    result = cosim(design, SMALL | more, cycles=300, simulator="icarus")
    assert result.match, (result.first_divergence, result.failure)
    assert result.counters["heads_checked"]


@pytest.mark.parametrize(
    ("design", "fault"),
    [
        ("meshkv", {"module": "pad", "port": "part_flit", "bit": 20}),
        ("tile", {"port": "memory_read_address"}),
        ("pad", {"port": "part_flit", "bit": 20}),
    ],
)
def test_a_planted_fault_is_caught(plant_fault, design, fault):
    assert plant_fault(design, SMALL, cycles=300, **fault).first_divergence


@pytest.mark.parametrize("port", ["write_word", "write_bytes", "stored"])
def test_a_fault_in_the_appender_is_caught(plant_fault, port):
    params = SMALL | {"kv_format": "q8_0", "mesh": "1x1", "heads": 2}
    assert plant_fault(
        "tile", params, cycles=300, module="tile_appender", port=port
    ).first_divergence


def test_near_is_built_without_what_moves_kv(tmp_path):
    def modules(fabric):
        files = generate("tile", SMALL | {"fabric": fabric}, out=tmp_path / fabric).verilog
        return {file.stem for file in files}

    moving = {"tile_home", "tile_jobs", "pad_requester", "router_dedup"}
    assert moving <= modules("standard")
    assert not moving & modules("near")


def test_only_near_can_use_a_memory_that_is_wider_than_its_links():
    with pytest.raises(InputError, match="cannot use memory_bits=128; widen payload_bits"):
        cosim("meshkv", SMALL | {"memory_bits": 128})


def test_a_placement_of_the_users_own_has_no_rtl():
    with pytest.raises(InputError, match="has no RTL"):
        cosim("meshkv", SMALL | {"placement": "mine.py:rows"})
