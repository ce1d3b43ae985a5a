"""The header of a safetensors file, with every size and offset checked."""

from __future__ import annotations

import json
from math import prod
from typing import Any, NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.file import File
from tabular_io.safetensors import MOST_HEADER_BYTES
from tabular_io.tensor_tables.stored import check_shape

#: The format's name for each dtype, NumPy's or ml_dtypes' name, and the bits in an element.
DTYPES = {
    "BOOL": ("bool", 8),
    **{f"I{bits}": (f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    "BF16": ("bfloat16", 16),
    "C64": ("complex64", 64),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "F4": ("float4_e2m1fn", 4),
}
METADATA = "__metadata__"


class TensorEntry(NamedTuple):
    """A tensor, whose bytes run from `start` to `stop` in the file."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int


def read_header(file: File) -> tuple[dict[str, TensorEntry], dict[str, str]]:
    """The tensors, in the header's order, and the metadata."""
    if file.size < 8:
        reason = f"it has {file.size} bytes, too few for a safetensors file"
        raise FormatError(file.name, reason if file.size else "the file is empty")
    length = int.from_bytes(file.read(0, 8), "little")
    if length > min(file.size - 8, MOST_HEADER_BYTES):
        reason = f"it is cut short, or is not safetensors: it declares a header of {length:,} bytes"
        raise FormatError(file.name, f"{reason} in a file of {file.size:,}", offset=0)
    header = parse_object(file, 8, length)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise FormatError(file.name, f"its {METADATA} is not an object of strings", offset=8)
    entries = {}
    for name, described in header.items():
        try:
            entries[name] = _entry(described, 8 + length)
        except ValueError as error:
            raise FormatError(file.name, f"tensor {name!r}: {error}", offset=8) from None
    _check_coverage(file, entries, 8 + length)
    return entries, metadata


def parse_object(file: File, offset: int, length: int) -> dict[str, Any]:
    try:
        parsed = json.loads(file.read(offset, length).decode(), object_pairs_hook=_distinct)
    except (ValueError, RecursionError) as error:
        reason = f"its safetensors header is not valid JSON: {error}"
        raise FormatError(file.name, reason, offset=offset) from None
    if not isinstance(parsed, dict):
        raise FormatError(file.name, "its safetensors header is not a JSON object", offset=offset)
    return parsed


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        name.encode()  # refuses a lone surrogate
        if name in found:
            raise ValueError(f"{name!r} is given twice")
        found[name] = value
    return found


def _entry(described: Any, base: int) -> TensorEntry:
    match described:
        case {"dtype": str(code), "shape": shape, "data_offsets": [int(start), int(stop)]}:
            if code not in DTYPES:
                raise ValueError(f"its dtype {code!r:.30} is none of {', '.join(DTYPES)}")
        case _:
            raise ValueError(f"expected dtype, shape and data_offsets, found {described!r:.100}")
    name, bits = DTYPES[code]
    shape = check_shape(shape)
    if start < 0 or prod(shape) * bits != 8 * (stop - start):
        raise ValueError(
            f"{code}{list(shape)} takes {prod(shape) * bits // 8:,} bytes, "
            f"but its offsets are {start:,} to {stop:,}"
        )
    return TensorEntry(name, shape, base + start, base + stop)


def _check_coverage(file: File, entries: dict[str, TensorEntry], position: int) -> None:
    """The format allows no overlap, no gap and nothing after the last tensor."""
    for name, entry in sorted(entries.items(), key=lambda item: item[1][2:]):
        if entry.stop > file.size:
            reason = f"the file is cut short: tensor {name!r} ends at byte {entry.stop:,}"
            raise FormatError(file.name, reason, offset=file.size)
        if entry.start != position:
            fault = "overlaps" if entry.start < position else "leaves a gap after"
            raise FormatError(file.name, f"tensor {name!r} {fault} the one before", offset=position)
        position = entry.stop
    if position != file.size:
        reason = f"{file.size - position:,} bytes follow the last tensor"
        raise FormatError(file.name, reason, offset=position)
