from kvloom.flows.cosim import cosim
from kvloom.flows.generate import generate

FABRIC = {"mesh": "2x1", "payload_bits": 64}


def test_a_fabric_with_other_latencies_passes_on_transactions_alone(tmp_path):
    generate("fabric", FABRIC | {"depth": 2}, out=tmp_path)
    own = {"rtl": tmp_path, "simulator": "icarus", "cycles": 400}
    assert cosim("fabric", FABRIC | {"depth": 8}, **own).first_divergence
    result = cosim("fabric", FABRIC | {"depth": 8}, **own, check="transactions", out=tmp_path)
    assert result.match, result.failure
    assert result.counters["words_delivered"] > 20
    assert (result.golden_trace, result.rtl_trace.name) == (None, "rtl.vcd")


def test_a_wrong_word_fails_on_transactions(plant_fault):
    fault = {"port": "tile1_response_word", "bit": 9}
    result = plant_fault("fabric", FABRIC, **fault, cycles=400, check="transactions")
    assert "is not what its home holds" in result.failure
