"""A column with no nulls as what the sketches take: hashes, and points on a line."""

from __future__ import annotations

from typing import Literal

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, DictionaryColumn, FixedColumn, ListColumn, types
from tabular.column.dictionary import decode
from tabular.column.hashing import hash_bytes, mix
from tabular.column.take import gather
from tabular.dtypes import DataType, DType
from tabular.engine.keys.normalisation import numbers
from tabular.functions.scalar.cast import cast
from tabular.jit import Array, kernel
from tabular.text.formatting import to_json

Subject = Literal["values", "elements", "magnitudes", "lengths"]


def hashes_of(column: Column) -> Array:
    """A uint64 for each row, the same in any batch. All NaNs are one value, as are both zeros."""
    match column:
        case DictionaryColumn() if len(column.dictionary) <= len(column):
            return gather(hashes_of(column.dictionary), column.codes.numpy())
        case FixedColumn():
            data = _canonical(column.values.numpy()).reshape(-1).view(np.uint8)
            offsets = np.arange(len(column) + 1) * (len(data) // max(len(column), 1))
        case _:
            text: BytesColumn = decode(column) if types.is_text(column.type) else to_json(column)
            offsets, data = text.offsets.numpy(), text.data.numpy()
    hashes = np.empty(len(column), np.uint64)
    _hash_spans(offsets, data, hashes)
    return hashes


def _canonical(values: Array) -> Array:
    if values.dtype.kind in "biu":
        return values
    zero, nan = np.array([0, np.nan], values.dtype)
    with np.errstate(invalid="ignore"):
        canonical: Array = np.where(np.isnan(values), nan, values + zero)
    return canonical


@kernel
def _hash_spans(offsets: Array, data: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = mix(0, hash_bytes(data, offsets[i], offsets[i + 1] - offsets[i]))


def subject_of(kind: DataType) -> Subject:
    """What the range and the histogram of a column are about."""
    if isinstance(kind, types.List | types.Map) or kind is types.binary:
        return "lengths"
    dtype = kind.dtype if isinstance(kind, types.TensorType) else kind
    if isinstance(dtype, DType) and dtype.is_complex:
        return "magnitudes"
    return "values" if dtype is kind else "elements"


def measured(column: Column) -> Column | None:
    """The subject of a column, or None if it has no order."""
    subject = subject_of(column.type)
    if subject == "values":
        is_wide = getattr(column.type, "precision", 0) > types.DECIMAL_DIGITS
        is_unordered = is_wide or column.type is types.null or isinstance(column.type, types.Struct)
        return None if is_unordered else column
    if subject == "lengths":
        spans = column if isinstance(column, ListColumn) else decode(column)
        return numbers(np.diff(spans.offsets.numpy()))
    assert isinstance(column, FixedColumn)
    elements = column.values.numpy().reshape(-1)
    return numbers(np.abs(elements) if subject == "magnitudes" else elements)


def positions(column: Column) -> Array | None:
    """Numbers and the ticks of times as float64, or None for text."""
    if isinstance(column.type, types.Decimal):
        column = cast(column, dtypes.float64)
    if not isinstance(column, FixedColumn):
        return None
    with np.errstate(invalid="ignore"):
        return column.values.numpy().astype(np.float64, copy=False)
