"""A Zarr store as one input: a folder that stands where a file would."""

from __future__ import annotations

import os
from collections.abc import Iterable

from tabular.formats.storage.file import File, Part, as_bytes
from tabular.formats.storage.folders import Folder, RemoteFolder

#: The metadata of a group or an array in version 3, and of a group and of an array in version 2.
DOCUMENTS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr(folder_name: str, file_names: Iterable[str] = ()) -> bool:
    """By its name too, so that one which has lost its metadata is not read as so many files."""
    return folder_name.rstrip("/").lower().endswith(".zarr") or not {*DOCUMENTS}.isdisjoint(
        file_names
    )


class ZarrFolder(File):
    """Its bytes are only a mark, by which its format recognises it."""

    HEAD = b"\0a Zarr store\0"

    def __init__(self, folder: Folder, name: str) -> None:
        self.folder, self.name, self.size = folder, name, len(self.HEAD)
        self._path = folder.address("")
        self.url = name if isinstance(folder, RemoteFolder) else None
        self._root = next(filter(None, (folder.file(key, name) for key in DOCUMENTS)), None)
        self.identity = self._root.identity if self._root else (name, 0, 0)

    def read_each(self, parts: Iterable[Part]) -> None:
        for offset, buffer in parts:
            view = as_bytes(buffer)
            view[:] = self.HEAD[offset : offset + len(view)]

    def check_unchanged(self) -> None:
        if self._root:
            self._root.check_unchanged()

    def subfolders(self, inner: str) -> list[str]:
        with self.folder.reading(self.name):
            if not isinstance(self.folder, RemoteFolder):
                return [entry.name for entry in os.scandir(self.path / inner) if entry.is_dir()]
            path = (self.folder.prefix + inner).rstrip("/")
            listed = self.folder.store.system.ls(path, detail=True)
        found = (entry["name"].rstrip("/") for entry in listed if entry["type"] == "directory")
        return [name.rpartition("/")[2] for name in found if name != path]
