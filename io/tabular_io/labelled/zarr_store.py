"""Zarr stores of version 2 and 3, through the zarr library, which takes a lot on trust.

Its metadata is checked first, and each chunk as it is fetched.
"""

from __future__ import annotations

import json
import re
import struct
import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path, PurePath
from posixpath import basename, dirname, join
from typing import Any

import numpy as np

from tabular.column import Schema
from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats.protocol import ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File
from tabular.formats.storage.folders import RemoteFolder
from tabular.formats.storage.stores import concurrently
from tabular.formats.storage.zarr_folder import DOCUMENTS, ZarrFolder
from tabular_io.labelled import OWN_GROUP, library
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
from tabular_io.tensor_tables.cf_packing import FILLS, Packing, is_packable

zarr = library("zarr")

#: The attr in which version 2 has the names of an array's dimensions.
_DIMENSIONS = "_ARRAY_DIMENSIONS"
_BOOKKEEPING = ("_nczarr", "_ncproperties")


def keys(file: File, options: ReadOptions) -> list[str]:
    return _Hierarchy(file, options).keys()


def open_tables(files: Sequence[File], options: ReadOptions) -> list[Table]:
    return as_shards([_open(file, options) for file in files])


def _open(file: File, options: ReadOptions) -> Table:
    library("xarray")
    tree = _Hierarchy(file, options)
    paths = group_paths(file.name, options.key, tree.keys)
    if not (all(_is_group(tree.find(x)) for x in paths[:-1]) and tree.find(paths[-1])):
        raise no_group(file.name, options.key, tree.keys())
    store = _CheckedStore(tree.file)
    if _is_group(tree.find(paths[-1])):
        source = _group_source(tree, store, paths)
    else:
        name = basename(paths[-1]) or PurePath(file.name).stem
        variable = _variable(tree, store, paths[-1], None, is_alone=True)
        source = Source(file.name, {name: variable}, {}, set(), names_dims=False)
    source.opened = partial(_unchanged, file)
    return LabelledTable(source, options)


def _group_source(tree: _Hierarchy, store: _CheckedStore, paths: Sequence[str]) -> Source:
    file, path, written = tree.file, paths[-1], None
    if tree.is_anndata(path):
        raise FormatError(
            file.name,
            "it is AnnData, which tabular reads only from an .h5ad file",
            detail="Convert it with anndata.read_zarr(path).write_h5ad(other).",
        )
    if OWN_GROUP in tree.members(path):
        written = Written.parse(file, tree.attrs(join(path, OWN_GROUP)).get(metadata.KEY))
    # Arrays without dimensions are plain ones, unless others show that theirs have been lost.
    plain = [x for x in tree.arrays(path) if tree.find(x)["shape"] and not tree.dims(x)]
    if plain and any(tree.dims(x) or tree.had_dims(x) for x in tree.arrays(path)):
        raise FormatError(
            file.name,
            f"the array {plain[0]!r} lacks the metadata that names its dimensions",
            detail="If it never had any, read it alone with key=.",
        )
    groups = []
    for group in paths:
        arrays = [x for x in tree.arrays(group) if group == path or tree.dims(x) == [basename(x)]]
        variables = {basename(x): _variable(tree, store, x, written) for x in arrays}
        groups.append((variables, tree.attrs(group)))
    with reading(file.name, "its variables"):
        source = Source.of_groups(file.name, groups)
    source.written, source.names_dims = written, not plain
    return source


def _variable(
    tree: _Hierarchy,
    store: _CheckedStore,
    path: str,
    written: Written | None,
    is_alone: bool = False,
) -> Any:
    backend = library("xarray.backends.zarr")
    with reading(tree.file.name, f"the array {path or '/'!r}"):
        array = zarr.Array.from_dict(zarr.storage.StorePath(store, path), dict(tree.find(path)))
        dims, attrs = tree.dims(path), tree.attrs(path)
        # In version 2, xarray marks missing values with the fill value. To other programs it is
        # only a default, usually 0, which must not make a null of the equator.
        if attrs.pop(_DIMENSIONS, None) is not None and tree.version == 2:
            is_label = dims == [basename(path)] and not array.fill_value
            attrs |= (
                {} if array.fill_value is None or is_label else {"_FillValue": array.fill_value}
            )
        elif isinstance(fill := attrs.get("_FillValue"), str | list):
            attrs["_FillValue"] = backend.FillValueCoder.decode(fill, array.dtype)
        if is_alone or not dims:  # arrays of one length then share their rows
            first = [f"axis_of_{size}" for size in array.shape[:1]]
            dims = first + [f"{basename(path)}_axis_{k}" for k in range(array.ndim - 1)]
        variable = lazy_variable(dims, backend.ZarrArrayWrapper(array), attrs, array.chunks)
        store.watch(array, variable, tree.find(path), written)
    return variable


@contextmanager
def _unchanged(file: File) -> Iterator[None]:
    try:
        yield
    finally:  # a change is also the better explanation of an error
        file.check_unchanged()


