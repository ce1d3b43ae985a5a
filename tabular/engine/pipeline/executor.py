"""The executor: runs a plan's pipelines, each after the joins that it probes have been built.

Between pipelines rows pass as morsels. A blocking operator buffers its input, and goes through
the disk exchange if that does not fit in the memory limit. An operator that many plans lack is
imported by the first that has it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from itertools import chain, islice
from math import inf
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.column.types import is_text
from tabular.devices.stack import Link, LinkedIterator, is_deep, recursive
from tabular.engine.operators.blocking import apply_join, apply_operator, combiner
from tabular.engine.operators.hash_aggregate.partial_states import has_partial_states
from tabular.engine.operators.hash_aggregate.sink import AggregateSink
from tabular.engine.operators.sort.top_n import TopN, has_threshold
from tabular.engine.physical.pipelines import has_word_keys, is_stage, pipeline_of
from tabular.engine.physical.properties import unordered_nodes
from tabular.engine.pipeline.collect import Collector
from tabular.engine.pipeline.expression_executor import Evaluator, fitting_rows
from tabular.engine.pipeline.filter_passing import (
    Filters,
    filters_below,
    filters_for_build,
)
from tabular.engine.pipeline.morsels import (
    call_in_batches,
    map_morsels,
    morsels_of,
    number_rows,
    slice_morsels,
    split_morsels,
)
from tabular.engine.pipeline.scheduler import Pipeline, Profile
from tabular.engine.pipeline.sources import (
    MOST_TABLE_ROWS,
    MorselSource,
    Source,
    table_source,
)
from tabular.engine.pipeline.stages import Stages
from tabular.engine.spill.buffering import (
    Rows,
    Shrink,
    as_batches,
    buffer_rows,
    buffer_tail,
    fold_rows,
    footprint,
)
from tabular.engine.spill.memory_budget import MemoryBudget
from tabular.formats.limits import check_fits_memory, default_memory_limit, parse_size
from tabular.formats.protocol import Morsel, given_morsel, run_morsel, run_morsels
from tabular.memory.workspace import Workspace
from tabular.plan import nodes
from tabular.plan.statistics import largest_input
from tabular.thresholds import thresholds

if TYPE_CHECKING:
    from tabular.engine.operators.hash_join.hash_join import HashJoin
    from tabular.engine.spill.spill_files import SpilledPartition

#: Bytes, text such as "2GB", or None for the default.
Size: TypeAlias = int | str | None
Result: TypeAlias = Batch | Iterator[Morsel]

_NO_LIMIT = 1 << 62
_USUAL_CELL_BYTES = 64
# A result that is collected is looked at after each so many bytes, in case it cannot fit.
_CHECKED_BYTES = 1 << 31


class _Demand(NamedTuple):
    """How a node's rows will be used."""

    #: Whether they are all wanted at once, so that rows in memory had better stay one morsel.
    whole: bool = False
    filters: Filters = ()
    #: No more than so many will be taken.
    rows: float = inf
    #: Whether they will all be held in memory, whatever the limit.
    must_fit: bool = False


