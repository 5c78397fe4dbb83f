"""The host's CPU time for one token of Qwen3-0.6B: the C driver against the first release's Python.

Both make a token's work for a 2x2 core, and neither waits for one. With ``--core``, it instead runs
one layer of a config from ``kvloom fit`` on the Verilated core, beside ``kvloom meshkv``'s figure.

usage: python benchmarks/driver.py [--core build/fit/core.toml]
"""

import argparse
import tempfile
import tomllib
from pathlib import Path

from earlier import RELEASE, checked_out, numbers_from

from kvloom import AcceleratorParams, MeshkvParams, generate, load_board, meshkv
from kvloom.flows.inputs.boards import shared_rate
from kvloom.flows.inputs.shapes import fit_model
from kvloom.spec.tools import require_tool, run_command

QWEN = {"layers": 28, "heads": 16, "kv_heads": 8, "head_dim": 128, "mesh": "2x2", "fabric": "near"}
CONTEXTS = (1024, 32768)
PYTHON = """
import time
import numpy as np
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.model.axi.beats import command_bytes, read_results, result_size
from kvloom.model.meshkv.host import Host
p = AcceleratorParams(**{shape}, context={tokens})
host, q = Host(p), np.ones((1, p.heads, p.head_dim), np.uint16)
started = time.process_time()
for layer in range(p.layers):
    new = host.append(layer, p.context - 1, q[:, : p.kv_heads], q[:, : p.kv_heads])
    command_bytes(p, [new, *host.attention(layer, p.context, q=q).phases])
    read_results(p, bytes(p.heads * result_size(p)))
print(time.process_time() - started)
"""


def build(params: AcceleratorParams, folder: Path, device: str) -> Path:
    driver = generate("meshkv", params, out=folder).driver[0].parent
    program = Path(__file__).with_name("driver_token.c").absolute()
    command = ["make", f"PROGRAM={program}", f"DEVICE={device}"]
    run_command(command, cwd=driver, env=require_tool("verilator").environment())
    return driver / program.stem


def host_times(folder: Path) -> None:
    program = build(AcceleratorParams.of(QWEN, {"context": max(CONTEXTS)}), folder, "xdma")
    with checked_out(RELEASE) as earlier:
        for tokens in CONTEXTS:
            (then,) = numbers_from(PYTHON.format(shape=QWEN, tokens=tokens), earlier)
            said = run_command([program, str(tokens), "1000", str(QWEN["layers"])]).stdout
            now = float(said.split()[0])
            times = f"C {now * 1e3:.3f} ms, Python {then * 1e3:.0f} ms"
            print(f"{tokens:6,} tokens: {times}, {then / now:,.0f}x")


def on_the_rtl(config: Path, folder: Path) -> None:
    values = tomllib.loads(config.read_text())
    values["board"] = values.pop("memory")
    del values["format_version"]
    p = MeshkvParams.of(values)
    twin, (p, _, _) = meshkv(p), fit_model(p, p.model, p.window)
    rate = shared_rate(p.replace(layers=1), load_board(values["board"]))
    program = build(p.part(AcceleratorParams), folder, "verilated")
    memory = f"latency={p.memory_latency} rate={rate}"
    cycles = int(run_command([program, str(p.context), "1", "1", memory]).stdout.split()[1])
    ratio = cycles * p.layers / twin.cycles
    print(f"a layer takes {cycles:,} cycles behind AXI, which is {ratio:.3f} of the twin's")
    share = twin.memory_utilisation
    print(f"memory utilisation {share / ratio:.1%}, where the twin has {share:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--core", type=Path)
    config = parser.parse_args().core
    with tempfile.TemporaryDirectory() as folder:
        on_the_rtl(config, Path(folder)) if config else host_times(Path(folder))


if __name__ == "__main__":
    main()
