"""Running a script on an earlier commit of kvloom, as a baseline."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "28c2cf5"


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield Path(folder)


def numbers_from(script: str, tree: Path) -> list[float]:
    environment = os.environ | {"PYTHONPATH": str(tree / "src")}
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], env=environment)
    return [float(word) for word in printed.split()]
