"""The header of a classic netCDF file (CDF-1, 2 and 5), read to tell whether the file is whole.

The library reads what a file that was cut short lacks as zeros.
"""

from __future__ import annotations

from math import prod

from tabular.errors import FormatError
from tabular.formats.storage.file import HEAD_BYTES, File

_TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], start=1))


class _Header:
    def __init__(self, file: File) -> None:
        self._file, self._data, self.at = file, file.read_head(), 4
        self.count_bytes = 8 if self._data[3] == 5 else 4
        self.offset_bytes = 4 if self._data[3] == 1 else 8

    def take(self, size: int) -> bytes:
        """So many bytes, and the padding after them."""
        start, self.at = self.at, self.at + size + -size % 4
        if self.at > self._file.size:
            raise self.fault("the file ends inside its header", self._file.size)
        if self.at > len(self._data):
            self._data += self._file.read(len(self._data), 2 * self.at - len(self._data))
        return self._data[start : start + size]

    def number(self, size: int | None = None) -> int:
        return int.from_bytes(self.take(size or self.count_bytes), "big")

    def name(self) -> str:
        return self.take(self.number()).decode(errors="backslashreplace")

    def items(self, tag: int) -> range:
        found, count = self.number(4), self.number()
        if (found != tag and (found or count)) or 8 * count > self._file.size:
            raise self.fault("its header is damaged", self.at - 4 - self.count_bytes)
        return range(count)

    def type_bytes(self) -> int:
        if (size := _TYPE_BYTES.get(self.number(4))) is None:
            raise self.fault("its header is damaged", self.at - 4)
        return size

    def skip_attributes(self) -> None:
        for _ in self.items(0x0C):
            self.name()
            self.take(self.type_bytes() * self.number())

    def fault(self, reason: str, offset: int) -> FormatError:
        return FormatError(self._file.name, reason, offset=offset)


def check_whole(file: File) -> None:
    header = _Header(file)
    records = header.number()
    if records == 256**header.count_bytes - 1:
        raise header.fault("it was streamed, and never given its number of records", 4)
    sizes = [(header.name(), header.number())[1] for _ in header.items(0x0A)]
    header.skip_attributes()
    fixed, growing = list[tuple[int, int, str]](), list[tuple[int, int, str]]()
    for _ in header.items(0x0B):
        name, dims = header.name(), [header.number() for _ in range(header.number())]
        if any(dim >= len(sizes) for dim in dims):
            raise header.fault(f"the variable {name!r} has an unknown dimension", header.at)
        header.skip_attributes()
        size = header.type_bytes() * prod(sizes[dim] or 1 for dim in dims)
        header.number()
        is_growing = bool(dims) and not sizes[dims[0]]
        (growing if is_growing else fixed).append((header.number(header.offset_bytes), size, name))
    for start, size, name in sorted(fixed):
        if start + size > file.size:
            raise header.fault(f"the file is cut short, in the variable {name!r}", file.size)
    if not growing:
        return
    stride = sum(size + -size % 4 for _, size, _ in growing) if growing[1:] else growing[0][1]
    record, _, name = min(
        (max((file.size - start - size) // stride + 1, 0), start, name)
        for start, size, name in growing
    )
    if record < records:
        reason = f"the file is cut short, in the variable {name!r}, of {records:,} records"
        raise FormatError(file.name, reason, record=record + 1, offset=file.size)
    end = min(growing)[0] + records * stride
    if record > records and stride > 3 and any(file.read(end, min(stride, HEAD_BYTES))):
        raise header.fault(
            f"it holds more than the {records:,} records that it counts, so it is half written",
            end,
        )
