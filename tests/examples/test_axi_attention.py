import runpy
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "axi_attention" / "run.py"


def test_plain_verilog_runs_attention_through_the_axi_ports(tmp_path, capsys):
    assert runpy.run_path(str(EXAMPLE))["main"](tmp_path) < 2e-3
    assert "KVMK: 2 heads" in capsys.readouterr().out
