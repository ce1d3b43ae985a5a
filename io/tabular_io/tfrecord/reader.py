"""`TfrecordFile`: the passes over one file, and the reading of its splits."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

import numpy as np

from tabular.column import Batch, BytesColumn, Schema, types as column_types
from tabular.column.take import take_bytes
from tabular.formats.protocol import Morsel
from tabular.formats.scan.record_scanner import RecordSplit, scan_records
from tabular.formats.scan.record_table import RecordFile, Survey
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.tfrecord.inference.catalog import Catalog, Summary, row_bytes, summarise
from tabular_io.tfrecord.protobuf.example_index import Index
from tabular_io.tfrecord.scanner.tfrecord_scanner import (
    TfrecordBlock,
    TfrecordScanner,
    first_blocks,
    read_block,
)

RAW_SCHEMA = Schema({"record": column_types.binary})


class TfrecordFile(RecordFile[Summary]):
    has_header = False

    @property
    def cache_key(self) -> Hashable:
        """`schema=` plays no part in the type pass."""
        return TfrecordFile, self.file.identity, self.options.limits

    def scanner(self, scale: int = 1) -> TfrecordScanner:
        return TfrecordScanner(self.file, self.options, scale)

    def survey(self, extent: RecordSplit | None = None) -> Survey[Summary]:
        survey = Survey(Summary())
        for scanned in scan_records([self.scanner()], lambda v: summarise(Index(v.block)), extent):
            survey.add(scanned)
            survey.stats.merge(scanned.result)
            self.options.limits.check("columns", len(survey.stats.usages), self.file.name)
        return survey

    def survey_start(self, rows: int) -> Survey[Summary]:
        survey = Survey(Summary())
        for block in first_blocks(self.file, self.options, rows):
            survey.splits.append(block.split._replace(rows=block.count))
            survey.stats.merge(summarise(Index(block)))
        return survey

    def survey_frames(self, extent: RecordSplit | None) -> Survey[Summary]:
        """A pass that only finds the splits."""
        survey = Survey(Summary())
        for scanned in scan_records([self.scanner()], lambda _: None, extent):
            survey.add(scanned)
        return survey

    def read_splits(
        self,
        types: Catalog | None,
        schema: Schema,
        splits: Iterable[RecordSplit] | None,
        limit: int | None = None,
    ) -> Iterator[Morsel]:
        """With no catalog, the payloads. With no splits, they are found a little ahead."""

        def read(split: RecordSplit, rows: slice, workspace: Workspace) -> Batch:
            block = read_block(self.file, split, self.options, workspace).select(rows)
            return types.read(Index(block), schema) if types else payloads(schema, block)

        if splits is None:
            splits = (scanned.split for scanned in scan_records([self.scanner()], lambda _: None))
        step = max(thresholds.tfrecord_batch_bytes // max(row_bytes(schema), 1), 1)
        for split in splits:
            for start in range(0, split.rows, step):
                yield partial(read, split, slice(start, start + step))


def payloads(schema: Schema, block: TfrecordBlock) -> Batch:
    """The records as one binary column, or as none, whatever they hold."""
    if not schema or not len(block):
        return Batch(Batch.empty(schema).columns, len(block))
    # Seen as a column, the buffer has a payload in every other row and a frame between.
    bounds = np.stack([block.records.starts, block.records.stops], axis=1).reshape(-1)
    striped = BytesColumn(column_types.binary, bounds, block.data)
    return Batch(dict.fromkeys(schema, take_bytes(striped, np.arange(0, len(bounds), 2))))
