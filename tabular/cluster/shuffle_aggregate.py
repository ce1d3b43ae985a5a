"""Distributed aggregation (two-phase where it can be), DISTINCT and windows, by hash shuffle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from tabular.cluster.exchange import (
    Exchange,
    add_positions,
    coalesce,
    map_fragments,
    number_rows,
    restore_order,
    size_of,
)
from tabular.cluster.fragments import Fragment, IpcBatch, Materialised, make_task
from tabular.engine.execute import partial_aggregate
from tabular.engine.operators.hash_aggregate.partial_states import (
    finish_states,
    has_partial_states,
)
from tabular.engine.partitioning.by_hash import HashPartitioner
from tabular.plan import aggregate_terms, nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Reduce, Term, Window

_WITHOUT_KEYS = "an aggregate without keys"


def aggregate(
    exchange: Exchange, node: nodes.Aggregate, fragments: Sequence[Fragment], ordered: bool
) -> list[Fragment]:
    """If `ordered`, groups come in the order of their first rows."""
    # Within a fragment they always do, so that one which is lost comes out the same again.
    node = replace(node, maintain_order=True)
    if len(fragments) == 1:
        return map_fragments(node, fragments)
    name = unused_name("first", node.schema, node.input.schema)
    if ordered := ordered and bool(node.keys):
        fragments = add_positions(fragments, name)
        first = aggregate_terms.aggregate("min", fragments[0].ref(name))
        assert isinstance(first, Reduce)
        node = replace(node, input=fragments[0], aggregates={**node.aggregates, name: first})
    if has_partial_states(node):
        grouped = _aggregate_in_two_phases(exchange, node, fragments)
    else:
        held, keys = exchange.materialise("rows", fragments), [*node.keys.values()]
        grouped = map_fragments(node, _repartition(exchange, held, keys, _WITHOUT_KEYS))
    if not ordered:
        return grouped
    if len(grouped) > 1:
        return restore_order(exchange, grouped, name, len(fragments))
    return [nodes.Project(grouped[0], node.refs(list(node.schema)[:-1]))]


def _aggregate_in_two_phases(
    exchange: Exchange, node: nodes.Aggregate, fragments: Sequence[Fragment]
) -> list[Fragment]:
    partials = map_fragments(node, fragments)
    calls = [make_task(x, partial(_partial_states, k)) for k, x in enumerate(partials)]
    keys = node.refs(node.keys)
    # Nothing looks at the schema of states but for their keys.
    held = exchange.materialise_tasks("partial", calls, node.schema.select(keys))
    finish = partial(finish_states, node.with_inputs(nodes.empty_source(node.input.schema)))
    partitions = _repartition(exchange, held, [*keys.values()], _WITHOUT_KEYS)
    return [nodes.MapBatches(x, finish, node.schema, streamable=False) for x in partitions]


def _repartition(
    exchange: Exchange, held: Sequence[Materialised], keys: Sequence[Term], purpose: str
) -> Sequence[Fragment]:
    count = exchange.partition_count(size_of(held))
    if count == 1 or not keys:
        return [exchange.gather(held, purpose)]
    return exchange.shuffle(coalesce(held, count), HashPartitioner(keys, count), count)


def distinct(
    exchange: Exchange, node: nodes.Distinct, fragments: Sequence[Fragment], ordered: bool
) -> list[Fragment]:
    if len(fragments) == 1:
        return map_fragments(node, fragments)
    if node.keep != "none":
        fragments = map_fragments(node, fragments)
    held = exchange.materialise("unique", fragments)
    return _run_per_key(exchange, node, held, [*node.refs(node.keys).values()], ordered)


def add_windows(
    exchange: Exchange, node: nodes.Windows, fragments: Sequence[Fragment], ordered: bool
) -> list[Fragment]:
    """Windows that partition alike share a shuffle."""
    if len(fragments) == 1:
        return map_fragments(node, fragments)
    alike: dict[frozenset[Term], dict[str, Window]] = {}
    for name, window in node.windows.items():
        alike.setdefault(frozenset(window.partition_by), {})[name] = window
    for later, some in zip(range(len(alike) - 1, -1, -1), alike.values(), strict=True):
        held = exchange.materialise("rows", fragments)
        step = nodes.Windows(held[0], some)
        if keys := next(iter(some.values())).partition_by:
            fragments = _run_per_key(exchange, step, held, keys, ordered or later > 0)
        else:
            fragments = _over_all_rows(exchange, step, held)
    return [nodes.Project(x, node.refs()) for x in fragments]


def _run_per_key(
    exchange: Exchange,
    node: nodes.Plan,
    held: Sequence[Materialised],
    keys: Sequence[Term],
    ordered: bool,
) -> list[Fragment]:
    """A node that keeps its input's columns, and works on the rows of each key alone."""
    count = exchange.partition_count(size_of(held))
    if count == 1 or not keys or not ordered:
        return map_fragments(node, _repartition(exchange, held, keys, "unique without keys"))
    name = unused_name("position", node.schema)
    numbered = add_positions(coalesce(held, count), name)
    partitions = exchange.shuffle(numbered, HashPartitioner(keys, count), count)
    return restore_order(exchange, map_fragments(node, partitions), name, len(numbered))


def _over_all_rows(
    exchange: Exchange, node: nodes.Windows, held: Sequence[Materialised]
) -> list[Fragment]:
    """Row numbers and grand totals leave the rows where they are."""
    numbers = node.row_counters
    totals = {
        name: x.as_aggregate()
        for name, x in node.windows.items()
        if x.declaration is None and x.extent is None and not x.order_by
    }
    if len(numbers) + len(totals) < len(node.windows):
        return [node.with_inputs(exchange.gather(held, "a window without partitions"))]
    fragments: list[Fragment] = [*held]
    starts = list(accumulate((x.rows for x in held[:-1]), initial=0))
    for name, first in numbers.items():
        fragments = [
            number_rows(x, name, first + k) for x, k in zip(fragments, starts, strict=True)
        ]
    if totals:
        summary = aggregate(exchange, nodes.Aggregate(node.input, {}, totals), held, False)
        [row] = exchange.materialise("totals", summary)
        fragments = [nodes.Join(x, row, (), ()) for x in fragments]
    return fragments


def _partial_states(number: int, node: nodes.Aggregate) -> IpcBatch:
    return IpcBatch.of(partial_aggregate(node, number))
