"""Verilator's ``coverage.dat``: reading, merging, and judging its lines and toggles."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kvloom.sim.coverage.points import CoverPoint

_HEADING = "# SystemC::Coverage-3\n"
_RECORD = re.compile(r"^C '(.*)' (\d+)$", re.MULTILINE)
_FIELD = re.compile("\x01([^\x02]*)\x02([^\x01]*)")
_CHECK = "it runs only if an assertion fails"

Counts = Counter[str]
"""By Verilator's key for a point."""


class Point(NamedTuple):
    """All instances of a module count together. ``what`` is a branch, or a toggle's signal."""

    file: str
    line: int
    column: int
    what: str


@dataclass(frozen=True)
class Hole:
    """``text`` is the line's. With ``excluded``, the reason why it does not count."""

    file: str
    line: int
    what: str
    text: str
    excluded: str | None = None


@dataclass(frozen=True)
class Score:
    reached: int
    total: int

    @property
    def share(self) -> float:
        return self.reached / self.total if self.total else 1.0

    def __add__(self, other: "Score") -> "Score":
        return Score(self.reached + other.reached, self.total + other.total)


@dataclass(frozen=True)
class CodeCoverage:
    """``untoggled`` has each signal with a bit that never rose or never fell."""

    lines: Score
    toggles: Score
    holes: tuple[Hole, ...]
    untoggled: tuple[Hole, ...]


def read_counts(text: str) -> Counts:
    counts = Counter[str]()
    for key, count in _RECORD.findall(text):
        counts[key] += int(count)
    return counts


def as_text(counts: Counts, points: Iterable[CoverPoint], design: str) -> str:
    """For ``verilator_coverage``, with the bench's points as its user coverage."""
    records = dict(counts)
    for point in points:
        fields = {
            "t": "user",
            "page": f"v_user/{design}",
            "o": re.sub("[\x01\x02\n]", " ", point.name),
            "s": point.goal,
        }
        records["".join(f"\x01{name}\x02{value}" for name, value in fields.items())] = point.hits
    return _HEADING + "".join(f"C '{key}' {count}\n" for key, count in records.items())


def judge(counts: Counts, sources: Mapping[str, bytes]) -> CodeCoverage:
    """``sources`` are those of the build, by their names below ``rtl/``."""
    hits: dict[bool, Counter[Point]] = {False: Counter(), True: Counter()}
    for key, count in counts.items():
        fields = dict(_FIELD.findall(key))
        if (file := fields["f"].removeprefix("rtl/")) in sources:
            point = Point(file, int(fields["l"]), int(fields.get("n", 0)), fields["o"])
            hits[fields["page"].startswith("v_toggle")][point] += count
    texts = {file: content.decode().splitlines() for file, content in sources.items()}
    lines, toggles = hits[False], hits[True]

    holes = tuple(
        Hole(
            at.file,
            at.line,
            at.what,
            texts[at.file][at.line - 1].strip(),
            _exclusion(at, texts[at.file]),
        )
        for at in sorted(lines)
        if not lines[at]
    )
    reached = len(lines) - len(holes)
    missed = Counter(
        at._replace(column=0, what=re.split(r"[\[:]", at.what)[0])
        for at, n in toggles.items()
        if not n
    )
    untoggled = (
        Hole(at.file, at.line, at.what, f"{n} transitions are missing")
        for at, n in sorted(missed.items())
    )
    return CodeCoverage(
        lines=Score(reached, reached + sum(not hole.excluded for hole in holes)),
        toggles=Score(len(toggles) - missed.total(), len(toggles)),
        holes=holes,
        untoggled=tuple(untoggled),
    )


def _exclusion(point: Point, lines: list[str]) -> str | None:
    fails = point.what == "if" and re.match(r"\s*if \(!", lines[point.line - 1])
    statement = " ".join(lines[point.line - 1 : point.line + 8]).partition(";")[0]
    return _CHECK if fails and "$error" in statement else None
