"""What holds for every die, at any shape."""

import functools

import numpy as np
import pytest

from kvloom.flows.characterise import characterise
from kvloom.flows.dies import load_die
from kvloom.model.die.file import PRESETS, read_die
from kvloom.model.die.work import Heads, attention_work, gemm_work
from kvloom.spec.characterise import KINDS, CharacteriseParams
from kvloom.spec.errors import InputError

DIES = [*PRESETS, *KINDS]
GPUS = ["a100", "h100", "h200", "b200", "rtx-pro-6000"]
LATENT = Heads(128, 1, 576, 512, 1152, latent=True)
LAYERS = [
    Heads.plain(32, 32, 128),
    Heads.plain(64, 8, 128),
    Heads.plain(71, 1, 64),
    Heads.plain(8, 4, 256)._replace(window=4096),
    LATENT,
]
OWN_GEMM = 'format_version = 1\nbase = "a100"\n[gemm]\ntable = "gemm.csv"'
SMALL = {"mesh": "2x1", "head_dim": 32, "block_tokens": 32, "contexts": 1, "payload_bits": 256}


@functools.cache
def load(name):
    """The default accelerator takes most of a minute to measure."""
    if name == "meshkv":
        return characterise(CharacteriseParams.of(SMALL, {"kind": name, "checks": 0})).die
    return load_die(name)


def sizes(seed, *highest):
    chance = np.random.default_rng(seed)
    return [np.exp(chance.uniform(0, np.log(high), 2000)).astype(np.int64) for high in highest]


def launches(die):
    """Each kernel's work, its cost, and the peak rate that applies."""
    tokens, inputs, outputs, copies = sizes(1, 1 << 15, 1 << 16, 1 << 18, 256)
    for weight_bytes, fp8 in [(4, False), (2, False), (1, False), (1, True), (0.53, False)]:
        cost = die.gemm(tokens, inputs, outputs, weight_bytes=weight_bytes, copies=copies, fp8=fp8)
        peak = die.peak_flops * ((die.fp8_speedup or 1) if fp8 else 1)
        work = gemm_work(tokens, inputs, outputs, weight_bytes, copies)
        if die.name == "meshkv":  # Its vectors stay on the chip.
            work = work._replace(bytes=inputs * outputs * weight_bytes * copies)
        yield work, cost, peak
    chunk, context, requests, drafts = sizes(2, 1 << 14, 1 << 20, 1024, 8)
    for layer in LAYERS:
        if die.latent_attention or not layer.latent:
            for heads in (layer, layer.in_fp8()):
                work = attention_work(heads, chunk, context - 1, requests)
                yield work, die.prefill(heads, chunk, context - 1, requests), die.peak_flops
                work = attention_work(heads, drafts, context - 1, requests)
                yield work, die.decode(heads, context, requests, drafts), die.peak_flops


def assert_within_limits(die):
    for work, cost, peak in launches(die):
        assert (work.flops / cost.time_s).max() <= peak * (1 + 1e-6)
        bandwidth = die.bank_bandwidth or die.memory_bandwidth
        assert (work.bytes / cost.time_s).max() <= bandwidth * (1 + 1e-6)
        assert cost.energy_j.min() > 0
        if die.board_power_w:
            power_w = die.idle_power_w + cost.energy_j / cost.time_s
            assert power_w.max() <= die.board_power_w * (1 + 1e-6)


@pytest.mark.parametrize("name", DIES)
def test_no_launch_beats_the_peak_rate_the_bandwidth_or_the_board_power(name):
    assert_within_limits(load(name))


@pytest.mark.long
def test_nor_does_one_on_the_default_accelerator():
    assert_within_limits(load_die("meshkv"))


def test_nor_does_one_far_from_the_rows_of_a_users_table(tmp_path):
    (tmp_path / "gemm.csv").write_text(
        "tokens,inputs,outputs,time_us,energy_j\n1,4096,4096,25,0.008\n64,4096,4096,26,0.0085\n"
    )
    (tmp_path / "own.toml").write_text(OWN_GEMM)
    assert_within_limits(read_die(tmp_path / "own.toml"))


def test_a_row_that_passes_the_limits_is_still_returned_as_measured(tmp_path):
    (tmp_path / "gemm.csv").write_text("tokens,inputs,outputs,time_us,energy_j\n1,4096,4096,9,1\n")
    (tmp_path / "own.toml").write_text(OWN_GEMM)
    assert read_die(tmp_path / "own.toml").gemm(1, 4096, 4096)[:2] == pytest.approx((9e-6, 1))


@pytest.mark.parametrize("name", ["fc-pim", "attn-pim"])
def test_narrow_operands_save_a_stack_energy_but_no_cycles(name):
    die, heads = load(name), LAYERS[1]
    pairs = [
        (die.gemm(64, 4096, 4096), die.gemm(64, 4096, 4096, weight_bytes=1, fp8=True)),
        (die.decode(heads, 4096, 8), die.decode(heads.in_fp8(), 4096, 8)),
    ]
    for wide, narrow in pairs:
        assert narrow.time_s == wide.time_s
        assert wide.energy_j / 2 < narrow.energy_j < wide.energy_j


@pytest.mark.parametrize("name", GPUS)
def test_more_work_never_takes_a_gpu_less_time(name):
    die, heads = load(name), LAYERS[1]
    kernels = [
        die.gemm,
        functools.partial(die.gemm, weight_bytes=1, fp8=True),
        functools.partial(die.prefill, heads),
        functools.partial(die.decode, heads.in_fp8()),
    ]
    x, y, z = sizes(3, 1 << 14, 1 << 16, 1 << 10)
    for kernel in kernels:
        for larger in [(2 * x, y, z), (x, 2 * y, z), (x, y, 2 * z)]:
            assert (kernel(*larger).time_s >= kernel(x, y, z).time_s).all()


@pytest.mark.parametrize("name", GPUS)
def test_a_short_chunk_after_a_long_prefix_costs_about_a_decode_step(name):
    die, heads = load(name), LAYERS[1]
    step_s = die.decode(heads, 1 << 16, 1, 4).time_s
    assert die.prefill(heads, 4, (1 << 16) - 1).time_s == pytest.approx(step_s, rel=0.35)


def test_fp8_arithmetic_needs_a_die_that_has_it():
    def gain(name):
        narrow = functools.partial(load(name).gemm, 8192, 8192, 16384, weight_bytes=1)
        return narrow().time_s / narrow(fp8=True).time_s

    assert gain("a100") == 1
    assert 1.6 < gain("h100") <= 2


def test_the_meshkv_die_refuses_latent_attention():
    for kernel in (load("meshkv").prefill, load("meshkv").decode):
        with pytest.raises(InputError, match="meshkv cannot run latent attention"):
            kernel(LATENT, 100, 1)


@pytest.mark.parametrize("name", DIES)
def test_every_die_says_where_its_capacity_idle_power_and_price_come_from(name):
    die = load(name)
    assert set(die.sources) == {"memory_bytes", "idle_power_w", "price_per_hour"}
    assert min(die.idle_power_w, die.price_per_hour) > 0
