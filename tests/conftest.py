import json
import re
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from kvloom.cli.main import main
from kvloom.spec.plugins import load_plugin

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """Importing vcdvcd makes a closed socket kill the process, and Dask closes many."""
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's real files, which is no part of the project."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs the reference files in ../shared")
    return path


@pytest.fixture(scope="session")
def toy_name():
    """A small design with one of everything, as the command line names it."""
    return f"{Path(__file__).with_name('toy.py')}:TOY"


@pytest.fixture(scope="session")
def toy(toy_name):
    return load_plugin(toy_name)


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def kvloom(capsys, monkeypatch, tmp_path):
    """Run a command line in a scratch folder: ``kvloom("noc", "--json").json``."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        return Ran(status, *capsys.readouterr())

    return run


def _flip(text, port, bit, after):
    """Invert one bit of an output port once `after` clock edges have passed."""
    header, _, body = text.partition("\n);\n")
    declared = re.search(rf"  output (\w+ +)((?:signed )?(?:\[\d+:0\] )?){port}\b([^,\n]*)", header)
    assert declared, f"no output port {port}"
    kind, shape, initial = declared.groups()
    return (
        header.replace(declared[0], f"  output wire {shape}{port}")
        + f"\n);\n  {kind}{shape}good_{port}{initial};\n"
        + "  integer fault_clock = 0;\n"
        + "  always @(posedge clk) fault_clock <= fault_clock + 1;\n"
        + f"  assign {port} = good_{port} ^ ({bit + 1}'d1 << {bit}) * (fault_clock > {after});\n"
        + re.sub(rf"(?<![.\w]){port}\b", f"good_{port}", body)
    )


@pytest.fixture
def plant_fault(tmp_path):
    """Break a design's generated Verilog, assert that its bench notices, and return the result.

    ``plant_fault("router", {"depth": 2}, port="east_out_flit", bit=40, after=50)`` inverts a bit of
    an output port from that cycle on; ``replace=(regex, text)`` edits the first match instead.
    ``module`` picks a module other than the top. Other keywords go to ``cosim``.
    """
    from kvloom.flows.cosim import cosim
    from kvloom.flows.generate import generate

    def plant(design, params=None, *, module=None, port=None, bit=0, after=0, replace=None, **more):
        folder = tmp_path / "faulty"
        top = generate(design, params, out=folder).top
        file = folder / f"{module or top}.v"
        good = file.read_text()
        faulty = re.sub(*replace, good, count=1) if replace else _flip(good, port, bit, after)
        assert faulty != good, f"{replace} changes nothing in {file.name}"
        file.write_text(faulty)
        options = {"simulator": "icarus", "locate": False, "out": tmp_path / "traces"} | more
        result = cosim(design, params, rtl=folder, **options)
        assert not result.match, "the bench missed the planted fault"
        return result

    return plant
