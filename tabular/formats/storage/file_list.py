"""`FileList`: a run of files that are rows themselves, and so are one shard. None is opened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from tabular.formats.protocol import runs_of
from tabular.formats.storage.file import File
from tabular.formats.storage.sources import Input
from tabular.formats.storage.spool import Spool
from tabular.thresholds import thresholds

# What a file counts for in a run at least, and if its size is not known.
_LEAST_BYTES, _USUAL_BYTES = 1 << 13, 1 << 18


class FileList(File):
    """It has no bytes of its own. `size` is about that of its members, and never 0."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self.name = files[0].name + (f" and {len(files) - 1} more" if files[1:] else "")
        self.size = sum(map(_weight, files))
        self.identity = files[0].identity[0], self.size, None

    @property
    def members(self) -> Sequence[File]:
        return self._files

    def read_head(self) -> bytes:
        return b""

    def check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()


class StreamedFile(File):
    """A web address, say: it has only `chunks`, which are fetched each time."""

    def __init__(self, found: Input) -> None:
        self._input = found
        self.name, self.size, self.identity = found.name, _USUAL_BYTES, (found.name, 0, None)

    def chunks(self) -> Iterator[bytes]:
        return self._input.raw_chunks()

    def check_unchanged(self) -> None:
        pass  # nothing has been learnt of it


def list_files(inputs: Sequence[Input]) -> Iterator[Input]:
    """Inputs whose `stored` are `FileList`s. Each has one set of `key=value` folders."""
    for folders, alike in groupby(inputs, lambda x: tuple(n for n in x.folders if "=" in n)):
        pairs = [(_verbatim(found), found.is_shareable) for found in alike]
        for run in runs_of(pairs, lambda pair: _weight(pair[0]), thresholds.blob_morsel_bytes):
            files, shareable = zip(*run, strict=True)
            whole = FileList(files)
            yield Input(whole.name, folders=folders, stored=whole, is_shareable=all(shareable))


def _verbatim(found: Input) -> File:
    if found.stored is None and not found.is_shareable:  # a pipe can be read only once
        found.stored = Spool(found.name, found.raw_chunks()).file()
    return found.stored or StreamedFile(found)


def _weight(file: File) -> int:
    return max(file.size, _LEAST_BYTES)
