"""Zarr as a format of its own, so that a folder's netCDF files and its stores are told apart."""

from __future__ import annotations

from tabular.formats.protocol import Format, deferred
from tabular.formats.storage.zarr_folder import ZarrFolder

_MODULE = "tabular_io.labelled.zarr_store"

FORMATS = (
    Format(
        "zarr",
        [".zarr"],
        lambda head: head == ZarrFolder.HEAD,
        open=deferred(_MODULE, "open_tables"),
        keys=deferred(_MODULE, "keys"),
        writer=deferred(_MODULE, "writer"),
        read_settings=("variables", "rows"),
        write_settings=("dims", "compression", "zarr_format"),
    ),
)
