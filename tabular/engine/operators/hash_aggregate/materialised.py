"""Aggregation of materialised input, which serves every aggregate and every type of key."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Batch, Column, FixedColumn
from tabular.column.concat import concat
from tabular.column.layouts import valid_in_all
from tabular.column.ordinals import exact_ordinal
from tabular.column.take import gather, row_numbers, take, take_all, true_rows
from tabular.devices.cpu import CPU, empty, zeros
from tabular.devices.pool import parallel_map
from tabular.engine.keys.group_ids import Groups, arrange, group_sizes, number_groups
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.operators.hash_aggregate.aggregation import BatchAggregation, code_range
from tabular.engine.operators.sort.order_by import sort_order
from tabular.engine.pipeline.expression_executor import evaluate, true_flags
from tabular.errors import ComputeError
from tabular.jit import Array, kernel
from tabular.jit.language import select
from tabular.plan import nodes
from tabular.plan.explain import show
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Lambda, Reduce, Ref, SortKey, Term, columns_of, find, rewrite

#: More aggregates than this in one loop would take too long to compile.
MOST_IN_A_LOOP = 16

#: Gives a column for each of some aggregates that have accumulators.
Accumulate = Callable[[Batch, Sequence[Reduce]], list[Column]]
#: Gives the column of an aggregate, from its arguments and the rows that it is to take.
Holistic = Callable[[Reduce, Sequence[Column], Array | None], Column]


def aggregate_batch(node: nodes.Aggregate, batch: Batch) -> Batch:
    keys = evaluate(list(node.keys.values()), batch) if node.keys else []
    groups, first_rows = group_rows(keys, len(batch))
    columns = [
        *take_all(keys, first_rows),
        *reduce_groups(batch, [*node.aggregates.values()], groups),
    ]
    return Batch(dict(zip(node.schema, columns, strict=True)), groups.size)


def group_rows(keys: Sequence[Column], length: int) -> tuple[Groups, Array]:
    """The groups of equal keys, and their first rows. With no keys, all rows are one group."""
    if not keys:
        return Groups(zeros(length, np.int32), 1), zeros(1, np.int64)
    return number_groups(parallel_map(numeric_key, keys), length)


def invert_order(order: Array) -> Array:
    """The place of each row, given the row at each place."""
    places = empty(len(order), np.int32)
    CPU.launch(_invert, len(order), order, places)
    return places


@kernel
def _invert(start: int, stop: int, order: Array, places: Array) -> None:
    for i in range(start, stop):
        places[order[i]] = i


def reduce_groups(batch: Batch, reduces: Sequence[Reduce], groups: Groups) -> list[Column]:
    """Each aggregate for each group, in the order of their numbers."""
    accumulate = partial(_accumulate, groups)
    done = _firsts(batch, reduces, accumulate)
    rest = [reduce for reduce in reduces if reduce not in done]
    columns = reduce_with(batch, rest, accumulate, partial(reduce_holistic, groups))
    done.update(zip(rest, columns, strict=True))
    return [done[reduce] for reduce in reduces]


def evaluate_groups(formula: Lambda, columns: Sequence[Column], groups: Groups) -> Column:
    """A formula of aggregates of its arguments for each group, which may have no rows."""
    named = {Lambda.argument(x.type, k).name: x for k, x in enumerate(columns)}
    batch, reduces = Batch(named, len(groups.ids)), find([formula.term], Reduce)
    has_states = any(x.accumulator or x.declaration.row_picker(*x.argument_types) for x in reduces)
    if has_states and groups.size > 1 and not (filled := group_sizes(groups) > 0).all():
        count, places = int(filled.sum()), np.cumsum(filled, dtype=np.int32) - 1
        present = evaluate_groups(formula, columns, Groups(gather(places, groups.ids), count))
        no_rows = [x.slice(0, 0) for x in columns], Groups(groups.ids[:0], 1)
        places[~filled] = count
        return take(concat([present, evaluate_groups(formula, *no_rows)]), places)
    results = {f"${k}": x for k, x in enumerate(reduce_groups(batch, reduces, groups))}
    refs: dict[Term, Term] = {x: Ref(x.type, f"${k}") for k, x in enumerate(reduces)}
    return evaluate([rewrite(formula.term, refs.get)], Batch(results, groups.size))[0]


def _firsts(
    batch: Batch, reduces: Sequence[Reduce], accumulate: Accumulate
) -> dict[Reduce, Column]:
    """The plain `first` of any number of columns, from one search for the groups' first rows."""
    names = {
        reduce: column.name
        for reduce in reduces
        if reduce.function == "first" and reduce.where is None
        if isinstance(column := reduce.arguments[0], Ref)
    }
    if not len(batch) or all(reduce.accumulator for reduce in names):
        return {}
    numbered = Batch({"row": numbers(row_numbers(len(batch)))})
    (rows,) = accumulate(numbered, [Reduce(dtypes.int64, "first", (Ref(dtypes.int64, "row"),))])
    assert isinstance(rows, FixedColumn)
    taken = batch.select(names.values()).take(rows.values.numpy())
    return {reduce: taken[name] for reduce, name in names.items()}


