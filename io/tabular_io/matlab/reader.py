"""The tables and the tensors of a MAT-file. Like the file, a scalar struct is a group."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Column
from tabular.column.from_python import from_python
from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import IN_ATTRS, LEFT_OUT, ReadOptions, Table
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.matlab.variables import Class, Variable, list_variables
from tabular_io.tensor_tables.arrays import column_of
from tabular_io.tensor_tables.parts import PartsTable, single
from tabular_io.tensor_tables.stored import Stored, StoredTensors, blaming
from tabular_io.tensor_tables.tables import tensors_table

_ROOT, _TENSORS = "/", "tensors"
_STRUCT = np.dtype([("fields", "O")])
_OBJECTS = {"MatlabFunction": "a function handle", "MatlabObject": "an object"}


class _Array(NamedTuple):
    """A variable or a struct's field. `kind` is None for a dense array of `dtype`."""

    kind: Class | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Any]

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 2 and 1 in self.shape

    @property
    def length(self) -> int:
        """Its rows as a column. A vector may lie either way, but text lies along a row."""
        return prod(self.shape) if self.is_vector and self.kind != Class.CHAR else self.shape[0]

    @property
    def is_column(self) -> bool:
        return self.kind in (None, Class.CHAR) or (self.kind == Class.CELL and self.is_vector)

    @property
    def is_scalar(self) -> bool:
        return self.kind in (None, Class.CHAR) and self.length <= 1


