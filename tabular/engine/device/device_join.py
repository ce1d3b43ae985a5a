"""The equi-join on a device: both sides' keys get group ids, and a left row finds its right run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, DictionaryColumn, FixedColumn
from tabular.column.dictionary import DictionaryBuilder
from tabular.engine.device.device_arrays import Arrays, both
from tabular.engine.device.device_expressions import DeviceEvaluator, can_evaluate, passing_rows
from tabular.engine.device.device_keys import number_groups, value_words
from tabular.engine.device.residency import is_transferable
from tabular.functions.aggregate.definition import is_simple_key
from tabular.plan import nodes
from tabular.plan.terms import Term, columns_of


def can_join(node: nodes.Join) -> bool:
    terms = [*node.left_keys, *node.right_keys, *([node.condition] if node.condition else [])]
    return (
        not node.counts
        and all(map(can_evaluate, terms))
        and all(map(is_transferable, node.schema.values()))
        and all(a.type == b.type and is_simple_key(a.type) for a, b in _key_pairs(node))
    )


def _key_pairs(node: nodes.Join) -> Iterator[tuple[Term, Term]]:
    return zip(node.left_keys, node.right_keys, strict=True)


def join(arrays: Arrays, left: Batch, right: Batch, node: nodes.Join) -> Batch:
    xp, kind = arrays.xp, node.kind
    order, starts, counts = _runs(arrays, left, right, node)
    if kind in ("semi", "anti", "mark"):
        matched = counts > 0
        if node.condition is not None:
            left_rows, _ = _pairs(arrays, left, right, node, order, starts, counts)
            matched = _row_mask(arrays, left_rows, len(left))
        if kind == "mark":
            mark = FixedColumn(dtypes.bool_, arrays.adopt_array(matched, dtypes.bool_))
            return Batch({**left.columns, node.mark: mark}).select(node.schema)
        rows = xp.flatnonzero(matched if kind == "semi" else ~matched)
        return arrays.take_rows(left.select(node.schema), rows)
    left_rows, right_rows = _pairs(arrays, left, right, node, order, starts, counts)
    if kind != "inner":
        left_rows, right_rows = _add_unmatched_rows(arrays, left_rows, right_rows, len(left))
        in_place = xp.argsort(left_rows, kind="stable")
        left_rows, right_rows = left_rows[in_place], right_rows[in_place]
    if kind == "full":
        right_rows, left_rows = _add_unmatched_rows(arrays, right_rows, left_rows, len(right))
    sides = (left, left_rows, kind == "full"), (right, right_rows, kind != "inner")
    return _gather_pairs(arrays, set(node.schema), *sides).select(node.schema)


def _runs(arrays: Arrays, left: Batch, right: Batch, node: nodes.Join) -> tuple[Any, Any, Any]:
    """The right rows by key; and for each left row, where its run of them starts, and how long."""
    xp, words, matchable = arrays.xp, [], None
    left_terms, right_terms = DeviceEvaluator(arrays, left), DeviceEvaluator(arrays, right)
    for position, (a, b) in enumerate(_key_pairs(node)):
        columns = left_terms.column(a), right_terms.column(b)
        words += _joint_words(arrays, *columns)
        if position not in node.nulls_equal:
            matchable = both(matchable, arrays.valid(columns[0]))
    ids = number_groups(arrays, words).ids if words else xp.zeros(len(left) + len(right), np.int64)
    left_ids, right_ids = ids[: len(left)], ids[len(left) :]
    order = xp.argsort(right_ids, kind="stable")
    ordered = right_ids[order]
    starts = xp.searchsorted(ordered, left_ids, side="left")
    counts = xp.searchsorted(ordered, left_ids, side="right") - starts
    return order, starts, counts if matchable is None else counts * matchable


def _joint_words(arrays: Arrays, *columns: Column) -> list[Any]:
    """The words of two key columns end to end. Their dictionaries are merged on the host."""
    xp, merged = arrays.xp, DictionaryBuilder(columns[0].type)
    tables = [
        merged.add(x.dictionary) if isinstance(x, DictionaryColumn) else None for x in columns
    ]
    parts = [[value_words(arrays, *pair) for pair in zip(columns, tables, strict=True)]]
    if any(column.validity is not None for column in columns):
        parts.append([both(arrays.valid(x), xp.full(len(x), True, np.bool_)) for x in columns])
    return [xp.concatenate(part) for part in parts]


def _pairs(
    arrays: Arrays, left: Batch, right: Batch, node: nodes.Join, *runs: Any
) -> tuple[Any, Any]:
    xp, (order, starts, counts) = arrays.xp, runs
    ends = xp.cumsum(counts, dtype=np.int64)
    pairs = arrays.rows(int(ends[-1]) if len(left) else 0)
    left_rows = xp.searchsorted(ends, pairs, side="right")
    right_rows = order[(starts + counts - ends)[left_rows] + pairs]
    if node.condition is None:
        return left_rows, right_rows
    sides = (left, left_rows, False), (right, right_rows, False)
    tested = _gather_pairs(arrays, columns_of([node.condition]), *sides)
    passing = passing_rows(arrays, tested, node.condition)
    return left_rows[passing], right_rows[passing]


def _row_mask(arrays: Arrays, rows: Any, length: int) -> Any:
    """A mask of the rows that are listed. The extra flag is for -1."""
    flags = arrays.xp.zeros(length + 1, np.bool_)
    flags[rows] = True
    return flags[:length]


def _add_unmatched_rows(arrays: Arrays, rows: Any, partners: Any, length: int) -> tuple[Any, Any]:
    """The pairs, and after them each row that is in none, beside -1."""
    xp = arrays.xp
    unmatched = xp.flatnonzero(~_row_mask(arrays, rows, length))
    nobody = xp.full(unmatched.size, -1, np.int64)
    return xp.concatenate([rows, unmatched]), xp.concatenate([partners, nobody])


def _gather_pairs(arrays: Arrays, names: set[str], *sides: tuple[Batch, Any, bool]) -> Batch:
    columns: dict[str, Column] = {}
    for batch, rows, nullable in sides:
        kept = batch.select(names & batch.columns.keys())
        columns |= arrays.take_rows(kept, rows, nullable).columns
    return Batch(columns, sides[0][1].size)
