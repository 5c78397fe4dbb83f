"""Placement, the home and the requester. Tags such as d3 name known hazards of the paper."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvloom.model.meshkv import fabric as twin
from kvloom.model.meshkv.placement import head_table, home_table
from kvloom.model.noc.mesh import is_empty
from kvloom.model.records import ints, split_rows
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import pack


@given(st.integers(1, 16), st.integers(1, 16), st.integers(1, 130), st.integers(1, 600))
def test_balanced_placement_never_passes_n_max(width, height, layers, segments):
    p = FabricParams(mesh=(width, height), layers=layers, context=64 * segments)
    assert np.bincount(home_table(p).ravel()).max() == math.ceil(layers * segments / p.mesh.nodes)


@pytest.mark.parametrize(
    ("mesh", "layers", "segments", "most"),
    [("8x8", 32, 512, 256), ("8x8", 28, 512, 256), ("8x8", 32, 9, 8), ("6x6", 32, 512, 516)],
)
def test_the_papers_placement_does(mesh, layers, segments, most):
    p = FabricParams(mesh=mesh, layers=layers, context=64 * segments, placement="paper")
    assert np.bincount(home_table(p).ravel()).max() == most


@pytest.mark.parametrize("mesh", ["4x4", "8x8", "16x4"])
def test_the_heads_of_a_kv_head_share_a_column(mesh):
    p = FabricParams(mesh=mesh)
    columns = head_table(p).reshape(8, 4) % p.mesh.width
    assert (columns == columns[:, :1]).all()


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"fetch_vn": 1}, "can deadlock unless a home has a job for every fetch"),
        ({"fifo_flits": 8}, "space is reserved before a fetch"),
        ({"heads": 12}, "multiple of kv_heads"),
        ({"placement": "best"}, "choose balanced"),
        ({"context": "8M"}, "raise block_tokens"),
    ],
)
def test_d2_and_other_impossible_parameters_are_refused(params, reason):
    with pytest.raises(InputError, match=reason):
        FabricParams(**params)


def run(requests, cycles=900, deaf=(), stalled_until=0, **params):
    """``requests`` are (cycle, tile, chunk, group), all homed at tile 0. Returns the fabric and
    the cycles in which each tile got words."""
    p = FabricParams(mesh="2x2", payload_bits=64, head_dim=8, placement="central", **params)
    fabric, waiting = twin.new_fabric(p), sorted(requests)
    driven = split_rows(twin.FabricInputs, ints(4, len(twin.FabricInputs.dtype) + 1))
    shown = split_rows(twin.FabricOutputs, ints(4, len(twin.FabricOutputs.dtype) + 1))
    given, out, got, owed = driven.records, shown.records, [[] for _ in range(4)], 0
    given["response_ready"] = [tile not in deaf for tile in range(4)]
    for now in range(cycles):
        offers = {request[1]: request for request in reversed(waiting) if request[0] <= now}
        given["request_valid"] = [tile in offers for tile in range(4)]
        for _, tile, chunk, group in offers.values():
            given[tile].request_address = pack(p.address_fields, chunk=chunk)
            given[tile].request_group = group
        given[0].memory_read_ready, given[0].memory_data_valid = now >= stalled_until, owed > 0
        twin.step_fabric(fabric, driven, shown)
        owed -= given[0].memory_data_valid & out[0].memory_data_ready
        owed += p.chunk_size * (given[0].memory_read_ready & out[0].memory_read_valid)
        waiting = [r for r in waiting if not (offers.get(r[1]) == r and out[r[1]].request_ready)]
        for tile in np.flatnonzero(out["response_valid"] & given["response_ready"]):
            got[tile].append(now)
    return fabric, got


def test_d2_fetches_on_the_data_network_finish_when_every_one_has_a_job():
    requests = [(0, tile, chunk, 1) for tile in range(4) for chunk in range(8)]
    _, got = run(requests, fetch_vn=1, fifo_flits=48, jobs=12, multicast=False)
    assert list(map(len, got)) == [8 * 16] * 4


def test_d3_a_reader_that_stops_blocks_neither_the_network_nor_its_sharers():
    requests = [(0, tile, chunk, 2) for tile in (1, 3) for chunk in range(8)]
    fabric, got = run(requests, deaf=[3], fifo_flits=48, group_timeout=40)
    assert (len(got[1]), is_empty(fabric.net)) == (8 * 16, True)


@pytest.mark.parametrize(
    ("later", "group", "params", "merged"),
    [
        (8, 1, {}, 1),
        (30, 1, {}, 0),
        (300, 2, {}, 1),
        (300, 2, {"group_timeout": 100}, 0),
        (8, 2, {"coalescing": "window"}, 1),
        (14, 2, {"coalescing": "window"}, 0),
        (0, 2, {"multicast": False}, 0),
    ],
)
def test_m2_which_fetches_merge(later, group, params, merged):
    fabric, got = run([(0, 1, 0, group), (later, 2, 0, group)], **params)
    assert (fabric.homes[0].jobs.joined, len(got[1]), len(got[2])) == (merged, 16, 16)


def test_m2_a_queued_job_still_takes_fetches():
    fabric, _ = run([(0, 1, 0, 1), (0, 1, 1, 1), (200, 2, 1, 1)], stalled_until=300)
    assert fabric.homes[0].jobs.joined == 1


def test_a_tile_that_is_behind_its_group_does_not_wait():
    _, got = run([(0, 1, 5, 2), (10, 2, 4, 2)], group_timeout=500)
    assert got[2][0] < 100 < 500 < got[1][0]


def test_one_arrival_serves_every_local_request_for_it():
    fabric, got = run([(0, 3, 0, 1), (1, 3, 0, 1), (2, 3, 0, 1)])
    assert (fabric.homes[0].jobs.fetches, len(got[3])) == (1, 3 * 16)
