"""The ULX3S's top levels, through their pins."""

import re
from pathlib import Path

import pytest

from kvloom.flows.build import board_params, board_sources
from kvloom.sim.board import simulate_board

BAUD = 12_500_000  # Four cycles a bit, so that the report takes no longer than the test.


def simulate(files, vectors):
    sources = {name: text for name, text in files.items() if name.endswith(".v")}
    return simulate_board(sources, baud=BAUD, test_s=vectors.patience / 50e6, simulator="icarus")


@pytest.mark.long
def test_meshkv_passes_its_self_test_twice(kvloom):
    small = ("--set", f"baud={BAUD}", "--set", "head_dim=8", "--set", "context=6")
    ran = kvloom("build", "ulx3s", *small, "--simulator", "icarus", "--no-route", "--json")
    first, leds, *again = ran.json["self_test"]["lines"]
    assert re.fullmatch("kvloom meshkv PASS right=8 wrong=0 cycles=0[0-9a-f]{4}", first)
    assert (ran.status, leds, again) == (0, "leds 001", [first, leds])
    assert (
        'LOCATE COMP "uart_0__tx__io" SITE "L4"' in Path(ran.json["project"], "top.lpf").read_text()
    )


@pytest.fixture(scope="module")
def pim():
    return board_sources("ulx3s-pim", board_params("ulx3s-pim", {"baud": BAUD, "lanes": 2}))


def test_the_pll_has_the_attributes_that_ecppll_sets(pim):
    found = dict(re.findall(r'\(\* (\w+) = "(\d+)" \*\)', pim[0]["top.v"]))
    names = ("ICP_CURRENT", "LPF_RESISTOR", "MFG_ENABLE_FILTEROPAMP", "MFG_GMCREF_SEL")
    assert [found.get(name) for name in names] == ["12", "8", "1", "2"]


def test_the_pim_bank_passes_its_self_test(pim):
    seen = simulate(*pim)
    assert seen.passed
    assert seen.lines[0].startswith("kvloom pim-bank PASS right=4 wrong=0")


@pytest.mark.parametrize(
    ("file", "good", "bad", "report"),
    [
        ("pim_bank.v", r"sums_data <= ", r"sums_data <= 32'h10000 ^ ", "FAIL right=0 wrong=4"),
        ("pim_bank.v", r"sums_valid <= unloading\w*", "sums_valid <= 0", "FAIL right=0 wrong=0"),
        ("top.v", r"\.CLKOP_DIV\(.*?\)", ".CLKOP_DIV(2)", "silent"),
    ],
)
def test_a_planted_fault_fails_it(pim, file, good, bad, report):
    files, vectors = pim
    faulty, count = re.subn(good, bad, files[file])
    assert count
    seen = simulate(files | {file: faulty}, vectors)
    assert not seen.passed
    assert report in seen.lines[0]
    assert report == "silent" or seen.lines[1] == "leds 010"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("ulx3s", "--set", "context=32k"), "block RAM"),
        (("ulx3s", "--set", "fabric=near"), "each head on one tile"),
        (("ulx3s", "--set", "clock_mhz=60"), "multiple of 25"),
        (("ulx3s", "--set", "baud=20000000"), "not within 2%"),
        (("ulx3s-pim", "--mesh", "2x2"), "no mesh"),
    ],
)
def test_what_a_board_cannot_hold_is_refused(kvloom, words, message):
    ran = kvloom("build", *words)
    assert (ran.status, Path("build").exists()) == (2, False)
    assert message in ran.err


@pytest.mark.long
@pytest.mark.parametrize("board", ["ulx3s", "ulx3s-pim"])
def test_the_bitstream_meets_50_mhz(kvloom, board):
    result = kvloom("build", board, "--json").json
    assert result["self_test"]["passed"]
    assert result["fmax_mhz"] >= 50
    assert b"LFE5U-85F" in Path(result["bitstream"]).read_bytes()[:64]
