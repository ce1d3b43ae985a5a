"""`tb.Format`: another package's file format, written in terms of frames.

The built-in formats use `tabular.formats.protocol`, which is not public. This adapts one to the
other, so that the engine's batches, morsels and buffers stay free to change.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.errors import FormatError, SchemaError
from tabular.formats import protocol, registry
from tabular.formats.storage.file import File
from tabular.frame.eager import Frame


class Format(registry.Plugin):
    """A file format that a package adds, through the entry point group `tabular.formats`.

    Subclass it, and name an instance in the entry point. The engine deals with globs, URLs,
    compression, shards, `columns=`, `schema=` and atomic writing, so each method sees one plain
    local file. The methods may be called from any thread.
    """

    name: str
    """What `format=` calls it."""
    suffixes: Sequence[str]
    """In lower case and with the dot, the usual one first."""
    read_settings: Sequence[str] = ()
    """The keywords of `tb.read` that are passed on to `read`, which may include `"key"`."""
    write_settings: Sequence[str] = ()
    """The keywords of `Frame.write` that are passed on to `writer`, which may include `"key"`."""

    @abstractmethod
    def matches(self, head: bytes) -> bool:
        """Whether a file that starts with these bytes is in this format."""

    @abstractmethod
    def read(self, path: Path, **settings: Any) -> Iterable[Frame]:
        """The rows in order, as one or more frames of one schema. Damage raises `FormatError`.

        A generator of frames of a few megabytes lets a query stream the file.
        """

    def schema(self, path: Path, **settings: Any) -> Schema:
        """The columns, their types and the attrs; by default those of the first frame."""
        for frame in self.read(path, **settings):
            return _check_frame(self, frame).schema
        raise FormatError(path, f"the {self.name} plug-in gave no frame, so no columns are known")

    def writer(
        self, path: Path, schema: Schema, *, lossy: bool, **settings: Any
    ) -> AbstractContextManager[Callable[[Frame], object]]:
        """A context manager that gives a function, which is called with each frame in order.

        Unless `lossy`, raise a `SchemaError` that names the column rather than change a value.
        """
        raise SchemaError(f"the format {self.name} can be read, but not written")

    def _for_engine(self) -> protocol.Format:
        if isinstance(self.suffixes, str) or not self.suffixes:
            raise TypeError("its suffixes must be a list, such as ['.avro']")
        return protocol.Format(
            self.name,
            self.suffixes,
            self.matches,
            open=partial(_open, self),
            writer=partial(_Writer, self),
            read_settings=self.read_settings,
            write_settings=self.write_settings,
        )


def _open(plugin: Format, files: Sequence[File], options: protocol.ReadOptions) -> list[_Table]:
    settings = _with_key(options.settings, options.key)
    registry.check_settings(settings, plugin.read_settings, f"reading {plugin.name}")
    return [_Table(plugin, file, settings) for file in files]


class _Table(protocol.Table):
    def __init__(self, plugin: Format, file: File, settings: Mapping[str, Any]) -> None:
        self._plugin, self._file, self._settings = plugin, file, settings

    @cached_property
    def schema(self) -> Schema:
        with self._named():
            return self._plugin.schema(self._file.path, **self._settings)

    def morsels(self, request: protocol.Request) -> Iterator[protocol.Morsel]:
        with self._named():
            for frame in self._plugin.read(self._file.path, **self._settings):
                if _check_frame(self._plugin, frame).schema != self.schema:
                    reason = f"its columns change from {self.schema} to {frame.schema}"
                    raise FormatError(self._file.name, reason)
                batch = frame.to("cpu")._batch
                wanted = batch if request.columns is None else batch.select(request.columns)
                yield protocol.given_morsel(wanted)

    @contextmanager
    def _named(self) -> Iterator[None]:
        """An error names the file as the user did, not the temporary copy that was read."""
        try:
            yield
        except FormatError as error:
            if error.path != str(self._file.path):
                raise
            place = {"line": error.line, "record": error.record, "offset": error.offset}
            raise FormatError(
                self._file.name, error.reason, detail=error.detail, **place
            ) from error


class _Writer(protocol.Writer):
    def __init__(
        self, plugin: Format, path: Path, schema: Schema, options: protocol.WriteOptions
    ) -> None:
        settings = _with_key(options.settings, options.key)
        registry.check_settings(settings, plugin.write_settings, f"writing {plugin.name}")
        self._schema, self._exit = schema, ExitStack()
        opened = plugin.writer(path, schema, lossy=options.lossy, **settings)
        self._append = self._exit.enter_context(opened)

    def write(self, encoded: Batch) -> None:
        self._append(Frame._of(encoded, self._schema))

    def close(self) -> None:
        self._exit.close()


def _with_key(settings: Mapping[str, Any], key: str | None) -> dict[str, Any]:
    return {**settings} if key is None else {**settings, "key": key}


def _check_frame(plugin: Format, frame: object) -> Frame:
    if not isinstance(frame, Frame):
        found = type(frame).__name__
        raise SchemaError(f"the {plugin.name} plug-in must yield frames, but gave a {found}")
    return frame
