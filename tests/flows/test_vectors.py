from pathlib import Path

import pytest

from kvloom.flows.cosim import cosim
from kvloom.flows.vectors import vectors
from kvloom.spec.tools import require_tool, run_command


def simulate(result):
    icarus, folder = require_tool("iverilog"), result.file_list.parent
    icarus.run("-g2005", "-f", result.file_list.name, cwd=folder)
    return run_command(["vvp", "a.out"], cwd=folder, env=icarus.environment(), check=False)


@pytest.mark.parametrize("width", [9, pytest.param(4100, marks=pytest.mark.long)])
def test_the_testbench_passes_on_icarus(toy, tmp_path, width):
    result = vectors(toy, {"width": width}, out=tmp_path, cycles=60)
    done = simulate(result)
    assert (done.returncode, done.stdout) == (0, f"PASS: {result.cycles} cycles match\n")


def test_the_testbench_fails_where_cosim_does(toy, tmp_path):
    result = vectors(toy, out=tmp_path)
    stage = tmp_path / "rtl/stage.v"
    stage.write_text(stage.read_text().replace("+ 1'h1", "+ (i_payload[4:0] != 9)"))
    done = simulate(result)
    found = cosim(toy, rtl=tmp_path / "rtl", simulator="icarus").first_divergence
    assert done.returncode == 1
    assert done.stdout.startswith(f"FAIL: cycle {found.cycle}: o_payload is")


def test_short_or_missing_vectors_do_not_pass(toy, tmp_path):
    result = vectors(toy, out=tmp_path)
    result.expected.write_text("".join(result.expected.read_text().splitlines(True)[:50]))
    assert "FAIL: cycle 49: expected.hex ends early" in simulate(result).stdout
    for lines, cycle in ((20, 19), (2, 1), (0, 0)):  # The last two end during the reset.
        result.stimulus.write_text("".join(result.stimulus.read_text().splitlines(True)[:lines]))
        assert simulate(result).stdout == f"FAIL: cycle {cycle}: stimulus.hex ends early\n"
    result.stimulus.unlink()
    assert "FAIL: cannot open" in simulate(result).stdout


def test_the_command_lists_its_files(kvloom):
    files = kvloom("vectors", "papi-scheduler", "--json").json["files"]
    assert {"stimulus.hex", "expected.hex", "papi_scheduler_tb.v"} < {Path(f).name for f in files}
