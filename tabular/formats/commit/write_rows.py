"""The file sink: writes rows in order and in bounded memory, as one file or as shards."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tabular.column import Batch, Schema
from tabular.errors import FormatError, SchemaError
from tabular.formats import registry
from tabular.formats.commit.output import Output
from tabular.formats.commit.targets import Stream, Target
from tabular.formats.protocol import (
    Format,
    Morsel,
    ReadOptions,
    Request,
    WriteOptions,
    given_morsel,
    map_morsels,
    run_morsels,
)
from tabular.formats.rejects import Rejects
from tabular.formats.scan.open_inputs import open_inputs
from tabular.formats.storage.compression import without_compression_suffix
from tabular.formats.storage.file import File
from tabular.formats.storage.sources import find_inputs
from tabular.progress import Progress

_MOST_SHARDS = 99_999


def write_morsels(
    morsels: Iterator[Morsel],
    schema: Schema,
    target: Target,
    *,
    format: str | None = None,
    key: str | None = None,
    lossy: bool = False,
    shards: int | None = None,
    sources: Sequence[File] = (),
    **settings: Any,
) -> int:
    """Write the rows to a temporary name, then rename it: a failure leaves the old file whole.

    Shards are named `train-00000-of-00004.tfrecord` and hold equal runs of rows. No file in
    `sources` is ever replaced. Gives the number of rows.
    """
    output = Output(target, format, key, lossy, settings)
    return write_output(morsels, schema, output, shards=shards, sources=sources)


def write_output(
    morsels: Iterator[Morsel],
    schema: Schema,
    output: Output,
    *,
    shards: int | None = None,
    sources: Sequence[File] = (),
    row_count: int | None = None,
    before_publishing: Callable[[Sequence[Path]], None] | None = None,
) -> int:
    """As `write_morsels`. `before_publishing` sees the finished files, and may raise to stop them.

    Without a `row_count`, the rows for shards pass through a temporary file to be counted.
    """
    names = checked_names(output, shards, sources)
    with Progress(f"Writing {output.name}"), output.staging(names) as paths:
        if shards is None:
            sent = None if before_publishing else _sender(output, paths[0])
            rows = write_file(morsels, schema, paths[0], output.format, output.options, sent)
        else:
            rows = _write_shards(morsels, schema, paths, output, row_count)
        if before_publishing:
            before_publishing(paths)
    return rows


def checked_names(output: Output, shards: int | None, sources: Sequence[File]) -> list[str]:
    """The names of the files to write, unless writing them would lose something."""
    if output.format.writer is None and output.format.save_tensors is None:
        raise SchemaError(f"{output.format.name} can be read, but not written")
    if output.format.writer is None:
        raise SchemaError(f"{output.format.name} holds tensors, not a table; see save_tensors")
    names = [output.file_name] if shards is None else _shard_names(output, shards)
    output.protect(sources, names)
    _protect_other_tables(output, names)
    return names


def shard_lengths(rows: int, shards: int) -> list[int]:
    return [len(range(k, rows, shards)) for k in range(shards)]


def _protect_other_tables(output: Output, file_names: Sequence[str]) -> None:
    """Whoever names a table expects the file's other tables to stay, but a write replaces it."""
    key, keys = output.options.key, output.format.keys
    if key is None or keys is None or output.format.name != "hdf5":
        return
    for old in filter(None, map(output.destination.existing, file_names)):
        try:
            [opened] = open_inputs(find_inputs(old, output.storage_options), None, Rejects())
        except FormatError:  # it is empty, or in no known format
            continue
        held = keys(opened.file, ReadOptions()) if opened.format is output.format else []
        if others := [repr(name) for name in held if name.strip("/") != key.strip("/")]:
            listed = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
            raise FormatError(
                opened.file.name,
                f"writing {key!r} replaces the whole file, and would lose its tables {listed}",
                detail="Give each table its own file, or delete this one first.",
            )


def _sender(output: Output, path: Path) -> Callable[[], None] | None:
    """For a format that only appends, a call that passes on the rows so far to a waiting reader."""
    stream = output.destination
    appends = output.format.of_records and not output.compression
    if appends and isinstance(stream, Stream) and stream.stays_open:
        return partial(stream.send, path)
    return None


def write_file(
    morsels: Iterable[Morsel],
    schema: Schema,
    path: Path,
    format: Format,
    options: WriteOptions,
    after_each: Callable[[], None] | None = None,
) -> int:
    """Write the rows to a staged path, and give their number."""
    assert format.writer is not None
    writer, lengths = format.writer(path, schema, options), list[int]()

    def encode(batch: Batch) -> list[Any]:
        lengths.append(len(batch))
        return [writer.encode(batch)] if len(batch) else []

    try:
        encodings = map_morsels(encode, morsels)
        with closing(encodings):
            for encoded in filter(None, encodings):
                writer.write(encoded.pop())
                if after_each:
                    after_each()
    except BaseException:
        with suppress(Exception):  # the first error is the one that explains
            writer.abort()
        raise
    writer.close()
    return sum(lengths)


def _shard_names(output: Output, count: int) -> list[str]:
    if not isinstance(count, int) or not 1 <= count <= _MOST_SHARDS:
        raise SchemaError(
            f"shards must be a whole number from 1 to {_MOST_SHARDS:,}, not {count!r}"
        )
    if isinstance(output.destination, Stream):
        raise SchemaError("shards are several files, so they need a path")
    if output.format.name == "zarr":
        raise SchemaError("a Zarr store is in chunks already; leave out shards")
    name = output.destination.file_name or f"part{output.format.suffixes[0]}"
    stem = os.path.splitext(without_compression_suffix(name))[0]
    return [f"{stem}-{k:05}-of-{count:05}{name[len(stem) :]}" for k in range(count)]


def _write_shards(
    morsels: Iterator[Morsel],
    schema: Schema,
    paths: Sequence[Path],
    output: Output,
    rows: int | None,
) -> int:
    with ExitStack() as cleanup:
        if rows is None:
            cleanup.callback((counted := paths[0].with_name(".rows")).unlink, missing_ok=True)
            morsels, rows = _through_file(morsels, schema, counted)
        batches = Rations(cleanup.enter_context(closing(run_morsels(morsels))))
        written, shares = 0, [*shard_lengths(rows, len(paths))[:-1], None]
        for path, share in zip(paths, shares, strict=True):
            own = map(given_morsel, batches.take(share))
            written += write_file(own, schema, path, output.format, output.options)
    return written


def _through_file(
    morsels: Iterator[Morsel], schema: Schema, path: Path
) -> tuple[Iterator[Morsel], int]:
    arrow = registry.get_format("arrow")
    write_file(morsels, Schema(schema), path, arrow, WriteOptions())
    assert arrow.open is not None
    [table] = arrow.open([File(path)], ReadOptions())
    return table.morsels(Request()), table.row_count or 0


class Rations:
    """Hands out a stream of batches, so many rows at a time."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = filter(len, batches)
        self._rest: Batch | None = None

    def take(self, rows: int | None) -> Iterator[Batch]:
        """The next rows, or all that are left."""
        while rows != 0 and (batch := self._rest or next(self._batches, None)):
            count = len(batch) if rows is None else min(rows, len(batch))
            self._rest = batch.slice(count, len(batch))
            rows = None if rows is None else rows - count
            yield batch.slice(0, count)