class _Workspace:
    """The arrays of a file by path, such as "run/time" for the field `run.time`."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.limits, self.is_key_given = file, options.limits, options.key is not None
        self.arrays: dict[str, _Array] = {}
        self.groups: dict[str, list[str]] = {_ROOT: []}
        self.refused: dict[str, str] = {}
        for name, variable in list_variables(file, options.limits).items():
            if variable.refusal:
                self.refused[name] = variable.refusal
            elif variable.kind == Class.STRUCT and variable.shape == (1, 1):
                self._add(_ROOT, name, variable.load())
            else:
                self.arrays[name] = _unloaded(variable)
                self.groups[_ROOT].append(name)

    def _add(self, group: str, path: str, value: Any) -> None:
        if refusal := _refusal(value):
            self.refused[path] = refusal
        elif _is_sparse(value) or not (value.dtype.names and value.shape == (1, 1)):
            self.arrays[path] = _loaded(value)
            self.groups[group].append(path)
        else:
            self.groups[path] = []
            for name in value.dtype.names:
                self._add(path, f"{path}/{name}", value[name].item())

    def warn_of_refused(self) -> None:
        if self.refused:
            listed = ", ".join(f"{path!r} is {what}" for path, what in self.refused.items())
            message = (
                f"{self.file.name}: only MATLAB can read these, so they are left out: "
                f"{listed:.600}; save their contents as arrays or structs"
            )
            warnings.warn(message, TabularWarning, stacklevel=2)

    def _columns_of(self, group: str) -> list[str]:
        return [
            x
            for x in self.groups[group]
            if self.arrays[x].is_column and not self.arrays[x].is_scalar
        ]

    def keys(self) -> Iterator[str]:
        """A group is a table if its columns have one length, and else each of them is one."""
        for group, members in self.groups.items():
            columns = self._columns_of(group)
            is_table = len({self.arrays[x].length for x in columns}) == 1
            # Scalars are attrs of the tables in or under their group, if there are any.
            inner = (x for x in self.arrays if group == _ROOT or x.startswith(f"{group}/"))
            is_alone = members and all(self.arrays[x].is_scalar for x in inner)
            yield from [group] if is_table or (is_alone and self._is_outermost(group)) else columns
            yield from (x for x in members if not self.arrays[x].is_column)

    def _is_outermost(self, group: str) -> bool:
        """Whether no table takes this group's scalars as attrs."""
        return group == _ROOT or not self._columns_of(_parent(group))

    def table(self, key: str) -> PartsTable:
        if key in self.refused:
            raise FormatError(
                self.file.name, f"{key!r} is {self.refused[key]}, which only MATLAB reads"
            )
        if key in self.arrays:
            return self._array_table(key)
        if key not in self.groups:
            known = [*self.keys(), _TENSORS]
            raise SchemaError(f"{self.file.name} has no table {key!r}{suggestion(key, known)}")
        scalars = [
            x for x in self.groups[key] if self.arrays[x].is_scalar and self.arrays[x].length
        ]
        paths = self._columns_of(key) or scalars
        if len(lengths := {self.arrays[x].length for x in paths}) > 1:
            listed = ", ".join(f"{x!r} ({self.arrays[x].length:,} rows)" for x in paths[:40])
            raise SchemaError(
                f"{self.file.name}: the arrays of {key!r} differ in length, so they are not one "
                f"table; choose one with key=: {listed}"
            )
        columns = {_name(path): partial(_column, self.arrays[path]) for path in paths}
        return self._table_of(key, max(lengths, default=0), columns, paths)

    def _array_table(self, key: str) -> PartsTable:
        array, name = self.arrays[key], _name(key)
        if array.is_column:
            return self._table_of(key, array.length, {name: partial(_column, array)}, [key])
        value = array.load()
        columns: dict[str, Callable[[str], Column]]
        if array.kind == Class.SPARSE:
            with blaming(self.file, repr(key)):
                entries = _entries(value)
            columns = {field: partial(_plain, x) for field, x in entries.items()}
            table = self._table_of(key, len(entries["value"]), columns, [])
            table.attrs["shape"] = np.array(array.shape)
            return table
        if array.kind == Class.STRUCT:
            records = value.ravel(order="F")
            columns = {field: partial(_cells, records[field]) for field in value.dtype.names or ()}
            return self._table_of(key, len(records), columns, [])
        cells = value.reshape(len(value), prod(value.shape[1:]), order="F").T
        columns = {f"{name}_{k}": partial(_cells, own) for k, own in enumerate(cells, 1)}
        return self._table_of(key, len(value), columns, [])

    def _table_of(
        self, key: str, length: int, columns: Mapping[str, Callable[[str], Column]], used: list[str]
    ) -> PartsTable:
        def reader(name: str) -> Callable[[int, int], Column]:
            what = f"column {name!r} of {key!r}"
            whole = cache(lambda: columns[name](f"{self.file.name}: {what}"))

            def read(start: int, stop: int) -> Column:
                with blaming(self.file, what):
                    return whole().slice(start, stop)

            return read

        self.limits.check("columns", len(columns), self.file.name)
        parts = [single(name, reader(name), 8) for name in columns]
        table = PartsTable(f"{self.file.name}, {key!r}", length, parts, {}, remarks={"key": key})
        for path, array in self.arrays.items():
            if array.is_scalar and path not in used:
                table.attrs[path.removeprefix(f"{key}/")] = _python_value(array.load(), True)
                if not self.is_key_given:
                    table.note(IN_ATTRS, path.removeprefix(f"{key}/"))
        for path in self.refused:
            if not self.is_key_given or _parent(path) == key:
                table.note(LEFT_OUT, path)
        return table

    def tensors(self) -> StoredTensors:
        """What is refused is listed as a struct, so that a conversion knows that it is left out."""
        refused = dict.fromkeys(self.refused, Stored(_STRUCT, (), lambda: np.empty((), _STRUCT)))
        arrays = {path: _stored(x) for path, x in self.arrays.items()}
        return StoredTensors(self.file, arrays | refused)


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or _ROOT


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsc")


def _refusal(value: Any) -> str | None:
    if (kind := type(value).__name__) == "MatlabOpaque":
        return f"an object of the class {value['s2'].item().decode('latin-1')!r}"
    return _OBJECTS.get(kind)


def _unloaded(variable: Variable) -> _Array:
    if variable.kind == Class.SPARSE:  # only its values tell its type
        return _loaded(variable.load())
    if (dtype := variable.dtype) is not None:
        return _Array(None, variable.shape, dtype, variable.load)
    kind = Class(variable.kind)
    return _Array(kind, variable.shape, np.dtype("U" if kind == Class.CHAR else "O"), variable.load)


