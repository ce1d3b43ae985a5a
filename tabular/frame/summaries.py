"""`Frame.describe`, `glimpse`, `corr` and `equals`, and SQL's SUMMARIZE."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from itertools import combinations_with_replacement
from math import ceil, floor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, screen_width, shortened
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.read_scan import scan
from tabular.frame.series import Series
from tabular.frame.size_limit import TooLargeError, limit_size
from tabular.functions.aggregate.definition import is_ordered, is_real
from tabular.functions.scalar.arguments import is_number
from tabular.plan import nodes
from tabular.plan.expr.constructors import all_columns, col, corr, row_count
from tabular.plan.expr.expression import Expr
from tabular.plan.terms import Ref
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
    rows, x = [], col("x")
    for name, values in _each_column(frame):
        kind = values.schema["x"]
        is_numeric = is_real(kind) or isinstance(kind, types.Decimal)
        figures = {"count": x.count(), "null_count": x.null_count()}
        if is_numeric or types.is_temporal(kind) or kind is types.string:
            figures |= {"min": x.min().cast(types.string), "max": x.max().cast(types.string)}
        row = {"column": name, "type": kind.name, "distinct": _count_distinct(values)}
        if is_numeric:
            number = x.cast(dtypes.float64)
            figures |= {"mean": number.mean(), "std": number.std()}
            row |= _quartiles(values.select(number)).row(0, named=True)
        rows.append(row | _compute(values, figures).row(0, named=True))
    return Frame({key: [row.get(key) for row in rows] for key in _DESCRIPTION}, _DESCRIPTION)


def summarize(query: LazyFrame) -> Frame:
    """A row for each column, with the names and types of DuckDB's SUMMARIZE. All is exact."""
    rows, x = [], col("x")
    for name, values in _each_column(query):
        figures = _figures(x, kind := values.schema["x"])
        if kind is not types.binary:
            figures = {key: y.cast(types.string, strict=False) for key, y in figures.items()}
        figures |= {"count": row_count(), "nulls": x.null_count()}
        row = _compute(values, figures).row(0, named=True)
        row |= {key: repr(y) for key, y in row.items() if isinstance(y, bytes)}
        if "avg" in figures:
            texts = _quartiles(values).select(all_columns().cast(types.string, strict=False))
            row |= zip(("q25", "q50", "q75"), texts.row(0), strict=True)
        if row["count"]:
            row["null_percentage"] = round(Decimal(100 * row["nulls"]) / row["count"], 2)
        row["approx_unique"] = _count_distinct(values)
        rows.append({"column_name": name, "column_type": kind.name, **row})
    return Frame({key: [row.get(key) for row in rows] for key in _SUMMARY}, _SUMMARY)


def _figures(x: Expr, kind: DataType) -> dict[str, Expr]:
    if not is_ordered(kind) or isinstance(kind, types.TensorType):
        return {}
    figures = {"min": x.min(), "max": x.max()}
    if is_number(kind):
        figures |= {"avg": x.cast(dtypes.float64).mean(), "std": x.cast(dtypes.float64).std()}
    elif types.is_temporal(kind):
        figures["avg"] = x.mean()
    return figures


def _compute(values: Frame | LazyFrame, figures: dict[str, Expr]) -> Frame:
    found = values.select(**figures)
    return found.collect() if isinstance(found, LazyFrame) else found


def _count_distinct(values: Frame | LazyFrame) -> Any:
    return _compute(values, {"x": col("x").n_unique()}).item()


def _quartiles(values: Frame | LazyFrame) -> Frame:
    """Interpolated between floats, and else values of the column."""
    x, is_float = col("x"), getattr(values.schema["x"], "is_float", False)

    def quantile(of: Expr, share: float) -> Expr:
        return of.quantile(share, "linear") if is_float else of.approx_quantile(share)

    if isinstance(values, Frame):
        return values.select(**{name: quantile(x, share) for name, share in _QUARTILES.items()})
    # A quantile holds its whole column, but a sort spills. Each lies between two rows of that.
    count, figures, places = _compute(values, {"x": x.count()}).item(), {}, []
    for name, share in _QUARTILES.items():
        place = (count - 1) * share if is_float else ceil(count * share) - 1
        places += (pair := [floor(place), ceil(place)])
        figures[name] = quantile(x.filter(col("index").is_in(pair)), place % 1)
    ordered = values.drop_nulls().sort("x").with_row_index()
    return ordered.filter(col("index").is_in(places)).collect().select(**figures)


def _each_column(frame: Frame | LazyFrame) -> Iterator[tuple[str, Frame | LazyFrame]]:
    """Each column's name, and its values as `x`: in memory, or a scan if they are too large."""
    with ExitStack() as stack:
        if isinstance(frame := _hold_if_small(frame), LazyFrame) and not _is_columnar(frame._plan):
            # So that the query runs once, and a text file is not parsed for each figure.
            copy = Path(stack.enter_context(TemporaryDirectory(prefix="tabular-")), "rows.arrow")
            frame.write(copy)
            frame = scan(copy)
        for name in frame.columns:
            yield name, _hold_if_small(frame.select(x=name))


def _hold_if_small(frame: Frame | LazyFrame) -> Frame | LazyFrame:
    if isinstance(frame, Frame):
        return frame
    is_held = isinstance(_source_of(frame._plan), nodes.Source)
    try:
        query = frame if is_held else limit_size(frame, thresholds.summary_most_held_bytes)
        return query.collect().to("cpu")
    except TooLargeError:
        return frame


def _is_columnar(plan: nodes.Plan) -> bool:
    """Whether these are columns of a file that knows its length, as Parquet and HDF5 do."""
    return isinstance(plan := _source_of(plan), nodes.Scan) and plan.table.row_count is not None


def _source_of(plan: nodes.Plan) -> nodes.Plan:
    while isinstance(plan, nodes.Project) and all(type(x) is Ref for x in plan.terms.values()):
        plan = plan.input
    return plan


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
