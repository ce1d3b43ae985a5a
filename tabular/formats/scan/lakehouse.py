"""Table formats over Parquet, whose folders also hold deleted rows.

A Delta Lake table is its live files. Iceberg and Hudi are refused.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabular.column import Column, Schema, types
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.errors import FormatError
from tabular.formats.storage.folders import Folder, LocalFolder, RemoteFolder
from tabular.formats.storage.listing import ListedFile
from tabular.formats.storage.stores import Store, is_url, shown_url
from tabular.jit import Array

if TYPE_CHECKING:
    from tabular.formats.scan.delta_log import DeltaLog
    from tabular.formats.storage.file import File

DELTA_LOG = "_delta_log"
#: Each format's own subfolder, and the name of a file in it.
_MARKS = (
    ("Delta", DELTA_LOG, r"\d+\.(json|checkpoint\..*)"),
    ("Iceberg", "metadata", r"(v\d+|\d+-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?"),
    ("Hudi", ".hoodie", r"hoodie\.properties"),
)
_REFUSED = {
    "Iceberg": "PyIceberg, as in tb.from_arrow(table.scan().to_arrow())",
    "Hudi": "the hudi package or Spark, and pass the rows to tb.from_arrow",
}
# Each format puts one in the names of its data files.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class DeltaFile(NamedTuple):
    """What a Delta table's log says of one of its files. It is that file's `context`."""

    version: int
    schema: Schema
    #: Each column's name and type as they are in the files.
    physical: Sequence[tuple[str, DataType]]
    #: The partition columns, in which this file's values are at `number`.
    partitions: Mapping[str, Column]
    number: int
    #: The rows in its deletion vector, in order.
    deleted: Array | None


class Root(NamedTuple):
    """The folder of a table. `path` ends in a separator, and is a real path or a store's."""

    path: str
    format: str
    store: Store | None

    @property
    def name(self) -> str:
        return (shown_url(self.store.url_of(self.path)) if self.store else self.path)[:-1]

    def folder(self) -> Folder:
        return RemoteFolder(self.store, self.path) if self.store else LocalFolder(Path(self.path))


class Lakehouse:
    """Finds the tables in which the files of one read lie, and reads each log once."""

    def __init__(self) -> None:
        self._roots: dict[str, Root | None] = {}
        self._logs: dict[str, DeltaLog] = {}

    def live_files(self, name: str, entries: list[ListedFile]) -> list[ListedFile]:
        """The files that a source matched, less those that a table's log has removed."""
        if DELTA_LOG in name or "_change_data" in name:  # the user wants the log's own files
            return entries
        if root := self._named_root(name, entries):
            return self._log(root).all_files(name, entries)
        folders = {_place(entry): entry.folder for entry in entries if _may_be_data(entry)}
        roots = {key: self._root_above(folder) for key, folder in folders.items()}
        by_root: dict[Root, list[ListedFile]] = {}
        plain: list[ListedFile] = []
        for entry in entries if any(roots.values()) else ():
            if root := roots.get(_place(entry)):
                by_root.setdefault(root, []).append(entry)
            elif not _is_bookkeeping(entry):
                plain.append(entry)
        if not by_root:
            return entries
        if entries[0].pattern is None:
            [root] = by_root
            if root.format == "Delta":
                from tabular.formats.scan.delta_log import warn_unless_live

                warn_unless_live(lambda: self._log(root), entries[0], root)
            return entries
        live = [x for root, own in by_root.items() for x in self._log(root).live_among(own)]
        if not (plain or live):
            reason = f"none of these files is live in the Delta table {next(iter(by_root)).name}"
            raise FormatError(
                shown_url(name), reason, detail="Name a file to read it all the same."
            )
        return plain + live

    def _log(self, root: Root) -> DeltaLog:
        if root.format in _REFUSED:
            raise FormatError(
                root.name,
                f"it is an Apache {root.format} table, whose files also hold deleted rows",
                detail=f"Read it with {_REFUSED[root.format]}.",
            )
        if root.name not in self._logs:
            from tabular.formats.scan.delta_log import DeltaLog

            self._logs[root.name] = DeltaLog(root)
        return self._logs[root.name]

    def _named_root(self, name: str, entries: Sequence[ListedFile]) -> Root | None:
        """The table whose very folder the source is."""
        if not (entries[0].in_folder if entries else os.path.isdir(name.removeprefix("file://"))):
            return None
        if entries and isinstance(folder := entries[0].folder, RemoteFolder):
            return _root_at(folder.store, folder.store.path.rstrip("/"))
        path = Store(name).path if is_url(name) else os.path.expanduser(name)
        if not (root := _root_at(None, path)) and os.path.isdir(f"{path}/{DELTA_LOG}"):
            reason = "its Delta log has no commit, so the table is damaged or half written"
            raise FormatError(name, reason, detail="Name its files to read them all the same.")
        return root

    def _root_above(self, folder: Folder) -> Root | None:
        if isinstance(folder, RemoteFolder):
            return self._root_from(folder.store, folder.prefix.rstrip("/"))
        return self._root_from(None, os.path.normpath(folder.address("")))

    def _root_from(self, store: Store | None, path: str) -> Root | None:
        if (place := store.url_of(path) if store else path) not in self._roots:
            if not store and os.path.islink(path):
                path = os.path.realpath(path)
            parent, step = (posixpath if store else os.path).split(path)
            # A partition's folder is seldom a table's, and in a store each look is a request.
            is_likely = "=" not in step or (not store and os.path.isdir(f"{path}/{DELTA_LOG}"))
            found = _root_at(store, path) if is_likely else None
            if not found and step and (parent.strip("/") or not store):
                found = self._root_from(store, parent)
            self._roots[place] = found
        return self._roots[place]


def _place(entry: ListedFile) -> str:
    return entry.name.removesuffix(entry.key)


def _is_bookkeeping(entry: ListedFile) -> bool:
    return DELTA_LOG in entry.folders or entry.key.startswith("deletion_vector_")


def _may_be_data(entry: ListedFile) -> bool:
    is_worth_a_request = isinstance(entry.folder, LocalFolder) or _UUID.search(entry.key)
    return entry.key.endswith(".parquet") and bool(is_worth_a_request)


def _root_at(store: Store | None, path: str) -> Root | None:
    for format, inner, mark in _MARKS:
        try:
            folder = f"{path}/{inner}"
            names = store.system.ls(folder, detail=False) if store else os.listdir(folder)
        except Exception:  # what cannot be listed cannot be told from what is not there
            continue
        if any(re.fullmatch(mark, name.rpartition("/")[2]) for name in names):
            whole = f"{path}/" if store else os.path.join(os.path.realpath(path), "")
            return Root(whole, format, store)
    return None


def logged_partitions(files: Sequence[File | None]) -> dict[str, Column]:
    """If the files are of one Delta table, its partition columns that a zone map can hold."""
    first = files[0] and files[0].context
    if not isinstance(first, DeltaFile):
        return {}
    logged = [file and file.context for file in files]
    if not all(isinstance(x, DeltaFile) and x.partitions is first.partitions for x in logged):
        return {}
    rows = np.array([x.number for x in logged if x], np.int64)
    return {name: take(x, rows) for name, x in first.partitions.items() if has_zones(x.type)}


def has_zones(kind: DataType) -> bool:
    return not (isinstance(kind, types.Decimal) or kind is types.binary)
