"""Parquet's footer as a table: the place, the encodings and the statistics of each column chunk.

pyarrow can tell these too, but makes an object of each, and aborts on certain kinds of damage.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.file import File
from tabular_io.parquet.thrift import StructParser, bytes_at

_MAGIC = b"PAR1"
# No writer describes a chunk in much less.
_USUAL_CHUNK_BYTES = 48


class Field(IntEnum):
    """The columns of a footer's table. What the file does not state is negative."""

    #: In the row of a row group: the place of its own struct, and its number of rows.
    GROUP = 0
    ROWS = 1
    #: The others are in the row of a chunk. Bounds are places in the footer.
    IS_ELSEWHERE = 2
    ENCODINGS = 3
    CODEC = 4
    VALUES = 5
    PLAIN_SIZE = 6
    STORED_SIZE = 7
    DATA_OFFSET = 8
    DICTIONARY_OFFSET = 9
    SIGNED_LOWEST = 10
    SIGNED_HIGHEST = 11
    LOWEST = 12
    HIGHEST = 13
    IS_LOWEST_EXACT = 14
    IS_HIGHEST_EXACT = 15
    NULL_COUNT = 16
    DISTINCT_COUNT = 17
    NAN_COUNT = 18
    BLOOM_OFFSET = 19
    OFFSET_INDEX = 20
    OFFSET_INDEX_SIZE = 21
    COLUMN_INDEX = 22
    COLUMN_INDEX_SIZE = 23


# The ids of `parquet.thrift`.
_GROUPS, _CHUNKS, _DETAILS, _STATISTICS = (4,), (4, 1), (4, 1, 3), (4, 1, 3, 12)
_PARSER = StructParser(
    {
        # In the file's own row: the total of rows, the schema, the key-value metadata, the writer.
        **{(field,): column for column, field in enumerate((3, 2, 5, 6), 1)},
        _GROUPS: Field.GROUP,
        (*_GROUPS, 3): Field.ROWS,
        (*_CHUNKS, 1): Field.IS_ELSEWHERE,  # in another file
        (*_CHUNKS, 8): Field.IS_ELSEWHERE,  # encrypted
        (*_CHUNKS, 4): Field.OFFSET_INDEX,
        (*_CHUNKS, 5): Field.OFFSET_INDEX_SIZE,
        (*_CHUNKS, 6): Field.COLUMN_INDEX,
        (*_CHUNKS, 7): Field.COLUMN_INDEX_SIZE,
        (*_DETAILS, 2): Field.ENCODINGS,
        (*_DETAILS, 4): Field.CODEC,
        (*_DETAILS, 5): Field.VALUES,
        (*_DETAILS, 6): Field.PLAIN_SIZE,
        (*_DETAILS, 7): Field.STORED_SIZE,
        (*_DETAILS, 9): Field.DATA_OFFSET,
        (*_DETAILS, 11): Field.DICTIONARY_OFFSET,
        (*_DETAILS, 14): Field.BLOOM_OFFSET,
        (*_STATISTICS, 1): Field.SIGNED_HIGHEST,
        (*_STATISTICS, 2): Field.SIGNED_LOWEST,
        (*_STATISTICS, 3): Field.NULL_COUNT,
        (*_STATISTICS, 4): Field.DISTINCT_COUNT,
        (*_STATISTICS, 5): Field.HIGHEST,
        (*_STATISTICS, 6): Field.LOWEST,
        (*_STATISTICS, 7): Field.IS_HIGHEST_EXACT,
        (*_STATISTICS, 8): Field.IS_LOWEST_EXACT,
        (*_STATISTICS, 9): Field.NAN_COUNT,
    },
    row_lists=(_GROUPS, _CHUNKS),
)


class Description(NamedTuple):
    """What a footer says of the columns, as it spells it. Most shards of a dataset share one."""

    schema: bytes
    metadata: bytes
    writer: bytes

    def empty_file(self) -> bytes:
        """A Parquet file of these columns and no row groups, which pyarrow opens quickly."""
        # A field's header is its distance from the one before in four bits, then its kind.
        metadata = b"\x19" + self.metadata if self.metadata else b""
        footer = b"\x15\x02\x19" + self.schema + b"\x16\x00\x19\x0c" + metadata + b"\0"
        return _MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC


class Footer:
    """`table` has a row for each row group, followed by one for each of its chunks.

    Damage raises `ValueError`.
    """

    def __init__(self, file: File) -> None:
        self.data = data = _read_footer(file)
        table = _PARSER.parse(data, len(data) // _USUAL_CHUNK_BYTES + 2)
        groups, self._stated_rows, schema, metadata, writer = table[0, :5].tolist()
        if min(groups, self._stated_rows, schema) < 0:
            raise ValueError("it lacks the schema, the row groups or the number of rows")
        self.table = table[1:]
        self.description = Description(
            bytes_at(data, schema), bytes_at(data, metadata), bytes_at(data, writer)
        )

    def count_rows(self, leaves: int) -> list[int]:
        """The rows in each row group, all of which must have so many chunks."""
        starts = (self.table[:, 0] >= 0).nonzero()[0].tolist()
        counts: list[int] = self.table[:: leaves + 1, 1].tolist()
        if [*starts, len(self.table)] != list(range(0, len(self.table) + 1, leaves + 1)):
            raise ValueError("a row group does not have the columns of the file")
        # Some writers leave the total at zero.
        total = sum(counts)
        if min(counts, default=0) < 0 or self._stated_rows not in (0, total) or total >> 53:
            raise ValueError("its row groups do not add up to its number of rows")
        return counts


def _read_footer(file: File) -> bytes:
    tail = file.read_tail()
    if (ending := tail[-4:]) != _MAGIC:
        cut = "the Parquet footer is missing; the file is cut short, or is not Parquet"
        raise FormatError(file.name, "it is encrypted" if ending == b"PARE" else cut)
    size = int.from_bytes(tail[-8:-4], "little")
    if size + 8 > min(file.size, 1 << 31):
        raise ValueError(f"it claims to take {size:,} bytes, in a file of {file.size:,}")
    return tail[-8 - size : -8] if size + 8 <= len(tail) else file.read(file.size - 8 - size, size)
