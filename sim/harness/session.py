"""A running simulator, with the cocotb player in it."""

import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import find_libpython
import numpy as np
from cocotb_tools import config as cocotb_config
from numpy.typing import NDArray

from kvloom.sim.frame import Frame
from kvloom.sim.harness.build import Build
from kvloom.sim.harness.engine import Engine, Response
from kvloom.sim.harness.packing import Rows
from kvloom.sim.harness.transport import BitStrings, Rings
from kvloom.sim.harness.wrapper import TOP
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.tools import check_resources, excerpt
from kvloom.spec.tools.process import child

_PERIOD_PS = 10_000
_START_S = 120
_VERILATOR_ERROR = re.compile(r"^\[(?P<time>\d+)\] %(?:Error|Fatal): (?P<text>.*)", re.MULTILINE)
_ICARUS_ERROR = re.compile(
    r"^(?:ERROR|FATAL): (?P<text>.*)\n\s+Time: (?P<time>\d+) +Scope: (?P<scope>\S+)", re.MULTILINE
)


def _silence_limit_s() -> float:
    text = os.environ.get("KVLOOM_SIM_TIMEOUT") or "120"
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InputError(f"KVLOOM_SIM_TIMEOUT={text}: give a number of seconds above zero")


class Session(Engine):
    """Use it in a ``with`` block, which ends the simulator's process."""

    def __init__(
        self, build: Build, inputs: Frame, outputs: Frame, plusargs: Sequence[str] = ()
    ) -> None:
        self.absent = build.absent
        self._limit_s = _silence_limit_s()
        self._cycle = self._log_size = 0
        self._assertion: tuple[int, str] | None = None
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kvloom-"))
            self._folder = Path(folder)
            self._transport = transport = (
                Rings(stack, inputs, outputs)
                if build.direct
                else BitStrings(stack, folder, inputs, outputs)
            )
            self._log = os.open(f"{folder}/log", os.O_RDWR | os.O_CREAT | os.O_APPEND)
            their_requests, requests = os.pipe()
            self._replies, their_replies = os.pipe()
            self._requests = stack.enter_context(open(requests, "wb", buffering=0))
            for descriptor in (self._log, self._replies):
                stack.callback(os.close, descriptor)
            player = {"KVLOOM_PLAYER": f"{their_requests} {their_replies}"} | transport.environment
            try:
                simulator = child(
                    [*build.command, *plusargs],
                    cwd=folder,
                    env=cocotb_environment(TOP, f"{__package__}.player") | player,
                    pass_fds=(their_requests, their_replies, *transport.files),
                    stdout=self._log,
                    stderr=self._log,
                )
                self._process = stack.enter_context(simulator)
            except OSError as error:
                raise ToolError(f"cannot run {build.command[0]}: {error.strerror}") from None
            finally:
                os.close(their_requests)
                os.close(their_replies)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def submit(self, resets: NDArray[np.bool_], inputs: Rows) -> None:
        request = self._transport.put(resets, inputs)
        with suppress(BrokenPipeError):  # `collect` will say why it has gone.
            self._requests.write(f"{request}\n".encode())

    def collect(self) -> Response:
        stopped = self._wait()
        values, unknown = self._transport.take()
        self._cycle += len(values)
        log = self._recent_log()
        failure = self._assertion = self._assertion or _failed_assertion(log)
        if stopped and not failure:
            with suppress(subprocess.TimeoutExpired):
                check_resources("the simulator", self._process.wait(1), log)
            if self._cycle == 0 and "Traceback" in log:
                raise ToolError(f"cocotb did not start in the simulator:\n{log[-1500:]}")
            failure = self._cycle, f"{stopped}\n{excerpt(log, 4)}".strip()
        return Response(values, unknown, failure)

    def end(self, name: str) -> Path | None:
        """Let the simulator finish, and return the file ``name`` if it wrote that as it did."""
        self._requests.close()
        try:
            self._process.wait(self._limit_s)
        except subprocess.TimeoutExpired:
            return None
        return self._folder / name if (self._folder / name).exists() else None

    def _wait(self) -> str | None:
        """Return nothing when the batch is done, or else what became of the simulator."""
        size, since = 0, time.monotonic()
        while not select.select([self._replies], [], [], min(1.0, self._limit_s))[0]:
            if size != (size := self._transport.cycles_done()):
                since = time.monotonic()
            # Loading a large design takes far longer than any of its cycles.
            limit_s = self._limit_s if self._cycle or size else self._limit_s + _START_S
            if time.monotonic() - since > limit_s:
                return (
                    f"the simulator stopped answering: no cycle ended in {limit_s:g} s. "
                    "Look for a combinational loop, or raise KVLOOM_SIM_TIMEOUT."
                )
        return None if os.read(self._replies, 1) else "the simulator ended early"

    def _recent_log(self) -> str:
        """What has been printed since the last call, and a little more, lest a message be cut."""
        start, self._log_size = max(0, self._log_size - 4096), os.fstat(self._log).st_size
        return os.pread(self._log, self._log_size - start, start).decode(errors="replace")


def _failed_assertion(log: str) -> tuple[int, str] | None:
    found = _VERILATOR_ERROR.search(log) or _ICARUS_ERROR.search(log)
    if not found:
        return None
    # One cycle of reset comes first, and a cycle's assertions run at the edge that ends it.
    cycle = max(0, (int(found["time"]) - 2001) // _PERIOD_PS - 1)
    text = found["text"].replace("Assertion failed in ", "in ")
    if scope := found.groupdict().get("scope"):
        text += f" (in {scope})"
    return cycle, "an assertion in the RTL failed: " + text.replace(f"{TOP}.", "")


def cocotb_environment(top: str, module: str) -> dict[str, str]:
    """What a simulator needs in order to run the cocotb tests of ``module`` on ``top``."""
    libpython = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    if not libpython:
        raise ToolError(
            f"cocotb needs Python's shared library, and {sys.executable} has none; install it "
            "(libpython3-dev on Debian), or name it in LIBPYTHON_LOC"
        )
    own = {key: value for key, value in os.environ.items() if not key.startswith("COCOTB_")}
    libraries = [str(cocotb_config.libs_dir), *filter(None, [own.get("LD_LIBRARY_PATH")])]
    return own | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "GPI_USERS": f"{libpython};{cocotb_config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": module,
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_LOG_LEVEL": "WARNING",
        "GPI_LOG_LEVEL": "ERROR",
    }
