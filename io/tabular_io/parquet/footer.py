"""Parquet's footer: the place, the encodings and the statistics of each column chunk.

pyarrow can tell these too, but aborts the process if the footer is damaged in certain ways.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.formats.protocol import Statistics
from tabular.formats.storage.file import File
from tabular_io.parquet.thrift import ABSENT, path_of, pick, wanted_paths

_SIGNED = {"INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d", "BOOLEAN": "?"}


class ChunkDetails(NamedTuple):
    """A field that is not in the file is negative. Bounds are places, for `Footer.bytes_at`."""

    other_file: int
    encodings: int
    codec: int
    values: int
    plain_size: int
    stored_size: int
    data_offset: int
    dictionary_offset: int
    signed_highest: int
    signed_lowest: int
    null_count: int
    highest: int
    lowest: int

    @property
    def bounds(self) -> tuple[int, int]:
        """Where its pages start and stop in the file."""
        has_dictionary = 0 < self.dictionary_offset < self.data_offset
        start = self.dictionary_offset if has_dictionary else self.data_offset
        return start, start + self.stored_size


# The ids of `parquet.thrift`, in the order of `ChunkDetails`.
_CHUNK = 4, 1
_WANTED = wanted_paths(
    [(*_CHUNK, *ids)]
    for ids in [
        (1,),
        *((3, k) for k in (2, 4, 5, 6, 7, 9, 11)),
        *((3, 12, k) for k in (1, 2, 3, 5, 6)),
    ]
)


class Footer:
    def __init__(self, file: File, groups: int, leaves: int) -> None:
        size = int.from_bytes(file.read(file.size - 8, 4), "little")
        self._data = file.read(max(file.size - 8 - size, 0), size)
        if groups * leaves > len(self._data):
            raise ValueError("it lists too few column chunks")
        self._table = np.full((groups, leaves, width := len(ChunkDetails._fields)), ABSENT)
        data = np.frombuffer(self._data, np.uint8)
        end, chunks = pick(data, 0, _WANTED, path_of(*_CHUNK), self._table, width)
        if end < 0 or chunks != groups * leaves:
            raise ValueError("its list of column chunks is malformed")

    def chunk(self, group: int, leaf: int) -> ChunkDetails:
        return ChunkDetails(*self._table[group, leaf].tolist())

    def bytes_at(self, place: int) -> bytes | None:
        start, size = divmod(place, 2**32)
        return None if place < 0 else self._data[start : start + size]


def statistics_of(
    footer: Footer, chunk: ChunkDetails, physical: str, kind: DataType, stored: pa.DataType
) -> Statistics:
    """The statistics of a column that is not nested."""
    if isinstance(kind, types.Timestamp):
        kind = types.Timestamp(getattr(stored, "unit", kind.unit), kind.tz)
    places = chunk.lowest, chunk.highest
    code = _SIGNED.get(physical)
    if code and isinstance(kind, DType) and kind.is_unsigned:
        code = code.upper()
    elif code and min(places) < 0:
        # Older writers compared everything as signed, which is right only for these.
        places = chunk.signed_lowest, chunk.signed_highest
    lowest, highest = (_bound(footer.bytes_at(place), code, kind) for place in places)
    null_count = chunk.null_count if chunk.null_count >= 0 else None
    return Statistics(kind, chunk.values, null_count, lowest, highest)


def _bound(raw: bytes | None, code: str | None, kind: DataType) -> Any:
    if raw is None or types.is_text(kind):
        return None if code else raw
    if code is None and isinstance(kind, types.Decimal):
        return int.from_bytes(raw, "big", signed=True) if raw else None
    if code is None and isinstance(kind, DType) and kind.is_float:
        code = "<e"
    return struct.unpack(code, raw)[0] if code and len(raw) == struct.calcsize(code) else None
