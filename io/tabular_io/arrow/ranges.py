"""Ranged reads of record batches: any rows, straight into one array.

No batch is held whole and nothing is copied twice. A huge compressed batch is first decompressed
to a temporary file. Bounds and the order of offsets are checked here; the values are validated
afterwards, like any others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabular.devices.pool import parallel_ranges
from tabular.errors import SchemaError
from tabular.formats.storage.file import File
from tabular.formats.storage.spool import Spool
from tabular.jit import Array, i64, kernel
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import arrow_source, children_of, pooled
from tabular_io.arrow.messages import BatchMessage

_TEXT = {
    pa.string(): (np.int32, pa.large_string()),
    pa.large_string(): (np.int64, pa.large_string()),
    pa.binary(): (np.int32, pa.large_binary()),
    pa.large_binary(): (np.int64, pa.large_binary()),
}
_LISTS = pa.ListType, pa.LargeListType, pa.MapType
# A compressed buffer starts with its plain size, or with this if it was left as it is.
_LEFT_PLAIN = -1
_SIZE_BYTES = 8


class RowRange(NamedTuple):
    """Some rows of a batch, or some items of a column nested in it."""

    block: BatchMessage
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


class ArrayIndex(NamedTuple):
    """The numbers of an array's node and of its first buffer, which are the same in every batch."""

    node: int = 0
    buffer: int = 0

    def after(self, stored: pa.DataType) -> ArrayIndex:
        """The place of the array that follows one of this type."""
        place = self.of_children(stored)
        for child in children_of(stored):
            place = place.after(child)
        return place

    def of_children(self, stored: pa.DataType) -> ArrayIndex:
        storage = getattr(stored, "storage_type", stored)
        return ArrayIndex(self.node + 1, self.buffer + storage.num_buffers * (storage != pa.null()))


def is_plain(stored: pa.DataType) -> bool:
    """Whether `read_rows` knows the layout of this type."""
    if isinstance(stored, pa.BaseExtensionType):
        return not getattr(stored, "permutation", None) and is_plain(stored.storage_type)
    if isinstance(stored, (*_LISTS, pa.FixedSizeListType, pa.StructType)):
        return all(map(is_plain, children_of(stored)))
    fixed = pa.types.is_primitive, pa.types.is_decimal, pa.types.is_fixed_size_binary
    return stored in _TEXT or stored == pa.null() or any(test(stored) for test in fixed)


def read_rows(
    file: File, stored: pa.DataType, place: ArrayIndex, spans: Sequence[RowRange]
) -> pa.Array:
    """The rows as one array, with 64-bit offsets and with extension types as their storage."""
    stored = getattr(stored, "storage_type", stored)
    spans = [span for span in spans if span.length]
    if any(not 0 <= s.start <= s.stop <= s.block.nodes[place.node][0] for s in spans):
        raise SchemaError("its data is not valid: an offset or a length is out of range")
    length = sum(span.length for span in spans)
    if stored == pa.null():
        return pa.Array.from_buffers(stored, length, [None])
    stored, buffers, children = _contents(file, stored, place, spans)
    has_nulls = any(span.block.nodes[place.node][1] for span in spans)
    validity = pa.py_buffer(_bits(file, place, spans, buffer=0)) if has_nulls else None
    wrapped = [validity, *map(pa.py_buffer, buffers)]
    return pa.Array.from_buffers(stored, length, wrapped, children=children)


