"""Decompression by pyarrow: Zstandard for many pages in a call, gzip and Brotli one by one."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from tabular.jit import Array, i64, kernel, u8
from tabular.jit.language import array_at, copy, local_array, select
from tabular_io.parquet.cursor import BATCH_PAGES, SLACK, At
from tabular_io.parquet.page_reader import HEADER_WORDS, Header, parse_header, split_page

ERRORS = OSError, pa.ArrowException
# A frame of `SLACK` zeros, since the result has no more room than it asks for.
_SLACK_FRAME = np.frombuffer(bytes.fromhex("28b52ffd 60 0000 030800 00"), np.uint8)
#: The bytes that `join_frames` adds to those of the pages.
FRAMES_EXTRA = len(_SLACK_FRAME)
assert SLACK == 256


@cache
def _zstd() -> Any:
    return pa.Codec("zstd")


def decompress_frames(frames: Array, size: int) -> Any:
    """The Arrow buffer of what `join_frames` joined."""
    return _zstd().decompress(frames, size + SLACK)


def decompress_stream(codec: str, address: int, size: int, out: Array) -> None:
    """As a stream, since a codec's own call does not tell when damaged data comes out short."""
    source = pa.BufferReader(pa.foreign_buffer(address, size))
    if pa.CompressedInputStream(source, codec).readinto(out) != len(out):
        raise OSError("it is shorter than its header says")


@kernel
def join_frames(jobs: Array, budget: int, frames: Array) -> tuple[int, int]:
    """Join the Zstandard frames of pages that are in a window, and list them in `At.BATCH`.

    A job is a cursor's address, and the offsets from and up to which to look. Past its first page,
    it takes at most `budget` plain bytes. Give the size of the frames, and that of their contents.
    """
    header, used, total = local_array(HEADER_WORDS, i64), 0, 0
    for job in range(0, len(jobs), 3):
        cursor, page = array_at(jobs[job], At.END, i64), jobs[job + 1]
        stop, count, most = min(jobs[job + 2], cursor[At.WINDOW_STOP]), 0, total + budget
        while (page < stop) & (count < BATCH_PAGES):
            data = array_at(cursor[At.ORIGIN] + page, stop - page, u8)
            start = parse_header(data, header)
            levels, size, is_packed = split_page(header)
            end = start + header[Header.STORED_SIZE]
            is_sound = (0 < start <= end <= len(data)) & (levels >= 0)
            if ~is_sound | (total + size > most) & ((count > 0) | (len(jobs) > 3)):
                break
            length = select(is_packed, end - start - levels, 0)
            if used + length + FRAMES_EXTRA > len(frames):
                break
            copy(frames, used, data, end - length, length)
            cursor[At.BATCH + 2 * count], cursor[At.BATCH + 2 * count + 1] = page, total
            used, total = used + length, total + select(is_packed, size, 0)
            page, count = page + end, count + 1
        cursor[At.BATCH_COUNT] = count
    copy(frames, used, _SLACK_FRAME, 0, FRAMES_EXTRA)
    return used + FRAMES_EXTRA, total
