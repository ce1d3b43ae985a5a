"""CF encoding: a frame as the variables of a netCDF file or a Zarr store, a slab at a time.

The grid and the fill values depend on all the rows, so those wait in a temporary Arrow file.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, Schema, types
from tabular.errors import SchemaError
from tabular.formats import registry
from tabular.formats.protocol import ReadOptions, Request, WriteOptions, Writer, run_morsel
from tabular.formats.storage.file import File
from tabular.formats.storage.temporary import TemporaryFolder
from tabular.functions.scalar.cast import cast
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.labelled import OWN_GROUP, library, times
from tabular_io.labelled.arrays import calendar_of, cell_rank, dense, item_type
from tabular_io.labelled.boxes import boxes, shape_of
from tabular_io.labelled.grid import Grid, about_column, check_columns
from tabular_io.labelled.source import Written
from tabular_io.tensor_tables.cf_packing import DEFAULT_FILLS

_NAME = re.compile(r"\w[^/\\\0-\x1f\x7f]*(?<!\s)")


class Layout(NamedTuple):
    """How one variable is stored. A `dtype` of object is text."""

    dims: list[str]
    shape: list[int]
    chunks: list[int]
    dtype: np.dtype[Any]
    fill: Any
    attrs: dict[str, Any]


class Container(Protocol):
    """A netCDF file or a Zarr store, in the making."""

    def create(self, name: str, layout: Layout) -> Any:
        """An array that takes assignments to slices."""

    def finish(self, attrs: Mapping[str, Any], written: str) -> None: ...


class GridWriter(Writer):
    def __init__(
        self,
        path: Path,
        schema: Schema,
        options: WriteOptions,
        container: Callable[[], AbstractContextManager[Container]],
        format: str,
    ) -> None:
        if options.key is not None:
            raise SchemaError(f"{format} is written as one group; leave out key=")
        rounded = [x for x, kind in schema.items() if isinstance(kind, types.Decimal)]
        self._rounded = dict.fromkeys(rounded if options.lossy else (), dtypes.float64)
        self._schema = Schema({**schema, **self._rounded}, schema.attrs, schema.column_attrs)
        _check_schema(self._schema, format)
        self._dims, self._container = options.settings.get("dims"), container
        self._has_c_strings = format == "netCDF"
        self._scratch = TemporaryFolder(path.parent, ".rows-")
        self._path = self._scratch.path / "rows"
        self._arrow = registry.get_format("arrow")
        assert self._arrow.writer is not None
        self._rows = self._arrow.writer(self._path, Schema(self._schema), WriteOptions())

    def encode(self, batch: Batch) -> Any:
        rounded = {name: cast(batch[name], kind) for name, kind in self._rounded.items()}
        return self._rows.encode(Batch({**batch.columns, **rounded}, len(batch)))

    def write(self, encoded: Any) -> None:
        self._rows.write(encoded)

    def close(self) -> None:
        try:
            self._rows.close()
            assert self._arrow.open is not None
            [table] = self._arrow.open([File(self._path)], ReadOptions())
            workspace = Workspace()
            self._write([partial(run_morsel, x, workspace) for x in table.morsels(Request())])
        finally:
            self._scratch.remove()

    def abort(self) -> None:
        try:
            self._rows.close()
        finally:
            self._scratch.remove()

    def _write(self, parts: Sequence[Callable[[], Batch]]) -> None:
        grid, schema = Grid(self._schema, parts, self._dims), self._schema
        for name in (*grid.sizes, *grid.variables):
            _check_name(name)
        encoders = {}
        for name, (_, attrs, whole) in grid.variables.items():
            kind = schema[name] if whole is None else whole.type
            encoders[name] = _Encoder(name, kind, attrs, whole is None and grid.has_holes)
            if whole is not None:
                encoders[name].survey(whole, self._has_c_strings)
        spanning = [name for name, variable in grid.variables.items() if variable.whole is None]
        for batch in (part() for part in parts):
            for name in spanning:
                encoders[name].survey(batch[name], self._has_c_strings)
        sizes = {name: [grid.sizes[dim] for dim in x.dims] for name, x in grid.variables.items()}
        cells = [prod(sizes[name][len(grid.rows) :]) for name in spanning]
        chunk = _chunk(grid.shape, 8 * max(cells, default=1))
        left: dict[str, dict[str, Any]] = {}
        with self._container() as container:
            targets = {}
            for name, (dims, _, whole) in grid.variables.items():
                dtype, fill, attrs = encoders[name].settle()
                labels = [x for x in grid.coordinates if {*grid.variables[x].dims} <= {*dims}]
                if labels and name not in (*grid.coordinates, *grid.sizes):
                    attrs["coordinates"] = " ".join(labels)
                attrs, left[name] = _split_attrs(attrs)
                own: list[int] = chunk if whole is None else []
                rest = _chunk(sizes[name][len(own) :], 8 * prod(own))
                layout = Layout(dims, sizes[name], [*own, *rest], dtype, fill, attrs)
                targets[name] = container.create(name, layout)
                if whole is not None and all(sizes[name]):
                    targets[name][...] = encoders[name].encode(whole).reshape(sizes[name])
            size = thresholds.labelled_slab_bytes // (32 * (sum(cells) + len(schema) + 1))
            slabs = list(boxes(grid.shape, max(size, prod(chunk)), chunk))
            for box, batch in zip(slabs, grid.slabs(slabs), strict=True):
                for name in spanning:
                    values = encoders[name].encode(batch[name])
                    targets[name][box] = values.reshape(*shape_of(box), *sizes[name][len(box) :])
            attrs, left_over = _split_attrs(grid.attrs)
            attrs |= {"coordinates": " ".join(grid.coordinates)} if grid.coordinates else {}
            nullable = [x for x in schema if encoders[x].has_nulls and cell_rank(schema[x])]
            frame = Schema(schema, left_over, left)
            container.finish(
                attrs, Written(frame, grid.rows, grid.sizes, grid.unnamed, nullable).dump()
            )


class _Encoder:
    """Sees all of a variable's values, settles its dtype and fill value, and then encodes them."""

    def __init__(self, name: str, kind: Any, attrs: Mapping[str, Any], has_holes: bool) -> None:
        self._name, self._attrs, self._is_cells = name, dict(attrs), cell_rank(kind) > 0
        self._calendar = calendar_of(kind, attrs)
        # xarray allows for Julian dates only if the count starts among them.
        self._epoch = "0001-01-01" if self._calendar in times.GREGORIAN[:2] else "1970-01-01"
        self.has_nulls = has_holes
        item = item_type(kind)
        self._is_time = types.is_temporal(item) or bool(self._calendar)
        self._is_span = item is types.time or isinstance(item, types.Duration)
        self._unit: str = (
            "us" if self._calendar else getattr(item, "unit", "ns" if self._is_span else "s")
        )
        self._ticks_per_count = types.TICKS_PER_SECOND[self._unit]
        self._is_bool = item is dtypes.bool_
        if isinstance(item, dtypes.DType):
            self._dtype = np.dtype(
                "f4" if item.is_small_float else "i1" if self._is_bool else item.numpy
            )
        else:
            self._dtype = np.dtype(
                "i8" if self._is_time else "f4" if item is types.null else object
            )
        self._free = self._candidates()
        self._fill: Any = None

    def _candidates(self) -> list[Any]:
        dtype = self._dtype
        if dtype.kind == "O":
            return ["", "NA", "\N{REPLACEMENT CHARACTER}missing\N{REPLACEMENT CHARACTER}"]
        if dtype.kind in "fc":
            return [np.nan, DEFAULT_FILLS["float64"]]
        limits = np.iinfo(dtype.name)
        ends = [limits.min, limits.max] if dtype.kind == "i" else [limits.max, limits.max - 1]
        return ends if self._is_time else [DEFAULT_FILLS.get(dtype.name, ends[0]), *ends]

    def survey(self, column: Column, has_c_strings: bool) -> None:
        values, valid = self._numbers(column)
        self.has_nulls |= valid is not None
        values = values if valid is None else values[valid]
        self._free = [
            x for x in self._free if not (values == x if x == x else values != values).any()
        ]
        if self._is_time and (values % self._ticks_per_count).any():
            self._ticks_per_count = 1
        if has_c_strings and values.dtype == object and any("\0" in text for text in values.flat):
            raise SchemaError(
                f"column {self._name!r} has a NUL, at which netCDF would end the text"
            )

    def settle(self) -> tuple[np.dtype[Any], Any, dict[str, Any]]:
        attrs, dtype = self._attrs, self._dtype
        given = np.ravel(attrs.pop("_FillValue", []))
        if len(given) == 1 and dtype.kind == given.dtype.kind != "O" and not self._is_time:
            self._fill = given.astype(dtype)[0]
        elif self.has_nulls:
            if not self._free and dtype.kind in "iu" and dtype.itemsize < 8:
                self._dtype = dtype = np.dtype(f"i{2 * dtype.itemsize}")
                self._free = self._candidates()
            if not self._free or dtype.kind == "c":
                raise SchemaError(f"column {self._name!r} has no value to spare for its nulls")
            self._fill = self._free[0]
        elif self._is_cells and dtype.kind == "f":
            self._fill = np.nan
        if dtype.kind == "O" and self._fill is not None:
            return dtype, None, {**attrs, "missing_value": self._fill}
        if self._is_bool and not self.has_nulls:
            attrs["dtype"] = "bool"
        if self._is_time:
            unit = times.UNITS["s" if self._ticks_per_count > 1 else self._unit]
            attrs["units"] = unit if self._is_span else f"{unit} since {self._epoch}"
            if self._is_span:
                attrs["dtype"] = f"timedelta64[{self._unit}]"
            else:
                attrs["calendar"] = self._calendar or "proleptic_gregorian"
        return dtype, self._fill, attrs

    def encode(self, column: Column) -> Array:
        values, valid = self._numbers(column)
        values = values // self._ticks_per_count if self._is_time else values
        return (
            values if valid is None else np.where(valid, values, np.array(self._fill, self._dtype))
        )

    def _numbers(self, column: Column) -> tuple[Array, Array | None]:
        with about_column(self._name):
            values, valid = dense(column)
            if self._calendar:
                present = np.ones(values.shape, np.bool_) if valid is None else valid
                dates, values = (
                    times.in_calendar(values[present], self._calendar),
                    np.zeros(values.shape, int),
                )
                since = f"microseconds since {self._epoch}"
                values[present] = library("cftime").date2num(dates, since, self._calendar)
        return values.astype(self._dtype, copy=False), valid


