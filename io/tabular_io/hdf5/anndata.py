"""AnnData's encodings: data frames with categorical and nullable columns, and sparse matrices."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn
from tabular.column.nested_parts import masked
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.errors import TabularWarning
from tabular.jit import Array
from tabular_io.hdf5.attributes import read_attrs
from tabular_io.hdf5.datasets import Hdf5Dataset
from tabular_io.hdf5.groups import dataset_table, table_of
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable, single

_SPARSE = ("csr_matrix", "csc_matrix")
_NULLABLE = ("nullable-integer", "nullable-boolean", "nullable-string-array")
_COLUMNS = ("categorical", *_NULLABLE)


def _encoding(store: LinkedFiles, node: Hdf5Object) -> str:
    present = store.attrs(node)
    if node.is_dataset or not ("encoding-type" in present or "h5sparse_format" in present):
        return ""
    attrs = read_attrs(store, node)
    return str(attrs.get("encoding-type") or f"{attrs.get('h5sparse_format')}_matrix")


def is_anndata_table(store: LinkedFiles, group: Hdf5Object) -> bool:
    """Whether all that is in a group makes one table."""
    return _encoding(store, group) in ("dataframe", *_SPARSE)


def anndata_table(store: LinkedFiles, node: Hdf5Object) -> PartsTable | None:
    """The table of an object, if AnnData has encoded it. Read raw, its datasets stay as stored."""
    encoding, raw = _encoding(store, node), store.is_raw
    if encoding == "dataframe":
        return _frame_table(store, node, list(_frame_columns(store, node, node)), raw)
    if raw:
        return None
    if encoding in _SPARSE:
        return _sparse_table(store, node, is_by_rows=encoding == "csr_matrix")
    if encoding in _COLUMNS:
        return _frame_table(store, node, [(node.name, node)], raw)
    is_old_frame = node.is_dataset and node.path in ("obs", "var", "raw.var")
    return _compound_table(store, node) if is_old_frame else None


def _member(store: LinkedFiles, group: Hdf5Object, name: str) -> Hdf5Object:
    if (found := store.find(group, name)) is None:
        raise ValueError(f"{group.path!r} lacks its {name!r}")
    return found


def _vector(store: LinkedFiles, group: Hdf5Object, name: str, kinds: str = "") -> Hdf5Dataset:
    node = _member(store, group, name)
    dataset = Hdf5Dataset(store, node) if node.is_dataset else None
    if not dataset or len(dataset.shape or ()) != 1 or (kinds and dataset.dtype.kind not in kinds):
        raise ValueError(f"{node.path!r} is not a vector of the type that AnnData gives it")
    return dataset


# Data frames


def _frame_columns(
    store: LinkedFiles, frame: Hdf5Object, group: Hdf5Object, depth: int = 0
) -> Iterator[tuple[str, Hdf5Object]]:
    for child in store.children(group):
        encoding, name = _encoding(store, child), child.path[len(frame.path) :].lstrip("/")
        if child.is_dataset or encoding in _COLUMNS:
            yield name, child
        elif not encoding and depth < 2:  # a name with a slash makes a group
            if name != "__categories":
                yield from _frame_columns(store, frame, child, depth + 1)
        else:
            message = f"{store.file.name}: {child.path!r} is left out: it is no kind of column"
            warnings.warn(message, TabularWarning, stacklevel=2)


def _frame_table(
    store: LinkedFiles, node: Hdf5Object, columns: Sequence[tuple[str, Hdf5Object]], raw: bool
) -> PartsTable:
    parts, lengths, noted = [], set(), {}
    for name, child in columns:
        part, length, attrs = _column(store, child, raw)
        parts.append(replace(part, names=[name]))
        lengths.add(length)
        noted[name] = attrs
    if len(lengths) > 1:
        raise ValueError(f"the columns of {node.path!r} differ in length")
    attrs = read_attrs(store, node)
    if isinstance(listed := attrs.get("column-order"), list):
        for name in sorted({*map(str, listed)} - noted.keys()):
            _member(store, node, name)
    noted = {name: own for name, own in noted.items() if own}
    return table_of(store, node, max(lengths, default=0), parts, attrs, noted)


def _column(
    store: LinkedFiles, node: Hdf5Object, raw: bool
) -> tuple[ColumnGroup, int, dict[str, Any]]:
    """A column, its length and its attrs."""
    attrs = read_attrs(store, node)
    if node.is_dataset:
        dataset = Hdf5Dataset(store, node)
        # Until AnnData 0.8, codes pointed to their categories.
        if raw or not isinstance(pointed := attrs.get("categories"), str):
            return dataset.part(), dataset.length, attrs
        codes, categories = dataset, _member(store, store.root(), pointed)
        del attrs["categories"]
    elif _encoding(store, node) == "categorical":
        codes, categories = _vector(store, node, "codes", "iu"), _member(store, node, "categories")
    else:
        values, mask = _vector(store, node, "values"), _vector(store, node, "mask", "b")
        if mask.length != values.length:
            raise ValueError(f"the mask and the values of {node.path!r} differ in length")

        def read(_: Sequence[str], start: int, stop: int) -> list[Column]:
            return [masked(values.column(start, stop), mask.rows(start, stop) == 0)]

        return replace(values.part(), read=read), values.length, attrs
    labels = _categories(store, categories)
    if attrs.get("ordered"):
        attrs["categories"] = to_python(labels())
    part = single(node.name, lambda *span: _look_up(labels(), codes.rows(*span), node.path), 32)
    return part, codes.length, attrs


def _categories(store: LinkedFiles, node: Hdf5Object) -> Callable[[], Column]:
    if not (node.is_dataset or _encoding(store, node) in _NULLABLE):
        raise ValueError(f"{node.path!r} is not a list of categories")
    part, length, _ = _column(store, node, raw=True)
    return cache(lambda: part.read(part.names, 0, length)[0])


def _look_up(labels: Column, codes: Array, path: str) -> Column:
    is_vector = codes.ndim == 1 and codes.dtype.kind in "iu"
    if not is_vector or (len(codes) and not -1 <= codes.min() <= codes.max() < len(labels)):
        raise ValueError(f"{path!r} has a code that is none of its {len(labels):,} categories")
    return take(labels, codes.astype(np.int64), nullable=True)


def _compound_table(store: LinkedFiles, node: Hdf5Object) -> PartsTable | None:
    """Until AnnData 0.7, a frame was a compound, and the categories of its codes were in `uns`."""
    names, root = Hdf5Dataset(store, node).dtype.names or (), store.root()
    found = {name: store.find(root, f"uns/{name}_categories") for name in names}
    if not (labels := {name: _categories(store, x) for name, x in found.items() if x}):
        return None
    [stored] = (table := dataset_table(store, node)).parts

    def read(wanted: Sequence[str], start: int, stop: int) -> list[Column]:
        return [
            _look_up(labels[name](), column.values.numpy(), f"{node.path}/{name}")
            if name in labels and isinstance(column, FixedColumn)
            else column
            for name, column in zip(wanted, stored.read(wanted, start, stop), strict=True)
        ]

    table.parts = [replace(stored, read=read)]
    return table


# Sparse matrices


def _sparse_table(store: LinkedFiles, node: Hdf5Object, is_by_rows: bool) -> PartsTable:
    """A row for each stored entry. The major axis is the one that `indptr` divides."""
    attrs = read_attrs(store, node)
    shape = np.asarray(attrs.get("shape", attrs.get("h5sparse_shape")))
    data = _vector(store, node, "data")
    indices, indptr = (_vector(store, node, name, "iu") for name in ("indices", "indptr"))
    majors, minors = shape.tolist() if is_by_rows else shape.tolist()[::-1]
    if indptr.length != majors + 1 or indices.length != data.length:
        raise ValueError(f"the parts of the sparse matrix {node.path!r} do not fit its shape")

    @cache
    def offsets() -> Array:
        found = indptr.rows(0, indptr.length).astype(np.int64)
        if found[0] or found[-1] != data.length or (found[1:] < found[:-1]).any():
            raise ValueError(f"the offsets in {indptr.node.path!r} are damaged")
        return found

    def major(start: int, stop: int) -> Column:
        first, last = np.searchsorted(offsets(), [start, stop], "right")
        counts = np.diff(offsets()[first - 1 : last + 1].clip(start, stop))
        return FixedColumn(dtypes.int64, np.repeat(np.arange(len(counts)) + (first - 1), counts))

    def minor(start: int, stop: int) -> Column:
        places = indices.rows(start, stop).astype(np.int64, copy=False)
        if len(places) and not 0 <= places.min() <= places.max() < minors:
            raise ValueError(f"{indices.node.path!r} has an index outside the matrix")
        return FixedColumn(dtypes.int64, places)

    row, column = (major, minor) if is_by_rows else (minor, major)
    parts = [single("row", row, 8), single("column", column, 8)]
    parts.append(replace(data.part(), names=["value"]))
    return table_of(store, node, data.length, parts, attrs, {})
