"""Run the manual's shell and Python blocks as a new user would: in a fresh clone, with no cache.

python tests/walk_manual.py [docs/PAGE.md ...]

It clones the last commit. The README goes first, as it sets up what the other pages need.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SET_PATH = 'export PATH="$(./kv doctor --install --path)"'
# The tests have commands of their own, and this script would call itself.
LEFT_OUT = re.compile(r"^(\./kv test|\.ci/run|python tests/).*\n", re.MULTILINE)


def pages(root):
    return ["README.md", *sorted(f"docs/{page.name}" for page in (root / "docs").glob("*.md"))]


def blocks(page):
    """The line, language and code of each fenced block."""
    text = page.read_text(encoding="utf-8")
    return [
        (text.count("\n", 0, found.start()) + 1, found[1], found[2])
        for found in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    ]


def run(script, clone, environment):
    """Run a shell script, and then stop whatever it left in the background."""
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    with subprocess.Popen(command, cwd=clone, env=environment, start_new_session=True) as shell:
        try:
            return shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)


def script_of(language, code, home):
    if language == "python":
        (home / "block.py").write_text(code, encoding="utf-8")
        return f'python "{home}/block.py"'
    # `set -e` overlooks a failure on the left of `&&`.
    return LEFT_OUT.sub("", code).replace(" && ", "\n")


def walk(chosen, home):
    clone, failed = home / "kvloom", []
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("KVLOOM", "PYTHON"))}
    environment |= {"KVLOOM_CACHE": str(home / "cache"), "HF_HOME": str(home / "models")}
    for page in dict.fromkeys(["README.md", *(chosen or pages(clone))]):
        subprocess.run(["git", "clean", "-qfdx", "--exclude=.venv"], cwd=clone, check=True)
        setup = "" if page == "README.md" else SET_PATH
        for line, language, code in blocks(clone / page):
            if language not in ("sh", "python"):
                continue
            started = time.monotonic()
            status = run(f"{setup}\nset -x\n{script_of(language, code, home)}", clone, environment)
            verdict = f"FAILED with status {status}" if status else "ok"
            print(f"== {page}:{line} {verdict}, {time.monotonic() - started:.0f} s", flush=True)
            if status:
                failed.append(f"{page}:{line}")
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        failures = walk(sys.argv[1:], Path(folder))
    sys.exit(f"failed: {', '.join(failures)}" if failures else 0)
