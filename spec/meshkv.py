"""The parameters of ``kvloom meshkv``."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import create_model, model_validator

from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.fabric import MODEL_SHAPE
from kvloom.spec.noc import PAPER
from kvloom.spec.options import BOARD_DOC
from kvloom.spec.params import Count, Grid, Params, Size, param
from kvloom.spec.pim.timing import ATTACC
from kvloom.spec.run import FROM_MODEL, WINDOW_DOC, Window

FROM_BOARD = frozenset({"clock_mhz", "memory_latency", "memory_byte_pj", "idle_power_w"})
"""What a board sets, unless the user does."""
MAX_STEP_FLITS = 10**12
"""Past this many words for the heads, a run would take days."""


class EnergyParams(AcceleratorParams):
    """The twin counts events; their energies are assumptions."""

    mac_pj: float = param(0.32, "one multiply and add", unit="pJ", source=ATTACC, ge=0, le=1e6)
    memory_byte_pj: float = param(
        28.72, "meshkv: a byte of backing memory", unit="pJ", source=ATTACC, ge=0, le=1e6
    )
    hop_byte_pj: float = param(
        1.0, "meshkv: a byte across one link", unit="pJ", source="assumed", ge=0, le=1e6
    )


class MeshkvParams(EnergyParams):
    """``heads``, ``kv_heads`` and ``head_dim`` come from the model unless set."""

    DERIVED = AcceleratorParams.DERIVED | set(MODEL_SHAPE) | FROM_BOARD

    model: str = param(..., "a preset, a config.json, its folder, or a Hugging Face id")
    mesh: Grid = param(Size(8, 8), "width x height, up to 16x16", unit="tiles", source=PAPER)
    layers: int = param(
        4, "layers to simulate, scaled up to the model's; all unless set", ge=1, le=512
    )
    context: Count = param(8192, "tokens at the first step", unit="tokens", source=PAPER, ge=1)
    window: Window = param(FROM_MODEL, WINDOW_DOC, unit="tokens", ge=FROM_MODEL)
    clock_mhz: float = param(250.0, "clock", unit="MHz", source="assumed", gt=0, le=10_000)
    idle_power_w: float = param(
        25.0, "power of the card when idle", unit="W", source="assumed", ge=0, le=1e6
    )
    board: str | None = param(None, f"whose clock and memory to use: {BOARD_DOC}")
    memory: str = param("rate", "rate, for memory_rate at every tile; or else a board, as above")

    @model_validator(mode="after")
    def _check_board(self) -> Self:
        if self.memory != "rate" and self.board not in (None, self.memory):
            raise ValueError(
                f"memory={self.memory} contradicts the board {self.board}; leave one out"
            )
        return self

    @property
    def board_name(self) -> str | None:
        return self.board if self.memory == "rate" else self.memory

    @property
    def port_bytes_per_s(self) -> float:
        """The most that a tile's memory port can take."""
        return self.memory_bits / 8 * self.clock_mhz * 1e6


def unchecked_together(*left_out: str) -> type[Params]:
    """Its other parameters, for a command that fills in the rest before they can be judged."""
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in MeshkvParams.model_fields.items()
        if name not in left_out
    }
    return create_model("_Given", __base__=Params, **fields)


RUN_ONLY = MeshkvParams.model_fields.keys() - AcceleratorParams.model_fields.keys()
"""What a config for ``kvloom meshkv`` may say besides the hardware."""


def configured_board(config: Mapping[str, Any]) -> str | None:
    memory = config.get("memory", "rate")
    return config.get("board") if memory == "rate" else memory
