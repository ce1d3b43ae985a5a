"""How each blocking node is distributed over partitions, on disk and on a cluster alike.

`distribute` gives the shuffles, and an `Exchange` carries them out. A node that has no case here
gets all of its input in one partition. To keep an order, rows carry their positions, and the last
shuffle is a sort by those.
"""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Generic, NamedTuple, TypeVar

from tabular import dtypes
from tabular.column import Batch, Schema
from tabular.engine.operators.blocking import combiner
from tabular.engine.operators.hash_aggregate.partial_states import (
    finish_states,
    finished_columns,
    has_partial_states,
    merge_states,
)
from tabular.engine.partitioning.by_hash import HashPartitioner
from tabular.engine.physical.properties import promises_order
from tabular.plan import calls, nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import terms_of
from tabular.plan.terms import Reduce, Ref, SortKey, Term, Window, columns_of

In = TypeVar("In")
Out = TypeVar("Out")

_AFTER_THE_LEFT = 1 << 62


class ByHash(NamedTuple):
    """Rows with equal keys meet, in their order. There are keys for each input."""

    keys: Sequence[Sequence[Term]]
    #: As in `HashPartitioner`.
    unequal_nulls: Sequence[int] = ()

    def partitioner(self, side: int, count: int, seed: int = 0) -> HashPartitioner:
        return HashPartitioner(self.keys[side], count, seed, self.unequal_nulls)


class ByRange(NamedTuple):
    """Each partition sorts before the next."""

    keys: Sequence[SortKey]


class Shuffle(NamedTuple):
    """One trip through an exchange. The inputs of its nodes stand only for their schemas."""

    #: None puts all the rows in one partition.
    partitioning: ByHash | ByRange | None
    #: What runs on each partition: the first node takes the inputs, and the others follow it.
    steps: Sequence[Plan]
    #: What a message calls a partition that is too large and cannot be divided.
    need: str
    #: What runs where the rows are made, so that fewer move. An aggregate gives its partial states.
    before: Plan | None = None
    #: Gives fewer rows that stand for some consecutive ones, once `before` has run or in its place.
    combine: Callable[[Batch], Batch] | None = None
    #: If the steps only add columns to the rows, in their order: the columns that they read.
    reads: set[str] | None = None

    def plan_over(self, *inputs: Plan) -> Plan:
        first, *others = self.steps
        return reduce(lambda rows, step: step.with_inputs(rows), others, first.with_inputs(*inputs))


class Distribution(NamedTuple):
    shuffles: Sequence[Shuffle]
    #: For the first inputs, a column to add that numbers their rows, and where it starts.
    positions: Sequence[tuple[str, int]] = ()
    #: How many of the rows to keep in the end.
    limit: int | None = None
    #: A join's other ways, best first: an input to copy to every part of the other, and the join.
    broadcasts: Sequence[tuple[int, Plan]] = ()
    #: Left columns that the shuffles leave behind, for the exchange to put back by position.
    deferred: Sequence[str] = ()


class Exchange(ABC, Generic[In, Out]):
    """Moves rows between partitions. It takes rows in one form, and gives them in another."""

    @abstractmethod
    def run(self, node: Plan, inputs: Sequence[In], ordered: bool) -> Out:
        """A blocking node's rows, in the order that they have in memory only if `ordered`."""

    def _follow(self, plan: Distribution, inputs: Sequence[In]) -> Out:
        """The rows after the last shuffle, still with their positions."""
        numbered = [self._add_positions(x, *y) for x, y in zip(inputs, plan.positions)]  # noqa: B905
        rows = self._shuffle(plan.shuffles[0], [*numbered, *inputs[len(numbered) :]])
        for shuffle in plan.shuffles[1:]:
            rows = self._shuffle(shuffle, [self._read(rows)])
        return rows if plan.limit is None else self.slice(rows, 0, plan.limit)

    @abstractmethod
    def slice(self, rows: Out, offset: int, length: int | None) -> Out: ...

    @abstractmethod
    def _add_positions(self, rows: In, name: str, start: int) -> In:
        """The rows with a last column that rises from `start`, perhaps with gaps."""

    @abstractmethod
    def _shuffle(self, shuffle: Shuffle, inputs: Sequence[In]) -> Out: ...

    @abstractmethod
    def _read(self, rows: Out) -> In: ...


