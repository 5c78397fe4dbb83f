"""One waveform written in two styles matches; one changed value is found at its time."""

import gzip
import shutil
import subprocess
from dataclasses import dataclass, replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvloom.flows.diff import diff
from kvloom.spec.diff import DiffParams

UNITS = {"1ns": 1, "100 ps": 10, "10ps": 100, "1 fs": 10**6}
PERIOD = 4


@dataclass(frozen=True)
class Wave:
    """``values[signal][ns]`` is a string of digits. Signal 0 is the clock."""

    values: tuple[tuple[str, ...], ...]

    def changed(self, signal, time, bit):
        old = self.values[signal][time]
        new = old[:bit] + ("1" if old[bit] == "0" else "0") + old[bit + 1 :]
        row = (*self.values[signal][:time], new, *self.values[signal][time + 1 :])
        return Wave((*self.values[:signal], row, *self.values[signal + 1 :]))


@dataclass(frozen=True)
class Style:
    rng: object
    unit: str
    root: tuple[str, ...]
    shorten: bool
    split: bool
    alias: bool
    repeat: bool
    glitch: bool
    upper: bool
    newline: str
    packed: bool


styles = st.builds(
    Style,
    rng=st.randoms(use_true_random=True),
    unit=st.sampled_from(list(UNITS)),
    root=st.sampled_from([(), ("TOP",), ("tb", "dut"), ("", "bench", "top")]),
    newline=st.sampled_from(["\n", "\r\n", " "]),
)


