import pytest

from kvloom.flows.cosim import cosim

SMALL = {"payload_bits": 64, "head_dim": 8, "block_tokens": 8, "contexts": 2}


@pytest.mark.parametrize(
    "params",
    [
        pytest.param({**SMALL, "head_dim": 20, "contexts": 1}, id="one way"),
        pytest.param({**SMALL, "head_dim": 10, "block_tokens": 1}, id="two ways"),
        pytest.param(
            {**SMALL, "payload_bits": 192, "contexts": 3, "number_format": "bf16"}, id="four ways"
        ),
    ],
)
def test_mac_matches_its_twin(params):
    result = cosim("mac", params, simulator="icarus", cycles=1200)
    assert result.match, result.first_divergence or result.failure
    assert result.counters["beat_stalls"] > 0


@pytest.mark.parametrize(
    "params",
    [
        {"payload_bits": 192, "head_dim": 20, "root_slots": 3},
        {"payload_bits": 256, "head_dim": 8, "root_slots": 1},
    ],
)
def test_reduce_matches_its_twin(params):
    result = cosim("reduce", params, simulator="icarus", cycles=1200)
    assert result.match, result.first_divergence or result.failure
    assert result.counters["parts"] > result.counters["results"] > 5


@pytest.mark.parametrize(("design", "module"), [("mac", "add_fp32"), ("reduce", "recip_fp32")])
def test_bench_finds_a_wrong_last_bit(plant_fault, design, module):
    result = plant_fault(design, SMALL, module=module, port="y", cycles=400)
    assert result.first_divergence.signal.endswith("_payload")


@pytest.mark.long
@pytest.mark.parametrize("design", ["mac", "reduce"])
@pytest.mark.parametrize(
    ("payload_bits", "head_dim"), [(512, 64), (512, 128), (64, 256), (448, 80)]
)
def test_full_sizes(design, payload_bits, head_dim):
    params = {"payload_bits": payload_bits, "head_dim": head_dim, "contexts": 8, "root_slots": 256}
    result = cosim(design, params, cycles=30_000)
    assert result.match, result.first_divergence or result.failure
