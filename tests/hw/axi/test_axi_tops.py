"""The AXI tops, driven by their drivers through cocotbext-axi with every channel stalling."""

from dataclasses import replace

import numpy as np
import pytest

from kvloom.flows.generate import generate
from kvloom.model.attention.storage import store, stored_values
from kvloom.model.axi.beats import block_images, command_bytes
from kvloom.model.axi.driver import Driver, FabricDriver, MeshkvDriver
from kvloom.model.axi.pim_driver import PimDriver
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv import operations
from kvloom.model.meshkv.exact import exact_attention
from kvloom.model.meshkv.host import Phase, Swap
from kvloom.model.meshkv.session import Session
from kvloom.model.pim.accuracy import expected
from kvloom.model.pim.layout import AttentionTensors, GemvTensors, compute
from kvloom.sim.axi.link import SimulatedLink
from kvloom.sim.bench import BenchError
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import fabric_view
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.fabric import FabricParams
from kvloom.spec.fields import pack
from kvloom.spec.fp import FP16
from kvloom.spec.paging import block_bytes, tile_pages
from kvloom.spec.pim.channel import ChannelParams

SMALL = dict(mesh="2x1", layers=1, heads=2, kv_heads=1, jobs=2, tags=2, bloom_bits=16, depth=4)
MESHKV = AcceleratorParams(
    **SMALL, payload_bits=64, head_dim=8, block_tokens=4, chunk_flits=4, context=12, contexts=1,
    root_slots=2, fifo_flits=8, group_timeout=63, swaps=1,
)  # fmt: skip
# Words that do not fill the bus, in chunks that are no power of two.
FABRIC = FabricParams(
    **SMALL, payload_bits=192, head_dim=32, block_tokens=4, chunk_flits=6, context=12, fifo_flits=12
)
PIM = ChannelParams(lanes=2, groups=1, banks=2, rows=4, row_columns=8, max_context=16)
BASE = 0x1_FFFF_F000  # The cache crosses into the next 4 GiB.


@pytest.fixture(scope="module")
def tops(tmp_path_factory):
    made = {}

    def top(design, params):
        if params not in made:
            made[params] = generate(design, params, out=tmp_path_factory.mktemp(design)).axi
        return made[params]

    return top


def link_to(axi, **options):
    return SimulatedLink(axi.top, axi.verilog, **{"stall": 0.4, "patience": 1500} | options)


def tensors(p, seed=0):
    rng = np.random.default_rng(seed)
    k, v = to_bits(FP16, rng.normal(size=(2, p.kv_heads, p.context, p.head_dim)))
    return to_bits(FP16, rng.normal(size=(1, p.heads, p.head_dim))), k, v


