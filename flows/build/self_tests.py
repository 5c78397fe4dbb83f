"""The boards' test vectors: real kernels, with the bits that the golden twins make of them."""

from collections.abc import Sequence

import numpy as np

from kvloom.boards.selftest import Vectors
from kvloom.hw.verilog.emit import Port
from kvloom.model.axi.beats import command_bytes, from_beats
from kvloom.model.fp.arrays import to_bits, to_floats
from kvloom.model.meshkv.exact import exact_attention
from kvloom.model.meshkv.host import Host
from kvloom.model.pim.bank import Bank, BankInputs
from kvloom.model.pim.records import Command, pack_lanes
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import bus_bytes
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.fields import pack
from kvloom.spec.fp import FP16
from kvloom.spec.meshkv_axi import header_beats
from kvloom.spec.pim.bank import MAC_SPACING, BankParams
from kvloom.spec.pim.commands import Kind

_ROM_BITS = 2 << 20
_TOLERANCE = 2.0**-5
"""Far above the rounding of unit-sized data, and far below any mistake in the test itself."""


def attention_vectors(params: AcceleratorParams, seed: int) -> Vectors:
    """Append a random context token by token, then attend over it with every head."""
    from kvloom.model.axi.unstalled import planned_attention
    from kvloom.model.meshkv.session import Session

    p, host, beat = params, Host(params), bus_bytes(params.payload_bits)
    if p.quantises:
        raise InputError(f"the self-test's memory holds a 16-bit cache, and not {p.kv_format}")
    if p.memory_bits != p.payload_bits:
        raise InputError("the self-test's memory is as wide as the links; leave out memory_bits")
    token_beats = 2 * header_beats(p) + p.kv_heads * 2 * p.vector_flits
    if (size := p.batch * p.context * token_beats * 8 * beat) > _ROM_BITS:
        raise InputError(
            f"the self-test keeps its whole context in block RAM, and this one takes {size:,} bits "
            f"of the {_ROM_BITS:,} set aside; lower context, kv_heads, batch or head_dim"
        )
    rng, fmt = np.random.default_rng(seed), p.operand_format
    k, v = to_bits(fmt, rng.normal(size=(2, p.batch, p.kv_heads, p.context, p.head_dim)))
    q = to_bits(fmt, rng.normal(size=(p.batch, p.heads, p.head_dim)))
    phases, returns = host.attention(0, p.context, q=q)
    if any(target.parts > 1 for target in returns.values()):
        raise InputError(
            "the self-test needs each head on one tile; use fabric=meshkv and no shared prefix"
        )
    appends = [host.append(0, t, k[:, :, t], v[:, :, t]) for t in range(p.context)]
    stimulus = from_beats(command_bytes(p, [*appends, *phases]), beat)

    twin = Session(p, payloads=True)
    twin.preload(0, k, v)
    output = planned_attention(twin, phases[-1].operations)
    exact = [exact_attention(*(to_floats(fmt, t[s]) for t in (q, k, v))) for s in range(p.batch)]
    _agree(output, np.concatenate(exact))
    padded = np.zeros((len(output), p.result_flits * p.result_elements), "<f4")
    padded[:, : p.head_dim] = output
    expected = from_beats(padded.tobytes(), p.payload_bits // 8)
    patience = 16 * (len(stimulus) + twin.now)
    return Vectors(stimulus, 8 * beat, expected, p.payload_bits, patience)


def bank_vectors(params: BankParams, ports: Sequence[Port], seed: int) -> Vectors:
    """For each of two rows, a square matrix times a vector in tree mode, then its transpose times
    that vector in accumulate mode. Each FPU has its own vector."""
    p, rng = params, np.random.default_rng(seed)
    if p.unit_columns < p.lanes:
        raise InputError(f"the self-test needs a row of {p.lanes} columns; raise row_columns")
    script, exact = [], []
    for half, row in enumerate((0, p.rows - 1)):
        w, x = (to_bits(FP16, rng.normal(size=(n, p.lanes)) / 2) for n in (p.lanes, p.fpus))
        script += [BankInputs(fill=(row * p.unit_columns + c, w[c])) for c in range(p.lanes)]
        script += [BankInputs(write=(fpu, half, 0, x[fpu])) for fpu in range(p.fpus)]
        script.append(BankInputs(activate=row))
        for accumulate in (False, True):
            for column in range(p.lanes):
                script.append(BankInputs(mac=_mac(p, column, half, accumulate)))
                script += [BankInputs()] * (MAC_SPACING - 1)
            script += [BankInputs(unload=(fpu, half, 0)) for fpu in range(p.fpus)]
            script += [BankInputs()] * max(p.mode_gap, p.unload_latency)
            exact += list(to_floats(FP16, x) @ to_floats(FP16, w if accumulate else w.T))

    twin = Bank(p)
    sums = [word for word in map(twin.tick, script) if word is not None]
    _agree(to_floats(p.sum_format, sums), np.array(exact))
    fields = tuple((port.name, port.width) for port in ports if port.is_input)
    return Vectors(
        [pack(fields, **_pins(given)) for given in script],
        sum(width for _, width in fields),
        [pack_lanes(word, p.sum_format.width) for word in sums],
        p.lanes * p.sum_format.width,
        2 * len(script),
    )


def _mac(p: BankParams, column: int, half: int, accumulate: bool) -> Command:
    c = Command()
    c.kind, c.column, c.lane, c.fpu = Kind.MACAB, column, column, p.fpus
    c.accumulate, c.clear = accumulate, column == 0 or not accumulate
    c.input_half = c.sum_half = half
    return c


def _pins(given: BankInputs) -> dict[str, int]:
    pins = {f"{port}_valid": int(value is not None) for port, value in given._asdict().items()}
    if given.fill is not None:
        pins |= {"fill_address": given.fill[0], "fill_data": pack_lanes(given.fill[1], FP16.width)}
    if given.activate is not None:
        pins["activate_row"] = given.activate
    if given.mac is not None:
        names = ("column", "accumulate", "clear", "lane", "input_half", "sum_half")
        pins |= {f"mac_{name}": getattr(given.mac, name) for name in names}
        pins |= {"mac_read": 1, "mac_fpus": given.mac.fpu}
    if given.write is not None:
        fpu, half, _, word = given.write
        pins |= {"write_fpu": fpu, "write_half": half, "write_data": pack_lanes(word, FP16.width)}
    if given.unload is not None:
        pins |= {"unload_fpu": given.unload[0], "unload_half": given.unload[1]}
    return pins


def _agree(twin: np.ndarray, exact: np.ndarray) -> None:
    if not (error := np.abs(twin - exact).max()) < _TOLERANCE:
        raise ToolError(f"the self-test's answers are {error:g} from float64's; report this")
