"""Stable hashes, `hash.*`: XXH64 of a value's canonical bytes, and MinHash signatures of text.

Users store these results, so they must never change; docs/sql-functions.md specifies them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.broadcast import row_count
from tabular.column.dictionary import decode
from tabular.column.nested_parts import complex_as_struct, list_items, tensor_as_list
from tabular.column.take import gather
from tabular.devices.cpu import empty
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, plain, require_text, values_of
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.strings.string_kernels import Text, forward, span, text_of
from tabular.jit import Array, Scalar, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    bitcast,
    copy,
    grid,
    load,
    local_array,
    select,
    trunc,
    type_of,
    unlikely,
    unroll,
)

_P1, _P2, _P3 = 0x9E37_79B1_85EB_CA87, 0xC2B2_AE3D_27D4_EB4F, 0x1656_67B1_9E37_79F9
_P4, _P5 = 0x85EB_CA77_C2B2_AE63, 0x27D4_EB2F_1656_67C5
_BLOCK = 64
_NAN = 0x7FF8_0000_0000_0000
#: No text has this byte.
_NULL = np.array([0xFF], np.uint8)
_MOST_PERMUTATIONS = 1 << 16


def _check_seed(seed: Any) -> None:
    if type(seed) is not int or not 0 <= seed < 2**64:
        raise SchemaError(f"a seed is a whole number from 0 to 2**64 - 1, not {seed!r}")


def _hash_type(*kinds: DataType, seed: int) -> DataType:
    _check_seed(seed)
    return dtypes.uint64


@function("hash.xxh64", _hash_type, keeps_nulls=False)
def hash_rows(*columns: Column, seed: int) -> Column:
    """A hash of each row, a null too. Several columns hash as a struct of them does."""
    if len(columns) == 1:
        return FixedColumn(dtypes.uint64, _hash_column(columns[0], u64(seed)))
    return FixedColumn(dtypes.uint64, _hash_fields(columns, row_count(*columns), u64(seed)))


@recursive
def _hash_column(column: Column, seed: Scalar) -> Array:
    hashes = _hash_values(column, seed)
    if column.valid is not None:
        _fill_nulls(column.valid, _hash_spans(np.arange(2), _NULL, seed)[0], hashes)
    return hashes


def _hash_values(column: Column, seed: Scalar) -> Array:
    if isinstance(column, DictionaryColumn) and len(column.dictionary) < len(column):
        return gather(_hash_values(column.dictionary, seed), column.codes.numpy())
    match column := plain(column):
        case BytesColumn():
            return _hash_spans(column.offsets.numpy(), column.data.numpy(), seed)
        case ListColumn():
            offsets, items = list_items(column)
            return _hash_spans(offsets * 8, _hash_column(items, seed).view(np.uint8), seed)
        case StructColumn():
            return _hash_fields([*column.fields.values()], len(column), seed)
        case FixedColumn(type=types.TensorType()):
            return _hash_values(tensor_as_list(column), seed)
        case FixedColumn(type=types.Decimal()):
            return _hash_decimals(column, seed)
        case FixedColumn(type=DType(kind="complex")):
            return _hash_values(complex_as_struct(column), seed)
        case FixedColumn(type=DType() as dtype):
            wide = values_of(column).astype(np.float64 if dtype.is_float else np.int64, copy=False)
            _hash_numbers(wide, seed, hashes := empty(len(column), np.uint64))
            return hashes
        case FixedColumn():
            return _hash_records(_seconds_and_nanoseconds(column), seed)
    return empty(len(column), np.uint64)  # all of these rows are null


def _hash_spans(offsets: Array, data: Array, seed: Scalar) -> Array:
    _hash_strings(offsets, data, seed, hashes := empty(len(offsets) - 1, np.uint64))
    return hashes


def _hash_records(words: Array, seed: Scalar) -> Array:
    offsets = np.arange(len(words) + 1) * 8 * words.shape[1]
    return _hash_spans(offsets, words.reshape(-1).view(np.uint8), seed)


def _hash_fields(fields: Any, rows: int, seed: Scalar) -> Array:
    words = empty((rows, len(fields)), np.uint64)
    for k, field in enumerate(fields):
        words[:, k] = _hash_column(field, seed)
    return _hash_records(words, seed)


def _seconds_and_nanoseconds(column: Column) -> Array:
    parts, ticks = np.zeros((len(column), 2), np.int64), values_of(column).astype(np.int64)
    if column.type is types.date:
        parts[:, 0] = ticks * 86_400
    else:
        per_second = types.TICKS_PER_SECOND[getattr(column.type, "unit", "ns")]
        parts[:, 0] = seconds = ticks // per_second
        parts[:, 1] = (ticks - seconds * per_second) * (10**9 // per_second)
    return parts


def _hash_decimals(column: Column, seed: Scalar) -> Array:
    """As the integer that each equals, or else as its shortest text, whatever the scale."""
    from tabular.column.from_python import from_python
    from tabular.functions.scalar.strings.substring import strip

    text = cast(column, types.string)
    for unwanted in "0." if getattr(column.type, "scale", 0) else "":
        text = strip(decode(text), from_python([unwanted]), start=False)
    hashes = _hash_values(text, seed)
    for dtype in dtypes.int64, dtypes.uint64:
        whole = cast(text, dtype, strict=False)
        np.copyto(hashes, _hash_values(whole, seed), where=whole.valid is None or whole.valid)
    return hashes


def _signature_type(kind: DataType, count: int, ngram: int = 5, seed: int = 0) -> DataType:
    require_text(kind)
    _check_seed(seed)
    if not (1 <= count <= _MOST_PERMUTATIONS and 1 <= ngram < 2**63):
        raise SchemaError(
            f"minhash needs a count of 1 to {_MOST_PERMUTATIONS}, and an ngram from 1"
        )
    return types.TensorType(dtypes.uint32, count)


@null_if_any("hash.minhash", _signature_type, sql=["minhash"])
def minhash(text: BytesColumn, count: int, ngram: int = 5, seed: int = 0) -> Column:
    """The least value, under each of `count` permutations, of the hashes of the text's n-grams."""
    words = _hash_values(FixedColumn(dtypes.int64, np.arange(count)), u64(seed))
    factors, addends = words.astype(np.uint32) | 1, (words >> 32).astype(np.uint32)
    signatures = empty((len(text), count), np.uint32)
    _sign(text_of(text), ngram, u64(seed), factors, addends, signatures)
    return FixedColumn(types.TensorType(dtypes.uint32, count), signatures)


