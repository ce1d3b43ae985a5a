"""The as-of join: a hash lookup on the equality keys, then a binary search among their rows."""

from __future__ import annotations

from math import floor, inf

import numpy as np

from tabular.column import Batch
from tabular.column.ordinals import ordinal
from tabular.column.take import gather, true_rows
from tabular.devices.cpu import CPU, empty
from tabular.engine.keys.normalisation import numeric_key
from tabular.engine.operators.hash_join.join_hash_table import JoinHashTable, comparable_keys
from tabular.engine.operators.sort.order_by import sort_order
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.errors import SchemaError
from tabular.jit import Array, Const, Scalar, f64, i64, kernel, u64
from tabular.jit.language import type_of, unroll
from tabular.plan import nodes
from tabular.plan.terms import SortKey

_NEAR, _STRIDE, _FAR = 4, 16, 2048


def join_asof(node: nodes.AsofJoin, left: Batch, right: Batch) -> Batch:
    left_on, *left_keys = evaluate([node.left_on, *node.left_keys], left)
    (right_on,) = evaluate([node.right_on], right)
    order = sort_order([right_on], [SortKey(node.right_on)])[: len(right) - right_on.null_count]
    right = right.take(order)
    left_keys, right_keys = comparable_keys(left_keys, evaluate(node.right_keys, right))
    table = JoinHashTable(right_keys, len(right), (), len(left))
    firsts = table.probe(left_keys, len(left))
    if left_on.valid is not None:
        firsts[true_rows(~left_on.valid)] = -1
    starts, rows = table.rows_by_key
    wanted = numeric_key(left_on).values.numpy()
    offered = gather(gather(numeric_key(right_on).values.numpy(), order), rows)
    directions = node.strategy != "forward", node.strategy != "backward", node.allow_equal
    tolerance = _tolerance(node.tolerance, wanted)
    found = empty(len(left), np.int32)
    CPU.launch(
        _search,
        len(left),
        wanted,
        firsts,
        offered,
        starts,
        rows,
        *directions,
        tolerance,
        found,
        cost=4,
    )
    return Batch(left.columns | right.take(found, nullable=True).columns, len(left))


def _tolerance(tolerance: float | None, positions: Array) -> Scalar:
    limit = inf if tolerance is None else tolerance
    if not limit >= 0:
        raise SchemaError(f"the tolerance of an as-of join cannot be {tolerance}")
    return f64(limit) if positions.dtype.kind == "f" else u64(floor(min(limit, u64.max)))


@kernel
def _distance(low: Scalar, high: Scalar) -> Scalar:
    if not type_of(low).is_float:
        return ordinal(high) - ordinal(low)
    if ordinal(low) == ordinal(high):
        return 0.0
    return f64(high) - f64(low) if high == high else inf


@kernel
def _is_above(value: Scalar, bound: Scalar, or_equal: bool) -> bool:
    return bool((ordinal(value) > bound) | (or_equal & (ordinal(value) == bound)))


@kernel
def first_above(values: Array, start: int, stop: int, bound: Scalar, or_equal: bool) -> int:
    """The first place in a sorted range whose ordinal is above `bound`, or equal to it."""
    while start < stop:
        middle = (start + stop) // 2
        if _is_above(values[middle], bound, or_equal):
            stop = middle
        else:
            start = middle + 1
    return start


@kernel
def first_above_from(
    values: Array,
    start: int,
    stop: int,
    bound: Scalar,
    or_equal: bool,
    last: int,
    mostly_same: Const[bool] = False,
) -> int:
    """`first_above`, sooner if it is at or soon after the last result, as for rows in order."""
    if start < last <= stop and not _is_above(values[last - 1], bound, or_equal):
        start = last
        if mostly_same and (start == stop or _is_above(values[start], bound, or_equal)):
            return start
        if start + _NEAR <= stop:
            for k in unroll(_NEAR):  # counted, since a branch here cannot be predicted
                start += i64(not _is_above(values[last + k], bound, or_equal))
            if start < last + _NEAR:
                return start
        if not mostly_same:  # reading on in order is quicker than a search that misses the cache
            while start + _STRIDE < min(stop, last + _FAR):
                if _is_above(values[start + _STRIDE], bound, or_equal):
                    stop = start + _STRIDE
                else:
                    start += _STRIDE
    return first_above(values, start, stop, bound, or_equal)


@kernel
def _search(
    start: int,
    stop: int,
    wanted: Array,
    firsts: Array,
    offered: Array,
    starts: Array,
    rows: Array,
    backward: bool,
    forward: bool,
    allow_equal: bool,
    tolerance: Scalar,
    found: Array,
) -> None:
    after = before = -1
    for i in range(start, stop):
        found[i] = -1
        if firsts[i] < 0:
            continue
        low, high, least = starts[firsts[i]], starts[firsts[i] + 1], tolerance
        if forward:
            after = first_above_from(
                offered, low, high, ordinal(wanted[i]), allow_equal, after, True
            )
            if after < high and _distance(wanted[i], offered[after]) <= least:
                found[i], least = rows[after], _distance(wanted[i], offered[after])
        if backward:
            before = (
                first_above_from(
                    offered, low, high, ordinal(wanted[i]), not allow_equal, before + 1, True
                )
                - 1
            )
            if before >= low and _distance(offered[before], wanted[i]) <= least:
                found[i] = rows[before]
