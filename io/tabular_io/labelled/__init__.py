"""Labelled arrays, through xarray: netCDF, classic and 4, and Zarr 2 and 3."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tabular.errors import TabularError
from tabular.formats.protocol import Format, deferred

#: The subgroup in which a file that was written from a frame says so.
OWN_GROUP = "_tabular"


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        advice = "in a clone of tabular, run: pip install '.[xarray]'"
        raise TabularError(f"netCDF, Zarr and xarray's datasets need {name}; {advice}") from error


def _netcdf(name: str, recognises: Callable[[bytes], bool]) -> Format:
    return Format(
        name,
        [".nc"],
        recognises,
        open=deferred(f"{__name__}.netcdf", "open_tables"),
        keys=deferred(f"{__name__}.netcdf", "keys"),
        writer=deferred(f"{__name__}.netcdf", "writer"),
        read_settings=("variables", "rows", "allow_external"),
        write_settings=("dims", "compression"),
    )


FORMATS = (
    _netcdf("netcdf", lambda head: head[:4] in (b"CDF\1", b"CDF\2", b"CDF\5")),
    # Detection finds HDF5 first, so this is reached only by asking for netCDF.
    _netcdf("netcdf4", lambda head: head.startswith(b"\x89HDF")),
)
