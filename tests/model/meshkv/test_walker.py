"""The walker's odometer and packed addresses against the same walk written as plain loops."""

from hypothesis import given
from hypothesis import strategies as st

from kvloom.model.meshkv import walker
from kvloom.model.meshkv.commands import descriptor_flits
from kvloom.model.meshkv.setup import chunk_tag, kind_in, new_setup, word_named
from kvloom.model.meshkv.takv import new_takv
from kvloom.model.meshkv.tasks import Span, Task, chunk_addresses
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import KV_DATA
from kvloom.spec.fields import pack

PARAMS = st.builds(
    AcceleratorParams,
    layers=st.just(3),
    batch=st.just(2),
    context=st.integers(1, 200),
    block_tokens=st.sampled_from([4, 16, 64]),
    head_dim=st.sampled_from([64, 80, 128]),
    heads=st.just(6),
    kv_heads=st.sampled_from([1, 3]),
)


@given(PARAMS, st.data())
def test_the_walker_asks_for_a_tasks_chunks_in_order(p, data):
    first = data.draw(st.integers(0, p.context - 1))
    span = Span(1, p.kv_heads - 1, first, data.draw(st.integers(first + 1, p.context)))
    start = data.draw(st.sampled_from(span.segments(p)))
    setup, task, state = new_setup(p), walker.Descriptor(), walker.Walker()
    flits = descriptor_flits(p, span, layer=2, start=start)
    for is_second, (_, word) in zip((False, True), flits, strict=True):
        walker.describe(task, is_second, word)

    walker.begin(state, task)
    takv, asked = new_takv(p, 0), []
    while walker.is_walking(state):
        asked += [state.request.address] if state.request.valid else []
        walker.step_walker(state, task, setup, takv, 0, True)
    assert asked == list(chunk_addresses(p, 2, Task(0, span, ((0, 0),), start)))


@given(PARAMS, st.data())
def test_a_tag_holds_the_fields_that_the_contract_lists(p, data):
    widths, setup = dict(p.tag_fields), new_setup(p)
    address, index, job = (
        data.draw(st.integers(0, 2 ** widths[name] - 1)) for name in ("address", "index", "job")
    )
    tag = pack(p.tag_fields, kind=KV_DATA, address=address, index=index)
    assert chunk_tag(setup, KV_DATA, address, index) == tag
    tag |= pack(p.tag_fields, job=job)
    assert (kind_in(tag), word_named(setup, tag)) == (KV_DATA, (address, index))
