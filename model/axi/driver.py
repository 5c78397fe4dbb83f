"""Drivers for the AXI tops. They reach the hardware only through a ``Link``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from kvloom.model.axi.beats import block_images, command_bytes, read_results, result_size, to_beats
from kvloom.model.fp.arrays import to_bits
from kvloom.model.meshkv import operations
from kvloom.model.meshkv.host import Host, Phase, Swap
from kvloom.model.meshkv.operations import Operation
from kvloom.model.meshkv.tasks import prefix_tokens
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import (
    PAGE_BYTES,
    REGISTER_BITS,
    REQUEST,
    HostView,
    bus_bytes,
    chunk_bytes,
    fabric_view,
)
from kvloom.spec.errors import InputError, ToolError
from kvloom.spec.fabric import MODEL_SHAPE, FabricParams
from kvloom.spec.fields import pack, width_of
from kvloom.spec.meshkv_axi import ERRORS, meshkv_view
from kvloom.spec.operations import FAULTS, Fault

POLLS = 100_000
_RESULTS = "m_axis_result"


class Shape(NamedTuple):
    layers: int
    heads: int
    kv_heads: int
    head_dim: int


class Link(Protocol):
    """How a host reaches a core: PCIe, ``/dev/mem`` and a DMA engine, or a simulator."""

    def read(self, offset: int) -> int:
        """A register."""
        ...

    def write(self, offset: int, value: int) -> None: ...

    def store(self, address: int, data: bytes) -> None:
        """Write the memory behind the tiles' buses, or a PIM channel's banks."""
        ...

    def transfer(self, send: Mapping[str, bytes], receive: Mapping[str, int]) -> dict[str, bytes]:
        """Run these streams, named as their ports, all at once; ``receive`` counts bytes.

        For a count of zero, give up whatever has come already, if the link keeps any.
        """
        ...


class Driver:
    """Checks that the hardware was generated with these parameters, and names its registers."""

    def __init__(self, link: Link, view: HostView) -> None:
        self.link, self.view = link, view
        for register in view.registers:
            if register.kind == "constant" and (found := self[register.name]) != register.value:
                raise InputError(
                    f"the core's {register.name} register is {found:#x}, not {register.value:#x}; "
                    "give the driver the design and parameters in the core's manifest.json"
                )

    def __getitem__(self, name: str) -> int:
        return self.link.read(self.view[name].offset)

    def __setitem__(self, name: str, value: int) -> None:
        self.link.write(self.view[name].offset, value)

    def pulse(self, flag: str) -> None:
        self["control"] = self.view["control"].mask(flag)

    def status(self) -> set[str]:
        register, value = self.view["status"], self["status"]
        return {flag.name for flag in register.flags if value & register.mask(flag.name)}

    def counters(self) -> dict[str, int]:
        return {r.name: self[r.name] for r in self.view.registers if r.kind == "counter"}

    def wait(self) -> None:
        """Return once the core is idle. Raises if it has met an error since the last ``clear``."""
        for _ in range(POLLS):
            status = self.status()
            if errors := sorted(status.intersection(ERRORS)):
                why = f": {FAULTS[Fault(self['fault'])]}" if "bad_command" in errors else ""
                raise ToolError(f"the core reports {' and '.join(errors)}{why}")
            if not status & {"busy", "resetting"}:
                return
        raise ToolError(f"the core is still busy after {POLLS:,} polls; is a result waiting?")


class _CacheDriver(Driver):
    def __init__(self, link: Link, view: HostView, base: int) -> None:
        if base % PAGE_BYTES or not 0 <= base < 1 << 64:
            raise InputError(f"base {base:#x} must be a 64-bit multiple of {PAGE_BYTES:#x}")
        super().__init__(link, view)
        self.base = base

    def _place_cache(self) -> None:
        self["base_high"], self["base_low"] = divmod(self.base, 1 << REGISTER_BITS)


class FabricDriver(_CacheDriver):
    """``base`` is where the cache lies in the memory behind the tiles' buses."""

    def __init__(self, link: Link, params: FabricParams, *, base: int = 0) -> None:
        if params.quantises:
            raise InputError(f"FabricDriver moves 16-bit elements, and not {params.kv_format}")
        super().__init__(link, fabric_view(params), base)
        self.params = params
        self._place_cache()

    def preload(self, layer: int, k: ArrayLike, v: ArrayLike, *, owner: int = 0) -> None:
        """Store 16-bit patterns, ``[kv_heads, tokens, dim]``, from token 0 of a stream on."""
        p = self.params
        for segment, image in enumerate(block_images(p, *_prefill(p, p, layer, owner, k, v))):
            chunk = pack(p.address_fields, owner=owner, layer=layer, segment=segment)
            self.link.store(self.base + chunk * chunk_bytes(p), image)

    def fetch(self, wanted: Mapping[int, Sequence[int]], group: int = 1) -> dict[int, np.ndarray]:
        """For each tile, the chunks at these addresses, as 16-bit ``[chunk, token, dim]``."""
        p, beat = self.params, bus_bytes(self.params.payload_bits)
        send, receive = {}, {}
        for tile, addresses in wanted.items():
            _check("tile", tile, p.mesh.nodes - 1)
            requests = (pack(REQUEST, address=address, group=group) for address in addresses)
            send[f"s_axis_request{tile}"] = to_beats(requests, bus_bytes(width_of(REQUEST)))
            receive[f"m_axis_response{tile}"] = len(addresses) * p.chunk_size * beat
        received, chunks = self.link.transfer(send, receive), {}
        self.wait()
        for tile, name in zip(wanted, receive, strict=True):
            words = np.frombuffer(received[name], "<u2").reshape(-1, beat // 2)[
                :, : p.word_elements
            ]
            tokens = words.reshape(-1, p.chunk_tokens, p.padded_dim)
            chunks[tile] = tokens[..., : p.head_dim]
        return chunks


