"""The recursive CTE operator: semi-naive evaluation, in which a step reads the last one's rows.

A step often has a row or two, for which setting up a pipeline costs more than running it. So
projections, filters and most joins are prepared once, and what no step changes is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count
from typing import TypeAlias

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column
from tabular.column.take import true_rows
from tabular.column.to_python import to_python
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import is_word_key, numeric_key
from tabular.engine.operators.hash_join.join_hash_table import JoinHashTable
from tabular.engine.physical.pipelines import has_word_keys
from tabular.engine.pipeline.expression_executor import Evaluator, evaluate, true_flags
from tabular.engine.pipeline.morsels import morsels_of
from tabular.errors import TabularError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import bottom_up
from tabular.plan.terms import Term, has_plain_values, inputs_first
from tabular.thresholds import thresholds

Collect: TypeAlias = Callable[[Plan], Batch]
Operator: TypeAlias = Callable[..., Batch]

# Readers take many morsels ahead, and a LIMIT should not wait for many more steps than it needs.
_MOST_STEPS_IN_A_MORSEL = 64
_LEAST_ROWS_FOR_AN_INDEX = 1 << 16
_MOST_CROSSED_ROWS = 1 << 12
_MOST_ROWS_AS_TUPLES = 64


def recursive_union(
    node: nodes.RecursiveUnion, collect: Collect, run_apart: Collect, wanted: float
) -> Iterator[Morsel]:
    """At least the `wanted` first rows. `run_apart` keeps nothing of the plan that it runs."""
    held: list[Batch] = []
    rows, failure = 0, None
    try:
        for steps, batch in enumerate(_iterate(node, collect, run_apart)):
            held.append(batch)
            if (rows := rows + batch.length) >= wanted:
                break
            is_large = batch.length * len(held) >= thresholds.least_morsel_rows
            if is_large or len(held) > min(steps // 8, _MOST_STEPS_IN_A_MORSEL):
                yield from morsels_of(Batch.concat(held))
                held = []
    except TabularError as error:
        failure = error
    if held:
        yield from morsels_of(Batch.concat(held))
    if failure:  # only whoever gets this far is to see it
        yield partial(_fail, failure)


def _fail(error: Exception, workspace: object) -> Batch:
    raise error


def _iterate(node: nodes.RecursiveUnion, collect: Collect, run_apart: Collect) -> Iterator[Batch]:
    where = f"the recursive CTE {getattr(node.table, 'name', '')!r} may never end"
    batch, rows, step = collect(node.anchor), 0, None
    seen = _SeenRows(node) if node.is_distinct else None
    for steps in count():
        batch = seen.add(batch) if seen and batch.length else batch
        if not batch.length:
            return
        node.limits.check("recursion_steps", steps, where)
        node.limits.check("recursion_rows", rows := rows + batch.length, where)
        yield batch
        check_fits_memory(4 * batch.nbytes, where)
        step = step or _Step(node, collect, run_apart)
        batch = step.run(batch)


class _Step:
    def __init__(self, union: nodes.RecursiveUnion, collect: Collect, run_apart: Collect) -> None:
        self._union, self._run_apart, varying = union, run_apart, union.varying_nodes()

        def inputs(node: Plan) -> Sequence[Plan]:
            is_opened = node in varying and not isinstance(node, nodes.RecursiveUnion)
            return node.inputs if is_opened else ()

        order = inputs_first(union.step, inputs)
        self._fixed = {node: collect(node) for node in order if node not in varying}
        self._program = [(x, self._operator(x), inputs(x)) for x in order if x in varying]

    def run(self, working: Batch) -> Batch:
        results = dict(self._fixed)
        for node, operator, inputs in self._program:
            results[node] = operator(*[results[x] for x in inputs] or [working])
        return results[self._union.step]

    def _operator(self, node: Plan) -> Operator:
        names = list(node.schema)
        match node:
            case nodes.WorkingTable() | nodes.Shared():
                return lambda rows: rows.select(names)
            case nodes.Project():
                terms = Evaluator(list(node.terms.values()))
                return lambda x: Batch(dict(zip(names, terms.columns(x), strict=True)), x.length)
            case nodes.Filter():
                return partial(_filter, _tests(node.condition), names)
            case nodes.Union():
                return lambda *parts: Batch.concat(parts)
            case nodes.Join() if join := self._index_join(node):
                return join.join if node.left_keys else partial(self._cross_join, node, join)
            case nodes.RecursiveUnion():
                return partial(self._run_nested, node)
        return partial(self._run_node, node)

    def _index_join(self, node: nodes.Join) -> _IndexJoin | None:
        left, right = (self._fixed.get(side, ()) for side in node.inputs)
        is_filter = node.kind in ("semi", "anti") and node.condition is None
        if not has_word_keys(node) or not (node.kind == "inner" or is_filter):
            return None
        if isinstance(right, Batch) and len(right):
            return _IndexJoin(node, right, is_flipped=False)
        if isinstance(left, Batch) and len(left) and not node.keeps_order:
            return _IndexJoin(node, left, is_flipped=True)
        return None

    def _cross_join(self, node: Plan, join: _IndexJoin, left: Batch, right: Batch) -> Batch:
        is_small = left.length * right.length <= _MOST_CROSSED_ROWS
        return join.join(left, right) if is_small else self._run_node(node, left, right)

    def _run_node(self, node: Plan, *inputs: Batch) -> Batch:
        return self._run_apart(node.with_inputs(*map(_source, inputs)))

    def _run_nested(self, inner: Plan, working: Batch) -> Batch:
        def fill(node: nodes.WorkingTable) -> Plan:
            return _source(working.select(node.schema)) if node.table is self._union.table else node

        return self._run_apart(bottom_up(inner, fill, nodes.WorkingTable))


def _source(batch: Batch) -> Plan:
    return nodes.Source(batch, batch.schema)


def _tests(condition: Term | None) -> list[Evaluator]:
    if condition is None:
        return []
    parts = calls.parts_of(condition) if condition.can_fail else [condition]
    return [Evaluator([calls.as_test(part)]) for part in parts]


def _filter(tests: Sequence[Evaluator], names: Sequence[str], batch: Batch) -> Batch:
    for test in tests:
        if not (passes := true_flags(*test.columns(batch))).all():
            batch = batch.take(true_rows(passes))
    return batch.select(names)


def _index(keys: Sequence[Column], nulls_equal: Collection[int]) -> JoinHashTable:
    return JoinHashTable(keys, len(keys[0]), nulls_equal, probe_rows=len(keys[0]))


class _IndexJoin:
    """A join of which one side is the same at every step: the left, if `is_flipped`."""

    def __init__(self, node: nodes.Join, fixed: Batch, is_flipped: bool) -> None:
        keys = [x or (constant(0, dtypes.int64),) for x in (node.left_keys, node.right_keys)]
        probed, indexed = keys[::-1] if is_flipped else keys
        self._table = _index(evaluate(indexed, fixed), node.nulls_equal)
        self._keys, self._is_flipped, self._kind = Evaluator(probed), is_flipped, node.kind
        self._finish = partial(_filter, _tests(node.condition), list(node.schema))

    def join(self, left: Batch, right: Batch) -> Batch:
        probe, fixed = (right, left) if self._is_flipped else (left, right)
        matches = self._table.probe(self._keys.columns(probe), probe.length)
        if self._kind != "inner":
            return self._finish(probe.take(true_rows((matches < 0) == (self._kind == "anti"))))
        if (matches < 0).any():
            found = true_rows(matches >= 0)
            probe, matches = probe.take(found), matches[found]
        if not self._table.is_unique:
            starts, rows = self._table.rows_by_key
            counts = starts[matches + 1] - starts[matches]
            width = 3 + len(probe.columns) + len(fixed.columns)
            check_fits_memory(8 * width * (total := int(counts.sum())), "a recursive CTE's join")
            shifts = starts[matches] - (counts.cumsum() - counts)
            probe = probe.take(np.arange(probe.length).repeat(counts))
            matches = rows[np.arange(total) + shifts.repeat(counts)]
        return self._finish(Batch(probe.columns | fixed.take(matches).columns, probe.length))


class _SeenRows:
    """A set of rows. The latest are grouped anew at each step, until that has cost an index.

    While each step has only a few plain rows, Python's own set is quicker than either.
    """

    def __init__(self, node: Plan) -> None:
        self._indexed = self._latest = self._none = Batch.empty(node.schema)
        self._can_index = all(map(is_word_key, node.schema.values()))
        self._table: JoinHashTable | None = None
        self._regrouped = 0
        is_plain = all(map(has_plain_values, node.schema.values()))
        self._tuples: set[tuple[object, ...]] | None = set() if is_plain else None
        self._few: list[Batch] = [self._none]

    def add(self, batch: Batch) -> Batch:
        """The rows that are new, each once."""
        if self._tuples is not None and batch.length <= _MOST_ROWS_AS_TUPLES:
            return self._add_tuples(batch, self._tuples)
        if self._tuples is not None:
            self._latest, self._tuples, self._few = Batch.concat(self._few), None, []
        if self._regrouped > len(self._indexed) + _LEAST_ROWS_FOR_AN_INDEX and self._can_index:
            self._indexed = Batch.concat([self._indexed, self._latest])
            self._latest, self._regrouped = self._none, 0
            self._table = _index([*self._indexed.columns.values()], range(len(batch.columns)))
        if self._table:
            known = self._table.probe([*batch.columns.values()], batch.length) >= 0
            batch = batch.take(true_rows(~known)) if known.any() else batch
        before, both = len(self._latest), Batch.concat([self._latest, batch])
        _, firsts = number_groups([*map(numeric_key, both.columns.values())], both.length)
        self._regrouped += both.length
        if len(firsts) < both.length:
            both, batch = both.take(firsts), both.take(firsts[before:])
        self._latest = both
        return batch

    def _add_tuples(self, batch: Batch, seen: set[tuple[object, ...]]) -> Batch:
        new = []
        for k, row in enumerate(zip(*map(to_python, batch.columns.values()), strict=True)):
            if row not in seen:
                seen.add(row)
                new.append(k)
        self._few.append(batch if len(new) == batch.length else batch.take(np.array(new, np.int64)))
        return self._few[-1]
