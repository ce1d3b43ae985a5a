"""How our own writer lays a column out in a group.

A column is a dataset that other programs read as it is. A list or a map is a group of `offsets` and
`items`, and a struct a group of its fields. What a plain dataset cannot say lies beside it:

- `x.valid` is false at a null, where `x` holds NaN, zero or nothing.
- `x.escaped` is true where a string has a NUL, which `x` spells `\\0`, doubling any backslash.
- `x.exact` has a decimal's 64-bit words, of which `x` is the nearest float64.

The first two exist only if they are needed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tabular.column import types
from tabular.dtypes import DataType

VALID, ESCAPED, EXACT = SUFFIXES = ".valid", ".escaped", ".exact"
OFFSETS, ITEMS = "offsets", "items"


def link_name(name: str) -> str:
    """The name of a column's dataset: its own if HDF5 allows, and else percent-encoded.

    >>> [link_name(name) for name in ("rate %", "a/b", ".", "", "is.valid", "a%2Fb")]
    ['rate %', 'a%2Fb', '%2E', '%', 'is%2Evalid', 'a%252Fb']
    """
    if not name:
        return "%"
    reserved = "|".join(suffix[1:] for suffix in SUFFIXES)
    unsafe = rf"[/\0]|%(?=[0-9A-F]{{2}})|\A[%.]\Z|\.(?=(?:{reserved})\Z)"
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", name)


def link_names(names: Iterable[str]) -> set[str]:
    """Every link in a group that may belong to one of these columns."""
    return {link_name(name) + suffix for name in names for suffix in ("", *SUFFIXES)}


def escape(text: bytes) -> bytes:
    return text.replace(b"\\", b"\\\\").replace(b"\0", b"\\0")


def unescape(text: bytes) -> bytes:
    return re.sub(rb"\\([\\0])", lambda found: b"\0" if found[1] == b"0" else b"\\", text)


def time_units(kind: DataType) -> str | None:
    """What a temporal column's integers count, in the words of the CF conventions."""
    if not types.is_temporal(kind):
        return None
    prefix = {"s": "", "ms": "milli", "us": "micro", "ns": "nano"}[getattr(kind, "unit", "ns")]
    unit = "days" if kind is types.date else f"{prefix}seconds"
    is_moment = kind is types.date or isinstance(kind, types.Timestamp)
    return f"{unit} since 1970-01-01" if is_moment else unit
