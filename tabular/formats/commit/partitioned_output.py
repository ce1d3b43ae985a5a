"""Staged output for a partitioned write: a tree of `key=value` folders, published as one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tabular import dtypes
from tabular.column import Schema, types
from tabular.errors import FormatError, SchemaError
from tabular.formats import registry
from tabular.formats.commit.folder_target import FolderTarget
from tabular.formats.commit.output import Output, compress_in_place, finishing
from tabular.formats.commit.targets import Destination, Files, Target, writing_errors
from tabular.formats.limits import Limits
from tabular.formats.scan.hive_partitions import Labels, folder_name, partition_columns
from tabular.formats.storage import compression
from tabular.formats.storage.file import File
from tabular.formats.storage.folders import RemoteFolder
from tabular.formats.storage.temporary import TemporaryFolder

_OURS = re.compile(r"[^/=]+=|data_0\.|_SUCCESS$")
_UNFINISHED = "UNFINISHED-WRITE"
_LONGEST_NAME = 255
#: The types that other programs also find from a folder's name.
_PLAIN_KEYS = (dtypes.int64, types.string, types.date)
_NOT_KEYS = (types.List, types.Map, types.Struct, types.TensorType)


class PartitionedOutput(Output):
    """A checked request to write a folder with a file for each distinct value of the `keys`."""

    def __init__(
        self,
        target: Target,
        format: str | None,
        key: str | None,
        lossy: bool,
        settings: Mapping[str, Any],
    ) -> None:
        given = dict(settings)
        keys, overwrite = given.pop("partition_by"), given.pop("overwrite", False)
        self.keys = [*keys] if isinstance(keys, list | tuple) else [keys]
        self.limits = given.pop("limits", None) or Limits()
        self._keeps_keys = given.pop("write_partition_columns", True)
        if given.pop("shards", None) is not None:
            raise SchemaError("partition_by and shards cannot be used together")
        if not isinstance(target, str | os.PathLike) or target == "-":
            raise SchemaError("partitions are several files, so they need a folder's path or URL")
        if format is None and not registry.format_by_suffix(os.fsdecode(target)):
            format = "parquet"
        super().__init__(target, format, key, lossy, given)
        if self.format.writer is None or not isinstance(self.destination, Files):
            raise SchemaError(f"{self.name} cannot be written as partitions of {self.format.name}")
        self.destination = _PartitionTarget(self.destination, overwrite is True)
        suffixes = (x for x, codec in compression.SUFFIXES.items() if codec == self.compression)
        self._file_name = f"data_0{self.format.suffixes[0]}{next(suffixes, '')}"
        self._made: set[str] = set()

    def check(self, schema: Schema, sources: Sequence[File]) -> None:
        if not self.keys or not all(isinstance(name, str) and name for name in self.keys):
            raise SchemaError("partition_by takes the names of one or more columns")
        if len(set(self.keys)) < len(self.keys):
            raise SchemaError(f"partition_by names a column twice: {self.keys}")
        for name in self.keys:
            if isinstance(kind := schema.type_of(name), _NOT_KEYS) or kind is types.binary:
                raise SchemaError(f"cannot partition by {name!r}: {kind} makes no folder's name")
        self.protect(sources, [])

    def stored_schema(self, schema: Schema, partitions: Sequence[Labels]) -> Schema:
        """The files' columns. If asked, a key is left out where the folders give it back."""
        if self._keeps_keys or not partitions:
            return schema
        found = partition_columns([self._folders(labels) for labels in partitions], {})
        spare = {x for x in self.keys if found[x].type is schema[x] in _PLAIN_KEYS}
        return schema.select([name for name in schema if name not in spare] or list(schema))

    @contextmanager
    def tree(self) -> Iterator[Path]:
        """An empty folder, which takes the place of the target on success."""
        with writing_errors(self.name):
            self.destination.prepare()
            scratch = self.destination.staging_folder()
            with finishing(scratch, self.name):
                (root := scratch.path / "tree").mkdir()
                yield root
                self.destination.prepare()  # another writer may have come first
                self.destination.publish([root])

    @contextmanager
    def partition_file(self, tree: Path, labels: Labels) -> Iterator[Path]:
        folder = tree
        for name in self._folders(labels):
            folder /= name
            if len(name) > _LONGEST_NAME:
                reason = f"the folder's name {name[:40]!r}... is past {_LONGEST_NAME} characters"
                raise FormatError(self.name, reason, detail="Partition by a shorter key.")
            if str(folder) not in self._made:
                if folder.exists():
                    reason = f"this file system cannot tell {name!r} from another partition's name"
                    raise FormatError(self.name, reason, detail="Give the keys one letter case.")
                folder.mkdir()
                self._made.add(str(folder))
        yield folder / self._file_name
        if self.compression:
            compress_in_place(folder / self._file_name, self.compression)

    def _folders(self, labels: Labels) -> list[str]:
        return list(map(folder_name, self.keys, labels))


class _PartitionTarget(FolderTarget):
    def __init__(self, given: Destination, overwrite: bool) -> None:
        super().__init__(given)
        self._overwrite = overwrite

    def _check_replaceable(self, names: Sequence[str]) -> None:
        if stranger := next((name for name in names if not _OURS.match(name)), None):
            reason = f"cannot write it: {stranger!r} is there, which is no partition"
            raise FormatError(self.name, reason, detail="Write to a new or an empty folder.")
        if names and not self._overwrite:
            detail = "To replace all of them, pass overwrite=True, OVERWRITE or --overwrite."
            raise FormatError(self.name, "cannot write it: it has partitions", detail=detail)
        if not self._remote and os.path.realpath(os.curdir) == self._address:
            raise FormatError(self.name, "cannot replace the current folder; name one inside it")

    def _remote_names(self, folder: RemoteFolder) -> list[str]:
        return [name for name in super()._remote_names(folder) if name != _UNFINISHED]

    @contextmanager
    def _incomplete(self, folder: RemoteFolder) -> Iterator[None]:
        """A file in no format stops whoever reads the folder, with any program."""
        scratch = TemporaryFolder()
        (scratch.path / _UNFINISHED).write_bytes(b"\0This folder is still being written.\0")
        folder.make("")
        folder.receive(scratch.path / _UNFINISHED, _UNFINISHED)
        yield
        folder.remove(_UNFINISHED)
