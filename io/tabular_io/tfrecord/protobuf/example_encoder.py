"""Encoding columns as Examples, or payloads as records.

The kernels write backwards from the end of their buffer; see `wire`.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tabular import dtypes
from tabular.column import Batch, BytesColumn, Column, FixedColumn, ListColumn, NullColumn, types
from tabular.column.dictionary import decode
from tabular.devices.cpu import empty
from tabular.jit import Array, ScalarType, boolean, i64, kernel, u8, u32
from tabular.jit.language import array_at, copy, load, load_vector, store
from tabular_io.tfrecord.convert.column_builder import width_of
from tabular_io.tfrecord.convert.scatter import RAGGED
from tabular_io.tfrecord.protobuf.entries import FeatureKind
from tabular_io.tfrecord.protobuf.wire import (
    FIELD_1,
    FIELD_2,
    LONGEST_MESSAGE,
    put_header,
    put_varint,
)
from tabular_io.tfrecord.scanner.checksums import FOOTER_BYTES, HEADER_BYTES
from tabular_io.tfrecord.scanner.framing import PADDING, put_frame

# The words that describe a source. From `_NAME` on, each array takes two: its address and length.
# `_VALID` and `_OFFSETS` are those of the Features: the rows, or the steps of a feature list.
_KIND, _WIDTH, _MARKED_ROW = range(3)
_NAME, _ROW_VALID, _ROW_OFFSETS, _VALID, _OFFSETS, _VALUES, _DATA, _SOURCE_WORDS = range(3, 19, 2)
# A tag and a size of under 32 GiB.
_HEADER_BYTES = 6
_VECTOR = 32
_NOTHING = np.zeros(0, np.uint8)


def _is_feature_list(column: Column) -> bool:
    """Whether the column's rows are lists of lists or of tensors."""
    return isinstance(column, ListColumn) and isinstance(
        column.type.item, types.List | types.TensorType
    )


def encode_examples(features: Batch, marked: Iterable[str] = ()) -> Array | None:
    """The framed records of some rows, or None if one is too long to be a message.

    The columns' items are int64, float32, text or null. A null is left out, except that each of
    the `marked` names gets a Feature of no kind in the first row.
    """
    context, lists, rows = _Sources(), _Sources(), len(features)
    for name, column in features.columns.items():
        (lists if _is_feature_list(column) else context).add(name, column)
    for name in sorted(marked):
        context.add(name, NullColumn(rows), marked_row=0)
    frames = rows * (HEADER_BYTES + FOOTER_BYTES + 2 * _HEADER_BYTES)
    out = empty(2 * PADDING + frames + context.most_bytes + lists.most_bytes, np.uint8)
    words = np.array(lists.words + context.words, np.int64)
    start = _put_examples(out, len(out) - PADDING, rows, words, len(lists.words))
    return out[start:-PADDING] if start >= 0 else None


def encode_records(payloads: BytesColumn) -> Array:
    """The framed records that hold these payloads."""
    first, last = payloads.span
    frames = len(payloads) * (HEADER_BYTES + FOOTER_BYTES)
    out = empty(last - first + frames + PADDING, np.uint8)
    _put_records(out, payloads.offsets.numpy(), payloads.data.numpy())
    return out[:-PADDING]


class _Sources:
    """The words for some columns, last first, and a bound on the bytes that they encode to."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.most_bytes = 0
        self._alive: list[Array] = []

    def add(self, name: str, column: Column, marked_row: int = -1) -> None:
        padded_name = bytes(_VECTOR) + name.encode()  # so that it can be copied as a vector
        arrays: dict[int, Array | None] = {_NAME: np.frombuffer(padded_name, np.uint8)}
        pairs = len(column) - column.null_count + (marked_row >= 0)
        self.most_bytes += pairs * (len(padded_name) - _VECTOR + 3 * _HEADER_BYTES)
        if _is_feature_list(column):
            arrays[_ROW_VALID] = column.valid
            arrays[_ROW_OFFSETS], column = _opened(column)
        arrays[_VALID], width = column.valid, width_of(column.type)
        self.most_bytes += len(column) * 3 * _HEADER_BYTES
        if width == RAGGED:
            arrays[_OFFSETS], column = _opened(column)
        kind, arrays[_VALUES], arrays[_DATA] = self._values(column)
        words = [kind, width, marked_row] + [0] * (_SOURCE_WORDS - _NAME)
        for word, array in arrays.items():
            if array is not None:
                words[word : word + 2] = array.ctypes.data, array.size
                self._alive.append(array)
        self.words[:0] = words

    def _values(self, items: Column) -> tuple[int, Array, Array]:
        if isinstance(items, FixedColumn):
            values = items.values.numpy().reshape(-1)
            if items.values.dtype is dtypes.float32:
                self.most_bytes += values.nbytes
                return FeatureKind.FLOAT, values.view(np.uint8), _NOTHING
            assert items.values.dtype is dtypes.int64
            self.most_bytes += 10 * len(values)
            return FeatureKind.INT, values, _NOTHING
        if isinstance(items, NullColumn):
            return FeatureKind.UNSET, _NOTHING, _NOTHING
        text = decode(items)
        self.most_bytes += text.span[1] - text.span[0] + len(text) * _HEADER_BYTES
        return FeatureKind.STRING, text.offsets.numpy(), text.data.numpy()


def _opened(column: Column) -> tuple[Array, Column]:
    """A list column's offsets from 0, and just the items that they cover."""
    assert isinstance(column, ListColumn)
    start, stop = column.span
    return column.offsets.numpy() - start, column.items.slice(start, stop)


