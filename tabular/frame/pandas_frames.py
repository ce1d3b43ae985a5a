"""pandas interchange. pandas is reached only through pyarrow and through the frames it gives.

pyarrow's own conversions make floats of integers with nulls, and confuse null with NaN, so the
dtype of each column is chosen here.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tabular.column import Batch, Column, FixedColumn, Schema, types
from tabular.column.from_python import from_numpy, from_python
from tabular.column.layouts import valid_in_all
from tabular.column.pandas_periods import frequency_of, read_ordinals
from tabular.dtypes import DType
from tabular.errors import SchemaError, TabularError
from tabular.frame.construction import as_column
from tabular.frame.eager import Frame

_NOT_A_TIME = -(2**63)


def to_pandas(batch: Batch, schema: Schema) -> Any:
    from tabular.column.arrow import batch_to_arrow, naming_column

    try:
        table = batch_to_arrow(batch.select([])).to_pandas().reindex(range(len(batch)))
    except ImportError:
        raise TabularError("to_pandas needs pandas; install it with: pip install pandas") from None
    columns = {}
    for name, column in batch.columns.items():
        with naming_column(name):
            columns[name] = _pandas_values(column)
    table = type(table)(columns, index=table.index, copy=True)
    table.attrs = dict(schema.attrs)
    return table


def _pandas_values(column: Column) -> Any:
    from tabular.column.arrow import to_arrow

    kind = column.type
    if isinstance(column, FixedColumn) and isinstance(kind, types.TensorType):
        return _objects(column, column.values.numpy().copy())
    if isinstance(column, FixedColumn) and isinstance(kind, DType) and kind.is_complex:
        values = column.values.numpy()
        return _objects(column, values) if column.null_count else values
    array = to_arrow(column)
    dtype = _pandas_dtype(column, array.type)
    return array.to_pandas(types_mapper=lambda _: dtype)


def _objects(column: Column, values: Any) -> Any:
    objects = np.fromiter(values, object, len(column))
    if column.valid is not None:
        objects[~column.valid] = None
    return objects


def _pandas_dtype(column: Column, stored: Any) -> Any:
    """The dtype that keeps every value, or None where pandas' usual one does."""
    kind = column.type
    if kind is types.string or (isinstance(kind, DType) and not column.null_count):
        return None
    if isinstance(kind, types.Timestamp | types.Duration):
        assert isinstance(column, FixedColumn)
        is_marker = valid_in_all(column.values.numpy() == _NOT_A_TIME, column.valid)
        if is_marker is None or not is_marker.any():
            return None
    if isinstance(kind, DType) and not kind.is_float:
        return _named("boolean" if kind.is_bool else kind.name.title().replace("Ui", "UI"))
    return type(_named("int8[pyarrow]"))(stored)


def _named(dtype: str) -> Any:
    import pyarrow as pa

    return pa.nulls(0).to_pandas().astype(dtype).dtype


def from_pandas(data: Any, *, nan_to_null: bool = False) -> Frame:
    """A copy of a pandas `DataFrame`. An index other than 0, 1, 2... becomes the first columns.

    NaN in a column of floats stays NaN, unless `nan_to_null`. Every other missing value is null.
    """
    from tabular.column.arrow import naming_column
    from tabular.column.arrow_types import distinct_names

    if not all(hasattr(data, name) for name in ("iloc", "columns", "index")):
        raise SchemaError(f"from_pandas takes a pandas DataFrame, not a {type(data).__name__}")
    own, levels = [(str(name), series) for name, series in data.items()], _levels(data.index)
    # Where names clash, it is the index that gives way.
    names = distinct_names(name for name, _ in own + levels)
    named = [(name, series) for name, (_, series) in zip(names, own + levels, strict=True)]
    columns, notes = {}, {}
    for name, series in named[len(own) :] + named[: len(own)]:
        plain = getattr(series.dtype, "categories", series).dtype
        with naming_column(name):
            if frequency := frequency_of(str(plain)):
                column = read_ordinals(frequency, series.astype(plain).array.asi8)
                notes[name] = {"period": frequency}
            else:
                column = _column(series)
        columns[name] = _without_nan(column) if nan_to_null else column
    batch = Batch(columns, len(data))
    return Frame._of(batch, Schema(batch.schema, data.attrs, notes))


def _levels(index: Any) -> list[tuple[str, Any]]:
    if index.nlevels == 1 and index.name is None:
        is_count = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
        return [] if is_count or not len(index) else [("index", index.to_series())]
    levels = index.set_names([None] * index.nlevels)  # a name that is a number would pick a level
    return [
        (f"level_{at}" if name is None else str(name), levels.get_level_values(at).to_series())
        for at, name in enumerate(index.names)
    ]


def _column(series: Any) -> Column:
    import pyarrow as pa

    if series.dtype == object:
        return _column_of_objects(series)
    if isinstance(series.dtype, np.dtype):
        return from_numpy(series.to_numpy(copy=True))
    try:
        array = pa.array(series.array)
    except (pa.ArrowException, TypeError) as error:
        raise SchemaError(f"pandas' {series.dtype} cannot be converted: {error}") from None
    stored = getattr(array.type, "value_type", array.type)
    if getattr(stored, "extension_name", "").startswith("pandas."):
        raise SchemaError(f"no type holds pandas' {series.dtype}; convert it with astype(str)")
    return as_column(array)


def _column_of_objects(series: Any) -> Column:
    values, missing = series.tolist(), series.isna().tolist()
    present = [value for value, absent in zip(values, missing, strict=True) if not absent]
    # pandas' own times have nanoseconds, which those of Python, their base classes, lack.
    if any(hasattr(value, "asm8") for value in present):
        if (times := series.infer_objects()).dtype == object:
            raise SchemaError("its times are mixed with other values or across time zones")
        return _column(times)
    holds_floats = any(isinstance(value, float | np.floating) for value in present)
    return from_python(
        [
            None if absent and not (holds_floats and _is_nan(value)) else value
            for value, absent in zip(values, missing, strict=True)
        ]
    )


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)


def _without_nan(column: Column) -> Column:
    if not (isinstance(column, FixedColumn) and getattr(column.type, "is_float", False)):
        return column
    return column.with_validity(valid_in_all(column.valid, ~np.isnan(column.values.numpy())))
