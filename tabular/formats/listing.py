"""The files that a path, folder or glob stands for, on a disk or in a store."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tabular.errors import FormatError
from tabular.formats.file import AccessError, File
from tabular.formats.folders import Folder, LocalFolder, RemoteFolder
from tabular.formats.stores import Store, shown_url

_WILDCARD = re.compile(r"[*?\[]")
# What writers of shards leave beside them.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|started_\d+|committed_\d+)$")
_DOCUMENTATION = re.compile(r"(?i)(readme|license)(\.(txt|rst))?$|.*\.md$")


@dataclass(frozen=True)
class Entry:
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


def list_local(name: str) -> list[Entry]:
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    if os.path.isdir(name):
        return _found(name, name, name, {path: _local(path) for path in _walk(name)})
    if os.path.lexists(name) or not _WILDCARD.search(name):
        return [_local(name)]
    matches = glob.glob(name, recursive=True)
    paths = (p for match in matches for p in (_walk(match) if os.path.isdir(match) else [match]))
    return _found(name, name, _before_wildcards(name), {path: _local(path) for path in paths})


def _local(path: str) -> Entry:
    parent, key = os.path.split(path)
    folder = LocalFolder(Path(parent).absolute())
    return Entry(path, folder, key, folder.file(key, path))


def _walk(root: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise FormatError(error.filename, f"cannot list this folder: {error.strerror}")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(filter(_holds_data, subfolders))
        yield from (os.path.join(folder, name) for name in filter(_holds_data, names))


def list_remote(store: Store) -> list[Entry]:
    system, path = store.system, store.path

    def entries(found: Mapping[str, Mapping[str, Any]]) -> dict[str, Entry]:
        return {
            name: _remote(store, name, details)
            for name, details in found.items()
            if details["type"] == "file" and not name.endswith("/")
        }

    def below(folder: str) -> dict[str, Entry]:
        found = system.find(folder, detail=True)
        return entries({n: found[n] for n in found if all(map(_holds_data, _steps(folder, n)))})

    with store.errors("read"):
        system.invalidate_cache()
        if store.url.startswith(("http://", "https://")):
            return [_remote(store, path, None)]
        details = None
        with suppress(FileNotFoundError):
            details = store.info(path)
        if details and details["type"] != "directory":
            return [_remote(store, path, details)]
        if details:
            return _found(store.name, path, path, below(path.rstrip("/")))
        if not _WILDCARD.search(path):
            raise FileNotFoundError
        base = _before_wildcards(path)
        hidden = [step for step in _steps(base, path) if step.startswith(".")]
        listed = {}
        with suppress(FileNotFoundError):
            listed = system.glob(path, detail=True)
        matches = {
            name: details
            for name, details in listed.items()
            if all(_is_shown(step, hidden) for step in _steps(base, name))
        }
        files = entries(matches)
        for name, details in matches.items():
            # Below "**" everything has matched already.
            if details["type"] == "directory" and not path.endswith("**"):
                files |= below(name.rstrip("/"))
        if not files and (missing := store.missing_bucket()):
            raise AccessError(store.name, missing)
        return _found(store.name, path, base, files)


def _is_shown(name: str, patterns: Iterable[str]) -> bool:
    """As in a shell, no wildcard matches a leading dot."""
    return not name.startswith(".") or any(fnmatchcase(name, pattern) for pattern in patterns)


def _remote(store: Store, path: str, details: Mapping[str, Any] | None) -> Entry:
    parent, slash, key = path.rpartition("/")
    folder, name = RemoteFolder(store, parent + slash), shown_url(store.url_of(path))
    return Entry(name, folder, key, folder.listed_file(key, name, details) if details else None)


def _before_wildcards(pattern: str) -> str:
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def _steps(base: str, path: str) -> list[str]:
    return path[len(base) :].replace(os.sep, "/").strip("/").split("/")


def _holds_data(name: str) -> bool:
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not hidden and not _DOCUMENTATION.match(name)


def _found(name: str, asked: str, base: str, entries: Mapping[str, Entry]) -> list[Entry]:
    is_folder, last = asked == base, os.path.basename(asked)
    found = [
        replace(
            entry,
            pattern=last if not is_folder and fnmatchcase(entry.key, last) else "*",
            folders=tuple(_steps(base, path)[:-1]),
            in_folder=is_folder,
        )
        for path, entry in sorted(entries.items())
        if not _MARKER.match(entry.key)
    ]
    if not found:
        reason = "this folder has no data files" if is_folder else "no file matches this pattern"
        raise FormatError(name, reason)
    return found
