"""Layouts, handshakes and wiring that any block may use."""

import functools
from collections.abc import Container
from typing import Any

from amaranth import Module, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kvloom.spec.fields import Fields, width_of


def layout(fields: Fields) -> data.StructLayout:
    return data.StructLayout(dict(fields))


def view(fields: Fields, value: Any) -> Any:
    """The low bits of ``value``, read as these fields."""
    return layout(fields)(value[: width_of(fields)])


def handshake(**fields: Any) -> wiring.Signature:
    """Fields that pass in each cycle in which ``valid`` and ``ready`` are both high."""
    members = {name: Out(shape) for name, shape in fields.items()}
    return wiring.Signature({"valid": Out(1), "ready": In(1), **members})


def fires(port: Any) -> Value:
    return port.valid & port.ready


def expose(m: Module, outer: Any, inner: Any, only: Container[str] | None = None) -> None:
    """Wire each port of the interface ``outer`` to the port of the same name in ``inner``."""
    for path, member, outside in outer.signature.flatten(outer):
        if only is not None and path[0] not in only:
            continue
        inside = functools.reduce(getattr, path, inner)
        m.d.comb += inside.eq(outside) if member.flow == In else outside.eq(inside)
