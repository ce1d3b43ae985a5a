"""`ColumnBuilder`: the columns of a result, filled in by blocks from any thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.layouts import nulls
from tabular.formats.scan.record_scanner import Visit
from tabular.jit import Array
from tabular.jit.language import address_of
from tabular_io.csv.convert import dispatch
from tabular_io.csv.convert.buffers import ColumnBuffers, cut_down
from tabular_io.csv.convert.cell_loop import (
    COLUMN,
    HAS_NULLS,
    CellTask,
    Method,
    job_table,
    run_jobs,
)
from tabular_io.csv.convert.strings import EncodedColumns, TextColumns, TextForm
from tabular_io.csv.inference.column_plans import ColumnPlan
from tabular_io.csv.scanner.bad_records import BadCells
from tabular_io.csv.scanner.csv_scanner import Cells, CsvBlock
from tabular_io.csv.sniffer.csv_source import CsvSource


class Filled(NamedTuple):
    """What came of a block: the columns whose statistics were not gathered, and its bad cells."""

    unexamined: tuple[int, ...]
    bad_cells: BadCells


class ColumnBuilder:
    """Some columns with room for `capacity` rows. One that goes wrong is left out of the result."""

    def __init__(
        self,
        source: CsvSource,
        plans: Mapping[int, ColumnPlan],
        forms: Mapping[int, TextForm],
        capacity: int,
    ) -> None:
        self.plans = plans
        self._storage = ColumnBuffers(capacity, len(plans))
        self._spoilt: set[int] = set()
        texts = [c for c, plan in plans.items() if types.is_text(plan.type) and not plan.is_void]
        self._fixed = _FixedColumns(
            {c: plan for c, plan in plans.items() if not types.is_text(plan.type)}, self._storage
        )
        self._not_fixed = tuple(c for c, plan in plans.items() if types.is_text(plan.type))
        self._set_up_text(source, {column: forms.get(column, TextForm()) for column in texts})

    def _set_up_text(self, source: CsvSource, forms: Mapping[int, TextForm]) -> None:
        quote = source.dialect.quote
        empty_quote = quote[0] if quote and not source.all_quoted else -1
        encoded = {
            column: form.dictionary
            for column, form in forms.items()
            if form.dictionary is not None and not form.dictionary.abandoned
        }
        plain = [column for column in forms if column not in encoded]
        self._plain_jobs = {column: job for job, column in enumerate(plain)}
        self._encoded_jobs = {column: job for job, column in enumerate(encoded)}
        if plain:
            most = source.stop - source.start
            sizes = [min(int(forms[c].row_bytes * self._storage.capacity), most) for c in plain]
            self._plain = TextColumns(plain, sizes, self._storage, empty_quote)
        if encoded:
            self._encoded = EncodedColumns(encoded, self._storage, empty_quote)

    def fill(self, visit: Visit[CsvBlock], task: CellTask) -> Filled:
        cells = visit.block.cells
        if visit.split.before + cells.rows > self._storage.capacity:
            self._spoilt.update(self.plans)
            visit.in_order(lambda: None)
            return Filled(tuple(self.plans), {})
        if self._plain_jobs:
            self._plain.fill(visit)
        if self._encoded_jobs:
            self._encoded.fill(cells, visit.split.before)
        unexamined, bad_cells = self._fixed.fill(cells, task, self._spoilt)
        return Filled(self._not_fixed + unexamined, bad_cells)

    def finish(self, column: int, rows: int) -> Column | None:
        """A column, once every block is in; None if it has to be read again."""
        plan = self.plans[column]
        if column in self._spoilt:
            return None
        if column in self._plain_jobs:
            return self._plain.finish(self._plain_jobs[column], plan.type, self._storage, rows)
        if column in self._encoded_jobs:
            return self._encoded.finish(self._encoded_jobs[column], self._storage, rows)
        return nulls(plan.type, rows) if plan.is_void else self._fixed.finish(column, rows)


class _FixedColumns:
    """Each block of a column is given to the fast parser, and to the full one if that stops."""

    def __init__(self, plans: Mapping[int, ColumnPlan], storage: ColumnBuffers) -> None:
        self._plans, self._storage = plans, storage
        self._arrays: dict[int, tuple[Array, Array]] = {}
        members: dict[Method | None, list[int]] = {}
        for column, plan in plans.items():
            layout = types.fixed_layout(plan.type)
            assert layout is not None
            self._arrays[column] = storage.values(layout[0].numpy, layout[1]), storage.null_mask()
            members.setdefault(dispatch.fast_method(plan.type), []).append(column)
        self._tables = {method: self._job_table(columns) for method, columns in members.items()}
        self._jobs = {
            column: self._tables[method][job : job + 1]
            for method, columns in members.items()
            for job, column in enumerate(columns)
        }

    def _job_table(self, columns: list[int]) -> Array:
        rows = [(c, *map(address_of, self._arrays[c]), self._plans[c].options) for c in columns]
        return job_table(rows)  # type: ignore[arg-type]

    def fill(self, cells: Cells, task: CellTask, spoilt: set[int]) -> Filled:
        stopped: list[int] = []
        for method, jobs in self._tables.items():
            if method is None:
                stopped += jobs[:, COLUMN].tolist()
            else:
                stopped += [
                    int(jobs[job, COLUMN]) for job, _ in run_jobs(method, cells, jobs, task)
                ]
        bad_cells: dict[int, tuple[int, ColumnPlan]] = {}
        for column in sorted(set(stopped) - spoilt, reverse=True):
            plan = self._plans[column]
            method = dispatch.full_method(plan.type)
            if plan.options.declared:
                refused = np.zeros(cells.rows, np.int32)
                run_jobs(method, cells, self._jobs[column], task, refused)
                bad_cells |= dict.fromkeys(np.flatnonzero(refused).tolist(), (column, plan))
            elif run_jobs(method, cells, self._jobs[column], task):
                spoilt.add(column)
        return Filled(tuple(stopped), bad_cells)

    def finish(self, column: int, rows: int) -> FixedColumn:
        values, null_mask = self._arrays.pop(column)
        validity = self._storage.validity(null_mask, rows, self._jobs[column][0, HAS_NULLS])
        return FixedColumn(self._plans[column].type, cut_down(values, rows), validity)
