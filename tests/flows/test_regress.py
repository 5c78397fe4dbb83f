import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kvloom.flows.generate import generate
from kvloom.flows.regress import regress
from kvloom.spec.tools import require_tool

EXAMPLE = f"{Path(__file__).parents[2]}/examples/own_block.py:PACKET_SUM"


def test_a_small_regression_reaches_everything(kvloom, browser):
    ran = kvloom("regress", "takv", "fp-add", "papi-scheduler", EXAMPLE, "--seeds", 2, "--json")
    assert (ran.status, ran.json["runs"], ran.json["failed"]) == (0, 8, [])
    for design in ran.json["designs"]:
        assert design["coverage"]["functional"] == 1
        assert design["coverage"]["line"] >= 0.95
        assert 0.5 < design["coverage"]["toggle"] <= 1
    suites = ElementTree.parse(ran.json["junit"]).getroot()
    assert [len(suite.findall("testcase")) for suite in suites] == [2] * 4
    assert "All 8 runs passed" in browser(Path(ran.json["report"]))

    merge = [require_tool("verilator").helper("verilator_coverage"), "--write", "all.dat"]
    subprocess.run([*merge, *(each["data"] for each in ran.json["designs"])], check=True)
    assert "a sum wraps round" in Path("all.dat").read_text()


def test_a_short_run_shows_its_holes(kvloom, browser):
    ran = kvloom("regress", "papi-scheduler", "--seeds", 1, "--cycles", 3)
    missed = re.findall(r"did not reach: (.*)", ran.out)
    assert missed
    assert browser(Path("build/regress/report.html")).count('class="bad hole"') == len(missed)


def test_a_failure_keeps_its_traces_and_replays(kvloom, toy, toy_name, browser):
    generate(toy, out=Path("my <b>rtl"))
    top = Path("my <b>rtl/toy.v")
    top.write_text(top.read_text().replace("<= i_payload_tag", "<= ~i_payload_tag"))
    ran = kvloom("regress", toy_name, "--rtl", top.parent, "--seeds", 2, "--seed", 5, "--json")
    assert (ran.status, [run["seed"] for run in ran.json["failed"]]) == (1, [5, 6])
    failed = ran.json["failed"][1]
    assert Path(failed["traces"], "rtl.vcd").exists()
    again = kvloom(*shlex.split(failed["replay"])[1:], "--json")
    assert f"cycle {again.json['first_divergence']['cycle']}" in failed["problem"]
    assert len(ElementTree.parse(ran.json["junit"]).findall(".//failure")) == 2
    assert "my &lt;b&gt;rtl" in browser(Path(ran.json["report"]))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("rooter",), "unknown design"),
        (("takv", "--seeds", 0), "--seeds"),
        (("takv", "--set", "lanes=3"), "none of these designs has a parameter 'lanes'"),
        (("takv", "dedup", "--rtl", "."), "name that design alone"),
    ],
)
def test_bad_input_is_refused_before_any_run(kvloom, words, said):
    ran = kvloom("regress", *words)
    assert ran.status == 2
    assert said in ran.err
    assert not Path("build").exists()


@pytest.mark.long
def test_the_default_regression_covers_every_design():
    result = regress()
    assert result.failed == []
    assert {each.coverage.functional for each in result.designs} == {1}
    assert min(each.coverage.line for each in result.designs) >= 0.95
