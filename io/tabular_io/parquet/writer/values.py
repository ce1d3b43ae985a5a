"""A column chunk's values in the plain or the dictionary encoding, with their min and max.

The choice is made once for the chunk: by a sample, and then by the count of distinct values.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, DictionaryColumn, FixedColumn, types
from tabular.column.arrow_export import fixed_width_bytes
from tabular.column.concat import concat
from tabular.column.dictionary import UNKNOWN, DictionaryBuilder, encode
from tabular.column.repetition import estimate_distinct
from tabular.column.spans import row_spans
from tabular.column.take import take_bytes
from tabular.devices.cpu import empty
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.parquet.scan import Physical
from tabular_io.parquet.writer import encoders
from tabular_io.parquet.writer.shredding import Leaf

_PHYSICAL_DTYPES: dict[Physical, Any] = {
    Physical.INT32: np.int32,
    Physical.INT64: np.int64,
    Physical.FLOAT: np.float32,
}
#: A longer string is not stored whole as a bound.
LONGEST_BOUND = 4096


class Bound(NamedTuple):
    """A value as it sorts, and as it is stored."""

    key: Any
    stored: bytes


#: The lowest and the highest value, leaving out NaN; None if there is no other.
Bounds = tuple[Bound, Bound] | None


class Values(ABC):
    """Values in one encoding. The ranges that are asked for are never empty, but for `encode`."""

    count: int
    #: The plain values to which the codes refer.
    dictionary: Values | None = None
    has_nan = False

    @abstractmethod
    def nbytes(self, start: int, stop: int) -> int:
        """About how large `encode` would make a range."""

    @abstractmethod
    def encode(self, start: int, stop: int, prefix: bytes) -> Array:
        """A page's bytes: its levels, which are given, and then a range of the values."""

    @abstractmethod
    def bounds(self, start: int, stop: int) -> Bounds: ...

    def page_bounds(self, pages: Sequence[tuple[int, int]]) -> tuple[Bounds, list[Bounds]]:
        """The exact bounds of all these ranges, and those of each, which may be wider."""
        each = [self.bounds(*page) for page in pages]
        known = [bounds for bounds in each if bounds]
        return (min(b[0] for b in known), max(b[1] for b in known)) if known else None, each


def _prefixed(prefix: bytes, data: Array) -> Array:
    out = empty(len(prefix) + data.nbytes, np.uint8)
    out[: len(prefix)], out[len(prefix) :] = np.frombuffer(prefix, np.uint8), data.view(np.uint8)
    return out


class _Numbers(Values):
    """In a dtype that has the physical type's size, and that sorts as the logical type does."""

    def __init__(self, values: Array) -> None:
        self._values, self.count = values, len(values)

    def nbytes(self, start: int, stop: int) -> int:
        return (stop - start) * self._values.itemsize

    def encode(self, start: int, stop: int, prefix: bytes) -> Array:
        values = self._values[start:stop]
        is_bits = values.dtype == np.bool_
        return _prefixed(prefix, np.packbits(values, bitorder="little") if is_bits else values)

    def bounds(self, start: int, stop: int) -> Bounds:
        values = self._values[start:stop]
        dtype = values.dtype
        if dtype == np.float16:  # NumPy compares these one at a time
            values = values.astype(np.float32)
        low = values.min()
        if low != low:
            self.has_nan = True
            if not len(values := values[values == values]):
                return None
            low = values.min()
        low, high = low.item(), values.max().item()
        if dtype.kind == "f":  # the format asks that both zeros lie within the bounds
            low, high = low or -0.0, high or 0.0
        return Bound(low, dtype.type(low).tobytes()), Bound(high, dtype.type(high).tobytes())


class _ByteArrays(Values):
    def __init__(self, column: BytesColumn) -> None:
        self._offsets, self._data = column.offsets.numpy(), column.data.numpy()
        self.count = len(column)

    def nbytes(self, start: int, stop: int) -> int:
        return 4 * (stop - start) + int(self._offsets[stop] - self._offsets[start])

    def encode(self, start: int, stop: int, prefix: bytes) -> Array:
        return encoders.encode_byte_arrays(self._offsets[start : stop + 1], self._data, prefix)

    def bounds(self, start: int, stop: int) -> Bounds:
        offsets, rows = (
            self._offsets,
            encoders.find_extremes(self._offsets, self._data, start, stop),
        )
        low, high = (self._data[offsets[k] : offsets[k + 1]][: LONGEST_BOUND + 1] for k in rows)
        return self._bound(low.tobytes()), self._bound(high.tobytes())

    def _bound(self, key: bytes) -> Bound:
        return Bound(key, key)


