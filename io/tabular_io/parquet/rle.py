"""The hybrid of run-length encoding and bit packing, which holds levels, codes and booleans.

A stream only moves forward, and passes over a run by its header alone.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    address_of,
    array_at,
    can_permute,
    likely,
    load,
    load_vector,
    permute,
    select,
    store,
    unroll,
)
from tabular_io.parquet.cursor import At, Run, bytes_at

LANES = np.arange(16, dtype=np.uint32)


@kernel
def start_stream(runs: Array, address: int, size: int, width: int, is_one_run: bool) -> None:
    """`is_one_run` is for bits that are packed with no header."""
    runs[Run.END], runs[Run.WIDTH] = address + size, width
    runs[Run.NEXT], runs[Run.DATA] = address + size * i64(is_one_run), address
    runs[Run.START], runs[Run.STOP] = 0, 8 * size * i64(is_one_run) // max(width, 1)


@kernel
def read_run(position: int, end: int, width: int) -> tuple[int, int, int]:
    """The number of values of the run at an address, its `Run.DATA`, and the next run's address."""
    assert position < end, "it has fewer values than its header says"
    head = bytes_at(position, 0)
    header, size = i64(head[0]), 1
    if header >= 0x80:
        header &= 0x7F
        while size < 5 and head[size - 1] >= 0x80:
            header |= i64(head[size] & 0x7F) << 7 * size
            size += 1
    is_packed, count = header & 1 != 0, header >> 1
    value_bytes = width + 7 >> 3
    value = i64(load(head, size, u32)) & (1 << 8 * value_bytes) - 1
    following = position + size + select(is_packed, count * width, value_bytes)
    count = select(is_packed, 8 * count, count)
    if following > end:
        # Some writers leave out the unused end of the last group of eight.
        assert is_packed & (position + size < end), "a run of values is cut short"
        count = 8 * (end - position - size) // width
    return count, select(is_packed, position + size, ~value), following


@kernel
def unpack(cursor: Array) -> None:
    """Write `COUNT` values of `STREAM`, from number `FIRST` on, to `TARGET` as uint32."""
    runs = cursor[cursor[At.STREAM] :]
    following, end, width = runs[Run.NEXT], runs[Run.END], runs[Run.WIDTH]
    start, stop, data = runs[Run.START], runs[Run.STOP], runs[Run.DATA]
    first, count = cursor[At.FIRST], cursor[At.COUNT]
    out, done = array_at(cursor[At.TARGET], count + 32, u32), 0
    mask, spare = (1 << width) - 1, address_of(cursor)
    while done < count:
        while first + done >= stop:
            length, data, following = read_run(following, end, width)
            start, stop = stop, stop + length
        # With no branch on the kind of run, since short runs make that hard to predict.
        is_repeated, until = data >> 63, min(stop - first, count)
        bit = (first + done - start) * width
        address = data + (bit >> 3) & ~is_repeated | spare & is_repeated
        kept, added = u32(mask & ~is_repeated), u32(~data & is_repeated)
        step = width & ~is_repeated
        while done < until:
            _unpack_32(address, bit & 7, step, kept, added, out[done : done + 32])
            done, address = done + 32, address + 4 * step
        done = until
    runs[Run.NEXT], runs[Run.START], runs[Run.STOP], runs[Run.DATA] = following, start, stop, data


@kernel
def _unpack_32(
    address: int, phase: int, width: int, mask: Scalar, added: Scalar, out: Array
) -> None:
    """Eight values take whole bytes, so each eight lie at the same bits as the first."""
    if can_permute(u32, 8):
        lanes = 16 if can_permute(u32, 16) else 8
        bits = load_vector(LANES, 0, lanes) * u32(width) + u32(phase)
        places, shifts = bits >> 5, bits & 31
        for part in unroll(32 // lanes):
            words = array_at(address + part * lanes // 8 * width, lanes + 1, u32)
            low = permute(load_vector(words, 0, lanes), places) >> shifts
            high = permute(load_vector(words, 1, lanes), places) << 32 - shifts
            store(out, part * lanes, (low | high) & mask | added)
    else:
        for part in range(4):
            for k in unroll(8):
                bit = phase + k * width
                word = load(bytes_at(address + part * width, 0), bit >> 3, u64)
                out[8 * part + k] = u32(word >> u64(bit & 7)) & mask | added


@kernel
def pick(cursor: Array) -> None:
    """As `unpack`, but only the values numbered `FIRST + SOURCE[k]`, for rising uint32s."""
    runs = cursor[cursor[At.STREAM] :]
    following, end, width = runs[Run.NEXT], runs[Run.END], runs[Run.WIDTH]
    start, stop, data = runs[Run.START], runs[Run.STOP], runs[Run.DATA]
    first, count = cursor[At.FIRST], cursor[At.COUNT]
    picks, out = array_at(cursor[At.SOURCE], count, u32), array_at(cursor[At.TARGET], count, u32)
    mask, k = u64((1 << width) - 1), 0
    while k < count:
        number = first + i64(picks[k])
        if number >= stop:
            length, data, following = read_run(following, end, width)
            start, stop = stop, stop + length
            continue
        if likely(data >= 0):
            bit = (number - start) * width
            out[k] = u32(load(array_at(data + (bit >> 3), 8, u8), 0, u64) >> u64(bit & 7) & mask)
        else:
            out[k] = u32(~data)
        k += 1
    runs[Run.NEXT], runs[Run.START], runs[Run.STOP], runs[Run.DATA] = following, start, stop, data