@st.composite
def waves(draw):
    rng = draw(st.randoms(use_true_random=True))
    length = draw(st.integers(PERIOD + 1, 30))
    rows = [tuple("01"[time % PERIOD >= PERIOD // 2] for time in range(length))]
    for width in draw(st.lists(st.sampled_from([1, 2, 7, 33, 130]), min_size=1, max_size=5)):
        row = []
        for _ in range(length):
            lead = rng.choice("00xz") * rng.randrange(width + 1)
            fresh = lead + "".join(rng.choices("000111xz", k=width - len(lead)))
            row.append(row[-1] if row and rng.random() < 0.6 else fresh)
        rows.append(tuple(row))
    return Wave((*rows, rows[-1]))  # The copy can be written as an alias.


def shortest(digits):
    while len(digits) > 1 and digits[:2] in ("00", "01", "xx", "zz"):
        digits = digits[1:]
    return digits


def write(path, wave, style):
    rng = style.rng
    codes = iter(rng.sample([chr(33 + i % 94) + "$#b0"[: i // 94] for i in range(470)], 470))
    numbered = (f"long_code_{i}" for i in range(10**6))
    variables, declared = {}, []
    for index, row in enumerate(wave.values):
        width = len(row[0])
        cuts = [0, width]
        if style.split and width > 1:
            cuts = rng.choice([range(width + 1), [0, rng.randrange(1, width), width]])
        for left, right in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            part = tuple(value[left:right] for value in row)
            shared = next((c for c, p in variables.items() if style.alias and p == part), None)
            code = shared or next(codes, None) or next(numbered)
            variables[code] = part
            high, low = width - 1 - left, width - right
            select = "" if width == 1 else f"[{high}]" if high == low else f"[{high}:{low}]"
            gap = rng.choice(["", " "])
            declared.append(f"$var wire {right - left} {code} s{index}{gap}{select} $end")
    rng.shuffle(declared)

    def record(code, digits):
        text = shortest(digits) if style.shorten else digits
        text = text.upper() if style.upper else text
        return f"{text}{code}" if len(digits) == 1 else f"b{text} {code}"

    scopes = (*style.root, "core")
    lines = [f"$timescale {style.unit} $end", *(f"$scope module {s} $end" for s in scopes)]
    lines += [*declared, *["$upscope $end"] * len(scopes), "$enddefinitions $end"]
    length = len(wave.values[0])
    for time in range(length):
        due = [
            code
            for code, part in variables.items()
            if time == 0 or part[time] != part[time - 1] or (style.repeat and rng.random() < 0.3)
        ]
        rng.shuffle(due)
        stamp = f"#{time * UNITS[style.unit]}"
        if style.glitch:
            lines += [stamp, *(record(code, rng.choice(variables[code])) for code in due)]
        if due or time == length - 1:
            lines += [stamp, *(record(code, variables[code][time]) for code in due)]
    data = (style.newline.join(lines) + style.newline).encode()
    path.write_bytes(gzip.compress(data, 1) if style.packed else data)
    return path


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewrites")

    def run(wave_a, style_a, wave_b, style_b, **options):
        a, b = write(folder / "a.vcd", wave_a, style_a), write(folder / "b.vcd", wave_b, style_b)
        return diff(DiffParams(a=a, b=b, **options))

    return run


def pick_bit(data, wave):
    signal = data.draw(st.integers(1, len(wave.values) - 1))
    time = data.draw(st.integers(0, len(wave.values[0]) - 1))
    return signal, time, data.draw(st.integers(0, len(wave.values[signal][0]) - 1))


@given(waves(), styles, styles, st.sampled_from([None, "s0"]))
def test_harmless_rewrites_match(compare, wave, one, other, clock):
    result = compare(wave, one, wave, other, clock=clock)
    assert result.match, str(result)
    assert (result.compared, result.only_in_a, result.only_in_b) == (len(wave.values), [], [])


@given(waves(), styles, styles, st.data())
@settings(max_examples=80)
def test_one_changed_bit_is_found_at_its_time(compare, wave, one, other, data):
    signal, time, bit = pick_bit(data, wave)
    result = compare(wave, one, wave.changed(signal, time, bit), other)
    (found,) = result.divergences
    assert not result.match
    assert found == result.first_divergence
    assert found.signal.endswith(f"core.s{signal}")
    assert found.time_s == float(Fraction(time, 10**9))
    width = len(wave.values[signal][0])
    assert found.bits == (str(width - 1 - bit) if width > 1 else "")
    assert result.context.waves[0].differs.index(True) == result.context.at


@given(waves(), styles, styles, st.data())
@settings(max_examples=80)
def test_a_clock_sees_only_the_value_before_its_edge(compare, wave, one, other, data):
    signal, time, bit = pick_bit(data, wave)
    result = compare(wave, one, wave.changed(signal, time, bit), other, clock="s0")
    sampled = (time + 1) % PERIOD == PERIOD // 2 and time + 1 < len(wave.values[0])
    assert [at.cycle for at in result.divergences] == [time // PERIOD] * sampled
    assert result.match != sampled


@given(waves(), styles, styles, st.data())
def test_a_window_sees_exactly_its_times(compare, wave, one, other, data):
    signal, time, bit = pick_bit(data, wave)
    times = st.integers(0, len(wave.values[0]) - 1)
    start, end = sorted([data.draw(times), data.draw(times)])
    changed = wave.changed(signal, time, bit)
    result = compare(wave, one, changed, other, start=f"{start}ns", end=f"{end}ns")
    assert result.match != (start <= time <= end)


@given(waves(), styles, st.data())
def test_no_prefix_of_a_file_matches_the_whole(tmp_path_factory, wave, style, data):
    folder = tmp_path_factory.getbasetemp()
    style = replace(style, packed=False, repeat=False, glitch=False, newline="\n")
    whole = write(folder / "whole.vcd", wave, style)
    text = whole.read_bytes()
    first, last = text.index(b"\n#0\n") + 5, text.rindex(b"\n#") + 1
    (folder / "cut.vcd").write_bytes(text[: data.draw(st.integers(first, max(first, last)))])
    for a, b in ((whole, folder / "cut.vcd"), (folder / "cut.vcd", whole)):
        assert not diff(DiffParams(a=a, b=b, ignore_x=True)).match


@pytest.mark.skipif(not shutil.which("vcd2fst"), reason="needs GTKWave's vcd2fst")
@given(waves(), styles, st.sampled_from(["--fourpack", "--zlibpack", "--compress"]), st.data())
@settings(max_examples=9)
def test_fst_equals_the_vcd_that_it_was_made_from(tmp_path_factory, wave, style, packing, data):
    folder = tmp_path_factory.getbasetemp()
    # vcd2fst needs a record on each line, and drops a scalar Z in upper case.
    plain = replace(style, packed=False, newline="\n", root=("tb",), upper=False, unit="1ns")
    plain = replace(plain, split=False)
    source = write(folder / "source.vcd", wave, plain)
    subprocess.run(["vcd2fst", packing, source, folder / "b.fst"], check=True, capture_output=True)
    signal, time, bit = pick_bit(data, wave)
    changed = write(folder / "changed.vcd", wave.changed(signal, time, bit), style)
    result = diff(DiffParams(a=folder / "b.fst", b=changed))
    assert [(at.signal, round(at.time_s * 1e9)) for at in result.divergences] == [
        (f"tb.core.s{signal}", time)
    ]
    assert (result.compared, result.problems) == (len(wave.values), [])
