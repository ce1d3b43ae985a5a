"""The hash join: builds on the right input, and adds its probe to the left input's pipeline.

With inequalities it is a range join, and with neither those nor keys a nested-loop join. A probe
that has many matches gives them a block at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Batch, Schema, types
from tabular.column.layouts import nulls
from tabular.column.ordinals import ordinal_range
from tabular.column.take import true_rows
from tabular.devices.cpu import zeros
from tabular.engine.operators.hash_join import probe
from tabular.engine.operators.hash_join.join_hash_table import JoinHashTable, comparable_keys
from tabular.engine.operators.hash_join.runtime_filter import PushedFilter, fits_bitmap
from tabular.engine.physical.pipelines import has_word_keys
from tabular.engine.pipeline.blocks import is_false, is_true
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.collect import Collector
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.selection import add_filter, is_cheap
from tabular.engine.pipeline.sources import MorselSource, table_source
from tabular.engine.pipeline.values import StoredTable, Value
from tabular.errors import LimitError
from tabular.formats.limits import free_memory
from tabular.formats.protocol import Morsel
from tabular.jit import Register
from tabular.plan import calls, nodes
from tabular.plan.inequalities import inequalities_of
from tabular.plan.literals import constant
from tabular.plan.node_builder import unused_name
from tabular.plan.statistics import largest_input, value_facts
from tabular.plan.terms import Call, Ref, Term
from tabular.thresholds import thresholds

if TYPE_CHECKING:
    from tabular.engine.operators.hash_join.range_index import RangeIndex

# A runtime filter that keeps more of the rows than this does not repay its own test.
_MOST_SELECTIVITY = 0.6
_PAIRS_THAT_FIT = 1 << 26
_USUAL_RANGE_MATCHES = 16


class HashJoin:
    """For a node that `has_word_keys`."""

    def __init__(self, node: nodes.Join, right: Batch) -> None:
        self._node, self._right = node, right
        self._left_keys = list(map(_widen_small_float, node.left_keys))
        keys = evaluate(node.right_keys, right)
        self._table = JoinHashTable(keys, len(right), node.nulls_equal, largest_input(node.left))
        #: Whether the result is sure to have no rows.
        self.is_empty = not len(right) and node.kind in ("inner", "semi")
        self._matched = zeros(len(right) + 1, np.bool_) if node.kind == "full" else None
        self.runtime_filters = [] if self.is_empty else list(self._make_runtime_filters())

    def _make_runtime_filters(self) -> Iterator[PushedFilter]:
        node = self._node
        for k, key in enumerate(self._left_keys if node.kind in ("inner", "semi") else ()):
            column = _column_behind(key)
            if column is None or k in node.nulls_equal or types.is_text(key.type):
                continue
            low, high = ordinal_range(own := self._table.keys[k])
            probed = _count_probed(node, k) or min(high - low + 1, largest_input(node.left))
            is_small = 4 * len(own) <= largest_input(node.left)
            # Repeats may hide how few the keys are, and a bitmap counts them.
            likely = min(len(own) / (4 if is_small and fits_bitmap(own) else 1), high - low + 1)
            if likely <= _MOST_SELECTIVITY * probed:
                keys = self._table.runtime_filter(k)
                if keys.count <= _MOST_SELECTIVITY * probed:
                    yield PushedFilter(column, keys, keys.count / probed)

    @cached_property
    def _only_tests_key(self) -> bool:
        """Whether an exact runtime filter does all that the join would."""
        node = self._node
        if len(self._left_keys) != 1 or node.nulls_equal or node.condition:
            return False
        if types.is_text(self._left_keys[0].type) or not fits_bitmap(self._table.keys[0]):
            return False
        if node.kind == "inner" and not any(name in node.right.schema for name in node.schema):
            return self._table.runtime_filter(0).is_exact and self._table.is_unique
        return node.kind == "semi"

    @property
    def _has_one_pair(self) -> bool:
        """Whether each left row meets the one right row, as of a scalar subquery."""
        node = self._node
        if node.right_keys or len(self._right) != 1:
            return False
        if node.kind == "anti":
            return node.condition is not None and is_cheap(node.condition)
        return node.kind in ("inner", "semi") or (node.kind == "left" and not node.condition)

    @cached_property
    def _ranges(self) -> RangeIndex | None:
        """An index for the condition's inequalities, if a left row may have many pairs to try."""
        node, table, least = self._node, self._table, thresholds.join_least_range_rows
        if not (node.condition and len(self._right) > least) or table.is_unique:
            return None
        may_grow = not node.left.classes.isdisjoint((nodes.Join, nodes.Explode, nodes.Union))
        is_few = not may_grow and 0 < largest_input(node.left) < least
        if is_few or not (inequalities := inequalities_of(node)):
            return None
        if np.diff(table.rows_by_key[0]).max() <= least:
            return None
        from tabular.engine.operators.hash_join.range_index import index_ranges

        return index_ranges(node, inequalities, self._right, table.first_rows())

    @property
    def _residual(self) -> Term | None:
        """What the listed pairs have still to pass."""
        return self._ranges.residual if self._ranges else self._node.condition

    @property
    def fan_out(self) -> float:
        """About how many pairs a left row makes."""
        node = self._node
        pairs_up = node.condition or node.kind in ("inner", "left", "full")
        if self.is_empty or self._has_one_pair or self._only_tests_key:
            return 1
        if not pairs_up or self._table.is_unique:
            return 1
        if self._ranges:
            return _USUAL_RANGE_MATCHES
        starts, rows = self._table.rows_by_key
        return len(rows) / max(int(np.count_nonzero(starts[1:] != starts[:-1])), 1)

    def check_fits(self, rows: int, left: Callable[[], Batch]) -> None:
        """Refuse at once a result that could not be held, for a left input of so many rows."""
        node, table = self._node, self._table
        if node.condition or self.fan_out <= 1 or rows * len(self._right) < _PAIRS_THAT_FIT:
            return
        widest = int(np.diff(table.rows_by_key[0]).max())
        if rows * widest < _PAIRS_THAT_FIT:
            return
        batch = left()
        firsts = table.probe(evaluate(self._left_keys, batch), len(batch))
        pairs = int(np.diff(table.rows_by_key[0])[firsts[firsts >= 0]].sum())
        sides = (x.select(x.columns.keys() & node.schema.keys()) for x in (batch, self._right))
        needed = pairs * (8 + sum(side.nbytes / max(len(side), 1) for side in sides))
        if needed > (free := free_memory()):
            raise LimitError(
                f"the join gives at least {pairs:,} rows, which need {needed / 1e9:,.1f} GB of "
                f"memory, but {free / 1e9:,.1f} GB is free; is a key missing?"
            )

    def add_probe(self, builder: PipelineBuilder) -> None:
        node = self._node
        if self._has_one_pair:
            self._add_right_columns(builder, builder.constant(0, dtypes.int32))
            if node.condition and node.kind == "anti":
                builder.levels.select(is_false, builder.holds(node.condition))
            elif node.condition:
                add_filter(builder, node.condition)
        elif self._only_tests_key:
            key = self._left_keys[0]
            column = _column_behind(key)
            self._table.runtime_filter(0).apply(
                builder, builder.scope[column] if column else builder.value(key)
            )
        else:
            keys = [builder.vector(builder.value(key)) for key in self._left_keys]
            firsts = self._table.add_probe(builder.program, builder.count, keys)
            if node.kind == "inner":
                self._add_inner(builder, firsts)
            elif self._ranges and not self._residual and node.kind not in ("left", "full"):
                counts = self._ranges.add_counts(builder, firsts, 1 << 62 if node.counts else 1)
                self._add_counted(builder, counts)
            elif node.condition or (node.kind in ("left", "full") and not self._table.is_unique):
                self._add_tested(builder, firsts)
            else:
                self._add_outcome(builder, firsts)
        builder.scope = {name: builder.scope[name] for name in node.schema}

    def _add_inner(self, builder: PipelineBuilder, firsts: Register) -> None:
        rows = self._keep_matches(builder, firsts)
        if not self._table.is_unique:
            rows = builder.given(dtypes.int32, self._expand(builder, rows, pads=False).right)
        self._add_right_columns(builder, rows)
        if self._residual:
            add_filter(builder, self._residual)

    def _keep_matches(self, builder: PipelineBuilder, firsts: Register) -> Value:
        rows = builder.given(dtypes.int32, firsts)
        filters = [x for x in self.runtime_filters if x.keys.is_exact and len(self._left_keys) == 1]
        if not any((x.keys, builder.scope[x.column]) in builder.filtered for x in filters):
            builder.levels.select(probe.is_found, firsts)
        return rows

    def _expand(self, builder: PipelineBuilder, firsts: Value, pads: bool) -> probe.Pairs:
        node = self._node
        needed = {*node.schema, *(node.condition.columns if node.condition else ())}
        builder.decode_now(value for name, value in builder.scope.items() if name in needed)
        if self._ranges:
            return self._ranges.add_pairs(builder, builder.fixed(firsts).values, pads)
        return probe.add_pairs(builder, builder.fixed(firsts).values, self._table.rows_by_key, pads)

    def _add_tested(self, builder: PipelineBuilder, firsts: Register) -> None:
        """Any join but an inner one, where a left row's fate depends on all its pairs."""
        node, levels, scope = self._node, builder.levels, builder.scope
        rows = builder.given(dtypes.int32, firsts)
        if node.kind == "semi":
            rows = self._keep_matches(builder, firsts)
        before = levels.current
        pairs = self._expand(builder, rows, pads=True)
        outcomes = pairs.right
        if self._residual:
            paired, right_rows = levels.current, builder.given(dtypes.int32, pairs.right)
            levels.select(probe.is_found, pairs.right, drops_empty=False)
            self._add_right_columns(builder, right_rows)
            add_filter(builder, self._residual, drops_empty=False)
            passing = levels.places_in(paired), builder.count
            levels.return_to(before)
            builder.scope = scope
            if node.counts:
                self._add_counted(builder, probe.add_counts(builder, pairs, *passing))
                return
            outcomes = probe.add_outcomes(builder, pairs, *passing, node.kind in ("left", "full"))
        self._add_outcome(builder, outcomes)

    def _add_counted(self, builder: PipelineBuilder, counts: Register) -> None:
        """Finish a semi, an anti or a mark join whose current rows have so many matches."""
        node, matches = self._node, builder.given(dtypes.int64, counts)
        if not node.counts:
            test = calls.compare(
                "==" if node.kind == "anti" else ">", Ref(dtypes.int64, ""), constant(0)
            )
            matches = builder.value(test, {"": matches})
        if node.kind == "mark":
            builder.scope = {**builder.scope, node.mark: matches}
        else:
            builder.levels.select(is_true, builder.fixed(matches).values)

    def _add_outcome(self, builder: PipelineBuilder, rows: Register) -> None:
        """Finish a join whose current rows each have their right row, or -1."""
        node = self._node
        if node.kind in ("semi", "anti"):
            builder.levels.select(probe.is_found if node.kind == "semi" else probe.is_missing, rows)
            return
        in_range, found = probe.add_null_padding(builder, rows, self._matched)
        if node.kind == "mark":
            builder.scope = {**builder.scope, node.mark: builder.given(dtypes.bool_, found)}
        else:
            self._add_right_columns(builder, builder.given(dtypes.int32, in_range, found))

    def _add_right_columns(self, builder: PipelineBuilder, rows: Value) -> None:
        kinds = {name: column.type for name, column in self._right.columns.items()}
        # A row that has no match still points at the first row, so there has to be one.
        right = self._right if len(self._right) else _null_rows(Schema(kinds), 1)
        builder.scope = {**builder.scope, **StoredTable(right, rows).values(kinds)}

    def join(self, left: Pipeline, most_bytes: float = inf) -> Iterator[Batch]:
        """The result for all of a pipeline, in batches of about so many bytes."""
        self.add_probe(left.builder)
        yield from Collector(left, left.builder.scope, most_bytes).batches()
        if self._matched is not None and len(rows := true_rows(~self._matched[1:])):
            columns = _null_rows(self._node.left.schema, len(rows)).columns
            yield Batch(columns | self._right.take(rows).columns, len(rows)).select(
                self._node.schema
            )