class Executor:
    """Runs `root` within a memory limit, beside the frames that it reads and the one it makes.

    By default only a plan that reads files has a limit: other rows have shown that they fit.
    """

    def __init__(
        self,
        root: nodes.Plan,
        memory_limit: Size = None,
        profile: Profile | None = None,
        limited: bool = True,
    ) -> None:
        limit = _NO_LIMIT
        if memory_limit is not None:
            limit = parse_size(memory_limit)
        elif limited and nodes.Scan in root.classes:
            limit = default_memory_limit()
        self._root, self._profile, self._budget = root, profile, MemoryBudget(limit)
        self._is_limited = limit < _NO_LIMIT
        self._shared: dict[nodes.Plan, Batch | SpilledPartition] = {}

    def close(self) -> None:
        """Give back what the plan holds outside memory. No morsel may run afterwards."""
        self._budget.close()

    def collect(self, plan: nodes.Plan, filters: Filters = ()) -> Batch:
        """All the rows of a plan, but perhaps not those that fail the filters."""
        if isinstance(plan, nodes.Scan) and plan.request.limit is None and not filters:
            with self._timing(plan):
                return self._count_rows(plan, plan.table.read(plan.request)[1])
        result = self._run(plan, _Demand(True, filters, must_fit=True))
        if isinstance(result, Batch):
            return result
        batches, total = [], 0
        for batch in _batches_of(result):
            batches.append(batch)
            # Joining them takes as much again.
            if len(batches) > 1:
                check_fits_memory(total := total + footprint(batch), "the query's result")
        return Batch.concat(batches) if batches else Batch.empty(plan.schema)

    def stream(self, plan: nodes.Plan) -> Iterator[Morsel]:
        """The rows of a plan in order. Its blocking operators have run on return."""
        return self._stream(plan, _Demand())

    def partial_states(self, node: nodes.Aggregate, first_morsel: int) -> Batch:
        """With no limit: a state for each group, the morsels being numbered from this one."""
        sink = self._aggregate_sink(node, (), inf, first_morsel)
        spilled = list(sink.run())
        assert not spilled
        return sink.take_states(merged=True)

    def _stream(self, plan: nodes.Plan, demand: _Demand) -> Iterator[Morsel]:
        return self._as_morsels(plan, self._run(plan, demand), demand)

    def _as_morsels(self, plan: nodes.Plan, result: Result, demand: _Demand) -> Iterator[Morsel]:
        if not isinstance(result, Batch):
            # Taking a morsel, and running it, both go down a whole chain of nodes.
            return (
                LinkedIterator(partial(_run_deep, Link(x)) for x in result) if is_deep() else result
            )
        if not self._is_limited:
            return morsels_of(result, demand.whole)
        size = footprint(result)
        morsels = morsels_of(result, demand.whole and size <= self._budget.quota().buffer_bytes)
        is_own = not isinstance(plan, nodes.Source | nodes.Shared)
        return self._budget.reserve_during(size, morsels) if is_own else morsels

    @recursive
    def _run(self, plan: nodes.Plan, demand: _Demand) -> Result:
        """A node's rows: in memory, or else as morsels still to come."""
        below = demand
        if demand.filters:
            below = demand._replace(filters=filters_below(plan, demand.filters))
        match plan:
            case nodes.Source() if not demand.filters:
                result: Result = plan.batch
            case nodes.Filter() | nodes.Join() if is_stage(plan):
                return self._collect_pipeline(plan, demand)
            case nodes.Project() if self._is_limited and not demand.must_fit and _spells_out(plan):
                return self._collect_pipeline(plan, demand)
            case nodes.Scan() | nodes.Source() if demand.filters:
                return self._collect_pipeline(plan, demand)
            case nodes.Scan():
                return self._measure(plan, plan.table.morsels(plan.request))
            case nodes.Project() if rows := fitting_rows(plan.terms.values()):
                result = self._run(plan.input, below)
                is_result = demand.whole and plan is self._root and isinstance(result, Batch)
                morsels = self._as_morsels(plan.input, result, below)
                return self._map(plan, morsels if is_result else split_morsels(morsels, rows))
            case nodes.Project():
                result = self._run(plan.input, below)
                if self._is_limited or not (demand.whole and isinstance(result, Batch)):
                    return self._map(plan, self._as_morsels(plan.input, result, below))
                with self._timing(plan):
                    result = _project(Evaluator([*plan.terms.values()]), [*plan.terms], result)
            case nodes.MapBatches(streamable=True):
                return self._map(plan, self.stream(plan.input))
            case nodes.MapBatches() if plan.in_order:
                result = map(given_morsel, plan.in_order(_batches_of(self.stream(plan.input))))
            case nodes.Explode():
                return self._map(plan, self._stream(plan.input, _Demand(demand.whole)))
            case nodes.Union():
                return chain.from_iterable([self._stream(part, below) for part in plan.parts])
            case nodes.RecursiveUnion():
                from tabular.engine.operators.recursive_union import recursive_union

                result = recursive_union(plan, self.collect, _collect_apart, demand.rows)
            case nodes.Shared():
                return self._run_shared(plan)
            case nodes.Windows() if plan.only_counts_rows and (
                self._is_limited or nodes.Scan in plan.classes
            ):
                result = number_rows(self._stream(plan.input, below), plan.row_counters)
            case nodes.Slice():
                result = self._slice(plan)
            case nodes.Aggregate() if has_partial_states(plan):
                result = self._aggregate(plan, below.filters)
            case nodes.Sort() if self._streams_top_n(plan):
                top_n = TopN(plan)
                result = top_n.run(self._open(plan.input, (), top_n), self._round_bytes(_Demand()))
            case nodes.Binary():
                result = self._join(plan, self._buffer(plan.right), demand)
            case _:
                result = self._run_blocking(plan, below.filters)
        return (
            self._count_rows(plan, result)
            if isinstance(result, Batch)
            else self._measure(plan, result)
        )

    # Pipelines

    def _open(
        self, plan: nodes.Plan, filters: Filters, top_n: TopN | None = None, must_fit: bool = False
    ) -> Pipeline:
        """Build the joins of the pipeline that gives a node's rows, and compile its stages."""
        (node, nodes_above), result = pipeline_of(plan), None
        stages = Stages(filters, top_n)
        with ExitStack() as reserved:
            for stage in nodes_above:
                join = None
                if isinstance(stage, nodes.Join):
                    built = self._build(stage, stages.filters, reserved)
                    if isinstance(built, Batch | Iterator):
                        node, result = stage, built
                        break
                    join = built
                    if must_fit and stage is plan and _is_table(stage.left):
                        built.check_fits(
                            largest_input(stage.left), partial(self.collect, stage.left)
                        )
                stages.descend(stage, join)
            pipeline = self._start(node, self._source(node, result, stages))
            pipeline.resources = reserved.pop_all()
        stages.add_steps(pipeline)
        pipeline.builder.program.owner = plan
        return pipeline

    def _start(self, node: nodes.Plan, source: Source) -> Pipeline:
        pipeline = Pipeline(source, self._profile)
        if self._profile and isinstance(node, nodes.Scan | nodes.Source):
            pipeline.count_rows(node)
        return pipeline

    def _build(self, node: nodes.Join, filters: Filters, reserved: ExitStack) -> HashJoin | Result:
        """A join that is ready to probe; or if it cannot be a stage after all, its result."""
        from tabular.engine.operators.hash_join.hash_join import HashJoin

        right = self._buffer(node.right, filters_for_build(node, filters))
        if not node.right_keys:
            right = self._budget.collect_whole(right, "the right side of a join without keys")
        if not isinstance(right, Batch):
            result = self._join(node, right, _Demand())
            return result if isinstance(result, Batch) else self._measure(node, result)
        with self._timing(node):
            join = HashJoin(node, right)
            if join.is_empty:
                return self._count_rows(node, Batch.empty(node.schema))
            _ = join.fan_out  # this builds the table, while every thread is free to help
        if self._is_limited:
            reserved.enter_context(self._budget.reserve(2 * footprint(right)))  # with its table
        return join

    def _source(self, node: nodes.Plan, result: Result | None, stages: Stages) -> Source:
        """The start of a pipeline, from a node's rows; `result` has them if the node has run."""
        if isinstance(node, nodes.Scan):
            with self._timing(node):
                if blocks := node.table.blocks(node.request):
                    return stages.scan(node, blocks)
            result = node.table.morsels(node.request)
        elif isinstance(node, nodes.Source):
            result = node.batch
        elif result is None:
            result = self._run(node, _Demand(filters=stages.filters))
        if isinstance(result, Batch) and len(result) <= MOST_TABLE_ROWS:
            return table_source(node, result, stages.fan_out)
        morsels = self._as_morsels(node, result, _Demand())
        rows = int(largest_input(node) * stages.fan_out)
        return MorselSource(node, node.schema, morsels, rows, not isinstance(node, nodes.Scan))

    def _collect_pipeline(self, plan: nodes.Plan, demand: _Demand) -> Result:
        pipeline = self._open(plan, demand.filters, must_fit=demand.must_fit)
        batches = _collect(pipeline, plan.schema, self._round_bytes(demand), demand.rows)
        return self._from_rounds(batches, demand)

    def _round_bytes(self, demand: _Demand) -> int:
        quota = self._budget.quota()
        return min(quota.buffer_bytes, _CHECKED_BYTES) if demand.whole else quota.round_bytes

    def _from_rounds(self, batches: Iterator[Batch], demand: _Demand) -> Iterator[Morsel]:
        rows = 0
        for batch in batches:
            rows += len(batch)
            yield from morsels_of(batch, demand.whole)
            del batch
            if rows >= demand.rows:
                return

    def _streams_top_n(self, node: nodes.Sort) -> bool:
        if not has_threshold(node) or not self._is_limited:
            return has_threshold(node) and not _is_in_memory(node.input)
        kept = (node.limit or 0) * len(node.schema) * _USUAL_CELL_BYTES
        return kept <= self._budget.quota().buffer_bytes

    def _aggregate_sink(
        self, node: nodes.Aggregate, filters: Filters, most_bytes: float, first_morsel: int = 0
    ) -> AggregateSink:
        last = node.input if isinstance(node.input, nodes.Filter) and not filters else None
        pipeline = self._open(last.input if last else node.input, filters)
        return AggregateSink(node, pipeline, last, most_bytes, first_morsel)

    def _aggregate(self, node: nodes.Aggregate, filters: Filters) -> Result:
        most_bytes = self._budget.quota().buffer_bytes // 2 if self._is_limited else inf
        sink = self._aggregate_sink(node, filters, most_bytes)
        rounds = sink.run()
        if not (first := list(islice(rounds, 1))):
            with self._timing(node):
                return sink.finish()

        def states() -> Iterator[Batch]:
            yield first.pop()
            yield from rounds
            yield sink.take_states(merged=False)

        return self._spill(node, states())

    # Operators that take morsels, or all of their input

    def _map(self, node: nodes.Plan, morsels: Iterator[Morsel]) -> Iterator[Morsel]:
        change: Callable[[Batch], Batch]
        if isinstance(node, nodes.Project):
            change = partial(_project, Evaluator(list(node.terms.values())), list(node.terms))
        elif isinstance(node, nodes.Explode):
            from tabular.engine.operators.explode import explode

            change = partial(explode, node=node)
        else:
            assert isinstance(node, nodes.MapBatches)
            change = partial(call_in_batches, node.function)

        def measured(batch: Batch) -> Batch:
            with self._timing(node):
                return self._count_rows(node, change(batch))

        return map_morsels(morsels, measured if self._profile else change)

    def _slice(self, node: nodes.Slice) -> Result:
        is_head = node.offset >= 0 and node.length is not None
        demand = _Demand(rows=node.offset + (node.length or 0) if is_head else inf)
        rows = self._run(node.input, demand)
        if not isinstance(rows, Batch):
            morsels = self._as_morsels(node.input, rows, demand)
            if node.offset >= 0:
                return slice_morsels(morsels, node.offset, node.length)
            rows = buffer_tail(run_morsels(morsels), node.schema, -node.offset)
        return rows.slice(*node.bounds(len(rows)))

    def _run_blocking(self, node: nodes.Plan, filters: Filters) -> Result:
        """An operator that needs all its input: in memory if that fits, else by partitions."""
        (below,), combine = node.inputs, combiner(node)
        if isinstance(node, nodes.Sort) and combine and not _is_in_memory(below):
            morsels = map_morsels(self.stream(below), combine)
            rows = self._buffer_morsels(morsels, node.schema, combine)
        elif isinstance(node, nodes.MapBatches) and node.shrink and not _is_in_memory(below):
            most = min(self._budget.quota().buffer_bytes // 2, thresholds.shrink_buffer_bytes)
            rows = fold_rows(_batches_of(self.stream(below)), below.schema, most, node.shrink)
        else:
            rows = self._buffer(below, filters, combine)
        if not isinstance(rows, Batch):
            return self._spill(node, rows)
        with self._timing(node):
            return apply_operator(node, rows)

    def _spill(self, node: nodes.Plan, *inputs: Iterator[Batch]) -> Iterator[Morsel]:
        from tabular.engine.spill.disk_exchange import DiskExchange

        return DiskExchange(self._budget).run(node, inputs, node not in self._unordered)

    def _join(self, node: nodes.Binary, right: Rows, demand: _Demand) -> Result:
        """A join that is no stage: it needs all of its left input, or its right one spills."""
        from tabular.engine.operators.hash_join.hash_join import HashJoin

        budget, left = self._budget, None
        if not node.right_keys:
            right = budget.collect_whole(right, "the right side of a join without keys")
        if isinstance(right, Batch):
            with budget.reserve(2 * footprint(right)):
                if isinstance(node, nodes.Join) and has_word_keys(node):
                    join = HashJoin(node, right)
                    if demand.must_fit and _is_table(node.left):
                        join.check_fits(largest_input(node.left), partial(self.collect, node.left))
                    source = self._source(node.left, None, Stages((), None, join.fan_out))
                    pipeline = self._start(node.left, source)
                    pipeline.builder.program.owner = node
                    return self._from_rounds(join.join(pipeline, self._round_bytes(demand)), demand)
                left = self._buffer(node.left)
            if isinstance(left, Batch) or not node.left_keys:
                left = budget.collect_whole(left, "the left side of a join without keys")
                with self._timing(node):
                    batches = apply_join(node, left, right, self._round_bytes(demand))
                return self._from_rounds(batches, demand)

        def start_left() -> Iterator[Batch]:
            yield from as_batches(self._buffer(node.left))

        # So that these names do not keep the rows once they are spilled.
        left, right = start_left() if left is None else as_batches(left), as_batches(right)
        return self._spill(node, left, right)

    def _run_shared(self, node: nodes.Shared) -> Result:
        if node not in self._shared:
            rows = self._buffer(node.input)
            if isinstance(rows, Batch):
                self._budget.reserve_for_query(footprint(self._count_rows(node, rows)))
                self._shared[node] = rows
            else:
                self._shared[node] = self._budget.quota().spill(rows)
        kept = self._shared[node]
        return kept if isinstance(kept, Batch) else kept.morsels(self._budget.quota().morsel_bytes)

    def _buffer(
        self, plan: nodes.Plan, filters: Filters = (), shrink: Shrink | None = None
    ) -> Rows:
        """A plan's rows, as one batch if they fit in a quota of the memory that it leaves."""
        if not self._is_limited:
            return self.collect(plan, filters)
        return self._buffer_morsels(self._stream(plan, _Demand(True, filters)), plan.schema, shrink)

    def _buffer_morsels(
        self, morsels: Iterator[Morsel], schema: Schema, shrink: Shrink | None = None
    ) -> Rows:
        most = self._budget.quota().buffer_bytes
        return buffer_rows(_batches_of(morsels), most, shrink, Batch.empty(schema))

    @cached_property
    def _unordered(self) -> set[nodes.Plan]:
        return unordered_nodes(self._root)

    # EXPLAIN ANALYZE

    def _timing(self, node: nodes.Plan) -> AbstractContextManager[None]:
        return self._profile.timing(node) if self._profile else nullcontext()

    def _count_rows(self, node: nodes.Plan, batch: Batch) -> Batch:
        if self._profile:
            self._profile.add(node, rows=len(batch))
        return batch

    def _measure(self, node: nodes.Plan, morsels: Iterator[Morsel]) -> Iterator[Morsel]:
        def measure(morsel: Morsel, workspace: Workspace) -> Batch:
            with self._timing(node):
                return self._count_rows(node, morsel(workspace))

        return (partial(measure, morsel) for morsel in morsels) if self._profile else morsels


def _collect_apart(plan: nodes.Plan) -> Batch:
    with closing(Executor(plan)) as executor:
        return executor.collect(plan)


def _collect(pipeline: Pipeline, schema: Schema, most_bytes: int, rows: float) -> Iterator[Batch]:
    """The sink is added only once rows are asked for, since it makes a reference cycle."""
    scope = {name: pipeline.builder.scope[name] for name in schema}
    collector = Collector(pipeline, scope, most_bytes)
    collector.most_rows = max(rows, 1)
    yield from collector.batches()


@recursive
def _run_deep(morsel: Link[Morsel], workspace: Workspace) -> Batch:
    return morsel.target(workspace)


def _batches_of(morsels: Iterator[Morsel]) -> Iterator[Batch]:
    first = list(islice(morsels, 2))
    if len(first) == 2:
        yield from run_morsels(chain((first.pop(0) for _ in range(2)), morsels))
    elif first:  # run here, so that every other thread is free to help inside it
        yield run_morsel(first.pop(), Workspace())


def _project(evaluator: Evaluator, names: list[str], batch: Batch) -> Batch:
    return Batch(dict(zip(names, evaluator.columns(batch), strict=True)), len(batch))


def _spells_out(node: nodes.Project) -> bool:
    """Whether it may write out a dictionary's text row by row, which can dwarf a morsel."""
    kinds = node.input.schema
    return is_stage(node) and any(
        is_text(term.type)
        and len(term.columns) > 1
        and any(is_text(kinds[x]) for x in term.columns)
        for term in node.terms.values()
    )


def _is_table(plan: nodes.Plan) -> bool:
    is_projected = isinstance(plan, nodes.Project) and is_stage(plan)
    return isinstance(plan.inputs[0] if is_projected else plan, nodes.Source)


def _is_in_memory(plan: nodes.Plan) -> bool:
    """Whether all of a plan's rows are likely to be at hand as soon as its first is."""
    while isinstance(plan, nodes.Project):
        plan = plan.input
    if isinstance(plan, nodes.Windows):
        return not (plan.only_counts_rows and nodes.Scan in plan.classes)
    return isinstance(plan, nodes.Source | nodes.Sort | nodes.Aggregate | nodes.Shared)