def _loaded(value: Any) -> _Array:
    if _is_sparse(value):
        return _Array(Class.SPARSE, value.shape, value.dtype, value.copy)
    if value.dtype.kind == "U":  # its last axis has become strings
        return _Array(Class.CHAR, (*value.shape, value.itemsize // 4), value.dtype, value.copy)
    kind = Class.STRUCT if value.dtype.names else Class.CELL if value.dtype == object else None
    return _Array(kind, value.shape, np.dtype("O") if kind else value.dtype, value.copy)


def _stored(array: _Array) -> Stored:
    def dense() -> Array:
        entries = _entries(array.load())
        check_fits_memory(prod(array.shape) * array.dtype.itemsize, "a sparse matrix, made dense")
        values = np.zeros(array.shape, array.dtype)
        values[entries["row"], entries["column"]] = entries["value"]
        return values

    def read() -> Array:
        return _native(array.load())

    dtype = _STRUCT if array.kind == Class.STRUCT else array.dtype
    return Stored(
        dtype.newbyteorder("="), array.shape, dense if array.kind == Class.SPARSE else read
    )


def _native(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _entries(matrix: Any) -> dict[str, Array]:
    matrix.check_format(full_check=True)
    column = np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))
    return {"row": matrix.indices.astype(np.int64), "column": column, "value": _native(matrix.data)}


def _plain(values: Array, _: str = "") -> Column:
    return column_of(np.ascontiguousarray(_native(values)))


def _column(array: _Array, where: str) -> Column:
    values = array.load()
    if array.kind == Class.CHAR:  # SciPy gives no rows for rows of no characters
        return column_of(values if values.size else np.zeros(array.length, "U1"))
    values = values.ravel() if array.is_vector else values
    return _cells(values, where) if array.kind else _plain(values)


def _cells(cells: Array, where: str) -> Column:
    """A column of whatever the cells hold. Among longer arrays, a scalar is a list of one."""
    values = [_python_value(cell, True) for cell in cells]
    with suppress(SchemaError):
        return from_python(values)
    with suppress(SchemaError):
        return from_python([_python_value(cell, False) for cell in cells])
    warnings.warn(f"{where} mixes types, so it is read as text", TabularWarning, stacklevel=2)
    return from_python([None if value is None else str(value) for value in values])


def _python_value(value: Any, squeezes: bool) -> Any:
    if value is None:  # a struct with no fields
        return None
    if refusal := _refusal(value):
        raise ValueError(f"it holds {refusal}, which only MATLAB reads; pick others with columns=")
    if _is_sparse(value):
        return {name: x.tolist() for name, x in _entries(value).items()}
    if value.dtype.kind == "U":
        return value.tolist() if value.size > 1 else "".join(value.ravel().tolist())
    if not value.size:
        return None
    is_scalar = value.size == 1 and (value.dtype.names or (squeezes and value.dtype != object))
    if is_scalar or (value.ndim == 2 and 1 in value.shape):
        value = value.reshape(() if is_scalar else -1)
    if not value.dtype.hasobject:
        return value.tolist()
    converted = np.empty(value.shape, object)
    for at, item in np.ndenumerate(value):
        if names := value.dtype.names:
            converted[at] = {name: _python_value(item[name], squeezes) for name in names}
        else:
            converted[at] = _python_value(item, squeezes)
    return converted.tolist()


def keys(file: File, options: ReadOptions) -> list[str]:
    return list(_Workspace(file, options).keys())


def open_table(file: File, options: ReadOptions) -> Table:
    workspace, key = _Workspace(file, options), options.key
    if key is None:
        found = list(workspace.keys())
        if len(found) > 1:
            listed = ", ".join(map(repr, found[:100])) + ", ..." * (len(found) > 100)
            raise SchemaError(
                f"{file.name}: it has {len(found)} tables; choose one with key=: {listed}\n"
                f"key={_TENSORS!r} lists every array."
            )
        key = found[0] if found else next(iter(workspace.refused), _TENSORS)
    is_listing = key == _TENSORS and key not in {*workspace.arrays, *workspace.groups}
    table = tensors_table(workspace.tensors()) if is_listing else workspace.table(key)
    if is_listing or options.key is None or key in workspace.groups:
        workspace.warn_of_refused()
    return table


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    (workspace := _Workspace(file, options)).warn_of_refused()
    return workspace.tensors()
