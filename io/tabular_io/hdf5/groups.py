"""Tables in plain HDF5: a group of datasets with one first dimension, or one dataset."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tabular.errors import FormatError, SchemaError, TabularWarning
from tabular_io.hdf5.attributes import plain, read_attrs
from tabular_io.hdf5.datasets import Hdf5Dataset
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable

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
    if _row_count(arrays) is not None:
        return [group.path or "/", *records]
    return sorted([*(x.node.path for x in arrays), *records])


def dataset_table(store: LinkedFiles, node: Hdf5Object) -> PartsTable:
    dataset = Hdf5Dataset(store, node)
    attrs = read_attrs(store, node)
    noted = {} if dataset.dtype.names else {dataset.name: attrs}
    return table_of(store, node, dataset.length, [dataset.part(split=True)], attrs, noted)


def group_table(store: LinkedFiles, group: Hdf5Object) -> PartsTable:
    children = store.children(group)
    datasets = datasets_among(store, children)
    arrays = [x for x in datasets if x.has_rows]
    length = _row_count([x for x in arrays if not x.dtype.names] or arrays)
    if length is None and arrays:
        listed = ", ".join(f"{x.node.path!r} ({x.length:,} rows)" for x in arrays[:40])
        raise SchemaError(
            f"{store.file.name}: the datasets of {group.path or '/'!r} differ in length, "
            f"so they are not one table; choose one with key=: {listed}"
        )
    table = table_of(store, group, length or 0, [], read_attrs(store, group), {})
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
        elif reason := _add_attr(table, dataset):
            path = dataset.node.path
            message = f"{table.where}: {path!r} is no column, and is left out of attrs: {reason}"
            warnings.warn(message, TabularWarning, stacklevel=2)


def _add_attr(table: PartsTable, dataset: Hdf5Dataset) -> str | None:
    """Keep the dataset's values in the table's attrs, or say why not."""
    if dataset.length * dataset.row_bytes > MOST_ATTR_BYTES:
        return f"it is too large; read it with key={dataset.node.path!r}"
    try:
        value = None if dataset.shape is None else dataset.stored().read()
    except FormatError as error:
        return error.reason
    table.attrs[dataset.name] = plain(value, dataset.store.get(dataset.node))
    return None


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
