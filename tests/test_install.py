"""The main job from a clean environment, outside the checkout, with an empty tool cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAIN_JOB = ("run", "gpt2", "--mesh", "2x2", "--json")

pytestmark = pytest.mark.long


def run(*command, cwd, **settings):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("KVLOOM", "PYTHON"))}
    done = subprocess.run(
        command, cwd=cwd, env=environment | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git", "launcher"])
def test_a_clean_install_runs_the_main_job(source, tmp_path):
    home = tmp_path / "with a space"
    home.mkdir()
    if source == "launcher":
        run("git", "clone", "--quiet", ROOT, "clone", cwd=home)
        kvloom = home / "clone/kv"
    else:
        run(sys.executable, "-m", "venv", "env", cwd=home)
        pip, kvloom = (home / "env/bin/python", "-m", "pip"), home / "env/bin/kvloom"
        package = f"git+{ROOT.as_uri()}"
        if source == "wheel":
            run(*pip, "wheel", "--no-deps", ROOT, cwd=home)
            package = next(home.glob("kvloom-*.whl"))
        run(*pip, "install", package, cwd=home)

    # The wheel's run has no micromamba, so that py-rattler does the fetching.
    hidden = ["verilator", *(["micromamba"] if source == "wheel" else [])]
    folders = os.environ["PATH"].split(os.pathsep)
    path = [f for f in folders if not any(shutil.which(tool, path=f) for tool in hidden)]
    settings = {"KVLOOM_CACHE": str(tmp_path / "cache"), "PATH": os.pathsep.join(path)}
    done = run(kvloom, *MAIN_JOB, cwd=home, **settings)
    assert json.loads(done.stdout)["match"]
    assert "Fetching verilator" in done.stderr
    if source == "wheel":
        claims = json.loads(run(kvloom, "reproduce", "--json", cwd=home, **settings).stdout)
        assert {claim["paper"] for claim in claims["claims"]} == {"meshkv", "papi", "mocap"}
    shutil.rmtree(tmp_path)
