import shutil
import subprocess

import pytest


@pytest.fixture
def browser(tmp_path):
    """``browser(path)`` is the page's DOM after headless Chromium has loaded it."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs Chromium")

    def load(path):
        command = [
            chromium,
            "--headless",
            "--no-sandbox",  # CI runs as root.
            "--disable-gpu",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={tmp_path / 'profile'}",
            "--dump-dom",
            path.absolute().as_uri(),
        ]
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=120
        ).stdout

    return load
