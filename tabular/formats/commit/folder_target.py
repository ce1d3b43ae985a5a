"""A destination that is a folder, and is replaced whole: a Zarr store, or partitions."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path, PurePosixPath

from tabular.errors import FormatError, SchemaError
from tabular.formats.commit.journal import hidden_name
from tabular.formats.commit.targets import Destination, Files
from tabular.formats.storage.file import File
from tabular.formats.storage.folders import RemoteFolder
from tabular.formats.storage.local_files import flush_file, flush_folder
from tabular.formats.storage.stores import shown_url
from tabular.formats.storage.temporary import TemporaryFolder


class FolderTarget(Destination):
    """A store has no rename, so there the `_ROOTS` go first and come back last."""

    _ROOTS: tuple[str, ...] = ()

    def __init__(self, given: Destination) -> None:
        if not isinstance(given, Files):
            raise SchemaError("the output is a folder, so it needs a path or a URL")
        super().__init__(given.name.rstrip("/" + os.sep), "store")
        self._given = given
        self._address = given.folder.address(given.file_name).rstrip("/" + os.sep)
        self._remote = None
        if isinstance(folder := given.folder, RemoteFolder):
            prefix = (folder.prefix + given.file_name).rstrip("/") + "/"
            self._remote = RemoteFolder(folder.store, prefix)

    def prepare(self) -> None:
        path = Path(self._address)
        if self._remote:
            self._given.prepare()
            with self._given.errors():
                names = self._remote_names(self._remote)
        elif not path.parent.is_dir():
            raise FormatError(self.name, "cannot write it: its folder does not exist")
        else:
            names = os.listdir(path) if path.is_dir() else [path.name] * path.exists()
        self._check_replaceable([name for name in names if not name.startswith(".tabular-")])

    @abstractmethod
    def _check_replaceable(self, names: Sequence[str]) -> None:
        """Raise unless what is there, under these names, may go."""

    def _incomplete(self, folder: RemoteFolder) -> AbstractContextManager[None]:
        """Surrounds the changes to a store that a reader could see only some of."""
        return nullcontext()

    def staging_folder(self) -> TemporaryFolder:
        if self._remote:
            return TemporaryFolder()
        return TemporaryFolder(Path(self._address).parent, ".tabular-")

    def overwritten(self, file_names: Sequence[str], sources: Sequence[File]) -> File | None:
        def place(name: str) -> str:
            if self._remote:
                return str(self._remote.store.system._strip_protocol(shown_url(name))) + "/"
            return os.path.join(os.path.realpath(name), "")

        return next((x for x in sources if place(x.name).startswith(place(self._address))), None)

    def publish(self, staged: Sequence[Path]) -> None:
        [store] = staged
        files = {x.relative_to(store).as_posix(): x for x in store.rglob("*") if x.is_file()}
        if self._remote:
            with self._given.errors():
                return self._upload(self._remote, files)
        for file in files.values():
            flush_file(file)
        path, old = Path(self._address), store.with_name("old")
        if path.exists():
            path.rename(old)
        try:
            store.rename(path)
        except BaseException:
            if old.exists():
                old.rename(path)
            raise
        flush_folder(path.parent)

    def _upload(self, folder: RemoteFolder, files: dict[str, Path]) -> None:
        old = self._remote_names(folder)
        inner = f"{hidden_name()}/" if old else ""
        roots = [name for name in self._ROOTS if name in files]
        rest = sorted(files.keys() - roots)
        sent: list[str] = []

        def send(name: str) -> None:
            sent.append(inner + name)
            folder.make(os.path.dirname(inner + name))
            folder.receive(files[name], inner + name)

        def move(name: str) -> None:
            folder.make(os.path.dirname(name))
            folder.move(inner + name, name)

        try:
            with nullcontext() if old else self._incomplete(folder):
                folder.each(send, rest)
                folder.each(send, roots)
            if not old:
                return sent.clear()
            with self._incomplete(folder):
                folder.each(folder.remove, [name for name in old if "/" not in name])
                folder.each(folder.remove, [name for name in old if "/" in name])
                folder.each(move, rest)
                folder.each(move, roots)
        finally:
            folder.each(folder.remove, sent)
            _remove_emptied(folder, [*sent, *old], kept=files)

    def _remote_names(self, folder: RemoteFolder) -> list[str]:
        folder.store.system.invalidate_cache()
        found = folder.store.system.find(folder.prefix.rstrip("/"))
        return [name.removeprefix(folder.prefix) for name in found if not name.endswith("/")]


def _remove_emptied(folder: RemoteFolder, removed: Iterable[str], kept: Iterable[str]) -> None:
    """Where folders are real, an empty one would be taken for an array with no metadata."""

    def above(names: Iterable[str]) -> set[str]:
        return {str(parent) for name in names for parent in PurePosixPath(name).parents}

    if not folder.store.holds_objects:
        for inner in sorted(above(removed) - above(kept), reverse=True):
            with suppress(OSError):
                folder.store.system.rmdir(folder.prefix + inner)
