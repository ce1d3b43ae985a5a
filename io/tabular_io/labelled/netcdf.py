"""netCDF files, through the netCDF4 library."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tabular.column import Schema
from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.protocol import ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File
from tabular_io.labelled import OWN_GROUP, library
from tabular_io.labelled.classic import check_whole
from tabular_io.labelled.source import (
    Source,
    Written,
    group_paths,
    lazy_variable,
    no_group,
    reading,
)
from tabular_io.labelled.table import LabelledTable, as_shards
from tabular_io.tensor_tables import metadata

# The library is not thread-safe.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def keys(file: File, options: ReadOptions) -> list[str]:
    return _with_data(_inspect(file, options)[0])


def _with_data(groups: Mapping[str, bool]) -> list[str]:
    return [path or "/" for path, has_data in groups.items() if has_data]


def open_tables(files: Sequence[File], options: ReadOptions) -> list[Table]:
    return as_shards([_open(file, options) for file in files])


def _open(file: File, options: ReadOptions) -> Table:
    xarray, _ = library("xarray"), library("netCDF4")
    groups, written = _inspect(file, options)
    found = _with_data(groups)
    paths = group_paths(file.name, options.key, lambda: found)
    if paths[-1] not in groups:
        raise no_group(file.name, options.key, found)
    handles = _Handles(file)
    with handles.opened():
        with reading(file.name, "it as netCDF"):
            for path in paths:
                store = xarray.backends.NetCDF4DataStore.open(str(file.path), group=path or None)
                handles.stores.append(store)
            source = Source.of_groups(file.name, [*map(_load, handles.stores)])
        source.opened, source.default_fill = handles.opened, True
        source.written = None if paths[-1] else written
        return LabelledTable(source, options)


def _load(store: Any) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """A group's variables and attrs. xarray's own `load` mistypes variable-length vectors."""
    netcdf, backend = library("netCDF4"), library("xarray.backends.netCDF4_")
    variables = {}
    for name, stored in store.ds.variables.items():
        array, kind = backend.NetCDF4ArrayWrapper(name, store), stored.datatype
        attrs = {key: stored.getncattr(key) for key in stored.ncattrs()}
        if isinstance(kind, netcdf.VLType) and kind.dtype is not str:
            array.dtype = np.dtype(object, metadata={"vlen": kind.dtype})
        elif isinstance(kind, netcdf.EnumType):
            names = kind.enum_dict
            attrs |= {"flag_values": [*names.values()], "flag_meanings": " ".join(names)}
        elif array.dtype.kind == "S" and "_FillValue" in attrs:
            attrs["_FillValue"] = np.bytes_(attrs["_FillValue"])
        chunks = chunking if isinstance(chunking := stored.chunking(), list) else None
        variables[name] = lazy_variable(stored.dimensions, array, attrs, chunks)
    return variables, store.get_attrs()


class _Handles:
    """A file is open only during a read, so that nothing stays locked. xarray reopens it."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.stores: list[Any] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        with _lock:
            try:
                yield
            finally:
                for store in self.stores:
                    store.close()
                self._file.check_unchanged()  # which is also the better explanation of an error


def _inspect(file: File, options: ReadOptions) -> tuple[dict[str, bool], Written | None]:
    """Check what the library does not. Gives each group, and whether it has more than labels."""
    if (head := file.read_head()).startswith(b"CDF") and len(head) > 3:
        check_whole(file)
        return {"": True}, None
    if not head.startswith(b"\x89HDF"):
        raise FormatError(file.name, f"it is not a netCDF file; it starts {head[:12]!r}")
    from tabular_io.hdf5.datasets import check_storage
    from tabular_io.hdf5.linked_files import LinkedFiles

    store, groups, written = LinkedFiles(file, options), {}, None
    with store.opened():
        for group, children in store.walk(store.root()):
            nodes = [node for node in children if node.is_dataset]
            for node in nodes:
                check_storage(store, node)
            groups[group.path] = not all(store.get(node).is_scale for node in nodes)
            if group.path == OWN_GROUP:
                written = Written.parse(file, store.attrs(group).get(metadata.KEY))
    return groups, written


def writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.labelled.writer import GridWriter

    library("netCDF4")
    codec = options.settings.get("compression", "none")
    if codec not in (known := ("none", "gzip", "zstd")):
        raise SchemaError(f"no compression {codec!r}{suggestion(str(codec), known)}")
    return GridWriter(path, schema, options, partial(_creating, path, codec), "netCDF")


@contextmanager
def _creating(path: Path, codec: str) -> Iterator[_NewFile]:
    try:
        with _lock, library("netCDF4").Dataset(str(path), "w") as file:
            yield _NewFile(file, {"none": None, "gzip": "zlib"}.get(codec, codec))
    except (RuntimeError, AttributeError) as error:
        raise FormatError(path, f"cannot write it: {error}") from error


class _NewFile:
    def __init__(self, file: Any, codec: str | None) -> None:
        self._file, self._codec = file, codec

    def create(self, name: str, layout: Any) -> Any:
        for dim, size in zip(layout.dims, layout.shape, strict=True):
            if dim not in self._file.dimensions:
                self._file.createDimension(dim, size)
        is_text = layout.dtype.kind == "O"
        codec = self._codec if layout.dims and not is_text else None
        variable = self._file.createVariable(
            name,
            str if is_text else layout.dtype,
            layout.dims,
            compression=codec,
            chunksizes=layout.chunks if codec else None,
            fill_value=False if layout.fill is None and not is_text else layout.fill,
        )
        variable.set_auto_maskandscale(False)
        variable.setncatts(layout.attrs)
        return variable

    def finish(self, attrs: Mapping[str, Any], written: str) -> None:
        self._file.setncatts(attrs)
        self._file.createGroup(OWN_GROUP).setncattr(metadata.KEY, written)
