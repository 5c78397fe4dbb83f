"""Decoding a list of requests: batching, scheduling and the passing of time."""

import math
from array import array
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from kvloom.model.llm.shape import ModelShape
from kvloom.model.papi.attention import AttentionCost
from kvloom.model.papi.costs import Costs, Spent
from kvloom.model.papi.record import KERNELS, Run, Stretches
from kvloom.model.papi.scheduling import Dispatcher
from kvloom.model.papi.speculation import Speculation
from kvloom.model.papi.system import size_text
from kvloom.model.workload.requests import Requests
from kvloom.spec import progress
from kvloom.spec.errors import InputError
from kvloom.spec.papi import DecodeParams
from kvloom.spec.pim.scheduler import Target

STRETCH_STEPS = 128


def kv_needed(model: ModelShape, requests: Requests) -> NDArray[np.int64]:
    """Bytes that each request holds at its end. Its last token is never fed back."""
    tokens = requests.prompt + requests.output - 1
    kept = sum(
        count * (tokens if layer.window is None else np.minimum(tokens, layer.window))
        for layer, count in model.layer_kinds
    )
    return np.minimum(1.0 * kept * model.kv_bytes_per_token_layer, 2.0**62).astype(np.int64)


def decode(
    costs: Costs,
    requests: Requests,
    params: DecodeParams,
    *,
    prefill: bool,
    seed: int = 1,
    stretch_steps: int = STRETCH_STEPS,
) -> Run:
    """Serve requests in order of arrival. Each must fit ``costs.kv_capacity`` on its own.

    Up to ``stretch_steps`` steps with the same batch are timed together, at their mean context.
    """
    return _Engine(costs, requests, params, prefill, seed, stretch_steps).run()


def decode_step(
    costs: Costs, context: int, params: DecodeParams, seed: int = 1
) -> tuple[Requests, Run]:
    """One step of a full batch, in which each request's first query sees ``context`` tokens."""
    model, batch = costs.model, params.batch
    speculation = Speculation(params, seed)
    tlp = speculation.length(0, batch)
    needed = batch * model.kv_bytes(context + tlp - 1)
    if needed > costs.kv_capacity:
        raise InputError(
            f"{batch:,} requests of {context:,} tokens do not fit {costs.system.name}: their KV "
            f"cache needs {size_text(needed)}, and {size_text(costs.kv_capacity)} are present for "
            "it; lower --batch, or raise gpus or attention_stacks with --set"
        )
    # Each request ends with the tokens that this step keeps: the engine repeats the same draw.
    kept = speculation.progress(np.full(batch, tlp), tlp, 1)[0]
    requests = Requests.of(np.full(batch, context - 1), np.broadcast_to(1 + kept, batch))
    for note in model.context_notes(context):
        requests = requests.noting(note)
    unlimited = params.model_copy(update={"tpot_target_s": 0.0})
    return requests, decode(costs, requests, unlimited, prefill=False, seed=seed)


