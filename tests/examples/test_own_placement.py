import runpy
from pathlib import Path


def test_the_middle_of_the_mesh_has_the_shortest_paths(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples/own_placement.py"), run_name="__main__"
    )
    rows = [line.replace(",", "").split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert min(rows, key=lambda row: int(row[2]))[0] == "middle"
    assert len(rows) == 4
