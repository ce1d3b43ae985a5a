"""Tables in plain HDF5: a group of datasets with one first dimension, or one dataset."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tabular.errors import FormatError, SchemaError, TabularWarning
from tabular.formats.protocol import IN_ATTRS, LEFT_OUT
from tabular_io.hdf5.attributes import plain, read_attrs
from tabular_io.hdf5.datasets import Hdf5Dataset
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.hdf5.netcdf import Variable, is_netcdf, row_dimension
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable
from tabular_io.tensor_tables.stored import Stored

MOST_ATTR_BYTES = 16 << 20
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def datasets_among(store: LinkedFiles, nodes: Iterable[Hdf5Object]) -> list[Hdf5Dataset]:
    """The datasets, but for netCDF's placeholders for dimensions, which hold no values."""
    found = []
    for node in (node for node in nodes if node.is_dataset):
        if node not in store.known:
            dataset = Hdf5Dataset(store, node)
            name = store.attrs(node).get("NAME") if dataset.has_attributes else None
            is_placeholder = isinstance(name, bytes) and name.startswith(_BARE_DIMENSION)
            store.known[node] = None if is_placeholder else dataset
        found.append(store.known[node])
    return [dataset for dataset in found if dataset is not None]


def table_keys(group: Hdf5Object, datasets: Sequence[Hdf5Dataset]) -> list[str]:
    """The tables that a group's own datasets make. A compound is a table by itself."""
    arrays = [x for x in datasets if x.has_rows and not x.dtype.names]
    records = [x.node.path for x in datasets if x.dtype.names and x.shape is not None]
    if _rows(arrays) is not None:
        return [group.path or "/", *records]
    return sorted([*(x.node.path for x in arrays), *records])


def dataset_table(store: LinkedFiles, node: Hdf5Object) -> PartsTable:
    dataset = Hdf5Dataset(store, node)
    attrs = read_attrs(store, node)
    if is_netcdf(store, [dataset]) and not dataset.dtype.names:
        variable = Variable(dataset)
        part, attrs = variable.part(), variable.attrs
        return table_of(store, node, dataset.length, [part], attrs, {dataset.name: attrs})
    noted = {} if dataset.dtype.names else {dataset.name: attrs}
    return table_of(store, node, dataset.length, [dataset.part(split=True)], attrs, noted)


def group_table(store: LinkedFiles, group: Hdf5Object) -> PartsTable:
    children = store.children(group)
    datasets = datasets_among(store, children)
    arrays = [x for x in datasets if x.has_rows]
    rows = _rows([x for x in arrays if not x.dtype.names] or arrays)
    if rows is None and arrays:
        listed = ", ".join(f"{x.node.path!r} ({x.length:,} rows)" for x in arrays[:40])
        raise SchemaError(
            f"{store.file.name}: the datasets of {group.path or '/'!r} differ in length, "
            f"so they are not one table; choose one with key=: {listed}"
        )
    length, dimension = rows or (0, None)
    table = table_of(store, group, length, [], read_attrs(store, group), {})
    if is_netcdf(store, datasets):
        _add_variables(table, [*map(Variable, datasets)], dimension)
    else:
        add_datasets(table, datasets)
    if subgroups := [child.name for child in children if child.is_group]:
        table.remarks["subgroups, not read"] = ", ".join(subgroups[:40])
    return table


def table_of(
    store: LinkedFiles,
    node: Hdf5Object,
    length: int,
    parts: list[ColumnGroup],
    attrs: dict[str, Any],
    column_attrs: dict[str, dict[str, Any]],
) -> PartsTable:
    key = node.path or "/"
    table = PartsTable(f"{store.file.name}, {key!r}", length, parts, attrs, column_attrs)
    table.remarks["key"], table.opened = key, store.opened
    return table


def add_datasets(table: PartsTable, datasets: Iterable[Hdf5Dataset]) -> None:
    """Those of the table's length become columns, and the others attrs."""
    for dataset in datasets:
        store = dataset.store
        if dataset.has_rows and dataset.length == table.length:
            table.parts.append(dataset.part())
            if dataset.has_attributes and (attrs := read_attrs(store, dataset.node)):
                table.column_attrs[dataset.name] = attrs
        else:
            _set_aside(table, dataset, dataset.stored())


def _add_variables(table: PartsTable, variables: Sequence[Variable], dimension: str | None) -> None:
    """Those along the table's dimension become columns, and the others attrs."""
    ancillary = {name for variable in variables for name in variable.refers_to}
    strays = []
    for variable in variables:
        dataset = variable.dataset
        if variable.lies_along(dimension, table.length):
            table.parts.append(variable.part())
            if attrs := variable.attrs:
                table.column_attrs[dataset.name] = attrs
        elif _set_aside(table, dataset, variable.stored()) and dataset.has_rows:
            strays += [] if variable.is_coordinate or dataset.name in ancillary else [dataset.name]
    if strays:
        along = repr(dimension.rpartition("/")[2]) if dimension else "the rows"
        message = (
            f"{table.where}: {', '.join(map(repr, strays))} left out of the columns and put in "
            f"attrs, for not lying along {along}; read a variable with key=, or use read_netcdf"
        )
        warnings.warn(message, TabularWarning, stacklevel=2)


def _set_aside(table: PartsTable, dataset: Hdf5Dataset, stored: Stored) -> bool:
    """Keep the dataset's values in the table's attrs, or warn and give False."""
    path = dataset.node.path
    reason = f"it is too large; read it with key={path!r}"
    if dataset.length * dataset.row_bytes <= MOST_ATTR_BYTES:
        try:
            value = None if dataset.shape is None else stored.read()
        except FormatError as error:
            reason = error.reason
        else:
            table.attrs[dataset.name] = plain(value, dataset.store.get(dataset.node))
            table.note(IN_ATTRS, dataset.name)
            return True
    table.note(LEFT_OUT, path)
    message = f"{table.where}: {path!r} is no column, and is left out of attrs: {reason}"
    warnings.warn(message, TabularWarning, stacklevel=3)
    return False


def _rows(arrays: Sequence[Hdf5Dataset]) -> tuple[int, str | None] | None:
    """The length of the table that some arrays make, and in netCDF its dimension."""
    length = _row_count(arrays)
    if arrays and is_netcdf(arrays[0].store, arrays):
        return row_dimension(arrays, breaks_ties=length is not None)
    return None if length is None else (length, None)


def _row_count(arrays: Sequence[Hdf5Dataset]) -> int | None:
    """The commonest first dimension. Between equals, the one that is no other dataset's axis."""
    counts = Counter(array.length for array in arrays)
    most = max(counts.values(), default=0)
    tied = [length for length, count in counts.items() if count == most]
    if len(tied) > 1:
        axes = {
            size for x in arrays if x.length in tied for size in x.row_shape if size != x.length
        }
        tied = [length for length in tied if length not in axes]
    return tied[0] if len(tied) == 1 else None
