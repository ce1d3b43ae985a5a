"""MATLAB's MAT-files of level 5, which versions 5 to 7 save. Those of version 7.3 are HDF5."""

from __future__ import annotations

from tabular.formats.protocol import Format, deferred, open_each

HEADER_BYTES = 128


def recognises(head: bytes) -> bool:
    """Text, then the version and a mark of the byte order."""
    is_marked = head[124:HEADER_BYTES] in (b"\0\1IM", b"\1\0MI")
    return is_marked and all(32 <= byte < 127 for byte in head[:4])


FORMATS = (
    Format(
        "mat",
        suffixes=(),  # `.mat` is as often HDF5, or a matrix as text
        recognises=recognises,
        open=open_each(deferred(f"{__name__}.reader", "open_table")),
        keys=deferred(f"{__name__}.reader", "keys"),
        load_tensors=deferred(f"{__name__}.reader", "load_tensors"),
        read_settings=("mmap",),
    ),
)
