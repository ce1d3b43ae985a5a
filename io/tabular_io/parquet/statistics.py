"""Parquet's statistics as zone maps, and the estimate of a column's distinct values."""

from __future__ import annotations

from contextlib import suppress
from math import exp
from typing import Any

import numpy as np

from tabular.column import types
from tabular.dtypes import DType, bool_
from tabular.formats.protocol import Statistics
from tabular.formats.scan.pruning import ZoneMap
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.parquet.footer import Field
from tabular_io.parquet.layout import ColumnLayout
from tabular_io.parquet.scan import CODED, Physical
from tabular_io.parquet.thrift import StructParser

_NUMBERS: dict[int, str] = {
    Physical.BOOLEAN: "u1",
    Physical.INT32: "<i4",
    Physical.INT64: "<i8",
    Physical.FLOAT: "<f4",
    Physical.DOUBLE: "<f8",
}
# The size of a page's plain bytes, and the entries of a dictionary page.
_PAGE_HEADER = StructParser({(2,): 0, (7, 1): 1})
_HEADER_BYTES = 64


def number_format(column: ColumnLayout) -> str | None:
    """NumPy's name for a value of the column as it is stored; None for bytes."""
    kind, code = column.type, _NUMBERS.get(column.leaves[0].physical)
    if isinstance(kind, DType) and kind.is_float:
        return code or "<f2"
    return code and code.replace("i", "u") if getattr(kind, "is_unsigned", False) else code


def chunk_zones(
    column: ColumnLayout, chunks: Array, rows: Array, footers: bytes, offsets: Array
) -> ZoneMap:
    """The zone map of a column's chunks. Each one's footer starts at its offset in `footers`."""
    places = chunks[:, Field.LOWEST : Field.HIGHEST + 1].T
    code = number_format(column)
    if code and code not in ("<u4", "<u8", "<f2") and places.min(initial=0) < 0:
        # Older writers compared everything as signed, which is right only for these.
        signed = chunks[:, Field.SIGNED_LOWEST : Field.SIGNED_HIGHEST + 1].T
        places = np.where((places < 0).any(axis=0), signed, places)
    nulls, nans = chunks[:, Field.NULL_COUNT], chunks[:, Field.NAN_COUNT]
    return read_zones(column, rows, nulls, nans, footers, places, offsets)


def read_zones(
    column: ColumnLayout,
    rows: Array,
    null_counts: Array,
    nan_counts: Array,
    data: bytes,
    places: Array,
    offsets: Array | int = 0,
) -> ZoneMap:
    """A zone map whose lowest and highest values are at the two rows of `places` in the data."""
    kind, leaf = column.type, column.leaves[0]
    if code := number_format(column):
        bounds, is_read = _read_numbers(np.dtype(code), data, places, offsets)
    else:
        bounds, is_read = _read_bytes(column, data, places, offsets)
    is_float = isinstance(kind, DType) and kind.is_float
    if is_float:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            bounds = bounds.astype(np.float64)
    elif not types.is_text(kind):
        bounds, is_read = _whole_numbers(column, bounds, is_read)
    is_bounded = is_read[0] & is_read[1] & (bounds[0] <= bounds[1])
    if leaf.max_definition:
        null_counts = np.where(null_counts > rows, -1, null_counts)
    else:
        null_counts = np.zeros(len(rows), np.int64)
    hides_nan = nan_counts != 0 if is_float else None
    return ZoneMap(kind, rows, null_counts, bounds[0], bounds[1], is_bounded, hides_nan)


def _read_numbers(
    dtype: np.dtype[np.generic], data: bytes, places: Array, offsets: Array | int
) -> tuple[Array, Array]:
    data = data.ljust(dtype.itemsize)
    unaligned = np.ndarray(len(data) + 1 - dtype.itemsize, dtype, data, strides=(1,))
    is_read = places & (-(2**63) | 0xFFFFFFFF) == dtype.itemsize
    return unaligned[
        np.where(is_read, np.minimum((places >> 32) + offsets, len(unaligned) - 1), 0)
    ], is_read


def _read_bytes(
    column: ColumnLayout, data: bytes, places: Array, offsets: Array | int
) -> tuple[Array, Array]:
    starts = np.maximum(places >> 32, 0) + offsets
    sizes, is_read = places & 0xFFFFFFFF, places >= 0
    spans = zip(starts.ravel().tolist(), (starts + sizes).ravel().tolist(), strict=True)
    found: list[bytes] | list[int]
    if types.is_text(column.type):
        found = [data[start:stop] for start, stop in spans]
    else:
        found = [int.from_bytes(data[start:stop], signed=True) for start, stop in spans]
        leaf = column.leaves[0]
        is_fixed = leaf.physical == Physical.FIXED_LEN_BYTE_ARRAY
        is_read &= sizes == leaf.type_length if is_fixed else sizes > 0
        is_read &= isinstance(column.type, types.Decimal)  # INT96 has no order
    return np.array(found, object).reshape(places.shape), is_read


