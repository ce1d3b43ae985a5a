"""Frames from files: `read` loads the rows now, and `scan` leaves that to the query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tabular.errors import SchemaError
from tabular.formats.limits import Limits
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tabular.formats.scan.dataset import Dataset
from tabular.formats.storage.sources import Source
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.plan.expr.suggestions import suggests_keywords
from tabular.plan.nodes import Scan

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice, ClusterMap

OnError: TypeAlias = Literal["raise", "skip"]
Types: TypeAlias = Mapping[str, Any]


@suggests_keywords
def read(
    source: Source,
    *,
    format: str | None = None,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    **settings: Any,
) -> Frame:
    """The table in a file, with its format, compression and types taken from its bytes.

    `source` is a path, glob, folder, URL, file object, `"-"` for standard input, or a list of
    them. Shards are matched by column name, and `key=value` folders become columns.
    `key` picks one table in a file that has several. `schema` overrides the types of some columns.
    With `on_error="skip"`, bad records are left out and listed in the frame's `rejects`.
    `source_column` names a further column, which holds the path of each row's file.
    `format="lines"` gives a row for each `line`, and `"files"` the `path` and `bytes` of each file.
    `settings` are the format's own, as in `read_csv`, and `storage_options`, fsspec's for a URL.

    >>> import io, tabular as tb
    >>> tb.read(io.BytesIO(b"zip,n\\n01234,1\\n99501,\\n")).to_dict()
    {'zip': ['01234', '99501'], 'n': [1, None]}
    """
    dataset = open_dataset(
        source,
        format=format,
        key=key,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        **settings,
    )
    return _load_frame(dataset, columns)


@suggests_keywords
def scan(
    source: Source,
    *,
    format: str | None = None,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    cluster: ClusterChoice = None,
    source_column: str | None = None,
    **settings: Any,
) -> LazyFrame:
    """A query over a file, which reads only the columns and rows that it needs, as a stream.

    The arguments are those of `read`. CSV, JSON and TFRecord take one full pass to find their
    types, unless `schema` gives them all. With a `cluster`, as in `LazyFrame.collect`, its workers
    make that pass, and `collect` and `write` run there too.
    """
    dataset = open_dataset(
        source,
        format=format,
        key=key,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        worker_map=None if cluster is None else _map_on(cluster),
        **settings,
    )
    whole = LazyFrame._of(Scan(dataset), cluster)
    if (names := _column_names(columns)) is None:
        return whole
    return whole.select(*names)


def from_arrow(data: Any) -> Frame:
    """A frame of any table that speaks Arrow: pyarrow's, Polars', DuckDB's or pandas'.

    The data is validated, and shared rather than copied where the layouts agree.

    >>> import pyarrow as pa, tabular as tb
    >>> tb.from_arrow(pa.table({"x": [1, None]})).to_dict()
    {'x': [1, None]}
    """
    from tabular.column import arrow

    return Frame._of(*arrow.table_from_arrow(arrow.table_of(data)))


def _map_on(cluster: ClusterChoice) -> ClusterMap:
    from tabular.cluster import ClusterMap

    return ClusterMap(cluster)


def _load_frame(dataset: Dataset, columns: Sequence[str] | None) -> Frame:
    schema, batch = dataset.read(Request(_column_names(columns)))
    dataset.warn_of_rejects()
    return Frame._of(batch, schema, rejects=dataset.rejects.listed())


def _column_names(columns: Sequence[str] | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str | int) else tuple(columns)
    if not all(isinstance(name, str) for name in names):
        raise SchemaError(f"columns= takes a list of names, not {columns!r}")
    return names
