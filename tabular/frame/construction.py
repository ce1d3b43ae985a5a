"""The `Frame` constructor's conversions: a batch from Python's and NumPy's containers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tabular.column import Batch, Column, Schema, types
from tabular.column.broadcast import first_failure
from tabular.column.from_python import from_numpy, from_python
from tabular.column.take import repeat
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.frame.series import Series
from tabular.functions.scalar.arguments import values_of
from tabular.tensors.masks import is_masked_array
from tabular.tensors.tensor import Tensor


def build_batch(data: Any, schema: Schema) -> Batch:
    """Columns from a mapping of them, a list of rows as mappings, or a structured array."""
    given = _by_column(data, schema)
    if unknown := [name for name in schema if name not in given]:
        raise SchemaError(f"schema= has a column {unknown[0]!r} that the data lacks")
    columns: dict[str, Column] = {}
    for name, values in given.items():
        if not isinstance(name, str):
            raise SchemaError(f"a column's name must be a string, not {name!r}")
        try:
            columns[name] = as_column([values] if _is_single(values) else values, schema.get(name))
        except SchemaError as error:
            raise SchemaError(f"column {name!r}: {error}") from None
    lengths = {len(columns[name]): name for name in given if not _is_single(given[name])}
    if len(lengths) > 1:
        shown = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise SchemaError(f"columns must be equally long, but {shown}")
    length = next(iter(lengths), min(len(columns), 1))
    return Batch(
        {name: x if len(x) == length else repeat(x, length) for name, x in columns.items()}, length
    )


def series_column(name: Any, values: Any, dtype: Any) -> Column:
    """The column of `Series(name, values, dtype)`."""
    if not isinstance(name, str):
        raise SchemaError(f"a series' name comes first and must be a string, not {name!r:.60}")
    if not isinstance(values, Column) and _is_single(values):
        raise SchemaError(f"a series takes a collection of values, not {values!r:.60}")
    return as_column(values, None if dtype is None else types.as_type(dtype))


def as_column(values: Any, kind: DataType | None = None) -> Column:
    """A column that shares no memory with anything that can still be written."""
    if isinstance(values, set | frozenset):
        raise SchemaError("a set has no order, so its values have no rows; sort it first")
    if isinstance(values, Column):
        column = values
    elif isinstance(values, Series):
        column = values._column
    elif isinstance(values, Tensor):
        column = from_numpy(values.numpy().copy())
    elif kind and is_masked_array(values) and values.ndim > 1 and np.ma.is_masked(values):
        return from_python(values, kind)  # which may hold a gap that the array's own dtype cannot
    elif isinstance(values, np.ndarray) and not (values.dtype == object and kind):
        column = from_numpy(values.copy())
    elif hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__"):
        column = _from_arrow(values)
    elif hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray):
        import tabular

        column = from_numpy(tabular.from_dlpack(values).numpy().copy())
    else:
        return from_python(values, kind)
    return column if kind is None or kind == column.type else _in_type(column, kind)


def _in_type(column: Column, kind: DataType) -> Column:
    """As with Python's values, a float may be rounded but nothing else may change."""
    from tabular.functions.scalar.cast import cast

    element = kind.dtype if isinstance(kind, types.TensorType) else kind
    if isinstance(element, DType) and (element.is_float or element.is_complex):
        return cast(column, kind)
    with suppress(SchemaError):  # there may be no cast, or none back
        converted = cast(column, kind, strict=False)
        if _are_equal(column, cast(converted, column.type, strict=False)):
            return converted
    return from_python(to_python(column), kind)  # which names the value that does not fit


def _are_equal(column: Column, restored: Column) -> bool:
    from tabular.functions.scalar.compare import compare

    equal = values_of(compare(column, restored, "=="))
    return restored.null_count == column.null_count and first_failure(equal, column.valid) is None


def _from_arrow(values: Any) -> Column:
    import pyarrow as pa

    from tabular.column.arrow import from_arrow
    from tabular.column.take import take

    is_array = hasattr(values, "__arrow_c_array__")
    column: Column = from_arrow(pa.array(values) if is_array else pa.chunked_array(values))
    return take(column, np.arange(len(column)))  # Arrow may be borrowing a NumPy array


def _is_single(value: Any) -> bool:
    is_arrow = hasattr(value, "__arrow_c_array__") or hasattr(value, "__arrow_c_stream__")
    is_many = is_arrow or isinstance(value, Iterable | Tensor)
    return isinstance(value, str | bytes | bytearray | Mapping) or not is_many


def _by_column(data: Any, schema: Schema) -> Mapping[Any, Any]:
    if isinstance(data, Mapping):
        return data
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if data is None or isinstance(data, list | tuple):
        rows = data or ()
        if all(isinstance(row, Mapping) for row in rows):
            names = dict.fromkeys([*(name for row in rows for name in row), *schema])
            return {name: [row.get(name) for row in rows] for name in names}
    raise SchemaError(
        f"cannot make a frame from a {type(data).__name__}; pass a dict of columns or a list of "
        "dicts, or use tb.from_arrow"
    )
