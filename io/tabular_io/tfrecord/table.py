"""The tables of a set of shards, which share their columns and types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tabular.column import Batch, Schema
from tabular.devices.locks import ProcessLock
from tabular.formats.file import File
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Cut, Piece, Request, Table, run_pieces
from tabular.thresholds import thresholds
from tabular_io.tfrecord.blocks import find_spans
from tabular_io.tfrecord.catalog import Catalog, UndeclaredFeature, row_bytes
from tabular_io.tfrecord.cuts import (
    ExampleCut,
    RawFile,
    Settled,
    cuts_of_spans,
    example_pieces,
    unsurveyed_cuts,
)
from tabular_io.tfrecord.eager import EagerRead
from tabular_io.tfrecord.survey import Passes, Spans


def open_tables(files: Sequence[File], passes: Passes) -> list[Table]:
    if passes.options.settings.get("raw"):
        return [RawFile(file, passes) for file in files]
    shards = _Shards(passes)
    return [ExampleTable(file, shards) for file in files]


class _Shards:
    """What the tables of one input have found out between them."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.files, self.options = passes, passes.files, passes.options
        self.known: Catalog | None = None
        self._eager: tuple[Sequence[str] | None, EagerRead] | None = None
        self._lock = ProcessLock()

    def catalog(self, whole: bool = False) -> Catalog:
        """The columns, by the type pass unless a complete `schema=` spares it."""
        with self._lock:
            if self.known is None and not whole:
                self.known = self._declared()
            if self.known is None or (whole and not self.known.is_whole):
                self.known = Catalog(self.passes.surveys(), self.options)
            return self.known

    def _declared(self) -> Catalog | None:
        is_small = sum(file.size for file in self.files) <= thresholds.tfrecord_split_bytes
        if not self.options.schema or is_small or self.passes.is_remembered():
            return None
        file = next(file for file in self.files if file.size)
        sample = {file: self.passes.sample(file, thresholds.tfrecord_sample_records)}
        if not sample[file].usages:
            return None
        catalog = Catalog(sample, self.options, is_whole=False)
        return catalog if catalog.keys.keys() == self.options.schema.keys() else None

    def eager_read(self, file: File, columns: Sequence[str] | None) -> EagerRead | None:
        """The one pass that reads these columns of all the shards, unless it is too late for it."""
        with self._lock:
            if self.known is None and not self.options.schema:
                self._eager = columns, EagerRead(self.files, self.options, columns)
                self.known = self._eager[1].catalog
            if self._eager and self._eager[0] == columns and self._eager[1].has(file):
                return self._eager[1]
            return None


class ExampleTable(Table):
    """One file of Examples or SequenceExamples. Its schema is that of all the shards."""

    def __init__(self, file: File, shards: _Shards) -> None:
        self._file = file
        self._shards = shards
        self._options = shards.options

    @property
    def schema(self) -> Schema:
        return self._shards.catalog().schema()

    @property
    def names(self) -> Sequence[str]:
        return self._shards.catalog().names

    @property
    def row_count(self) -> int | None:
        known = self._shards.known
        return known.surveys[self._file].rows if known and not self._options.schema else None

    @property
    def notes(self) -> Mapping[str, str]:
        keys = self._shards.catalog().keys
        notes = {
            "records": "SequenceExample" if any(k.is_list for k in keys.values()) else "Example"
        }
        renamed = [f"{key} is column {name!r}" for name, key in keys.items() if name != key.name]
        return notes | ({"renamed": "; ".join(renamed)} if renamed else {})

    def pieces(self, request: Request) -> Iterator[Piece]:
        catalog = self._shards.catalog()
        return self._pieces(catalog, catalog.schema(request.columns))

    def read(self, request: Request) -> tuple[Schema, Batch]:
        if eager := self._shards.eager_read(self._file, request.columns):
            schema = eager.catalog.schema(request.columns)
            batches = eager.take(self._file, schema)
        else:
            try:
                schema, batches = self._read_all(self._shards.catalog(), request)
            except UndeclaredFeature:
                schema, batches = self._read_all(self._shards.catalog(whole=True), request)
        return schema, Batch.concat(batches) if batches else Batch.empty(schema)

    def read_together(
        self, tables: Sequence[Table], request: Request
    ) -> tuple[Schema, Batch] | None:
        files = self._shards.files
        # Otherwise some are of another format, or a file is listed twice.
        is_all = len(files) == len(tables)
        if not (eager := is_all and self._shards.eager_read(self._file, request.columns)):
            return None
        schema = eager.catalog.schema(request.columns)
        batches = [batch for file in files for batch in eager.take(file, schema)]
        return schema, Batch.concat(batches) if batches else Batch.empty(schema)

    def preview(self, rows: int) -> tuple[Batch, bool]:
        if self._shards.known or self._shards.passes.is_remembered():
            return super().preview(rows)
        survey = self._shards.passes.sample(self._file, max(rows, 1))
        if not survey.rows:
            return super().preview(rows)
        catalog = Catalog({self._file: survey}, self._options)
        schema = catalog.schema()
        batches = list(run_pieces(self._pieces(catalog, schema)))
        return Batch.concat(batches).slice(0, rows), True

    def _read_all(self, catalog: Catalog, request: Request) -> tuple[Schema, list[Batch]]:
        schema = catalog.schema(request.columns)
        if catalog.is_whole:
            rows = catalog.surveys[self._file].rows
            check_fits_memory(2 * rows * row_bytes(schema), self._file.name)
        return schema, list(run_pieces(self._pieces(catalog, schema)))

    def _pieces(self, catalog: Catalog, schema: Schema) -> Iterator[Piece]:
        return example_pieces(self._spans(catalog), catalog, schema, self._options)

    def _spans(self, catalog: Catalog) -> Spans:
        if catalog.is_whole:
            return catalog.surveys[self._file].spans(self._file)
        return find_spans(self._file, self._options)

    def cuts(self, request: Request, about_bytes: int | None) -> list[Cut]:
        catalog = self._shards.catalog()
        opener = partial(ExampleCut, Settled(catalog.schema(), catalog.usages, catalog.is_whole))
        if not catalog.is_whole:
            return unsurveyed_cuts(opener, self._file, self._shards.passes, about_bytes)
        return cuts_of_spans(opener, self._spans(catalog), about_bytes)
