"""The files that a path, folder or glob stands for, on a disk or in a store."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.file import AccessError, File
from tabular.formats.storage.folders import Folder, LocalFolder, RemoteFolder
from tabular.formats.storage.remote_file import version_of
from tabular.formats.storage.stores import Store, is_denied, shown_url
from tabular.formats.storage.zarr_folder import DOCUMENTS, ZarrFolder, is_zarr

_WILDCARD = re.compile(r"[*?\[]")
# What writers of shards leave beside them.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|started_\d+|committed_\d+)$")
_DOCUMENTATION = re.compile(r"(?i)(readme|license)(\.(txt|rst))?$|.*\.md$")


class ListedFile(NamedTuple):
    """The file `key` of a folder. `file` is it as it was listed, if it can be read by position."""

    name: str
    folder: Folder
    key: str
    file: File | None
    #: The glob that would find its neighbours as well; None if it was named outright.
    pattern: str | None = None
    #: Those between it and the folder or glob that found it.
    folders: tuple[str, ...] = ()
    in_folder: bool = False
    #: In a store, its version when it was listed.
    version: str | None = None


def list_local(name: str, every: bool = False) -> list[ListedFile]:
    """With `every`, only hidden files are left out of a folder, and no folder is one file."""
    folders: dict[str, LocalFolder] = {}

    def listed(path: str) -> ListedFile:
        parent, key = os.path.split(path)
        if (folder := folders.get(parent)) is None:
            folder = folders[parent] = LocalFolder(Path(parent).absolute())
        file = folder.file(key, path)
        if not (file or every) and os.path.isdir(path) and is_zarr(path, _documents_in(path)):
            file = ZarrFolder(LocalFolder(Path(path).absolute()), path)
        return ListedFile(path, folder, key, file)

    if (entry := listed(name)).file:
        return [entry]
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    if os.path.isdir(name):
        entries = {path: listed(path) for path in _walk(name, every)}
        is_empty_table = not entries and os.path.isdir(os.path.join(name, "_delta_log"))
        return [] if is_empty_table else _found(name, name, name, entries, every)
    if os.path.lexists(name) or not _WILDCARD.search(name):
        return [listed(name)]
    entries = {}
    for match in glob.glob(name, recursive=True):
        if (entry := listed(match)).file is None and os.path.isdir(match):
            entries.update({path: listed(path) for path in _walk(match, every)})
        else:
            entries[match] = entry
    return _found(name, name, _before_wildcards(name), entries, every)


def _documents_in(folder: str) -> list[str]:
    return [name for name in DOCUMENTS if os.path.exists(os.path.join(folder, name))]


def _walk(root: str, every: bool) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise FormatError(error.filename, f"cannot list this folder: {error.strerror}")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        if not every and is_zarr(folder, names):
            subfolders.clear()
            yield folder
            continue
        subfolders[:] = sorted(name for name in subfolders if _holds_data(name, every))
        paths = (os.path.join(folder, name) for name in names if _holds_data(name, every))
        # Among files of every kind, a named pipe would be waited on for ever.
        yield from (path for path in paths if not (every and Path(path).is_fifo()))


def list_remote(store: Store, every: bool = False) -> list[ListedFile]:
    """A file that is named outright needs permission to read it, and no other."""
    path = store.path
    with store.errors("read"):
        store.system.invalidate_cache()
        details, denial = None, None
        try:
            details = store.info(path)
        except FileNotFoundError:
            if not _WILDCARD.search(path):
                raise
        except Exception as error:
            # S3 also denies a key that is missing, unless the whole bucket may be listed.
            if not (is_denied(error) and store.holds_objects):
                raise
            denial = error
        if details and details["type"] != "directory":
            return [_remote(store, path, details)]
        is_glob = not details and _WILDCARD.search(path) is not None
        try:
            files = (
                _glob_remote(store, every)
                if is_glob
                else _walk_remote(store, path.rstrip("/"), every)
            )
        except Exception as error:
            may_be_file = denial and not is_glob and "/" in path and not store.url.endswith("/")
            if is_denied(error) and store.holds_objects and not may_be_file:
                raise store.listing_denied(error) from None
            raise
        if denial and not is_glob and (not files or path in files):
            raise denial
        if is_glob and not files and (missing := store.missing_bucket()):
            raise AccessError(store.name, missing)
        return _found(store.name, path, _before_wildcards(path) if is_glob else path, files, every)


def _remote_files(store: Store, found: Mapping[str, Mapping[str, Any]]) -> dict[str, ListedFile]:
    return {
        name: _remote(store, name, details)
        for name, details in found.items()
        if details["type"] == "file" and not name.endswith("/")
    }


def _walk_remote(store: Store, folder: str, every: bool) -> dict[str, ListedFile]:
    if ".zarr" in os.path.basename(folder) and not every:  # it may have millions of chunks to list
        remote = RemoteFolder(store, f"{folder}/")
        if is_zarr(folder) or is_zarr(folder, filter(remote.has, DOCUMENTS)):
            return {folder: _remote_zarr(store, folder)}
    found = store.system.find(folder, detail=True)
    inside = {os.path.dirname(name) for name in found if os.path.basename(name) in DOCUMENTS}
    stores = {path for path in inside if os.path.dirname(path) not in inside and not every}
    prefixes = tuple(f"{path}/" for path in stores)
    shown = (name for name in [*found, *stores] if not name.startswith(prefixes))
    wanted = {name for name in shown if all(_holds_data(x, every) for x in _steps(folder, name))}
    files = _remote_files(store, {name: found[name] for name in wanted - stores})
    return files | {path: _remote_zarr(store, path) for path in wanted & stores}


def _remote_zarr(store: Store, path: str) -> ListedFile:
    parent, slash, key = path.rpartition("/")
    name = shown_url(store.url_of(path))
    file = ZarrFolder(RemoteFolder(store, f"{path}/"), name)
    return ListedFile(name, RemoteFolder(store, parent + slash), key, file)


def _glob_remote(store: Store, every: bool) -> dict[str, ListedFile]:
    path, base = store.path, _before_wildcards(store.path)
    hidden = [step for step in _steps(base, path) if step.startswith(".")]
    listed = {}
    with suppress(FileNotFoundError):
        listed = store.system.glob(path, detail=True)
    matches = {
        name: details
        for name, details in listed.items()
        if all(_is_shown(step, hidden) for step in _steps(base, name))
    }
    files = _remote_files(store, matches)
    for name, details in matches.items():
        # Below "**" everything has matched already.
        if details["type"] == "directory" and not path.endswith("**"):
            files |= _walk_remote(store, name.rstrip("/"), every)
    return files


def _is_shown(name: str, patterns: Iterable[str]) -> bool:
    """As in a shell, no wildcard matches a leading dot."""
    return not name.startswith(".") or any(fnmatchcase(name, pattern) for pattern in patterns)


def _remote(store: Store, path: str, details: Mapping[str, Any]) -> ListedFile:
    parent, slash, key = path.rpartition("/")
    folder, name = RemoteFolder(store, parent + slash), shown_url(store.url_of(path))
    file = folder.listed_file(key, name, details)
    return ListedFile(name, folder, key, file, version=version_of(details))


def _before_wildcards(pattern: str) -> str:
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def _steps(base: str, path: str) -> list[str]:
    return path[len(base) :].replace(os.sep, "/").strip("/").split("/")


def _holds_data(name: str, every: bool) -> bool:
    if every:  # cameras name pictures `_DSC0001.JPG`
        return not name.startswith(".")
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not hidden and not _DOCUMENTATION.match(name)


def _found(
    name: str, asked: str, base: str, entries: Mapping[str, ListedFile], every: bool
) -> list[ListedFile]:
    is_folder, last = asked == base, os.path.basename(asked)
    found = []
    for path in sorted(entries):
        shown, folder, key, file, *_, version = entries[path]
        if every or not _MARKER.match(key):
            pattern = last if not is_folder and fnmatchcase(key, last) else "*"
            folders = tuple(_steps(base, path)[:-1])
            found.append(ListedFile(shown, folder, key, file, pattern, folders, is_folder, version))
    if not found:
        reason = "this folder has no data files" if is_folder else "no file matches this pattern"
        raise FormatError(name, reason)
    return found
