"""A Delta Lake table's latest snapshot, through `deltalake`: its schema and its live files."""

from __future__ import annotations

import json
import os
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import FixedColumn, ListColumn, Schema, StructColumn
from tabular.column.arrow import from_arrow, table_of, type_from_arrow
from tabular.column.arrow_extensions import child_fields
from tabular.errors import FormatError, TabularError, TabularWarning
from tabular.formats.scan.lakehouse import DELTA_LOG, DeltaFile, Root
from tabular.formats.storage.file import AccessError
from tabular.formats.storage.folders import RemoteFolder
from tabular.formats.storage.listing import ListedFile
from tabular.formats.storage.spool import Spool
from tabular.formats.storage.stores import Store, concurrently
from tabular.jit import Array

_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_COLOURS_AND_BACKTRACE = re.compile(r"\x1b\[\d+m|\s0: .*", re.DOTALL)
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


class DeltaLog:
    def __init__(self, root: Root) -> None:
        self._root = root
        try:
            from deltalake import DeltaTable
        except ImportError:
            raise FormatError(
                root.name,
                "it is a Delta Lake table, and reading its log needs deltalake",
                detail="In a clone of tabular, run: pip install '.[delta]'",
            ) from None
        with self._local_folder() as folder:
            # deltalake would take it for a commit that changes nothing.
            for commit in Path(folder, DELTA_LOG).glob("[0-9]*.json"):
                if not commit.stat().st_size:
                    raise FormatError(
                        root.name, f"its commit {commit.name} is empty, so half written"
                    )
            try:
                self._load(DeltaTable(folder), folder)
            except (TabularError, KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # a panic in Rust is no `Exception`
                cause = " ".join(_COLOURS_AND_BACKTRACE.sub("", str(error)).split())
                raise FormatError(root.name, f"cannot read its Delta log: {cause}") from None

    @contextmanager
    def _local_folder(self) -> Iterator[str]:
        """A store's log is copied, so that only fsspec needs its address and credentials."""
        if (store := self._root.store) is None:
            yield self._root.path
            return
        with TemporaryDirectory() as folder:
            log = self._root.path + DELTA_LOG
            with store.errors("read"):
                store.system.invalidate_cache()
                paths = [path[len(self._root.path) :] for path in store.system.find(log)]
                start = "0"
                if f"{DELTA_LOG}/_last_checkpoint" in paths:
                    hint = json.loads(store.system.cat_file(f"{log}/_last_checkpoint"))
                    start = f"{hint['version']:020}"
            # Names start with their version, or else with an underscore, which sorts last.
            self._fetch(store, [x for x in paths if x[len(DELTA_LOG) + 1 :] >= start], folder)
            yield folder

    def _fetch(self, store: Store, paths: Sequence[str], folder: str) -> None:
        def fetch(path: str) -> None:
            (target := Path(folder, self._confined(path))).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(store.system.cat_file(self._root.path + path))

        with store.errors("read"):
            concurrently(fetch, paths)

    def _confined(self, path: str) -> str:
        if re.match(r"\w+:/|/", path) or ".." in re.split(r"[/\\]", path):
            reason = f"its Delta log names {path!r}, outside its folder, as a shallow clone's does"
            raise FormatError(self._root.name, reason)
        return path

    def _load(self, table: Any, folder: str) -> None:
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        lacking = sorted({*(table.protocol().reader_features or ())} - _KNOWN_FEATURES)
        lacking += ["column mapping by id"] * (mapping == "id")
        lacking += ["the variant type"] * bool(
            re.search(r'[tT]ype":"variant"', table.schema().to_json())
        )
        if lacking:
            reason = f"this Delta table uses {' and '.join(lacking)}, which tabular cannot read"
            advice = "Read it with deltalake, and pass the rows to tb.from_arrow."
            raise FormatError(self._root.name, reason, detail=advice)
        self._declared = declared = pa.schema(table.schema().to_arrow())
        schema = Schema({field.name: type_from_arrow(field.type) for field in declared})
        fields = list(map(_physical, declared)) if mapping == "name" else declared
        physical = [(field.name, type_from_arrow(field.type)) for field in fields]
        actions = table_of(table.get_add_actions())
        paths = [self._confined(unquote(path)) for path in actions["path"].to_pylist()]
        partitions = {}
        if paths and table.metadata().partition_columns:
            values = from_arrow(actions["partition"])
            assert isinstance(values, StructColumn)
            partitions = {name: values.fields[name] for name in table.metadata().partition_columns}
        deleted = self._deleted_rows(table, actions, paths, folder)
        self._shared = DeltaFile(table.version(), schema, physical, partitions, 0, None)
        # Rows come in the order in which their files were written.
        order = sorted(
            zip(actions["modification_time"].to_pylist(), paths, range(len(paths)), strict=True)
        )
        self._files = {
            path: self._shared._replace(number=k, deleted=deleted.get(path)) for _, path, k in order
        }

    def _deleted_rows(
        self, table: Any, actions: pa.Table, paths: Sequence[str], folder: str
    ) -> dict[str, Array]:
        has_vectors = "deletion_vector" in actions.column_names
        vectors = actions["deletion_vector"].to_pylist() if has_vectors else []
        counts = {path: x["cardinality"] for path, x in zip(paths, vectors, strict=False) if x}
        if not counts:
            return {}
        if any(x and x["storageType"] == "p" for x in vectors):
            reason = "its Delta log names a deletion vector outside its folder"
            raise FormatError(self._root.name, reason)
        for vector in filter(None, vectors):
            if vector["storageType"] == "u":  # a folder, then 20 characters of a UUID
                self._confined(vector["pathOrInlineDv"][:-20])
        if store := self._root.store:
            with store.errors("read"):
                found = [
                    path[len(self._root.path) :] for path in store.system.find(self._root.path)
                ]
            self._fetch(store, [x for x in found if "deletion_vector_" in x], folder)
        deleted, by_name = {}, dict[str, list[str]]()
        for path in counts:
            by_name.setdefault(posixpath.basename(path), []).append(path)
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
            masks = from_arrow(batch["selection_vector"])
            assert isinstance(masks, ListColumn) and isinstance(masks.items, FixedColumn)
            offsets, is_kept = masks.offsets.numpy(), masks.items.values.numpy()
            for k, address in enumerate(map(unquote, batch["filepath"].to_pylist())):
                own = (x for x in by_name[posixpath.basename(address)] if address.endswith(f"/{x}"))
                deleted[max(own, key=len)] = np.flatnonzero(~is_kept[offsets[k] : offsets[k + 1]])
        if {path: len(rows) for path, rows in deleted.items()} != counts:
            raise FormatError(self._root.name, "its deletion vectors do not match its Delta log")
        return deleted

    def all_files(self, name: str, listed: Sequence[ListedFile]) -> list[ListedFile]:
        """The whole table, which the user calls `name`. Its folder was seen to have these files."""
        root, folder = self._root, self._root.folder()
        if not self._files:
            pq.ParquetWriter(empty := pa.BufferOutputStream(), self._declared).close()
            spool = Spool(name, iter([empty.getvalue().to_pybytes()]))
            return [ListedFile(name, folder, "", spool.file())]
        known = {self.path_of(entry): entry for entry in listed} if root.store else {}
        found = []
        for path, logged in self._files.items():
            if (entry := known.get(path)) is None:
                shown = f"{root.name}/{path}" if root.store else os.path.join(name, path)
                with folder.reading(shown):
                    if (file := folder.file(path, shown)) is None:
                        raise self._missing(path)
                entry = ListedFile(shown, folder, path, file, "*")
            found.append(self._marked(entry._replace(folders=()), logged))
        return found

    def live_among(self, listed: Sequence[ListedFile]) -> list[ListedFile]:
        """Those of some files in the table's folder that are part of it."""
        known = {self.path_of(entry): entry for entry in listed}
        folders, folder = set(map(posixpath.dirname, known)), self._root.folder()
        found = []
        for path, logged in self._files.items():
            if entry := known.get(path):
                # Only the folders above the table's can name further columns.
                above = entry.folders[: max(len(entry.folders) - path.count("/"), 0)]
                found.append(self._marked(entry._replace(folders=above), logged))
            elif (
                not self._root.store and posixpath.dirname(path) in folders and not folder.has(path)
            ):
                raise self._missing(path)
        return found

    def path_of(self, entry: ListedFile) -> str:
        """A file's path in the table."""
        if isinstance(entry.folder, RemoteFolder):
            return (entry.folder.prefix + entry.key)[len(self._root.path) :]
        path = os.path.join(os.path.realpath(entry.folder.address("")), entry.key)
        return path[len(self._root.path) :].replace(os.sep, "/")

    def is_whole(self, entry: ListedFile) -> bool:
        """Whether all the rows of a file are in the table."""
        logged = self._files.get(self.path_of(entry))
        return logged is not None and logged.deleted is None

    def _marked(self, entry: ListedFile, logged: DeltaFile) -> ListedFile:
        if entry.file is None:
            reason = "a Delta table is read only from a disk, S3, GCS or Azure; copy it to one"
            raise FormatError(self._root.name, reason)
        entry.file.context = logged
        return entry

    def _missing(self, path: str) -> AccessError:
        return AccessError(self._root.name, f"its Delta log lists {path!r}, which is missing")


def _physical(field: pa.Field) -> pa.Field:
    """The field with the names that it and its parts have in the files."""
    stored, children = field.type, list(map(_physical, child_fields(field.type)))
    if pa.types.is_struct(stored):
        stored = pa.struct(children)
    elif children:
        stored = pa.map_(*children[0].type) if pa.types.is_map(stored) else pa.list_(children[0])
    name = (field.metadata or {}).get(_PHYSICAL_NAME)
    return field.with_type(stored).with_name(name.decode() if name else field.name)


def warn_unless_live(read_log: Callable[[], DeltaLog], entry: ListedFile, root: Root) -> None:
    """A file that is named outright is read as it is stored."""
    try:
        if read_log().is_whole(entry):
            return
        verb = "has"
    except FormatError:
        verb = "may have"
    message = f"{entry.name} {verb} rows that are not in the Delta table {root.name}"
    warnings.warn(f"{message}; read that folder for the live rows", TabularWarning, stacklevel=2)
