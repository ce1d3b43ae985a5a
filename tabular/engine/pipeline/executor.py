"""The morsel-driven executor. A morsel is a call that gives a batch, on any thread.

An operator that works batch by batch wraps the morsels of its input, so that a thread takes one
batch through a whole pipeline while it is in the cache. One that needs all its input runs first,
and its result is the source of the next pipeline.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice

from tabular.column import Batch
from tabular.devices.stack import Link, LinkedIterator, is_deep, recursive
from tabular.engine.operators.asof_join import join_asof
from tabular.engine.operators.distinct import distinct
from tabular.engine.operators.explode import explode
from tabular.engine.operators.hash_aggregate.group_by import aggregate_batch, can_stream
from tabular.engine.operators.hash_aggregate.sink import AggregateSink, fuse_filter, rows_of
from tabular.engine.operators.hash_join.hash_join import HashJoin, can_stream_probe
from tabular.engine.operators.sample import sample
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.operators.window.window_functions import add_windows
from tabular.engine.pipeline.expression_executor import Evaluator
from tabular.engine.pipeline.morsels import map_morsels, morsels_of, slice_morsels
from tabular.engine.pipeline.selection import Predicate, apply_selection
from tabular.formats.protocol import Morsel, run_morsel, run_morsels
from tabular.memory.workspace import Workspace
from tabular.plan import nodes

Transform = Callable[[Batch, Workspace], Batch]


class Executor:
    """Runs one plan. If it `measures`, it counts each node's rows and its threads' seconds."""

    def __init__(self, measures: bool = False) -> None:
        self.measures = measures
        self.rows: Counter[nodes.Plan] = Counter()
        self.seconds: dict[nodes.Plan, float] = {}
        self._counting = threading.Lock()
        self._shared: dict[nodes.Plan, Batch] = {}

    def close(self) -> None:
        """Give back what the plan holds outside memory. No morsel may run afterwards."""

    def collect(self, plan: nodes.Plan) -> Batch:
        """All the rows of a plan."""
        if isinstance(plan, nodes.Scan) and plan.request.limit is None:
            with self.timing(plan):
                return self._count_rows(plan, plan.table.read(plan.request)[1])
        return self._collect_morsels(plan, self.stream(plan, whole=True))

    @recursive
    def stream(self, plan: nodes.Plan, whole: bool = False) -> Iterator[Morsel]:
        """The rows of a plan in order. What must run before the first morsel has run on return.

        With `whole`, rows in memory stay one morsel: each operator then works in parallel inside
        itself and allocates its result where it ends up.
        """
        morsels = self._stream(plan, whole)
        # Taking a morsel, and running it, both go down the whole of a pipeline.
        return (
            LinkedIterator(partial(_run_deep, Link(x)) for x in morsels) if is_deep() else morsels
        )

    def _stream(self, plan: nodes.Plan, whole: bool) -> Iterator[Morsel]:
        match plan:
            case nodes.Scan():
                return self._measure_each(plan, plan.table.morsels(plan.request))
            case nodes.Union():
                return chain.from_iterable([self.stream(part, whole) for part in plan.parts])
            case nodes.Slice() if plan.offset >= 0 and not _is_in_memory(plan.input):
                morsels = slice_morsels(self.stream(plan.input), plan.offset, plan.length)
                return self._measure_each(plan, morsels)
        if transform := self._transform(plan):
            morsels = self.stream(plan.inputs[0], whole)
            return (self._add_transform(plan, transform, morsel) for morsel in morsels)
        return morsels_of(self._count_rows(plan, self._compute(plan)), whole)

    def _transform(self, plan: nodes.Plan) -> Transform | None:
        """What a node does to each batch of its first input, if it can work so."""
        match plan:
            case nodes.Project():
                evaluator, names = Evaluator(list(plan.terms.values())), list(plan.terms)
                return lambda batch, _: Batch(
                    dict(zip(names, evaluator.columns(batch), strict=True)), len(batch)
                )
            case nodes.Filter():
                return _make_filter(plan)
            case nodes.Explode():
                return lambda batch, _: explode(batch, plan)
            case nodes.MapBatches(streamable=True):
                return lambda batch, _: plan.function(batch)
            case nodes.Join() if can_stream_probe(plan):
                right = self.collect(plan.right)
                with self.timing(plan):
                    join = HashJoin(plan, right)
                return lambda batch, _: join(batch)
        return None

    def _compute(self, plan: nodes.Plan) -> Batch:
        """The result of a node that needs all of its input."""
        match plan:
            case nodes.Source():
                return plan.batch
            case nodes.Aggregate() if can_stream(plan):
                aggregation, tables = self.aggregate_sink(plan).run()
                with self.timing(plan):
                    return rows_of(plan, aggregation.finish(tables))
            case nodes.Shared():
                if plan not in self._shared:
                    self._shared[plan] = self.collect(plan.input)
                return self._shared[plan]
            case nodes.Sort(limit=int()) if not _is_in_memory(plan.input):
                inputs = [self._top_n_of_each_morsel(plan)]
            case _:
                inputs = [self.collect(each) for each in plan.inputs]
        with self.timing(plan):
            return _apply(plan, *inputs)

    def aggregate_sink(
        self, node: nodes.Aggregate, portable: bool = False, first_morsel: int = 0
    ) -> AggregateSink:
        """The node's sink, connected to its input's morsels, which are numbered from the first."""
        source, predicate = (node.input, None) if self.measures else fuse_filter(node)
        if node.small_input:
            source = nodes.Source(self.collect(source), source.schema)
        morsels = enumerate(self.stream(source), first_morsel)
        return AggregateSink(node, source, predicate, morsels, partial(self.timing, node), portable)

    def _top_n_of_each_morsel(self, plan: nodes.Sort) -> Batch:
        top_n = partial(sort_batch, keys=plan.keys, limit=plan.limit)
        return self._collect_morsels(plan, map_morsels(self.stream(plan.input), top_n))

    def _collect_morsels(self, plan: nodes.Plan, morsels: Iterator[Morsel]) -> Batch:
        first = list(islice(morsels, 2))
        if len(first) < 2:  # run here, so that every other thread is free to help inside it
            return run_morsel(first[0], Workspace()) if first else Batch.empty(plan.schema)
        return Batch.concat(list(run_morsels(chain(first, morsels))))

    def _add_transform(self, plan: nodes.Plan, transform: Transform, morsel: Morsel) -> Morsel:
        if not self.measures:
            return lambda workspace: transform(morsel(workspace), workspace)

        def run(workspace: Workspace) -> Batch:
            batch = morsel(workspace)
            return self._measure(plan, lambda _: transform(batch, workspace))(workspace)

        return run

    def _measure_each(self, plan: nodes.Plan, morsels: Iterator[Morsel]) -> Iterator[Morsel]:
        return (self._measure(plan, morsel) for morsel in morsels) if self.measures else morsels

    def _measure(self, plan: nodes.Plan, morsel: Morsel) -> Morsel:
        def run(workspace: Workspace) -> Batch:
            with self.timing(plan):
                return self._count_rows(plan, morsel(workspace))

        return run

    def _count_rows(self, plan: nodes.Plan, batch: Batch) -> Batch:
        if self.measures:
            with self._counting:
                self.rows[plan] = len(batch) + (0 if plan in self._shared else self.rows[plan])
        return batch

    @contextmanager
    def timing(self, plan: nodes.Plan) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if self.measures:
            with self._counting:
                self.seconds[plan] = self.seconds.get(plan, 0) + time.perf_counter() - started


@recursive
def _run_deep(morsel: Link[Morsel], workspace: Workspace) -> Batch:
    return morsel.target(workspace)


def _apply(plan: nodes.Plan, batch: Batch, right: Batch | None = None) -> Batch:
    match plan:
        case nodes.Sort():
            return sort_batch(batch, plan.keys, plan.limit)
        case nodes.Slice():
            return batch.slice(*plan.bounds(len(batch)))
        case nodes.Aggregate():
            return aggregate_batch(plan, batch)
        case nodes.Windows():
            return add_windows(batch, plan.windows)
        case nodes.Distinct():
            return distinct(batch, plan)
        case nodes.Sample():
            return sample(batch, plan)
        case nodes.MapBatches():
            return plan.function(batch)
        case nodes.Join() if right is not None:
            return HashJoin(plan, right, batch)(batch)
        case nodes.AsofJoin() if right is not None:
            return join_asof(plan, batch, right)
    raise TypeError(f"no operator runs {plan}")


def _make_filter(plan: nodes.Filter) -> Transform:
    predicate = Predicate(plan.condition)

    def transform(batch: Batch, workspace: Workspace) -> Batch:
        return apply_selection(plan, batch, predicate.rows(batch, workspace.working))

    return transform


def _is_in_memory(plan: nodes.Plan) -> bool:
    """Whether all of a plan's rows are at hand as soon as its first is."""
    return isinstance(
        plan, nodes.Source | nodes.Sort | nodes.Aggregate | nodes.Windows | nodes.Shared
    )
