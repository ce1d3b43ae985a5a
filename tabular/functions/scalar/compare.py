"""Comparison of two columns of one type, row by row.

Text is in the order of its bytes. Lists, structs and tensor cells go by their first difference.
Inside them NaN equals NaN and is above every number, and a null equals a null and is above that.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod

import numpy as np

from tabular import dtypes
from tabular.column import (
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.broadcast import joint_validity, row_count, row_step
from tabular.column.hashing import compare_bytes
from tabular.column.take import gather, take
from tabular.column.vectors import FixedVector, TextVector, Vector
from tabular.devices.cpu import CPU, empty
from tabular.devices.stack import recursive
from tabular.devices.steps import StepProgram
from tabular.errors import SchemaError
from tabular.functions.scalar.string_loops import (
    Strings,
    add_joint_validity,
    add_row_strings,
    add_values,
    holds_at,
    is_present_constant,
    strings_of,
)
from tabular.jit import Array, Const, Register, Scalar, i8, i64, kernel
from tabular.jit.language import grid, select, view

_TESTS: dict[str, Callable[[Array, int], Array]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_ORDERS = np.array([-1, 0, 1], np.int8)


def check_test(test: str) -> None:
    if test not in _TESTS:
        raise SchemaError(f"no comparison {test!r}; use one of {' '.join(_TESTS)}")


def passing(order: Array, test: str) -> Array:
    """Where a test holds, given -1, 0 or 1 as the left side is below, at or above the right."""
    return _TESTS[test](order, 0)


def compare(left: Column, right: Column, test: str) -> Column:
    """`left <test> right`, null where either is null."""
    order = _order(left, right, only_equality=test in ("==", "!="))
    return FixedColumn(dtypes.bool_, passing(order, test), joint_validity(left, right))


def add_comparison(
    program: StepProgram, count: Register, left: Vector | Column, right: Vector | Column, test: str
) -> Vector | None:
    """`compare` for text."""
    is_flipped = not isinstance(left, TextVector)
    text, other = (right, left) if is_flipped else (left, right)
    if not isinstance(text, TextVector):
        return None
    outcomes = passing(-_ORDERS if is_flipped else _ORDERS, test).view(np.int8)
    arguments = outcomes, test in ("==", "!=")
    if isinstance(other, TextVector):
        sides = [add_row_strings(program, count, side) for side in (text, other)]
        program.add(_compare_strings, *sides, True, *arguments, flags := program.vector(np.bool_))
        return FixedVector(flags, add_joint_validity(program, count, text.valid, other.valid))
    if not is_present_constant(other):
        return None
    return add_values(
        program, count, text, np.bool_, _compare_strings, strings_of(other), False, *arguments
    )


def plain_numbers(column: FixedColumn) -> Array:
    """The values as a matrix that a kernel can take, with a row of real numbers for each row."""
    values, dtype = column.values.numpy(), column.values.dtype
    matrix = values.reshape(len(values), prod(values.shape[1:]))
    if dtype.is_complex:
        return matrix.view(matrix.real.dtype)
    return matrix.astype(np.float32) if dtype.is_small_float else matrix


@recursive
def _order(left: Column, right: Column, only_equality: bool) -> Array:
    """An int8 for each row, arbitrary at nulls. With `only_equality`, its sign is arbitrary too."""
    length = row_count(left, right)
    if length and types.is_text(left.type):
        return _order_text(left, right, only_equality)
    order = np.zeros(length, np.int8)
    match left, right:
        case _ if not length:
            pass
        case FixedColumn(), FixedColumn():
            a, b = plain_numbers(left), plain_numbers(right)
            loop = _order_decimals if isinstance(left.type, types.Decimal) else _order_cells
            CPU.launch(loop, length, a, row_step(left), b, row_step(right), a.shape[1], order)
        case StructColumn(), StructColumn():
            for name, field in left.fields.items():
                inner = _order_with_nulls(field, right.fields[name], only_equality)
                order += inner * (order == 0)
        case ListColumn(), ListColumn():
            _order_lists(left, right, only_equality, order)
    return order


def _order_with_nulls(left: Column, right: Column, only_equality: bool) -> Array:
    order = _order(left, right, only_equality)
    if left.valid is None and right.valid is None:
        return order
    a, b = (np.int8(1) if x.valid is None else x.valid.view(np.int8) for x in (left, right))
    return np.asarray(order * (a & b) + b - a)


def _order_lists(left: ListColumn, right: ListColumn, only_equality: bool, order: Array) -> None:
    a, b = left.offsets.numpy(), right.offsets.numpy()
    sizes = np.diff(a), np.diff(b)
    offsets = np.concatenate([[0], np.cumsum(shared := np.minimum(*sizes))])
    positions = np.arange(offsets[-1])
    items = (
        take(side.items, positions + np.repeat(starts[:-1] - offsets[:-1], shared))
        for side, starts in ((left, a), (right, b))
    )
    order[:] = np.sign(sizes[0] - sizes[1])
    inner = _order_with_nulls(next(items), next(items), only_equality)
    CPU.launch(_first_differences, len(order), offsets, inner, order)


def _order_text(left: Column, right: Column, only_equality: bool) -> Array:
    if isinstance(left, DictionaryColumn):
        if len(right) == 1 and len(left.dictionary) < len(left):
            return gather(_order_text(left.dictionary, right, only_equality), left.codes.numpy())
        if only_equality and left.dictionary is getattr(right, "dictionary", None):
            assert isinstance(right, DictionaryColumn)
            return np.not_equal(left.codes.numpy(), right.codes.numpy()).view(np.int8)
    if len(left) == 1 and len(right) != 1:
        return -_order_text(right, left, only_equality)
    order = empty(len(left), np.int8)
    _compare_strings(
        strings_of(left), strings_of(right), len(right) > 1, _ORDERS, only_equality, order
    )
    return order


@kernel
def _sign(a: Scalar, b: Scalar) -> Scalar:
    return i8((a > b) | ((a != a) & (b == b))) - i8((a < b) | ((b != b) & (a == a)))


@kernel
def _compare_strings(
    left: Strings,
    right: Strings,
    varies: Const[bool],
    outcomes: Array,
    only_equality: Const[bool],
    out: Array,
) -> None:
    """Give each string its outcome for being below, at or above the right one, or the only one."""
    below, at, above = outcomes[0], outcomes[1], outcomes[2]
    results, b, b_size = view(out, i8), 0, 0
    if not varies:
        b, b_size = right.starts[0], right.stops[0] - right.starts[0]
    if not varies and not b_size:
        for i in grid(len(left.stops)):
            results[i] = select(left.starts[i] == left.stops[i], at, above)
        return
    for i in range(len(left.stops)):
        a, a_size = left.starts[i], left.stops[i] - left.starts[i]
        if varies:
            b, b_size = right.starts[i], right.stops[i] - right.starts[i]
        if only_equality:
            results[i] = i8(not holds_at(left.data, a, right.data, b, b_size, a_size == b_size))
        else:
            results[i] = _sign(compare_bytes(left.data, a, a_size, right.data, b, b_size), 0)
    # In the loop above, these choices would become branches.
    for i in grid(len(left.stops)):
        results[i] = select(results[i] < 0, below, select(results[i] == 0, at, above))


@kernel
def _order_cells(
    start: int, stop: int, a: Array, a_step: int, b: Array, b_step: int, width: int, order: Array
) -> None:
    for i in grid(start, stop):
        for k in range(width):
            order[i] = _sign(a[i * a_step * width + k], b[i * b_step * width + k])
            if order[i]:
                break


@kernel
def _order_decimals(
    start: int, stop: int, a: Array, a_step: int, b: Array, b_step: int, width: int, order: Array
) -> None:
    for i in grid(start, stop):
        x, y = i * a_step * width, i * b_step * width
        order[i] = _sign(i64(a[x + width - 1]), i64(b[y + width - 1]))
        for k in range(width - 2, -1, -1):
            if not order[i]:
                order[i] = _sign(a[x + k], b[y + k])


@kernel
def _first_differences(start: int, stop: int, offsets: Array, inner: Array, order: Array) -> None:
    for i in grid(start, stop):
        for position in range(offsets[i], offsets[i + 1]):
            if inner[position]:
                order[i] = inner[position]
                break
