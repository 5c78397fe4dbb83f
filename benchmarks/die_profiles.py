"""The error of the GPU dies against published timings, and the cost of asking a profile.

FOLDER holds the public files that docs/die-profiles.md lists, under the names used below.

usage: python benchmarks/die_profiles.py [FOLDER]
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np

from kvloom.flows.dies import load_die
from kvloom.model.die.measured import AttentionRow, GemmRow, stacked
from kvloom.model.die.profile import Die, Kernel
from kvloom.model.die.roofline import Roofline
from kvloom.model.die.work import Heads
from kvloom.model.pim import stack
from kvloom.spec.pim.stack import StackParams

Rows = list[GemmRow] | list[AttentionRow]
LLAMA_2_7B_KV_HEADS = 32
GPT3_HIDDEN, GPT3_GPUS = 12288, 4
GPT3_TOKENS = {"prefill": 8 * 2048, "decode": 8}


def _records(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def linear_rows(folder: Path, gpu: str, size: str) -> list[GemmRow]:
    rows = []
    for record in _records(folder / f"vidur-{gpu}-llama-2-{size}-linear.csv"):
        gpus, tokens, heads, kv_heads, hidden, mlp = map(int, list(record.values())[:6])
        shapes = {
            "attn_pre_proj": (hidden, (heads + 2 * kv_heads) * (hidden // heads) // gpus),
            "attn_post_proj": (hidden // gpus, hidden),
            "mlp_up_proj": (hidden, 2 * mlp // gpus),
            "mlp_down_proj": (mlp // gpus, hidden),
        }
        for name, (inputs, outputs) in shapes.items():
            time_s = float(record[f"time_stats.{name}.median"]) / 1e3
            rows.append(GemmRow(tokens=tokens, inputs=inputs, outputs=outputs, time_s=time_s))
    return rows


def gpt3_rows(folder: Path, phase: str) -> list[GemmRow]:
    """The QKV, output, up and down projections."""
    times = (folder / f"llmcompass-a100-gpt3-layer-{phase}.csv").read_text().split()
    whole, share = GPT3_HIDDEN, GPT3_HIDDEN // GPT3_GPUS
    lines = {0: (whole, 3 * share), 3: (share, whole), 4: (whole, 4 * share), 5: (4 * share, whole)}
    return [
        GemmRow(
            tokens=GPT3_TOKENS[phase], inputs=inputs, outputs=outputs, time_s=float(times[line])
        )
        for line, (inputs, outputs) in lines.items()
    ]


def attention_rows(folder: Path, phase: str, *, fitted: bool) -> list[AttentionRow]:
    rows = []
    for record in _records(folder / f"aiconfigurator-a100-attention-{phase}.csv"):
        heads, kv_heads, head_dim, requests, length, step = map(int, list(record.values())[:6])
        queries, prefix = (length, 0) if phase == "prefill" else (1, length + step - 1)
        if (kv_heads == LLAMA_2_7B_KV_HEADS) == fitted:
            shape = {"heads": heads, "kv_heads": kv_heads, "head_dim": head_dim}
            load = {"requests": requests, "queries": queries, "prefix": prefix}
            rows.append(AttentionRow.of(shape, load, {"time_s": float(record["latency"]) / 1e3}))
    return rows


def times_s(die: Die, kernel: Kernel, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """What the kernel says, and what was measured."""
    said = kernel.cost(die, stacked([row.work for row in rows])).time_s
    return said, np.array([row.time_s for row in rows])


def fit(die: Die, rows: Rows) -> Roofline:
    work = stacked([row.work for row in rows])
    return Roofline.fit(die, work, np.array([row.time_s for row in rows]))


def errors(folder: Path) -> None:
    a100, h100 = load_die("a100"), load_die("h100")
    for die in (a100, h100):
        print(die.name, "gemm:", fit(die, linear_rows(folder, die.name, "7b")))
    for phase in GPT3_TOKENS:
        print(f"a100 {phase}:", fit(a100, attention_rows(folder, phase, fitted=True)))
    cases: list[tuple[Die, str, str, Rows]] = [
        (die, "gemm", "Llama-2-70B", linear_rows(folder, die.name, "70b")) for die in (a100, h100)
    ]
    for phase in GPT3_TOKENS:
        cases.append((a100, "gemm", f"GPT-3 {phase}", gpt3_rows(folder, phase)))
        cases.append((a100, phase, "other heads", attention_rows(folder, phase, fitted=False)))
    for die, kernel, label, rows in cases:
        said, measured = times_s(die, die.kernels[kernel], rows)
        off, plain = said / measured - 1, times_s(die, Roofline(), rows)[0] / measured - 1
        print(
            f"{die.name} {kernel}, {label}, {len(rows)} rows: mean {abs(off).mean():.1%}, worst "
            f"{abs(off).max():.1%}, of the sum {said.sum() / measured.sum() - 1:+.1%}; plain "
            f"roofline {abs(plain).mean():.1%}, which {(plain > 0).sum()} rows beat",
            *([np.round(off, 3)] if len(rows) < 5 else []),
        )


def speed() -> None:
    heads, pim = Heads.plain(8, 1, 128), StackParams(device="attn-pim")
    a100, attn_pim = load_die("a100"), load_die("attn-pim")
    asks = {
        "a100 profile": (10_000, lambda: a100.decode(heads, 5000, 90)),
        "attn-pim profile": (10_000, lambda: attn_pim.decode(heads, 5000, 90)),
        "attn-pim twin": (20, lambda: stack.attention(pim, context=5000, heads=90, queries=8)),
    }
    for name, (count, ask) in asks.items():
        ask()
        start = time.process_time()
        for _ in range(count):
            ask()
        print(f"{name}: {(time.process_time() - start) / count * 1e6:,.0f} µs a decode kernel")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        errors(Path(sys.argv[1]))
    speed()