class MeshkvDriver(_CacheDriver):
    """Tensors are real numbers, which are rounded to the core's format, or ``uint16`` patterns.

    It resets the core, and gives every stream frames for a whole context. The tiles' shares lie
    side by side from ``base``, or ``tile_pages`` apart. The model may have fewer ``heads`` and
    ``kv_heads`` than the core, a smaller ``head_dim``, and a ``scale`` of its own.
    """

    def __init__(
        self,
        link: Link,
        params: AcceleratorParams,
        *,
        base: int = 0,
        tile_pages: int | None = None,
        scale: float | None = None,
        **shape: int,
    ) -> None:
        super().__init__(link, meshkv_view(params), base)
        self.params, self.scale = params, scale
        for name, size in shape.items():
            if name not in MODEL_SHAPE:
                raise InputError(
                    f"{name} is fixed in the core; a model has {', '.join(MODEL_SHAPE)}"
                )
            _check(name, size, getattr(params, name), least=1)
        self.model = model = Shape(**params.model_dump(include={*MODEL_SHAPE}) | shape)
        if model.heads % model.kv_heads:
            raise InputError(
                f"heads ({model.heads}) must be a multiple of kv_heads ({model.kv_heads})"
            )
        self.reset()
        self._place_cache()
        self["serial"], self["frames"] = 0, self.view["frames"].value
        self["tile_pages"] = self.view["tile_pages"].value if tile_pages is None else tile_pages
        self._send(self.host.maps(range(params.segments)))

    def reset(self) -> None:
        """Drop all unfinished work and all swaps, and clear the errors. The cache stays."""
        self.pulse("reset")
        self.host = Host(self.params)
        for _ in range(POLLS):
            status = self.status()
            beats = int("result_waiting" in status)
            self.link.transfer({}, {_RESULTS: beats * bus_bytes(self.params.payload_bits)})
            if not status & {"resetting", "result_waiting"}:
                return
        raise ToolError("the core's reset does not end; a bus or a DMA engine is still at work")

    def preload(self, layer: int, k: ArrayLike, v: ArrayLike, *, owner: int = 0) -> None:
        """Store a prefill's ``[kv_heads, tokens, dim]`` for one stream, or the shared prefix."""
        p = self.params
        k, v = _prefill(p, self.model, layer, owner, self._bits(k), self._bits(v))
        prefix = prefix_tokens(p)
        tokens = range(k.shape[1])[
            slice(prefix) if owner == p.prefix_owner else slice(prefix, None)
        ]
        if tokens:
            k, v = (each[:, tokens.start : tokens.stop] for each in (k, v))
            self._send([operations.store(p, owner % p.batch, layer, tokens.start, k, v)])
            self.wait()

    def append(self, layer: int, token: int | Sequence[int], k: ArrayLike, v: ArrayLike) -> None:
        """Store each stream's token number ``token``, ``[batch, kv_heads, dim]``."""
        p, shape = self.params, (self.params.batch, self.model.kv_heads, self.model.head_dim)
        _check("layer", layer, self.model.layers - 1)
        places = self._each_stream("token", token, p.capacity - 1, least=0)
        k, v = _shaped("k", self._bits(k), shape), _shaped("v", self._bits(v), shape)
        self._send(
            operations.store(p, stream, layer, place, k[stream, :, None], v[stream, :, None])
            for stream, place in enumerate(places)
        )

    def attend(
        self, layer: int, length: int | Sequence[int], q: ArrayLike, window: int | None = None
    ) -> np.ndarray:
        """float32 attention over the first ``length`` tokens for ``q``, ``[batch, heads, dim]``."""
        p, model = self.params, self.model
        _check("layer", layer, model.layers - 1)
        _check("window", window or 0, 1 << 32)
        _check("batch times heads", p.batch * model.heads, p.most_results)
        q = _shaped("q", self._bits(q), (p.batch, model.heads, model.head_dim))
        groups, attends = q.reshape(p.batch, model.kv_heads, -1, model.head_dim), []
        for stream, end in enumerate(self._each_stream("length", length, p.capacity, least=1)):
            tokens = range(max(0, end - (window or end)), end)
            attends.append(operations.attend(p, stream, layer, tokens, groups[stream], self.scale))
        self["packet_results"] = count = p.batch * model.heads
        results = read_results(p, self._send(attends, count))
        self.wait()
        places = [(rank % p.mesh.width, rank // p.mesh.width) for rank in range(count)]
        if results.keys() != {*places}:
            raise ToolError("results of some earlier work came on the stream; call reset()")
        return np.array([results[place][: model.head_dim] for place in places]).reshape(q.shape)

    def swap(self, swap: Swap) -> bool:
        """Let two blocks change homes, if the core finds the first one's tile the busier."""
        self.wait()
        for side, block, tile in (("a", *swap[:2]), ("b", *swap[2:])):
            halves = divmod(block, 1 << REGISTER_BITS)
            self[f"swap_block_high_{side}"], self[f"swap_block_low_{side}"] = halves
            self[f"swap_tile_{side}"] = tile
        self.pulse("propose")
        if "swap_accepted" not in self.status():
            return False
        self._send(self.host.copy(swap).operations)
        self.wait()
        self.pulse("commit")
        self.host.commit(swap)
        return True

    def _bits(self, values: ArrayLike) -> np.ndarray:
        values = np.asarray(values)
        return values if values.dtype == np.uint16 else to_bits(self.params.operand_format, values)

    def _each_stream(self, name: str, given: ArrayLike, most: int, *, least: int) -> list[int]:
        values = np.ravel(given).tolist() * (1 if np.ndim(given) else self.params.batch)
        if len(values) != self.params.batch:
            raise InputError(f"give one {name}, or one for each of {self.params.batch} streams")
        for value in values:
            _check(name, value, most, least=least)
        return values

    def _send(self, work: Iterable[Operation], results: int = 0) -> bytes:
        send = {"s_axis_command": command_bytes(self.params, [Phase([], operations=[*work])])}
        receive = {_RESULTS: results * result_size(self.params)} if results else {}
        return self.link.transfer(send, receive).get(_RESULTS, b"")


def _prefill(
    params: FabricParams,
    model: Shape | FabricParams,
    layer: int,
    owner: int,
    k: ArrayLike,
    v: ArrayLike,
) -> tuple[np.ndarray, np.ndarray]:
    p, tokens = params, np.shape(k)[1] if np.ndim(k) == 3 else 0
    _check("layer", layer, model.layers - 1)
    _check("owner", owner, p.prefix_owner)
    _check("the number of tokens", tokens, p.capacity)
    shape = model.kv_heads, tokens, model.head_dim
    return _shaped("k", k, shape), _shaped("v", v, shape)


def _check(name: str, value: int, most: int, *, least: int = 0) -> None:
    if not least <= value <= most:
        raise InputError(f"{name} is {value}, and this core takes {least} to {most}")


def _shaped(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != shape or values.dtype != np.uint16:
        raise InputError(
            f"{name} is {values.dtype} of shape {values.shape}; give 16-bit values of shape {shape}"
        )
    return values