def _whole_numbers(column: ColumnLayout, bounds: Array, is_read: Array) -> tuple[Array, Array]:
    """Bounds in the column's own unit, and whether its type can hold them."""
    kind, stored_unit = column.type, getattr(column.stored, "unit", "ns")
    stored, own = (types.TICKS_PER_SECOND[x] for x in (stored_unit, getattr(kind, "unit", "ns")))
    if isinstance(kind, types.Decimal):
        low, high = 1 - 10**kind.precision, 10**kind.precision - 1
    elif kind is types.time:
        low, high = 0, 86_400 * stored - 1
    elif isinstance(kind, DType) and kind.itemsize < 4:
        low, high = (0, 1) if kind.is_bool else (np.iinfo(kind.numpy).min, np.iinfo(kind.numpy).max)
    elif bounds.dtype != object:
        low, high = None, None
    else:
        return np.zeros(bounds.shape, np.int64), is_read
    if low is not None:
        is_read = is_read & (bounds >= low) & (bounds <= high)
        bounds = np.where(is_read, bounds, 0)
    if bounds.dtype != np.uint64 and (high or 0) < 2**63:
        bounds = bounds.astype(np.int64, copy=False)
    if own != stored:
        bounds = bounds * (own // stored) if own > stored else bounds // (stored // own)
    return bounds, is_read


def plain_bytes(column: ColumnLayout, below: Any, above: Any) -> bytes | None:
    """A value as a Bloom filter hashes it, given its bracket; None unless it has just one form."""
    kind, leaf, code = column.type, column.leaves[0], number_format(column)
    if isinstance(below, bytes):
        return below
    if below != above or isinstance(below, float) or not column.is_decodable or kind is bool_:
        return None
    with suppress(OverflowError):
        if code:
            return np.array(below, code).tobytes()
        return int(below).to_bytes(leaf.type_length, signed=True)
    return None


def are_bounds_attained(known: Statistics, zones: ZoneMap, chunks: Array) -> bool:
    """Whether the bounds of all chunks are values in them. Writers may cut text short."""
    flags = chunks[:, Field.IS_LOWEST_EXACT : Field.IS_HIGHEST_EXACT + 1]
    flags = flags[zones.null_counts != zones.rows]
    if zones.type is types.string and known.lowest is not None:
        bounds = known.lowest, known.highest
        if any(bound.decode(errors="ignore").encode() != bound for bound in bounds):
            return False
    return bool((flags == 1).all() if types.is_text(zones.type) else flags.all())


def estimate_distinct(file: File, chunk: Array, values: int, zones: ZoneMap, zone: int) -> int:
    """The distinct values of a column of so many `values`, judged by the chunk of one zone.

    It is exact if that chunk is the only one and is all codes. It is within a few percent for
    clustered keys and for keys drawn evenly, too low for skewed ones, and at its upper limit of
    `values` where the writer kept no dictionary.
    """
    sampled = int(zones.rows[zone] - max(zones.null_counts[zone], 0))
    seen = int(chunk[Field.DISTINCT_COUNT])
    if seen <= 0:
        seen, sampled = _dictionary_sample(file, chunk.tolist(), sampled)
    if not 0 < seen < sampled:
        return values
    population = _population(seen, sampled)
    # Other zones may hold other values.
    population *= max(zones.spread(zone), 1.0)
    return max(round(population * (1 - exp(-values / population))), seen)


def _dictionary_sample(file: File, chunk: list[int], values: int) -> tuple[int, int]:
    """The entries of a chunk's dictionary, and how many of its values are codes for them."""
    if file.url or chunk[Field.ENCODINGS] < 0 or not chunk[Field.ENCODINGS] & CODED:
        return 0, values
    starts = chunk[Field.DICTIONARY_OFFSET], chunk[Field.DATA_OFFSET]
    nbytes = entries = 0
    with suppress(ValueError):  # it is for the decoders to report damage
        start = min(offset for offset in starts if offset > 0)
        nbytes, entries = _PAGE_HEADER.parse(file.read(start, _HEADER_BYTES))[0].tolist()
    if not 0 < entries <= nbytes:
        return 0, values
    # A writer whose dictionary grows too large writes out the rest, which takes more than codes.
    code_bytes, entry_bytes = (entries.bit_length() + 2) / 8, nbytes / entries
    excess = chunk[Field.PLAIN_SIZE] - nbytes - values * code_bytes - 8 * _HEADER_BYTES
    written_out = max(excess, 0) / max(entry_bytes - code_bytes, 1)
    return entries, values - round(written_out)


def _population(seen: int, sampled: int) -> float:
    """How many equally likely values it takes for `sampled` draws to show `seen` of them."""
    share = seen / sampled
    draws_each = 1 / share
    for _ in range(20):  # Newton's method on 1 - exp(-x) = share * x
        missed = exp(-draws_each)
        draws_each -= (step := (1 - missed - share * draws_each) / (missed - share))
        if step < draws_each / 10_000:
            break
    return sampled / draws_each
