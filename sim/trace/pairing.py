"""Which signal of one trace stands for which of the other."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from kvloom.sim.trace.signals import Signal
from kvloom.spec.diff import DiffParams
from kvloom.spec.errors import InputError

_VOTERS = 8  # Scopes that one relative name votes for, so that `clk` costs no more than others.
_FINALISTS = 32

Roots = tuple[str, str]
"""A scope of each trace, with its final dot; empty for the top."""


class Pair(NamedTuple):
    a: Signal
    b: Signal


@dataclass(frozen=True)
class Pairing:
    """``partners`` holds every name of A that has one in B, whether or not it is compared."""

    pairs: list[Pair]
    only_in_a: list[str]
    only_in_b: list[str]
    roots: Roots
    partners: dict[str, str]
    notes: list[str]


def pair_signals(in_a: Sequence[Signal], in_b: Sequence[Signal], params: DiffParams) -> Pairing:
    """Pair by ``--map``, then under the common hierarchy, then by full name; then filter."""
    a, b = _by_key(in_a, in_b), _by_key(in_b, in_a)
    partners, mapped_scopes = _apply_maps(params.map, a, b)
    free_a, free_b = a.keys() - partners.keys(), b.keys() - set(partners.values())
    roots = _common_roots(free_a, free_b, mapped_scopes, must_decide=not partners)
    for root_a, root_b in (roots, ("", "")):
        for name in _shared(free_a, free_b, (root_a, root_b)):
            partners[root_a + name] = root_b + name
            free_a.remove(root_a + name)
            free_b.remove(root_b + name)

    choice = _Choice(params)
    pairs = [
        Pair(signal.ordered_like(other), other.ordered_like(signal))
        for key, signal in a.items()
        if key in partners and choice.wants(signal.name, (other := b[partners[key]]).name)
    ]
    only_in_a = [s.name for key, s in a.items() if key in free_a and choice.wants(s.name)]
    only_in_b = [s.name for key, s in b.items() if key in free_b and choice.wants(s.name)]
    for pattern in params.only:
        if pattern not in choice.used:
            raise InputError(f"--only {pattern} matches no signal; {_hint(pattern, a)}")
    if not pairs:
        raise InputError(f"nothing to compare: {_why_nothing(a, b, partners, params)}")
    notes = [f"--ignore {p} matches no signal" for p in params.ignore if p not in choice.used]
    names = {a[key].name: b[other].name for key, other in partners.items()}
    return Pairing(pairs, only_in_a, only_in_b, roots, names, notes)


def find(name: str, known: Collection[str], what: str) -> list[str]:
    """The shallowest of the ``known`` names that are ``name`` or end in it."""
    found = [name] if name in known else [full for full in known if full.endswith(f".{name}")]
    if not found:
        raise InputError(f"{what} has no {name}; {_hint(name, known)}")
    depth = min(full.count(".") for full in found)
    return [full for full in found if full.count(".") == depth]


def _hint(name: str, known: Collection[str]) -> str:
    if not known:
        return "it declares no signals"
    leaves = {full.rpartition(".")[2].lower(): full for full in sorted(known, key=len)[::-1]}
    close = difflib.get_close_matches(name.rpartition(".")[2].lower(), leaves, n=1)
    return f"did you mean {leaves[close[0]]}?" if close else f"names look like {min(known)}"


def _why_nothing(
    a: Collection[str], b: Collection[str], partners: dict[str, str], params: DiffParams
) -> str:
    if not a or not b:
        return f"{params.b if a else params.a} declares no signals"
    if partners:
        return "--only and --ignore leave no signal that both files have"
    return (
        f"no signal of {params.a} (such as {min(a)}) has the name of one in {params.b} "
        f"(such as {min(b)}); pair them with --map NAME_IN_A=NAME_IN_B"
    )


def _key(name: str) -> str:
    """VHDL tools and older Verilators write an index as ``mem(3)``."""
    return re.sub(r"\((\d+)\)", r"[\1]", name) if "(" in name else name


def _by_key(signals: Sequence[Signal], others: Sequence[Signal]) -> dict[str, Signal]:
    """Signals under the names that they pair by, which stay distinct."""
    names = {signal.name for signal in signals}
    bare = {other.name.rpartition(".")[2] for other in others if other.width == 1}
    keyed: dict[str, Signal] = {}
    for signal in signals:
        key = _key(signal.name)
        if key.endswith("]") and signal.width == 1 and key.rpartition(".")[2] not in bare:
            stem = key.rpartition("[")[0]  # Reading an FST drops the index of a lone bit.
            key = stem if stem.rpartition(".")[2] in bare else key
        keyed[signal.name if key in names or key in keyed else key] = signal
    return keyed


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Every way to part a name into a root and the rest."""
    cut = 0
    while True:
        yield name[:cut], name[cut:]
        if not (cut := name.find(".", cut) + 1):
            return


