"""Vivado projects around ``meshkv_axi``: an Alveo U280 with HBM, and a Kria KV260."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from kvloom.boards.board import load_board
from kvloom.boards.estimate import estimate
from kvloom.boards.targets import RESOURCE_NAMES
from kvloom.flows.generate import generate
from kvloom.flows.generate.axi import DEFAULT_PART
from kvloom.flows.report.rendering import render
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes, checksum_of
from kvloom.spec.build import VivadoParams
from kvloom.spec.errors import InputError
from kvloom.spec.files.outputs import will_write
from kvloom.spec.files.write import write_texts
from kvloom.spec.image import least_model_bytes
from kvloom.spec.meshkv_axi import driven_bytes, memory_bytes
from kvloom.spec.paging import holders, paged_bytes

_HBM_BYTES, _HBM_PORTS = 8 << 30, 32
_HP_PORTS, _KV260_BUFFER_BYTES = 4, 2 << 30
"""The KV260's memory lies in two halves, so no buffer can be larger than one of them."""
_SMARTCONNECT_MANAGERS = 16
_FILES = {
    "u280": ("project.tcl", "u280.xdc", "debug_hub.xdc"),
    "kv260": ("project.tcl", "README.md", "firmware/meshkv.dtso", "firmware/shell.json"),
}


def write_project(board: str, params: VivadoParams, out: Path) -> tuple[Path, tuple[str, ...]]:
    """The script that makes the project, and what its user should know."""
    values, folder = {"u280": _u280, "kv260": _kv260}[board](params), out / board
    will_write(*(f"{board}/{name}" for name in _FILES[board]))
    core = params.part(AcceleratorParams)
    axi = generate("meshkv", core, out=folder / "rtl", part=values["part"]).axi
    assert axi is not None
    widths = f"{params.memory_bits}_{params.lanes}_{params.clock_mhz}"
    values |= {"top": axi.top, "mhz": params.clock_mhz}
    values["stamp"] = f"{checksum_of(core, AcceleratorParams):08x}_{widths}"
    write_texts(
        {folder / name: render(f"{board}/{Path(name).name}", **values) for name in _FILES[board]}
    )

    script, family = folder / "project.tcl", load_board(board).family
    share, fullest = max((n, name) for name, n in family.shares(estimate(core, family)).items())
    size = f"the core is estimated to take {share:.0%} of the {RESOURCE_NAMES[fullest]}"
    return script, (
        f"run `vivado -mode batch -source {script}`; it has never been run in Vivado itself",
        f"{size}{', so it will not fit; see `kvloom fit`' * (share > 1)}; its clock is unknown",
        *[f"{folder / 'README.md'} says how to load it"] * (board == "kv260"),
    )


def _require_room(params: VivadoParams, room: int, where: str) -> None:
    """A model that only just misses is left to ``pack`` and the driver, which know its size."""
    size = driven_bytes(params) + least_model_bytes(params)
    if size > room and params.has_weights:
        raise InputError(
            f"this core's model and its KV cache take over {size / 2**30:.1f} GiB, which {where} "
            "cannot hold; choose a smaller model or narrower weights"
        )
    if size > room:
        raise InputError(
            f"this KV cache spans {paged_bytes(params) / 2**30:.1f} GiB, and {where} must hold "
            "lists and results too; lower layers, context or batch"
        )


def _deal_tiles(params: VivadoParams, ports: int) -> dict[int, list[str]]:
    """Each tile's bus goes to the port at which its share starts, if equal shares fill them all."""
    shares, nodes, buses = holders(params), params.mesh.nodes, defaultdict(list)
    for node in range(nodes):
        port = (
            shares.index(node) * ports // len(shares) if node in shares else node * ports // nodes
        )
        buses[port].append(f"core/m_axi_tile{node}")
    if params.has_weights:
        buses[0].append("core/m_axi_model")  # Most of what it uses lies in share 0.
    return dict(sorted(buses.items()))


def _u280(params: VivadoParams) -> dict[str, Any]:
    _require_room(params, _HBM_BYTES, "the U280's 8 GiB of HBM")
    return {
        "title": "Alveo U280",
        "part": DEFAULT_PART,
        "ports": _deal_tiles(params, _HBM_PORTS),
        "stream_bits": 8 * bus_bytes(params.payload_bits),
    }


def _kv260(params: VivadoParams) -> dict[str, Any]:
    _require_room(params, _KV260_BUFFER_BYTES, "one buffer on the KV260, of 2 GiB at most,")
    ports = _deal_tiles(params, _HP_PORTS)
    ports[0].append("core/m_axi_list")
    if max(map(len, ports.values())) > _SMARTCONNECT_MANAGERS:
        raise InputError(
            f"the KV260's ports cannot take the {params.mesh.nodes} tiles of {params.mesh}"
        )
    size = min(memory_bytes(params), _KV260_BUFFER_BYTES)
    return {
        "title": "Kria KV260",
        "part": "xck26-sfvc784-2LV-c",
        "ports": ports,
        "has_weights": params.has_weights,
        "registers": 0xA000_0000,
        "memory_bytes": size,
        "mebibytes": -(-size >> 20),
    }
