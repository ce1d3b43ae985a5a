"""The window functions `seq.*`: a list's items dealt out to rows or searched, and runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.layouts import nulls, valid_in_all
from tabular.column.nested_parts import list_items
from tabular.column.take import expand_spans
from tabular.devices.cpu import empty
from tabular.dtypes import bool_, int64
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import is_integer, spread, values_of
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.compare import compare
from tabular.functions.window.definition import SortedRows, window_function
from tabular.jit import Array, Const, kernel


@window_function("seq.items", keeps_ties=False)
def items(rows: SortedRows, *columns: Column, body: Any, label: str) -> Column:
    """The items of the list that `body`, a formula of aggregates, gives for each partition."""
    lists = rows.evaluate(body, [spread(column, rows.length) for column in columns])
    assert isinstance(lists, ListColumn)
    offsets, values = list_items(lists)
    if len(lists) and not np.array_equal(offsets, rows.starts):
        k = int(np.argmax(offsets != rows.starts))
        found, wanted = (x[k] - x[k - 1] for x in (offsets, rows.starts))
        raise ComputeError(
            f"{label}() gives {found:,} row{'s' * int(found != 1)} where "
            f"{'the frame' if len(lists) == 1 else 'a group'} has {wanted:,}; select it alone, "
            "or end it with an aggregate such as first() or implode()"
        )
    return values


@window_function("seq.is_in", keeps_ties=False)
def is_in_list(rows: SortedRows, x: Column, *columns: Column, body: Any) -> Column:
    """Whether a value is in the list that `body`, a formula of aggregates, gives its partition."""
    from tabular.functions.scalar.is_in import is_in
    from tabular.functions.scalar.lists.selection import meeting_type

    lists = rows.evaluate(body, [spread(column, rows.length) for column in columns])
    assert isinstance(lists, ListColumn)
    offsets, values = list_items(lists)
    kind = meeting_type(values.type, x.type)
    x, values = cast(spread(x, rows.length), kind), cast(values, kind)
    wanted, valid = x, x.valid
    if kind is types.null:
        return nulls(bool_, rows.length)
    if len(lists) > 1 or lists.null_count:  # the key is then a partition's number and a value
        owners = [expand_spans(spans, None, 0) for spans in (rows.starts, offsets)]
        wanted, values = (
            StructColumn({"list": FixedColumn(int64, owner), "value": column}, len(column))
            for owner, column in zip(owners, (x, values), strict=True)
        )
        valid = valid_in_all(valid, None if lists.valid is None else lists.valid[owners[0]])
    return FixedColumn(bool_, values_of(is_in(wanted, values)), valid)


@window_function("seq.rle_id", dtype=int64, keeps_ties=False)
def rle_id(rows: SortedRows, x: Column) -> Array:
    """The number, from 0, of the row's run of equal values in its partition."""
    x, ids = spread(x, rows.length), empty(rows.length, np.int64)
    if x.valid is None and is_integer(x.type):
        _number_runs(rows.starts, values_of(x), False, ids)
        return ids
    differs = np.zeros(0, np.bool_)
    if rows.length > 1:
        differs = values_of(compare(x.slice(1, len(x)), x.slice(0, len(x) - 1), "!="))
    if x.valid is not None:
        differs = (differs & x.valid[1:]) | (x.valid[1:] != x.valid[:-1])
    _number_runs(rows.starts, differs, True, ids)
    return ids


@kernel
def _number_runs(starts: Array, values: Array, are_changes: Const[bool], ids: Array) -> None:
    """From the values themselves, or from whether each differs from the next."""
    for partition in range(len(starts) - 1):
        first, last, run = starts[partition], starts[partition + 1], 0
        if first < last:
            ids[first] = 0
        for place in range(first + 1, last):
            run += values[place - 1] != (0 if are_changes else values[place])
            ids[place] = run
