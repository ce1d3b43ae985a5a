"""The window functions `seq.*`: the items of a list dealt out to rows, and the numbers of runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Column, ListColumn
from tabular.column.nested_parts import list_items
from tabular.devices.cpu import empty
from tabular.dtypes import int64
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import is_integer, spread, values_of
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