def distribute(node: Plan, ordered: bool, can_defer: bool = False) -> Distribution:
    """For an exchange that `can_defer`, columns that are only passed on may stay where they are."""
    position = unused_name("position", node.schema, *(x.schema for x in node.inputs))
    ordered = ordered and promises_order(node)
    match node:
        case nodes.Sort():
            before: Plan | None = None if node.limit is None else node
            shuffle = Shuffle(ByRange(node.keys), [node], "a sort", before, combiner(node))
            return Distribution([shuffle], limit=node.limit)
        case nodes.Aggregate():
            return _aggregate(node, position, ordered)
        case nodes.Distinct():
            keys, before = _by_hash(node.refs(node.keys)), None if node.keep == "none" else node
            shuffle = Shuffle(keys, [node], "a row", before, combiner(node))
            return _keeping_order([shuffle], position) if ordered else Distribution([shuffle])
        case nodes.Windows():
            return _windows(node, position, ordered)
        case nodes.Pivot():
            keys = _by_hash(node.input.refs(node.keys))
            return Distribution([Shuffle(keys, [node], "a row of a pivot")])
        case nodes.Binary():
            return _join(node, position, ordered, can_defer)
    need = "a sample" if isinstance(node, nodes.Sample) else "a function of the whole frame"
    return Distribution([Shuffle(None, [node], need)])


def _by_hash(keys: Mapping[str, Term]) -> ByHash | None:
    return ByHash([[*keys.values()]]) if keys else None


def _sort_by(*positions: str) -> Shuffle:
    """By the first of these columns that is not null."""
    refs = [Ref(dtypes.int64, name) for name in positions]
    keys = (SortKey(calls.coalesce(*refs) if refs[1:] else refs[0]),)
    return Shuffle(ByRange(keys), [nodes.Sort(_with_positions(Schema({}), *positions), keys)], "")


def _keeping_order(shuffles: Sequence[Shuffle], position: str) -> Distribution:
    return Distribution([*shuffles, _sort_by(position)], [(position, 0)])


def _with_positions(schema: Schema, *names: str) -> Plan:
    return nodes.empty_source(Schema({**schema, **dict.fromkeys(names, dtypes.int64)}))


def _aggregate(node: nodes.Aggregate, position: str, ordered: bool) -> Distribution:
    """Partial states move where the aggregates have them, and otherwise the rows themselves."""
    need = "a group" if node.keys else "an aggregate of all the rows"
    if has_partial_states(node):
        node = node.with_inputs(nodes.empty_source(node.input.schema))
        finish, schema = partial(finish_states, node), node.schema
        if ordered:  # the states know where each group began
            schema = _with_positions(schema, position).schema
            finish = partial(_finish_with_positions, node, list(schema))
        step = nodes.MapBatches(node.input, finish, schema, streamable=False)
        keys = _by_hash(node.refs(node.keys))
        shuffle = Shuffle(keys, [step], need, node, partial(merge_states, node))
        return Distribution([shuffle, _sort_by(position)] if ordered else [shuffle])
    if not ordered:
        return Distribution([Shuffle(_by_hash(node.keys), [node], need)])
    first = Reduce(dtypes.int64, "min", (Ref(dtypes.int64, position),))
    node = node.replace(aggregates={**node.aggregates, position: first})
    return _keeping_order([Shuffle(_by_hash(node.keys), [node], need)], position)


def _finish_with_positions(node: nodes.Aggregate, names: Sequence[str], states: Batch) -> Batch:
    return Batch(dict(zip(names, finished_columns(node, states), strict=True)))