def join_batches(node: nodes.Join, left: Batch, right: Batch, most_bytes: float) -> Iterator[Batch]:
    """Any join of two inputs in memory."""
    if not has_word_keys(node):
        node, left, right = _with_word_keys(node, left, right)
    join = HashJoin(node, right)
    return join.join(Pipeline(table_source(None, left, join.fan_out)), most_bytes)


def join_morsels(
    node: nodes.Join, left: Iterator[Morsel], rows: int, right: Batch, most_bytes: float
) -> Iterator[Batch]:
    """A join that `has_word_keys`, of so many left rows that are still to be read."""
    source = MorselSource(None, node.left.schema, left, rows, runs_pipelines=False)
    return HashJoin(node, right).join(Pipeline(source), most_bytes)


def _with_word_keys(node: nodes.Join, left: Batch, right: Batch) -> tuple[nodes.Join, Batch, Batch]:
    """The same join on new columns of numbers, which stand for the keys."""
    pair = comparable_keys(evaluate(node.left_keys, left), evaluate(node.right_keys, right))
    sides, keys = [], []
    for side, batch, columns in zip("lr", (left, right), pair, strict=True):
        taken = left.columns, right.columns, node.schema
        added = {unused_name(f"{side}{k}_", *taken): x for k, x in enumerate(columns)}
        batch = Batch(batch.columns | added, len(batch))
        sides.append(nodes.Source(batch, batch.schema))
        keys.append(tuple(sides[-1].refs(added).values()))
    node = node.replace(left_keys=keys[0], right_keys=keys[1], keep=tuple(node.schema))
    return node.with_inputs(*sides), sides[0].batch, sides[1].batch


def _count_probed(node: nodes.Join, key: int) -> int | None:
    """About how many values a left key takes. A file's own estimate can be far too low."""
    left = value_facts(node.left, node.left_keys[key])
    if left.distinct is None or left.ordinal_range is None or nodes.Scan not in node.left.classes:
        return left.distinct
    referred = value_facts(node.right, node.right_keys[key]).distinct or 0
    return max(left.distinct, min(referred, left.highest - left.lowest + 1))


def _null_rows(schema: Schema, count: int) -> Batch:
    return Batch({name: nulls(kind, count) for name, kind in schema.items()}, count)


def _widen_small_float(key: Term) -> Term:
    return calls.cast(key, dtypes.float32) if getattr(key.type, "is_small_float", False) else key


def _column_behind(key: Term) -> str | None:
    """The column whose values have the same ordinals as a key's, if there is one."""
    if isinstance(key, Call) and key.function == "cast":
        source = key.arguments[0]
        kinds = source.type, key.type
        if all(isinstance(x, dtypes.DType) and x.is_integer and x.is_signed for x in kinds):
            key = source if kinds[0].itemsize <= kinds[1].itemsize else key  # type: ignore[attr-defined]
    return key.name if isinstance(key, Ref) else None
