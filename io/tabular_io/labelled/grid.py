"""Pivoting rows onto a grid: the dimensions, coordinates and variables that a frame makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Batch, Column, Schema, types
from tabular.column.concat import concat
from tabular.column.take import take, take_all, true_rows
from tabular.column.to_python import to_python
from tabular.dtypes import DType
from tabular.engine.operators.hash_aggregate.materialised import group_rows
from tabular.errors import SchemaError, suggestion
from tabular.formats.commit.write_rows import Rations
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular_io.labelled import library
from tabular_io.labelled.arrays import as_array, calendar_of, cell_rank, dense, item_type
from tabular_io.labelled.boxes import Box, shape_of
from tabular_io.labelled.table import VARIABLE_ATTRS
from tabular_io.tensor_tables.arrays import column_of
from tabular_io.tensor_tables.cf_packing import SCALING
from tabular_io.tensor_tables.parts import unique_name

# How netCDF-4 keeps its books in HDF5.
_PLUMBING = (
    "CLASS",
    "NAME",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_NCProperties",
    "_nc3_strict",
)


class Variable(NamedTuple):
    """`whole` has its elements in row-major order, unless it spans the grid and comes in slabs."""

    dims: list[str]
    attrs: dict[str, Any]
    whole: Column | None = None


def check_columns(schema: Schema) -> None:
    for name, kind in schema.items():
        item = item_type(kind)
        if isinstance(kind, types.List) and isinstance(item, DType):
            raise SchemaError(
                f"column {name!r} is {kind}; cast it to a tensor type, to give it axes"
            )
        if isinstance(item, types.Struct | types.Map | types.Decimal):
            raise SchemaError(f"column {name!r} is {kind}, which a labelled array cannot hold")


@contextmanager
def about_column(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise SchemaError(f"column {name!r} cannot be a labelled array: {error}") from None


class Grid:
    """Each of `parts` gives some rows, as often as it is called.

    `dims` names the columns that are coordinates, and then the axes of cells. Without it, they are
    those in the columns' attr `dims`, as long as the rows are still that whole grid in order.
    """

    def __init__(self, schema: Schema, parts: Sequence[Callable[[], Batch]], dims: Any) -> None:
        check_columns(schema)
        self._schema, self._parts = schema, parts
        self._stated = {name: _stated_dims(schema, name) for name in schema}
        #: The dimensions that had no names.
        self.unnamed: list[str] = []
        self.rows, axes = self._split_dims(dims)
        narrow = {name: own for name in schema if (own := self._fewer_dims(name)) is not None}
        labelled = self.rows if dims is not None or len(self.rows) > 1 else []
        distinct = self._survey({**narrow, **{dim: [] for dim in labelled}})
        self._labels = {dim: distinct[dim][dim] for dim in labelled}
        self.sizes = {dim: len(self._labels[dim]) if labelled else self._count for dim in self.rows}
        self._is_in_order = self._is_whole_grid()
        if dims is None and not self._is_in_order:
            self.rows, self._labels, self._is_in_order = [self._unnamed("index")], {}, True
            self.sizes, narrow = {self.rows[0]: self._count}, {}
        elif not self._is_in_order:
            self._labels = {dim: _sorted(dim, labels) for dim, labels in self._labels.items()}
            self.sizes = {dim: len(labels) for dim, labels in self._labels.items()}
        self.shape = [self.sizes[dim] for dim in self.rows]
        self.has_holes = prod(self.shape) != self._count
        self.variables: dict[str, Variable] = {}
        for name in schema:
            own, whole = self.rows, self._labels.get(name)
            if whole is not None:
                own = [name]
            elif name in narrow:
                whole = self._narrowed(name, narrow[name], distinct[name])
                own = own if whole is None else narrow[name]
            attrs = _own_attrs(schema.column_attrs.get(name, {}))
            self.variables[name] = Variable([*own, *self._axes(name, axes)], attrs, whole)
        self.attrs = _own_attrs(schema.attrs, "coordinates", VARIABLE_ATTRS)
        self._add_variables_in_attrs()
        listed = str(schema.attrs.get("coordinates", "")).split()
        listed += [name for name, stated in self._stated.items() if stated == [name]]
        #: Those that are no dimension's own.
        self.coordinates = [x for x in self.variables if x in listed and x not in self.sizes]

    def slabs(self, boxes: Sequence[Box]) -> Iterator[Batch]:
        """The rows of each box in turn, of the variables that span the grid. A hole is a null."""
        names = [name for name, variable in self.variables.items() if variable.whole is None]
        sizes = [prod(shape_of(box)) for box in boxes]
        if self._is_in_order:
            rations = Rations(part().select(names) for part in self._parts)
            yield from (Batch.concat([*rations.take(size)]) for size in sizes)
            return
        spans = [(at.min(), at.max()) for at in (self._places(x(), self.rows) for x in self._parts)]
        for stop, size in zip(np.cumsum(sizes).tolist(), sizes, strict=True):
            start, pieces, places = stop - size, [Batch.empty(self._schema)], [np.zeros(0, int)]
            for part, (first, last) in zip(self._parts, spans, strict=True):
                if first < stop and last >= start:
                    at = self._places(batch := part(), self.rows) - start
                    pieces.append(batch.take(inside := true_rows((at >= 0) & (at < size))))
                    places.append(at[inside])
            batch, at = Batch.concat(pieces), np.concatenate(places)
            sources = _sources(at, size)
            if len(twice := true_rows(sources[at] != np.arange(len(at)))):
                point = (f"{x}={to_python(take(batch[x], twice[:1]))[0]}" for x in self.rows)
                raise SchemaError(
                    f"several rows have {', '.join(point)}, but a grid has one value at each "
                    "point; aggregate them, or name more dimensions"
                )
            taken = take_all([batch[name] for name in names], sources, nullable=True)
            yield Batch(dict(zip(names, taken, strict=True)), size)

    def _split_dims(self, dims: Any) -> tuple[list[str], list[str]]:
        """The dimensions of the rows, and the names for the axes of cells."""
        schema = self._schema
        if dims is None:
            stated = (
                x[: len(x) - cell_rank(schema[name])] for name, x in self._stated.items() if x
            )
            rows = max(stated, key=len, default=[])
            is_flat = all(dim in schema and not cell_rank(schema[dim]) for dim in rows)
            is_bare = len(rows) == 1 and rows[0] not in schema
            return rows if rows and (is_flat or is_bare) else [self._unnamed("index")], []
        dims = [dims] if isinstance(dims, str) else dims
        if not isinstance(dims, list | tuple) or not dims or len({*map(str, dims)}) < len(dims):
            raise SchemaError(f"dims takes a list of different names, not {dims!r:.60}")
        rows, axes = [x for x in dims if x in schema], [x for x in dims if x not in schema]
        if axes and not (rows and len(axes) in map(cell_rank, schema.values())):
            raise SchemaError(f"no column {axes[0]!r}{suggestion(str(axes[0]), schema)}")
        for dim in (dim for dim in rows if cell_rank(schema[dim])):
            raise SchemaError(f"column {dim!r} is {schema[dim]}, so it cannot be a dimension")
        return rows, axes

    def _unnamed(self, name: str) -> str:
        self.unnamed.append(unique_name(name, {*self._schema, *self._schema.attrs, *self.unnamed}))
        return self.unnamed[-1]

    def _fewer_dims(self, name: str) -> list[str] | None:
        """Those of the rows' dimensions that a column came with, if that is not all of them."""
        stated = self._stated[name]
        own = [dim for dim in self.rows if dim in (stated or ())]
        return None if stated is None or own == self.rows or name in self.rows else own

    def _survey(self, keys: Mapping[str, list[str]]) -> dict[str, Batch]:
        """Count the rows, and give the distinct ones of each of these columns with its keys."""
        found = {
            name: [Batch.empty(self._schema).select([*own, name])] for name, own in keys.items()
        }
        self._count, self._cells = 0, dict[str, tuple[int, ...]]()
        for batch in (part() for part in self._parts):
            self._count += len(batch)
            for pieces in found.values():
                pieces.append(_distinct(batch.select(pieces[0].columns)))
                if sum(map(len, pieces[1:])) > len(pieces[0]):
                    pieces[:] = [_distinct(Batch.concat(pieces))]
            for name in (x for x, kind in self._schema.items() if isinstance(kind, types.List)):
                with about_column(name):
                    shape = dense(batch[name])[0].shape[1:]
                    if batch[name].null_count or self._cells.setdefault(name, shape) != shape:
                        raise ValueError("its lists differ in length")
        return {name: _distinct(Batch.concat(pieces)) for name, pieces in found.items()}

    def _is_whole_grid(self) -> bool:
        if prod(self.sizes.values()) != self._count or any(
            x.null_count for x in self._labels.values()
        ):
            return False
        done = 0
        for part in self._parts if len(self.rows) > 1 else ():
            places = self._places(part(), self.rows)
            if (places != np.arange(done, done := done + len(places))).any():
                return False
        return True

    def _places(self, batch: Batch, dims: Sequence[str]) -> Array:
        """Where each row is on the grid of these dimensions, in row-major order."""
        places = np.zeros(len(batch), np.int64)
        for dim in dims:
            size = len(self._labels[dim])
            groups, _ = group_rows([concat([self._labels[dim], batch[dim]])], size + len(batch))
            places = places * size + _sources(groups.ids[:size], size)[groups.ids[size:]]
        return places

    def _narrowed(self, name: str, dims: Sequence[str], distinct: Batch) -> Column | None:
        """The column on the grid of fewer dimensions, unless it varies along the others."""
        places = self._places(distinct, dims)
        sources = _sources(places, prod(self.sizes[dim] for dim in dims))
        if not len(places) or np.count_nonzero(sources >= 0) < len(places):
            return None
        return take(distinct[name], sources, nullable=True)

    def _axes(self, name: str, given: Sequence[str]) -> list[str]:
        kind, stated = self._schema[name], self._stated[name] or []
        rank = cell_rank(kind)
        shape = (
            kind.shape if isinstance(kind, types.TensorType) else self._cells.get(name, [0] * rank)
        )
        names = stated[len(stated) - rank :] if stated else given if len(given) == rank else []
        axes: list[str] = []
        for axis, size in enumerate(shape):
            dim = names[axis] if names else None
            if (
                dim is None
                or dim in (*self._schema, *self.rows, *axes)
                or self.sizes.get(dim, size) != size
            ):
                dim = self._unnamed(f"{name}_axis_{axis}")
            self.sizes[dim] = size
            axes.append(dim)
        return axes

    def _add_variables_in_attrs(self) -> None:
        """Reading put the coordinates of the cells' axes there."""
        noted = self._schema.attrs.get(VARIABLE_ATTRS)
        for name, value in list(self.attrs.items()):
            attrs = noted.get(name, {}) if isinstance(noted, Mapping) else {}
            dims = attrs.get("dims", [name] if name in self.sizes else None)
            if dims is None or name in self.variables or np.ndim(value) != len(dims):
                continue
            sizes = dict(zip(dims, np.shape(value), strict=True))
            if all(
                x not in self._schema and x not in self.rows and self.sizes.get(x, n) == n
                for x, n in sizes.items()
            ):
                self.sizes |= sizes
                whole = column_of(np.array(self.attrs.pop(name)).reshape(-1))
                self.variables[name] = Variable(list(dims), _own_attrs(attrs), whole)


