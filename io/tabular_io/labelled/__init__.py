"""Labelled arrays, through xarray: netCDF, classic and 4, and Zarr 2 and 3."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from tabular.errors import TabularError
from tabular.formats.protocol import Format, deferred
from tabular.formats.storage.zarr_folder import ZarrFolder

#: The subgroup in which a file that was written from a frame says so.
OWN_GROUP = "_tabular"


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        advice = "in a clone of tabular, run: pip install '.[xarray]'"
        raise TabularError(f"netCDF, Zarr and xarray's datasets need {name}; {advice}") from error


def _format(
    name: str, suffixes: Sequence[str], recognises: Callable[[bytes], bool], module: str
) -> Format:
    is_zarr = name == "zarr"
    return Format(
        name,
        suffixes,
        recognises,
        open=deferred(f"{__name__}.{module}", "open_tables"),
        keys=deferred(f"{__name__}.{module}", "keys"),
        writer=deferred(f"{__name__}.{module}", "writer"),
        read_settings=("variables", "rows", *["allow_external"] * (not is_zarr)),
        write_settings=("dims", "compression", *["zarr_format"] * is_zarr),
    )


FORMATS = (
    _format("netcdf", [".nc"], lambda head: head[:4] in (b"CDF\1", b"CDF\2", b"CDF\5"), "netcdf"),
    # Detection finds HDF5 first, so this is reached only by asking for netCDF.
    _format("netcdf4", [".nc"], lambda head: head.startswith(b"\x89HDF"), "netcdf"),
    _format("zarr", [".zarr"], lambda head: head == ZarrFolder.HEAD, "zarr_store"),
)
