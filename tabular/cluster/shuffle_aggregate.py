"""Aggregates, unique and windows: the rows of one key meet on one worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from tabular.cluster.exchange import (
    ByHash,
    Exchange,
    coalesced,
    counting,
    each,
    in_order,
    size_of,
    with_positions,
)
from tabular.cluster.fragments import Fragment, HeldRows, Packed, call_on
from tabular.cluster.scans import no_rows
from tabular.engine.execute import partial_aggregate
from tabular.engine.operators.hash_aggregate.partial_states import (
    finish_states,
    has_partials,
)
from tabular.plan import aggregate_terms, nodes, window_terms
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Reduce, Term, Window

_INDIFFERENT_TO_ORDER = {"len", "count", "n_unique", "sum", "mean", "min", "max", "product"}
_INDIFFERENT_TO_ORDER |= {"var", "cov", "corr", "quantile", "top_k"}


def needs_order(node: nodes.Aggregate) -> bool:
    """Whether the values of an aggregate may depend on the order of its input."""
    return any(x.function not in _INDIFFERENT_TO_ORDER for x in node.aggregates.values())


def aggregate(
    exchange: Exchange, node: nodes.Aggregate, parts: Sequence[Fragment], ordered: bool
) -> list[Fragment]:
    """If `ordered`, groups come in the order of their first rows."""
    # Within a part they always do, so that one which is lost comes out the same again.
    node = replace(node, maintain_order=True)
    if len(parts) == 1:
        return each(node, parts)
    name = unused_name("first", node.schema, node.input.schema)
    if ordered := ordered and bool(node.keys):
        parts = with_positions(parts, name)
        first = aggregate_terms.aggregate("min", parts[0].ref(name))
        assert isinstance(first, Reduce)
        node = replace(node, input=parts[0], aggregates={**node.aggregates, name: first})
    grouped = (_merged if has_partials(node) else _whole_groups)(exchange, node, parts)
    if not ordered:
        return grouped
    if len(grouped) > 1:
        return in_order(exchange, grouped, name, len(parts))
    return [nodes.Project(grouped[0], node.refs(list(node.schema)[:-1]))]


def _merged(exchange: Exchange, node: nodes.Aggregate, parts: Sequence[Fragment]) -> list[Fragment]:
    calls = [call_on(part, partial(_states, k)) for k, part in enumerate(each(node, parts))]
    keys = node.refs(node.keys)
    # Nothing looks at the schema of states but for their keys.
    held = exchange.hold_results("partial", calls, node.schema.select(keys))
    detached = node.with_inputs(no_rows(node.input))
    finish = partial(finish_states, detached)
    meeting = _meeting(exchange, held, [*keys.values()], "an aggregate without keys")
    return [nodes.MapBatches(part, finish, node.schema, streamable=False) for part in meeting]


def _whole_groups(
    exchange: Exchange, node: nodes.Aggregate, parts: Sequence[Fragment]
) -> list[Fragment]:
    held = exchange.hold("rows", parts)
    return each(node, _meeting(exchange, held, [*node.keys.values()], "an aggregate without keys"))


def _meeting(
    exchange: Exchange, held: Sequence[HeldRows], keys: Sequence[Term], purpose: str
) -> Sequence[Fragment]:
    count = exchange.count_for(size_of(held))
    if count == 1 or not keys:
        return [exchange.gathered(held, purpose)]
    return exchange.shuffle(coalesced(held, count), ByHash(keys, count), count)


def distinct(
    exchange: Exchange, node: nodes.Distinct, parts: Sequence[Fragment], ordered: bool
) -> list[Fragment]:
    if len(parts) == 1:
        return each(node, parts)
    held = exchange.hold("unique", parts if node.keep == "none" else each(node, parts))
    return _by_keys(exchange, node, held, [*node.refs(node.keys).values()], ordered)


def add_windows(
    exchange: Exchange, node: nodes.Windows, parts: Sequence[Fragment], ordered: bool
) -> list[Fragment]:
    """Windows that partition alike share a shuffle."""
    if len(parts) == 1:
        return each(node, parts)
    alike: dict[frozenset[Term], dict[str, Window]] = {}
    for name, window in node.windows.items():
        alike.setdefault(frozenset(window.partition_by), {})[name] = window
    for later, some in zip(range(len(alike) - 1, -1, -1), alike.values(), strict=True):
        held = exchange.hold("rows", parts)
        step = nodes.Windows(held[0], some)
        if keys := next(iter(some.values())).partition_by:
            parts = _by_keys(exchange, step, held, keys, ordered or later > 0)
        else:
            parts = _over_all_rows(exchange, step, held)
    return [nodes.Project(part, node.refs()) for part in parts]


def _by_keys(
    exchange: Exchange,
    node: nodes.Plan,
    held: Sequence[HeldRows],
    keys: Sequence[Term],
    ordered: bool,
) -> list[Fragment]:
    """A node that keeps its input's columns, and works on the rows of each key alone."""
    count = exchange.count_for(size_of(held))
    if count == 1 or not keys or not ordered:
        return each(node, _meeting(exchange, held, keys, "unique without keys"))
    name = unused_name("position", node.schema)
    numbered = with_positions(coalesced(held, count), name)
    meeting = exchange.shuffle(numbered, ByHash(keys, count), count)
    return in_order(exchange, each(node, meeting), name, len(numbered))


def _over_all_rows(
    exchange: Exchange, node: nodes.Windows, held: Sequence[HeldRows]
) -> list[Fragment]:
    """Row numbers and grand totals leave the rows where they are."""
    numbers = [name for name, x in node.windows.items() if x == window_terms.window("row_number")]
    totals = {
        name: Reduce(x.type, x.function, x.arguments, x.options, x.where)
        for name, x in node.windows.items()
        if x.function not in window_terms.FUNCTIONS and x.extent is None and not x.order_by
    }
    if len(numbers) + len(totals) < len(node.windows):
        return [node.with_inputs(exchange.gathered(held, "a window without partitions"))]
    parts: list[Fragment] = [*held]
    starts = list(accumulate((part.rows for part in held[:-1]), initial=1))
    for name in numbers:
        parts = [counting(part, name, start) for part, start in zip(parts, starts, strict=True)]
    if totals:
        summary = aggregate(exchange, nodes.Aggregate(node.input, {}, totals), held, False)
        [row] = exchange.hold("totals", summary)
        parts = [nodes.Join(part, row, (), ()) for part in parts]
    return parts


def _states(number: int, node: nodes.Aggregate) -> Packed:
    return Packed.of(partial_aggregate(node, number))
