"""Lists of numbers as vectors, for the functions of tensor columns and for `nearest`.

Polars and many others write embeddings as lists, whose type does not say that they have one length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.layouts import nulls
from tabular.column.nested_parts import tensor_as_list
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.cast.failures import CastMode, shown
from tabular.functions.scalar.cast.nested_casts import list_to_tensor
from tabular.jit import Array

# A length that any index fits, and that many sizes divide.
_LONG = 720_720 << 8


def is_vector_list(kind: DataType) -> bool:
    return isinstance(kind, types.List) and isinstance(kind.item, DType)


def vector_type(kind: DataType, length: int) -> DataType:
    """The tensor type that a list of numbers stands for; any other type as it is."""
    is_list = isinstance(kind, types.List) and isinstance(item := kind.item, DType)
    return types.TensorType(item, (length,)) if is_list else kind  # type: ignore[arg-type]


def as_vectors(
    lists: ListColumn, length: int, name_row: Callable[[int], str], why: str
) -> FixedColumn:
    """The lists as tensors. `why` says what gives them that `length`."""
    kind = vector_type(lists.type, length)
    assert isinstance(kind, types.TensorType)
    is_valid = np.ones(len(lists), np.bool_) if lists.valid is None else lists.valid
    sizes = np.diff(lists.offsets.numpy())
    if (ragged := is_valid & (sizes != length)).any():
        row = int(ragged.argmax())
        raise ComputeError(
            f"the lists must have one length, but {name_row(row)} has {sizes[row]:,} items where "
            f"{why} {length:,}: {shown(lists, row)}"
        )
    vectors = list_to_tensor(lists, kind, CastMode(strict=False, rounding=False))
    if vectors.valid is not None and (holed := is_valid & ~vectors.valid).any():
        row = int(holed.argmax())
        raise ComputeError(
            f"{name_row(row)} has a null, which a tensor cannot: {shown(lists, row)}"
        )
    assert isinstance(vectors, FixedColumn)
    return vectors


def type_with_lists(
    result_type: Callable[..., DataType], kinds: Sequence[DataType], shape: Sequence[int] | None
) -> DataType:
    """A tensor function's type, from the lengths that the lists could have.

    It is a list if its size follows theirs. `shape` is one that the function is to give them.
    """
    shapes = (kind.shape for kind in kinds if isinstance(kind, types.TensorType))
    size = abs(prod(shape or ())) or 1
    found = set()
    for length in {size, size * _LONG, *(n for each in shapes for n in each if n > 1)}:
        with suppress(SchemaError):
            found.add(result_type(*(vector_type(kind, length) for kind in kinds)))
    if len(found) < 2:
        return found.pop() if found else result_type(*(vector_type(x, size) for x in kinds))
    if not isinstance(first := found.pop(), types.TensorType) or len(first.shape) > 1:
        raise SchemaError(
            "the result's shape needs the lists' length; give it with .list.to_tensor"
        )
    return types.List(first.dtype)


def apply_to_lists(
    apply: Callable[..., Column], columns: Sequence[Column], kind: DataType
) -> Column:
    """A tensor function of these columns. The first list that is not null gives the length."""
    rows = max(map(len, columns)) if all(map(len, columns)) else 0
    if not rows or any(column.null_count == len(column) for column in columns):
        return nulls(kind, rows)
    try:
        result = apply(*(_vectors(x) if isinstance(x, ListColumn) else x for x in columns))
    except SchemaError as error:
        raise ComputeError(f"the lists' length does not fit: {error}") from None
    if isinstance(kind, types.List) and isinstance(result, FixedColumn):
        return tensor_as_list(result)
    if result.type != kind:
        raise ComputeError(f"these lists give {result.type}, not {kind}; use .list.to_tensor first")
    return result


def _vectors(lists: ListColumn) -> FixedColumn:
    offsets: Array = lists.offsets.numpy()
    first = 0 if lists.valid is None else int(lists.valid.argmax())
    length = int(offsets[first + 1] - offsets[first])
    return as_vectors(lists, length, "row {:,} of a batch".format, f"row {first:,} has")
