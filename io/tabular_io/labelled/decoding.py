"""CF decoding: the stored values of one variable, as a column."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.column.layouts import valid_in_all
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.jit import Array
from tabular_io.labelled import library, times
from tabular_io.tensor_tables.arrays import (
    column_of,
    nest,
    ragged_column,
    ragged_dtype,
    ragged_items,
    relabel,
)
from tabular_io.tensor_tables.cf_packing import FILLS, SCALING, Packing, is_packable


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(k): x.item() if isinstance(x, np.number) else x for k, x in attrs.items()}


class Decoder:
    """`sample` gives some of the stored values, for times and text, whose types depend on them.

    `name`, `default_fill` and `ranges` are those of `Packing`. With `whole_cells`, only whole rows
    are ever missing. What cannot be decoded raises `ValueError`.
    """

    def __init__(
        self,
        name: str,
        dtype: np.dtype[Any],
        attrs: Mapping[str, Any],
        sample: Callable[[], Array],
        default_fill: bool = False,
        ranges: bool = False,
        whole_cells: bool = False,
    ) -> None:
        self._given, self._whole_cells = attrs, whole_cells
        self._packing, self._ragged = None, ragged_dtype(dtype)
        if self._ragged is not None:
            dtype, default_fill = self._ragged, False
        if is_packable(dtype):
            self._packing = Packing(
                dtype, attrs, default_fill=default_fill, ranges=ranges, name=name
            )
        #: For times, what turns the values that are present into datetime64, timedelta64 or text.
        self._convert: Callable[[Array], Array] | None = None
        self._item_type: DataType | None = None
        #: Why its times stay numbers, if they do.
        self.fault: str | None = None
        described = self._packing.describe(attrs) if self._packing else attrs
        applied = (*FILLS, *SCALING, "_Unsigned")
        self.attrs = {k: x for k, x in plain_attrs(described).items() if k not in applied}
        if self._packing and times.is_since(units := attrs.get("units")):
            self._choose_times(self._present(self._flat(sample()))[0], str(units))
        elif self._packing and str(attrs.get("dtype")).startswith("timedelta64"):
            self._convert = self._durations
            self.attrs = {k: x for k, x in self.attrs.items() if k not in ("units", "dtype")}
        elif dtype.kind == "T":
            self._item_type = types.string
        elif dtype.kind in "OS":
            self._choose_objects(self._flat(sample()))

    def column(self, stored: Array) -> Column:
        """A row for each index of the first axis. Cells of times or of text are lists."""
        if self._ragged is None:
            return self._dense_column(stored)
        return ragged_column(stored, self._dense_column(self._flat(stored)))

    def _flat(self, stored: Array) -> Array:
        return stored.reshape(-1) if self._ragged is None else ragged_items(stored, self._ragged)

    def _dense_column(self, stored: Array) -> Column:
        if self._packing and not self._convert:
            return self._packing.column(stored, self._whole_cells)
        if not self._convert and stored.dtype.kind not in "OSUT":
            return column_of(stored)
        return nest(self._items(stored.reshape(-1)), stored.shape)

    def _items(self, stored: Array) -> Column:
        values, valid = self._present(stored.astype(object) if stored.dtype.kind == "T" else stored)
        if self._convert:
            values = self._convert(values)
        if values.dtype.kind == "O":
            column = from_python(
                values.tolist(), types.string if self._convert else self._item_type
            )
        else:
            column = column_of(values)
            column = relabel(column, self._item_type or column.type)
        return (
            column if valid is None else take(column, np.where(valid, valid.cumsum() - 1, -1), True)
        )

    def _present(self, stored: Array) -> tuple[Array, Array | None]:
        """The values that are not missing, and where they were."""
        if self._packing:
            column = self._packing.column(stored)
            assert isinstance(column, FixedColumn)
            values = column.values.numpy()
            valid = valid_in_all(column.valid, values == values)
        else:
            values, fills = stored, (self._given.get(name) for name in FILLS)
            kind = bytes if stored.dtype.kind == "S" else str
            masks = [stored != fill for fill in fills if isinstance(fill, kind) and stored.size]
            if stored.dtype.kind == "O":
                masks.append(np.asarray(library("xarray").Variable("n", stored).notnull()))
            valid = valid_in_all(*masks)
        return (values, None) if valid is None or valid.all() else (values[valid], valid)

    def _choose_times(self, sample: Array, units: str) -> None:
        calendar = str(self.attrs.get("calendar", "standard")).lower()
        counts = np.unique(sample) if len(sample) else np.zeros(1, int)
        try:
            dates = times.decode(counts, units, calendar)
        except (ValueError, OverflowError):
            self.fault = f"{units!r} gives no dates in the {calendar} calendar"
            return
        known = times.as_dtype(dates, self._note_calendar(dates, units, calendar))

        def convert(numbers: Array) -> Array:
            at = np.searchsorted(counts, numbers).clip(max=len(counts) - 1)
            if (counts[at] == numbers).all():  # as for any coordinate of a usual size
                return np.asarray(known[at])
            return times.as_dtype(times.decode(numbers, units, calendar), known.dtype)

        self._convert = convert

    def _note_calendar(self, dates: Array, units: str, calendar: str) -> np.dtype[Any]:
        dtype, kept = times.choose_dtype(dates, units, calendar)
        for name in ("units", "calendar", "actual_range"):
            self.attrs.pop(name, None)
        self.attrs |= {"calendar": kept} if kept else {}
        return dtype

    def _durations(self, numbers: Array) -> Array:
        xarray, attrs = library("xarray"), {name: self._given[name] for name in ("units", "dtype")}
        if not len(numbers):
            return np.zeros(0, attrs["dtype"])
        variable = xarray.coders.CFTimedeltaCoder().decode(xarray.Variable("n", numbers, attrs))
        return np.asarray(variable.values, attrs["dtype"])

    def _choose_objects(self, sample: Array) -> None:
        values, _ = self._present(sample)
        if len(values) and (calendar := getattr(values[0], "calendar", None)):
            dtype = self._note_calendar(values, "", calendar)
            self._convert = lambda dates: times.as_dtype(dates, dtype)
        else:
            self._item_type = self._items(values).type if len(values) else types.string
