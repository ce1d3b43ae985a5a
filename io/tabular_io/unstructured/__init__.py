"""Data that is not yet a table: whole files, lines of text, and WebDataset's tar archives."""

from __future__ import annotations

from tabular.formats.protocol import Format, deferred, open_each


def is_tar_header(block: bytes) -> bool:
    """Whether these bytes start with 512 that add up to the checksum among them."""
    stated = block[148:156].strip(b"\0 ")
    if len(block) < 512 or not stated or stated.strip(b"01234567"):
        return False
    return int(stated, 8) == sum(block[:512].replace(b"\0", b"")) - sum(block[148:156]) + 8 * 32


def _never(head: bytes) -> bool:
    return False


FORMATS = (
    Format(
        "webdataset",
        suffixes=(".tar", ".tgz"),
        recognises=is_tar_header,
        open=open_each(deferred(f"{__name__}.webdataset", "SampleTable")),
    ),
    Format(
        "lines",
        suffixes=(),
        recognises=_never,
        open=open_each(deferred(f"{__name__}.lines", "LineTable")),
        read_settings=("encoding",),
        of_records=True,
        fits_any_file=True,
    ),
    Format(
        "files",
        suffixes=(),
        recognises=_never,
        open=open_each(deferred(f"{__name__}.files", "FileTable")),
        fits_any_file=True,
    ),
)
