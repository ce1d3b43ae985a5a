"""Reading a huge record batch by ranges, though it is compressed or has dictionaries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tabular.formats.storage.file import File
from tabular.formats.storage.spool import Spool
from tabular.thresholds import thresholds
from tabular_io.arrow.messages import BatchMessage
from tabular_io.arrow.native_file import arrow_source

# A compressed buffer starts with its plain size, or with this if it was left as it is.
_LEFT_PLAIN = -1
_SIZE_BYTES = 8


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
