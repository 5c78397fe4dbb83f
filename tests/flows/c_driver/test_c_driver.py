"""The generated C driver, under both sanitizers, on one Verilated build of the core."""

import random
import re
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from kvloom.flows.generate import generate
from kvloom.model.axi.unstalled import planned_attention
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv import operations
from kvloom.model.meshkv.exact import exact_attention
from kvloom.model.meshkv.session import Session
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fp import BF16, FP16
from kvloom.spec.meshkv_axi import meshkv_view
from kvloom.spec.tools import require_tool, run_command

HERE = Path(__file__).parent
CORE = AcceleratorParams(
    mesh="2x1", payload_bits=128, layers=30, heads=24, kv_heads=12, head_dim=128, batch=3,
    block_tokens=8, context=256, contexts=2, swaps=0,
)  # fmt: skip
MODELS = {"GPT-2": (12, 12, 12, 64), "SmolLM2": (30, 9, 3, 64), "Qwen3-0.6B": (28, 16, 8, 128)}
TINY = (2, 4, 2, 20)
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
STRICT = f"-O1 -std=c99 -pedantic -Wall -Wextra -Werror {SANITIZE}"
ERRORS = {
    int(number): name
    for name, number in re.findall(
        r"MESHKV_(\w+) = (-\d+)", (HERE.parents[2] / "flows/generate/driver/meshkv.h").read_text()
    )
} | {-99: "DIED"}


def make(folder, program, *settings):
    command = ["make", f"PROGRAM={program}", f"CFLAGS={STRICT}", f"LDFLAGS={SANITIZE}", *settings]
    run_command(command, cwd=folder, env=require_tool("verilator").environment())
    return folder / program.stem


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return generate("meshkv", CORE, out=tmp_path_factory.mktemp("core")).driver[0].parent


@pytest.fixture(scope="module")
def player(folder):
    return make(folder, HERE / "play.c")


class Host:
    """Plays the driver, and keeps what each stream should hold, to check every output by."""

    def __init__(self, process):
        self.process, self.rng = process, np.random.default_rng(0)
        self.twin, self.held = Session(CORE, payloads=True), {}

    def call(self, *words, data=()):
        line = " ".join(map(str, words)).encode()
        self.process.stdin.write(line + b"\n" + b"".join(each.tobytes() for each in data))
        self.process.stdin.flush()
        result, _, self.said = self.process.stdout.readline().decode().partition(" ")
        return ERRORS.get(int(result), int(result))

    def open(self, shape, scale=0):
        self.layers, self.heads, self.kv_heads, self.dim = shape
        self.scale = scale / 65536 or None
        return self.call("open", *shape, scale)

    def numbers(self, *shape):
        return to_bits(FP16, self.rng.normal(size=(*shape, self.dim)))

    def join(self, tokens=0):
        stream = self.call("join")
        for layer in range(self.layers):
            self.held[stream, layer] = self.numbers(2, 0, self.kv_heads)
            assert self.load(stream, layer, tokens) == 0
        return stream

    def fork(self, parent, tokens):
        stream = self.call("fork", parent, tokens)
        for layer in range(self.layers):
            self.held[stream, layer] = self.held[parent, layer][
                :, : self.call("length", stream, layer)
            ]
        return stream

    def load(self, stream, layer, tokens):
        new = self.numbers(2, tokens, self.kv_heads)
        if (result := self.call("load", stream, layer, tokens, data=new)) == 0:
            self.held[stream, layer] = np.hstack([self.held[stream, layer], new])
        return result

    def step(self, layer, streams, window=0, adds=1):
        q, new = (
            self.numbers(len(streams), self.heads),
            self.numbers(2, len(streams), self.kv_heads),
        )
        if result := self.call("step", layer, window, adds, *streams, data=[q, *new[: 2 * adds]]):
            return result
        output = np.frombuffer(self.process.stdout.read(4 * q.size), "<f4").reshape(q.shape)
        for n, stream in enumerate(streams):
            self.held[stream, layer] = np.hstack([self.held[stream, layer], new[:, n : n + adds]])
        self.check(layer, streams, window, q, output)
        return 0

    def check(self, layer, streams, window, q, output):
        longest = max(self.held[stream, layer].shape[1] for stream in streams)
        cache = np.zeros((2, CORE.batch, CORE.kv_heads, longest, CORE.head_dim), np.uint16)
        attends = []
        for n, stream in enumerate(streams):
            kv = self.held[stream, layer].swapaxes(1, 2)
            tokens = range(kv.shape[2])[-window:]
            cache[:, stream, : self.kv_heads, : tokens.stop, : self.dim] = kv
            groups = q[n].reshape(self.kv_heads, -1, self.dim)
            attends.append(operations.attend(CORE, stream, layer, tokens, groups, self.scale))
            scaled = (
                to_floats(FP16, q[n]).astype(float) * (self.scale or self.dim**-0.5) * self.dim**0.5
            )
            exact = exact_attention(scaled, *to_floats(FP16, kv[:, :, -window:]))
            assert np.abs(output[n] - exact).max() < 1e-3 * np.abs(exact).max()
        self.twin.preload(layer, *cache)
        wanted = planned_attention(self.twin, attends)[:, : self.dim]
        assert wanted.tobytes() == output.tobytes()