def reduce_with(
    batch: Batch, reduces: Sequence[Reduce], accumulate: Accumulate, holistic: Holistic
) -> list[Column]:
    """Each aggregate's column, by whichever of the two ways it needs."""
    simple = [reduce for reduce in dict.fromkeys(reduces) if reduce.accumulator]
    done: dict[Reduce, Column] = {}
    for start in range(0, len(simple), MOST_IN_A_LOOP):
        some = simple[start : start + MOST_IN_A_LOOP]
        done.update(zip(some, accumulate(batch, some), strict=True))
    for reduce in dict.fromkeys(reduces):
        if reduce not in done:
            columns = evaluate(reduce.children, batch)
            wanted = true_flags(columns.pop()) if reduce.where else None
            if picker := reduce.declaration.row_picker(*reduce.argument_types):
                # `min` and `max` hand their one argument to a picker that ranks by a second.
                is_ranked = len(columns) > 1 or picker != reduce.function
                done[reduce] = _pick_rows(picker, columns, is_ranked, wanted, accumulate)
            else:
                done[reduce] = holistic(reduce, columns, wanted)
    return [done[reduce] for reduce in reduces]


def _pick_rows(
    name: str, columns: list[Column], is_ranked: bool, wanted: Array | None, accumulate: Accumulate
) -> Column:
    """An aggregate that picks one row's value, of any type, by picking the row's number."""
    inputs: dict[str, Column] = {"row": numbers(row_numbers(len(columns[0])))}
    if is_ranked:
        inputs["by"] = numeric_key(columns[-1], ordered=True)
    arguments = tuple(Ref(column.type, label) for label, column in inputs.items())
    where = None if wanted is None else Ref(dtypes.bool_, "wanted")
    batch = Batch(inputs if wanted is None else {**inputs, "wanted": numbers(wanted)})
    (rows,) = accumulate(batch, [Reduce(dtypes.int64, name, arguments, where=where)])
    assert isinstance(rows, FixedColumn)
    positions = rows.values.numpy()
    if rows.valid is not None:
        marked = empty(len(positions), np.int64)
        CPU.launch(_mark_missing, len(marked), positions, rows.valid, marked)
        positions = marked
    return take(columns[0], positions, rows.valid is not None)


@kernel
def _mark_missing(start: int, stop: int, rows: Array, valid: Array, out: Array) -> None:
    for i in range(start, stop):
        out[i] = select(valid[i], rows[i], -1)