def to_xarray(batch: Batch, schema: Schema, dims: Any) -> Any:
    xarray = library("xarray")
    grid = Grid(schema, [lambda: batch] * bool(len(batch)), dims)
    check_fits_memory(prod(grid.shape) * (8 + batch.nbytes // max(len(batch), 1)), "to_xarray")
    box = tuple(slice(0, size) for size in grid.shape)
    slab = next(grid.slabs([box])) if len(batch) else batch
    variables = {}
    for name, (own, attrs, whole) in grid.variables.items():
        column = slab[name] if whole is None else whole
        if calendar := calendar_of(column.type, attrs):
            del attrs["calendar"]
        with about_column(name):
            values = as_array(column, calendar).reshape([grid.sizes[dim] for dim in own])
        variables[name] = xarray.Variable(own, values, attrs)
    return xarray.Dataset(variables, attrs=grid.attrs).set_coords(grid.coordinates)


def _stated_dims(schema: Schema, name: str) -> list[str] | None:
    dims = schema.column_attrs.get(name, {}).get("dims")
    is_names = isinstance(dims, list | tuple) and all(isinstance(dim, str) for dim in dims)
    return (
        list(dims)
        if dims is not None and is_names and len(dims) >= cell_rank(schema[name])
        else None
    )


def _own_attrs(attrs: Mapping[str, Any], *used: str) -> dict[str, Any]:
    """Without those that say how it is laid out, and a scale and offset that change nothing."""
    is_neutral = all(np.array_equal(np.ravel(attrs.get(k, x)), [x]) for k, x in SCALING.items())
    dropped = (*_PLUMBING, *(used or ["dims"]), *(SCALING if is_neutral else ()))
    return {name: value for name, value in attrs.items() if name not in dropped}


def _distinct(batch: Batch) -> Batch:
    """The distinct rows, in the order in which they first come."""
    if not len(batch):
        return batch
    return batch.take(np.sort(group_rows([*batch.columns.values()], len(batch))[1]))


def _sorted(dim: str, labels: Column) -> Column:
    if labels.null_count:
        raise SchemaError(f"column {dim!r} has a null, so it cannot be a dimension")
    return take(labels, np.argsort(dense(labels)[0]))


def _sources(places: Array, size: int) -> Array:
    """For each place, the last position at which `places` has it, or -1."""
    sources = np.full(size, -1)
    sources[places] = np.arange(len(places))
    return sources
