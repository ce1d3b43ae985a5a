"""HDF5, and so netCDF-4, MATLAB 7.3, Keras, AnnData and pandas stores. Nothing is unpickled."""

from __future__ import annotations

from tabular_io.tensor_tables import deferred_format

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def recognises(head: bytes) -> bool:
    """The signature comes first, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(1 << power for power in range(9, len(head).bit_length())))
    return any(head.startswith(SIGNATURE, offset) for offset in offsets)


FORMATS = (
    deferred_format(
        "hdf5",
        [".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc"],
        recognises,
        __name__,
        read_settings=["allow_external", "raw", "variables", "rows"],
        write_settings=["compression"],
    ),
)
