"""`Frame.describe`, `glimpse`, `corr` and `equals`."""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, types
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, screen_width, shortened
from tabular.frame.eager import Frame
from tabular.frame.series import Series
from tabular.functions.aggregate.definition import is_real
from tabular.plan.expr.constructors import col, corr
from tabular.plan.expr.expression import Expr

_QUARTILES = {"25%": 0.25, "50%": 0.5, "75%": 0.75}
_LONGEST_GLIMPSE = 50
_LEAST_MULTIPLIED = 4
_DESCRIPTION: dict[str, DataType] = {
    **dict.fromkeys(("column", "type"), types.string),
    **dict.fromkeys(("count", "null_count", "distinct"), dtypes.int64),
    **dict.fromkeys(("min", "max"), types.string),
    **dict.fromkeys(("mean", "std", *_QUARTILES), dtypes.float64),
}


def describe(frame: Frame) -> Frame:
    rows = []
    for name, kind in frame.schema.items():
        measured = frame.select(**_measures(col(name), kind)).to_dicts()[0]
        rows.append({"column": name, "type": kind.name, **measured})
    return Frame(rows, _DESCRIPTION).select(list(_DESCRIPTION))


def _measures(column: Expr, kind: DataType) -> dict[str, Any]:
    measures = {"count": column.count(), "null_count": column.null_count()}
    measures["distinct"] = column.n_unique()
    is_number = isinstance(kind, types.Decimal) or (isinstance(kind, DType) and not kind.is_complex)
    if is_number or types.is_temporal(kind) or kind is types.string:
        measures |= {"min": column.min().cast(types.string), "max": column.max().cast(types.string)}
    if is_number:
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