class _Engine:
    def __init__(
        self,
        costs: Costs,
        requests: Requests,
        params: DecodeParams,
        prefill: bool,
        seed: int,
        stretch_steps: int,
    ) -> None:
        self.costs, self.requests, self.params, self.prefill = costs, requests, params, prefill
        self.dispatcher, self.speculation = Dispatcher(costs, params), Speculation(params, seed)
        self.stretch_steps = 1 if self.dispatcher.custom else stretch_steps
        self.arrival_s: list[float] = requests.arrival_s.tolist()
        self.kv_bytes: list[int] = kv_needed(costs.model, requests).tolist()
        self.last_context = requests.prompt + requests.output - 1

        self.now_s, self.step, self.next = 0.0, 0, 0
        self.joined = self.held_bytes = self.peak_bytes = 0
        self.blocked = False
        # The batch: each request's place in the list, and the tokens that it has yet to make.
        self.members = self.remaining = np.zeros(0, np.int64)

        self.admitted_s, self.first_token_s, self.finish_s = np.zeros((3, len(requests)))
        self.generated = np.zeros(len(requests), np.int64)
        self.stretches = array("d")
        self.steps_by_load = Counter[tuple[int, Target]]()
        self.time_s, self.energy_j = dict.fromkeys(KERNELS, 0.0), dict.fromkeys(KERNELS, 0.0)
        self.limits = Counter[str]()

    def run(self) -> Run:
        total, reported = len(self.requests), 0
        with progress.task("decoding", total) as advance:
            while self.next < total or len(self.members):
                if not len(self.members):
                    self.now_s = max(self.now_s, self._batch_start_s())
                    self._admit()
                elif self._next_admission_s() <= self.now_s:
                    self._admit()
                if len(self.members):
                    self._advance()
                if self.next - reported >= 256:
                    advance(self.next - reported)
                    reported = self.next
        return self._record()

    def _batch_start_s(self) -> float:
        """When an idle system starts on its next batch."""
        first_s = self.arrival_s[self.next]
        if self.params.batching == "continuous":
            return first_s
        full_s = self.arrival_s[min(self.next + self.params.batch, len(self.arrival_s)) - 1]
        if self.params.batching == "static":
            return full_s
        return min(full_s, first_s + self.params.timeout_s)

    def _next_admission_s(self) -> float:
        """When a running batch may next grow. A limit holds until a request leaves."""
        growing = self.params.batching == "continuous" and not self.blocked
        return (
            self.arrival_s[self.next] if growing and self.next < len(self.arrival_s) else math.inf
        )

    def _admit(self) -> None:
        first = self.next
        while self.next < len(self.arrival_s) and self.arrival_s[self.next] <= self.now_s:
            if limit := self._limit(first):
                self.limits[limit] += 1
                self.blocked = True
                break
            self.held_bytes += self.kv_bytes[self.next]
            self.next += 1
        if self.next == first:
            return
        new = np.arange(first, self.next)
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)
        self.admitted_s[new] = self.now_s
        if self.prefill:
            spent = self.costs.prefill(self.requests.prompt[new])
            self._charge("prefill", *spent)
            self.now_s += spent.time_s
        self.first_token_s[new], self.generated[new] = self.now_s, 1
        before = len(self.members)
        self.members = np.concatenate([self.members, new])
        self.remaining = np.concatenate([self.remaining, self.requests.output[new] - 1])
        self._retire()
        self.joined += len(self.members) - before
        self.dispatcher.twin.count(admitted=len(self.members) - before)

    def _limit(self, first: int) -> str:
        """What keeps the next request out, if requests from ``first`` on have just been let in."""
        rlp = len(self.members) + self.next - first + 1
        if rlp == 1:
            return ""
        if rlp > self.params.batch:
            return "batch"
        if self.held_bytes + self.kv_bytes[self.next] > self.costs.kv_capacity:
            return "memory"
        if not self.params.tpot_target_s:
            return ""
        contexts = self.last_context[np.append(self.members, np.arange(first, self.next + 1))]
        tlp = self.speculation.length(self.step, rlp)
        step_s, _, _ = self._step(contexts, tlp, self.dispatcher.expected(rlp * tlp))
        too_slow = step_s / self.speculation.expected_tokens(tlp) > self.params.tpot_target_s
        return "latency" if too_slow else ""

    def _step(
        self, contexts: NDArray[np.int64], tlp: int, target: Target
    ) -> tuple[float, AttentionCost, Spent]:
        """A step's time, with the two parts of it that depend on the contexts."""
        tokens = len(contexts) * tlp
        attention, draft = self.costs.attention.decode(contexts, tlp), Spent()
        if passes := self.params.draft_cost * (tlp - 1):
            draft = Spent(*(passes * part for part in self.costs.plain_step(contexts)))
        fixed_s = self.dispatcher.cost(tokens, target).time_s + self.costs.glue_s(tokens)
        return fixed_s + attention.time_s + attention.link_s + draft.time_s, attention, draft

    def _advance(self) -> None:
        """Run the batch until a request finishes or may join, or the speculation length changes."""
        rlp = len(self.members)
        tlp = self.speculation.length(self.step, rlp)
        target = self.dispatcher.decide(self.step, tlp)
        most = int(min(self.stretch_steps, self.speculation.steps_unchanged(self.step)))
        gained = self.speculation.progress(self.remaining, tlp, most)
        contexts = self.last_context[self.members] - self.remaining + 1

        def mean_step(steps: int) -> tuple[float, AttentionCost, Spent]:
            midway = contexts + gained[steps - 2] // 2 if steps > 1 else contexts
            return self._step(midway, tlp, target)

        steps = len(gained)
        step_s, attention, draft = mean_step(steps)
        until_s = self._next_admission_s() - self.now_s
        if steps > 1 and until_s <= (steps - 1) * step_s:
            steps = max(1, math.ceil(until_s / step_s))
            step_s, attention, draft = mean_step(steps)

        self.steps_by_load[rlp * tlp, target] += steps
        self._charge("attention", attention.time_s, attention.energy_j, steps)
        self._charge("attention_link", attention.link_s, attention.link_j, steps)
        self._charge("draft", *draft, steps)
        start_s, self.now_s = self.now_s, self.now_s + steps * step_s
        self.step += steps
        kept = np.minimum(gained[steps - 1], self.remaining)
        self.generated[self.members] += kept
        self.remaining = self.remaining - kept
        finished = self._retire()
        self.dispatcher.twin.count(finished=finished)
        self.stretches.extend((start_s, self.now_s, steps, rlp, tlp, target, self.joined, finished))
        self.joined = 0

    def _retire(self) -> int:
        if self.remaining.all():
            return 0
        staying = self.remaining > 0
        leaving = self.members[~staying]
        self.finish_s[leaving] = self.now_s
        self.held_bytes -= sum(self.kv_bytes[index] for index in leaving.tolist())
        self.members, self.remaining = self.members[staying], self.remaining[staying]
        self.blocked = False
        return len(leaving)

    def _charge(self, kernel: str, time_s: float, energy_j: float, steps: int = 1) -> None:
        self.time_s[kernel] += steps * time_s
        self.energy_j[kernel] += steps * energy_j

    def _record(self) -> Run:
        costs, names = self.costs, {t: t.name.lower() for t in self.costs.system.targets}
        alternatives = dict.fromkeys(["oracle", *names.values()], 0.0)
        for (tokens, target), steps in self.steps_by_load.items():
            fc = self.dispatcher.cost(tokens, target)
            self._charge("fc_pim", fc.pim_s, fc.pim_j, steps)
            self._charge("fc_gpu", fc.gpu_s, fc.gpu_j, steps)
            self._charge("allreduce", *costs.allreduce(tokens), steps)
            self._charge("norm_activation", *costs.norm_activation(tokens), steps)
            alternatives["oracle"] += steps * self.dispatcher.oracle_s(tokens)
            for other, name in names.items():
                alternatives[name] += steps * costs.fc.cost(tokens, other).time_s
        return Run(
            admitted_s=self.admitted_s,
            first_token_s=self.first_token_s,
            finish_s=self.finish_s,
            generated=self.generated,
            stretches=Stretches.of(np.array(self.stretches)),
            breakdown={name: Spent(self.time_s[name], self.energy_j[name]) for name in KERNELS},
            fc_alternatives_s=alternatives,
            limits=dict(self.limits),
            peak_kv_bytes=self.peak_bytes,
            alpha=self.dispatcher.alpha,
        )
