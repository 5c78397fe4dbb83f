"""The boards, and what each holds unless told otherwise."""

from typing import Any, NamedTuple, Self

from pydantic import model_validator

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.errors import InputError
from kvloom.spec.params import Params, param
from kvloom.spec.pim.bank import BankParams

OSCILLATOR_MHZ = 25


class Ulx3sParams(Params):
    clock_mhz: int = param(
        50, "the PLL's output: 25, 50, 75 or 100", unit="MHz", ge=25, le=100,
        multiple_of=OSCILLATOR_MHZ,
    )  # fmt: skip
    baud: int = param(115_200, "rate of the UART", unit="bits/s", ge=9600)

    @model_validator(mode="after")
    def _check_uart(self) -> Self:
        error = abs(self.bit_cycles * self.baud / (self.clock_mhz * 1e6) - 1)
        if self.bit_cycles < 2 or error > 0.02:
            raise ValueError(
                f"baud {self.baud} is not within 2% of {self.clock_mhz} MHz divided by a whole "
                "number of 2 or more; try 115200"
            )
        return self

    @property
    def bit_cycles(self) -> int:
        return round(self.clock_mhz * 1e6 / self.baud)


class MeshkvBoardParams(AcceleratorParams, Ulx3sParams):
    pass


class PimBoardParams(BankParams, Ulx3sParams):
    pass


class VivadoParams(AcceleratorParams):
    clock_mhz: int = param(
        250, "the core's clock", unit="MHz", source="assumed", ge=50, le=450
    )  # fmt: skip


class Board(NamedTuple):
    design: str
    params: type[Params]
    settings: dict[str, Any]


BOARDS = {
    "ulx3s": Board(
        "meshkv",
        MeshkvBoardParams,
        {
            "mesh": "2x1",
            "payload_bits": 64,
            "head_dim": 32,
            "block_tokens": 4,
            "layers": 1,
            "heads": 2,
            "kv_heads": 1,
            "context": 14,
            "contexts": 1,
            "root_slots": 2,
            "jobs": 2,
            "reads": 2,
            "chunk_flits": 8,
            "fifo_flits": 16,
            "depth": 4,
            "tags": 2,
            "bloom_bits": 16,
            "group_timeout": 63,
            "swaps": 0,
        },
    ),
    "ulx3s-pim": Board("pim-bank", PimBoardParams, {"lanes": 4}),
    "u280": Board("meshkv", VivadoParams, {}),
    "kv260": Board(
        "meshkv",
        VivadoParams,
        {"fabric": "near", "mesh": "2x2", "payload_bits": 128, "memory_latency": 50},
    ),
}


def find_board(name: str) -> Board:
    if name not in BOARDS:
        raise InputError(f"unknown board {name!r}; choose from {', '.join(BOARDS)}")
    return BOARDS[name]
