"""Deciding properties: by induction, else by a search for a failure or for an invariant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kvloom.sim.proofs.circuit import TRUE
from kvloom.sim.proofs.monitor import Problem, Property
from kvloom.sim.proofs.solver import Run, Solver
from kvloom.sim.proofs.verdict import Verdict
from kvloom.sim.proofs.waveform import replay
from kvloom.spec.errors import ToolError


@dataclass(frozen=True)
class Limits:
    """``depth`` bounds the search for a failure, in cycles; the time is for each solver call."""

    depth: int = 24
    time_limit_s: int = 60
    seed: int = 1


def decide(problem: Problem, wanted: Sequence[Property], limits: Limits) -> list[Verdict]:
    return _Engine(problem, limits).decide(wanted)


class _Engine:
    def __init__(self, problem: Problem, limits: Limits) -> None:
        self.problem, self.circuit, self.limits = problem, problem.circuit, limits
        self.solver = Solver(self.circuit, limits.time_limit_s, limits.seed)
        self.legal = self.circuit.always(problem.assumed)

    def decide(self, wanted: Sequence[Property]) -> list[Verdict]:
        facts = self._inductive()
        verdicts = {
            each.name: Verdict(each.name, each.statement, "proved", "induction", covered=False)
            for each in wanted
            if facts.issuperset(each.always)
        }
        verdicts |= self._search([each for each in wanted if each.name not in verdicts], facts)
        # A failure is proof enough that a property says something.
        standing = [each for each in wanted if verdicts[each.name].status != "failed"]
        reachable = self._reach([cover for each in standing for cover in each.covers])
        for each in standing:
            found = [reachable.get(cover) for cover in each.covers]
            verdicts[each.name] = self._with_covers(verdicts[each.name], each, found)
        return [verdicts[each.name] for each in wanted]

    def _inductive(self) -> set[int]:
        """The largest set of conditions that hold from power-up and keep one another true.

        Whatever breaks is dropped and the rest are tried again, so a wrong lemma costs a proof
        by induction and can never make a false one.
        """
        circuit, problem = self.circuit, self.problem
        stated = [condition for each in problem.properties for condition in each.always]
        conditions = list(dict.fromkeys([*problem.lemmas, *stated]))
        if not conditions:
            return {TRUE}
        legal, *first = circuit.at_start([problem.assumed, *conditions])
        answer = self.solver.in_any_state([circuit.both(legal, value ^ 1) for value in first])
        legal, *following = circuit.one_cycle_on([problem.assumed, *conditions])
        kept, stepped = list(zip(conditions, following, strict=True)), False
        while answer.cycles and (answer.reached or not stepped):
            kept = [pair for index, pair in enumerate(kept) if index not in answer.reached]
            if not kept:
                return {TRUE}
            given = circuit.all([problem.assumed, legal, *(now for now, _ in kept)])
            answer = self.solver.in_any_state([circuit.both(given, then ^ 1) for _, then in kept])
            stepped = True
        return {TRUE, *(now for now, _ in kept)} if answer.cycles else {TRUE}

    def _search(self, properties: Sequence[Property], facts: set[int]) -> dict[str, Verdict]:
        """Look for the shortest failures, then for long ones, then for an invariant."""
        if not properties:
            return {}
        circuit, solver = self.circuit, self.solver
        doubtful = ([c for c in each.always if c not in facts] for each in properties)
        targets = [circuit.both(self.legal, circuit.all(each) ^ 1) for each in doubtful]
        short = solver.within(targets, self.limits.depth)
        verdicts = {}
        for index, (each, target) in enumerate(zip(properties, targets, strict=True)):
            verdict = Verdict(each.name, each.statement, "proved", "reachability", covered=False)
            if index in short.reached:
                answer = short if short.run else solver.within([target], self.limits.depth)
                method = "bounded search"
            elif short.never:
                answer, method = short, "reachability"
            else:
                answer = solver.at_random([target], self.problem.horizon, self.problem.quiet)
                method = "random search"
                # One fault upsets many lemmas. Report it now, and prove the rest once it is fixed.
                if not answer.reached and not short.reached:
                    known = circuit.always(circuit.all(sorted(facts)))
                    answer, method = solver.ever(circuit.both(known, target)), "reachability"
            if answer.run:
                verdict = self._failure(replace(verdict, method=method), target, answer.run)
            elif index in short.reached or answer.reached:
                detail = "it fails, but time ran out before the trace was written"
                verdict = replace(verdict, status="failed", method=method, detail=detail)
            elif not answer.never:
                verdict = replace(
                    verdict, status="bounded", method="bounded search", depth=short.cycles
                )
            verdicts[each.name] = verdict
        return verdicts

    def _failure(self, verdict: Verdict, target: int, run: Run) -> Verdict:
        *_, last = replay(self.circuit, [target], run)
        if not last[target]:
            raise ToolError(f"ABC's counterexample to {verdict.name} does not replay")
        detail = f"fails in cycle {len(run) - 1:,}"
        return replace(verdict, status="failed", covered=True, detail=detail, run=run)

    def _reach(self, covers: Sequence[int]) -> dict[int, bool]:
        """Whether each cover can be true. Those that time did not settle are left out."""
        targets = {cover: self.circuit.both(self.legal, cover) for cover in covers}
        known: dict[int, bool] = {}
        for search in (
            lambda left: self.solver.at_random(left, self.problem.horizon, self.problem.quiet),
            lambda left: self.solver.within(left, self.limits.depth),
        ):
            if missing := [cover for cover in targets if cover not in known]:
                answer = search([targets[cover] for cover in missing])
                known |= {missing[index]: True for index in answer.reached}
        for cover in [cover for cover in targets if cover not in known]:
            answer = self.solver.ever(targets[cover])
            if answer.reached or answer.never:
                known[cover] = bool(answer.reached)
        return known

    def _with_covers(self, verdict: Verdict, of: Property, found: list[bool | None]) -> Verdict:
        if not of.always:
            verdict = replace(verdict, method="reachability")
        if False in found:
            detail = "vacuous: no run reaches its cover" if of.always else "no run reaches it"
            return replace(verdict, status="failed", depth=None, detail=detail)
        if None in found:
            detail = "its cover was not reached in the time allowed"
            if not of.always:
                return replace(verdict, status="bounded", depth=0, detail=detail)
            return replace(verdict, detail=detail)
        return replace(verdict, covered=bool(found))
