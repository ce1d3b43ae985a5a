"""One write from start to end: its format and compression, its staging folder, its publication."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats import compression, registry
from tabular.formats.file import File
from tabular.formats.protocol import Format, WriteOptions
from tabular.formats.targets import Stream, Target, destination_of, writing_errors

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
        self.destination = destination_of(target)
        self.name = self.destination.name
        self.format = self._named_format() if format is None else registry.get_format(format)
        given = {name: value for name, value in settings.items() if value is not None}
        self.compression = compression.compression_by_suffix(self.name)
        if "compression" in given and "compression" not in self.format.write_settings:
            self.compression = _checked_codec(given.pop("compression"))
        suffix = compression.without_compression_suffix(self.name).rpartition(".")[2].lower()
        if self.format.name == "csv" and (
            mark := _SEPARATORS.get(format or "") or _SEPARATORS.get(suffix)
        ):
            given.setdefault("sep", mark)  # the writer sees only the temporary name
        registry.check_settings(given, self.format.write_settings, f"writing {self.format.name}")
        self.options = WriteOptions(key, lossy, given)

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
        for file_name in file_names:
            for source in sources:
                if self.destination.is_same_file(file_name, source.name):
                    reason = f"this would overwrite the input {source.name}; write to another name"
                    raise FormatError(self.name, reason)

    @contextmanager
    def staging(self, file_names: Sequence[str]) -> Iterator[list[Path]]:
        """Paths to write these files at. They, and any side files, are published on success."""
        with writing_errors(self.name):
            folder = self.destination.staging_folder()
            try:
                paths = [folder.path / name for name in file_names]
                yield paths
                if self.compression:
                    for path in paths:
                        _compress_in_place(path, self.compression)
                side_files = sorted(set(folder.path.iterdir()) - set(paths))
                self.destination.publish([*side_files, *paths])
            except FormatError as error:
                if not error.path.startswith(str(folder.path)):
                    raise
                place: dict[str, Any] = {"line": error.line, "record": error.record}
                raise FormatError(self.name, error.reason, detail=error.detail, **place) from error
            finally:
                folder.remove()


def _checked_codec(name: Any) -> str | None:
    codecs = list(dict.fromkeys(compression.SUFFIXES.values()))
    if name not in (*codecs, "none"):
        raise SchemaError(f"no compression {name!r}{suggestion(str(name), codecs)}")
    return None if name == "none" else str(name)


def _compress_in_place(path: Path, codec: str) -> None:
    packed = path.with_name(".compressed")
    with open(path, "rb") as plain, open(packed, "wb") as out:
        out.writelines(compression.compress(compression.chunks_of(plain), codec))
    packed.replace(path)
