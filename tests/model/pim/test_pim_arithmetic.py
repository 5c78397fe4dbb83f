import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvloom.model.pim.accuracy import expected
from kvloom.model.pim.area import channel_of
from kvloom.model.pim.layout import AttentionTensors, GemvTensors, compute, lay_out
from kvloom.model.pim.run import run_program
from kvloom.sim.benches.pim_channel import ChannelBench
from kvloom.sim.harness.record import Recording
from kvloom.spec.errors import InputError
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.stack import StackParams

channels = st.builds(
    lambda arrangement, **more: ChannelParams(**arrangement, **more, rows=2048, row_columns=4),
    st.sampled_from(
        [{"fpus_per_bank": n, "banks": m} for n, m in ((1, 1), (1, 3), (4, 2), (0.5, 4), (1.5, 2))]
    ),
    lanes=st.sampled_from([2, 4]),
    buffer_entries=st.sampled_from([2, 4]),
    pseudo_channels=st.integers(1, 2),
    groups=st.integers(1, 3),
    accumulation=st.sampled_from(["fp16", "fp32"]),
)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float16)


def head(heads, queries, context, dim, value_dim):
    v = normal(heads, value_dim, context).swapaxes(1, 2)
    return AttentionTensors(normal(heads, queries, dim), normal(heads, context, dim), v)


@given(channels, st.integers(1, 40), st.integers(1, 40), st.integers(1, 20))
def test_gemv_of_small_integers_is_exact(params, rows, cols, tokens):
    w, x = normal(rows, cols).round(), normal(cols, tokens).T.round()
    assert np.array_equal(compute(params, GemvTensors(w, x)), x.astype(float) @ w.astype(float).T)


@given(channels, *(st.integers(1, most) for most in (3, 2, 40, 20, 12)))
def test_attention_is_within_its_bound(params, heads, queries, context, dim, value_dim):
    tensors = head(heads, queries, context, dim, value_dim)
    exact, bound = expected(params, tensors)
    assert (np.abs(compute(params, tensors) - exact) <= bound).all()
    assert bound.max() < (0.02 if params.accumulation == "fp32" else 0.5)


@pytest.mark.parametrize("device", ["attacc", "attn-pim", "fc-pim"])
def test_a_full_size_channel_computes(device):
    params = channel_of(StackParams(device=device)).replace(rows=16)
    for tensors in (GemvTensors(normal(300, 150), normal(5, 150)), head(1, 1, 300, 80, 72)):
        exact, _ = expected(params, tensors)
        errors = [
            np.abs(compute(params.replace(accumulation=name), tensors) - exact).max()
            for name in ("fp16", "fp32")
        ]
        assert errors[1] < errors[0] < 0.01 * np.abs(exact).max()


def test_scores_far_beyond_the_exponentials_range_are_safe():
    q, k = np.full((1, 1, 4), 64.0), np.array([[[60.0] * 4, [-60.0] * 4, [60.0] * 4]])
    v = np.array([[[1.0], [1000.0], [2.0]]])
    assert compute(ChannelParams(), AttentionTensors(q, k, v)).tolist() == [[[1.5]]]


def test_the_stack_models_cycles_are_those_of_lock_step():
    params = ChannelParams(lanes=4, rows=64, n_refi=1 << 20, power_constraint=False)
    kernels = [GemvTensors(normal(30, 7), normal(17, 7)), head(3, 1, 50, 9, 9)]
    for tensors in kernels:
        bench = ChannelBench(params, 1, [tensors])
        recording = Recording(bench, 1)
        assert list(recording)
        assert recording.failure is None
        timed = run_program(params, lay_out(params, tensors).program)
        assert bench.outcomes[0].cycles == timed.cycles


def test_kernels_too_large_for_the_channel_are_refused():
    with pytest.raises(InputError, match="needs 64 rows"):
        lay_out(ChannelParams(), GemvTensors(normal(512, 256), normal(1, 256)))
    with pytest.raises(InputError, match="raise max_context"):
        lay_out(ChannelParams(max_context=32), head(1, 1, 33, 4, 4))
