"""`Frame.describe` and `Frame.equals`."""

from __future__ import annotations

from typing import Any

from tabular import dtypes
from tabular.column import Batch, types
from tabular.dtypes import DataType, DType
from tabular.frame.eager import Frame
from tabular.plan.expr.constructors import col
from tabular.plan.expr.expression import Expr

_QUARTILES = {"25%": 0.25, "50%": 0.5, "75%": 0.75}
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


def same_values(left: Frame, right: Frame) -> bool:
    """Whether two frames of one schema and length hold equal values."""

    def differs(name: str) -> bool:
        pair = Batch({"left": left._batch[name], "right": right._batch[name]})
        return len(Frame._of(pair, pair.schema).filter(col("left").ne_missing(col("right")))) > 0

    return not any(map(differs, left.columns))
