"""Generic functions, `any.*`: casts, comparisons and choices for columns of every type."""

from __future__ import annotations

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.layouts import valid_in_all
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.case_when import add_choice, choose
from tabular.functions.scalar.cast import cast, check_cast, lower_cast
from tabular.functions.scalar.compare import add_comparison, check_test, compare
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.fused import Fused
from tabular.functions.scalar.is_in import add_is_in, is_in, lookup
from tabular.functions.scalar.round_digits import round_floats, round_integers


def _cast_type(kind: DataType, to: DataType, **options: bool) -> DataType:
    check_cast(kind, to)
    return to


# It takes dictionaries whole, since an entry that no row uses must not make it fail.
function("any.cast", _cast_type, keeps_nulls=False, propagates_nulls=True, lower=lower_cast)(cast)


def _comparison_type(left: DataType, right: DataType, test: str) -> DataType:
    check_test(test)
    _require_same("compare", left, right)
    if test not in ("==", "!=") and _holds_complex(left):
        raise SchemaError(f"{test} does not apply to {left}: complex numbers have no order")
    return dtypes.bool_


def _choice_type(condition: DataType, if_true: DataType, if_false: DataType) -> DataType:
    if condition is not dtypes.bool_ and condition is not types.null:
        raise SchemaError(f"a condition must be bool, not {condition}")
    _require_same("choose between", if_true, if_false)
    return if_true


def _membership_type(kind: DataType, values: Column) -> DataType:
    _require_same("compare", kind, values.type)
    return dtypes.bool_


function("any.compare", _comparison_type, is_cheap=True, add_steps=add_comparison)(compare)
function("any.choose", _choice_type, keeps_nulls=False, add_steps=add_choice)(choose)
function("any.is_in", _membership_type, is_cheap=True, add_steps=add_is_in)(is_in)
function("any.lookup", lambda kind, keys, values: values.type)(lookup)
function("any.round", lambda kind, digits, half_away: kind)(round_floats)
function("any.round_integers", lambda kind, **options: kind)(round_integers)


def _require_same(action: str, left: DataType, right: DataType) -> None:
    if left != right:
        raise SchemaError(f"cannot {action} {left} and {right}; cast one of them")


def _holds_complex(kind: DataType) -> bool:
    match kind:
        case types.List() | types.Map():
            return _holds_complex(kind.item)
        case types.Struct():
            return any(_holds_complex(field) for _, field in kind.fields)
        case types.TensorType():
            return kind.dtype.is_complex
    return isinstance(kind, DType) and kind.is_complex


@function(
    "any.refuse",
    lambda kind, *_, **options: kind,
    keeps_nulls=False,
    lower=lambda x, bad, **options: Fused(x.node, ~bad.node),
)
def refuse(column: Column, bad: Column, *, reason: str, strict: bool) -> Column:
    """The column itself, unless `bad` is true in one of its rows that is not null."""
    assert isinstance(bad, FixedColumn)
    found = valid_in_all(bad.values.numpy(), bad.valid, column.valid)
    if found is not None and found.any():
        raise ComputeError(reason)
    return column
