"""One point of a sweep, as a worker runs it."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from kvloom.flows.sweep.commands import failure_of, find_command
from kvloom.flows.sweep.identity import code_digest, input_digests
from kvloom.spec.effect import collecting
from kvloom.spec.errors import KvloomError, ToolError
from kvloom.spec.results import as_data
from kvloom.spec.tools.cache import digest

# These describe the machine, and would make two runs of one sweep differ.
_TIMINGS = ("cpu_s", "build_s", "run_s", "build_reused")

OTHER_CODE = (
    "a worker has other code or other input files; install the same kvloom, "
    "NumPy, Numba and Amaranth there, and share the files under the same paths"
)

# The working folder belongs to the process, and a worker may have several threads.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    """``key`` names the result. With ``verify``, the worker checks that it would get that key."""

    command: str
    values: Mapping[str, Any]
    seed: int
    key: str
    folder: str
    verify: bool


@dataclass(frozen=True)
class Record:
    """A point with ``results`` is finished, even if ``error`` says that a check failed.

    ``no_effect`` gives the reason for each of its flags that changed nothing.
    """

    results: Mapping[str, Any] = field(default_factory=dict)
    error: str = ""
    no_effect: Mapping[str, str] = field(default_factory=dict)


def key_of(command: str, resolved: Mapping[str, Any], seed: int) -> str:
    inputs = input_digests(resolved.values())
    return digest(code_digest(), json.dumps([command, resolved, seed, inputs], sort_keys=True))


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    """The folder that the command was given in, if this worker has it."""
    with _one_at_a_time, chdir(folder) if os.path.isdir(folder) else nullcontext():
        yield


def run_point(job: Job) -> Record:
    """Never raises: a failure is recorded, and the sweep goes on."""
    try:
        with working_in(job.folder):
            command = find_command(job.command)
            if job.verify and key_of(job.command, command.resolve(job.values), job.seed) != job.key:
                raise ToolError(OTHER_CODE)
            with collecting() as reasons:
                result = command.run(job.values, job.seed)
            return Record(dict(_columns(as_data(result))), failure_of(result), reasons)
    except KvloomError as error:
        return Record(error=str(error))
    except Exception as error:
        return Record(error=f"{type(error).__name__}: {error}")


def _columns(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined by dots. A list of numbers leaves its maximum; notes, their text."""
    for name, value in data.items():
        if name in _TIMINGS:
            continue
        if isinstance(value, Mapping):
            yield from _columns(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            yield prefix + name, value
        elif name == "notes":
            yield prefix + name, "; ".join(value)
        elif value and all(type(item) in (int, float) for item in value):
            yield f"{prefix}{name}.max", max(value)
