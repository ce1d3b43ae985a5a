"""The `Format`, `Table` and `Writer` protocols. A format knows its bytes and no queries."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from tabular.column import Batch, DictionaryColumn, Schema
from tabular.devices.pool import parallel_stream
from tabular.dtypes import DataType
from tabular.errors import FormatError
from tabular.formats.limits import Limits, check_fits_memory
from tabular.formats.rejects import Rejects
from tabular.formats.scan.block_source import BlockSource
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.memory.workspace import Workspace, WorkspacePool
from tabular.records import frozen
from tabular.tensors.tensor import Tensor

T = TypeVar("T")
R = TypeVar("R")

#: Reads some consecutive rows, a few megabytes' worth. Morsels run in any order, on any thread.
#: The workspace is that thread's, inside a scope; the batch must not point into its buffers.
Morsel: TypeAlias = Callable[[Workspace], Batch]
#: A `map` that may run in other processes, so its function, items and results have to pickle.
WorkerMap: TypeAlias = Callable[[Callable[[Any], Any], list[Any]], list[Any]]

#: The `Table.notes` that list, each as its `repr`, the file's variables that are in no column:
#: those that are among the table's attrs, and those that are nowhere. `--verify` reads them.
IN_ATTRS, LEFT_OUT = "in attrs", "left out"


class Workers(Protocol):
    """Runs the passes over files of records in other processes; see `RecordShards`."""

    def run_pass(
        self, open_file: Any, work: Any, readers: Sequence[Any], is_first: bool
    ) -> list[Any]: ...

    def call(self, open_file: Any, work: Callable[[Any], R], reader: Any) -> R: ...


@frozen()
class ReadOptions:
    """How the caller wants files to be read.

    `schema` overrides the types of some columns. A text format parses straight to them; what a
    table returns in another type is cast afterwards. `settings` are the format's own options.
    A bad record goes to `rejects.add`, which raises unless the caller chose to skip.
    """

    key: str | None = None
    schema: Mapping[str, DataType] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    rejects: Rejects = field(default_factory=Rejects)
    settings: Mapping[str, Any] = field(default_factory=dict)
    workers: Workers | None = None
    #: The name for a column of each row's file.
    source_column: str | None = None


@frozen()
class WriteOptions:
    """How the caller wants a file to be written. Unless `lossy`, no value may change."""

    key: str | None = None
    lossy: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: For a setting that names a file to read. They may hold secrets.
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)


class Condition(NamedTuple):
    """`column <test> value`, by the rules of frames: NaN is highest, and a null passes nothing.

    The value of `in` is a tuple. That of `passes` is a function from the column to a flag for each
    row, and is given only for a table's `path_column`.
    """

    column: str
    test: Literal["==", "!=", "<", "<=", ">", ">=", "in", "is_null", "is_not_null", "passes"]
    value: Any = None


@frozen()
class Request:
    """The part of a table that is wanted.

    `columns` must be honoured, in order; None means all, and with none the batches still have their
    lengths. The rest are hints: a table may leave out rows that fail one of the `conditions`,
    and may stop after the first `limit` rows.
    """

    columns: tuple[str, ...] | None = None
    conditions: tuple[Condition, ...] = ()
    limit: int | None = None


class Statistics(NamedTuple):
    """What a file says of one column in some rows; None where it says nothing.

    The bounds leave out nulls and NaN. They are bytes for text, ticks for times, the unscaled
    integer for decimals, and otherwise numbers.
    """

    type: DataType
    rows: int
    null_count: int | None = None
    lowest: Any = None
    highest: Any = None
    #: Whether the bounds are the very least and greatest values, with no NaN hidden beside them.
    is_exact: bool = False
    #: An estimate of the number of distinct values. It is close for keys that are clustered or
    #: evenly drawn, low for skewed ones, and only an upper limit where the file has no dictionary.
    distinct: int | None = None
    #: Whether each morsel's values start no lower than those of the one before it end.
    is_clustered: bool = False


class Split(NamedTuple):
    """Some consecutive rows of a file, for another process to read.

    `open` pickles. Given the file there, it returns a table of just these rows, with no type pass.
    """

    open: Callable[[File, ReadOptions], Table]
    nbytes: int
    rows: int | None = None


class Table(ABC):
    """The rows of one file. Opening it is cheap; asking for `schema` may take a pass over it."""

    @property
    @abstractmethod
    def schema(self) -> Schema:
        """The columns with their final types, and the file's attrs."""

    @abstractmethod
    def morsels(self, request: Request) -> Iterator[Morsel]:
        """The rows in order, in the types of `schema`."""

    @property
    def names(self) -> Sequence[str]:
        """The column names, for a format that knows them sooner than their types."""
        return list(self.schema)

    @property
    def row_count(self) -> int | None:
        """The number of rows, where the file states it or the type pass has counted them."""
        return None

    @property
    def notes(self) -> Mapping[str, str]:
        """What was inferred or skipped, such as `{"separator": "';'"}`, for `tabular schema`."""
        return {}

    @property
    def path_column(self) -> str | None:
        """The column that names each row's file, so that any filter on it can spare reading."""
        return None

    def select(self, request: Request) -> Schema:
        """The wanted columns."""
        return self.schema if request.columns is None else self.schema.select(request.columns)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        """All the wanted rows at once. A text format guesses the types here, and checks them."""
        schema = self.select(request)
        return schema, gather_morsels(
            self.morsels(request), schema, getattr(self, "name", "the table")
        )

    def statistics(self, name: str) -> Statistics | None:
        """What the file says of a whole column, without reading its rows."""
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if a file has changed, as reading it would. Call it to answer from statistics."""

    def blocks(self, request: Request) -> BlockSource | None:
        """The same rows as `morsels`, for a compiled pipeline, if the format can give them so."""
        return None

    def unite(self, tables: Sequence[Table]) -> UnitedShards | None:
        """These shards, this the first, as one table, if they are alike enough to be read so."""
        return None

    def read_together(
        self, tables: Sequence[Table], request: Request
    ) -> tuple[Schema, Batch] | None:
        """`read` of all these shards, this the first, if that can spare a type pass; else None."""
        return None

    def splits(self, request: Request, about_bytes: int | None) -> Sequence[Split] | None:
        """The rows in order, in splits of about so many bytes of the file, or with None in one.

        The default, None, has the other process open the whole file afresh.
        """
        return None

    def preview(self, rows: int) -> tuple[Batch, bool]:
        """The first rows, reading only the start, and whether their types are provisional."""
        batches = [Batch.empty(self.schema)]
        for morsel in self.morsels(Request(limit=rows)):
            batches.append(run_morsel(morsel, Workspace()))
            if sum(map(len, batches)) >= rows:
                break
        return Batch.concat(batches).slice(0, rows), False


class UnitedShards(Table):
    """Shards of one schema, which are pruned and decoded together at little cost for each."""

    @abstractmethod
    def shard_blocks(self, request: Request) -> tuple[BlockSource, Array] | None:
        """`blocks` with each morsel inside one shard, and the number of that shard."""


class Unreadable(Table):
    """A shard that is skipped."""

    def __init__(self, error: FormatError) -> None:
        self._error = error

    @property
    def schema(self) -> Schema:
        raise self._error

    def morsels(self, request: Request) -> Iterator[Morsel]:
        raise self._error


class Writer(ABC):
    """Writes one file, batch by batch. Its path is temporary, and is removed after a failure."""

    def encode(self, batch: Batch) -> Any:
        """Prepare a batch for `write`. This runs on any thread, for several batches at once."""
        return batch

    @abstractmethod
    def write(self, encoded: Any) -> None:
        """Append what `encode` gave. This is called in order."""

    @abstractmethod
    def close(self) -> None:
        """Finish the file."""

    def abort(self) -> None:
        """Let go of the file after a failure."""
        self.close()


@frozen()
class Format:
    """A file format. A package adds one through the entry point group `tabular.formats`.

    `recognises` sees the start of the decompressed file. `open` gets all the shards at once and
    gives a table for each, so that a format which infers types can infer them across shards.
    `writer` refuses, with a `SchemaError` that names the column, a schema that it cannot hold.
    `keys` lists the tables in a file that can have several.

    A format `of_records` is a run of records with no index, so the start of a file can be read
    alone. Its `open` also takes files that only workers read; see `record_table`. `join` gives
    back some shards in order, with each run of them that can be read as one as a `JoinedFile`.
    """

    name: str
    suffixes: Sequence[str]
    recognises: Callable[[bytes], bool]
    open: Callable[[Sequence[File], ReadOptions], Sequence[Table]] | None = None
    writer: Callable[[Path, Schema, WriteOptions], Writer] | None = None
    load_tensors: Callable[[File, ReadOptions], Mapping[str, Tensor]] | None = None
    save_tensors: Callable[[Mapping[str, Tensor], Path, WriteOptions], None] | None = None
    keys: Callable[[File, ReadOptions], Sequence[str]] | None = None
    read_settings: Sequence[str] = ()
    write_settings: Sequence[str] = ()
    of_records: bool = False
    #: Whether it is a way to read files of other formats, and so is used only if asked for.
    fits_any_file: bool = False
    join: Callable[[Sequence[File], ReadOptions], Iterable[File]] | None = None


def deferred(module: str, name: str, **settings: Any) -> Callable[..., Any]:
    """A function or class that is imported when called: detection must not load every reader."""
    return partial(_call_imported, module, name, **settings)  # unlike a closure, it pickles


def _call_imported(module: str, name: str, /, *given: Any, **settings: Any) -> Any:
    return getattr(import_module(module), name)(*given, **settings)


def open_each(open_table: Callable[[File, ReadOptions], Table]) -> Callable[..., list[Table]]:
    """`Format.open` for a format whose files have types of their own."""
    return partial(_open_each, open_table)


def _open_each(
    open_table: Callable[[File, ReadOptions], Table], files: Sequence[File], options: ReadOptions
) -> list[Table]:
    return [open_table(file, options) for file in files]


def given_morsel(batch: Batch) -> Morsel:
    """A morsel for rows that are already in memory."""
    return lambda _: batch


def run_morsel(morsel: Morsel, workspace: Workspace) -> Batch:
    with workspace.scope():
        return morsel(workspace)


def run_morsels(morsels: Iterator[Morsel], ahead: int | None = None) -> Generator[Batch]:
    """The batches of some morsels in order, read in parallel."""
    return map_morsels(lambda batch: batch, morsels, ahead)


def gather_morsels(morsels: Iterator[Morsel], schema: Schema, name: str) -> Batch:
    """The rows as one batch, or a `LimitError` as soon as there would be no room to join them."""
    batches, total = [], 0
    with closing(run_morsels(morsels)) as stream:
        for batch in stream:
            batches.append(batch)
            # Batches share their dictionaries.
            own = (
                c.codes if isinstance(c, DictionaryColumn) else c for c in batch.columns.values()
            )
            check_fits_memory(total := total + sum(column.nbytes for column in own), name)
    return Batch.concat(batches) if batches else Batch.empty(schema)


def map_morsels(
    function: Callable[[Batch], R], morsels: Iterable[Morsel], ahead: int | None = None
) -> Generator[R]:
    """`function` of each morsel's batch, in order. Both run in parallel."""
    workspaces = WorkspacePool()

    def run(morsel: Morsel) -> R:
        with workspaces.borrow() as workspace:
            batch = morsel(workspace)
        return function(batch)

    return parallel_stream(run, morsels, ahead)


def runs_of(
    items: Iterable[T], size: Callable[[T], int], about_bytes: int | None
) -> Iterator[list[T]]:
    """The items in order, in runs that come nearest to a size; with None, in one run.

    >>> list(runs_of([4, 4, 4, 30, 1], int, 10))
    [[4, 4, 4], [30], [1]]
    """
    run: list[T] = []
    total = 0
    for item in items:
        nbytes = size(item)
        if run and about_bytes is not None and total + nbytes / 2 > about_bytes:
            yield run
            run, total = [], 0
        run.append(item)
        total += nbytes
    if run:
        yield run
