"""Higher-order functions: a lambda runs once over the items of all the lists, end to end.

The first `lists` arguments have one length in each row, and the lambda takes an item of each. The
others are the columns that it captures, whose values are repeated for the items of their row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.layouts import nulls
from tabular.column.nested_parts import masked
from tabular.column.take import expand_spans, take, take_all
from tabular.dtypes import DataType
from tabular.functions.scalar.arguments import spread, values_of
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.lists.layout import align_lists, pack_lists
from tabular.functions.scalar.spans import parent_rows
from tabular.jit import Array
from tabular.thresholds import thresholds


class Body(Protocol):
    """A lambda, as the engine hands it to a function."""

    type: DataType

    def __call__(self, columns: Sequence[Column], offsets: Array | None = None) -> Column:
        """Its value for some items. An aggregate or a window needs the offsets of their lists."""


def _body_type(*kinds: DataType, body: Body, **options: Any) -> DataType:
    return body.type


@function("list.transform", lambda *kinds, body, **options: types.List(body.type), is_parallel=True)
def transform(*columns: Column, body: Body, lists: int, strict: bool) -> Column:
    """The lambda's value for each item."""
    rows, valid = row_count(*columns), joint_validity(*columns[:lists])
    offsets, items = align_lists(columns[:lists], rows, valid)
    captured = [spread(column, rows) for column in columns[lists:]]
    if not offsets[-1]:
        values = nulls(body.type, 0)
    elif all(_is_number(column) for column in captured):
        values = body([*items, *(_repeat_rows(column, offsets) for column in captured)], offsets)
    else:
        values = concat([body(block) for block in _blocks(offsets, items, captured)])
    return pack_lists(offsets, values).with_validity(valid)


def _is_number(column: Column) -> bool:
    return isinstance(column, FixedColumn) and column.values.ndim == 1


def _repeat_rows(column: Column, offsets: Array) -> Column:
    values = values_of(column)
    if values.itemsize != 8 or column.null_count:
        return take(column, parent_rows(offsets))
    return FixedColumn(
        column.type, expand_spans(offsets, values.view(np.int64), 0).view(values.dtype)
    )


def _blocks(offsets: Array, items: list[Column], captured: list[Column]) -> Iterator[list[Column]]:
    """Some items at a time, since a captured list is copied for every one of them."""
    parents = parent_rows(offsets)
    step = max(thresholds.python_block_bytes // max(sum(map(_widest_row, captured)), 1), 1)
    for start in range(0, len(parents), step):
        own = [column.slice(start, start + step) for column in items]
        yield [*own, *take_all(captured, parents[start : start + step])]


def _widest_row(column: Column) -> int:
    """Roughly, in bytes."""
    if isinstance(column, StructColumn):
        return sum(map(_widest_row, column.fields.values()))
    if not isinstance(column, ListColumn) or not len(column):
        return column.nbytes // max(len(column), 1)
    return int(np.diff(column.offsets.numpy()).max()) * _widest_row(column.items)


@function("list.aggregate", _body_type)
def aggregate(*columns: Column, body: Body) -> Column:
    """An aggregate of each row's items."""
    rows, valid = row_count(*columns), joint_validity(*columns)
    if not rows:
        return nulls(body.type, 0)
    offsets, items = align_lists(columns, rows, valid)
    return masked(body(items, offsets), valid)


@function("list.reduce", _body_type)
def reduce(*columns: Column, body: Body, lists: int, strict: bool) -> Column:
    """A fold from the left. The first captured column is the accumulator, as it starts.

    Step `k` takes item `k` of every list that has one. With the longest first, those are a prefix.
    """
    rows, valid = row_count(*columns), joint_validity(*columns[:lists])
    offsets, items = align_lists(columns[:lists], rows, valid)
    sizes = np.diff(offsets)
    order = np.argsort(-sizes, kind="stable")
    state, *captured = take_all([spread(column, rows) for column in columns[lists:]], order)
    firsts, finished = offsets[order], []
    for k, count in enumerate((rows - np.cumsum(np.bincount(sizes))[:-1]).tolist()):
        if count < len(state):
            finished.append(state.slice(count, rows))
        going = [column.slice(0, count) for column in (state, *captured)]
        state = body([*take_all(items, firsts[:count] + k), *going])
    places = np.empty_like(order)
    places[order] = np.arange(rows)
    return masked(take(concat([state, *reversed(finished)]), places), valid)
