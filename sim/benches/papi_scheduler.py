"""Benches for ``papi-scheduler``."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from types import MappingProxyType
from typing import Any, NamedTuple

from kvloom.model.pim.scheduler import ClockedScheduler, Decision, Events
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.errors import InputError
from kvloom.spec.pim.scheduler import REGISTER_BITS, Register, SchedulerParams, Target

_POINTS = (
    *(f"the target becomes {target.name}" for target in Target),
    *("the load equals α", "a request finishes", "all inputs come at once"),
    "the count leaves its range",
)


class DecodeStep(NamedTuple):
    """The host admits requests and sets the registers, the scheduler decides, and the step's
    tokens then finish some requests."""

    admitted: int
    tlp: int
    alpha: int
    finished: int


class _Host(Bench):
    """Plays decode steps, and checks each decision against its own count of the requests.

    Attributes:
        decisions: Those made since reset.
    """

    def __init__(self, params: SchedulerParams, seed: int) -> None:
        self.params = p = params
        self.random = random.Random(seed)
        widths = {"write_valid": 1, "write_register": 2, "write_value": REGISTER_BITS}
        widths |= {"admit_valid": 1, "admit_count": p.rlp_bits, "decide": 1}
        widths |= {"token_valid": 1, "token_id": p.token_bits, "token_last": 1}
        self.inputs = Frame(Wire(name, width) for name, width in widths.items())
        widths = {"valid": 1, "target": 1, "changed": 1, "rlp": p.rlp_bits, "load": p.load_bits}
        wires = (Wire(f"decision_{name}", width) for name, width in widths.items())
        self.outputs = Frame([*wires, Wire("error")])
        self.offering = True

    def script(self) -> Iterator[Events]:
        raise NotImplementedError

    def reset(self) -> None:
        self.twin = ClockedScheduler(self.params)
        self.decisions: list[Decision] = []
        self.expected: deque[tuple[Target, int] | None] = deque()
        self.requests = self.tokens = self.eos = 0
        self.registers = {Register.TLP: 1, Register.ALPHA: self.params.alpha}
        self._script = self.script()
        self._next = next(self._script, None)

    def play(self, step: DecodeStep) -> Iterator[Events]:
        for register, value in ((Register.TLP, step.tlp), (Register.ALPHA, step.alpha)):
            if self.registers[register] != value:
                self.registers[register] = value
                yield Events(write=(register, value))
        if step.admitted:
            self.requests += step.admitted
            yield Events(admitted=step.admitted)
        load = self.requests * step.tlp
        self.expected.append((Target.PIM if load <= step.alpha else Target.GPU, load))
        yield Events(decide=True)
        ending = set(self.random.sample(range(self.requests), step.finished))
        for request in range(self.requests):
            ids = [self._other_token() for _ in range(step.tlp)]
            if request in ending:  # Speculation may run on past the end, or hit it twice.
                for _ in range(2):
                    ids[self.random.randrange(step.tlp)] = self.eos
            for index, token in enumerate(ids, 1):
                yield Events(token=(token, index == step.tlp))
        self.tokens += self.requests * step.tlp
        self.requests -= step.finished

    def choose_eos(self) -> Events:
        self.eos = self.random.getrandbits(self.params.token_bits)
        return Events(write=(Register.EOS, self.eos))

    def _other_token(self) -> int:
        return self.eos ^ 1 << self.random.randrange(self.params.token_bits)

    def step(self) -> None:
        events, pins = self._next or Events(), self.inputs
        self.progress += self._next is not None
        for wire in pins.wires:  # Whatever is not valid is noise.
            pins[wire.name] = self.random.getrandbits(wire.width)
        pins["write_valid"], pins["token_valid"] = bool(events.write), bool(events.token)
        pins["admit_valid"], pins["decide"] = events.admitted > 0, events.decide
        if events.write:
            pins["write_register"], pins["write_value"] = events.write
        if events.token:
            pins["token_id"], pins["token_last"] = events.token
        if events.admitted:
            pins["admit_count"] = events.admitted

        rlp = self.twin.rlp
        self.predict()
        if self.outputs["decision_valid"]:
            decision, expected = self.decisions[-1], self.expected.popleft()
            if expected not in (None, (decision.target, decision.load)):
                raise BenchError(f"{decision} should have the target and load {expected}")
            self.cover(f"the target becomes {decision.target.name}", decision.changed)
        self.cover("the load equals α", events.decide and rlp * self.twin.tlp == self.twin.alpha)
        self.cover("a request finishes", self.twin.rlp < rlp)
        self.cover("all inputs come at once", all(events))
        self.cover("the count leaves its range", self.twin.error > self.outputs["error"])
        self._next = next(self._script, None)

    def predict(self) -> None:
        pins = self.inputs
        events = Events(
            write=(pins["write_register"], pins["write_value"]) if pins["write_valid"] else None,
            admitted=pins["admit_count"] * pins["admit_valid"],
            token=(pins["token_id"], bool(pins["token_last"])) if pins["token_valid"] else None,
            decide=bool(pins["decide"]),
        )
        self.outputs["error"] = self.twin.error
        decision = self.twin.tick(events)
        self.outputs["decision_valid"] = decision is not None
        self.decisions += [] if decision is None else [decision]
        held = self.decisions[-1] if self.decisions else Decision(Target.PIM, False, 0, 0)
        for name, value in held._asdict().items():
            self.outputs[f"decision_{name}"] = value

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return self._next is None and not self.expected

    def finish(self) -> Mapping[str, Any]:
        changes = sum(decision.changed for decision in self.decisions)
        return {"decisions": len(self.decisions), "reschedules": changes, "tokens": self.tokens}


class ReplayBench(_Host):
    """Plays a given run to its end, however few cycles are asked for."""

    def __init__(self, params: SchedulerParams, seed: int, steps: Iterable[DecodeStep]) -> None:
        super().__init__(params, seed)
        self.steps = list(steps)
        requests = 0
        for index, step in enumerate(self.steps):
            requests += step.admitted
            fits = requests >> params.rlp_bits == 0 and 0 < step.tlp < 1 << params.tlp_bits
            if not fits or step.alpha >> params.load_bits or not 0 <= step.finished <= requests:
                raise InputError(
                    f"decode step {index}, {step} with {requests} requests, is out of the "
                    "scheduler's range; raise rlp_bits or tlp_bits"
                )
            requests -= step.finished

    def script(self) -> Iterator[Events]:
        yield self.choose_eos()
        for step in self.steps:
            yield from self.play(step)


class SchedulerBench(_Host):
    """Batches that fill and drain around α, between spells of all inputs at once and at random."""

    drives_reset, reset_states = True, ("a decision is on its way", "the error is set")
    cover_goals = MappingProxyType(dict.fromkeys(_POINTS, 1))

    def current_states(self) -> Iterator[str]:
        return compress(self.reset_states, (self.expected, self.twin.error))

    def script(self) -> Iterator[Events]:
        rng, p = self.random, self.params
        most = min(12, (1 << p.rlp_bits) - 1)
        while True:
            yield self.choose_eos()
            for _ in range(12):
                admitted = rng.randint(0, most - self.requests) * (rng.random() < 0.4)
                tlp = rng.randint(1, min(4, (1 << p.tlp_bits) - 1))
                load = (self.requests + admitted) * tlp
                alpha = rng.choice([self.registers[Register.ALPHA], load, max(load - 1, 0)])
                finished = rng.randint(0, (self.requests + admitted + 1) // 2)
                yield from self.play(DecodeStep(admitted, tlp, alpha, finished))
                if not self.offering:
                    # No run is long enough to count down from a large RLP, so these come last.
                    for bits in range(1, p.rlp_bits + 1):
                        yield from self._noise(cycles=12, admit_bits=bits)
                    return
            yield from self._noise(cycles=60, admit_bits=1)
            yield self.choose_eos()
            for _ in range(self.twin.rlp + 1):  # One too many, to reach the error.
                yield Events(token=(self.eos, True))
            self.requests = 0
            self.registers = {Register.TLP: self.twin.tlp, Register.ALPHA: self.twin.alpha}

    def _noise(self, *, cycles: int, admit_bits: int) -> Iterator[Events]:
        rng, p = self.random, self.params
        for _ in range(cycles):
            register, decide = rng.randrange(4), rng.random() < 0.5
            value = rng.getrandbits(rng.choice([p.tlp_bits, p.load_bits, REGISTER_BITS]))
            token = (rng.choice([self.twin.eos, self._other_token()]), rng.random() < 0.6)
            admitted = rng.getrandbits(admit_bits) * (rng.random() < 0.5)
            self.expected += [None] * decide
            yield Events((register, value), admitted, token if rng.random() < 0.8 else None, decide)
