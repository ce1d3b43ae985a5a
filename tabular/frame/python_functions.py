"""Python UDFs: `Expr.map_batches` and `Expr.map_elements` as they run, with their checks."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from inspect import isroutine
from typing import Any

from tabular.column import Batch, Column, StructColumn, types
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.devices import CPU
from tabular.devices.pool import parallel_map, stop_if_interrupted
from tabular.dtypes import DataType
from tabular.engine.pipeline.morsels import cell_bytes, rows_for_python
from tabular.errors import ComputeError, SchemaError
from tabular.frame.construction import series_column
from tabular.frame.eager import Frame
from tabular.frame.series import Series
from tabular.functions.scalar.user_functions import UserFunction
from tabular.jit import Array
from tabular.progress import Progress
from tabular.thresholds import thresholds


class BatchFunction(UserFunction):
    """A function from a series to as many values."""

    def __init__(
        self, function: Callable[[Any], Any], kind: DataType, size: int | None, skips_nulls: bool
    ) -> None:
        self.function, self.type, self.size, self.skips_nulls = function, kind, size, skips_nulls

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def _identity(self) -> tuple[Any, ...]:
        # Each mention of a method is a new object, and any other callable may not be hashable.
        function = self.function if isroutine(self.function) else id(self.function)
        return type(self), function, self.type, self.size, self.skips_nulls

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BatchFunction) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def run(self, columns: Sequence[Column], rows: Array | None) -> Column:
        (column,) = columns
        size = self.size or min(
            thresholds.function_batch_rows,
            rows_for_python(Batch({"": column})),
            max(thresholds.python_block_bytes // cell_bytes(self.type), 1),
        )

        def run_batch(start: int) -> Column:
            own = None if rows is None else rows[start : start + size]
            result = self._run_batch(column.slice(start, start + size), own)
            progress.advance(len(result))
            return result

        with Progress(total=len(column)) as progress:
            return concat(parallel_map(run_batch, range(0, len(column), size)))

    def _run_batch(self, column: Column, rows: Array | None) -> Column:
        where = f"a batch of {len(column):,} rows"
        if rows is not None:
            where = f"the batch of rows {rows.min():,} to {rows.max():,}"
        stop_if_interrupted()
        try:
            given = self.function(Series("", column))
        except Exception as error:
            raise self._located(error, where)  # noqa: B904 - it is the same error
        try:
            if isinstance(given, Frame | Mapping) and isinstance(self.type, types.Struct):
                frame = (
                    Frame(given, dict(self.type.fields)) if isinstance(given, Mapping) else given
                )
                given = StructColumn(frame.to(CPU)._batch.columns, len(frame))
            result = series_column("", given, self.type)
        except (SchemaError, ComputeError) as error:
            raise self._misfit(error, where) from None
        if len(result) != len(column):
            raise ComputeError(
                f"{self} gave {len(result):,} values for {where}, and must give {len(column):,}, "
                "one for each row; to change the rows, use the frame's map_batches"
            )
        return result

    def _located(self, error: Exception, where: str) -> Exception:
        """The user's own exception, with a note of where it arose."""
        if isinstance(error, StopIteration):  # it would pass for the end of the rows
            error, error.__cause__ = ComputeError(f"{self} raised StopIteration"), error
        error.add_note(f"{self} raised this for {where}")
        return error

    def _misfit(self, error: Exception, where: str) -> ComputeError:
        return ComputeError(f"{self} did not give its return_dtype for {where}: {error}")


class ElementFunction(BatchFunction):
    """A function from one Python value to another."""

    def _run_batch(self, column: Column, rows: Array | None) -> Column:
        def where(k: int) -> str:
            shown = f"the value {reprlib.repr(values[k])}"
            return shown if rows is None else f"row {rows[k]:,}, {shown}"

        values, results = to_python(column), []
        try:
            for value in values:
                stop_if_interrupted()
                results.append(self.function(value))
        except Exception as error:
            raise self._located(error, where(len(results)))  # noqa: B904 - it is the same error
        try:
            return from_python(results, self.type)
        except SchemaError:
            for k, result in enumerate(results):
                try:
                    from_python([result], self.type)
                except SchemaError as error:
                    raise self._misfit(error, where(k)) from None
            raise
