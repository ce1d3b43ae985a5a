"""WebDataset: a tar archive in which `cat.jpg` and `cat.cls` are two columns of the row `cat`.

A pass over the headers finds the columns and indexes the members. Only the wanted ones are read.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Batch, BytesColumn, Column, Schema, types
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.to_python import to_python
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import FormatError, TabularWarning
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions, Request, Table
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.progress import measured
from tabular.thresholds import thresholds
from tabular_io.unstructured.tar import Member, list_members

KEY = "__key__"
#: By the last part of an extension. Any other is binary.
_TYPES: dict[str, DataType] = {
    **dict.fromkeys(("txt", "text", "transcript", "json", "jsn"), types.string),
    **dict.fromkeys(("cls", "cls2"), dtypes.int64),
}
_INTEGER = re.compile(rb"\s*[-+]?\d{1,18}\s*")
# macOS adds `._cat.jpg` beside `cat.jpg`, and WebDataset reserves `__name__` for its own use.
_HIDDEN = re.compile(r"(^|/)\.[^/]*\Z|^__[^/]*__(/|\Z)")
# `schema=` counts as complete if it names just the extensions of so many samples at the start.
_SAMPLE_ROWS = 16


class _Cells(NamedTuple):
    """The members that have one extension, in the order of their rows."""

    rows: Array
    starts: Array
    sizes: Array

    def among(self, start: int, stop: int) -> _Cells:
        first, last = np.searchsorted(self.rows, [start, stop])
        return _Cells(
            self.rows[first:last] - start, self.starts[first:last], self.sizes[first:last]
        )


class _Index(NamedTuple):
    keys: Column
    cells: dict[str, _Cells]


class SampleTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file, self._options = file, options

    @cached_property
    def schema(self) -> Schema:
        declared = self._options.schema.keys() - {KEY}
        if declared and declared == (seen := self._index_start(_SAMPLE_ROWS).cells).keys():
            return self._schema_of(list(seen))
        return self._schema_of(list(self._index.cells))

    @property
    def row_count(self) -> int | None:
        is_known = "_index" in vars(self) and not self._options.rejects.skipping
        return len(self._index.keys) if is_known else None

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def morsels(self, request: Request) -> Iterator[Morsel]:
        index, wanted = self._index, self.select(request)
        if unknown := [name for name in index.cells if name not in self.schema]:
            reason = f"some of its members end in .{unknown[0]}, which schema= does not name"
            raise FormatError(self._file.name, reason)
        count = len(index.keys)
        if request.limit is not None and not self._options.rejects.skipping:
            count = min(count, request.limit)
        sizes = np.zeros(len(index.keys), np.int64)
        for cells in filter(None, map(index.cells.get, wanted)):
            sizes[cells.rows] += cells.sizes
        runs = np.cumsum(sizes[:count]) // thresholds.blob_morsel_bytes
        firsts = np.flatnonzero(np.diff(runs, prepend=-1)).tolist()
        for start, stop in measured(pairwise([*firsts, count]), len(firsts)):
            yield partial(self._read, index, wanted, start, stop)

    def preview(self, rows: int) -> tuple[Batch, bool]:
        index = self._index_start(rows + 1)
        schema, count = self._schema_of(list(index.cells)), len(index.keys)
        return self._read(index, schema, 0, min(rows, count)), count > rows

    def _schema_of(self, extensions: list[str]) -> Schema:
        kinds = {KEY: types.string} | {name: self._type_of(name) for name in extensions}
        return Schema(kinds)

    def _type_of(self, extension: str) -> DataType:
        """Any type that the caller asks for but binary is cast from text."""
        own = _TYPES.get(extension.rpartition(".")[2], types.binary)
        asked = self._options.schema.get(extension, own)
        return asked if asked in (own, types.binary) else types.string

    @cached_property
    def _index(self) -> _Index:
        return self._index_start(None)

    def _index_start(self, most_rows: int | None) -> _Index:
        """A member joins the last sample of its key, unless that has its extension already."""
        keys: list[str] = []
        row_of: dict[str, int] = {}
        places: dict[str, dict[int, tuple[int, int]]] = {}
        left_out = []
        for name, member in self._files():
            folder, slash, base = name.rpartition("/")
            stem, _, extension = base.partition(".")
            if not extension or extension.lower() == KEY:
                left_out.append(name)
                continue
            key, own = folder + slash + stem, places.get(extension := extension.lower(), {})
            if key not in row_of or row_of[key] in own:
                if len(keys) == most_rows:
                    break
                row_of[key] = len(keys)
                keys.append(key)
            if not own:
                places[extension] = own
                self._options.limits.check("columns", len(places), self._file.name)
            own[row_of[key]] = member.start, member.size
        if left_out and most_rows is None:
            more = f" and {len(left_out) - 1:,} more" if left_out[1:] else ""
            message = f"left out {left_out[0]!r}{more}, for lack of an extension to name a column"
            warnings.warn(f"{self._file.name}: {message}", TabularWarning, stacklevel=2)
        cells = {
            name: _Cells(*np.array([(row, *own[row]) for row in sorted(own)], np.int64).T.copy())
            for name, own in places.items()
        }
        return _Index(from_python(keys, types.string), cells)

    def _files(self) -> Iterator[tuple[str, Member]]:
        """The members that hold data. When skipping, damage ends them."""
        earlier: dict[bytes, Member] = {}
        try:
            for member in list_members(self._file):
                name = member.name.decode(errors="backslashreplace").removeprefix("./")
                if member.kind == "hard link":
                    member = earlier.get(member.link, member)._replace(name=member.name)
                earlier[member.name] = member
                if member.kind == "folder" or _HIDDEN.search(name):
                    continue
                if member.kind == "file":
                    self._options.limits.check("record_bytes", member.size, self._file.name)
                    yield name, member
                else:
                    reason = f"{name!r} is a {member.kind}, whose bytes cannot be read"
                    self._reject(reason, member.start)
        except FormatError as error:
            self._options.rejects.add(error)

    def _reject(self, reason: str, offset: int, data: bytes = b"", hint: str | None = None) -> None:
        error = FormatError(self._file.name, reason, offset=offset, detail=hint)
        self._options.rejects.add(error, data)

    def _read(
        self, index: _Index, wanted: Schema, start: int, stop: int, _: Workspace | None = None
    ) -> Batch:
        count, keys = stop - start, index.keys.slice(start, stop)
        members = {x: index.cells[x].among(start, stop) for x in wanted if x in index.cells}
        check_fits_memory(sum(int(x.sizes.sum()) for x in members.values()), self._file.name)
        columns: dict[str, Column] = {KEY: keys}
        parts: list[tuple[int, Array]] = []
        for name, (rows, starts, sizes) in members.items():
            offsets, valid = np.zeros(count + 1, np.int64), np.zeros(count, np.bool_)
            offsets[rows + 1], valid[rows] = sizes, True
            data = empty(int(np.cumsum(offsets, out=offsets)[-1]), np.uint8)
            places = zip(starts.tolist(), offsets[rows].tolist(), sizes.tolist(), strict=True)
            parts += ((at, data[to : to + size]) for at, to, size in places)
            columns[name] = BytesColumn(types.binary, offsets, data, None if valid.all() else valid)
        self._file.read_each(sorted(parts, key=lambda part: part[0]))
        is_good = np.ones(count, np.bool_)
        for name, kind in wanted.items():
            if name not in columns:
                columns[name] = nulls(kind, count)
            elif columns[name].type != kind:
                columns[name] = self._parse(columns[name], name, kind, keys, members[name], is_good)
        batch = Batch(columns, count).select(wanted)
        return batch if is_good.all() else batch.take(np.flatnonzero(is_good))

    def _parse(
        self, raw: Column, name: str, kind: DataType, keys: Column, cells: _Cells, is_good: Array
    ) -> Column:
        values: list[Any] = to_python(raw)
        for row, offset in zip(cells.rows.tolist(), cells.starts.tolist(), strict=True):
            data, values[row] = values[row], None
            if kind is types.string:
                with suppress(UnicodeDecodeError):
                    values[row] = data.decode("utf-8-sig")
            elif _INTEGER.fullmatch(data):
                values[row] = int(data)
            if values[row] is None:
                what, other = (
                    ("UTF-8", "binary") if kind is types.string else ("an integer", "string")
                )
                member = f"{to_python(keys.slice(row, row + 1))[0]}.{name}"
                hint = f"Keep it as it is with schema={{{name!r}: {other!r}}}."
                self._reject(f"{member!r} is not {what}: {data[:40]!r}", offset, data, hint)
                is_good[row] = False
        return from_python(values, kind)
