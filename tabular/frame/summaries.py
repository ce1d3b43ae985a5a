"""`Frame.describe`, `glimpse`, `corr` and `equals`, and SQL's SUMMARIZE."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, screen_width, shortened
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.series import Series
from tabular.functions.aggregate.definition import is_ordered, is_real
from tabular.functions.scalar.arguments import is_number
from tabular.plan import nodes
from tabular.plan.expr.constructors import col, corr
from tabular.plan.expr.expression import Expr
from tabular.thresholds import thresholds

_QUARTILES = {"25%": 0.25, "50%": 0.5, "75%": 0.75}
_LONGEST_GLIMPSE = 50
_LEAST_MULTIPLIED = 4
_DESCRIPTION: dict[str, DataType] = {
    **dict.fromkeys(("column", "type"), types.string),
    **dict.fromkeys(("count", "null_count", "distinct"), dtypes.int64),
    **dict.fromkeys(("min", "max"), types.string),
    **dict.fromkeys(("mean", "std", *_QUARTILES), dtypes.float64),
}
_SUMMARY: dict[str, DataType] = {
    **dict.fromkeys(("column_name", "column_type", "min", "max"), types.string),
    "approx_unique": dtypes.int64,
    **dict.fromkeys(("avg", "std", "q25", "q50", "q75"), types.string),
    "count": dtypes.int64,
    "null_percentage": types.Decimal(9, 2),
}


def describe(frame: Frame | LazyFrame) -> Frame:
    rows = []
    for name, values in _each_column(frame):
        measured = values.select(**_measures(col("x"), kind := values.dtypes[0])).to_dicts()[0]
        rows.append({"column": name, "type": kind.name, **measured})
    return Frame(rows, _DESCRIPTION).select(list(_DESCRIPTION))


def summarize(query: LazyFrame) -> Frame:
    """A row for each column, with the names and types of DuckDB's SUMMARIZE. All is exact."""
    rows = []
    for name, values in _each_column(query):
        figures = _figures(col("x"), kind := values.dtypes[0])
        if kind is not types.binary:
            figures = {key: x.cast(types.string, strict=False) for key, x in figures.items()}
        row = values.select(approx_unique=col("x").n_unique(), **figures).row(0, named=True)
        row |= {key: repr(x) for key, x in row.items() if isinstance(x, bytes)}
        if len(values):
            row["null_percentage"] = round(Decimal(100 * values["x"].null_count()) / len(values), 2)
        rows.append({"column_name": name, "column_type": kind.name, "count": len(values), **row})
    return Frame({key: [row.get(key) for row in rows] for key in _SUMMARY}, _SUMMARY)


def _figures(x: Expr, kind: DataType) -> dict[str, Expr]:
    if not is_ordered(kind) or isinstance(kind, types.TensorType):
        return {}
    figures = {"min": x.min(), "max": x.max()}
    if is_number(kind):
        figures |= {"avg": x.cast(dtypes.float64).mean(), "std": x.cast(dtypes.float64).std()}
    elif types.is_temporal(kind):
        figures["avg"] = x.mean()
    for share in _QUARTILES.values() if "avg" in figures else ():
        is_float = getattr(kind, "is_float", False)
        quartile = x.quantile(share, "linear") if is_float else x.approx_quantile(share)
        figures[f"q{100 * share:.0f}"] = quartile
    return figures


