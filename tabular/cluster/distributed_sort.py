"""Sorts and slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tabular.cluster.exchange import Exchange, ShuffleRoute, coalesced, each, size_of
from tabular.cluster.fragments import Fragment, HeldRows, Packed, Received, batch_of, call_on
from tabular.engine.partitioning.by_range import choose_bounds, parts_by_range, sample_keys
from tabular.plan import nodes
from tabular.plan.terms import SortKey, columns_of

_SAMPLE_ROWS_FOR_A_PART = 256


def sort(exchange: Exchange, node: nodes.Sort, parts: Sequence[Fragment]) -> list[Fragment]:
    if len(parts) == 1:
        return each(node, parts)
    held = exchange.hold("rows", parts if node.limit is None else each(node, parts))
    count = exchange.count_for(size_of(held))
    if count == 1 or not (rows := sum(part.rows for part in held)):
        return [node.with_inputs(exchange.gathered(held, "a sort"))]
    fraction, job = count * _SAMPLE_ROWS_FOR_A_PART / rows, exchange.job
    read = sorted(columns_of(key.term for key in node.keys))
    samples = job.start("sample", [call_on(x, partial(_sample, node.keys, fraction)) for x in held])
    sample = Received((*samples,), node.schema.select(read))
    [route] = job.start("bounds", [call_on(sample, partial(_route, node.keys, count))])
    ranges = exchange.shuffle(coalesced(held, count), route, count)
    if node.limit is None:
        return each(node, ranges)
    return slice_rows(exchange, each(replace(node, limit=None), ranges), 0, node.limit)


def slice_rows(
    exchange: Exchange, parts: Sequence[Fragment], offset: int, length: int | None
) -> list[Fragment]:
    if len(parts) == 1:
        return [nodes.Slice(parts[0], offset, length)]
    if offset < 0:
        held = exchange.hold("tail", [nodes.Slice(part, offset, None) for part in parts])
        offset += sum(part.rows for part in held)
    elif length is None:
        held = exchange.hold("rows", parts)
    else:
        held = _first_rows(exchange, parts, offset + length)
    stop = None if length is None else offset + length
    return cut(held, [part.rows for part in held], offset, stop) or [nodes.Slice(held[0], 0, 0)]


def cut(
    parts: Sequence[Fragment], counts: Sequence[int], start: int, stop: int | None
) -> list[Fragment]:
    """The rows from `start` up to `stop`, of parts with so many rows each."""
    kept, before = [], 0
    for part, count in zip(parts, counts, strict=True):
        low, high = max(start - before, 0), count if stop is None else min(stop - before, count)
        if low < high:
            kept.append(part if high - low == count else nodes.Slice(part, low, high - low))
        before += count
    return kept


def _first_rows(exchange: Exchange, parts: Sequence[Fragment], rows: int) -> list[HeldRows]:
    """At least so many rows, from growing waves of parts, so that most parts never run."""
    held: list[HeldRows] = []
    while (not held or rows > 0) and len(held) < len(parts):
        wave = parts[len(held) : len(held) + (max(len(held), exchange.job.threads) if held else 1)]
        found = exchange.hold("head", [nodes.Slice(part, 0, rows) for part in wave])
        rows -= sum(part.rows for part in found)
        held += found
    return held


def _sample(keys: Sequence[SortKey], fraction: float, plan: nodes.Plan) -> Packed:
    return Packed.of(sample_keys(batch_of(plan), keys, fraction))


def _route(keys: Sequence[SortKey], count: int, sample: nodes.Plan) -> ShuffleRoute:
    return partial(parts_by_range, keys=keys, bounds=choose_bounds(batch_of(sample), keys, count))
