"""The road of a read, from what the user names to a `Dataset`.

1. Find: `find_inputs` expands globs, folders and URLs.
2. Recognise: `open_inputs` undoes the compression, and tells the format from the first bytes.
3. Type: `Dataset.schema` has the format open a `Table` for each file, and merges their schemas.
4. Split: `Dataset.morsels` gives a morsel for each split of each file.
5. Read: the caller runs the morsels, on any threads. `Dataset.read` does steps 3 to 5 at once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tabular.column import Batch, types
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError, SchemaError
from tabular.formats import registry
from tabular.formats.limits import Limits
from tabular.formats.protocol import Format, ReadOptions, WorkerMap
from tabular.formats.rejects import Rejects
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import (
    Opened,
    join_small_files,
    lists_files,
    open_if_room,
    open_inputs,
    wanted_inputs,
)
from tabular.formats.storage.sources import Input, Source, find_inputs
from tabular.formats.storage.stores import StorageOptions
from tabular.thresholds import thresholds


def open_dataset(
    source: Source,
    *,
    format: str | None = None,
    key: str | None = None,
    schema: Mapping[str, Any] | None = None,
    on_error: str = "raise",
    limits: Limits | None = None,
    storage_options: StorageOptions = None,
    worker_map: WorkerMap | None = None,
    **settings: Any,
) -> Dataset:
    """The table that a source holds. A setting of None is left to the format.

    With `worker_map`, this process only lists the files. What it takes to find their formats and
    types is done through that, by file or by range of bytes.
    """
    options = read_options(
        format, key=key, schema=schema, on_error=on_error, limits=limits, **settings
    )
    asked = None if format is None else registry.get_format(format)
    inputs = find_inputs(source, storage_options, format)
    return dataset_of(open_shards(inputs, asked, options.rejects, worker_map), options, worker_map)


def open_shards(
    inputs: Sequence[Input],
    format: Format | None,
    rejects: Rejects,
    worker_map: WorkerMap | None = None,
) -> list[Opened]:
    """The files of a dataset. Those that cannot all be unpacked at once are only recognised."""
    if lists_files(format):
        return open_inputs(inputs, format, rejects)
    most = thresholds.most_kept_copy_bytes
    if worker_map is None and (opened := open_if_room(inputs, format, rejects, most)):
        return opened
    from tabular.formats.scan.workers.worker_file import identify_inputs

    return identify_inputs(inputs, format, rejects, worker_map or parallel_map)


def dataset_of(
    opened: Sequence[Opened], options: ReadOptions, worker_map: WorkerMap | None = None
) -> Dataset:
    if (worker_map is None or lists_files(opened[0].format)) and opened[0].file.is_readable_here:
        return Dataset(join_small_files(opened, options), options)
    from tabular.formats.scan.workers.worker_dataset import WorkerDataset

    return WorkerDataset(opened, options, worker_map)


def preview_source(
    source: Source,
    rows: int,
    format: str | None,
    options: ReadOptions,
    storage_options: StorageOptions = None,
) -> tuple[Batch, bool]:
    """The first rows and whether their types are provisional, from as little input as will do."""
    asked = None if format is None else registry.get_format(format)
    inputs = wanted_inputs(find_inputs(source, storage_options, format), asked)
    with suppress(FormatError, SchemaError):  # the rest of the input may set these right
        start = open_inputs(inputs[:1], asked, Rejects(), at_least=thresholds.preview_bytes)
        is_whole = start[0].input.is_complete
        can_be_cut = start[0].format.of_records
        if (len(inputs) > 1 and is_whole) or (can_be_cut and not is_whole):
            # A row beyond those wanted shows that the last of them was not cut.
            batch, _ = Dataset(start, replace(options, rejects=Rejects())).preview(rows + 1)
            if len(batch) > rows:
                return batch.slice(0, rows), True
    dataset = dataset_of(open_shards(inputs, asked, options.rejects), options)
    preview = dataset.preview(rows)
    dataset.warn_of_rejects()
    return preview


def read_options(
    format: str | None = None,
    *,
    key: str | None = None,
    schema: Mapping[str, Any] | None = None,
    on_error: str = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    **settings: Any,
) -> ReadOptions:
    """A caller's arguments, checked."""
    if on_error not in ("raise", "skip"):
        raise SchemaError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    if not isinstance(schema, Mapping | None):
        raise SchemaError("schema= maps column names to types, as in {'zip': 'string'}")
    if not isinstance(limits, Limits | None):
        raise SchemaError("limits= takes a tb.Limits(...)")
    if not isinstance(source_column, str | None) or source_column == "":
        raise SchemaError(f"source_column= names a column, such as 'path', not {source_column!r}")
    kinds = {name: types.as_type(kind) for name, kind in (schema or {}).items()}
    given = {name: value for name, value in settings.items() if value is not None}
    if format is not None and registry.get_format(format).name == "hdf5":
        given.setdefault("raw", True)  # whoever names the container wants what it stores
    rejects = Rejects(on_error == "skip")
    return ReadOptions(key, kinds, limits or Limits(), rejects, given, source_column=source_column)
