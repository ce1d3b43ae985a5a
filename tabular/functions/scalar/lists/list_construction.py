"""Making lists from values and from other lists, and text from lists."""

from __future__ import annotations

import numpy as np

from tabular.column import Column, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.nested_parts import masked
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.functions.scalar.arguments import (
    item_type,
    null_if_any,
    require_string,
    require_text,
    spread,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.lists.items import (
    closed,
    first_marked,
    kept,
    list_type,
    null_flags,
    opened,
)
from tabular.functions.scalar.spans import owners_of
from tabular.functions.scalar.strings.string_construction import concat_texts
from tabular.functions.scalar.strings.string_kernels import pieces
from tabular.functions.supertype import common_type
from tabular.jit import Array


@function("list.pack", lambda *kinds: types.List(common_type(*kinds)), keeps_nulls=False)
def pack(*values: Column) -> Column:
    """A list of each row's values."""
    rows, kind = row_count(*values), common_type(*(value.type for value in values))
    items = concat([spread(cast(value, kind), rows) for value in values])
    places = np.arange(len(items)).reshape(len(values), rows).T.ravel()
    return closed(np.arange(rows + 1) * len(values), take(items, places))


def _concat_type(*kinds: DataType, ignore_nulls: bool = False) -> types.List:
    return types.List(common_type(*map(item_type, kinds)))


@function("list.concat", _concat_type, keeps_nulls=False)
def concat_lists(*lists: Column, ignore_nulls: bool = False) -> Column:
    """Each row's lists end to end. A null makes the row null, unless it is ignored."""
    rows, kind = row_count(*lists), _concat_type(*(each.type for each in lists))
    typed = (nulls(kind, rows) if x.type is types.null else spread(x, rows) for x in lists)
    parts = list(map(_present_items, typed))
    items = concat([cast(items, kind.item) for _, items in parts])
    order = np.argsort(np.concatenate([owners_of(offsets) for offsets, _ in parts]), kind="stable")
    joined = closed(np.sum([offsets for offsets, _ in parts], axis=0), take(items, order))
    return joined if ignore_nulls else masked(joined, joint_validity(*lists))


def _present_items(lists: Column) -> tuple[Array, Column]:
    """As `opened`, but a null row has no items."""
    offsets, items = opened(lists)
    return kept(offsets, items, None if lists.valid is None else lists.valid[owners_of(offsets)])


@null_if_any("list.flatten", lambda kind: list_type(item_type(kind)), sql=["flatten"])
def flatten(lists: Column) -> Column:
    """The items of each row's lists as one list, skipping lists that are null."""
    outer, middle = opened(lists)
    if middle.type is types.null:
        return closed(np.zeros_like(outer), nulls(types.null, 0))
    inner, items = _present_items(middle)
    return closed(inner[outer], items)


@null_if_any("list.drop_nulls", list_type)
def drop_nulls(lists: Column) -> Column:
    offsets, items = opened(lists)
    return closed(*kept(offsets, items, items.valid))


@null_if_any("list.reverse", list_type, sql=["list_reverse", "array_reverse"])
def reverse(lists: Column) -> Column:
    offsets, items = opened(lists)
    mirrors = np.repeat(offsets[:-1] + offsets[1:] - 1, np.diff(offsets))
    return closed(offsets, take(items, mirrors - np.arange(len(items))))


def _join_type(kind: DataType, separator: str = "", ignore_nulls: bool = True) -> DataType:
    require_text(item_type(kind))
    require_string("the separator", separator)
    return types.string


@null_if_any("list.join", _join_type)
def join(lists: Column, separator: str = "", ignore_nulls: bool = True) -> Column:
    """The strings of each list end to end. A null makes the row null, unless it is ignored."""
    offsets, items = opened(lists)
    whole = None if ignore_nulls else first_marked(offsets, null_flags(items)) < 0
    offsets, items = kept(offsets, items, items.valid)
    followed = concat_texts(items, from_python([separator]))
    bounds = followed.offsets.numpy()[offsets]
    stops = np.maximum(bounds[1:] - len(separator.encode()), bounds[:-1])
    return masked(pieces(followed.data.numpy(), bounds[:-1], stops), whole)
