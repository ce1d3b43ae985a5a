"""`Frame.transpose` and `to_dummies`, whose columns depend on the data, as those of a pivot do."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, Schema, types
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.devices.cpu import zeros
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.errors import SchemaError
from tabular.formats.limits import Limits, check_fits_memory
from tabular.frame.eager import Frame
from tabular.frame.series import Series
from tabular.functions.supertype import common_type
from tabular.jit import Array, kernel
from tabular.plan.coercion import cast_losslessly


def transpose(frame: Frame, header: str | None, names: str | Iterable[str] | None) -> Frame:
    Limits().check("columns", height := len(frame), "the transpose")
    if isinstance(names, str):
        names, frame = frame[names].cast(types.string), frame.drop(names)
    given = (f"column_{k}" for k in range(height)) if names is None else names
    labels = list(given if hasattr(given, "__len__") else islice(given, height))
    if len(labels) != height or not all(isinstance(label, str) for label in labels):
        raise SchemaError(f"the transpose needs a name that is not null for each of {height} rows")
    try:
        kind = common_type(*frame.dtypes) if frame.width else types.null
    except SchemaError as error:
        raise SchemaError(f"cannot transpose: {error}; see column_names=") from None
    alike = frame._replacing({k: cast_losslessly(x, kind) for k, x in frame._plan.refs().items()})
    width, stacked = frame.width, concat([from_python([], kind), *alike._batch.columns.values()])
    cells = take(stacked, np.arange(len(stacked)).reshape(width, height).T.ravel())
    columns = [(label, cells.slice(k * width, (k + 1) * width)) for k, label in enumerate(labels)]
    first = [] if header is None else [(header, from_python(frame.columns, types.string))]
    return _frame_of([*first, *columns], width, frame.attrs, {})


def to_dummies(
    frame: Frame, names: list[str], separator: str, drop_first: bool, drop_nulls: bool
) -> Frame:
    columns: list[tuple[str, Column]] = []
    for name, column in frame._batch.columns.items():
        if name not in names:
            columns.append((name, column))
            continue
        groups, first_rows = number_groups([numeric_key(column)], len(frame))
        Limits().check("columns", len(columns) + groups.size, f"the dummies of {name!r}")
        check_fits_memory(groups.size * len(frame), f"the dummies of {name!r}")
        flags = zeros((groups.size, len(frame)), np.uint8)
        _mark_groups(groups.ids, flags.reshape(-1))
        labels = list(enumerate(Series(name, take(column, first_rows)).cast(types.string)))
        kept = [pair for pair in labels if pair[1] is not None][bool(drop_first) :]
        kept += [(k, "null") for k, label in labels if label is None and not drop_nulls]
        for k, label in sorted(kept, key=lambda pair: pair[1]):
            columns.append((f"{name}{separator}{label}", FixedColumn(dtypes.uint8, flags[k])))
    notes = {k: x for k, x in frame.schema.column_attrs.items() if k not in names}
    return _frame_of(columns, len(frame), frame.attrs, notes)


@kernel
def _mark_groups(ids: Array, flags: Array) -> None:
    for row in range(len(ids)):
        flags[ids[row] * len(ids) + row] = 1


def _frame_of(columns: list[tuple[str, Column]], length: int, attrs: Any, notes: Any) -> Frame:
    schema = Schema([(name, x.type) for name, x in columns], attrs, notes)  # refuses a repeat
    return Frame._of(Batch(dict(columns), length), schema)
