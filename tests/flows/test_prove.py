import re
from dataclasses import replace

import pytest
from amaranth import Assert, Module, Signal
from amaranth.hdl import Assume, Cover
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from vcdvcd import VCDVCD

from kvloom.flows.designs.design import Design
from kvloom.flows.prove import prove
from kvloom.spec.errors import InputError
from kvloom.spec.params import Params


def counter(checks, width=4):
    """A user's design: a counter from 2 in steps of `step`, with the statements of `checks`."""

    class Counter(wiring.Component):
        step: In(2)
        count: Out(width, init=2)

        def elaborate(self, platform):
            m = Module()
            m.d.sync += self.count.eq(self.count + self.step)
            checks(m, self)
            return m

    return Design("counter", "counts", Params, lambda params: Counter(), None)


def outcomes(result):
    return {each.name.partition(".")[2]: each for each in result.properties}


def test_every_built_in_property_holds_and_is_covered(kvloom):
    ran = kvloom("prove", "--json")
    properties = ran.json["properties"]
    assert ran.status == 0
    assert [each for each in properties if each["status"] != "proved" or not each["covered"]] == []
    # Anything slower means that a lemma no longer fits the RTL.
    assert {each["method"] for each in properties} == {"induction", "exhaustion"}
    assert {each["name"] for each in properties} >= {
        "router.credits",
        "router.delivery",
        "router.xy-turns",
        "router.fairness",
        "router.assert-a-flit-arrived-without-a-credit",
        "dedup.first-arrival",
        "mesh.acyclic",
        "takv.n-max",
        "sequencer.nRFC",
    }
    router = ran.json["blocks"][0]
    assert "payload_bits" in router["reduced"]
    assert router["parameters"]["payload_bits"] == 64


def test_own_assertions_assumptions_and_covers(tmp_path):
    def checks(m, c):
        m.d.comb += Assume(~c.step[0])
        m.d.comb += [Assert(~c.count[0], 'odd "count"'), Cover(c.count == 14)]
        m.d.sync += Assert(c.count != 8, "eight")
        m.d.comb += Cover(c.count == 5)
        with m.If(c.count == 3):
            m.d.sync += Assert(c.step == 0, "never reached")

    found = outcomes(prove(counter(checks), out=tmp_path))
    assert (found["assert-odd-count"].status, found["assert-odd-count"].covered) == ("proved", True)
    assert [each.status for name, each in found.items() if "cover" in name] == ["proved", "failed"]
    assert found["assert-never-reached"].status == "failed"
    assert "vacuous" in found["assert-never-reached"].detail

    assert found["assert-eight"].detail == "fails in cycle 3"
    wave = VCDVCD(str(found["assert-eight"].trace))["counter.count"]
    assert [int(wave[10 * cycle], 2) for cycle in range(4)] == [2, 4, 6, 8]


def test_contradictory_assumptions_prove_nothing():
    def checks(m, c):
        m.d.comb += [Assume(c.step == 1), Assume(c.step == 2), Assert(c.count == 9)]

    (found,) = prove(counter(checks)).properties
    assert (found.status, found.covered) == ("failed", False)


def test_a_property_that_is_not_inductive_is_still_proved():
    def checks(m, c):
        m.d.comb += [Assume(~c.step[0]), Assert(c.count != 7)]

    (found,) = prove(counter(checks)).properties
    assert (found.status, found.method) == ("proved", "reachability")


def test_a_failure_too_deep_to_find_is_bounded_and_never_proved():
    def checks(m, c):
        m.d.comb += Assert(c.count != 1 << 39)

    (found,) = prove(counter(checks, width=40), cycles=10, time_limit_s=1).properties
    assert (found.status, found.depth) == ("bounded", 10)


