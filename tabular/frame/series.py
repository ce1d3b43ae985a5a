"""`Series`: one column of a frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import getitem
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.column import Batch, Column, FixedColumn, Schema, types
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.frame.series_methods import Computing
from tabular.jit import Array
from tabular.tensors.methods import call_on_arrays
from tabular.tensors.tensor import Tensor

if TYPE_CHECKING:
    from tabular.frame.eager import Frame
    from tabular.frame.plotting.namespace import PlotNamespace

_ROWS_AT_A_TIME = 4096


class Series(Computing):
    """A named column: `frame["name"]`, or values as `tb.Frame` takes them, in a `dtype` if given.

    It has the operators and the methods of `Expr`, which run at once: an aggregate gives a value,
    and anything else a series.

    >>> import tabular as tb
    >>> loss = tb.Series("loss", [0.5, None, 0.25])
    >>> loss.min(), (loss.fill_null(1) * 4).to_list()
    (0.25, [2.0, 4.0, 1.0])
    """

    def __init__(
        self,
        name: Any = "",
        values: Any = None,
        dtype: Any = None,
        *,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if values is None and not isinstance(name, str):
            name, values = "", name
        if isinstance(values, Column) and isinstance(dtype, Mapping):  # as 0.1 took them
            dtype, attrs = None, dtype
        if dtype is not None or not isinstance(values, Column):
            from tabular.frame.construction import series_column

            values = series_column(name, () if values is None else values, dtype)
        self.name = name
        self.attrs = MappingProxyType(attrs or {})
        self._column: Column = values

    def alias(self, name: str) -> Series:
        """The same values under another name."""
        return Series(name, self, attrs=self.attrs)

    rename = alias

    @property
    def dtype(self) -> DataType:
        """The column's type."""
        return self._column.type

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, in a tuple."""
        return (len(self),)

    @property
    def plot(self) -> PlotNamespace:
        """`Frame.plot` of this one column, which need not be named.

        >>> import tabular as tb
        >>> tb.Series("loss", [0.5, 0.25]).plot.line().figure.axes[0]
        <Axes: xlabel='row', ylabel='loss'>
        """
        return self.to_frame().plot

    def is_empty(self) -> bool:
        """Whether there are no rows."""
        return not len(self)

    def item(self, index: int | None = None) -> Any:
        """The value at a position, or that of a series which has just one."""
        return self.to_frame().item() if index is None else self[index]

    def to_pandas(self) -> Any:
        """A pandas copy; see `Frame.to_pandas`."""
        return self.to_frame().to_pandas()[self.name]

    def null_count(self) -> int:
        """The number of nulls."""
        return self._column.null_count

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, (self.to_frame(), self.name)

    def __len__(self) -> int:
        return len(self._column)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_AT_A_TIME):
            yield from to_python(self._column.slice(start, start + _ROWS_AT_A_TIME))

    def __getitem__(self, row: int | slice) -> Any:
        if not isinstance(row, int | np.integer):
            return self.to_frame()[list(row) if isinstance(row, tuple) else row][self.name]
        if not -len(self) <= row < len(self):
            raise IndexError(f"row {row} is outside a column of {len(self)} rows")
        return to_python(self._column.slice(row % len(self), row % len(self) + 1))[0]

    def __repr__(self) -> str:
        from tabular.frame.display import render_table

        return render_table(Batch({self.name: self._column}))

    def to_frame(self) -> Frame:
        """A frame of this one column."""
        from tabular.frame.eager import Frame

        batch = Batch({self.name: self._column})
        return Frame._of(batch, Schema(batch.schema, None, {self.name: self.attrs}))

    def to_list(self) -> list[Any]:
        """The values as Python objects, with None for a null.

        A time that `datetime` cannot hold exactly is a NumPy `datetime64` or `timedelta64`.
        """
        return to_python(self._column)

    def to_tensor(self) -> Tensor:
        """A read-only view of a numeric or tensor column, whose first axis is the rows."""
        column = self._column
        if not (
            isinstance(column, FixedColumn) and isinstance(column.type, DType | types.TensorType)
        ):
            raise SchemaError(f"column {self.name!r} is {column.type}, which a tensor cannot hold")
        self._refuse_nulls("a tensor")
        return column.values

    def to_numpy(self) -> Array:
        """The values as an array: a read-only view of numbers, else times or Python objects.

        Nulls among numbers are an error, since NaN would stand for something else.
        """
        column, kind = self._column, self.dtype
        if isinstance(kind, DType | types.TensorType):
            self._refuse_nulls("a NumPy array of numbers")
            return self.to_tensor().numpy()
        if isinstance(column, FixedColumn) and types.is_temporal(kind):
            letter = "M" if kind is types.date or isinstance(kind, types.Timestamp) else "m"
            unit = "D" if kind is types.date else getattr(kind, "unit", "ns")
            times = column.values.numpy().astype(f"{letter}8[{unit}]")
            if column.valid is not None:
                times[~column.valid] = "NaT"
            return times
        return np.fromiter(self, object, len(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        from tabular.frame.matrices import nulls_as_nan

        column = self._column if copy is False else nulls_as_nan(self.name, self._column, dtype)
        return np.array(Series(self.name, column).to_numpy(), dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return call_on_arrays(function, arguments, named)

    def __narwhals_series__(self) -> Any:
        from tabular.frame.narwhals_adapter import NarwhalsSeries

        return NarwhalsSeries(self)

    def __arrow_c_array__(self, requested_schema: Any = None) -> Any:
        from tabular.column.arrow import batch_to_arrow

        batch = Batch({self.name: self._column})
        return (
            batch_to_arrow(batch, Schema(batch.schema))
            .column(0)
            .__arrow_c_array__(requested_schema)
        )

    def _refuse_nulls(self, target: str) -> None:
        if count := self._column.null_count:
            raise ComputeError(
                f"column {self.name!r} has {count:,} null{'s' * (count > 1)}, which {target} "
                "cannot hold; use fill_null or drop_nulls first"
            )