def _is_group(document: Mapping[str, Any]) -> bool:
    return bool(document) and "shape" not in document


class _Hierarchy:
    """The groups and arrays of a store, by their own metadata. A consolidated copy may be stale."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        if not isinstance(file, ZarrFolder):
            raise FormatError(
                file.name, "it is not a Zarr store: no folder with zarr.json or .zgroup"
            )
        self.file, self._limits = file, options.limits
        self._members: dict[str, dict[str, dict[str, Any]]] = {}
        self._documents: Sequence[str] = DOCUMENTS
        self._attrs: dict[str, dict[str, Any]] = {}
        self._root = root = self._document("")
        self.version = 3 if "node_type" in root else 2
        self._documents = DOCUMENTS[:1] if self.version == 3 else DOCUMENTS[:0:-1]
        copy = root.get("consolidated_metadata") if self.version == 3 else self._json(".zmetadata")
        self._listed = listed = (copy or {}).get("metadata", {})
        self._expected = {*listed} if self.version == 3 else {*map(dirname, listed)} - {""}

    def keys(self, path: str = "") -> list[str]:
        """The groups that have more than coordinates."""
        self._limits.check("nesting", path.count("/"), self.file.name)
        if not _is_group(self._root) or self.is_anndata(path):
            return [path or "/"]
        inner = sorted(name for name, x in self.members(path).items() if _is_group(x))
        found = [key for name in inner for key in self.keys(join(path, name))]
        has_data = any(not found or self.dims(x) != [basename(x)] for x in self.arrays(path))
        return [path or "/"] * has_data + found

    def find(self, path: str) -> dict[str, Any]:
        """The metadata of the root or of a group's member; empty if there is none."""
        return self.members(dirname(path)).get(basename(path), {}) if path else self._root

    def arrays(self, path: str) -> list[str]:
        return sorted(join(path, k) for k, x in self.members(path).items() if not _is_group(x))

    def attrs(self, path: str) -> dict[str, Any]:
        """Without the bookkeeping of netCDF's own Zarr writer."""
        if path not in self._attrs:
            own = self.find(path).get("attributes")
            found = own if self.version == 3 else self._json(join(path, ".zattrs"))
            with reading(self.file.name, f"the attrs of {path or '/'!r}"):
                self._attrs[path] = dict(found or {})
        return {
            k: x for k, x in self._attrs[path].items() if not k.lower().startswith(_BOOKKEEPING)
        }

    def dims(self, path: str) -> list[str] | None:
        names = self.find(path).get("dimension_names") or self.attrs(path).get(_DIMENSIONS)
        return names if isinstance(names, list) and all(names) else None

    def had_dims(self, path: str) -> bool:
        return bool(self._listed.get(join(path, ".zattrs"), {}).get(_DIMENSIONS))

    def is_anndata(self, path: str) -> bool:
        return {"encoding-type", "encoding-version"} <= self.attrs(path).keys()

    def members(self, path: str) -> dict[str, dict[str, Any]]:
        if path not in self._members:
            names = [name for name in self.file.subfolders(path) if not name.startswith(".")]
            inner = [join(path, name) for name in names]
            for lost in sorted({x for x in self._expected if dirname(x) == path} - {*inner}):
                raise FormatError(self.file.name, f"its metadata lists {lost!r}, which is missing")
            each: Any = concurrently if self.file.url else map
            self._members[path] = dict(zip(names, each(self._document, inner), strict=True))
            list(each(self.attrs, inner))  # in version 2, a request for each
        return self._members[path]

    def _document(self, path: str) -> dict[str, Any]:
        for name in self._documents:
            if (document := self._json(key := join(path, name))) is not None:
                if re.search("pickle", _codecs(document), re.IGNORECASE):
                    raise FormatError(
                        self.file.name, f"{key} asks for pickle, which would run code"
                    )
                return document
        lacking = " or ".join(join(path, name) for name in self._documents)
        raise FormatError(
            self.file.name, f"metadata is missing, so it is damaged or half written: no {lacking}"
        )

    def _json(self, key: str) -> dict[str, Any] | None:
        with self.file.folder.reading(self.file.name):
            text = self.file.folder.read(key)
        with reading(self.file.name, f"the metadata in {key}"):
            return None if text is None else dict(json.loads(text))


def _codecs(document: Mapping[str, Any]) -> str:
    return json.dumps([document.get(field) for field in ("codecs", "filters", "compressor")])


