"""The description of a Parquet scan: which column chunks of which files are to be decoded.

The metadata side fills in these tables, and the page decoders need nothing else of a footer.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any, NamedTuple

from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import FormatError
from tabular.formats.storage.file import File
from tabular.jit import Array


class Physical(IntEnum):
    """`Type` in `parquet.thrift`."""

    BOOLEAN = 0
    INT32 = 1
    INT64 = 2
    INT96 = 3
    FLOAT = 4
    DOUBLE = 5
    BYTE_ARRAY = 6
    FIXED_LEN_BYTE_ARRAY = 7


#: pyarrow's name for each `CompressionCodec` that the page decoders take.
CODECS = {0: "none", 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
ZSTD = 6
#: The bits of `Chunk.ENCODINGS` for `PLAIN_DICTIONARY` and `RLE_DICTIONARY`.
CODED = 1 << 2 | 1 << 8


class Group(IntEnum):
    """The words that describe a row group."""

    #: An index into `Scan.files`.
    FILE = 0
    #: Its place in that file, from 0.
    NUMBER = 1
    ROWS = 2


class Chunk(IntEnum):
    """The words that describe a column chunk, as the footer states them."""

    #: The offset of its first page, which is the dictionary if it has one.
    START = 0
    STORED_SIZE = 1
    PLAIN_SIZE = 2
    CODEC = 3
    VALUES = 4
    #: Negative if unknown.
    NULL_COUNT = 5
    #: A bit for each `Encoding`.
    ENCODINGS = 6
    PHYSICAL = 7
    TYPE_LENGTH = 8
    MAX_DEFINITION = 9
    #: In a list, the definition level from which there is an item; otherwise 0.
    LIST_DEFINITION = 10
    #: The leaf's number in its file.
    LEAF = 11


class StoredColumn(NamedTuple):
    type: DataType
    #: Its places on the second axis of `Scan.chunks`.
    leaves: range
    #: Whether our kernels decode it, and not pyarrow.
    is_native: bool


class Scan(NamedTuple):
    """Some columns of some row groups, in the order in which they are wanted."""

    columns: Mapping[str, StoredColumn]
    files: Sequence[File]
    #: int64, row groups by `Group`. None is empty.
    groups: Array
    #: int64, row groups by leaves by `Chunk`.
    chunks: Array
    #: Given a file's index, the leaves to keep as dictionaries and the file: pyarrow's reader.
    open_reader: Callable[[int, Sequence[int], File], AbstractContextManager[Any]]
    #: int64 rows of a group's index, a first row and a stop, if other rows need not be given.
    ranges: Array | None = None

    @property
    def is_flat(self) -> bool:
        """Whether every column can be a vector of a pipeline."""
        return all(c.is_native and _is_scalar(c.type) for c in self.columns.values())

    def file_of(self, group: int) -> File:
        file: File = self.files[self.groups.item(group, Group.FILE)]
        return file

    def damage(self, group: int, name: str, reason: str, offset: int) -> FormatError:
        """The error for a column chunk that cannot be decoded, unless its file has changed."""
        (file := self.file_of(group)).check_unchanged()
        place = f"row group {self.groups.item(group, Group.NUMBER) + 1}, column {name!r}"
        known = offset if 0 <= offset <= file.size else None
        return FormatError(file.name, f"{place}: {reason}", offset=known)


def _is_scalar(kind: DataType) -> bool:
    layout = types.fixed_layout(kind)
    return types.is_text(kind) or (layout is not None and not isinstance(kind, types.TensorType))


def leaf_type(kind: DataType) -> DataType:
    """The type of a list's items or of a tensor's elements; any other type as it is."""
    if isinstance(kind, types.List):
        return kind.item
    return kind.dtype if isinstance(kind, types.TensorType) else kind


def can_decode(
    kind: DataType, physical: int, type_length: int, max_definition: int, max_repetition: int
) -> bool:
    """Whether our kernels can read such a leaf, given that it holds the type's own numbers."""
    is_nested, kind = isinstance(kind, types.List | types.TensorType), leaf_type(kind)
    if max_repetition != is_nested or max_definition > 1 + 2 * is_nested or not _is_scalar(kind):
        return False
    if types.is_text(kind):
        return physical == Physical.BYTE_ARRAY
    if isinstance(kind, types.Decimal):
        if kind.precision > types.DECIMAL_DIGITS:
            return False
        is_bytes = physical == Physical.FIXED_LEN_BYTE_ARRAY and 0 < type_length <= 16
        return is_bytes or physical in (Physical.INT32, Physical.INT64)
    layout = types.fixed_layout(kind)
    assert layout is not None
    if layout[0].name == "float16":
        return physical == Physical.FIXED_LEN_BYTE_ARRAY and type_length == 2
    return not layout[1] and _PHYSICAL.get(layout[0].name) == physical


_PHYSICAL = {
    "bool": Physical.BOOLEAN,
    "float32": Physical.FLOAT,
    "float64": Physical.DOUBLE,
    **{
        f"{sign}int{bits}": Physical.INT64 if bits == 64 else Physical.INT32
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
