"""Keeping the order of rows through a shuffle: each carries its position, and is sent back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from tabular import dtypes
from tabular.cluster.exchange import Exchange
from tabular.cluster.fragments import Fragment
from tabular.column import Batch, FixedColumn, Schema
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.terms import SortKey

# A position is the number of the row's part, above this many bits of its place in the part.
_ROW_BITS = 36


def with_positions(parts: Sequence[Fragment], name: str, first: int = 0) -> list[Fragment]:
    """The parts, numbered from `first`, with their rows' positions as a last column."""
    return [counting(part, name, k << _ROW_BITS) for k, part in enumerate(parts, first)]


def counting(part: Fragment, name: str, start: int) -> Fragment:
    """The part with a last column that counts up from `start`."""
    schema = Schema({**part.schema, name: dtypes.int64})
    return nodes.MapBatches(part, partial(_counted, name, start), schema, streamable=False)


def in_order(
    exchange: Exchange, parts: Sequence[Fragment], name: str, count: int
) -> list[Fragment]:
    """The rows by their positions, which `count` parts gave them, and without that column."""
    home = exchange.shuffle(parts, partial(_origins, name), count)
    ordered = [nodes.Sort(part, (SortKey(part.ref(name)),)) for part in home]
    return [nodes.Project(x, x.refs(own for own in x.schema if own != name)) for x in ordered]


def _counted(name: str, start: int, batch: Batch) -> Batch:
    numbers = FixedColumn(dtypes.int64, np.arange(start, start + len(batch)))
    return Batch({**batch.columns, name: numbers}, len(batch))


def _origins(name: str, batch: Batch) -> Array:
    positions = batch[name]
    assert isinstance(positions, FixedColumn)
    return (positions.values.numpy() >> _ROW_BITS).astype(np.int32)
