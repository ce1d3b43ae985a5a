"""Distributed joins: a broadcast join if one side is small, and otherwise a shuffle join."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tabular.cluster.exchange import (
    Exchange,
    add_positions,
    coalesce,
    restore_order,
    size_of,
)
from tabular.cluster.fragments import Fragment, Materialised
from tabular.engine.partitioning.by_hash import HashPartitioner
from tabular.plan import calls, nodes
from tabular.plan.node_builder import unused_name

_WITHOUT_KEYS = "a join without an equality"


def join(
    exchange: Exchange,
    node: nodes.Binary,
    left: Sequence[Fragment],
    right: list[Materialised],
    ordered: bool,
) -> list[Fragment]:
    kind = node.kind if isinstance(node, nodes.Join) else "asof"
    # No fragment of the left input knows whether another has matched a right row.
    if kind != "full" and (size_of(right) <= exchange.sizes.broadcast or not node.left_keys):
        whole = exchange.broadcast(right, _WITHOUT_KEYS)
        return [node.with_inputs(x, whole) for x in left]
    held = exchange.materialise("left", left)
    count = exchange.partition_count(size_of(held) + size_of(right))
    if count == 1 or not node.left_keys:
        return [node.with_inputs(*(exchange.gather(x, _WITHOUT_KEYS) for x in (held, right)))]
    if kind == "inner" and not ordered and size_of(held) <= exchange.sizes.broadcast:
        assert isinstance(node, nodes.Join)
        keys = node.right_keys, node.left_keys
        swapped = replace(node, left_keys=keys[0], right_keys=keys[1], keep=tuple(node.schema))
        whole = exchange.broadcast(held, _WITHOUT_KEYS)
        return [swapped.with_inputs(x, whole) for x in right]
    sides = coalesce(held, count), coalesce(right, count)
    return _shuffle_join(exchange, node, *sides, count, ordered)


def _shuffle_join(
    exchange: Exchange,
    node: nodes.Binary,
    left: Sequence[Fragment],
    right: Sequence[Fragment],
    count: int,
    ordered: bool,
) -> list[Fragment]:
    """The order is that of one machine: the left rows, and then a full join's unmatched right."""
    if not ordered:
        lefts = exchange.shuffle(left, HashPartitioner(node.left_keys, count), count)
        rights = exchange.shuffle(right, HashPartitioner(node.right_keys, count), count)
        return [node.with_inputs(*pair) for pair in zip(lefts, rights, strict=True)]
    taken = node.left.schema, node.right.schema, node.schema
    names, origins = [unused_name("left", *taken)], len(left)
    left = add_positions(left, names[0])
    if isinstance(node, nodes.Join) and node.kind == "full":
        names.append(unused_name("right", *taken))
        right = add_positions(right, names[1], origins)
        origins += len(right)
    wider = replace(node, keep=(*node.schema, *names)) if isinstance(node, nodes.Join) else node
    paired = _shuffle_join(exchange, wider, left, right, count, ordered=False)
    positions = [*paired[0].refs(names).values()]
    terms = node.refs() | {names[0]: calls.coalesce(*positions)}
    return restore_order(exchange, [nodes.Project(x, terms) for x in paired], names[0], origins)