class _CheckedStore(zarr.storage.WrapperStore):  # type: ignore[name-defined,misc]
    """A chunk that is absent stands for the fill value, so only some losses can be told."""

    def __init__(self, file: ZarrFolder) -> None:
        if isinstance(folder := file.folder, RemoteFolder):
            from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

            system = AsyncFileSystemWrapper(folder.store.system, asynchronous=True)
            inner = zarr.storage.FsspecStore(system, read_only=True, path=folder.prefix.rstrip("/"))
        else:
            inner = zarr.storage.LocalStore(Path(file.path), read_only=True)
        super().__init__(inner)
        self._file = file
        self._complete: set[str] = set()
        self._needed: set[str] = set()
        self._in_blosc: set[str] = set()
        #: The arrays whose fill value looks like data, with that value.
        self._plausible: dict[str, str] = {}
        self._arrays: set[str] = set()

    def watch(self, array: Any, variable: Any, document: Any, written: Written | None) -> None:
        path, shape = array.path, array.shards or array.chunks
        self._arrays.add(path)
        last = (document.get("codecs") or [document.get("compressor") or {}])[-1]
        self._in_blosc |= {path} if "blosc" in (last.get("name"), last.get("id")) else set()
        if (
            written
            and basename(path) in written.schema
            and variable.sizes.items() <= written.sizes.items()
        ):
            self._complete.add(path)
        elif variable.dims == (basename(path),):  # no two of a dimension's labels are equal
            chunks = range(-(-(array.shape[0] - 1) // shape[0]) * (shape[0] > 1))
            self._needed |= {join(path, array.metadata.encode_chunk_key((k,))) for k in chunks}
        elif min(prod(shape), array.size) > 1 and (value := _plausible_fill(array, variable.attrs)):
            self._plausible[path] = value

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        name, path = self._file.name, dirname(key)
        with self._file.folder.reading(name):
            found = await super().get(key, prototype, byte_range)
        while path and path not in self._arrays:
            path = dirname(path)
        if path not in self._arrays or basename(key).startswith((".", "zarr.json")):
            return found
        if found is None and (path in self._complete or key in self._needed):
            raise FormatError(name, f"the chunk {key} is missing")
        if found is None and (value := self._plausible.pop(path, None)) is not None:
            message = (
                f"{name}: the chunk {key} is absent, and is read as {value} throughout; "
                "Zarr leaves out such a chunk, but so does a write that did not finish"
            )
            warnings.warn(message, TabularWarning, stacklevel=1)
        least = 1  # the library would take an empty shard for an absent one
        if found is not None and byte_range is None and path in self._in_blosc:
            least = max(int.from_bytes(found[12:16].to_bytes(), "little"), 16)  # or Blosc overreads
        if found is not None and len(found) < least:
            raise FormatError(name, f"the chunk {key} is cut short or damaged")
        return found


def _plausible_fill(array: Any, attrs: Mapping[str, Any]) -> str | None:
    """What an absent chunk reads as, unless that is a missing value."""
    fill = np.zeros(1, array.dtype)
    if array.fill_value is not None:
        fill[0] = array.fill_value
    if is_packable(fill.dtype):
        fill = Packing(fill.dtype, attrs, default_fill=False, ranges=True).array(fill)
    elif fill.dtype.kind in "OSUT" and any(attrs.get(name) == fill[0] for name in FILLS):
        return None
    return repr(fill.tolist()[0]) if fill[0] == fill[0] else None


def writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.labelled.writer import GridWriter

    codec = options.settings.get("compression", "zstd")
    if codec not in (known := ("none", "gzip", "zstd")):
        raise SchemaError(f"no compression {codec!r}{suggestion(str(codec), known)}")
    if (version := options.settings.get("zarr_format", 3)) not in (2, 3):
        raise SchemaError(f"zarr_format is 2 or 3, not {version!r}")
    return GridWriter(path, schema, options, partial(_creating, path, codec, version), "Zarr")


@contextmanager
def _creating(path: Path, codec: str, version: int) -> Iterator[_NewStore]:
    store = zarr.storage.LocalStore(path)
    yield _NewStore(zarr.create_group(store, zarr_format=version), codec, version)
    with warnings.catch_warnings():  # version 3 has not yet adopted what xarray looks for first
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)


class _NewStore:
    def __init__(self, group: Any, codec: str, version: int) -> None:
        self._group, self._version = group, version
        named = {"id": codec} if version == 2 else {"name": codec, "configuration": {}}
        self._compressor = None if codec == "none" else named

    def create(self, name: str, layout: Any) -> Any:
        attrs, fill = _as_json(layout.attrs), layout.fill
        if self._version == 2:
            attrs[_DIMENSIONS] = layout.dims
        elif fill is not None:  # as xarray spells it
            is_float = layout.dtype.kind == "f"
            attrs["_FillValue"] = (
                b64encode(struct.pack("<d", fill)).decode() if is_float else int(fill)
            )
        return self._group.create_array(
            name,
            shape=layout.shape,
            chunks=layout.chunks,
            dtype=str if layout.dtype.kind == "O" else layout.dtype,
            fill_value=fill,
            compressors=self._compressor,
            attributes=attrs,
            dimension_names=layout.dims if self._version == 3 else None,
            config={"write_empty_chunks": True},  # so that a missing one is known to be lost
        )

    def finish(self, attrs: Mapping[str, Any], written: str) -> None:
        self._group.update_attributes(_as_json(attrs))
        self._group.create_group(OWN_GROUP, attributes={metadata.KEY: written})


def _as_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in attrs.items()}
