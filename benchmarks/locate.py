"""How often ``cosim --rtl`` names the very net whose statement was changed.

It changes one operator at a time, at random, in a design's generated Verilog.

usage: python benchmarks/locate.py [DESIGN ...] [--changes 20] [--seed 1]
"""

import argparse
import random
import re
import tempfile
from pathlib import Path

from kvloom import cosim, generate

SWAPS = {
    "&": "|", "|": "&", "^": "|", "+": "-", "-": "+", "*": "+", "==": "!=", "!=": "==",
    "<": ">=", ">": "<", ">=": "<", "<<": ">>", ">>": "<<", ">>>": "<<",
}  # fmt: skip
OPERATOR = re.compile(rf"(?<= )({'|'.join(map(re.escape, SWAPS))})(?= )")
STATEMENT = re.compile(r"^  (?:assign [^;]*;|always @.*?\n  end$)", re.MULTILINE | re.DOTALL)
TARGET = re.compile(r"(\w+)(?:\[[^=;]*\])?\s<?=\s")


def sites(files: tuple[Path, ...]) -> list[tuple[Path, re.Match[str], str]]:
    """Each operator of the logic, with the net that its statement drives."""
    found = []
    for file in files:
        text = file.read_text().partition("`ifndef SYNTHESIS")[0]
        for statement in STATEMENT.finditer(text):
            net = TARGET.findall(statement[0])[-1]
            found += [(file, each, net) for each in OPERATOR.finditer(text, *statement.span())]
    return found


def measure(design: str, changes: int, seed: int, folder: Path) -> None:
    caught = located = 0
    for file, operator, net in random.Random(seed).sample(
        sites(generate(design, out=folder).verilog), changes
    ):
        good = file.read_text()
        file.write_text(good[: operator.start()] + SWAPS[operator[0]] + good[operator.end() :])
        result = cosim(design, rtl=folder)
        file.write_text(good)
        inner = result.first_inner_divergence
        is_right = bool(inner) and (inner.file, inner.net.split(".")[-1]) == (file, net)
        caught, located = caught + (not result.match), located + is_right
        verdict = "not caught" if result.match else "located" if is_right else f"MISSED: {inner}"
        print(f"  {operator[0]:3} of {net} in {file.name}: {verdict}", flush=True)
    print(f"{design}: {caught} of {changes} caught, and {located} of those located")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=["router", "mac"])
    parser.add_argument("--changes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for design in args.designs:
        with tempfile.TemporaryDirectory() as folder:
            measure(design, args.changes, args.seed, Path(folder))


if __name__ == "__main__":
    main()
