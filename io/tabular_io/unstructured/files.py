"""Whole files as rows, as in Spark's `binaryFile` source: a path, and the bytes as they are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, BytesColumn, Column, Schema, types
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.devices.cpu import empty
from tabular.errors import SchemaError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions, Request, Table
from tabular.formats.scan.constant_columns import path_column
from tabular.formats.scan.pruning import rules_out_rows
from tabular.formats.storage.file import File
from tabular.formats.storage.file_list import StreamedFile
from tabular.formats.storage.stores import concurrently
from tabular.memory.workspace import Workspace


class FileTable(Table):
    """The members of a `FileList`, which are one morsel."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self._files, self._limits = file.members, options.limits
        self._path = options.source_column or "path"
        if self._path == "bytes":
            raise SchemaError("source_column= cannot be 'bytes', which holds the files' contents")

    @cached_property
    def schema(self) -> Schema:
        return Schema({self._path: types.string, "bytes": types.binary})

    @property
    def row_count(self) -> int:
        return len(self._files)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        yield partial(self._read, request)

    def _read(self, request: Request, _: Workspace) -> Batch:
        paths = path_column(self._files)
        is_out = np.zeros(len(paths), np.bool_)
        for condition in request.conditions:
            if condition.column == self._path:
                is_out |= rules_out_rows(paths, condition)
        rows = np.flatnonzero(~is_out)[: None if request.conditions else request.limit]
        columns = {self._path: take(paths, rows)}
        if "bytes" in (wanted := self.select(request)):
            columns["bytes"] = self._contents([self._files[row] for row in rows.tolist()])
        return Batch(columns).select(wanted)

    def _contents(self, files: list[File]) -> Column:
        if any(isinstance(file, StreamedFile) for file in files):
            return from_python(concurrently(self._download, files), types.binary)
        for file in files:
            self._limits.check("record_bytes", file.size, file.name)
            check_fits_memory(file.size, file.name)
        offsets = np.cumsum([0, *(file.size for file in files)], dtype=np.int64)
        data = empty(int(offsets[-1]), np.uint8)

        def read(k: int) -> None:
            files[k].read_into(0, data[offsets[k] : offsets[k + 1]])

        if any(file.url for file in files):
            concurrently(read, range(len(files)))
        else:
            for k in range(len(files)):
                read(k)
        return BytesColumn(types.binary, offsets, data)

    def _download(self, file: File) -> bytes:
        data = bytearray()
        for chunk in file.chunks():
            self._limits.check("record_bytes", len(data) + len(chunk), file.name)
            data += chunk
        return bytes(data)
