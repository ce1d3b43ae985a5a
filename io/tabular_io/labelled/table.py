"""Labelled arrays as a table: a row for each point of some dimensions, in row-major order.

A slab is what one call of the library reads, whole chunks where it can; several morsels share it.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import product
from math import prod
from operator import mul
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, BytesColumn, Column, FixedColumn, Schema, types
from tabular.column.dictionary import encode
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import (
    IN_ATTRS,
    LEFT_OUT,
    Condition,
    Morsel,
    ReadOptions,
    Request,
    Table,
)
from tabular.formats.scan.pruning import ZoneMap
from tabular.formats.storage.file import AccessError
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.labelled import library
from tabular_io.labelled.arrays import as_array, restored
from tabular_io.labelled.boxes import Box, Positions, boxes, covering, runs_of, shape_of
from tabular_io.labelled.decoding import Decoder, plain_attrs
from tabular_io.labelled.source import Source, reading
from tabular_io.labelled.times import is_since
from tabular_io.tensor_tables.arrays import row_bytes
from tabular_io.tensor_tables.cf_packing import RANGES, SCALING

#: The attr that has the dimensions and the attrs of each variable that is itself an attr.
VARIABLE_ATTRS = "variable_attrs"
MOST_ATTR_BYTES = 16 << 20


def as_shards(tables: list[Table]) -> list[Table]:
    """Without the attrs that describe one file's values or packing, and so are bound to differ."""
    for table in tables if len(tables) > 1 else ():
        for attrs, name in product(table.schema.column_attrs.values(), ("actual_range", *RANGES)):
            attrs.pop(name, None)
    return tables


def dataset_table(data: Any, rows: Any) -> Table:
    """The table of an `xarray.Dataset` or `DataArray`, in which NaN is the missing value."""
    xarray = library("xarray")
    if isinstance(data, xarray.DataArray):
        data = data.to_dataset(name="value" if data.name in (None, *data.coords) else data.name)
    if not isinstance(data, xarray.Dataset):
        raise SchemaError(f"from_xarray takes a Dataset or a DataArray, not {type(data).__name__}")
    stacked = [dim for dim in data.dims if dim in data.indexes and data.indexes[dim].nlevels > 1]
    variables = {}
    for name, variable in data.reset_index(stacked).variables.items():
        is_numpy = isinstance(variable.dtype, np.dtype)
        variable = variable.to_base_variable().copy(False, None if is_numpy else variable.values)
        if variable.dtype.kind == "f":
            variable.attrs = {"_FillValue": np.nan, **variable.attrs}
        variables[str(name)] = variable
    source = Source("the dataset", variables, dict(data.attrs), set(map(str, data.coords)))
    return LabelledTable(source, ReadOptions(settings={"rows": rows}), in_memory=True)


