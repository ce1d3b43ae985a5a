"""`read` and `scan` for one format each, with that format's settings spelt out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tabular.formats.limits import Limits
from tabular.formats.storage.sources import Source
from tabular.formats.storage.stores import StorageOptions
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.read_scan import OnError, Types, read, scan
from tabular.plan.expr.suggestions import suggests_keywords

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice


@suggests_keywords
def read_csv(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    sep: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_rows_after_header: int | None = None,
    skip_footer: int | None = None,
    comment: str | None = None,
    names: Sequence[str] | None = None,
    encoding: str | None = None,
    quote: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    null_values: str | Sequence[str] | None = None,
    dayfirst: bool | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The table in delimited text. Whatever is not given is inferred from the whole file.

    `sep` and `quote` are the separator and the quote mark. `header` says whether the first row
    names the columns, and `names` replaces its names. `skip_rows`, `skip_rows_after_header` and
    `skip_footer` count the lines above the header, under it and below the rows, which go to
    `attrs`. A line that starts with `comment` is no row. `decimal` and `thousands` are the marks in
    numbers, `null_values` the spellings of null, and `dayfirst` the order in `01/02/2024`. The
    other arguments are those of `read`.

    >>> import io, tabular as tb
    >>> tb.read_csv(io.StringIO("a;b\\n1,5;-\\n"), decimal=",", null_values="-").to_dict()
    {'a': [1.5], 'b': [None]}
    """
    return read(
        source,
        format="csv",
        columns=columns,
        sep=sep,
        header=header,
        skip_rows=skip_rows,
        skip_rows_after_header=skip_rows_after_header,
        skip_footer=skip_footer,
        comment=comment,
        names=names,
        encoding=encoding,
        quote=quote,
        decimal=decimal,
        thousands=thousands,
        null_values=null_values,
        dayfirst=dayfirst,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


@suggests_keywords
def scan_csv(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    sep: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_rows_after_header: int | None = None,
    skip_footer: int | None = None,
    comment: str | None = None,
    names: Sequence[str] | None = None,
    encoding: str | None = None,
    quote: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    null_values: str | Sequence[str] | None = None,
    dayfirst: bool | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_csv` as a query; see `scan`."""
    return scan(
        source,
        format="csv",
        columns=columns,
        sep=sep,
        header=header,
        skip_rows=skip_rows,
        skip_rows_after_header=skip_rows_after_header,
        skip_footer=skip_footer,
        comment=comment,
        names=names,
        encoding=encoding,
        quote=quote,
        decimal=decimal,
        thousands=thousands,
        null_values=null_values,
        dayfirst=dayfirst,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


@suggests_keywords
def read_excel(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_rows_after_header: int | None = None,
    skip_footer: int | None = None,
    names: Sequence[str] | None = None,
    null_values: str | Sequence[str] | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The table in a sheet of an xlsx, xls or ods workbook. It needs the `excel` extra.

    `key` is the sheet's name, and is needed if several hold something. The other arguments are
    those of `read_csv`.

    >>> import io, openpyxl, tabular as tb
    >>> book, file = openpyxl.Workbook(), io.BytesIO()
    >>> for row in ["agent", "cases"], ["007", 12]:
    ...     book.active.append(row)
    >>> book.save(file)
    >>> tb.read_excel(file.getvalue(), key="Sheet").to_dict()
    {'agent': ['007'], 'cases': [12]}
    """
    return read(
        source,
        format="excel",
        columns=columns,
        key=key,
        header=header,
        skip_rows=skip_rows,
        skip_rows_after_header=skip_rows_after_header,
        skip_footer=skip_footer,
        names=names,
        null_values=null_values,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def read_json(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    encoding: str | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The table in JSON or JSON Lines. Objects become structs and arrays lists.

    `key="data.items"` picks a nested array, and `encoding` is that of a file that is not Unicode.
    The other arguments are those of `read`.
    """
    return read(
        source,
        format="json",
        columns=columns,
        key=key,
        encoding=encoding,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


@suggests_keywords
def scan_json(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    encoding: str | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_json` as a query; see `scan`."""
    return scan(
        source,
        format="json",
        columns=columns,
        key=key,
        encoding=encoding,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


@suggests_keywords
def read_parquet(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The table in Parquet, with its page checksums verified. The arguments are those of `read`."""
    return read(
        source,
        format="parquet",
        columns=columns,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


@suggests_keywords
def scan_parquet(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_parquet` as a query; see `scan`."""
    return scan(
        source,
        format="parquet",
        columns=columns,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


@suggests_keywords
def read_arrow(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The table in an Arrow IPC file or stream, validated. The arguments are those of `read`."""
    return read(
        source,
        format="arrow",
        columns=columns,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


@suggests_keywords
def scan_arrow(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_arrow` as a query; see `scan`."""
    return scan(
        source,
        format="arrow",
        columns=columns,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


def read_tfrecord(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    raw: bool = False,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The features of Example or SequenceExample records, a column each, with no schema needed.

    With `raw=True`, any records are one binary column. The other arguments are those of `read`.
    """
    return read(
        source,
        format="tfrecord",
        columns=columns,
        raw=raw,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def scan_tfrecord(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    raw: bool = False,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_tfrecord` as a query; see `scan`."""
    return scan(
        source,
        format="tfrecord",
        columns=columns,
        raw=raw,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


def read_hdf5(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    allow_external: bool = False,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """A compound dataset, a group of datasets, a single dataset or a pandas store, as a table.

    `key` is its path in the file. Links to other files must stay in or under this file's folder,
    unless `allow_external=True`. The other arguments are those of `read`.
    """
    return read(
        source,
        format="hdf5",
        columns=columns,
        key=key,
        allow_external=allow_external,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def scan_hdf5(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    allow_external: bool = False,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_hdf5` as a query; see `scan`."""
    return scan(
        source,
        format="hdf5",
        columns=columns,
        key=key,
        allow_external=allow_external,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


def read_onnx(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    allow_external: bool = False,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """A table about a model: `key` is `"tensors"`, `"nodes"`, `"inputs"` or `"outputs"`.

    For the weights themselves, see `load_tensors`. The other arguments are those of `read`.
    """
    return read(
        source,
        format="onnx",
        columns=columns,
        key=key,
        allow_external=allow_external,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def read_numpy(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The arrays of an npy or npz file as columns or, with `key="tensors"`, a table about them.

    Nothing is unpickled. The other arguments are those of `read`.
    """
    return read(
        source,
        format="npy",
        columns=columns,
        key=key,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def read_safetensors(
    source: Source,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    on_error: OnError = "raise",
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """A table about the tensors of a checkpoint, or the columns of a frame that was written so.

    For the tensors themselves, see `load_tensors`. The other arguments are those of `read`.
    """
    return read(
        source,
        format="safetensors",
        columns=columns,
        key=key,
        schema=schema,
        on_error=on_error,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )
