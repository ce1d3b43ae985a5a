"""External data: the other files that a file names, confined to its own folder."""

from __future__ import annotations

import os
from pathlib import Path

from tabular.errors import FormatError
from tabular.formats.storage.file import File


def side_file(file: File, location: str, what: str, allow_external: bool) -> File:
    """The file at `location`, which `file` gives relative to its own folder.

    `what` starts the message if it is missing or lies elsewhere.
    """

    def refusal(reason: str, detail: str | None = None) -> FormatError:
        return FormatError(file.name, f"{what} {location!r}, {reason}", detail=detail)

    if not os.path.isfile(file.name):
        raise refusal("but side files are read only beside a local file; copy both to a folder")
    owner = Path(os.path.abspath(file.name))
    path = owner.parent / location
    if "\0" in location:
        raise refusal("which is no file name")
    if not allow_external and not _is_confined(owner, path):
        detail = "If you trust this file, pass allow_external=True."
        raise refusal("which lies outside the file's folder", detail)
    if not os.path.isfile(path):
        raise refusal("which is missing")
    return File(path)


def _is_confined(owner: Path, path: Path) -> bool:
    folder, target = Path(os.path.realpath(owner.parent)), Path(os.path.realpath(path))
    if target.is_relative_to(folder):
        return True
    if not owner.is_symlink() or not Path(os.path.normpath(path)).is_relative_to(owner.parent):
        return False
    # A model cache links every file into one store, at one depth, in a tree of its own.
    blob = Path(os.path.realpath(owner))
    if not path.is_symlink() or len(blob.parts) != len(target.parts):
        return False
    store = Path(os.path.commonpath([blob.parent, target.parent]))
    return not folder.is_relative_to(store) and len(blob.parts) - len(store.parts) <= 4
