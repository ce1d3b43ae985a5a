"""What the footer says of each column chunk.

pyarrow can tell this too, but aborts the process if the footer is damaged in certain ways.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.formats.storage.file import File
from tabular_io.parquet.thrift import ABSENT, path_of, pick, wanted_paths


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
