"""`JoinedFile`: a virtual concatenation of parts of files, so that a split can span many."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from tabular.formats.storage.file import File, Part, as_bytes


class Extent(NamedTuple):
    file: File
    start: int
    stop: int


class JoinedFile(File):
    """Each extent, followed by `ending`. It has no path."""

    def __init__(self, extents: Sequence[Extent], ending: bytes) -> None:
        self._extents, self._ending = extents, ending
        sizes = (stop - start + len(ending) for _, start, stop in extents)
        *self._offsets, self.size = accumulate(sizes, initial=0)
        first, files = extents[0].file, self.members
        self.name = f"{first.name} and {len(files) - 1} more"
        self.identity = first.identity[0], self.size, tuple(file.identity for file in files)
        self.is_recent = any(file.is_recent for file in files)

    @property
    def members(self) -> Sequence[File]:
        return [extent.file for extent in self._extents]

    def locate(self, offset: int) -> tuple[File, int]:
        """The file that a byte comes from, and its offset there."""
        file, start, _ = self._extents[k := bisect_right(self._offsets, offset) - 1]
        return file, start + offset - self._offsets[k]

    def read_each(self, parts: Iterable[Part]) -> None:
        for offset, buffer in parts:
            rest, k = as_bytes(buffer), bisect_right(self._offsets, offset) - 1
            if offset + len(rest) > self.size:
                raise self.ends_early(self.size)
            skipped = offset - self._offsets[k]
            while len(rest):
                file, start, stop = self._extents[k]
                count = min(max(stop - start - skipped, 0), len(rest))
                file.read_each([(start + skipped, rest[:count])])
                ending = self._ending[max(skipped - stop + start, 0) :][: len(rest) - count]
                rest[count : count + len(ending)] = ending
                rest, k, skipped = rest[count + len(ending) :], k + 1, 0

    def check_unchanged(self) -> None:
        for file in self.members:
            file.check_unchanged()