def _shared(a: Collection[str], b: Collection[str], roots: Roots) -> list[str]:
    inside = (name[len(roots[0]) :] for name in a if name.startswith(roots[0]))
    return [name for name in inside if roots[1] + name in b]


def _apply_maps(
    maps: Sequence[str], a: Collection[str], b: Collection[str]
) -> tuple[dict[str, str], list[Roots]]:
    """A map of a signal or an inner scope overrides that of a scope around it."""
    if not maps:
        return {}, []
    places_a, places_b = (
        {root[:-1] for name in side for root, _ in _splits(name) if root}.union(side)
        for side in (a, b)
    )
    resolved = []
    for text in maps:
        left, _, right = text.partition("=")
        place_a = _one(left, places_a, f"--map {text}: A")
        resolved.append((place_a, _one(right, places_b, f"--map {text}: B"), text))

    partners: dict[str, str] = {}
    scopes: list[Roots] = []
    for place_a, place_b, text in sorted(resolved, key=lambda entry: len(entry[0])):
        roots = (f"{place_a}.", f"{place_b}.")
        if place_a in a and place_b in b:
            partners[place_a] = place_b
        elif names := _shared(a, b, roots):
            partners |= {roots[0] + name: roots[1] + name for name in names}
            scopes.append(roots)
        else:
            raise InputError(
                f"--map {text} pairs nothing; name two signals, or two scopes with names in common"
            )
    return partners, scopes


def _one(name: str, known: Collection[str], what: str) -> str:
    first, *others = sorted(find(_key(name.strip().removesuffix(".")), known, what))
    if others:
        raise InputError(f"{what} has both {first} and {others[0]}; give the full name")
    return first


def _common_roots(a: set[str], b: set[str], mapped: Sequence[Roots], *, must_decide: bool) -> Roots:
    """The two scopes under which most names agree. They enclose any scopes mapped by hand."""
    if len(a & b) == min(len(a), len(b)):
        return "", ""
    if mapped:
        around_a, around_b = ([root for root, _ in _splits(scope)] for scope in mapped[0])
        finalists = list(product(around_a, around_b))
    else:
        finalists = [("", ""), *_most_voted(a, b)]

    def merit(roots: Roots) -> tuple[int, bool, int]:
        last_a, last_b = (root[:-1].rpartition(".")[2] for root in roots)
        return len(_shared(a, b, roots)), last_a == last_b, -"".join(roots).count(".")

    merits = {roots: merit(roots) for roots in finalists}
    best, *rest = sorted(merits, key=merits.__getitem__, reverse=True)
    if rest and merits[best][0] and merits[rest[0]] == merits[best]:
        if not must_decide:
            return "", ""
        one, other = ("=".join(root[:-1] for root in roots) for roots in (best, rest[0]))
        raise InputError(f"the scopes pair up in several ways; pass --map {one} or --map {other}")
    return best


def _most_voted(a: set[str], b: set[str]) -> list[Roots]:
    def roots_by_rest(names: set[str]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in sorted(names, key=lambda name: (name.count("."), name)):
            for root, rest in _splits(name):
                index[rest].append(root)
        return index

    index_a, index_b = roots_by_rest(a), roots_by_rest(b)
    votes: Counter[Roots] = Counter()
    for rest, roots in index_a.items():
        if rest in index_b:
            votes.update(product(roots[:_VOTERS], index_b[rest][:_VOTERS]))
    ranked = sorted(votes, key=lambda roots: (-votes[roots], "".join(roots).count("."), roots))
    return ranked[:_FINALISTS]


class _Choice:
    """Applies ``--only`` and ``--ignore``, and remembers which patterns matched."""

    def __init__(self, params: DiffParams) -> None:
        self.only = {pattern: _glob(pattern) for pattern in params.only}
        self.ignore = {pattern: _glob(pattern) for pattern in params.ignore}
        self.used: set[str] = set()

    def wants(self, *names: str) -> bool:
        chosen, ignored = self._match(self.only, names), self._match(self.ignore, names)
        return (chosen or not self.only) and not ignored

    def _match(self, globs: dict[str, re.Pattern[str]], names: Sequence[str]) -> bool:
        hits = [text for text, glob in globs.items() if any(map(glob.fullmatch, names))]
        self.used.update(hits)
        return bool(hits)


def _glob(pattern: str) -> re.Pattern[str]:
    """``*`` and ``?`` are wild; brackets are not, since they are part of so many names.

    A pattern with a dot may start at any scope. One without fits the full name or its last part,
    so that ``d*`` does not take in all of ``tb.dut``.
    """
    text = re.escape(re.sub(r"\*+", "*", pattern))

    def wild(character: str) -> str:
        return text.replace(r"\*", f"{character}*").replace(r"\?", character)

    if "." in pattern:
        return re.compile(rf"(?:.*\.)?{wild('.')}")
    return re.compile(rf"{wild('.')}|.*\.{wild('[^.]')}")
