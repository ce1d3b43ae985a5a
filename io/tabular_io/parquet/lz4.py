"""LZ4 block decompression. pyarrow's codec does not tell when a damaged block comes out short."""

from __future__ import annotations

from tabular.jit import Array, i64, kernel, u16
from tabular.jit.language import copy, load, load_vector, store
from tabular_io.parquet.cursor import At, bytes_at, room

_MOST_GROWTH = 255
_INVALID = "its LZ4 data is not valid"


@kernel
def _read_length(data: Array, position: int, stop: int, length: int) -> tuple[int, int]:
    """A length of 15 goes on in the bytes that follow."""
    goes_on = length == 15
    while goes_on & (position < stop):
        length, goes_on = length + i64(data[position]), data[position] == 255
        position += 1
    return length, position


@kernel
def decompress(cursor: Array) -> None:
    """Point `BODY` at the `AMOUNT` plain bytes of `SOURCE`, in the buffer `WHICH`."""
    stop, size = cursor[At.SOURCE_SIZE], cursor[At.AMOUNT]
    assert size <= _MOST_GROWTH * stop, _INVALID
    cursor[At.BODY] = room(cursor, cursor[At.WHICH], size)
    if not cursor[At.BODY]:
        return
    data, out = bytes_at(cursor[At.SOURCE], stop), bytes_at(cursor[At.BODY], size)
    position = end = 0
    while position < stop:
        token = i64(data[position])
        length, position = _read_length(data, position + 1, stop, token >> 4)
        assert (position + length <= stop) & (end + length <= size), _INVALID
        if length <= 16:
            store(out, end, load_vector(data, position, 16))
        else:
            copy(out, end, data, position, length)
        position, end = position + length, end + length
        if position < stop:
            source = end - i64(load(data, position, u16))
            length, position = _read_length(data, position + 2, stop, token & 15)
            last = end + length + 4
            assert (source >= 0) & (source < end) & (last <= size), _INVALID
            while end < last:
                store(out, end, load_vector(out, source, 32))
                # What has been repeated so far can be repeated in turn.
                step = min(end - source, 32)
                end, source = end + step, source + (step & 32)
            end = last
    assert (position == stop) & (end == size), _INVALID
