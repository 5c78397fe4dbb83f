from pathlib import Path

import numpy as np
import pytest

from kvloom.flows.characterise import characterise
from kvloom.flows.dies import load_die
from kvloom.flows.mocap import mocap
from kvloom.model.die import engine
from kvloom.model.die.check import check_kernel
from kvloom.model.die.work import Cost, Heads
from kvloom.model.pim import stack
from kvloom.spec.characterise import CharacteriseParams
from kvloom.spec.mocap import MocapParams
from kvloom.spec.pim.stack import StackParams

PIM_KINDS = ["fc-pim", *(pytest.param(k, marks=pytest.mark.long) for k in ("attacc", "attn-pim"))]


@pytest.mark.parametrize("kind", PIM_KINDS)
def test_a_profile_follows_the_twin_on_other_shapes(kind):
    result = characterise(CharacteriseParams(kind=kind, checks=12))
    assert [check.kernel for check in result.checks] == ["gemm", "decode"]
    for check in result.checks:
        assert max(check.mean_time_error, check.mean_energy_error) < 0.02

    # Stacks' shares of real layers, one by one.
    die, params = result.die, StackParams(device=kind)
    for tokens, inputs, outputs in ((1, 2458, 6144), (7, 8192, 1468), (33, 1844, 6144)):
        twin = stack.gemv(params, rows=outputs, cols=inputs, reuse=tokens)
        said = die.gemm(tokens, inputs, outputs)
        assert said[:2] == pytest.approx((twin.time_s, twin.energy_j), rel=0.02)
    for context, streams, group in ((300, 7, 1), (2900, 103, 1), (5000, 35, 8)):
        twin = stack.attention(params, context=context, heads=streams, queries=group)
        said = die.decode(Heads.plain(group, 1, 128), context, streams)
        assert said == pytest.approx((twin.time_s, twin.energy_j, False), rel=0.02)


SMALL = {"kind": "meshkv", "mesh": "2x1", "head_dim": 32, "block_tokens": 32, "contexts": 1}


def test_the_check_notices_a_twin_that_has_changed():
    def slower(context, streams, sharing):
        params = StackParams(device="fc-pim", clock_mhz=1200)
        run = stack.attention(params, context=context, heads=streams, queries=sharing)
        return Cost(run.time_s, run.energy_j)

    check = check_kernel(load_die("fc-pim"), "decode", slower, most_work=1e5, count=4, seed=1)
    assert check.within_tolerance == 0


def prefill(die):
    load = {"model": "gpt2", "length": 1024, "chunks": 4, "policy": "terapipe"}
    return mocap(MocapParams.of(load, {"die": die}))


def test_fewer_fpus_a_bank_slow_the_wafer(kvloom):
    ran = kvloom("characterise", "fc-pim", "--set", "fpus_per_bank=2", "--checks", 0, "--json")
    profile = ran.json["profile"]
    assert load_die(profile).parameters["fpus_per_bank"] == 2
    two, four = prefill(profile), prefill("fc-pim")
    assert two.latency_s > 1.05 * four.latency_s
    assert four.origin == "fc-pim: cycle-level"
    assert any("beyond its measured range" in note for note in four.notes)


def test_a_narrower_payload_slows_the_wafer(tmp_path):
    latency_s = {}
    for bits in (128, 256):
        params = CharacteriseParams.of(SMALL, {"payload_bits": bits, "checks": 8})
        result = characterise(params, out=tmp_path / str(bits))
        assert [check.mean_time_error < 0.02 for check in result.checks] == [True] * 3
        assert result.origin == "cycle-level"
        latency_s[bits] = prefill(str(result.profile)).latency_s
    assert latency_s[128] > 1.5 * latency_s[256]


@pytest.mark.long
def test_the_default_accelerator_follows_its_twin():
    for check in characterise(CharacteriseParams(kind="meshkv")).checks:
        assert max(check.mean_time_error, check.mean_energy_error) < 0.02


def test_a_chunk_of_a_prompt_costs_what_its_tokens_do_on_the_twin():
    params = CharacteriseParams.of(SMALL, {"payload_bits": 256, "checks": 0})
    die, hardware = characterise(params).die, params.accelerator
    for tokens, prefix in ((64, 0), (40, 150)):
        each = [engine.prompt_token(hardware, prefix + n + 1, 2, 3) for n in range(tokens)]
        cost = die.prefill(Heads.plain(6, 2, 32), tokens, prefix)
        assert cost[:2] == pytest.approx(np.sum(each, axis=0)[:2], rel=0.03)


def test_a_core_that_can_have_no_weights_keeps_the_roofline():
    params = CharacteriseParams.of(SMALL, {"payload_bits": 192, "head_dim": 24, "checks": 0})
    assert characterise(params).origin == "roofline gemm, cycle-level prefill, cycle-level decode"


def test_resolved_parameters_can_be_given_again():
    for kind in ("meshkv", "fc-pim"):
        params = CharacteriseParams(kind=kind)
        again = CharacteriseParams.of(params.model_dump(mode="json"))
        assert again.model_dump() == params.model_dump()
    assert CharacteriseParams(kind="meshkv").accelerator.clock_mhz == 250


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fc-pim --set payload_bits=64", "not a parameter of a fc-pim die"),
        ("meshkv --set fpus_per_bank=2", "not a parameter of a meshkv die"),
        ("meshkv --set batch=2", "not a parameter of a meshkv die"),
        ("gpu", "choose from meshkv"),
        ("fc-pim --set bank_groups=4", "area limit"),
        ("", "kind"),
    ],
)
def test_bad_input_is_refused(words, message, kvloom):
    ran = kvloom("characterise", *words.split())
    assert (ran.status, Path("build").exists()) == (2, False)
    assert message in ran.err
