"""Argument checks and default null handling for scalar functions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from tabular.column import Column, DictionaryColumn, FixedColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.dictionary import decode
from tabular.column.layouts import nulls
from tabular.column.nested_parts import masked
from tabular.column.take import repeat
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.definition import function
from tabular.jit import Array

F = TypeVar("F", bound=Callable[..., Column])

#: No text or list is this long, and a few such counts can be added without overflow.
FARTHEST = 1 << 60


def null_if_any(
    name: str, result_type: Callable[..., DataType], **properties: Any
) -> Callable[[F], F]:
    """Declare a function that is null wherever one of its arguments is.

    Its first argument has every row, and those nulls. No argument is encoded or of the null type.
    """

    def declare(apply: F) -> F:
        @function(name, result_type, propagates_nulls=True, **properties)
        @wraps(apply)
        def prepared(first: Column, *others: Column, **options: Any) -> Column:
            columns = first, *others
            rows, valid = row_count(*columns), joint_validity(*columns)
            if not rows or (valid is not None and not valid.any()):
                return nulls(result_type(*(column.type for column in columns), **options), rows)
            first = masked(spread(first, rows), valid)
            return masked(apply(*map(plain, (first, *others)), **options), valid)

        return apply

    return declare


def returning(result: DataType, check: Callable[..., object]) -> Callable[..., DataType]:
    """The type rule of a function with one result type, whose argument types must pass `check`."""

    def result_type(*kinds: DataType, **options: Any) -> DataType:
        check(*kinds)
        return result

    return result_type


def plain(column: Column) -> Column:
    return decode(column) if isinstance(column, DictionaryColumn) else column


def spread(column: Column, rows: int) -> Column:
    """The column with all its rows written out, if it is one row that stands for all."""
    return column if len(column) == rows else repeat(column, rows)


def values_of(column: Column) -> Array:
    assert isinstance(column, FixedColumn)
    return column.values.numpy()


def counts_of(column: Column) -> Array:
    """Integers that are positions or lengths, as int64 within `FARTHEST` of zero."""
    values = values_of(column)
    if values.dtype == np.uint64:
        values = np.minimum(values, FARTHEST)
    return np.clip(values.astype(np.int64), -FARTHEST, FARTHEST)


def is_integer(kind: DataType) -> bool:
    return isinstance(kind, DType) and kind.is_integer


def is_number(kind: DataType) -> bool:
    return isinstance(kind, types.Decimal) or (isinstance(kind, DType) and not kind.is_bool)


def item_type(kind: DataType) -> DataType:
    """What a list or a map holds, or a tensor cell along its first axis."""
    if isinstance(kind, types.TensorType):
        return types.TensorType(kind.dtype, kind.shape[1:]) if kind.shape[1:] else kind.dtype
    require(kind, isinstance(kind, types.List | types.Map), "a list")
    return kind.item if isinstance(kind, types.List | types.Map) else types.null


def require(kind: DataType, fits: bool, expected: str) -> None:
    """Refuse a type that does not fit, unless it is that of a bare null."""
    if not fits and kind is not types.null:
        raise SchemaError(f"expected {expected}, not {kind}")


def require_text(*kinds: DataType) -> None:
    for kind in kinds:
        require(kind, kind is types.string, "a string")


def require_integers(*kinds: DataType) -> None:
    for kind in kinds:
        require(kind, is_integer(kind), "a whole number")


def require_choice(what: str, choice: object, choices: Collection[str]) -> None:
    if not isinstance(choice, str) or choice not in choices:
        raise SchemaError(f"{what} cannot be {choice!r}{suggestion(str(choice), choices)}")


def require_string(what: str, value: object) -> None:
    """Refuse a setting that is not text, or is text that UTF-8 cannot hold."""
    if not isinstance(value, str):
        raise SchemaError(f"{what} must be a string, not {value!r}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise SchemaError(f"{what} {value!r:.60} has a lone surrogate, which UTF-8 lacks") from None
