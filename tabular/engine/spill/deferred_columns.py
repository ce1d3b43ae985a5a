"""Late materialisation on disk: payload columns are spilled in order while keys are joined."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from itertools import accumulate

import numpy as np

from tabular.column import Batch, FixedColumn
from tabular.engine.spill.buffering import split_batches
from tabular.engine.spill.memory_budget import Quota
from tabular.engine.spill.spill_files import SpilledBatch
from tabular.formats.protocol import Morsel, run_morsels
from tabular.jit import Array


class DeferredColumns:
    """They are written and read in order, where an operator that carried them would sort them."""

    def __init__(self, quota: Quota, names: Collection[str]) -> None:
        self._file, self._names = quota.budget.new_file(), names
        self._chunk_bytes = quota.morsel_bytes // 2
        self._chunks: list[SpilledBatch] = []

    def spill_from(self, batches: Iterator[Batch], needed: Collection[str]) -> Iterator[Batch]:
        """The same rows with only the columns that the operator needs."""
        for batch in split_batches(batches, self._chunk_bytes):
            self._chunks += self._file.write(batch.select(self._names), [(0, len(batch))])
            # A copy, since a slice of a reader's block would keep the other columns in memory.
            yield batch.select(needed).take(np.arange(len(batch)))

    def rejoin(self, morsels: Iterator[Morsel], position: str) -> Iterator[Morsel]:
        """Rows that are in the order of their positions, with the deferred columns attached."""
        starts = np.array([0, *accumulate(chunk.rows for chunk in self._chunks)])
        with closing(run_morsels(morsels)) as batches:
            for batch in batches:
                column = batch[position]
                assert isinstance(column, FixedColumn)
                positions = column.values.numpy()
                cuts = np.searchsorted(positions, starts)
                for k in np.flatnonzero(np.diff(cuts)):
                    start, stop = int(cuts[k]), int(cuts[k + 1])
                    rows = positions[start:stop] - starts[k]
                    yield partial(self._attach, batch.slice(start, stop), self._chunks[k], rows)

    def _attach(self, batch: Batch, chunk: SpilledBatch, rows: Array, _: object) -> Batch:
        deferred = self._file.read([chunk])
        if (np.diff(rows) == 1).all():
            deferred = deferred.slice(int(rows[0]), int(rows[-1]) + 1)
        else:
            deferred = deferred.take(rows)
        return Batch({**deferred.columns, **batch.columns})
