import runpy
from pathlib import Path


def test_own_proof(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/own_proof.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "packet-sum.stable: proved by induction",
        "packet-sum.one-each: proved by induction",
    ]
