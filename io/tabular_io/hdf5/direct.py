"""Direct chunk reads: a large dataset's bytes on all threads, where the library would use one."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from h5py import h5d, h5z

from tabular.devices.pool import parallel_map
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.thresholds import thresholds

_KNOWN_PIPELINES: tuple[list[int], ...] = (
    [],
    [h5z.FILTER_DEFLATE],
    [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE],
)


@dataclass(frozen=True)
class Direct:
    """Rows of `row_bytes`, in chunks of `chunk_rows` whose offsets and sizes are `places`.

    A contiguous dataset is one chunk. If `shuffle` is not 0, a chunk has the first byte of each
    element of that size, then each second byte, and so on.
    """

    file: File
    row_bytes: int
    chunk_rows: int
    places: list[tuple[int, int]]
    is_deflated: bool = False
    shuffle: int = 0

    def fill(self, start: int, into: Array) -> None:
        """Read the rows from `start` on into a contiguous array, on all threads."""
        spans = self.spans(start, start + len(into), thresholds.hdf5_task_bytes)
        parallel_map(
            lambda span: self.read(span[0], into[span[0] - start : span[1] - start]), spans
        )

    def spans(self, start: int, stop: int, size: int) -> list[tuple[int, int]]:
        """These rows in shares of about `size` bytes, which cut no compressed chunk in two."""
        step = max(size // self.row_bytes, 1)
        if self.is_deflated:
            step = max(step - step % self.chunk_rows, self.chunk_rows)
        starts = range(start - start % step, stop, step)
        return [(max(at, start), min(at + step, stop)) for at in starts]

    def read(self, start: int, into: Array) -> None:
        """As `fill`, on this thread."""
        rest, chunk_bytes = into.reshape(-1).view(np.uint8), self.chunk_rows * self.row_bytes
        index, skipped = divmod(start * self.row_bytes, chunk_bytes)
        while len(rest):
            part, rest = rest[: chunk_bytes - skipped], rest[chunk_bytes - skipped :]
            offset, size = self.places[index]
            if self.is_deflated:
                self._inflate(offset, size, skipped, part)
            else:
                self.file.read_into(offset + skipped, part)
            index, skipped = index + 1, 0

    def _inflate(self, offset: int, size: int, skipped: int, into: Array) -> None:
        expected, inflater = self.chunk_rows * self.row_bytes, zlib.decompressobj()
        try:
            data = inflater.decompress(self.file.read(offset, size), expected + 1)
        except zlib.error as error:
            raise ValueError(f"the chunk at offset {offset:,} is damaged: {error}") from None
        if len(data) != expected or not inflater.eof:
            raise ValueError(f"the chunk at offset {offset:,} inflates to the wrong size")
        width = self.shuffle or 1
        planes = np.frombuffer(data, np.uint8).reshape(width, -1)
        for byte, plane in enumerate(planes[:, skipped // width : (skipped + len(into)) // width]):
            into[byte::width] = plane


def direct_access(file: File, dataset: Any, itemsize: int) -> Direct | None:
    """For an h5py dataset of which every row is stored whole, plain or deflated; else None."""
    plan, shape = dataset.id.get_create_plist(), dataset.shape
    row_bytes = prod(shape[1:]) * itemsize
    if plan.get_layout() == h5d.CHUNKED:
        return _chunked(file, dataset, row_bytes, itemsize)
    offset, size = dataset.id.get_offset(), dataset.id.get_storage_size()
    if offset is None or size != shape[0] * row_bytes or offset + size > file.size:
        return None
    return Direct(file, row_bytes, shape[0], [(offset, size)])


def _chunked(file: File, dataset: Any, row_bytes: int, itemsize: int) -> Direct | None:
    plan, (rows, *cell) = dataset.id.get_create_plist(), dataset.chunks
    filters = [plan.get_filter(index) for index in range(plan.get_nfilters())]
    shuffle = (*filters[0][2], -1)[0] if len(filters) == 2 else 0
    if (
        tuple(cell) != dataset.shape[1:]
        or [each[0] for each in filters] not in _KNOWN_PIPELINES
        or shuffle not in (0, itemsize)
        # Versions of the library differ on whether a chunk's address counts a user block.
        or dataset.file.userblock_size
    ):
        return None
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    starts = range(0, dataset.shape[0], rows)
    if len(chunks) != len(starts):
        return None
    for chunk, start in zip(chunks, starts, strict=True):
        # A last chunk of the full size may have been left unfiltered, with no mark to say so.
        is_regular = bool(filters) != (chunk.size == rows * row_bytes) and not chunk.filter_mask
        if not is_regular or chunk.chunk_offset[0] != start or chunk.byte_offset > file.size:
            return None
    places = [(chunk.byte_offset, chunk.size) for chunk in chunks]
    return Direct(file, row_bytes, rows, places, bool(filters), shuffle)