def _contents(
    file: File, stored: pa.DataType, place: ArrayIndex, spans: Sequence[RowRange]
) -> tuple[pa.DataType, list[Array], list[pa.Array] | None]:
    """An array's type, its buffers after the validity, and its children."""
    inner = place.of_children(stored)
    if stored in _TEXT:
        offsets, spanned = _offsets(file, place.buffer + 1, spans, _TEXT[stored][0])
        return _TEXT[stored][1], [offsets, _bytes(file, place.buffer + 2, spanned)], None
    if isinstance(stored, _LISTS):
        dtype = np.int64 if isinstance(stored, pa.LargeListType) else np.int32
        offsets, spanned = _offsets(file, place.buffer + 1, spans, dtype)
        items = read_rows(file, stored.field(0).type, inner, spanned)
        return pa.large_list(items.type), [offsets], [items]
    if isinstance(stored, pa.FixedSizeListType):
        items = read_rows(file, stored.value_type, inner, _scaled(spans, stored.list_size))
        return pa.list_(items.type, stored.list_size), [], [items]
    if isinstance(stored, pa.StructType):
        kinds = children_of(stored)
        places = accumulate(kinds, ArrayIndex.after, initial=inner)
        fields = [read_rows(file, *pair, spans) for pair in zip(kinds, places, strict=False)]
        return pa.struct([("", field.type) for field in fields]), [], fields
    if stored == pa.bool_():
        return stored, [_bits(file, place, spans, buffer=1)], None
    return stored, [_bytes(file, place.buffer + 1, _scaled(spans, stored.byte_width))], None


def _scaled(spans: Sequence[RowRange], factor: int) -> list[RowRange]:
    return [RowRange(block, start * factor, stop * factor) for block, start, stop in spans]


def _position(buffer: int, span: RowRange) -> int:
    """Where in the file a span of a buffer's bytes starts."""
    offset, size = span.block.buffers[buffer]
    if not (0 <= span.start <= span.stop <= size and 0 <= offset <= span.block.body_size - size):
        raise SchemaError("its data is not valid: it reaches outside its buffer")
    return span.block.body_offset + offset + span.start


def _bytes(file: File, buffer: int, spans: Sequence[RowRange]) -> Array:
    positions = [_position(buffer, span) for span in spans]
    bounds = list(accumulate((span.length for span in spans), initial=0))
    data = pooled((bounds[-1],), np.uint8)

    def fill(start: int, stop: int) -> None:
        file.read_each((positions[k], data[bounds[k] : bounds[k + 1]]) for k in range(start, stop))

    parallel_ranges(fill, len(spans), _cost(data, spans))
    return data