def _accumulate(groups: Groups, batch: Batch, reduces: Sequence[Reduce]) -> list[Column]:
    batch = batch.select(columns_of(reduces))
    name = unused_name("group", batch.columns)
    batch = Batch({**batch.columns, name: numbers(groups.ids)})
    keys = [] if groups.size == 1 else [(Ref(dtypes.int32, name), code_range(groups.size))]
    columns = (aggregation := BatchAggregation(batch, reduces, keys)).run()
    if not keys or aggregation.is_direct:  # a direct table lists its groups in order
        return columns[len(keys) :]
    assert isinstance(columns[0], FixedColumn)
    return take_all(columns[1:], invert_order(columns[0].values.numpy()))


def reduce_holistic(
    groups: Groups,
    reduce: Reduce,
    columns: Sequence[Column],
    wanted: Array | None,
    offsets: Array | None = None,
) -> Column:
    """An aggregate that needs all of a group's values at once, of the wanted rows."""
    declared = reduce.declaration
    needed = [] if declared.takes_every_row else columns[declared.takes_nulls :]
    rows = _GroupedRows(groups, valid_in_all(wanted, *(column.valid for column in needed)), offsets)
    try:
        return declared.reduce_rows(rows, *columns)
    except OverflowError as error:
        raise ComputeError(f"in {show(reduce)}: {error}") from None


@kernel
def _take_ordinals(start: int, stop: int, values: Array, rows: Array | None, out: Array) -> None:
    for i in range(start, stop):
        out[i] = exact_ordinal(values[i if rows is None else rows[i]])


@dataclass
class _GroupedRows:
    """The `GroupedRows` that a declaration is given."""

    groups: Groups
    wanted: Array | None = None
    #: Where each group starts, if they already lie end to end.
    offsets: Array | None = None

    @property
    def group_count(self) -> int:
        return self.groups.size

    def sizes(self) -> Array:
        if self.groups.size == 1:
            return np.array([len(self._ids)])
        return group_sizes(self.groups, self.wanted)

    def arrange(self, values: Array | None = None) -> tuple[Array, Array]:
        if self.offsets is None or values is None:
            return arrange(self.groups, self.wanted, values)
        rows, starts = self._rows, self.offsets
        if rows is not None:
            starts = np.searchsorted(rows, starts.astype(rows.dtype))
        ordinals = empty(int(starts[-1]), np.uint64)
        CPU.launch(_take_ordinals, len(ordinals), values, rows, ordinals)
        return starts, ordinals

    def sort(self, column: Column, descending: bool = False) -> Array:
        return self.sort_by([column], [(descending, True)])

    def sort_by(self, keys: Sequence[Column], directions: Sequence[tuple[bool, bool]]) -> Array:
        columns = list(keys) if self._rows is None else take_all(keys, self._rows)
        if self.groups.size > 1:
            columns, directions = [numbers(self._ids), *columns], [(False, True), *directions]
        order = [SortKey(Ref(x.type, ""), *way) for x, way in zip(columns, directions, strict=True)]
        return self._among_all(sort_order(columns, order))

    def evaluate(self, formula: Lambda, columns: Sequence[Column]) -> Column:
        columns = columns if self._rows is None else take_all(columns, self._rows)
        return evaluate_groups(formula, columns, Groups(self._ids, self.groups.size))

    def distinct(self, column: Column) -> tuple[_GroupedRows, Array, _GroupedRows]:
        by_value, firsts = number_groups([*map(numeric_key, self._pairs(column))], len(self._ids))
        values = Groups(gather(self._ids, firsts), self.groups.size)
        return _GroupedRows(values), self._among_all(firsts), _GroupedRows(by_value)

    @cached_property
    def _rows(self) -> Array | None:
        return None if self.wanted is None else true_rows(self.wanted)

    @cached_property
    def _ids(self) -> Array:
        return self.groups.ids if self._rows is None else gather(self.groups.ids, self._rows)

    def _pairs(self, column: Column) -> list[Column]:
        """The group and the value of each wanted row."""
        return [numbers(self._ids), column if self._rows is None else take(column, self._rows)]

    def _among_all(self, positions: Array) -> Array:
        """Positions among the wanted rows as positions among all."""
        return positions if self._rows is None else gather(self._rows, positions)
