"""The tables of a set of shards, which share their columns and types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from tabular.column import Batch, Schema
from tabular.devices.locks import ProcessLock
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import ReadOptions, Request, Table, run_morsels
from tabular.formats.scan.record_scanner import RecordSplit, scan_records
from tabular.formats.scan.record_table import RecordShards, RecordTable, Survey
from tabular.formats.storage.file import File
from tabular.thresholds import thresholds
from tabular_io.tfrecord.eager import EagerRead
from tabular_io.tfrecord.inference.catalog import Catalog, Summary, UndeclaredFeature, row_bytes
from tabular_io.tfrecord.reader import RAW_SCHEMA, TfrecordFile, payloads
from tabular_io.tfrecord.scanner.tfrecord_scanner import first_blocks


def open_tables(files: Sequence[File], options: ReadOptions) -> list[Table]:
    shards = _TfrecordShards(files, options)
    return shards.tables(RawTable if options.settings.get("raw") else ExampleTable)


class _TfrecordShards(RecordShards[TfrecordFile]):
    """What the tables of one input have found out between them."""

    def __init__(self, files: Sequence[File], options: ReadOptions) -> None:
        super().__init__(TfrecordFile, files, options)
        self.known: Catalog | None = None
        self._eager: tuple[Sequence[str] | None, EagerRead] | None = None
        self._framed: dict[TfrecordFile, Survey[Summary]] = {}
        self._lock = ProcessLock()

    @property
    def is_cached(self) -> bool:
        return not self.on_workers and all(reader.cached_survey() for reader in self.readers)

    def catalog(self, whole: bool = False) -> Catalog:
        """The columns, by the type pass unless a complete `schema=` spares it."""
        with self._lock:
            if self.known is None and not whole:
                self.known = self._declared()
            if self.known is None or (whole and not self.known.is_whole):
                surveys = {reader.file: survey for reader, survey in self.surveys.items()}
                self.known = Catalog(surveys, self.options)
            return self.known

    def _declared(self) -> Catalog | None:
        is_small = sum(x.file.size for x in self.readers) <= thresholds.tfrecord_split_bytes
        if not self.options.schema or is_small or self.is_cached:
            return None
        reader = next(reader for reader in self.readers if reader.file.size)
        sampling = partial(TfrecordFile.survey_start, rows=thresholds.tfrecord_sample_records)
        sample = self.options.rejects.attempt(partial(self.call, sampling, reader))
        if not isinstance(sample, Survey) or not sample.stats.usages:
            return None
        catalog = Catalog({reader.file: sample}, self.options, is_whole=False)
        return catalog if catalog.keys.keys() == self.options.schema.keys() else None

    def splits_if_larger(self, reader: TfrecordFile, size: int | None) -> list[RecordSplit] | None:
        """With no type pass to say where records start, only a file to be divided takes a pass."""
        if size is None or reader.file.size <= size:
            return None
        if reader not in self._framed:  # the turn of the other large files is likely to come
            large = [x for x in self.readers if x.file.size > size and x not in self._framed]
            self._framed |= self.run_pass(TfrecordFile.survey_frames, large)
        return self._framed[reader].splits

    def eager_read(self, file: File, columns: Sequence[str] | None) -> EagerRead | None:
        """The one pass that reads these columns of all the shards, unless it is too late for it."""
        with self._lock:
            if self.known is None and not self.options.schema:
                self._eager = columns, EagerRead(self.readers, self.options, columns)
                self.known = self._eager[1].catalog
            if self._eager and self._eager[0] == columns and self._eager[1].has(file):
                return self._eager[1]
            return None


class RawTable(RecordTable[TfrecordFile, _TfrecordShards]):
    """One binary column, whatever the payloads are."""

    @property
    def schema(self) -> Schema:
        return RAW_SCHEMA

    def bind(
        self, request: Request, about_bytes: int | None = None
    ) -> tuple[None, list[RecordSplit] | None]:
        return None, self._shards.splits_if_larger(self._reader, about_bytes)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        schema = self.select(request)
        scan = scan_records([self._reader.scanner()], lambda visit: payloads(schema, visit.block))
        return schema, Batch.concat([Batch.empty(schema), *(scanned.result for scanned in scan)])

    def preview(self, rows: int) -> tuple[Batch, bool]:
        blocks = first_blocks(self._reader.file, self._reader.options, rows)
        batches = [payloads(self.schema, block) for block in blocks]
        return Batch.concat([Batch.empty(self.schema), *batches]), False


class ExampleTable(RecordTable[TfrecordFile, _TfrecordShards]):
    """One file of Examples or SequenceExamples. Its schema is that of all the shards."""

    @property
    def schema(self) -> Schema:
        catalog = self._shards.catalog()
        if error := self._shards.errors.get(self._reader):
            raise error
        return catalog.schema()

    def select(self, request: Request) -> Schema:
        """A column that is not wanted may have features of conflicting kinds."""
        return self._shards.catalog().schema(request.columns)

    @property
    def names(self) -> Sequence[str]:
        return self._shards.catalog().names

    @property
    def row_count(self) -> int | None:
        known = self._shards.known
        return (
            known.surveys[self._reader.file].stats.rows
            if known and not self._options.schema
            else None
        )

    @property
    def notes(self) -> Mapping[str, str]:
        keys = self._shards.catalog().keys
        notes = {
            "records": "SequenceExample" if any(k.is_list for k in keys.values()) else "Example"
        }
        renamed = [f"{key} is column {name!r}" for name, key in keys.items() if name != key.name]
        return notes | ({"renamed": "; ".join(renamed)} if renamed else {})

    def bind(
        self, request: Request, about_bytes: int | None = None
    ) -> tuple[Catalog, list[RecordSplit] | None]:
        catalog = self._shards.catalog()
        if catalog.is_whole:
            return catalog, catalog.surveys[self._reader.file].splits
        return catalog, self._shards.splits_if_larger(self._reader, about_bytes)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        if eager := self._shards.eager_read(self._reader.file, request.columns):
            schema = eager.catalog.schema(request.columns)
            batches = eager.take(self._reader.file, schema)
        else:
            try:
                schema, batches = self._read_all(self._shards.catalog(), request)
            except UndeclaredFeature:
                schema, batches = self._read_all(self._shards.catalog(whole=True), request)
        return schema, Batch.concat(batches) if batches else Batch.empty(schema)

    def read_together(
        self, tables: Sequence[Table], request: Request
    ) -> tuple[Schema, Batch] | None:
        files = dict.fromkeys(reader.file for reader in self._shards.readers)
        # Otherwise some are of another format, or a file is listed twice.
        is_all = len(files) == len(tables)
        if not (eager := is_all and self._shards.eager_read(self._reader.file, request.columns)):
            return None
        schema = eager.catalog.schema(request.columns)
        batches = [batch for file in files for batch in eager.take(file, schema)]
        return schema, Batch.concat(batches) if batches else Batch.empty(schema)

    def preview(self, rows: int) -> tuple[Batch, bool]:
        if self._shards.known or self._shards.is_cached:
            return super().preview(rows)
        survey = self._reader.survey_start(max(rows, 1))
        if not survey.stats.rows:
            return super().preview(rows)
        catalog = Catalog({self._reader.file: survey}, self._options)
        morsels = self._reader.read_splits(catalog, catalog.schema(), survey.splits)
        return Batch.concat(list(run_morsels(morsels))).slice(0, rows), True

    def _read_all(self, catalog: Catalog, request: Request) -> tuple[Schema, list[Batch]]:
        schema, splits = catalog.schema(request.columns), None
        if catalog.is_whole:
            survey = catalog.surveys[self._reader.file]
            check_fits_memory(2 * survey.stats.rows * row_bytes(schema), self._reader.file.name)
            splits = survey.splits
        return schema, list(run_morsels(self._reader.read_splits(catalog, schema, splits)))
