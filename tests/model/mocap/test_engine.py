"""What must hold in every run, checked from the event log alone."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from kvloom.model.die.profile import Die
from kvloom.model.llm.shape import ModelShape
from kvloom.model.mocap.planner import Planner
from kvloom.model.mocap.state import ACTIVATION, COMPUTE, MEMORY, MIGRATION, REMOTE_READ, SPILL
from kvloom.model.wafer.layout import Link, Wafer
from kvloom.spec.errors import InputError
from kvloom.spec.mocap import PAIRINGS, POLICIES, PrefillParams
from kvloom.spec.params import Size

DENSE = ModelShape(
    layers=9, hidden=8, heads=4, kv_heads=4, head_dim=16, mlp=64, gated=True, vocabulary=16
)
MODELS = [
    DENSE,
    DENSE.replace(kv_heads=2, windows=(40, 0)),
    DENSE.replace(experts=4, active_experts=2, expert_mlp=16, dense_layers=(0,)),
    DENSE.replace(latent_rank=64, rope_dim=8, value_dim=8),
]
SLOW = Die(name="slow", memory_bytes=150_000, peak_flops=1e6, memory_bandwidth=1e6)
FAST = Die(name="fast", memory_bytes=200_000, peak_flops=2e6, memory_bandwidth=3e6)


@st.composite
def planners(draw):
    size = Size(draw(st.integers(1, 4)), draw(st.integers(1, 2)))
    dies = draw(st.sampled_from([(SLOW,), (SLOW, FAST)]))
    link = Link(draw(st.sampled_from([1e4, 1e6])), 1e-3)
    wafer = Wafer(size, dies, link, draw(st.integers(1, 2)))
    sharing = [{"pairing": pairing} for pairing in PAIRINGS]
    sharing += [{"pool": 3}] * (wafer.grid.nodes > 2)
    params = PrefillParams(
        policy=draw(st.sampled_from([*POLICIES, "mbkr", "mocap", "mocap"])),
        chunks=draw(st.sampled_from([2, 3, 4, 8])),
        batch=draw(st.integers(0, 2)),
        anneal_steps=3,
        transfer_cost=draw(st.booleans()),
        **draw(st.sampled_from(sharing)),
    )
    return Planner(draw(st.sampled_from(MODELS)), wafer, params)


def assert_sound(prefill):
    run, stages = prefill.run, prefill.stages
    assert run.state.logged[0] == len(run.events)
    events = {kind: run.events[run.events["kind"] == kind] for kind in range(MEMORY + 1)}

    dies, memory = run.stage_dies, events[MEMORY]
    assert (memory["bytes"] <= dies["capacity"][memory["stage"]]).all(), "over capacity"
    for index, peak in enumerate(dies["peak"]):
        assert peak == memory["bytes"][memory["stage"] == index].max()
    assert dies["used"].tolist() == [stage.weight_bytes for stage in stages], "not all freed"
    assert not run.state.held.any()

    ran = {(e["stage"], e["job"], e["chunk"]): e for e in events[COMPUTE]}
    assert len(ran) == len(stages) * run.state.jobs["chunks"].sum()
    arrivals = np.maximum.reduceat(
        run.jobs.load.arrival_s, np.cumsum(run.jobs.sizes) - run.jobs.sizes
    )
    for (stage, job, chunk), this in ran.items():
        ready_s = ran[stage - 1, job, chunk]["end_s"] if stage else arrivals[job]
        assert this["start_s"] >= ready_s, "started before its inputs"
    for this in (*events[ACTIVATION], *events[REMOTE_READ]):
        assert ran[this["stage"], this["job"], this["chunk"]]["start_s"] >= this["end_s"]
    for index in range(len(stages)):
        in_order = [ran[key] for key in sorted(ran) if key[0] == index]
        assert all(a["end_s"] <= b["start_s"] for a, b in itertools.pairwise(in_order))

    # Each chunk reads back exactly what its job has spilled so far.
    spilled, read = Counter(), Counter()
    for this in events[SPILL]:
        spilled[this["source"], this["job"], this["chunk"]] += this["bytes"]
    for this in events[REMOTE_READ]:
        read[this["stage"], this["job"], this["chunk"]] += this["bytes"]
    for stage, job, chunk in ran:
        assert read[stage, job, chunk] == sum(spilled[stage, job, c] for c in range(chunk))

    model, wafer = prefill.pipeline.model, prefill.pipeline.wafer
    for stage in stages:
        weights = sum(
            m.rows * m.cols * m.active for i in stage.layers for m in model.stack[i].matrices
        )
        flops = 2 * weights * run.jobs.load.prompt.sum()
        assert prefill.span_s >= flops / wafer.die(stage.node).peak_flops, "beats the compute bound"


@settings(max_examples=150)
@given(planners(), st.lists(st.floats(0.5, 1.15), min_size=1, max_size=5), st.data())
def test_every_run_is_sound_or_refused(planner, shares, data):
    longest = planner.longest_prompt()
    prompt = [max(1, int(share * longest)) for share in shares] * data.draw(st.integers(1, 2))
    gaps = data.draw(st.lists(st.floats(0, 20), min_size=len(prompt), max_size=len(prompt)))
    if max(prompt) <= longest:
        assert_sound(prefill := planner.plan(sorted(prompt), np.cumsum(gaps)))
        event(f"spills: {prefill.run.state.moved[SPILL] > 0}")
        return
    try:
        assert_sound(planner.plan(prompt, np.cumsum(gaps)))
    except InputError as refusal:
        message = str(refusal)
    else:
        return
    assert f"up to {longest:,} tokens would fit" in message


def spilling(**changes):
    wafer = Wafer(Size(4, 2), (SLOW,), Link(1e5))
    params = PrefillParams.of({"policy": "mocap", "chunks": 8, "anneal_steps": 0}, changes)
    planner = Planner(DENSE.replace(layers=8), wafer, params)
    return planner, planner.plan([planner.longest_prompt()] * 4, [0] * 4)


@pytest.mark.parametrize("sharing", [{}, {"pool": 4}, {"pairing": "dynamic"}])
def test_the_longest_sequence_spills_soundly(sharing):
    _, prefill = spilling(**sharing)
    assert_sound(prefill)
    moved = prefill.run.state.moved
    assert moved[SPILL] > 0
    assert moved[REMOTE_READ] > 0
    assert (moved[MIGRATION] > 0) == ("pairing" in sharing)
    assert prefill.run.stall_s == 0


def test_serving_a_remote_read_delays_the_creditors_chunk():
    _, prefill = spilling()
    events = prefill.run.events
    read = events[events["kind"] == REMOTE_READ][0]
    own = events[(events["kind"] == COMPUTE) & (events["stage"] == read["source"])]
    chunk = own[(own["start_s"] <= read["start_s"]) & (read["start_s"] < own["end_s"])][0]
    alone_s = prefill.run.chunks.time_s[chunk["chunk"], prefill.stages[read["source"]].kind]
    assert chunk["end_s"] - chunk["start_s"] >= alone_s + read["bytes"] / SLOW.memory_bandwidth


def test_requests_that_would_block_each_other_run_one_at_a_time():
    planner, smooth = spilling(chunks=2, activation_buffers=0)
    prefill = planner.plan([int(1.4 * sum(smooth.chunks))] * 6, [0] * 6)
    assert_sound(prefill)
    assert any("to themselves" in note for note in prefill.notes)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("bytes", "over capacity"), ("start_s", "before its inputs"), ("used", "not all freed")],
)
def test_the_checks_catch_a_planted_fault(fault, words):
    _, prefill = spilling()
    events = prefill.run.events
    if fault == "bytes":
        events["bytes"][events["kind"] == MEMORY] += 1
    elif fault == "start_s":
        events["start_s"][(events["kind"] == COMPUTE) & (events["stage"] == 3)] -= 1
    else:
        prefill.run.state.resources.dies["used"][0] += 1
    with pytest.raises(AssertionError, match=words):
        assert_sound(prefill)
