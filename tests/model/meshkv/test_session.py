"""The accelerator's twin computing attention, and keeping the same time however it is run."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from kvloom.model.attention.storage import store, stored_values
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv.exact import exact_attention
from kvloom.model.meshkv.report import read_activity, read_counts
from kvloom.model.meshkv.session import Session
from kvloom.model.meshkv.tasks import prefix_tokens
from kvloom.spec.accelerator import FABRICS, AcceleratorParams


def tensors(p):
    rng, prefix = np.random.default_rng(1), prefix_tokens(p)
    q = rng.standard_normal((p.batch, p.heads, p.head_dim))
    kv = rng.standard_normal((2, p.batch, p.kv_heads, p.context, p.head_dim))
    kv[:, :, :, :prefix] = kv[:, :1, :, :prefix]
    return [to_bits(p.operand_format, tensor) for tensor in (q, *kv)]


def step(session, window=None, layer=0):
    p, (q, k, v) = session.params, tensors(session.params)
    if session.payloads:
        session.preload(layer, k[:, :, :-1], v[:, :, :-1])
    session.run(session.append(layer, p.context - 1, k[:, :, -1], v[:, :, -1]))
    return session.run(session.attend(layer, p.context, window, q))


@given(
    fabric=st.sampled_from(list(FABRICS)),
    mesh=st.sampled_from(["1x1", "3x2", "4x4", "9x8"]),
    heads=st.sampled_from([(4, 4), (12, 2), (6, 1)]),
    head_dim=st.sampled_from([64, 80, 96, 128, 256]),
    payload_bits=st.sampled_from([64, 192, 512]),
    context=st.integers(1, 150),
    window=st.none() | st.integers(1, 150),
    batch=st.integers(1, 3),
    more=st.sampled_from(
        [
            {},
            {"shared_prefix": 0.7},
            {"number_format": "bf16"},
            {"kv_format": "fp8"},
            {"kv_format": "q8_0"},
            {"kv_format": "q8_0", "number_format": "bf16", "chunk_flits": 128},
            {"head_map": "packed"},
            {"prefetch": False},
            {"memory_bits": 64},
            {"memory_bits": 512, "fabric": "near"},
            {"memory_bits": 256, "fabric": "near", "kv_format": "q8_0"},
        ]
    ),
)
def test_every_fabric_computes_attention(heads, window, more, **params):
    needs_power_of_two = more.get("kv_format") == "q8_0" or "memory_bits" in more
    assume(not needs_power_of_two or params["payload_bits"] != 192)
    p = AcceleratorParams(
        layers=1,
        root_slots=36,
        block_tokens=16,
        heads=heads[0],
        kv_heads=heads[1],
        **params | more,
    )
    session = Session(p, payloads=True)
    output, first = step(session, window), max(0, p.context - (window or p.context))
    query, *cached = tensors(p)
    q = to_floats(p.operand_format, query).astype(float)
    k, v = (stored_values(p, store(p, p.operand_format, bits)) for bits in cached)
    exact = np.array(
        [exact_attention(q[i], k[i, :, first:], v[i, :, first:]) for i in range(p.batch)]
    )
    assert abs(output - exact).max() <= 1e-3 * abs(exact).max()
    assert (
        read_counts(session).multiplied.sum()
        == 2 * p.batch * p.heads * (p.context - first) * p.token_words
    )
    assert not read_activity(session).faults


@pytest.mark.parametrize("kv_format", ["fp16", "fp8", "q8_0"])
@pytest.mark.parametrize("fabric", FABRICS)
def test_neither_payloads_nor_sleeping_changes_the_timing(fabric, kv_format):
    shape = {"layers": 1, "context": 200, "heads": 8, "kv_heads": 2, "batch": 2}
    p = AcceleratorParams(fabric=fabric, kv_format=kv_format, memory_rate=0.7, **shape)
    sessions = [Session(p), Session(p, payloads=True), Session(p)]
    sessions[2].machine.schedule.never_sleep = True
    for session in sessions:
        step(session)
    for other in sessions[1:]:
        assert not any(
            np.any(difference) for difference in read_counts(other) - read_counts(sessions[0])
        )
        assert read_activity(other) == read_activity(sessions[0])


def test_a_swap_loses_nothing_and_lowers_the_peak_link_load():
    # The window leaves the old blocks unread, and the newest is in a corner.
    p = AcceleratorParams(
        layers=1, context=512, block_tokens=32, heads=16, kv_heads=16, head_dim=64
    )
    session, peaks, outputs = Session(p, payloads=True), [], []
    step(session, window=32)
    for swapping in (False, True):
        if swapping:
            assert session.run(session.swap(p.context, [32]))
        before = read_counts(session)
        outputs.append(session.run(session.attend(0, p.context, 32, tensors(p)[0])))
        peaks.append((read_counts(session) - before).links.max())
    assert peaks[1] < 0.8 * peaks[0]
    assert (outputs[0] == outputs[1]).all()
    assert (
        session.run(session.attend(0, p.context, None, tensors(p)[0]))
        == step(Session(p, payloads=True))
    ).all()
    assert not read_activity(session).faults


UNCOMPILED = """
from kvloom.model.meshkv.session import Session
from kvloom.spec.accelerator import AcceleratorParams
s = Session(AcceleratorParams(mesh="2x2", layers=1, context=9, block_tokens=4, heads=4, kv_heads=1,
                              head_dim=8, payload_bits=64, depth=2), payloads=True)
s.run(s.append(0, 8))
s.run(s.attend(0, 9))
print(s.now, s.machine.net.sent.sum())
"""


def test_a_long_task_that_moves_no_flit_is_no_hang():
    session = Session(AcceleratorParams(fabric="near", mesh="1x1", context="64k", layers=1))
    session.run(session.attend(0, 65536))
    assert session.now > 8 * 65536 * 8


def test_the_twin_stays_within_its_arrays(capsys):
    """Compiled code checks no bounds, so run it once as plain Python, which does."""
    exec(UNCOMPILED, {})
    plain = subprocess.run(
        [sys.executable, "-c", UNCOMPILED],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert plain.stdout == capsys.readouterr().out, plain.stderr
