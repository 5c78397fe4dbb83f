import random
from dataclasses import replace

import pytest

from kvloom.flows.inputs.checkpoints import load_decoder
from kvloom.model.engine.compiler import compile_decoder
from kvloom.sim.benches.decoders import random_decoder
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import PAGE_BYTES
from kvloom.spec.image import most_model_pages


@pytest.mark.parametrize("seed", range(60))
def test_no_model_takes_more_than_the_bound(seed):
    pick = random.Random(seed)
    widths = {name: 64 << pick.randrange(4) for name in ("payload_bits", "memory_bits")}
    core = AcceleratorParams(
        weights=pick.choice(("fp16", "q8_0", "q4_0")), mesh=pick.choice(("1x1", "3x2", "4x8")),
        seats=pick.randint(1, 8), head_dim=32, heads=8, contexts=pick.choice((1, 4)), **widths,
    )  # fmt: skip
    sizes = {name: pick.choice((1, 33, 700, 5000)) for name in ("hidden", "mlp", "vocabulary")}
    decoder = replace(random_decoder(core, pick), **sizes, head_dim=32, head_norms=True)
    core = core.replace(**decoder.sizes(groups := pick.randint(1, 3)), head_groups=groups)
    assert compile_decoder(decoder, core).share_bytes <= most_model_pages(core) * PAGE_BYTES


def test_the_bound_is_close_for_a_real_model():
    decoder = load_decoder("llama-2-7b")
    core = AcceleratorParams.of(decoder.sizes(), {"weights": "q4_0", "mesh": "2x2", "context": 512})
    assert most_model_pages(core) * PAGE_BYTES < 1.01 * compile_decoder(decoder, core).share_bytes
