"""Turning an FST file into a VCD, so that one comparison serves both.

pywellen does the reading, in a process of its own: on a damaged file it can panic or abort, and
it prints remarks to standard output.
"""

import gzip
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from kvloom.spec.errors import InputError

# Block type 0 and its length; then start and end times, the writer, and the time offset.
_MAGIC = struct.pack(">BQ", 0, 329)
_HEADER = struct.Struct(">9xQQ49x128s120xq")
_WRAPPED, _WRAPPER_BYTES = b"\xfe\0\0", 17


def is_fst(start: bytes) -> bool:
    return start.startswith((_MAGIC, _WRAPPED))


def fst_to_vcd(source: Path, target: Path, shown: Path) -> None:
    """``shown`` is the name that the user knows the file by."""
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["the reader stopped"])[-1][:200]
        raise InputError(
            f"{shown} is a damaged or cut-off FST file ({cause}); "
            "let the simulation finish, or dump a VCD"
        )


def _convert(source: Path, out: TextIO) -> None:
    import pywellen

    start, end, writer, time_zero = _read_header(source)
    waveform = pywellen.Waveform(str(source), stream_only=True)  # type: ignore[attr-defined]
    writer = writer.partition(b"\0")[0].decode(errors="replace").replace("$", "")
    out.write(f"$version {writer} $end\n$timescale {waveform.timescale} $end\n")
    out.write(f"$timezero {time_zero} $end\n")
    variables = list(waveform.all_vars())
    records: dict[str, Callable[[Any], str]] = {}
    for variable in variables:
        code = str(variable.signal_id)
        kind = _kind(variable)
        # pywellen makes a scope of each index: `mem.[3]`.
        name = variable.full_name.replace(".[", "[")
        short = re.sub(r"\D", "", code)
        out.write(f"$var {kind} {variable.bitwidth or 1} {short} {name}{_range(variable)} $end\n")
        records[code] = _formatter(kind, short)
    out.write(f"$enddefinitions $end\n#{start}\n")

    now = start

    def change(time: int, signal: object, value: Any) -> None:
        nonlocal now
        if time != now:
            out.write(f"#{time}\n")
            now = time
        out.write(records[str(signal)](value))

    waveform.stream_changes(change, variables)
    out.write(f"#{max(end, now)}\n")


def _read_header(source: Path) -> tuple[int, int, bytes, int]:
    with source.open("rb") as file:
        if file.read(_WRAPPER_BYTES).startswith(_WRAPPED):
            return _HEADER.unpack(gzip.GzipFile(fileobj=file).read(_HEADER.size))
        file.seek(0)
        return _HEADER.unpack(file.read(_HEADER.size))


def _kind(variable: Any) -> str:
    if variable.is_real or variable.is_string:
        return "real" if variable.is_real else "string"
    return "event" if variable.var_type == "Event" else "wire"


def _range(variable: Any) -> str:
    """pywellen keeps the declared range to itself."""
    return f" [{variable.bitwidth - 1}:0]" if (variable.bitwidth or 1) > 1 else ""


def _formatter(kind: str, code: str) -> Callable[[Any], str]:
    if kind == "event":
        return lambda value: f"1{code}\n"
    if kind == "real":
        return lambda value: f"r{value!r} {code}\n"
    if kind == "string":
        return lambda value: f"s{_escape(value)} {code}\n"
    return lambda value: f"b{value:b} {code}\n" if type(value) is int else f"b{value} {code}\n"


def _escape(text: str) -> str:
    return "".join(
        chr(b) if 32 < b < 127 and b != ord("\\") else f"\\{b:03o}" for b in text.encode()
    )


if __name__ == "__main__":
    with Path(sys.argv[2]).open("w", encoding="utf-8") as vcd:
        _convert(Path(sys.argv[1]), vcd)
