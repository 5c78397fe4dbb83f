"""Runs inside the simulator: cocotbext-axi's models on every bus, at a ``SimulatedLink``'s call."""

import os
import random
import re
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, Event, First, RisingEdge
from cocotbext import axi
from cocotbext.axi.sparse_memory import SparseMemory

from kvloom.sim.internals import children

_CHANNELS = ("aw", "w", "b", "ar", "r")


class Refused(Exception):
    pass


class _Memory:
    def __init__(self) -> None:
        self.bytes, self.broken = SparseMemory(1 << 64), False

    async def read(self, address: int, length: int) -> bytes:
        self._check()
        return self.bytes.read(address, length)

    async def write(self, address: int, data: bytes) -> None:
        self._check()
        self.bytes.write(address, data)

    def _check(self) -> None:
        if self.broken:
            raise Refused


class _Offer:
    """A channel that the core drives: once valid, it must stay as it is until it is taken."""

    def __init__(self, pins: dict[str, Any], stem: str) -> None:
        self.name, self.held = stem, None
        self.valid, self.ready = pins[f"{stem}valid"], pins[f"{stem}ready"]
        fields = ("id", "addr", "len", "data", "strb", "resp", "last")
        self.payload = [pins[stem + field] for field in fields if stem + field in pins]

    def moves(self) -> bool:
        valid = bool(self.valid.value)
        if not valid and self.held is None:
            return False
        payload = [str(pin.value) for pin in self.payload]
        if not valid or self.held not in (None, payload):
            raise Refused(f"{self.name}valid fell, or its payload changed, before {self.name}ready")
        taken = bool(self.ready.value)
        self.held = None if taken else payload
        return taken


class Surroundings:
    """The public coroutines are the link's calls."""

    def __init__(self, dut: Any, stall: float, seed: int, patience: int) -> None:
        self.dut, self.stall, self.patience = dut, stall, patience
        self.random, self.memory = random.Random(seed), _Memory()
        self.failed, self.problem, self.quiet = Event(), "", 0
        pins = {name: pin for name, pin in children(dut).items() if re.match("[sm]_axis?_", name)}
        buses = sorted({name.rpartition("_")[0] for name in pins})
        self.models = {bus: self._model(bus, writes=f"{bus}_awvalid" in pins) for bus in buses}
        stems = (re.fullmatch(r"(m_.*_(?:t|aw|w|ar)|s_.*_[br])valid", name) for name in pins)
        self.offers = [_Offer(pins, stem[1]) for stem in stems if stem]

    def _model(self, name: str, *, writes: bool) -> Any:
        kinds: dict[str, Any] = {
            "s_axis": (axi.AxiStreamSource, axi.AxiStreamBus),
            "m_axis": (axi.AxiStreamSink, axi.AxiStreamBus),
            "s_axi_control": (axi.AxiLiteMaster, axi.AxiLiteBus),
            "s_axi_fill": (axi.AxiMasterWrite, axi.AxiWriteBus),
            "m_axi": (axi.AxiSlave, axi.AxiBus) if writes else (axi.AxiSlaveRead, axi.AxiReadBus),
        }
        kind = next(kind for kind in kinds if name.startswith(kind))
        model, bus = kinds[kind]
        more = {"target": self.memory} if kind == "m_axi" else {}
        wires, dut = bus.from_prefix(self.dut, name), self.dut
        model = model(wires, dut.aclk, dut.aresetn, reset_active_level=False, **more)
        halves = [getattr(model, half, model) for half in ("write_if", "read_if")]
        channels = {getattr(half, f"{c}_channel", None): 0 for half in halves for c in _CHANNELS}
        for channel in [each for each in channels if each is not None] or [model]:
            if self.stall:
                channel.set_pause_generator(self._pauses(random.Random(self.random.random())))
        return model

    def _pauses(self, rng: random.Random) -> Iterator[bool]:
        """Mostly short runs, with a few long enough to fill every queue."""
        while True:
            yield from [rng.random() < self.stall] * rng.choice([1, 1, 1, 1, 2, 3, 5, 24])

    async def watch(self) -> None:
        try:
            while self.quiet < self.patience:
                await RisingEdge(self.dut.aclk)
                self.quiet = 0 if sum(offer.moves() for offer in self.offers) else self.quiet + 1
            self.problem = f"nothing has moved for {self.patience:,} cycles"
        except (Refused, ValueError) as error:
            self.problem = str(error)
        self.failed.set()

    async def read(self, offset: int) -> int:
        answer = await self.models["s_axi_control"].read(offset, 4)
        return int.from_bytes(_okay(answer).data, "little")

    async def write(self, offset: int, value: int, size: int) -> None:
        _okay(await self.models["s_axi_control"].write(offset, value.to_bytes(size, "little")))

    async def store(self, address: int, data: bytes) -> None:
        if fill := self.models.get("s_axi_fill"):
            _okay(await fill.write(address, data))
        else:
            self.memory.bytes.write(address, data)

    async def load(self, address: int, size: int) -> bytes:
        return bytes(self.memory.bytes.read(address, size))

    async def break_memory(self) -> None:
        self.memory.broken = True

    async def transfer(self, send: dict[str, bytes], receive: dict[str, int]) -> Any:
        for name, data in send.items():
            if data:
                self.models[name].send_nowait(data)
        packets: dict[str, list[bytes]] = {name: [] for name in receive}
        for name, size in receive.items():
            while sum(map(len, packets[name])) < size or not (size or self.models[name].empty()):
                packets[name].append(bytes((await self.models[name].recv()).tdata))
        for name in send:
            await self.models[name].wait()
        return packets


def _okay(answer: Any) -> Any:
    if answer.resp != axi.AxiResp.OKAY:
        raise Refused(f"{answer.resp.name} at {answer.address:#x}")
    return answer


async def _answer(world: Surroundings, name: str, *arguments: Any) -> tuple[str, Any]:
    try:
        return "", await getattr(world, name)(*arguments)
    except Refused as error:
        return str(error), None


@cocotb.test()
async def serve(dut: Any) -> None:
    with Connection(int(os.environ["KVLOOM_LINK"])) as pipe:
        dut.aresetn.value = 0
        Clock(dut.aclk, 10, unit="ns", impl="gpi").start(start_high=False)
        world = Surroundings(dut, *pipe.recv())
        await ClockCycles(dut.aclk, 2)
        dut.aresetn.value = 1
        cocotb.start_soon(world.watch())
        pipe.send(("", None))
        while True:
            call = cocotb.start_soon(_answer(world, *pipe.recv()))
            await First(call.complete, world.failed.wait())
            pipe.send((world.problem, None) if world.problem else call.result())
