"""Bit layouts: named fields packed into one number."""

Fields = tuple[tuple[str, int], ...]
"""A layout: ``(name, width)`` from the lowest bit up."""


def bits_for(count: int) -> int:
    """The width of a field that holds 0 to ``count - 1``; at least one bit."""
    return max(1, (count - 1).bit_length())


def width_of(fields: Fields) -> int:
    return sum(width for _, width in fields)


def shift_of(fields: Fields, name: str) -> int:
    """The position of a field's lowest bit."""
    return width_of(fields[: [field for field, _ in fields].index(name)])


def pack(fields: Fields, **values: int) -> int:
    """Join named values into one number; fields left out are zero."""
    return sum(int(value) << shift_of(fields, name) for name, value in values.items())


def unpack(fields: Fields, value: int) -> dict[str, int]:
    values = {}
    for name, width in fields:
        values[name], value = value & (1 << width) - 1, value >> width
    return values
