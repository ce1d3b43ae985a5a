"""Staged output: a write's format and compression, and the folder where its files await commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats import registry
from tabular.formats.commit.targets import Files, Stream, Target, destination_of, writing_errors
from tabular.formats.protocol import Format, WriteOptions
from tabular.formats.storage import compression
from tabular.formats.storage.file import File
from tabular.formats.storage.local_files import check_file_name
from tabular.formats.storage.temporary import TemporaryFolder

_SEPARATORS = {"tsv": "\t", "tab": "\t", "psv": "|"}


class Output:
    """A checked request to write. Nothing is touched until `staging`."""

    def __init__(
        self,
        target: Target,
        format: str | None,
        key: str | None,
        lossy: bool,
        settings: Mapping[str, Any],
    ) -> None:
        given = {name: value for name, value in settings.items() if value is not None}
        self.storage_options = given.pop("storage_options", None)
        self.destination = destination_of(target, self.storage_options)
        self.name = self.destination.name
        self.format = self._named_format() if format is None else registry.get_format(format)
        self.compression = compression.compression_by_suffix(self.name)
        if self.format.name == "zarr":
            from tabular.formats.commit.zarr_target import ZarrTarget

            self.destination, self.compression = ZarrTarget(self.destination), None
        if "compression" in given and "compression" not in self.format.write_settings:
            self.compression = _checked_codec(given.pop("compression"))
        suffix = compression.without_compression_suffix(self.name).rpartition(".")[2].lower()
        if self.format.name == "csv" and (
            mark := _SEPARATORS.get(format or "") or _SEPARATORS.get(suffix)
        ):
            given.setdefault("sep", mark)  # the writer sees only the temporary name
        registry.check_settings(given, self.format.write_settings, f"writing {self.format.name}")
        self.options = WriteOptions(key, lossy, given, self.storage_options)

    def _named_format(self) -> Format:
        if found := registry.format_by_suffix(self.name):
            return found
        if isinstance(self.destination, Stream) and self.name in ("<stdout>", "/dev/stdout"):
            return registry.get_format("csv")
        known = ", ".join(registry.BUILT_IN)
        raise SchemaError(
            f"the name {self.name!r} does not say which format to write; "
            f"give it a suffix, or choose with format=: {known}"
        )

    @property
    def file_name(self) -> str:
        if not self.destination.file_name:
            raise FormatError(self.name, "cannot write it: it is a folder")
        return self.destination.file_name

    def protect(self, sources: Sequence[File], file_names: Sequence[str]) -> None:
        """Refuse to replace an input, whatever links lead to it."""
        if source := self.destination.overwritten(file_names, sources):
            reason = f"this would overwrite the input {source.name}; write to another name"
            raise FormatError(self.name, reason)

    def _check_names(self, file_names: Sequence[str]) -> None:
        for name in file_names:  # a file for a store is staged under its own name too
            check_file_name(name, self.name)

    @contextmanager
    def staging(self, file_names: Sequence[str]) -> Iterator[list[Path]]:
        """Paths to write these files at. They, and any side files, are published on success."""
        self._check_names(file_names)
        with writing_errors(self.name):
            self.destination.prepare()
            scratch = self.destination.staging_folder()
            with finishing(scratch, self.name):
                yield [scratch.path / name for name in file_names]
                self.destination.publish(finished_files(scratch, file_names, self.compression))

    @contextmanager
    def shared_staging(self, file_names: Sequence[str]) -> Iterator[SharedStaging]:
        """As `staging`, for writers in other processes. Each file needs a successful attempt."""
        destination = self.destination
        if not isinstance(destination, Files):
            advice = "give a path or a URL" if isinstance(destination, Stream) else "collect first"
            raise SchemaError(f"other processes cannot write to {self.name}; {advice}")
        self._check_names(file_names)
        with writing_errors(self.name):
            destination.prepare()
        with destination.hidden_folder() as inner:
            yield SharedStaging(destination, inner, self.compression)
            with destination.errors():
                arrived = set(destination.folder.names(inner))
                for name in sorted({*file_names} - arrived):
                    reason = f"cannot write it: {name} did not arrive from the process that made it"
                    raise FormatError(self.name, reason)
                side_files = sorted(n for n in arrived - {*file_names} if not n.startswith("."))
                destination.publish_hidden(inner, [*side_files, *file_names])


def _checked_codec(name: Any) -> str | None:
    codecs = list(dict.fromkeys(compression.SUFFIXES.values()))
    if name not in (*codecs, "none"):
        raise SchemaError(f"no compression {name!r}{suggestion(str(name), codecs)}")
    return None if name == "none" else str(name)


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
            compress_in_place(path, codec)
    return [*sorted(set(scratch.path.iterdir()) - set(paths)), *paths]


def compress_in_place(path: Path, codec: str) -> None:
    packed = path.with_name(".compressed")
    with open(path, "rb") as plain, open(packed, "wb") as out:
        out.writelines(compression.compress(compression.chunks_of(plain), codec))
    packed.replace(path)
