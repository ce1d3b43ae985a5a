"""`Frame.pivot`, whose columns depend on the data and so cannot be planned ahead."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Batch, Schema, types
from tabular.column.take import take
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.errors import ComputeError, SchemaError
from tabular.formats.limits import Limits, check_fits_memory
from tabular.frame.eager import Frame
from tabular.frame.verbs import Columns
from tabular.functions.scalar.arguments import require_choice
from tabular.plan.expr.constructors import col
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.nested import NestedSchema
from tabular.plan.terms import Ref

_FUNCTIONS = ("sum", "mean", "min", "max", "median", "first", "last", "count", "len")


def pivot(
    frame: Frame,
    columns_from: Columns,
    index: Columns | None,
    values: Columns | None,
    function: str | Expr | None,
    sort_columns: bool,
    limits: Limits | None,
) -> Frame:
    if index is None and values is None:
        raise SchemaError("pivot needs index=, values= or both")
    if len(chosen := frame._names(columns_from)) != 1:
        raise SchemaError(f"pivot takes one column for on, not {chosen}; see tb.concat_str")
    on = chosen[0]
    named = [on, *frame._names([] if index is None else index)]
    named += frame._names([] if values is None else values)
    others = [name for name in frame.columns if name not in named]
    keys, spread = (others if names is None else frame._names(names) for names in (index, values))
    if function is not None:
        cells = (_reduce_cells(name, function) for name in spread)
        frame = frame.group_by(*keys, on, maintain_order=True).agg(cells)
    batch = frame._batch
    rows, first_rows = number_groups([numeric_key(batch[key]) for key in keys], len(batch))
    columns, first_of_column = number_groups([numeric_key(batch[on])], len(batch))
    (limits or Limits()).check("columns", columns.size * len(spread), "the pivot")
    check_fits_memory(16 * rows.size * columns.size * len(spread), "the pivot")
    sources = np.full((columns.size, rows.size), -1)
    sources[columns.ids, rows.ids] = np.arange(len(batch))
    if np.count_nonzero(sources >= 0) < len(batch):
        raise ComputeError("some cell of the pivot has several rows; pass aggregate_function=")
    labels = Frame._of(batch.take(first_of_column), frame.schema).select(label=on).with_row_index()
    labels = labels.sort("label") if sort_columns else labels
    labelled = labels.select("index", col("label").cast(types.string).fill_null("null")).rows()
    result = list(batch.select(keys).take(first_rows).columns.items())
    for name in spread:
        prefix = f"{name}_" if len(spread) > 1 else ""
        result += [(prefix + label, take(batch[name], sources[k], True)) for k, label in labelled]
    schema = Schema(
        [(name, x.type) for name, x in result], frame.attrs, frame.schema.select(keys).column_attrs
    )
    return Frame._of(Batch(dict(result), rows.size), schema)


def _reduce_cells(name: str, function: str | Expr) -> Any:
    if not isinstance(function, Expr):
        require_choice("aggregate_function", function, _FUNCTIONS)
        return getattr(col(name), function)()
    return Expr(
        lambda schema: function._bind(NestedSchema(schema, element=Ref(schema[name], name))), name
    ).alias(name)
