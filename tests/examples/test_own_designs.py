import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from kvloom.spec.tools import require_tool

EXAMPLES = Path(__file__).parents[2] / "examples"
PACKET_SUM = f"{EXAMPLES / 'own_block.py'}:PACKET_SUM"


def test_own_block_matches_its_twin(capsys):
    runpy.run_path(str(EXAMPLES / "own_block.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("match: True")


def test_own_block_bench_catches_a_fault(plant_fault):
    assert plant_fault(PACKET_SUM, port="sums_payload", bit=3).first_divergence


def test_own_verilog_is_told_apart(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "own_verilog/check.py"))
    good, slow, buggy = capsys.readouterr().out.splitlines()
    assert good == "my_sum: the traces match; transactions are right"
    assert "first differ" in slow
    assert slow.endswith("transactions are right")
    assert "first differ" in buggy
    assert buggy.endswith("is not the next packet's sum")


def test_systemverilog_file_list_on_verilator(kvloom):
    ran = kvloom("cosim", PACKET_SUM, "--rtl", EXAMPLES / "own_verilog/my_sum.f", "--top", "my_sum")
    assert ran.status == 0, ran


def in_cocotb(examples, folder):
    environment = require_tool("iverilog").environment()
    environment.pop("PYTEST_CURRENT_TEST", None)
    command = [sys.executable, os.fspath(examples / "own_verilog/in_cocotb.py")]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_own_cocotb_test(tmp_path):
    assert "TESTS=3 PASS=3" in in_cocotb(EXAMPLES, tmp_path)


def test_a_monitor_names_the_wire_that_differs(tmp_path):
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples")
    script = examples / "own_verilog/in_cocotb.py"
    askew = "bench.predict(); bench.outputs['words_ready'] ^= 1"
    script.write_text(script.read_text().replace("bench.predict()", askew))
    said = in_cocotb(examples, tmp_path)
    assert "TESTS=3 PASS=2" in said
    assert re.search("BenchError.*words_ready", said)