def test_a_wrong_lemma_cannot_make_a_proof():
    def watch(monitor, params):
        count = monitor.net("count")
        monitor.lemma(count < 4, count != count)
        monitor.claim("small", "It stays under 9.").holds(count < 9)

    (found,) = prove(replace(counter(lambda m, c: None), monitor=watch)).properties
    assert (found.status, found.detail) == ("failed", "fails in cycle 3")


def test_a_register_that_reset_misses_is_found():
    def checks(m, c):
        copy = Signal(4, init=2, reset_less=True)
        m.d.sync += [copy.eq(copy + c.step), Assert(copy == c.count)]

    assert prove(counter(checks)).failed


def test_own_design_without_properties_or_with_a_bad_monitor():
    bare = counter(lambda m, c: None)
    with pytest.raises(InputError, match="nothing to prove"):
        prove(bare)
    with pytest.raises(InputError, match="reads the net total"):
        prove(replace(bare, monitor=lambda monitor, params: monitor.net("total")))
    with pytest.raises(InputError, match="ZeroDivisionError"):
        prove(replace(bare, monitor=lambda monitor, params: 1 / 0))


def test_P2_the_papers_placement_breaks_n_max(kvloom):
    shape = ["--mesh", "8x8", "--set", "layers=28", "--set", "context=32k", "--only", "n-max"]
    assert kvloom("prove", "takv", *shape).status == 0
    ran = kvloom("prove", "takv", *shape, "--set", "placement=paper")
    assert ran.status == 1
    assert re.search(r"with 512 segments tile \d+ holds 256 blocks, and N_max is 224", ran.out)


def test_edited_verilog_fails_with_a_trace(kvloom, tmp_path):
    small = ["--mesh", "2x1", "--set", "tags=2", "--set", "tag_bits=8", "--set", "bloom=false"]
    kvloom("generate", "dedup", *small, "--out", "rtl")
    file = tmp_path / "rtl/dedup.v"
    file.write_text(file.read_text().replace("tag0 == tag", "tag0[6:0] == tag[6:0]"))
    ran = kvloom("prove", "dedup", "--rtl", "rtl", "--only", "first-*", "--json")
    (found,) = ran.json["properties"]
    assert (ran.status, found["status"], ran.json["parameters"]["tags"]) == (1, "failed", 2)
    assert "dedup.fresh" in VCDVCD(found["trace"]).signals


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fp-add"], "no formal properties"),
        (["nonesuch"], "unknown design"),
        (["--mesh", "2x2"], "belong to one design"),
        (["takv", "--only", "nonesuch"], "matches no property"),
        (["takv", "--time-limit", "0"], "--time-limit 0"),
        (["takv", "--cycles", "1M"], "--cycles"),
        (["takv", "--rtl", "nowhere"], "no such file"),
    ],
)
def test_bad_input(kvloom, words, message):
    ran = kvloom("prove", *words)
    assert ran.status == 2
    assert message in ran.err


@pytest.mark.long
@pytest.mark.parametrize(
    ("design", "params"),
    [
        ("router", {"depth": 1, "mesh": "2x1", "dedup": False}),
        ("router", {"depth": 3, "mesh": "5x3"}),
        ("router", {"depth": 8, "mesh": "8x8"}),
        ("dedup", {"mesh": "4x4", "tags": 16, "tag_bits": 48, "bloom_bits": 256}),
        ("dedup", {"mesh": "1x1", "tags": 1, "bloom_cycles": 2}),
        ("dedup", {"tags": 3, "bloom_cycles": 5}),
        ("takv", {"mesh": "6x6", "layers": 32, "context": "32k", "swaps": 16}),
        ("pim-channel", {"groups": 8, "banks": 4, "fpus_per_bank": 4, "power_constraint": False}),
        ("pim-channel", {"groups": 1, "lanes": 2, "fpus_per_bank": 0.5}),
    ],
)
def test_other_sizes(design, params):
    properties = prove(design, params, time_limit_s=300).properties
    assert [each for each in properties if each.status != "proved" or not each.covered] == []