def _bits(file: File, place: ArrayIndex, spans: Sequence[RowRange], buffer: int) -> Array:
    """A bitmap of the spans. A batch with no nulls may leave out buffer 0, its validity."""
    parts = [np.zeros(0, np.uint8)]
    for span in spans:
        if buffer or span.block.nodes[place.node][1]:
            packed = RowRange(span.block, span.start // 8, (span.stop + 7) // 8)
            flags = np.unpackbits(_bytes(file, place.buffer + buffer, [packed]), bitorder="little")
            parts.append(flags[span.start % 8 :][: span.length])
        else:
            parts.append(np.ones(span.length, np.uint8))
    return np.packbits(np.concatenate(parts), bitorder="little")


def _offsets(
    file: File, buffer: int, spans: Sequence[RowRange], dtype: Any
) -> tuple[Array, list[RowRange]]:
    """The offsets of the rows as if they were one batch, and the spans of what they lead to."""
    fenced = [RowRange(block, start, stop + 1) for block, start, stop in spans]
    raw = _bytes(file, buffer, _scaled(fenced, np.dtype(dtype).itemsize)).view(dtype)
    rows = list(accumulate((span.length for span in spans), initial=0))
    parts = [raw[rows[k] + k : rows[k + 1] + k + 1] for k in range(len(spans))]
    spanned = [RowRange(s.block, int(p[0]), int(p[-1])) for s, p in zip(spans, parts, strict=True)]
    if any(not 0 <= span.start <= span.stop < 2**48 for span in spanned):
        raise SchemaError("its data is not valid: an offset is out of range")
    shifts = list(accumulate((span.length for span in spanned), initial=0))
    offsets = pooled((rows[-1] + 1,), np.int64)
    offsets[0] = 0

    def fill(start: int, stop: int) -> None:
        for k in range(start, stop):
            ends = offsets[rows[k] + 1 : rows[k + 1] + 1]
            if _shift(parts[k], shifts[k] - spanned[k].start, ends):
                raise SchemaError("its data is not valid: its offsets run backwards")

    parallel_ranges(fill, len(spans), _cost(offsets, spans))
    return offsets, spanned


def _cost(result: Array, spans: Sequence[RowRange]) -> int:
    """The words that a span fills, on average."""
    return result.nbytes // (8 * len(spans) + 1)


@kernel
def _shift(offsets: Array, by: int, out: Array) -> int:
    """Move all but the first offset, and count those that are below the one before."""
    backwards = 0
    for i in range(len(out)):
        backwards += i64(offsets[i + 1] < offsets[i])
        out[i] = i64(offsets[i + 1]) + by
    return backwards


def plain_sizes(file: File, block: BatchMessage, buffers: Sequence[int]) -> list[int]:
    """The sizes that some of a batch's buffers have once they are decompressed."""
    places = [block.buffers[number] for number in buffers]
    if block.codec is None:
        return [size for _, size in places]
    if any(not 0 <= offset <= offset + size <= block.body_size for offset, size in places):
        raise ValueError("a buffer reaches outside its batch")
    heads = [bytearray(min(size, _SIZE_BYTES)) for _, size in places]
    file.read_each(
        (block.body_offset + at, head) for (at, _), head in zip(places, heads, strict=True)
    )
    stated = (int.from_bytes(head, "little", signed=True) for head in heads)
    return [
        size - _SIZE_BYTES if plain == _LEFT_PLAIN else plain
        for plain, (_, size) in zip(stated, places, strict=True)
    ]


def decompressed(
    file: File, block: BatchMessage, buffers: Sequence[int]
) -> tuple[File, BatchMessage]:
    """A temporary file with just these buffers, and the batch as it lies in that."""
    sizes, moved, total = plain_sizes(file, block, buffers), [(0, 0)] * len(block.buffers), 0
    for number, size in zip(buffers, sizes, strict=True):
        moved[number], total = (total, size), total + size
    chunks = (
        chunk
        for number, size in zip(buffers, sizes, strict=True)
        for chunk in _plain_chunks(file, block, number, size)
    )
    copy = Spool(file.name, chunks).file()
    return copy, block._replace(body_offset=0, body_size=total, buffers=moved, codec=None)


def _plain_chunks(file: File, block: BatchMessage, number: int, missing: int) -> Iterator[bytes]:
    offset, size = block.buffers[number]
    if not missing:
        return
    start = block.body_offset + offset
    is_plain = int.from_bytes(file.read(start, _SIZE_BYTES), "little", signed=True) == _LEFT_PLAIN
    try:
        with arrow_source(file) as source:
            stream = source.get_stream(start + _SIZE_BYTES, size - _SIZE_BYTES)
            stream = stream if is_plain else pa.CompressedInputStream(stream, block.codec)
            while missing >= 0 and (chunk := stream.read(thresholds.stream_chunk_bytes)):
                missing -= len(chunk)
                yield chunk
    except OSError as error:  # which the spool would blame on its own disk
        raise ValueError(str(error)) from error
    if missing:
        raise ValueError("a buffer does not decompress to the size that it states")


def dictionaries_of(
    file: File, stored: pa.Schema, messages: Sequence[tuple[int, int]]
) -> dict[int, pa.Array]:
    """By column, the dictionaries that these messages, the first of them the schema's, build up.

    pyarrow tells them only with a batch, so it gets one that has no rows.
    """
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in stored.types], schema=stored)
    stream = b"".join([*(file.read(*message) for message in messages), empty.serialize()])
    batch = pa.ipc.open_stream(stream).read_next_batch()
    columns = enumerate(batch.columns)
    return {k: column.dictionary for k, column in columns if pa.types.is_dictionary(column.type)}
