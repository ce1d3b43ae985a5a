"""Reads a frame that tabular wrote, in the types that its metadata gives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, ListColumn, NullColumn, StructColumn, types
from tabular.dtypes import DataType
from tabular_io.hdf5 import column_layout
from tabular_io.hdf5.attributes import read_attrs
from tabular_io.hdf5.datasets import Hdf5Dataset
from tabular_io.hdf5.groups import add_datasets, datasets_among, table_of
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.arrays import joined_text, numbers, relabel
from tabular_io.tensor_tables.parts import PartsTable, single
from tabular_io.tensor_tables.small_floats import WIDENED, narrow
from tabular_io.tensor_tables.stored import Stored
from tabular_io.tensor_tables.tables import restored


class _Reader(NamedTuple):
    """`length` is None for a struct with no fields, which stores nothing."""

    read: Callable[[int, int], Column]
    length: int | None
    row_bytes: int
    chunk_rows: int = 1


def own_metadata(store: LinkedFiles, group: Hdf5Object) -> dict[str, Any]:
    text = store.attrs(group).get(metadata.KEY)
    is_ours = isinstance(text, str) and text.startswith('{"version"')
    return metadata.parse(store.file, text) if is_ours else {}


def own_table(store: LinkedFiles, group: Hdf5Object, frame: dict[str, Any]) -> PartsTable:
    """Another program may have added datasets or attributes since; they are read too."""
    schema = metadata.read_schema(store.file, frame)
    store.limits.check("nesting", max(map(_depth, schema.values()), default=0), store.file.name)
    children = {child.name: child for child in store.children(group)}
    readers = {
        name: _reader(store, children, column_layout.link_name(name), kind)
        for name, kind in schema.items()
    }
    lengths = {reader.length for reader in readers.values()} - {None} or {frame["rows"]}
    if len(lengths) > 1 or not isinstance(length := lengths.pop(), int) or length < 0:
        raise ValueError(f"the columns of {group.path or '/'!r} differ in length")
    parts = [
        single(name, _blamed(store, name, x.read), x.row_bytes, chunk_rows=x.chunk_rows)
        for name, x in readers.items()
    ]
    noted = {}
    for name, kind in schema.items():
        native = read_attrs(store, children[column_layout.link_name(name)])
        if isinstance(units := native.get("units"), str) and units == column_layout.time_units(
            kind
        ):
            del native["units"]
        if attrs := {**native, **schema.column_attrs.get(name, {})}:
            noted[name] = attrs
    attrs = {**read_attrs(store, group), **schema.attrs}
    table = table_of(store, group, length, parts, attrs, noted)
    ours = column_layout.link_names(schema) | schema.keys()
    add_datasets(table, datasets_among(store, (x for x in children.values() if x.name not in ours)))
    return table


def own_tensors(store: LinkedFiles, arrays: dict[str, Stored]) -> dict[str, Stored]:
    """The arrays under the names and in the dtypes and order that they were written with."""
    found = {}
    for name, path, dtype_name in _written(own_metadata(store, store.root())):
        if (array := arrays.pop(path, None)) is not None:
            if dtype := WIDENED.get(dtype_name):
                array = array.converted(dtype.numpy, partial(narrow, dtype=dtype))
            found[str(name)] = array
    return found | arrays


def _written(ours: dict[str, Any]) -> list[tuple[str, str, str]]:
    columns = ours["frame"]["columns"] if "frame" in ours else []
    named = [
        (name, column_layout.link_name(name), kind.partition("[")[0]) for name, kind in columns
    ]
    return list(ours.get("tensors", named))


def _depth(kind: DataType) -> int:
    if isinstance(kind, types.Struct):
        return 1 + max((_depth(field) for _, field in kind.fields), default=0)
    return 1 + _depth(kind.item) if isinstance(kind, types.List | types.Map) else 0


def _blamed(
    store: LinkedFiles, name: str, read: Callable[[int, int], Column]
) -> Callable[[int, int], Column]:
    def blamed(start: int, stop: int) -> Column:
        with store.opened(f"column {name!r}"):
            return read(start, stop)

    return blamed


def _reader(
    store: LinkedFiles, siblings: dict[str, Hdf5Object], link: str, kind: DataType
) -> _Reader:
    def beside(suffix: str) -> Hdf5Dataset | None:
        return Hdf5Dataset(store, siblings[link + suffix]) if link + suffix in siblings else None

    if link not in siblings:
        raise ValueError(f"{link!r}, which its metadata lists, is missing")
    if isinstance(kind, types.Struct | types.List | types.Map):
        inner = {child.name: child for child in store.children(siblings[link])}
        is_struct = isinstance(kind, types.Struct)
        reader = (_struct if is_struct else _list)(store, inner, kind)
    else:
        dataset = Hdf5Dataset(store, siblings[link])
        if isinstance(kind, types.Decimal):
            dataset = Hdf5Dataset(store, siblings[link + column_layout.EXACT])
        read = partial(_leaf, dataset, kind, beside(column_layout.ESCAPED))
        reader = _Reader(read, dataset.length, dataset.row_bytes, dataset.chunk_rows)
    if (valid := beside(column_layout.VALID)) is None:
        return reader
    return reader._replace(
        read=lambda *span: reader.read(*span).with_validity(_flags(valid, *span))
    )


def _flags(dataset: Hdf5Dataset, start: int, stop: int) -> Any:
    if dataset.dtype != np.bool_ or dataset.row_shape:
        raise ValueError(f"{dataset.node.path!r} is not a column of booleans")
    return numbers(dataset.rows(start, stop))


def _leaf(dataset: Hdf5Dataset, kind: DataType, escaped: Hdf5Dataset | None, *span: int) -> Column:
    start, stop = span
    if kind is types.null:
        return NullColumn(stop - start)
    if not types.is_text(kind):
        return restored(dataset.rows(start, stop), kind)
    if escaped is not None and len(rows := np.flatnonzero(_flags(escaped, start, stop))):
        array = dataset.rows(start, stop)
        array[rows] = [column_layout.unescape(cell) for cell in array[rows]]
        return relabel(joined_text(array.tolist()), kind)
    column = dataset.column(start, stop)
    if isinstance(column, ListColumn) and column.type.item is dtypes.uint8 and kind is types.binary:
        return BytesColumn(kind, column.offsets, column.items.values)  # type: ignore[attr-defined]
    return relabel(column, kind)


def _struct(store: LinkedFiles, inner: dict[str, Hdf5Object], kind: Any) -> _Reader:
    fields = {
        name: _reader(store, inner, column_layout.link_name(name), x) for name, x in kind.fields
    }

    def read(start: int, stop: int) -> Column:
        return StructColumn({name: x.read(start, stop) for name, x in fields.items()}, stop - start)

    length = next((x.length for x in fields.values() if x.length is not None), None)
    return _Reader(read, length, sum(x.row_bytes for x in fields.values()) + 1)


def _list(store: LinkedFiles, inner: dict[str, Hdf5Object], kind: Any) -> _Reader:
    bounds = Hdf5Dataset(store, inner[column_layout.OFFSETS])
    items = _reader(store, inner, column_layout.ITEMS, kind.item)

    def read(start: int, stop: int) -> Column:
        offsets = bounds.rows(start, stop + 1).astype(np.int64, copy=False)
        first, last = int(offsets[0]), int(offsets[-1])
        most = last if items.length is None else items.length
        if offsets.ndim > 1 or first < 0 or last > most or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"the offsets in {bounds.node.path!r} are damaged")
        return ListColumn(kind, offsets - first, items.read(first, last))

    per_row = (items.length or 0) * items.row_bytes // max(bounds.length - 1, 1)
    return _Reader(read, bounds.length - 1, 8 + per_row)
