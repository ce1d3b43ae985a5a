"""Lists of numbers as vectors, for the functions of tensor columns and for `nearest`.

Polars and many others write embeddings as lists, whose type does not say that they have one length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.layouts import nulls
from tabular.column.nested_parts import tensor_as_list
from tabular.column.take import take
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.cast.failures import CastMode, shown
from tabular.functions.scalar.cast.nested_casts import list_to_tensor

# A length that any index fits, and that many sizes divide.
_LONG = 720_720 << 8


def is_vector_list(kind: DataType) -> bool:
    return isinstance(kind, types.List) and isinstance(kind.item, DType)


def vector_type(kind: DataType, length: int) -> DataType:
    """The tensor type that a list of numbers stands for; any other type as it is."""
    is_list = isinstance(kind, types.List) and isinstance(item := kind.item, DType)
    return types.TensorType(item, (length,)) if is_list else kind  # type: ignore[arg-type]


def as_vectors(lists: ListColumn, length: int, name_row: Callable[[int], str]) -> FixedColumn:
    kind = vector_type(lists.type, length)
    assert isinstance(kind, types.TensorType)
    is_valid = np.ones(len(lists), np.bool_) if lists.valid is None else lists.valid
    sizes = np.diff(lists.offsets.numpy())
    if (ragged := is_valid & (sizes != length)).any():
        row = int(ragged.argmax())
        raise ComputeError(
            f"{name_row(row)} has {sizes[row]:,} items, not {length:,}: {shown(lists, row)}"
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
    """A tensor function of these columns, which is called once for each length of list."""
    rows, valid = row_count(*columns), joint_validity(*columns)
    live = np.arange(rows) if valid is None else np.flatnonzero(valid)
    if not len(live):
        return nulls(kind, rows)
    offsets = (x.offsets.numpy() for x in columns if isinstance(x, ListColumn))
    lengths = np.stack([np.broadcast_to(np.diff(x), rows)[live] for x in offsets])
    if len(live) == rows and (lengths == lengths[:, :1]).all():
        return _apply_to_vectors(apply, columns, kind)
    order = np.lexsort(lengths)
    groups = np.split(live[order], np.flatnonzero(np.diff(lengths[:, order]).any(0)) + 1)
    results = [
        _apply_to_vectors(apply, [take(x, group) if len(x) > 1 else x for x in columns], kind)
        for group in groups
    ]
    places = np.full(rows, -1)
    places[live[order]] = np.arange(len(live))
    return take(concat(results), places, nullable=len(live) < rows)


def _apply_to_vectors(
    apply: Callable[..., Column], columns: Sequence[Column], kind: DataType
) -> Column:
    """No row is null, and each column's lists have one length."""
    lists = {k: x for k, x in enumerate(columns) if isinstance(x, ListColumn)}
    vectors = {
        k: as_vectors(x, int(np.diff(x.offsets.numpy()[:2])[0]), lambda _: "a list")
        for k, x in lists.items()
    }
    try:
        result = apply(*(vectors.get(k, x) for k, x in enumerate(columns)))
    except SchemaError as error:
        examples = " and ".join(shown(x, 0) for x in lists.values())
        raise ComputeError(f"the length of {examples} does not fit: {error}") from None
    if isinstance(kind, types.List) and isinstance(result, FixedColumn):
        return tensor_as_list(result)
    if result.type != kind:
        raise ComputeError(f"these lists give {result.type}, not {kind}; use .list.to_tensor first")
    return result
