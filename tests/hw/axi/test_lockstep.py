"""The AXI tops in lock-step with their twins, and what their benches make of planted faults."""

import pytest

from kvloom.flows.cosim import cosim
from kvloom.flows.designs.table import DESIGNS
from kvloom.flows.generate import generate

TILES = dict(DESIGNS["meshkv"].small) | {"mesh": "2x1", "heads": 6, "jobs": 4, "tags": 2}
NEAR = {"fabric": "near", "kv_format": "q8_0", "memory_bits": 128, "lanes": 16, "head_dim": 40}
PIM = {"lanes": 2, "groups": 1, "banks": 2, "rows": 4, "row_columns": 8, "max_context": 16}
SIZES = {
    "meshkv-axi": TILES,
    "fabric-axi": dict(DESIGNS["fabric"].small) | {"mesh": "2x1"},
    "pim-channel-axi": PIM,
}


@pytest.mark.parametrize("design", SIZES)
def test_no_output_is_ever_unknown(design):
    result = cosim(design, SIZES[design], cycles=500, simulator="icarus")
    assert result.match, (result.first_divergence, result.failure)


@pytest.mark.parametrize(
    "more",
    [
        {},
        pytest.param(NEAR, marks=pytest.mark.long),
        pytest.param(
            {"fabric": "meshkv", "mesh": "2x2", "payload_bits": 192}, marks=pytest.mark.long
        ),
        pytest.param({"fabric": "cent", "ports": 2, "mesh": "3x1"}, marks=pytest.mark.long),
        pytest.param({"whole_blocks": True, "head_map": "packed"}, marks=pytest.mark.long),
    ],
)
def test_meshkv_matches_through_every_mishap(more):
    result = cosim("meshkv-axi", TILES | more, cycles=60_000 if more else None)
    assert (result.first_divergence, result.failure, result.unreached) == (None, None, ())


@pytest.mark.parametrize(
    ("design", "module", "good", "bad"),
    [
        ("meshkv-axi", "memory", "<= memory_write_word", "<= memory_write_word ^ 64'h1"),
        ("fabric-axi", "memory", "= bus_arvalid & bus_arready", "= bus_arvalid"),
        ("pim-channel-axi", "adapters", "<= s_axi_fill_wdata", "<= ~s_axi_fill_wdata"),
    ],
)
def test_a_planted_fault_is_caught_and_located(tmp_path, design, module, good, bad):
    axi = generate(design, SIZES[design], out=tmp_path).axi
    source = axi.file_list.with_name(f"{axi.top}_{module}.v")
    assert good in source.read_text()
    source.write_text(source.read_text().replace(good, bad))
    result = cosim(design, rtl=tmp_path, simulator="icarus")
    found = result.first_inner_divergence
    assert found.file.resolve() == source
    assert bad in source.read_text().splitlines()[found.line - 1]
