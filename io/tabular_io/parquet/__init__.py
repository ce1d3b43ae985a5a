"""Parquet: read through pyarrow, but for the large flat columns that `column_chunks` decodes."""

from __future__ import annotations

from tabular.formats.protocol import Format, deferred


def _recognises(head: bytes) -> bool:
    # A CSV can have a column named PAR1, but no control character follows it.
    return head.startswith((b"PAR1", b"PARE")) and any(
        byte < 32 and byte not in b"\t\n\r" for byte in head[4:32]
    )


FORMATS = (
    Format(
        "parquet",
        suffixes=(".parquet", ".parq", ".pq"),
        recognises=_recognises,
        open=deferred(f"{__name__}.reader", "open_tables"),
        writer=deferred(f"{__name__}.writer.file_writer", "ParquetWriter"),
        write_settings=("compression", "compression_level", "row_group_size", "tensors_as_lists"),
    ),
)