@contextmanager
def playing(player, settings="stall=0.2"):
    with subprocess.Popen(
        [player, settings], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        yield Host(process)
    assert process.returncode == 0


def test_one_build_runs_three_models_and_then_streams_that_come_and_go(player):
    with playing(player) as host:
        for shape in MODELS.values():
            assert host.open(shape) == 0
            stream = host.join()
            for layer in range(host.layers):
                if layer in (0, host.layers - 1):
                    assert host.load(stream, layer, 17) == 0
                assert host.step(layer, [stream]) == 0

        assert host.open(TINY, scale=9000) == 0
        first, second = host.join(45), host.join(3)
        third = host.fork(first, 43)
        assert host.call("length", third, 1) == 40
        assert host.call("join") == "NO_STREAM"
        streams = [first, second, third]
        for step in range(12):
            if step == 5:  # Its frames go to a newcomer, but for those that the third shares.
                assert host.call("leave", first) == 0
                streams = [third, host.join(60), second]
            for layer in range(host.layers):
                assert host.step(layer, streams, window=11 * layer) == 0
        assert host.step(0, [second], adds=0) == 0


def test_running_out_of_frames_loses_nothing(player):
    sizes = meshkv_view(CORE).constants
    with playing(
        player, f"bytes={2 * (3 * sizes['frame_bytes'] + 2 * sizes['buffer_bytes'])}"
    ) as host:
        assert host.open(TINY) == 0
        first, second = host.join(32), host.join(7)
        assert host.load(second, 0, 10) == "NO_FRAME"
        assert host.step(0, [second, first]) == "NO_FRAME"
        assert "let a stream leave" in host.said
        assert [host.call("length", stream, 0) for stream in (first, second)] == [32, 7]
        assert host.step(0, [first, second], adds=0) == 0
        assert host.call("leave", second) == 0
        assert host.step(0, [first]) == 0


def test_the_core_reports_and_recovers_from_240_mishaps(player):
    pick, seen = random.Random(1), Counter()
    expected = {"memory": "MEMORY_ERROR", "die": "DIED"}
    with playing(player) as host:
        assert host.open((1, 2, 1, 24)) == 0
        streams = [host.join(9)]
        streams.append(host.fork(streams[0], 9))
        for case in range(240):
            kind = ("flip", "garble", "field", "cut", "shorten", "memory", "die")[case % 7]
            host.call(kind, pick.randrange({"memory": 500, "die": 600}.get(kind, 1 << 20)))
            result = host.step(0, streams, window=12)
            assert result == expected.get(kind, "REFUSED") or "read of the list" in host.said
            seen[host.said] += 1
            assert host.step(0, streams, window=12 * (case % 40 != 39)) == 0
    assert len(seen) >= 11, seen


def test_bad_calls_are_refused(player):
    with playing(player) as host:
        for shape in ((31, 4, 2, 8), (1, 25, 1, 8), (1, 4, 3, 8), (1, 4, 0, 8), (1, 1, 1, 129)):
            assert host.open(shape) == "BAD_MODEL"
        assert host.open(TINY, scale=1) == "BAD_MODEL"
        assert host.open(TINY) == 0
        stream = host.join()
        assert host.step(0, [stream], adds=0) == host.step(2, [stream]) == "BAD_ARGUMENT"
        assert host.step(0, [stream, stream]) == host.step(0, [7]) == "BAD_ARGUMENT"
        assert host.call("fork", stream, 1) == host.call("leave", -1) == "BAD_ARGUMENT"
        assert host.load(stream, 0, 257) == "TOO_LONG"
    with playing(player, "bytes=200000") as host:
        assert host.open(TINY) == "NO_MEMORY"


def test_operands_are_rounded_as_numpy_does(player):
    rng = np.random.default_rng(0)
    halves = rng.integers(0, 0x7BFF, 500).astype(np.uint16)
    ties = (to_floats(FP16, halves).astype(float) + to_floats(FP16, halves + 1)) / 2
    values = np.float32(
        [*ties, *-ties * 1.0001, 0, 1e-9, 2.0**-25, 65519, 65520, 1e9, np.inf, np.nan]
    )
    with playing(player) as host, np.errstate(over="ignore"):
        found = [host.call("operand", bits) for bits in values.view(np.uint32)]
        assert found == values.astype(np.float16).view(np.uint16).tolist()


def test_the_example_runs(folder, player):
    assert (
        "64 tokens shared"
        in run_command([make(folder, HERE.parents[2] / "examples/decode.c")]).stdout
    )


def test_uio_finds_its_device_and_its_buffer(folder, tmp_path):
    files = {
        "sys/class/uio/uio0/name": b"axi-pmon\n",
        "sys/class/uio/uio4/name": b"meshkv\n",
        "sys/class/u-dma-buf/meshkv_cache/phys_addr": b"0x0000000860000000\n",
        "sys/class/u-dma-buf/meshkv_cache/size": b"8192\n",
        "dev/uio4": bytes(16) + b"\x2a" + bytes(4079),
        "dev/meshkv_cache": bytes(16) + b"head" + bytes(8172),
    }
    root = f"CPPFLAGS=-DMESHKV_ROOT='\"{tmp_path}\"'"
    touch = make(folder, HERE / "touch.c", "DEVICE=uio", root)
    assert "No such device" in run_command([touch], check=False).stdout
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert run_command([touch]).stdout == "2a head 860000000 2000\n"
    registers = (tmp_path / "dev/uio4").read_bytes()
    assert (registers[0], registers[0x20:0x24]) == (1, b"abcd")
    assert (tmp_path / "dev/meshkv_cache").read_bytes()[8:12] == b"list"


def test_xdma_uses_the_driver_s_four_files(folder, tmp_path):
    touch = make(folder, HERE / "touch.c", "DEVICE=xdma")
    assert "No such file" in run_command([touch, tmp_path / "card"], check=False).stdout
    files = {"user": bytes(16) + b"\x2a" + bytes(99), "h2c_0": b"", "c2h_0": bytes(16) + b"head"}
    for end, content in (files | {"events_0": bytes(4)}).items():
        (tmp_path / f"card_{end}").write_bytes(content)
    assert run_command([touch, tmp_path / "card"]).stdout == "2a head 0 200000000\n"
    assert (tmp_path / "card_user").read_bytes()[0x20:0x24] == b"abcd"
    assert (tmp_path / "card_h2c_0").read_bytes() == bytes(8) + b"list"


def test_a_prefix_renames_the_driver_and_bf16_is_its_own_rounding(tmp_path):
    small = {
        "mesh": "1x1",
        "fabric": "near",
        "payload_bits": 64,
        "head_dim": 8,
        "kv_format": "bf16",
    }
    files = generate("meshkv", small, out=tmp_path, prefix="left").driver
    assert not any(re.search(r"(?i)(?<!left_)meshkv", file.read_text()) for file in files)
    values = np.float32([1.00390625, 1.01171875, -3.1e38, 3.4e38, 1e-40])
    calls = (
        f"left_meshkv_operand({float(x).hex()}f) != {n}"
        for x, n in zip(values, to_bits(BF16, values), strict=True)
    )
    program = tmp_path / "use.c"
    program.write_text(
        f'#include "left_meshkv.h"\nint main(void) {{ return {" || ".join(calls)}; }}\n'
    )
    run_command([make(files[0].parent, program, "DEVICE=xdma")])
