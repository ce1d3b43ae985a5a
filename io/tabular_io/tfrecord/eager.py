"""Reading whole files in one pass, with no type pass before it.

Each block is decoded in the types that fit all the blocks seen so far. At the end, the blocks
whose types a later one has widened are decoded again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tabular.column import Batch, Column, Schema
from tabular.column.layouts import nulls
from tabular.column.repetition import TextEncoder
from tabular.column.slabs import SlabAllocator
from tabular.devices.pool import thread_count
from tabular.dtypes import DataType
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions, run_morsels
from tabular.formats.scan.record_scanner import Scanned, Visit, scan_records
from tabular.formats.scan.record_table import Survey
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.tfrecord.convert.column_builder import decode, encode_strings
from tabular_io.tfrecord.inference.catalog import Catalog, Summary, row_bytes, summarise
from tabular_io.tfrecord.inference.feature_usage import FeatureKey, Usage, infer_type, merge_usages
from tabular_io.tfrecord.protobuf.example_index import Index
from tabular_io.tfrecord.reader import TfrecordFile
from tabular_io.tfrecord.scanner.tfrecord_scanner import TfrecordBlock, read_block

_Guess = tuple[File, Summary, dict[FeatureKey, Column]]


class EagerRead:
    """Some columns of all the files, or all their columns. `schema=` plays no part."""

    def __init__(
        self, readers: Sequence[TfrecordFile], options: ReadOptions, columns: Sequence[str] | None
    ) -> None:
        self._options = options
        self._wanted = None if columns is None else set(columns)
        self._seen: dict[FeatureKey, Usage] = {}
        size = sum(reader.file.size for reader in readers)
        self._encoder, self._slabs = TextEncoder(size), SlabAllocator(size)
        self._visits: dict[File, list[Scanned[_Guess]]] = {reader.file: [] for reader in readers}
        surveys = {reader.file: Survey(Summary()) for reader in readers}
        # Larger blocks spend less of their time under the GIL, if there are enough to go round.
        scale = 2 if size > 8 * thresholds.tfrecord_split_bytes * thread_count() else 1
        for scanned in scan_records((reader.scanner(scale) for reader in readers), self._guess):
            file, summary, _ = scanned.result
            merge_usages(self._seen, summary.usages)
            options.limits.check("columns", len(self._seen), file.name)
            surveys[file].add(scanned)
            surveys[file].stats.merge(summary)
            self._visits[file].append(scanned)
        for reader in readers:
            reader.cache_survey(surveys[reader.file])
        self.catalog = Catalog(surveys, options)

    def _guess(self, visit: Visit[TfrecordBlock]) -> _Guess:
        index = Index(visit.block)
        guessed: dict[FeatureKey, DataType] = {}
        for key, usage in index.usages.items():
            kind = infer_type(usage.merge(self._seen.get(key, usage)), key.is_list)
            if kind and (self._wanted is None or key.name in self._wanted):
                guessed[key] = kind
        columns = decode(index, guessed, zeros=self._slabs.zeros)
        columns = {key: encode_strings(self._encoder, index, key, x) for key, x in columns.items()}
        return visit.block.file, summarise(index), columns

    def has(self, file: File) -> bool:
        return file in self._visits

    def take(self, file: File, schema: Schema) -> list[Batch]:
        """The batches of one file. They can be taken once."""
        check_fits_memory(self.catalog.surveys[file].stats.rows * row_bytes(schema), file.name)
        visits = self._visits.pop(file)
        batches = [self._kept(visit, schema) for visit in visits]
        redone = run_morsels(self._morsels_for(visits, batches, schema))
        return [next(redone) if batch is None else batch for batch in batches]

    def _kept(self, visit: Scanned[_Guess], schema: Schema) -> Batch | None:
        """A block's batch, if its types were guessed right."""
        (_, summary, guessed), columns = visit.result, {}
        for name, kind in schema.items():
            key = self.catalog.keys[name]
            if key not in summary.usages:
                columns[name] = nulls(kind, summary.rows)
            elif key in guessed and guessed[key].type == kind:
                columns[name] = self._encoder.refresh(key, guessed[key])
            else:
                guessed.clear()
                return None
        return Batch(columns, summary.rows)

    def _morsels_for(
        self, visits: list[Scanned[_Guess]], batches: list[Batch | None], schema: Schema
    ) -> Iterator[Morsel]:
        def redo(visit: Scanned[_Guess], workspace: Workspace) -> Batch:
            index = Index(read_block(visit.result[0], visit.split, self._options, workspace))
            return self.catalog.read(index, schema)

        pairs = zip(visits, batches, strict=True)
        return (partial(redo, visit) for visit, batch in pairs if batch is None)
