"""Type detection: gathers the statistics of a file's columns, block by block."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from tabular.column import types
from tabular.dtypes import DataType
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.csv.convert import dispatch
from tabular_io.csv.convert.cell_loop import CellTask, Method, job_table, run_jobs
from tabular_io.csv.convert.dispatch import Probe
from tabular_io.csv.inference.stats import ColumnStats, Seen, empty_stats
from tabular_io.csv.scanner.csv_scanner import Cells
from tabular_io.csv.sniffer.csv_source import CsvSource

_Groups = list[tuple[Method, list[tuple[int, Probe]], Array]]


class Prober:
    """Each column is read by the probe that last suited it. A cell that none takes makes it text.

    Any number of threads may examine blocks at once.
    """

    def __init__(
        self, source: CsvSource, declared: Mapping[int, DataType], facts: ColumnStats | None = None
    ) -> None:
        width = len(source.names)
        self.facts = facts or empty_stats(width)
        self._settings, self._declared = source.settings, declared
        self._uses_simd = source.stop - source.start >= thresholds.csv_least_simd_convert_bytes
        self._probes: list[Probe | None] = [dispatch.FIRST_PROBE] * width
        for column, kind in declared.items():
            if types.is_text(kind):
                self._probes[column] = None
                self.facts.seen[column] = Seen.TEXT
        self._grouped: dict[tuple[int, ...], _Groups] = {}

    def task(self, first_row: int = 0) -> CellTask:
        return CellTask(self.facts, first_row, self._settings.null_values is None, self._uses_simd)

    def examine(self, cells: Cells, columns: tuple[int, ...]) -> None:
        """Add what some columns of a block hold to the statistics."""
        known, task = self._grouped, self.task()
        if (groups := known.get(columns)) is None:
            groups = known[columns] = _group((column, self._probes[column]) for column in columns)
        tried: dict[int, set[Probe]] = {}
        while groups:
            stopped = [
                (*members[job], row)
                for method, members, jobs in groups
                for job, row in run_jobs(method, cells, jobs, task)
            ]
            for column, probe, _ in stopped:
                tried.setdefault(column, set()).add(probe)
            following = [(c, self._follow(cells, c, row, tried[c], task)) for c, _, row in stopped]
            groups = _group(following)

    def count_digits(self, cells: Cells, columns: Iterable[int]) -> None:
        """Read some columns with the full number parser, which also counts their digits."""
        for method, _, jobs in _group((c, dispatch.number_probe(self._settings)) for c in columns):
            run_jobs(method, cells, jobs, self.task())

    def _follow(
        self, cells: Cells, column: int, row: int, tried: set[Probe], task: CellTask
    ) -> Probe | None:
        """The next probe for a column, after one has stopped at this row."""
        probes = dispatch.probes_for(cells.text(row, column), self._settings)
        if column in self._declared:
            return self._follow_declared(cells, column, next(probes, None), tried, task)
        probe = next((probe for probe in probes if probe not in tried), None)
        if probe is None:
            self.facts.seen[column] |= int(Seen.TEXT)
        self._remember(column, None if int(self.facts.seen[column]) & Seen.TEXT else probe)
        return probe

    def _follow_declared(
        self, cells: Cells, column: int, cheapest: Probe | None, tried: set[Probe], task: CellTask
    ) -> Probe | None:
        """A bad cell in a declared column is passed over here, and reported when converted."""
        if cheapest is not None and cheapest not in tried:
            self._remember(column, cheapest)
            return cheapest
        if probe := dispatch.declared_probe(self._declared[column], self._settings):
            jobs = job_table([(column, 0, 0, probe.options)])
            run_jobs(probe.method, cells, jobs, task, np.empty(cells.rows, np.int32))
        return None

    def _remember(self, column: int, probe: Probe | None) -> None:
        if self._probes[column] != probe:
            self._probes[column] = probe
            self._grouped = {}


def _group(probes: Iterable[tuple[int, Probe | None]]) -> _Groups:
    """A table of jobs for each method."""
    by_method: dict[Method, list[tuple[int, Probe]]] = {}
    for column, probe in probes:
        if probe is not None:
            by_method.setdefault(probe.method, []).append((column, probe))
    return [
        (method, members, job_table([(column, 0, 0, probe.options) for column, probe in members]))
        for method, members in by_method.items()
    ]
