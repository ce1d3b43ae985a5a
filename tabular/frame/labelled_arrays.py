"""Frames from labelled arrays: netCDF files, Zarr stores and xarray's datasets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tabular.formats.limits import Limits
from tabular.formats.protocol import Request, deferred
from tabular.formats.storage.sources import Source
from tabular.formats.storage.stores import StorageOptions
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.read_scan import Types, read, scan

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice

Names: TypeAlias = str | Sequence[str] | None


def read_netcdf(
    source: Source,
    variables: Names = None,
    rows: Names = None,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The variables of a netCDF file, classic or 4, decoded by the CF conventions.

    `rows` names the dimensions that become rows, by default all; the others are the axes of tensor
    cells. `variables` picks some, which come with their coordinates, and `key` picks a group. The
    other arguments are those of `read`. It needs the extra `xarray`.

    >>> import io, tabular as tb
    >>> rain = tb.Frame({"day": [1, 1, 2, 2], "site": [7, 8, 7, 8], "mm": [0.5, 1.0, 2.0, 0.0]})
    >>> rain.write(file := io.BytesIO(), format="netcdf", dims=["day", "site"])
    >>> tb.read_netcdf(file.getvalue(), rows="day")["mm"].tensor.sum().to_list()
    [1.5, 2.0]
    """
    return read(
        source,
        format="netcdf",
        variables=variables,
        rows=rows,
        columns=columns,
        key=key,
        schema=schema,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def scan_netcdf(
    source: Source,
    variables: Names = None,
    rows: Names = None,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_netcdf` as a query, in which a filter on a coordinate skips chunks; see `scan`."""
    return scan(
        source,
        format="netcdf",
        variables=variables,
        rows=rows,
        columns=columns,
        key=key,
        schema=schema,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


def read_zarr(
    source: Source,
    variables: Names = None,
    rows: Names = None,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
) -> Frame:
    """The variables of a Zarr store, of version 2 or 3. The arguments are those of `read_netcdf`.

    >>> import tempfile, tabular as tb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tb.Frame({"day": [1, 2], "mm": [0.5, None]}).write(f"{folder}/a.zarr", dims="day")
    ...     tb.read_zarr(f"{folder}/a.zarr").to_dict()
    {'day': [1, 2], 'mm': [0.5, None]}
    """
    return read(
        source,
        format="zarr",
        variables=variables,
        rows=rows,
        columns=columns,
        key=key,
        schema=schema,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
    )


def scan_zarr(
    source: Source,
    variables: Names = None,
    rows: Names = None,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    schema: Types | None = None,
    limits: Limits | None = None,
    source_column: str | None = None,
    storage_options: StorageOptions = None,
    cluster: ClusterChoice = None,
) -> LazyFrame:
    """`read_zarr` as a query, in which a filter on a coordinate skips chunks; see `scan`."""
    return scan(
        source,
        format="zarr",
        variables=variables,
        rows=rows,
        columns=columns,
        key=key,
        schema=schema,
        limits=limits,
        source_column=source_column,
        storage_options=storage_options,
        cluster=cluster,
    )


def from_xarray(dataset: Any, rows: Names = None) -> Frame:
    """A copy of an `xarray.Dataset` or `DataArray`, with `rows` as in `read_netcdf`.

    NaN is xarray's missing value, so outside a tensor cell it becomes null.

    >>> import tabular as tb, xarray as xr
    >>> rain = xr.DataArray([0.5, float("nan")], {"day": [1, 2]}, name="mm")
    >>> tb.from_xarray(rain).to_dict()
    {'day': [1, 2], 'mm': [0.5, None]}
    """
    schema, batch = deferred("tabular_io.labelled.table", "dataset_table")(dataset, rows).read(
        Request()
    )
    return Frame._of(batch, schema)