class _FixedBytes(_ByteArrays):
    """Values of one width, which are stored without their lengths."""

    def encode(self, start: int, stop: int, prefix: bytes) -> Array:
        return _prefixed(prefix, self._data[self._offsets[start] : self._offsets[stop]])


class _WideDecimals(_FixedBytes):
    """Big-endian integers of one width. Until they are stored, a flipped sign bit sorts them."""

    def encode(self, start: int, stop: int, prefix: bytes) -> Array:
        out = super().encode(start, stop, prefix)
        if stop > start:
            out[len(prefix) :: self._offsets[1] - self._offsets[0]] ^= 0x80
        return out

    def _bound(self, key: bytes) -> Bound:
        return Bound(key, bytes([key[0] ^ 0x80]) + key[1:])


class _Codes(Values):
    """Codes that number their values in the order first seen, so that every entry is used."""

    dictionary: Values

    def __init__(self, codes: Array, dictionary: Values) -> None:
        self._codes, self.count, self.dictionary = codes, len(codes), dictionary
        self._width = max((dictionary.count - 1).bit_length(), 1)

    def nbytes(self, start: int, stop: int) -> int:
        return (stop - start) * self._width // 8

    def encode(self, start: int, stop: int, prefix: bytes) -> Array:
        runs = encoders.encode_hybrid(self._codes[start:stop], self._width)
        return _prefixed(prefix + bytes([self._width]), runs)

    def bounds(self, start: int, stop: int) -> Bounds:
        """Those of all the entries from the range's lowest code to its highest."""
        codes = self._codes[start:stop]
        return self.dictionary.bounds(int(codes.min()), int(codes.max()) + 1)

    def page_bounds(self, pages: Sequence[tuple[int, int]]) -> tuple[Bounds, list[Bounds]]:
        whole = self.dictionary.bounds(0, self.dictionary.count)
        self.has_nan = self.dictionary.has_nan
        # Unless the values are clustered, each page has codes from all over the dictionary.
        is_clustered = len(pages) > 1 and self._codes[slice(*pages[-1])].min() > 0
        return whole, [self.bounds(*page) if is_clustered else whole for page in pages]


def encoded_values(leaf: Leaf, parts: Sequence[Column]) -> Values:
    """A leaf's values in consecutive rows, which have no nulls."""
    if any(isinstance(part, DictionaryColumn) for part in parts):
        parts = [encode(part) for part in parts if len(part)] or parts  # so that none is expanded
    match column := concat(parts):
        case BytesColumn() | DictionaryColumn() if leaf.width:
            data = fixed_width_bytes(column, leaf.width).reshape(-1)
            offsets = np.arange(len(column) + 1) * leaf.width
            return _from_bytes(BytesColumn(types.binary, offsets, data), _FixedBytes)
        case DictionaryColumn():
            return _from_dictionary(column)
        case BytesColumn():
            return _from_bytes(column, _ByteArrays)
    assert isinstance(column, FixedColumn)
    values = column.values.numpy()
    if isinstance(column.type, types.Decimal):
        if leaf.width:
            return _from_bytes(_big_endian(values, leaf.width), _WideDecimals)
        values = values[:, 0].astype(_PHYSICAL_DTYPES[leaf.physical])
    elif column.type is dtypes.bfloat16:
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    elif values.itemsize < 4 and leaf.physical in _PHYSICAL_DTYPES:
        values = values.astype(_PHYSICAL_DTYPES[leaf.physical])
    return _from_numbers(values)


def _big_endian(words: Array, width: int) -> BytesColumn:
    swapped = words[:, ::-1].astype(">u8", order="C").view(np.uint8)
    data = swapped[:, swapped.shape[1] - width :].flatten()
    data[::width] ^= 0x80
    return BytesColumn(types.binary, np.arange(len(words) + 1) * width, data)


