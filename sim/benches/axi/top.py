"""What the benches of all three tops share: the buses' far ends, and a host at the registers."""

import random
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from kvloom.hw.axi.top import AxiTop
from kvloom.hw.internals import never_elaborated
from kvloom.hw.verilog.emit import ports_of
from kvloom.model.axi.pins import OKAY, SLVERR, Pins
from kvloom.model.meshkv.session import Script
from kvloom.sim.bench import Bench, BenchError
from kvloom.sim.benches.axi.channels import Sink, Source
from kvloom.sim.benches.axi.memory import Memory
from kvloom.sim.frame import Frame, Wire
from kvloom.spec.axi import PAGE_BYTES, REGISTER_ADDRESS_BITS, REGISTER_BITS

_CONTROL = "s_axi_control_"
_BUSY_LAG = 2
_CHANNEL = re.compile(r"(.*_(?:aw|ar|[twbr]))([a-z]+)")


class Twin(Protocol):
    def step(self, inputs: Pins, outputs: Pins) -> None: ...


class AxiBench(Bench):
    """A subclass's ``episode`` plays the host. It yields for each cycle that it waits."""

    drives_reset = True
    memories: Mapping[str, Memory] = {}
    """By the stem of each AXI4 manager."""
    was_busy = False

    def __init__(self, top: AxiTop[Any], core: Bench, twin: Callable[[], Twin], seed: int) -> None:
        never_elaborated(top)
        self.view, self.core, self.new_twin, self.rng = top.view, core, twin, random.Random(seed)
        self.patience, self.offering = core.patience, True
        self.counts: Counter[str] = Counter()
        ports = ports_of(top)
        self.inputs = Frame(Wire(port.name, port.width) for port in ports if port.is_input)
        self.outputs = Frame(_output(port.name, port.width) for port in ports if not port.is_input)
        self.reset_states = (
            "an offer is stalled",
            "a register is being accessed",
            "the core is busy",
        )
        self.cover_goals = dict.fromkeys(
            [f"{stem}valid is stalled" for stem in map(_kind, self._stems(self.outputs))]
            + [
                "a register is refused",
                "part of a register is written",
                "the counters are cleared",
            ],
            1,
        )

    @abstractmethod
    def episode(self) -> Script[None]:
        """One piece of work, with its checks."""

    def _stems(self, frame: Frame) -> list[str]:
        return [
            wire.name.removesuffix("valid") for wire in frame.wires if wire.name.endswith("valid")
        ]

    def reset(self) -> None:
        self.core.reset()
        self.twin, ends = self.new_twin(), (self.inputs, self.outputs, self.rng)
        self.sources = {stem: Source(stem, *ends) for stem in self._stems(self.inputs)}
        self.sinks = {stem: Sink(stem, *ends) for stem in self._stems(self.outputs)}
        self.script, self.finished = self._host(), False

    def predict(self) -> None:
        self.twin.step(self.inputs, self.outputs)

    def step(self) -> None:
        self.finished = next(self.script, True) is True
        channels = (*self.sources.items(), *self.sinks.items())
        for _, channel in channels:
            channel.drive()
        self.predict()
        # Polling a register is no progress.
        self.progress += sum(
            channel.observe() and not stem.startswith(_CONTROL) for stem, channel in channels
        )
        for stem, sink in self.sinks.items():
            if sink.stalled:
                self.cover(f"{_kind(stem)}valid is stalled")
        for bus, memory in self.memories.items():
            memory.serve(bus, self.sinks, self.sources)

    def current_states(self) -> Iterator[str]:
        accessing = self.outputs[_CONTROL + "rvalid"] or self.outputs[_CONTROL + "bvalid"]
        states = any(sink.stalled for sink in self.sinks.values()), accessing, self.was_busy
        return (state for state, holds in zip(self.reset_states, states, strict=True) if holds)

    def _host(self) -> Script[None]:
        self.was_busy = False
        while True:
            yield from self.episode()
            yield from self._try_registers()
            self.counts["episodes"] += 1
            if not self.offering:
                return

    def write_address(self, name: str) -> Script[int]:
        """Somewhere new, and sometimes just below a multiple of 4 GiB. Low bits must not count."""
        base = self.rng.choice((self.rng.getrandbits(62), (self.rng.getrandbits(30) + 1 << 32) - 1))
        yield from self.write(f"{name}_high", base >> REGISTER_BITS)
        yield from self.write(f"{name}_low", base % (1 << REGISTER_BITS))
        return base - base % PAGE_BYTES

    def status(self) -> Script[set[str]]:
        register, value = self.view["status"], (yield from self.read("status"))
        flags = {flag.name for flag in register.flags if value & register.mask(flag.name)}
        self.was_busy = "busy" in flags
        return flags

    def _access(self, answer: str, **beats: dict[str, int]) -> Script[dict[str, int]]:
        for channel, beat in beats.items():
            self.sources[_CONTROL + channel].waiting.append(beat)
        while not (answers := self.sinks[_CONTROL + answer].taken):
            yield
        return answers.popleft()

    def read(self, name: str) -> Script[int]:
        answer = yield from self._access("r", ar={"addr": self.view[name].offset})
        require(answer["resp"] == OKAY, f"the register {name} cannot be read")
        return answer["data"]

    def write(self, name: str, value: int, strobes: int = 0b1111) -> Script[None]:
        place, data = {"addr": self.view[name].offset}, {"data": value, "strb": strobes}
        answer = yield from self._access("b", aw=place, w=data)
        require(answer["resp"] == OKAY, f"the register {name} cannot be written")

    def pulse(self, flag: str) -> Script[None]:
        yield from self.write("control", self.view["control"].mask(flag))

    def settle(self) -> Script[set[str]]:
        """Wait until everything is sent and the core is idle. Returns the flags that are set."""
        while True:
            is_sending = any(
                each.waiting for stem, each in self.sources.items() if not stem.startswith(_CONTROL)
            )
            yield from [None] * _BUSY_LAG
            flags = yield from self.status()
            if not (self.was_busy or is_sending):
                return flags

    def receive(self, stem: str, beats: int) -> Script[list[dict[str, int]]]:
        self.was_busy, taken = True, self.sinks[stem].taken
        while len(taken) < beats:
            yield
        return [taken.popleft() for _ in range(beats)]

    def expect_counts(self, **counts: int) -> Script[None]:
        """Since the last ``clear``. Every counter is read, so that lock-step sees them all."""
        for register in self.view.registers:
            if register.kind == "counter":
                found, wanted = (yield from self.read(register.name)), counts.get(register.name)
                require(
                    wanted in (None, found), f"the counter {register.name} is {found}, not {wanted}"
                )
        yield from self.pulse("clear")
        self.cover("the counters are cleared")

    def _try_registers(self) -> Script[None]:
        rng, registers = self.rng, self.view.registers
        for register in rng.sample(registers, 4):
            before = yield from self.read(register.name)
            require(
                register.kind != "constant" or before == register.value,
                f"{register.name} is {before:#x}",
            )
        for register in (
            each for each in registers if each.kind == "setting" and rng.random() < 0.5
        ):
            before, value, strobes = (
                (yield from self.read(register.name)),
                rng.getrandbits(REGISTER_BITS),
                rng.getrandbits(4),
            )
            yield from self.write(register.name, value, strobes)
            mask = sum(0xFF << 8 * n for n in range(4) if strobes >> n & 1)
            after = yield from self.read(register.name)
            require(
                after == before & ~mask | value & mask,
                f"{register.name} does not keep what is written",
            )
            self.cover("part of a register is written", strobes != 0b1111)
        taken = {register.offset for register in registers}
        while (
            nowhere := rng.choice([*taken]) ^ 4 << rng.randrange(REGISTER_ADDRESS_BITS - 2)
        ) in taken:
            pass
        word = {"data": rng.getrandbits(REGISTER_BITS), "strb": 0b1111}
        answers = [(yield from self._access("r", ar={"addr": nowhere}))]
        for offset in (nowhere, self.view["status"].offset):
            answers.append((yield from self._access("b", aw={"addr": offset}, w=word)))
        require(
            all(each["resp"] == SLVERR for each in answers),
            f"an access to {nowhere:#x} is not refused",
        )
        self.cover("a register is refused")

    def drain(self) -> None:
        self.offering = False

    @property
    def idle(self) -> bool:
        return self.finished

    def finish(self) -> Mapping[str, Any]:
        return {**self.counts, "beats": self.progress}


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BenchError(otherwise)


def _output(name: str, width: int) -> Wire:
    """A payload means something only while its channel is valid."""
    parts = _CHANNEL.fullmatch(name)
    return Wire(
        name, width, None if not parts or parts[2] in ("valid", "ready") else f"{parts[1]}valid"
    )


def _kind(stem: str) -> str:
    """All tiles' buses count as one."""
    return re.sub(r"\d+", "N", stem)