@kernel
def _put_examples(out: Array, position: int, rows: int, words: Array, list_words: int) -> int:
    """Write all the records; the first `list_words` words describe feature lists."""
    for row in range(rows - 1, -1, -1):
        position -= FOOTER_BYTES
        record_end = map_end = position
        for word in range(0, len(words), _SOURCE_WORDS):
            position = _put_pair(out, position, row, words[word : word + _SOURCE_WORDS])
            if word + _SOURCE_WORDS == list_words:
                position = map_end = put_header(out, position, map_end, FIELD_2)
        position = put_header(out, position, map_end, FIELD_1)
        if record_end - position > LONGEST_MESSAGE:
            return -1
        position = put_frame(out, position, record_end)
    return position


@kernel
def _array(source: Array, word: int, kind: ScalarType) -> Array:
    return array_at(source[word], source[word + 1], kind)


@kernel
def _is_present(source: Array, word: int, position: int) -> bool:
    return bool(source[word] == 0 or _array(source, word, boolean)[position])


@kernel
def _put_pair(out: Array, end: int, row: int, source: Array) -> int:
    """Write a row's name and its Feature or FeatureList, unless it is null."""
    is_list = source[_ROW_OFFSETS] != 0
    is_present = _is_present(source, _ROW_VALID if is_list else _VALID, row)
    if not is_present and source[_MARKED_ROW] != row:
        return end
    first, last, position = row, row + 1, end
    if is_list:
        steps = _array(source, _ROW_OFFSETS, i64)
        first, last = steps[row], steps[row + 1]
    for step in range(last - 1, first - 1, -1):
        step_end = position
        if _is_present(source, _VALID, step):
            position = _put_feature(out, position, step, source)
        if is_list:
            position = put_header(out, position, step_end, FIELD_1)
    position = put_header(out, position, end, FIELD_2)
    name = _array(source, _NAME, u8)
    position = _put_string(out, position, name, _VECTOR, len(name))
    return put_header(out, position, end, FIELD_1)


@kernel
def _put_feature(out: Array, end: int, index: int, source: Array) -> int:
    kind, width, position = source[_KIND], source[_WIDTH], end
    first, last = index * width, (index + 1) * width
    if width == RAGGED:
        offsets = _array(source, _OFFSETS, i64)
        first, last = offsets[index], offsets[index + 1]
    if kind == FeatureKind.FLOAT:
        floats, position = _array(source, _VALUES, u8), end - 4 * (last - first)
        if width == 1:
            store(out, position, load(floats, 4 * first, u32))
        else:
            copy(out, position, floats, 4 * first, end - position)
    elif kind == FeatureKind.INT:
        for item in range(last - 1, first - 1, -1):
            position = put_varint(out, position, _array(source, _VALUES, i64)[item])
    elif kind == FeatureKind.STRING:
        bounds, data = _array(source, _VALUES, i64), _array(source, _DATA, u8)
        for item in range(last - 1, first - 1, -1):
            position = _put_string(out, position, data, bounds[item], bounds[item + 1])
    if kind != FeatureKind.STRING and position < end:
        position = put_header(out, position, end, FIELD_1)
    # An empty list of no known type still needs a kind, or it would read as null.
    return put_header(out, position, end, max(kind, FeatureKind.STRING) << 3 | 2)


@kernel
def _put_string(out: Array, end: int, data: Array, start: int, stop: int) -> int:
    if stop - start <= _VECTOR <= stop:
        store(out, end - _VECTOR, load_vector(data, stop - _VECTOR, _VECTOR))
    else:
        copy(out, end - (stop - start), data, start, stop - start)
    return put_header(out, end - (stop - start), end, FIELD_1)


@kernel
def _put_records(out: Array, offsets: Array, data: Array) -> None:
    start = HEADER_BYTES
    for row in range(len(offsets) - 1):
        size = offsets[row + 1] - offsets[row]
        copy(out, start, data, offsets[row], size)
        put_frame(out, start, start + size)
        start += size + FOOTER_BYTES + HEADER_BYTES