def _most_entries(count: int) -> int:
    """How many distinct values may be worth a dictionary. A small one has short codes."""
    if count < thresholds.parquet_write_least_encoded_values:
        return 0
    return min(max(count // 4, min(count // 2, 1 << 17)), thresholds.parquet_write_most_entries)


@lru_cache(16)
def _sample_rows(count: int) -> Array:
    """Distinct rows at random. If each value comes four times, about 100 pairs of them agree."""
    size = min(8 * isqrt(count), count)
    return np.random.default_rng(0).choice(count, size, replace=False, shuffle=False)


def _repays(codes: Array, entries: int, least_runs: float = 1.5) -> bool:
    """A value must come in several runs. One that comes in a single short run compresses better."""
    is_few = 64 * entries <= len(codes)
    return is_few or int(np.count_nonzero(codes[1:] != codes[:-1])) > least_runs * entries


def _from_numbers(values: Array) -> Values:
    most = _most_entries(len(values))
    if not most or values.itemsize < 4:
        return _Numbers(values)
    # Floats are told apart by their bits, which keeps both zeros and every NaN.
    words, span = values.view(f"u{values.itemsize}"), None
    if values.dtype.kind != "f":
        low, high = int(values.min()), int(values.max())
        span = (low, high - low + 1) if high - low < 4 * most else None
    if len(words) >= thresholds.parquet_write_least_sampled_values and (not span or span[1] > most):
        sample = np.unique(words[_sample_rows(len(words))], return_inverse=True)[1]
        most = int(min(most, 16 * (estimate := estimate_distinct(sample)) + 4096))
        if estimate > most:
            return _Numbers(values)
    numbered = encoders.number_values(words, most, span)
    # Among floats, a common value such as zero often separates others that never repeat.
    least_runs = 2.5 if values.dtype.kind == "f" else 1.5
    if numbered is None or not _repays(numbered[0], len(numbered[1]), least_runs):
        return _Numbers(values)
    return _Codes(numbered[0], _Numbers(numbered[1].view(values.dtype)))


def _keeps_codes(codes: Array, entries: BytesColumn, plain_bytes: int) -> bool:
    """A dictionary of one page is also kept in place of several plain pages.

    TensorFlow I/O reads plain strings from freed memory where a read crosses the end of a page.
    """
    if (
        _is_paged(len(codes), plain_bytes)
        and _plain_bytes(entries) <= thresholds.parquet_write_page_bytes
    ):
        return True
    return len(entries) <= _most_entries(len(codes)) and _repays(codes, len(entries))


def _is_paged(count: int, nbytes: int) -> bool:
    most_rows, most_bytes = thresholds.parquet_write_page_rows, thresholds.parquet_write_page_bytes
    return count > most_rows or nbytes + count >= most_bytes


def _plain_bytes(column: BytesColumn) -> int:
    return _ByteArrays(column).nbytes(0, len(column))


def _from_bytes(column: BytesColumn, plain: type[_ByteArrays]) -> Values:
    count, nbytes = len(column), _plain_bytes(column)
    most = _most_entries(count)
    if _is_paged(count, nbytes):
        most = max(most, thresholds.parquet_write_page_bytes * count // nbytes)
    budget = most, thresholds.parquet_write_dictionary_bytes
    is_short = count < thresholds.parquet_write_least_sampled_values or count < 2 * most
    if most and (is_short or _sample_repeats(column, budget)):
        codes = (builder := DictionaryBuilder(column.type, budget)).add(column)
        if not builder.abandoned and _keeps_codes(codes, builder.dictionary(), nbytes):
            return _Codes(codes, plain(builder.dictionary()))
    return plain(column)


def _sample_repeats(column: BytesColumn, budget: tuple[int, int]) -> bool:
    sample = row_spans(column).take(_sample_rows(len(column)))
    codes = np.full(len(sample.stops), UNKNOWN, np.int32)
    (trial := DictionaryBuilder(column.type, budget)).add_unknown(sample, codes)
    # Where each value comes only twice, the estimate is double the truth.
    return not trial.abandoned and estimate_distinct(codes) <= 2 * budget[0]


def _from_dictionary(column: DictionaryColumn) -> Values:
    """Only the entries that are used are written."""
    stored, size = column.dictionary, len(column.dictionary)
    most, span = min(len(column), size, encoders.MOST_ENTRIES), (0, size)
    words = column.codes.numpy().view(np.uint32)
    if numbered := encoders.number_values(words, most, span if size <= 16 * most else None):
        codes, entries = numbered
        used = take_bytes(stored, entries.view(np.int32))
        if not (is_needed := 64 * len(used) <= len(codes)):
            # Where a few long strings repeat among many others, the rows would not fit in memory.
            nbytes = int(np.diff(used.offsets.numpy())[codes].sum()) + 4 * len(codes)
            is_needed = nbytes > 4 * used.nbytes or _keeps_codes(codes, used, nbytes)
        if len(used) and is_needed and used.nbytes < 1 << 30:
            return _Codes(codes, _ByteArrays(used))
    return _ByteArrays(take_bytes(stored, column.codes.numpy()))
