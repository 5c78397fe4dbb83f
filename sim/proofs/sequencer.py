"""The PIM sequencer's two command buses, for any steps at all and any stalls by the host."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from amaranth import Const, Mux, Signal, Value

from kvloom.hw.pim.sequencer import COLUMN_LAYOUT, ROW_LAYOUT, STEP_LAYOUT
from kvloom.sim.proofs.monitor import Monitor, any_of, implies
from kvloom.spec.pim.channel import ChannelParams, Rule, Scope
from kvloom.spec.pim.commands import Kind, Unload

_ROW_KINDS = (Kind.ACTAB, Kind.PREA, Kind.REFAB)
_TIMERS = {
    "nRCD": "read",
    "nRAS": "precharge",
    "nRC": "activate",
    "nRP": "activate",
    "nRTP": "precharge",
    "nRFC": "activate",
    "nCCDAB": "mac",
    "nCCDS": "move",
    "nCCDL": "same_group",
    "mode": "accumulate",
    "unload": "sums",
    "maximum": "mvgb",
    "exponential": "inputs",
    "input port": "wrgb",
}
"""For the lemmas: the timer in the RTL that enforces each rule."""


class _Pairs(NamedTuple):
    """One set of commands that a rule ties together: a half, a bank group, or all of them."""

    number: int
    earlier: Value
    later: Value


def watch_sequencer(monitor: Monitor, params: ChannelParams) -> None:
    sequencer = _Sequencer(monitor, params)
    for rule in params.rules:
        sequencer.spacing(rule)
    sequencer.bank_state()
    sequencer.refresh()

    # Random steps would last for millions of cycles and never share a row, so search small ones.
    for name in ("row", "columns", "tokens", "unloads", "loads"):
        field = STEP_LAYOUT[name]
        monitor.quieten("step_payload", range(field.offset + 2, field.offset + field.width))
    monitor.horizon = 2 * params.n_refi + params.n_rfc


class _Sequencer:
    def __init__(self, monitor: Monitor, params: ChannelParams) -> None:
        self.monitor, self.params = monitor, params
        self.row = monitor.net("row_command", ROW_LAYOUT)
        self.column = monitor.net("column_command", COLUMN_LAYOUT)

    def issued(self, *kinds: Kind) -> Value:
        return any_of((self.row if k in _ROW_KINDS else self.column).kind == k for k in kinds)

    def spacing(self, rule: Rule) -> None:
        monitor = self.monitor
        scope = "" if rule.scope == Scope.ANY else f" ({rule.scope.value})"
        claim = monitor.claim(
            rule.name.replace(" ", "-"),
            f"{_either(rule.after)} comes at least {rule.cycles} cycles after "
            f"{_either(rule.before)}{scope}.",
        )
        followed = []
        for pairs in self._pairs(rule.scope):
            earlier = monitor.wire(self.issued(*rule.before) & pairs.earlier)
            later = monitor.wire(self.issued(*rule.after) & pairs.later)
            # The cycles, this one included, in which the later command may not issue.
            barred, seen = Signal(range(rule.cycles + 1)), Signal()
            left = monitor.wire(Mux(earlier, max(rule.cycles, 1) - 1, barred - (barred != 0)))
            monitor.m.d.sync += [barred.eq(left), seen.eq(seen | earlier)]
            claim.holds(implies(later, barred == 0))
            followed.append(seen & later)
            self._spacing_lemmas(rule, pairs.number, left)
        claim.cover(any_of(followed))

    def _pairs(self, scope: Scope) -> Iterator[_Pairs]:
        column = self.column
        if scope == Scope.ANY:
            yield _Pairs(0, Const(1), Const(1))
        elif scope == Scope.MODE:
            yield _Pairs(0, ~column.accumulate, column.accumulate)
        elif scope == Scope.GROUP:
            gathers = self.issued(Kind.MVSB) & (column.route == Unload.CONTEXT)
            for group in range(self.params.groups):
                member = gathers | self.issued(Kind.WRGB) | (column.target == group)
                yield _Pairs(group, member, member)
        else:
            half = column.input_half if scope == Scope.INPUTS else column.sum_half
            yield from (_Pairs(index, half == index, half == index) for index in range(2))

    def _spacing_lemmas(self, rule: Rule, index: int, left: Value) -> None:
        monitor, net = self.monitor, self.monitor.net
        if rule.name not in _TIMERS:
            return
        half = index if rule.scope in (Scope.SUMS, Scope.INPUTS) else ""
        monitor.lemma(left <= net(f"{_TIMERS[rule.name]}{half}_wait"))
        step: Any = net("current", STEP_LAYOUT)
        if rule.scope == Scope.GROUP:
            extra = Mux(net("last_group") == index, self.params.n_ccdl - self.params.n_ccds, 0)
            monitor.lemma(left <= net("move_wait") + extra)
        elif rule.scope == Scope.MODE:
            monitor.lemma(implies(net("latched") & step.accumulate, left == 0))
        elif rule.scope == Scope.SUMS:
            monitor.lemma(implies(net("latched") & (step.sum_half == index), left == 0))

    def bank_state(self) -> None:
        monitor, issued = self.monitor, self.issued
        is_open, has_read = Signal(), Signal()
        stays_open = issued(Kind.ACTAB) | is_open & ~issued(Kind.PREA)
        monitor.m.d.sync += [is_open.eq(stays_open), has_read.eq(has_read | issued(Kind.MACAB))]
        claim = monitor.claim(
            "bank-state",
            "MACAB and PREA meet an open row, ACTAB and REFAB a closed one, and MACLT a latch "
            "that a MACAB has filled.",
        )
        claim.holds(
            implies(issued(Kind.MACAB, Kind.PREA), is_open),
            implies(issued(Kind.MACAB), stays_open),
            implies(issued(Kind.ACTAB, Kind.REFAB), ~is_open),
            implies(issued(Kind.MACLT), has_read),
        )
        claim.cover(*map(issued, (*_ROW_KINDS, Kind.MACAB, Kind.MACLT)))
        monitor.lemma(
            monitor.net("row_open") == stays_open,
            implies(monitor.net("latched"), has_read | issued(Kind.MACAB)),
        )

    def refresh(self) -> None:
        monitor, net, p = self.monitor, self.monitor.net, self.params
        phase, was_owed = Signal(range(p.n_refi)), Signal()
        falls_due, owed = phase == p.n_refi - 1, was_owed & ~self.issued(Kind.REFAB)
        monitor.m.d.sync += [phase.eq(Mux(falls_due, 0, phase + 1)), was_owed.eq(owed | falls_due)]
        closing = max(p.n_ras, p.n_rtp) + p.n_rp
        latest = max(closing, p.n_rc, p.n_rfc)
        claim = monitor.claim(
            "nREFI",
            f"A refresh falls due every {p.n_refi} cycles, and issues before the next one does.",
        )
        claim.holds(implies(falls_due, ~owed), implies(self.issued(Kind.REFAB), was_owed))
        claim.cover(self.issued(Kind.REFAB))

        activate, precharge = net("activate_wait"), net("precharge_wait")
        monitor.lemma(
            phase < p.n_refi,
            net("since_refresh") == phase,
            net("refresh_due") == owed,
            activate < latest,
            precharge + p.n_rp < closing,
            implies(owed, phase + activate < latest),
            implies(owed & net("row_open"), phase + precharge + p.n_rp < latest),
        )


def _either(kinds: Sequence[Kind]) -> str:
    return " or ".join(kind.name for kind in kinds)