@kernel
def rotate_left(word: Scalar, bits: Scalar) -> Scalar:
    kind = type_of(word)
    return word << kind(bits) | word >> kind(kind.bits - bits)


@kernel
def _round(lane: Scalar, word: Scalar) -> Scalar:
    return rotate_left(lane + word * _P2, 31) * _P1


@kernel
def _add_word(state: Scalar, word: Scalar) -> Scalar:
    return rotate_left(state ^ _round(u64(0), word), 27) * _P1 + _P4


@kernel
def _avalanche(state: Scalar) -> Scalar:
    state = (state ^ state >> 33) * _P2
    state = (state ^ state >> 29) * _P3
    return state ^ state >> 32


@kernel
def _xxh64(data: Array, starts: Array, stops: Array, seed: Scalar, out: Array) -> None:
    """Of at most `_BLOCK` spans. Their last 63 bytes are hashed side by side, with no branch."""
    lanes, words = local_array(4 * _BLOCK, u64), local_array(8 * _BLOCK, u64)
    spare = local_array(64, u8)
    for i in range(len(starts)):
        a, b, c, d, at = seed + _P1 + _P2, seed + _P2, seed, seed - _P1, starts[i]
        while at + 64 <= stops[i]:
            a, b = _round(a, load(data, at, u64)), _round(b, load(data, at + 8, u64))
            c, d = _round(c, load(data, at + 16, u64)), _round(d, load(data, at + 24, u64))
            at += 32
        for k, lane in enumerate((a, b, c, d)):
            lanes[k * _BLOCK + i] = lane
        rest = data[at:]
        if unlikely(len(rest) < 64):
            copy(spare, 0, data, at, stops[i] - at)
            rest = spare
        for k in unroll(8):
            words[k * _BLOCK + i] = load(rest, 8 * k, u64)
    for i in grid(len(starts)):
        out[i] = _finish(lanes[i:], words[i:], stops[i] - starts[i], seed)