def _each_column(frame: Frame | LazyFrame) -> Iterator[tuple[str, Frame]]:
    """Each column's name, and a frame of it as `x`. A large file is read in groups of columns."""
    names, plan = frame.columns, frame._plan
    while isinstance(plan, nodes.Project):
        plan = plan.input
    rows = plan.table.row_count if isinstance(plan, nodes.Scan) else None
    size = max(thresholds.summary_group_cells // rows if rows else len(names), 1)
    for start in range(0, len(names), size):
        group = frame.select(names[start : start + size])
        for column in group.collect().to("cpu") if isinstance(group, LazyFrame) else group:
            yield column.name, column.alias("x").to_frame()


def _measures(column: Expr, kind: DataType) -> dict[str, Any]:
    measures = {"count": column.count(), "null_count": column.null_count()}
    measures["distinct"] = column.n_unique()
    is_numeric = is_real(kind) or isinstance(kind, types.Decimal)
    if is_numeric or types.is_temporal(kind) or kind is types.string:
        measures |= {"min": column.min().cast(types.string), "max": column.max().cast(types.string)}
    if is_numeric:
        number = column.cast(dtypes.float64)
        measures |= {"mean": number.mean(), "std": number.std()}
        measures |= {name: number.quantile(share, "linear") for name, share in _QUARTILES.items()}
    return measures


def glimpse(head: Frame, height: int) -> str:
    lines = [f"Rows: {height}", f"Columns: {head.width}"]
    names = [shortened(readable(name), _LONGEST_GLIMPSE) for name in head.columns]
    kinds = [escaped(f"<{kind}>") for kind in head.dtypes]
    widths = [screen_width(name + kind) for name, kind in zip(names, kinds, strict=True)]
    widest = max(widths, default=0)
    for k, column in enumerate(head._batch.columns.values()):
        cells = (cell_text(column, row) or NULL for row in range(len(head)))
        values = ", ".join(shortened(cell, _LONGEST_GLIMPSE) for cell in cells)
        lines.append(f"$ {names[k]} {' ' * (widest - widths[k])}{kinds[k]} {values}".rstrip())
    return "\n".join(lines)


def correlate(frame: Frame, label: str | None) -> Frame:
    for name, kind in frame.schema.items():
        if not (is_real(kind) or isinstance(kind, types.Decimal)):
            raise SchemaError(
                f"cannot correlate column {name!r} of {kind}; select(tb.selectors.numeric()) first"
            )
    frame, names = frame.cast(dtypes.float64), frame.columns
    pairs = list(combinations_with_replacement(names, 2))
    found = _correlate_at_once(frame) or {}
    if pairs and not found:
        row = frame.select(corr(*pair).alias(str(k)) for k, pair in enumerate(pairs)).row(0)
        found = dict(zip(pairs, row, strict=True))
    found |= {(b, a): value for (a, b), value in found.items()}
    labels = [] if label is None else [Series(label, names, types.string)]
    return Frame(labels + [Series(a, [found[a, b] for b in names], dtypes.float64) for a in names])


def _correlate_at_once(frame: Frame) -> dict[tuple[str, str], float] | None:
    """By one matrix product, unless there are nulls, or a square is out of the range of floats."""
    if frame.width < _LEAST_MULTIPLIED or not len(frame) or any(x.null_count() for x in frame):
        return None
    from tabular.tensors.concatenate import stack

    shifted = (col(name) - frame[0, name] for name in frame.columns)  # exact for a constant
    centred = stack([x.to_tensor() for x in frame.select(x - x.mean() for x in shifted)])
    products = (centred @ centred.T).numpy()
    if not ((products.diagonal() > 1e-250) & (products.diagonal() < 1e250)).all():
        return None
    lengths = np.sqrt(products.diagonal())
    matrix = np.clip(products / lengths / lengths[:, None], -1, 1)
    np.fill_diagonal(matrix, 1)
    pairs = combinations_with_replacement(enumerate(frame.columns), 2)
    return {(a, b): float(matrix[i, j]) for (i, a), (j, b) in pairs}


def same_values(left: Frame, right: Frame) -> bool:
    """Whether two frames of one schema and length hold equal values."""

    def differs(name: str) -> bool:
        pair = Batch({"left": left._batch[name], "right": right._batch[name]})
        return len(Frame._of(pair, pair.schema).filter(col("left").ne_missing(col("right")))) > 0

    return not any(map(differs, left.columns))