def held_blocks(link, p):
    """Under the Python driver's frames, with two tiles and one layer."""
    places = ((segment % 2 * tile_pages(p) * 4096, segment // 2) for segment in range(p.segments))
    size = block_bytes(p)
    return [link.load(BASE + share + (p.swaps + n) * size, size) for share, n in places]


def decode(link, p=MESHKV):
    """Prefill all but two tokens, then two steps. Each must equal the twin to the bit."""
    (q, k, v), driver, twin = (
        tensors(p),
        MeshkvDriver(link, p, base=BASE),
        Session(p, payloads=True),
    )
    driver.preload(0, k[:, :-2], v[:, :-2])
    twin.preload(0, k[None], v[None])
    for token in (p.context - 2, p.context - 1):
        driver.append(0, token, k[None, :, token], v[None, :, token])
        output = driver.attend(0, token + 1, q)
        assert np.array_equal(output, twin.run(twin.attend(0, token + 1, q=q)))
    exact = exact_attention(*(to_floats(FP16, t) for t in (q[0], k, v)))
    assert np.abs(output[0] - exact).max() < 2e-3
    return driver, output


@pytest.mark.parametrize(
    "more",
    [
        {"kv_format": "q8_0"},
        {"fabric": "near", "memory_bits": 256, "lanes": 4},
        pytest.param({"kv_format": "fp8"}, marks=pytest.mark.long),
        pytest.param(
            {"kv_format": "q8_0", "payload_bits": 256, "memory_bits": 64, "lanes": 4},
            marks=pytest.mark.long,
        ),
    ],
)
def test_stored_tokens_lie_in_their_tile_s_share(tops, more):
    p = MESHKV.replace(**more, chunk_flits=2)
    q, k, v = tensors(p)
    with link_to(tops("meshkv", p)) as link:
        driver = MeshkvDriver(link, p, base=BASE)
        driver.preload(0, k[:, :-2], v[:, :-2])
        for token in range(p.context - 2, p.context):
            driver.append(0, token, k[None, :, token], v[None, :, token])
        output = driver.attend(0, p.context, q)
        assert held_blocks(link, p) == list(block_images(p, k, v))
    stored = (stored_values(p, store(p, p.operand_format, bits)) for bits in (k, v))
    exact = exact_attention(to_floats(p.operand_format, q[0]), *stored)
    assert np.abs(output[0] - exact).max() < 1e-3 * np.abs(exact).max()


def test_meshkv_decodes_swaps_and_counts(tops):
    p, (q, k, v) = MESHKV, tensors(MESHKV)
    with link_to(tops("meshkv", p)) as link:
        driver, output = decode(link)
        assert link.packets == {"m_axis_result": [2 * (1 + p.result_flits) * 8]}
        assert held_blocks(link, p) == list(block_images(p, k, v))

        counted = driver.counters()
        assert counted["results"] == 4
        assert counted["writes"] == 2 * p.context * p.token_words
        assert counted["commands"] == counted["writes"] + 4 * (p.token_words + 2)
        assert 2 * 2 * p.segments * p.chunks <= counted["reads"] <= 4 * 2 * p.segments * p.chunks
        assert 0 < counted["busy_cycles"] < counted["cycles"]

        # No tile is busier than itself; of the two orders, the first that is accepted is made.
        assert not driver.swap(Swap(0, 0, 2, 0))
        for _ in range(4):
            for swap in (Swap(0, 0, 1, 1), Swap(1, 1, 0, 0)):
                assert np.array_equal(driver.attend(0, p.context, q), output)
                if not driver.host.moved and driver.swap(swap):
                    assert driver["writes"] == counted["writes"] + 2 * p.block_flits
                    assert np.array_equal(driver.attend(0, p.context, q), output)
                    # A new token goes to a lent block's first home too, so a reset loses nothing.
                    driver.append(0, 1, k[None, :, 0], v[None, :, 0])
                    changed = driver.attend(0, p.context, q)
                    driver.reset()
                    assert np.array_equal(driver.attend(0, p.context, q), changed)
                    assert not np.array_equal(changed, output)
                    return
    pytest.fail("no swap was ever accepted")


def test_meshkv_reports_errors_until_cleared(tops):
    q, k, v = tensors(MESHKV)
    with link_to(tops("meshkv", MESHKV)) as link:
        driver = MeshkvDriver(link, MESHKV)
        bad = Phase([], operations=[operations.END.changed(layer=1)])
        link.transfer({"s_axis_command": command_bytes(MESHKV, [bad])}, {})
        with pytest.raises(ToolError, match="bad_command: the core has no such `layer`"):
            driver.wait()
        driver.pulse("clear")
        driver.wait()
        assert (driver.status(), driver["fault"]) == (set(), 0)
        link.break_memory()
        driver.append(0, 0, k[None, :, 0], v[None, :, 0])
        with pytest.raises(ToolError, match="read_error and write_error"):
            driver.attend(0, 1, q)
        with pytest.raises(InputError, match="length is 13"):
            driver.attend(0, 13, q)
        with pytest.raises(InputError, match=r"shape \(1, 2, 8\)"):
            driver.attend(0, 1, q[0])


def test_a_new_driver_takes_over_from_a_host_that_died_in_a_layer(tops):
    p, (q, _, _) = MESHKV, tensors(MESHKV)
    with link_to(tops("meshkv", p)) as link:
        driver, output = decode(link)
        layer = command_bytes(p, driver.host.attention(0, p.context, q=q).phases)
        for sent in (8, len(layer) - 8, len(layer)):
            link.transfer({"s_axis_command": layer[:sent]}, {})
            for _ in range(60):
                driver.status()
            assert np.array_equal(MeshkvDriver(link, p, base=BASE).attend(0, p.context, q), output)


def test_a_smaller_model_with_a_prefix_and_streams_of_their_own_lengths(tops):
    p = MESHKV.replace(batch=2, shared_prefix=0.5, heads=4, kv_heads=2, root_slots=4)
    normal = np.random.default_rng(0).normal
    q, (k, v) = np.float16(normal(size=(2, 3, 5))), np.float16(normal(size=(2, 2, 1, 12, 5)))
    k[1, :, :4], v[1, :, :4] = k[0, :, :4], v[0, :, :4]
    with link_to(tops("meshkv", p)) as link:
        driver = MeshkvDriver(link, p, heads=3, kv_heads=1, head_dim=5, scale=1.0)
        driver.preload(0, k[0, :, :4], v[0, :, :4], owner=p.prefix_owner)
        for stream, tokens in enumerate((11, 6)):
            driver.preload(0, k[stream, :, :tokens], v[stream, :, :tokens], owner=stream)
        driver.append(0, [11, 6], k[[0, 1], :, [11, 6]], v[[0, 1], :, [11, 6]])
        output = driver.attend(0, [12, 7], q)
        with pytest.raises(InputError, match="head_dim is 16, and this core takes 1 to 8"):
            MeshkvDriver(link, p, head_dim=16)
    for stream, length in enumerate((12, 7)):
        held = (each[stream, :, :length].astype(float) for each in (k, v))
        assert (
            np.abs(output[stream] - exact_attention(q[stream].astype(float) * 5**0.5, *held)).max()
            < 1e-3
        )


def fetch_everything(link, p):
    _, k, v = tensors(p)
    driver = FabricDriver(link, p, base=BASE)
    driver.preload(0, k, v)
    places = list(np.ndindex(2, p.segments, p.chunks))
    addresses = [pack(p.address_fields, is_v=a, segment=b, chunk=c) for a, b, c in places]
    got = driver.fetch({0: addresses, 1: addresses}, group=2)
    for tile in (0, 1):
        assert np.array_equal(got[tile].reshape(2, p.context, -1), [k[0], v[0]])
    return driver, len(addresses)


def test_fabric_delivers_every_chunk_and_merges_fetches(tops):
    with link_to(tops("fabric", FABRIC)) as link:
        driver, chunks = fetch_everything(link, FABRIC)
        assert link.packets["m_axis_response1"] == [FABRIC.chunk_size * 32] * chunks
        counted = driver.counters()
        assert counted["requests"] == counted["responses"] == 2 * chunks
        assert counted["merged"] > 0
        assert counted["reads"] + counted["merged"] == 2 * chunks
        assert driver.status() == set()


def test_a_chunk_longer_than_a_page_is_read_in_two_bursts(tops):
    p = FabricParams(**SMALL, head_dim=96, block_tokens=32, chunk_flits=96, context=32)
    assert p.chunk_size * 64 > 4096
    with link_to(tops("fabric", p)) as link:
        fetch_everything(link, p)


def test_registers(tops):
    view = fabric_view(FABRIC)
    with link_to(tops("fabric", FABRIC)) as link:
        driver, low = Driver(link, view), view["base_low"].offset
        driver["base_low"] = 0x11223344
        link.write(low + 1, 0xAA, size=1)
        assert driver["base_low"] == 0x1122AA44
        for refused in (lambda: link.read(0xFFC), lambda: link.write(view["id"].offset, 1)):
            with pytest.raises(BenchError, match="SLVERR"):
                refused()
        before = driver["cycles"]
        driver.pulse("clear")
        assert driver["cycles"] < before
        with pytest.raises(InputError, match="parameters register"):
            FabricDriver(link, FABRIC.replace(context=16))
        with pytest.raises(InputError, match="multiple of 0x1000"):
            FabricDriver(link, FABRIC, base=64)


def run_kernels(link):
    driver, normal = PimDriver(link, PIM), np.random.default_rng(0).normal
    gemv = GemvTensors(normal(size=(3, 6)), normal(size=(2, 6)))
    attention = AttentionTensors(*(normal(size=(1, n, 4)) for n in (1, 5, 5)))
    for kernel, first_row in ((gemv, 0), (attention, 1)):
        answer, (exact, bound) = driver.compute(kernel, first_row=first_row), expected(PIM, kernel)
        assert np.array_equal(answer, compute(PIM, kernel))
        assert (np.abs(answer - exact) <= bound).all()
        assert len(link.packets["m_axis_result"]) == 1
    return driver, gemv


def test_pim_channel_computes_and_refuses_bad_fills(tops):
    with link_to(tops("pim-channel", PIM)) as link:
        driver, gemv = run_kernels(link)
        assert all(driver[name] > 0 for name in ("steps", "results", "activates", "macs"))
        beyond = PIM.units * driver.view.constants["unit_bytes"]
        for address, size in ((beyond, 4), (0, 3)):
            with pytest.raises(BenchError, match="SLVERR"):
                link.store(address, b"\xff" * size)
        assert np.array_equal(driver.compute(gemv, fill=False), compute(PIM, gemv))


@pytest.mark.parametrize(
    ("design", "module", "good", "bad", "symptom"),
    [
        ("meshkv", "memory", "<= memory_write_word", "<= memory_write_word ^ 64'h1", None),
        ("fabric", "memory", "= bus_arvalid & bus_arready", "= bus_arvalid", "arvalid fell"),
        ("pim-channel", "adapters", "<= s_axi_fill_wdata", "<= ~s_axi_fill_wdata", None),
    ],
)
def test_a_planted_fault_is_caught(tops, tmp_path, design, module, good, bad, symptom):
    params, work = {
        "meshkv": (MESHKV, decode),
        "fabric": (FABRIC, lambda link: fetch_everything(link, FABRIC)),
        "pim-channel": (PIM, run_kernels),
    }[design]
    axi = tops(design, params)
    (source,) = (path for path in axi.verilog if path.name == f"{axi.top}_{module}.v")
    assert good in source.read_text()
    faulty = tmp_path / source.name
    faulty.write_text(source.read_text().replace(good, bad))
    verilog = [faulty if path == source else path for path in axi.verilog]
    with link_to(replace(axi, verilog=verilog)) as link:
        with pytest.raises(AssertionError, match=symptom):
            work(link)