class LabelledTable(Table):
    """Variables that lack some of the rows' dimensions repeat along them.

    The source is open while the table is made.
    """

    def __init__(self, source: Source, options: ReadOptions, in_memory: bool = False) -> None:
        self.name, self._source, self._in_memory = source.name, source, in_memory
        self._variables, self._notes = source.variables, dict[str, str]()
        self._sizes = _sizes(source)
        self._coordinates = source.coordinates | self._sizes.keys()
        #: For the variable that has the bounds of a coordinate, the attrs of that coordinate.
        self._bounds = {
            bounds: variable.attrs
            for variable in self._variables.values()
            for bounds in map(variable.attrs.get, ("bounds", "climatology"))
            if isinstance(bounds, str)
        }
        self._held: dict[str, Array] = {}
        self._frame = source.written.schema if source.written else Schema()
        asked = _names("variables", options.settings.get("variables"), self._variables, self.name)
        rows = _names("rows", options.settings.get("rows"), self._sizes, self.name)
        if rows is None and (written := source.written):
            rows = [dim for dim in written.rows if dim in self._sizes]
        chosen = self._choose_variables(asked)
        if rows is None and not source.names_dims:
            rows = self._default_rows(asked, chosen)[:1]
        self._rows = self._default_rows(asked, chosen) if rows is None else rows
        columns, aside = self._place(chosen, asked or (), keeps_cells=rows is not None)
        options.limits.check("columns", len(columns), self.name)
        self._decoders = {name: self._decoder(name) for name in (*columns, *aside)}
        self._schema = self._describe(columns, aside, "rows" in options.settings)

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def row_count(self) -> int:
        return prod(self._sizes[dim] for dim in self._rows) if self._schema else 0

    @property
    def notes(self) -> Mapping[str, str]:
        return self._notes

    # Which variables are columns.

    def _choose_variables(self, asked: Sequence[str] | None) -> list[str]:
        """Those asked for, with the coordinates that label them."""
        if asked is None:
            return list(self._variables)
        dims = {dim for name in asked for dim in self._variables[name].dims}
        labels = (x for x in self._variables if x in self._coordinates and x not in self._bounds)
        own = [x for x in labels if {*self._variables[x].dims} <= dims and x not in asked]
        return [*own, *asked]

    def _default_rows(self, asked: Sequence[str] | None, chosen: Sequence[str]) -> list[str]:
        """Of the variables' dimensions, those that leave the fewest values out of the columns."""
        unbounded = [name for name in chosen if name not in self._bounds]
        data = asked or [name for name in unbounded if name not in self._coordinates]
        found = [self._variables[name] for name in data or unbounded]

        def rank(dims: tuple[str, ...]) -> tuple[int, int]:
            return sum(x.size for x in found if {*x.dims} <= {*dims}), len(dims)

        best = max(dict.fromkeys(x.dims for x in found), key=rank, default=())
        return list(best) if best or data else list(self._sizes)[:1]

    def _place(
        self, chosen: Sequence[str], asked: Sequence[str], keeps_cells: bool
    ) -> tuple[list[str], list[str]]:
        """The variables that become columns, and those that become attrs."""
        columns, aside, strays, rows = [], [], [], {*self._rows}
        for name in chosen:
            variable = self._variables[name]
            dims, is_small = {*variable.dims}, variable.nbytes <= MOST_ATTR_BYTES
            has_cells = keeps_cells or name in self._bounds
            if dims <= rows or (has_cells and dims & rows) or (keeps_cells and name in asked):
                columns.append(name)
            elif name in asked:
                raise SchemaError(
                    f"{self.name}: {name!r} lies along {list(variable.dims)}, but another along "
                    f"{self._rows}; read them apart, or say which dimensions are the rows="
                )
            elif is_small and not dims & rows and (has_cells or name in self._coordinates):
                aside.append(name)
            else:
                strays.append(name)
        self._notes["rows"] = ", ".join(f"{dim} ({self._sizes[dim]:,})" for dim in self._rows)
        for heading, names in (IN_ATTRS, aside), (LEFT_OUT, strays):
            self._notes[heading] = ", ".join(map(repr, names))
        if strays:
            message = (
                f"{self.name}: {self._notes[LEFT_OUT]} left out, for not lying along {self._rows}; "
                "choose with variables= or rows="
            )
            warnings.warn(message, TabularWarning, stacklevel=2)
        return columns, aside

    def _decoder(self, name: str) -> Decoder:
        variable, written = self._variables[name], self._source.written
        parent = self._bounds.get(name, {})
        inherited = parent.keys() & {"units", "calendar"} if is_since(parent.get("units")) else ()
        attrs = {**{key: parent[key] for key in inherited}, **variable.attrs}

        def sample() -> Array:
            if self._in_memory or self._is_small(name):
                return self._whole(name)
            size = max(thresholds.tensor_morsel_bytes // (8 * variable.dtype.itemsize), 1)
            return self._read(name, [[run] for run in next(boxes(variable.shape, size))])

        with reading(self.name, f"variable {name!r}"):
            decoder = Decoder(
                name,
                variable.dtype,
                attrs,
                sample if variable.size else lambda: np.zeros(0, variable.dtype),
                default_fill=self._source.default_fill and not written,
                ranges=not (written or self._in_memory or name in self._sizes),
                whole_cells=bool(written and name in written.null_cells),
            )
        if decoder.fault:
            message = f"{self.name}: {name!r} stays as numbers, since {decoder.fault}"
            warnings.warn(message, TabularWarning, stacklevel=2)
        return decoder

    def _describe(self, columns: list[str], aside: list[str], rows_were_given: bool) -> Schema:
        written = self._source.written
        frame, unnamed = self._frame, {*written.unnamed} if written else set()
        unnamed |= set() if self._source.names_dims else self._sizes.keys()
        indexes = [dim for dim in self._rows if rows_were_given or dim not in unnamed]
        names = list(dict.fromkeys([*indexes, *columns]))
        kinds, noted = dict[str, DataType](), dict[str, dict[str, Any]]()
        for name in sorted(names, key=lambda x: [*frame, x].index(x)) if frame else names:
            if name in self._decoders:
                cell = [self._sizes[dim] for dim in self._cell_dims(name)]
                kinds[name] = self._decoded(
                    name, np.zeros((0, *cell), self._variables[name].dtype)
                ).type
                dims, attrs = (
                    [*self._row_dims(name), *self._cell_dims(name)],
                    self._decoders[name].attrs,
                )
            else:
                kinds[name], dims, attrs = dtypes.int64, [name], {}
            noted[name] = {**attrs, **frame.column_attrs.get(name, {})}
            noted[name] |= {"dims": dims} if unnamed.isdisjoint(dims) else {}
        attrs = {**plain_attrs(self._source.attrs), **frame.attrs}
        for name in aside:
            variable, decoder = self._variables[name], self._decoders[name]
            with reading(self.name, f"variable {name!r}"):
                attrs[name] = as_array(decoder.column(self._whole(name)[None]))[0]
            own = {**decoder.attrs, "dims": list(variable.dims)}
            attrs[VARIABLE_ATTRS] = {**attrs.get(VARIABLE_ATTRS, {}), name: own}
        if further := [x for x in self._decoders if x in self._coordinates - self._sizes.keys()]:
            attrs["coordinates"] = " ".join(further)
        return Schema(kinds, attrs, noted)

    def _row_dims(self, name: str) -> list[str]:
        dims = self._variables[name].dims if name in self._decoders else [name]
        return [dim for dim in self._rows if dim in dims]

    def _cell_dims(self, name: str) -> list[str]:
        dims = self._variables[name].dims if name in self._decoders else []
        return [dim for dim in dims if dim not in self._rows]

    # Which rows are read.

    def read(self, request: Request) -> tuple[Schema, Batch]:
        if not request.conditions and request.limit is None:
            check_fits_memory(self.row_count * _row_bytes(self.select(request)), self.name)
        return super().read(request)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        wanted = self.select(request)
        if not self.row_count:
            return
        stored = [x for x in wanted if x in self._decoders and not self._is_held(x)]
        grains = [
            max((self._chunks(x).get(dim, 1) for x in stored), default=1) for dim in self._rows
        ]
        kept = self._kept(request.conditions, stored, grains)
        shape = [len(positions) for positions in kept]
        size = slab_size = max(thresholds.tensor_morsel_bytes // _row_bytes(wanted), 1)
        lacking = None if request.conditions else request.limit
        if lacking is not None and lacking < size:
            size = slab_size = max(lacking, 1)
        elif stored:
            slab_size = max(size, self._slab_rows(stored, shape, grains))
        for slab_box in boxes(shape, slab_size, grains, [int(x[0]) for x in kept if len(x)]):
            part = {dim: x[run] for dim, x, run in zip(self._rows, kept, slab_box, strict=True)}
            inner = list(boxes(shape_of(slab_box), size))
            slab = _Slab(partial(self._read_slab, list(wanted), part), len(inner))
            for box in inner:
                if lacking is not None and lacking <= 0:
                    return
                lacking = lacking and lacking - prod(shape_of(box))
                yield partial(self._morsel, slab, box)

    def _chunks(self, name: str) -> dict[str, int]:
        given = self._variables[name].encoding.get("preferred_chunks", {})
        return {dim: max(int(np.max(size)), 1) for dim, size in given.items()}

    def _stored_bytes(self, names: Sequence[str]) -> int:
        cells = (prod(self._sizes[dim] for dim in self._cell_dims(name)) for name in names)
        items = (row_bytes(self._variables[name].dtype, ()) for name in names)
        return max(sum(map(mul, cells, items)), 1)

    def _slab_rows(self, stored: Sequence[str], shape: Sequence[int], grains: Sequence[int]) -> int:
        """Enough to take in whole chunks, which would else be decompressed again and again."""
        depths = (n * prod(shape[k + 1 :]) for k, n in enumerate(grains) if min(n, shape[k]) > 1)
        each = self._stored_bytes(stored)
        nbytes = max(next(depths, 1) * each, thresholds.tensor_morsel_bytes)
        return min(nbytes, thresholds.labelled_slab_bytes) // each

    def _kept(
        self, conditions: Sequence[Condition], stored: Sequence[str], grains: Sequence[int]
    ) -> list[Positions]:
        """Along each dimension of the rows, the positions that its coordinates do not rule out."""
        masks: dict[str, Array] = {}
        for name in dict.fromkeys(condition.column for condition in conditions):
            if (
                passing := self._passing(name, [c for c in conditions if c.column == name])
            ) is None:
                continue
            if not passing.any():
                return [range(0) for _ in self._rows]
            for axis, dim in enumerate(self._row_dims(name)):
                others = tuple(k for k in range(passing.ndim) if k != axis)
                masks[dim] = np.asarray(masks.get(dim, True) & passing.any(axis=others))
        kept: list[Positions] = []
        for axis, (dim, grain) in enumerate(zip(self._rows, grains, strict=True)):
            if not any(map(self._chunks, stored)):  # then a short gap is not worth another read
                inner = prod(self._sizes[later] for later in self._rows[axis + 1 :])
                grain = (
                    thresholds.labelled_gap_bytes // max(inner * self._stored_bytes(stored), 1) + 1
                )
            kept.append(covering(masks[dim], grain) if dim in masks else range(self._sizes[dim]))
        return kept

    def _passing(self, name: str, conditions: Sequence[Condition]) -> Array | None:
        """Where a coordinate may pass the conditions; None for any other column."""
        kind, dims = self._schema[name], self._row_dims(name)
        is_real = isinstance(kind, dtypes.DType) and kind.numpy.kind in "iuf"
        shape = [self._sizes[dim] for dim in dims]
        if kind is dtypes.uint64 or not (
            is_real or kind is types.string or types.is_temporal(kind)
        ):
            return None
        if name not in self._coordinates or 8 * prod(shape) > thresholds.labelled_slab_bytes:
            return None
        whole = self._read_slab([name], {dim: range(self._sizes[dim]) for dim in dims})[name]
        zones = ZoneMap.of_rows(self._decoded(name, whole.reshape(-1)))
        if zones.lowest.dtype.kind == "f":
            zones = zones._replace(lowest=(wide := zones.lowest.astype(np.float64)), highest=wide)
        return np.asarray(~np.any([zones.rules_out(c) for c in conditions], axis=0)).reshape(shape)

    # Reading them.

    def _morsel(self, slab: _Slab, box: Box, _: Workspace) -> Batch:
        runs, shape = dict(zip(self._rows, box, strict=True)), shape_of(box)
        columns = {}
        for name, array in slab.take().items():
            dims = self._row_dims(name)
            array = np.asarray(array[tuple(runs[dim] for dim in dims)], array.dtype)
            own = [n if dim in dims else 1 for dim, n in zip(self._rows, shape, strict=True)]
            column = self._decoded(name, array.reshape(prod(own), *array.shape[len(dims) :]))
            columns[name] = _broadcast(column, own, shape)
        return Batch(columns, prod(shape))

    def _decoded(self, name: str, stored: Array) -> Column:
        if name not in self._decoders:
            return FixedColumn(dtypes.int64, stored)
        with reading(self.name, f"variable {name!r}"):
            column = self._decoders[name].column(stored)
            # A frame of stored numbers was written with the attrs that unpack them.
            is_packed = self._variables[name].attrs.keys() & {*SCALING, "_Unsigned"}
            return column if is_packed else restored(column, self._frame.get(name))

    def _read_slab(self, names: Sequence[str], part: Mapping[str, Positions]) -> dict[str, Array]:
        """The stored values, each with its dimensions of the rows first."""
        found = {}
        is_at_hand = all(name in self._held or name not in self._decoders for name in names)
        with nullcontext() if is_at_hand else self._source.opened():
            for name in names:
                if name not in self._decoders:
                    found[name] = np.concatenate([np.r_[run] for run in runs_of(part[name])])
                    continue
                dims = self._variables[name].dims
                runs = [runs_of(part.get(dim, range(self._sizes[dim]))) for dim in dims]
                if self._is_held(name):
                    array = _joined(self._whole(name).__getitem__, runs)
                else:
                    array = self._read(name, runs)
                first = [dims.index(dim) for dim in self._row_dims(name)]
                found[name] = np.moveaxis(array, first, range(len(first)))
        return found

    def _is_small(self, name: str) -> bool:
        return bool(self._variables[name].nbytes <= thresholds.tensor_morsel_bytes)

    def _is_held(self, name: str) -> bool:
        """Whether it is read once, and not again for each slab."""
        return name in self._held or (name in self._coordinates and self._is_small(name))

    def _whole(self, name: str) -> Array:
        if name not in self._held:
            self._held[name] = self._read(
                name, [[slice(0, n)] for n in self._variables[name].shape]
            )
        return self._held[name]

    def _read(self, name: str, runs: Sequence[Sequence[slice]]) -> Array:
        variable = self._variables[name]
        count = prod(sum(shape_of(tuple(along))) for along in runs)
        check_fits_memory(count * variable.dtype.itemsize, f"{self.name}, variable {name!r}")
        if not count:
            return np.zeros([sum(shape_of(tuple(along))) for along in runs], variable.dtype)
        try:
            with reading(self.name, f"variable {name!r}"):
                array = _joined(lambda key: variable[key].values, runs)
        except FormatError as error:
            if not isinstance(error, AccessError):
                self._blame_a_chunk(name, runs)
            raise
        return array.copy() if self._in_memory else array

    def _blame_a_chunk(self, name: str, runs: Sequence[Sequence[slice]]) -> None:
        """Raise for the first of these chunks that cannot be read."""
        variable, chunks = self._variables[name], self._chunks(name)
        if not chunks or chunks.keys() != {*variable.dims}:
            return
        starts = [
            sorted({k for run in along for k in range(run.start - run.start % n, run.stop, n)})
            for along, n in zip(runs, map(chunks.__getitem__, variable.dims), strict=True)
        ]
        for corner in product(*starts):
            place = ", ".join(f"{dim}[{k}]" for dim, k in zip(variable.dims, corner, strict=True))
            with reading(self.name, f"variable {name!r}, in the chunk that starts at {place}"):
                _ = variable[corner].values


class _Slab:
    """What the first of some morsels reads, and the last lets go."""

    def __init__(self, read: Callable[[], dict[str, Array]], uses: int) -> None:
        self._read, self._uses, self._lock = read, uses, threading.Lock()
        self._arrays: dict[str, Array] | None = None

    def take(self) -> dict[str, Array]:
        with self._lock:
            arrays = self._read() if self._arrays is None else self._arrays
            self._uses -= 1
            self._arrays = arrays if self._uses > 0 else None
        return arrays


def _sizes(source: Source) -> dict[str, int]:
    sizes: dict[str, tuple[int, str]] = {}
    for name, variable in source.variables.items():
        for dim, size in zip(variable.dims, variable.shape, strict=True):
            first, other = sizes.setdefault(dim, (size, name))
            if size != first:
                reason = f"{name!r} has {size:,} along {dim!r}, but {other!r} has {first:,}"
                raise FormatError(source.name, f"{reason}; was a write cut short?")
    return {dim: size for dim, (size, _) in sizes.items()}


def _names(setting: str, given: Any, known: Mapping[str, Any], where: str) -> list[str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise SchemaError(f"{setting}= takes a list of names, not {given!r:.60}")
    for name in names:
        if name not in known:
            what = "dimension" if setting == "rows" else "variable"
            raise SchemaError(f"{where} has no {what} {name!r}{suggestion(name, known)}")
    return list(dict.fromkeys(names))


def _row_bytes(schema: Schema) -> int:
    layouts = (types.fixed_layout(kind) or (dtypes.int64, (4,)) for kind in schema.values())
    return max(sum(dtype.itemsize * prod(shape) for dtype, shape in layouts), 1)


def _joined(read: Callable[[Any], Array], runs: Sequence[Sequence[slice]], key: Box = ()) -> Array:
    """The elements at every combination of runs, each of which takes a call of `read`."""
    if len(key) == len(runs):
        return np.asarray(read((*key, ...)))
    parts = [_joined(read, runs, (*key, run)) for run in runs[len(key)]]
    return np.concatenate(parts, len(key)) if parts[1:] else parts[0]


def _broadcast(column: Column, own: Sequence[int], shape: Sequence[int]) -> Column:
    if len(column) == prod(shape):
        return column

    def spread(array: Array) -> Array:
        cell = array.shape[1:]
        return (
            np.broadcast_to(array.reshape(*own, *cell), (*shape, *cell))
            .copy()
            .reshape(prod(shape), *cell)
        )

    if isinstance(column, FixedColumn):
        valid = None if column.valid is None else spread(column.valid)
        return FixedColumn(column.type, spread(column.values.numpy()), valid)
    column = encode(column) if isinstance(column, BytesColumn) else column
    return take(column, spread(np.arange(len(column), dtype=np.int32)))
