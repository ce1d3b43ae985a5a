"""The distributed sort, by a range shuffle with sampled bounds, and distributed LIMIT."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tabular.cluster.exchange import Exchange, Partitioner, coalesce, map_fragments, size_of
from tabular.cluster.fragments import (
    ExchangeSource,
    Fragment,
    IpcBatch,
    Materialised,
    collect_fragment,
    make_task,
)
from tabular.engine.partitioning.by_range import choose_bounds, range_partition_ids, sample_keys
from tabular.plan import nodes
from tabular.plan.terms import SortKey, columns_of

_SAMPLE_ROWS_PER_PARTITION = 256


def sort(exchange: Exchange, node: nodes.Sort, fragments: Sequence[Fragment]) -> list[Fragment]:
    if len(fragments) == 1:
        return map_fragments(node, fragments)
    if node.limit is not None:
        fragments = map_fragments(node, fragments)
    held = exchange.materialise("rows", fragments)
    count = exchange.partition_count(size_of(held))
    if count == 1 or not (rows := sum(x.rows for x in held)):
        return [node.with_inputs(exchange.gather(held, "a sort"))]
    take_sample = partial(_sample, node.keys, count * _SAMPLE_ROWS_PER_PARTITION / rows)
    read = sorted(columns_of(key.term for key in node.keys))
    samples = exchange.job.start("sample", [make_task(x, take_sample) for x in held])
    sample = ExchangeSource((*samples,), node.schema.select(read))
    choose = partial(_make_range_partitioner, node.keys, count)
    [partitioner] = exchange.job.start("bounds", [make_task(sample, choose)])
    ranges = exchange.shuffle(coalesce(held, count), partitioner, count)
    if node.limit is None:
        return map_fragments(node, ranges)
    return slice_rows(exchange, map_fragments(replace(node, limit=None), ranges), 0, node.limit)


def slice_rows(
    exchange: Exchange, fragments: Sequence[Fragment], offset: int, length: int | None
) -> list[Fragment]:
    if len(fragments) == 1:
        return [nodes.Slice(fragments[0], offset, length)]
    if offset < 0:
        held = exchange.materialise("tail", [nodes.Slice(x, offset, None) for x in fragments])
        offset += sum(x.rows for x in held)
    elif length is None:
        held = exchange.materialise("rows", fragments)
    else:
        held = _first_rows(exchange, fragments, offset + length)
    stop = None if length is None else offset + length
    kept = slice_fragments(held, [x.rows for x in held], offset, stop)
    return kept or [nodes.Slice(held[0], 0, 0)]


def slice_fragments(
    fragments: Sequence[Fragment], counts: Sequence[int], start: int, stop: int | None
) -> list[Fragment]:
    """The rows from `start` up to `stop`, of fragments with so many rows each."""
    kept, before = [], 0
    for fragment, count in zip(fragments, counts, strict=True):
        low, high = max(start - before, 0), count if stop is None else min(stop - before, count)
        if low < high:
            kept.append(fragment if high - low == count else nodes.Slice(fragment, low, high - low))
        before += count
    return kept


def _first_rows(exchange: Exchange, fragments: Sequence[Fragment], rows: int) -> list[Materialised]:
    """At least so many rows, from growing waves of fragments, so that most never run."""
    held: list[Materialised] = []
    while (not held or rows > 0) and len(held) < len(fragments):
        size = max(len(held), exchange.job.threads) if held else 1
        wave = fragments[len(held) : len(held) + size]
        found = exchange.materialise("head", [nodes.Slice(x, 0, rows) for x in wave])
        rows -= sum(x.rows for x in found)
        held += found
    return held


def _sample(keys: Sequence[SortKey], fraction: float, plan: nodes.Plan) -> IpcBatch:
    return IpcBatch.of(sample_keys(collect_fragment(plan), keys, fraction))


def _make_range_partitioner(keys: Sequence[SortKey], count: int, sample: nodes.Plan) -> Partitioner:
    bounds = choose_bounds(collect_fragment(sample), keys, count)
    return partial(range_partition_ids, keys=keys, bounds=bounds)
