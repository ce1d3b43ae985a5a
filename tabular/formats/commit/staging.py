"""The staging folder, where files wait out of readers' sight until the commit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabular.errors import FormatError
from tabular.formats.commit.targets import Files, writing_errors
from tabular.formats.storage import compression
from tabular.formats.storage.temporary import TemporaryFolder


@dataclass(frozen=True)
class SharedStaging:
    """A hidden folder beside the output, to which any process can add. It pickles."""

    destination: Files
    inner: str
    codec: str | None

    def scratch(self, name: str) -> str:
        """A path or URL for a working file that all can see. It is removed, never published."""
        return self.destination.folder.address(f"{self.inner}/.{name}")

    @contextmanager
    def attempt(self, name: str) -> Iterator[Path]:
        """A private local path to write one file at. On success it replaces any earlier attempt."""
        destination = self.destination
        with destination.errors():
            try:
                scratch = destination.folder.scratch(self.inner)
            except FileNotFoundError as error:
                reason = "cannot write it: this worker cannot see the folder"
                detail = "Workers need a file system that they share with the client, or a store."
                raise FormatError(destination.name, reason, detail=detail) from error
        with finishing(scratch, destination.name):
            with writing_errors(destination.name):
                yield scratch.path / name
                files = finished_files(scratch, [name], self.codec)
            with destination.errors():
                for path in files:
                    destination.folder.receive(path, f"{self.inner}/{path.name}")


@contextmanager
def finishing(scratch: TemporaryFolder, name: str) -> Iterator[None]:
    """Remove the folder afterwards, and let errors name the output instead of a file in it."""
    try:
        yield
    except FormatError as error:
        if not error.path.startswith(str(scratch.path)):
            raise
        place: dict[str, Any] = {"line": error.line, "record": error.record}
        raise FormatError(name, error.reason, detail=error.detail, **place) from error
    finally:
        scratch.remove()


def finished_files(scratch: TemporaryFolder, names: Sequence[str], codec: str | None) -> list[Path]:
    """Any side files that a writer made, then the named files, compressed."""
    paths = [scratch.path / name for name in names]
    if codec:
        for path in paths:
            _compress_in_place(path, codec)
    return [*sorted(set(scratch.path.iterdir()) - set(paths)), *paths]


def _compress_in_place(path: Path, codec: str) -> None:
    packed = path.with_name(".compressed")
    with open(path, "rb") as plain, open(packed, "wb") as out:
        out.writelines(compression.compress(compression.chunks_of(plain), codec))
    packed.replace(path)