def _chunk(shape: Sequence[int], element_bytes: int) -> list[int]:
    size = max(thresholds.labelled_chunk_bytes // max(element_bytes, 1), 1)
    return list(shape_of(next(boxes([max(n, 1) for n in shape], size))))


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name in (OWN_GROUP, "zarr.json") or name.startswith("__"):
        raise SchemaError(f"{name!r} cannot be the name of a variable; rename that column")


def _check_schema(schema: Schema, format: str) -> None:
    check_columns(schema)
    if not schema:
        raise SchemaError(f"{format} needs at least one column")
    for name, kind in schema.items():
        _check_name(name)
        item = item_type(kind)
        if item is types.binary or (format == "netCDF" and getattr(item, "is_complex", False)):
            raise SchemaError(f"column {name!r} is {kind}, which {format} cannot hold")


def _split_attrs(attrs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that both formats hold (text, numbers and vectors of either), and the others."""

    def is_native(value: Any) -> bool:
        if isinstance(value, list):
            kinds = {type(item) for item in value}
            return len(value) > 1 and len(kinds) == 1 and all(map(is_scalar, value))
        if isinstance(value, np.ndarray):
            return value.ndim == 1 and value.size > 0 and is_scalar(value[0])
        return is_scalar(value)

    def is_scalar(value: Any) -> bool:
        if isinstance(value, str):
            return not re.search("[\0\ud800-\udfff]", value)
        return np.isscalar(value) and np.asarray(value).dtype.name in (
            *DEFAULT_FILLS,
            "int8",
            "uint8",
        )

    native = {k: x for k, x in attrs.items() if _NAME.fullmatch(str(k)) and is_native(x)}
    return native, {name: value for name, value in attrs.items() if name not in native}