def _windows(node: nodes.Windows, position: str, ordered: bool) -> Distribution:
    """A shuffle for each distinct PARTITION BY."""
    alike: dict[frozenset[Term], dict[str, Window]] = {}
    for name, window in node.windows.items():
        alike.setdefault(frozenset(window.partition_by), {})[name] = window
    shuffles = []
    if whole := alike.pop(frozenset(), None):
        step, need = node.replace(windows=whole), "a window without partitions"
        shuffles.append(Shuffle(None, [step], need, reads=columns_of(whole.values())))
    for k, windows in enumerate(alike.values()):
        # The first of these leaves the rows out of order for the others.
        steps = [*(_sort_by(position).steps if k else ()), node.replace(windows=windows)]
        keys = ByHash([next(iter(windows.values())).partition_by])
        shuffles.append(Shuffle(keys, steps, "a window's partition"))
    if alike and ordered:
        return _keeping_order(shuffles, position)
    return Distribution(shuffles, [(position, 0)] if len(alike) > 1 else ())


def _join(node: nodes.Binary, position: str, ordered: bool, can_defer: bool) -> Distribution:
    """The order is that of the left rows, and then of a full join's unmatched right ones."""
    is_join, is_full = isinstance(node, nodes.Join), is_full_join(node)
    # No part of a full join's left input knows whether another has matched a right row.
    broadcasts: list[tuple[int, Plan]] = [] if is_full else [(1, node)]
    if not node.left_keys:
        return Distribution([Shuffle(None, [node], "a join without keys")], broadcasts=broadcasts)
    if isinstance(node, nodes.Join) and node.kind == "inner" and not ordered:
        swapped = node.replace(left_keys=node.right_keys, right_keys=node.left_keys)
        broadcasts.append((0, swapped.replace(keep=tuple(node.schema))))
    left, right, deferred = node.left.schema, node.right.schema, []
    positions = [(position, 0)] if ordered else []
    if ordered and is_full:
        positions.append((unused_name("unmatched", node.schema, left, right), _AFTER_THE_LEFT))
    elif ordered and is_join and can_defer:
        read, kept = columns_of(terms_of(node)), [x for x in node.schema if x in left]
        if not read.issuperset(kept):
            left, deferred = left.select([x for x in left if x in read]), kept
    names = [name for name, _ in positions]
    # These inputs also hide the statistics of the whole, which do not hold for a partition.
    step = node.with_inputs(_with_positions(left, *names[:1]), _with_positions(right, *names[1:]))
    if is_join:
        step = step.replace(keep=(*(x for x in node.schema if x not in deferred), *names))
    keys = ByHash([node.left_keys, node.right_keys])
    if isinstance(node, nodes.Join):
        unequal = [k for k in range(len(node.left_keys)) if k not in node.nulls_equal]
        keys = keys._replace(unequal_nulls=unequal)
    shuffles = [Shuffle(keys, [step], "a join with many rows of one key")]
    shuffles += [_sort_by(*names)] if ordered else []
    return Distribution(shuffles, positions, None, broadcasts, deferred)


def is_full_join(node: Plan) -> bool:
    return isinstance(node, nodes.Join) and node.kind == "full"


def make_repeatable(node: Plan) -> Plan:
    """A node that gives the same rows in the same order, should a partition be lost and redone."""
    match node:
        case nodes.Aggregate():
            return node.replace(maintain_order=True)
        case nodes.Sample(seed=None):
            return node.replace(seed=secrets.randbits(63))
    return node


def split_global_windows(node: nodes.Windows) -> Plan | None:
    """The same plan with row numbers and grand totals apart, if no other window needs all rows."""
    counters = {name: node.windows[name] for name in node.row_counters}
    others = {name: x for name, x in node.windows.items() if x.partition_by}
    totals = {
        name: x.as_aggregate()
        for name, x in node.windows.items()
        if x.declaration is None and x.extent is None and not (x.order_by or x.partition_by)
    }
    if not len(others) < len(counters) + len(totals) + len(others) == len(node.windows):
        return None
    rows = nodes.Windows(node.input, counters) if counters else node.input
    if totals:
        rows = nodes.Shared(rows)
        rows = nodes.Join(rows, nodes.Aggregate(rows, {}, totals), (), ())
    return nodes.Project(nodes.Windows(rows, others) if others else rows, node.refs())
