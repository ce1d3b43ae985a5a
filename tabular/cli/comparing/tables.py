"""The differences between two tables: in their columns, then row by row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabular.cli.comparing.cells import differing, first_difference
from tabular.cli.layout import show_grid
from tabular.cli.terminal import show, show_table, table_size
from tabular.column import Batch, Column, Schema
from tabular.column.take import take, true_rows
from tabular.errors import SchemaError, suggestion
from tabular.frame.cell_text import NULL, cell_text, escaped, readable
from tabular.frame.eager import Frame
from tabular.jit import Array
from tabular.plan.expr.constructors import col


class Side(NamedTuple):
    name: str
    batch: Batch


class RowDifferences(NamedTuple):
    """Row numbers: of the pairs, and of the rows with no partner. `changed` indexes the pairs."""

    left: Array
    right: Array
    only_left: Array
    only_right: Array
    changed: dict[str, Array]

    def __bool__(self) -> bool:
        return bool(self.changed or len(self.only_left) or len(self.only_right))


def compare_rows(a: Side, b: Side, on: Sequence[str], tolerance: float) -> RowDifferences:
    """Rows are paired by their keys or, with none, by their positions."""
    if on:
        left, right = _pairs(a, b, on)
    else:
        left = right = np.arange(min(len(a.batch), len(b.batch)))
    changed = {}
    for name, column in a.batch.columns.items():
        if name in b.batch.columns and name not in on:
            mask = differing(take(column, left), take(b.batch[name], right), tolerance)
            if mask.any():
                changed[name] = true_rows(mask)
    return RowDifferences(left, right, _others(left, a), _others(right, b), changed)


def _others(paired: Array, side: Side) -> Array:
    alone = np.ones(len(side.batch), np.bool_)
    alone[paired] = False
    return true_rows(alone)


def _pairs(a: Side, b: Side, on: Sequence[str]) -> tuple[Array, Array]:
    left, right = _keys(a, on), _keys(b, on)
    try:
        joined = left.with_row_index("left").join(
            right.with_row_index("right"), on=left.columns, how="left", nulls_equal=True
        )
    except SchemaError:
        kinds = (", ".join(kind.name for kind in x.schema.values()) for x in (left, right))
        raise SchemaError(
            f"the key is {next(kinds)} in {a.name} but {next(kinds)} in {b.name}; "
            "give both one type with --schema"
        ) from None
    joined = joined.drop_nulls("right")
    return joined["left"].to_numpy(), joined["right"].to_numpy()


def _keys(side: Side, on: Sequence[str]) -> Frame:
    """The key columns, under names that no pattern matches, having checked that none repeats."""
    for name in on:
        if name not in side.batch.columns:
            hint = suggestion(name, side.batch.columns)
            raise SchemaError(f"{side.name} has no column {name!r}{hint}")
    batch = Batch({f"key_{k}": side.batch[name] for k, name in enumerate(on)})
    keys = Frame._of(batch, batch.schema)
    if len(keys.unique()) < len(keys):
        repeated = keys.value_counts().filter(col("count") > 1)
        values = ", ".join(_text(repeated._batch[name], 0) for name in keys.columns)
        raise SchemaError(
            f"{side.name} has {repeated['count'][0]:,} rows with the key {values}; "
            "--on needs columns that tell the rows apart"
        )
    return keys


def _text(column: Column, row: int) -> str:
    return cell_text(column, int(row)) or NULL


def show_differences(a: Side, b: Side, on: Sequence[str], tolerance: float, most: int) -> bool:
    """Print the differences, at most so many rows of each sort, and say if there are any."""
    rows = compare_rows(a, b, on, tolerance)
    for letter, side in zip("AB", (a, b), strict=True):
        size = table_size(len(side.batch), len(side.batch.columns))
        show(f"{letter}: {escaped(side.name)}: {size}")
    changes = _schema_changes(a.batch.schema, b.batch.schema)
    if changes:
        show("\nColumns:", "bold")
        show("\n".join(changes))
    changed = np.unique(np.concatenate([np.zeros(0, np.int64), *rows.changed.values()]))
    if rows.changed:
        counts = ", ".join(f"{readable(name)} ({len(x):,})" for name, x in rows.changed.items())
        show(f"\nChanged: {counts}", "bold")
        _show_changes(a, b, on, rows, changed[:most], tolerance)
    for letter, side, alone in (("A", a, rows.only_left), ("B", b, rows.only_right)):
        if len(alone) and most:
            show(f"\nOnly in {letter}:", "bold")
            show_table(side.batch.take(alone[:most]), total_rows=len(alone))
    if changes or rows:
        show(
            f"\nRows by {'key' if on else 'position'}: {len(rows.left) - len(changed):,} the same, "
            f"{len(changed):,} changed, {len(rows.only_left):,} only in A, "
            f"{len(rows.only_right):,} only in B."
        )
    return bool(changes or rows)


def _schema_changes(a: Schema, b: Schema) -> list[str]:
    lines = [
        f"  - {readable(name)}: {kind}, only in A" for name, kind in a.items() if name not in b
    ]
    lines += [
        f"  + {readable(name)}: {kind}, only in B" for name, kind in b.items() if name not in a
    ]
    shared = [name for name in a if name in b]
    lines += [f"  ~ {readable(x)}: {a[x]} in A, {b[x]} in B" for x in shared if a[x] != b[x]]
    if shared != [name for name in b if name in a]:
        lines.append("  ~ they are in another order")
    return [escaped(line) for line in lines]


def _show_changes(
    a: Side, b: Side, on: Sequence[str], rows: RowDifferences, pairs: Array, tolerance: float
) -> None:
    lines = [[*(map(readable, on) if on else ["row"]), "column", "A", "B"]]
    for pair in pairs.tolist():
        left, right = int(rows.left[pair]), int(rows.right[pair])
        place = [_text(a.batch[name], left) for name in on] or [str(left + 1)]
        for name, changed in rows.changed.items():
            if pair in changed[: len(pairs)]:
                cells = a.batch[name].slice(left, left + 1), b.batch[name].slice(right, right + 1)
                path, old, new = first_difference(*cells, tolerance)
                lines.append([*place, readable(name) + escaped(path), _text(old, 0), _text(new, 0)])
    if len(lines) > 1:
        show_grid(lines)
