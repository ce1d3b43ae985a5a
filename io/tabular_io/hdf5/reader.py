"""Finds the tables and the tensors of an HDF5 file."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats.protocol import LEFT_OUT, ReadOptions, Table
from tabular.formats.storage.file import File
from tabular_io.hdf5.anndata import anndata_table, is_anndata_table
from tabular_io.hdf5.attributes import read_attrs
from tabular_io.hdf5.column_groups import own_metadata, own_table, own_tensors
from tabular_io.hdf5.groups import dataset_table, datasets_among, group_table, table_keys
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.hdf5.netcdf import Variable, is_netcdf
from tabular_io.hdf5.pandas_stores import is_pandas, pandas_table
from tabular_io.labelled import OWN_GROUP
from tabular_io.tensor_tables.parts import PartsTable
from tabular_io.tensor_tables.stored import Stored, StoredTensors
from tabular_io.tensor_tables.tables import tensors_table

TENSORS = "tensors"


def keys(file: File, options: ReadOptions) -> list[str]:
    store = LinkedFiles(file, options)
    with store.opened():
        if not _is_labelled(store, options):
            return _keys(store)
    from tabular_io.labelled import netcdf

    return netcdf.keys(file, options)


def open_table(file: File, options: ReadOptions) -> Table:
    store = LinkedFiles(file, options)
    with store.opened():
        is_labelled = _is_labelled(store, options)
    if is_labelled:
        from tabular_io.labelled.netcdf import open_tables

        return open_tables([file], options)[0]
    with store.opened():
        key = _only_key(store) if options.key is None else options.key
        node = store.find(store.root(), key)
        if node is None and key == TENSORS:
            return tensors_table(load_tensors(file, options))
        if node is None or not (node.is_group or node.is_dataset):
            known = [*_keys(store), TENSORS]
            raise SchemaError(f"{file.name} has no table {key!r}{suggestion(key, known)}")
        if key == TENSORS and _is_checkpoint(store):
            return tensors_table(load_tensors(file, options))
        table = _table_at(store, node)
        if options.key is None:
            _note_the_rest(store, table)
    options.limits.check("columns", len(table.names), table.where)
    return table


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    store, mmap = LinkedFiles(file, options), bool(options.settings.get("mmap"))
    arrays: dict[str, Stored] = {}
    frame: dict[str, Any] | None = None
    with store.opened():
        root = store.root()
        for group, children in store.walk(root):
            if is_pandas(store, group) or _frame_metadata(store, group) is not None:
                frame = {}
            datasets = datasets_among(store, children)
            unpacks = options.settings.get("unpack") and is_netcdf(store, datasets)
            for dataset in (x for x in datasets if x.shape is not None):
                stored = Variable(dataset).stored() if unpacks else dataset.stored(mmap)
                arrays[dataset.node.path] = stored
        frame = {} if _is_labelled(store, options) else frame
        return StoredTensors(file, own_tensors(store, arrays), read_attrs(store, root), frame)


def _is_labelled(store: LinkedFiles, options: ReadOptions) -> bool:
    """Whether netCDF's full reading is asked for, or is how the frame in the file was written."""
    if options.settings.keys() & {"variables", "rows"}:
        return True
    return not store.is_raw and store.find(store.root(), OWN_GROUP) is not None


def _table_at(store: LinkedFiles, node: Hdf5Object) -> PartsTable:
    if node.is_group and (frame := _frame_metadata(store, node)) is not None:
        return own_table(store, node, frame)
    if table := anndata_table(store, node):
        return table
    if node.is_dataset:
        return dataset_table(store, node)
    if is_pandas(store, node):
        return pandas_table(store, node)
    children = store.children(node)
    datasets = datasets_among(store, children)
    if not any(dataset.has_rows for dataset in datasets) and (inner := _keys(store, node)):
        raise _choice(store, inner, f"{node.path or '/'!r} has no columns, but holds tables")
    if len(datasets) == 1 and datasets[0].dtype.names:
        return dataset_table(store, datasets[0].node)
    return group_table(store, node)


def _note_the_rest(store: LinkedFiles, table: PartsTable) -> None:
    """A file of one table may also have scalars in other groups."""
    key = table.remarks["key"].strip("/")
    plain = (datasets_among(store, children) for _, children in _groups(store) if children)
    rest = [
        dataset
        for datasets in plain
        for dataset in datasets
        if key not in (dataset.node.path, dataset.node.path.rpartition("/")[0])
    ]
    for dataset in rest:
        table.note(LEFT_OUT, dataset.node.path)
    if rest and is_netcdf(store, rest):
        message = f"{table.where}: {table.remarks[LEFT_OUT]} left out; read a variable with key="
        warnings.warn(message, TabularWarning, stacklevel=2)


def _only_key(store: LinkedFiles) -> str:
    found = _keys(store)
    if len(found) > 1:
        raise _choice(store, found, f"it has {len(found)} tables")
    if not found and not store.children(store.root()):
        raise FormatError(store.file.name, "it is an HDF5 file with nothing in it")
    return found[0] if found else TENSORS


def _choice(store: LinkedFiles, found: list[str], reason: str) -> SchemaError:
    listed = ", ".join(map(repr, found[:100])) + ", ..." * (len(found) > 100)
    return SchemaError(
        f"{store.file.name}: {reason}; choose one with key=: {listed}\n"
        f"key={TENSORS!r} lists every dataset."
    )


def _keys(store: LinkedFiles, top: Hdf5Object | None = None) -> list[str]:
    if top is None and _is_checkpoint(store):
        return [TENSORS]
    found: list[str] = []
    for group, children in _groups(store, top):
        if children is None:
            found.append(group.path or "/")
        else:
            found += table_keys(group, datasets_among(store, children))
    return found


def _groups(
    store: LinkedFiles, top: Hdf5Object | None = None
) -> Iterator[tuple[Hdf5Object, list[Hdf5Object] | None]]:
    """Each group with its children, or with None if those are the parts of one marked table."""
    whole: set[str] = set()
    for group, children in store.walk(
        top or store.root(), lambda parent, child: _is_own_table(store, parent, child, whole)
    ):
        is_ours = _frame_metadata(store, group) is not None
        if is_ours or is_pandas(store, group) or is_anndata_table(store, group):
            whole.add(group.path)
        yield group, None if group.path in whole else children


def _is_own_table(
    store: LinkedFiles, parent: Hdf5Object, child: Hdf5Object, whole: set[str]
) -> bool:
    if parent.path in whole:
        is_marked = is_pandas(store, child) or _frame_metadata(store, child) is not None
        return is_marked and child.name != "meta"
    # PyTables' indexes and MATLAB's heap of cells are no tables of the user's.
    is_internal = child.name.startswith("_i_") or child.path in ("#refs#", "#subsystem#")
    return not is_internal or _frame_metadata(store, child) is not None


def _frame_metadata(store: LinkedFiles, group: Hdf5Object) -> dict[str, Any] | None:
    return own_metadata(store, group).get("frame")


def _is_checkpoint(store: LinkedFiles) -> bool:
    return TENSORS in own_metadata(store, store.root())