@kernel
def _finish(lanes: Array, words: Array, size: int, seed: Scalar) -> Scalar:
    """The last whole stripe of 32 bytes, if there is one, and then what is left."""
    a, b = _round(lanes[0], words[0]), _round(lanes[_BLOCK], words[_BLOCK])
    c = _round(lanes[2 * _BLOCK], words[2 * _BLOCK])
    d = _round(lanes[3 * _BLOCK], words[3 * _BLOCK])
    state = rotate_left(a, 1) + rotate_left(b, 7) + rotate_left(c, 12) + rotate_left(d, 18)
    for lane in (a, b, c, d):
        state = (state ^ _round(u64(0), lane)) * _P1 + _P4
    state, last = select(size >= 32, state, seed + _P5) + u64(size), u64(0)
    for k in unroll(4):
        word = select(size >= 32, words[(4 + k) * _BLOCK], words[k * _BLOCK])
        state = select(k < size >> 3 & 3, _add_word(state, word), state)
        last = select(k == size >> 3 & 3, word, last)
    halved = rotate_left(state ^ (last & 0xFFFF_FFFF) * _P1, 23) * _P2 + _P3
    state, last = select(size & 4 != 0, halved, state), last >> u64(8 * (size & 4))
    for k in unroll(3):
        byte = last >> u64(8 * k) & 0xFF
        state = select(k < size & 3, rotate_left(state ^ byte * _P5, 11) * _P1, state)
    return _avalanche(state)


@kernel
def _hash_strings(offsets: Array, data: Array, seed: Scalar, out: Array) -> None:
    for i in range(0, len(out), _BLOCK):
        _xxh64(data, offsets[i : min(i + _BLOCK, len(out))], offsets[i + 1 :], seed, out[i:])


@kernel
def _hash_numbers(values: Array, seed: Scalar, out: Array) -> None:
    for i in grid(len(out)):
        x = values[i]
        word = u64(x)
        if type_of(values).is_float:
            is_whole = (trunc(x) == x) & (x >= -(2.0**63)) & (x < 2.0**64)
            word = select(is_whole, select(x < 0, u64(i64(x)), word), bitcast(x, u64))
            word = select(x == x, word, u64(_NAN))
        out[i] = _avalanche(_add_word(seed + _P5 + 8, word))


@kernel
def _fill_nulls(valid: Array, null: Scalar, out: Array) -> None:
    for i in grid(len(out)):
        out[i] = select(valid[i], out[i], null)


@kernel
def _sign(text: Text, ngram: int, seed: Scalar, factors: Array, addends: Array, out: Array) -> None:
    starts, stops = local_array(_BLOCK, i64), local_array(_BLOCK, i64)
    count, hashes = len(factors), local_array(_BLOCK, u64)
    for i in range(len(text.offsets) - 1):
        (start, stop), least = span(text, i), out[i * count :]
        for k in grid(count):
            least[k] = ~u32(0)
        end, is_done = forward(text.data, start, stop, ngram), False
        while not is_done:
            runs = 0
            while runs < _BLOCK and not is_done:
                starts[runs], stops[runs], runs, is_done = start, end, runs + 1, end == stop
                start, end = forward(text.data, start, stop, 1), forward(text.data, end, stop, 1)
            _xxh64(text.data, starts[:runs], stops, seed, hashes)
            for run in range(runs):
                x = u32(hashes[run])
                for k in grid(count):
                    least[k] = min(least[k], factors[k] * x + addends[k])
