"""The hash join operator: builds on the right input, and probes with batches of the left.

With no keys it is a nested-loop join. Payload columns are materialised late.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, BytesColumn, Column
from tabular.column.concat import concat_arrays
from tabular.column.dictionary import encode
from tabular.column.selection_vector import SelectedBatch
from tabular.column.take import gather, true_rows
from tabular.devices.cpu import empty, zeros
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.hash_join.join_hash_table import JoinHashTable, normalise_key_pair
from tabular.engine.pipeline.expression_executor import Evaluator, evaluate
from tabular.engine.pipeline.selection import Predicate
from tabular.errors import LimitError
from tabular.formats.limits import free_memory
from tabular.functions.aggregate.definition import is_simple_key
from tabular.jit import Array, kernel
from tabular.plan import nodes
from tabular.plan.statistics import largest_input
from tabular.plan.terms import columns_of
from tabular.thresholds import thresholds

_ALL_PAIRS = 1 << 62
# Right rows that are each given this often are worth making compact first.
_MANY_REPEATS = 8


def can_stream_probe(node: nodes.Join) -> bool:
    """Whether the left input can be joined a batch at a time."""
    return node.kind != "full" and all(is_simple_key(key.type) for key in node.left_keys)


class HashJoin:
    """Joins left batches, on any thread. A join that does not stream is given its `left` whole."""

    def __init__(self, node: nodes.Join, right: Batch, left: Batch | None = None) -> None:
        self._node, self._right = node, SelectedBatch.of(right)
        self._payload = self._right.select(_names_in(self._right, node.schema))
        self._evaluator = Evaluator(node.left_keys)
        self._left_keys: list[Column] | None = None
        keys = evaluate(node.right_keys, right)
        if left is not None:
            self._left_keys, keys = comparable_keys(self._evaluator.columns(left), keys)
        self._table = JoinHashTable(keys, len(right), node.nulls_equal, largest_input(node.left))
        self._predicate = Predicate(node.condition) if node.condition else None
        self._tested = columns_of([node.condition] if node.condition else [])
        self._has_runtime_filter = (
            left is None and node.kind in ("inner", "semi") and self._table.add_runtime_filter()
        )
        only_tests_key = node.kind == "semi" and len(keys) == 1 and not node.condition
        self._filter_is_exact = self._has_runtime_filter and only_tests_key
        pairs_up = node.condition or node.kind in ("inner", "left", "full")
        if not self._filter_is_exact and not self._table.is_unique and pairs_up:
            self._table.rows_by_key  # noqa: B018 - built now, while every thread is free to help

    def __call__(self, left: Batch) -> Batch:
        joined = self._probe(SelectedBatch.of(left)).select(self._node.schema)
        return joined if self._node.late_materialise else joined.materialise()

    def _probe(self, left: SelectedBatch) -> SelectedBatch:
        if self._has_runtime_filter:
            candidates = self._table.apply_runtime_filter(self._evaluator.columns(left))
            if self._filter_is_exact:
                return self._select_output(left, candidates, None)
            left = left.select_rows(candidates)
        keys = self._evaluator.columns(left) if self._left_keys is None else self._left_keys
        firsts = self._table.probe(keys, len(left))
        kind = self._node.kind
        if kind in ("semi", "anti", "mark"):
            matched = self._mark_matches(left, firsts)
            if kind == "mark":
                return left.hstack(Batch({self._node.mark: numbers(matched)}))
            kept = true_rows(matched if kind == "semi" else ~matched)
            return self._select_output(left, kept, None)
        if kind == "left" and self._table.is_unique and self._predicate is None:
            return self._select_output(left, None, firsts)
        left_rows, right_rows = self._all_pairs(left, firsts)
        if kind != "inner":
            left_rows, right_rows = _add_unmatched_left(left_rows, right_rows, len(left))
        if kind == "full":
            matched = zeros(len(self._right) + 1, np.bool_)
            matched[right_rows] = True
            unmatched = true_rows(~matched[:-1])
            left_rows = np.concatenate([left_rows, np.full(len(unmatched), -1)])
            right_rows = np.concatenate([right_rows, unmatched])
        each_once = kind == "inner" and self._table.is_unique and len(left_rows) == len(left)
        return self._select_output(left, None if each_once else left_rows, right_rows)

    def _select_output(
        self, left: SelectedBatch, left_rows: Array | None, right_rows: Array | None
    ) -> SelectedBatch:
        kind, kept = self._node.kind, left.select(_names_in(left, self._node.schema))
        if left_rows is not None and kind == "full":
            kept = SelectedBatch.of(kept.take(left_rows, nullable=True))
        elif left_rows is not None:
            kept = kept.select_rows(left_rows)
        if right_rows is None:
            return kept
        repeats = (
            len(right_rows) > _MANY_REPEATS * len(self._right) + thresholds.join_least_encoded_rows
        )
        right = self._compact_payload if repeats else self._payload
        if kind == "inner":
            return kept.hstack(right.select_rows(right_rows))
        return kept.hstack(right.take(right_rows, nullable=True))

    @cached_property
    def _compact_payload(self) -> SelectedBatch:
        """The right columns gathered, and their text as codes."""
        columns = self._payload.columns.items()
        encoded = {name: encode(x) if isinstance(x, BytesColumn) else x for name, x in columns}
        return SelectedBatch.of(Batch(encoded, len(self._right)))

    def _pairs(self, left: SelectedBatch, firsts: Array) -> Iterator[tuple[Array, Array]]:
        if self._predicate is None:
            yield from self._table.pairs(firsts, _ALL_PAIRS)
            return
        sides = [side.select(_names_in(side, self._tested)) for side in (left, self._right)]
        for left_rows, right_rows in self._table.pairs(firsts, thresholds.join_batch_pairs):
            columns = sides[0].take(left_rows).columns | sides[1].take(right_rows).columns
            passing = self._predicate.rows(Batch(columns, len(left_rows)), empty)
            if passing is not None:
                left_rows, right_rows = gather(left_rows, passing), gather(right_rows, passing)
            yield left_rows, right_rows

    def _mark_matches(self, left: SelectedBatch, firsts: Array) -> Array:
        if self._predicate is None:
            return firsts >= 0
        matched = zeros(len(left), np.bool_)
        for left_rows, _ in self._pairs(left, firsts):
            matched[left_rows] = True
        return matched

    def _all_pairs(self, left: SelectedBatch, firsts: Array) -> tuple[Array, Array]:
        if self._predicate is None and not self._table.is_unique:
            self._check_memory(left, int(self._table.pair_offsets(firsts)[-1]))
        chunks, count = [], 0
        for pair in self._pairs(left, firsts):
            chunks.append(pair)
            self._check_memory(left, count := count + len(pair[0]))
        if len(chunks) == 1:
            return chunks[0]
        left_rows, right_rows = zip(*chunks, strict=True)
        return concat_arrays(left_rows), concat_arrays(right_rows)

    def _check_memory(self, left: SelectedBatch, pairs: int) -> None:
        if pairs <= max(len(left), thresholds.join_batch_pairs):
            return
        sides = left.select(_names_in(left, self._node.schema)), self._payload
        needed = pairs * (12 + sum(side.nbytes / len(side) for side in sides))
        if needed > (free := free_memory()):
            raise LimitError(
                f"the join gives at least {pairs:,} rows, which need {needed / 1e9:,.1f} GB of "
                f"memory, but {free / 1e9:,.1f} GB is free; is a key missing?"
            )


def _names_in(batch: SelectedBatch, names: Container[str]) -> list[str]:
    return [name for name in batch.names if name in names]


def comparable_keys(
    left: Sequence[Column], right: Sequence[Column]
) -> tuple[list[Column], list[Column]]:
    """Whole key columns in types that a `JoinHashTable` takes."""
    pairs = [
        (a, b) if is_simple_key(a.type) else normalise_key_pair(a, b)
        for a, b in zip(left, right, strict=True)
    ]
    return [a for a, _ in pairs], [b for _, b in pairs]


def _add_unmatched_left(left_rows: Array, right_rows: Array, length: int) -> tuple[Array, Array]:
    """The pairs, with each left row that has none in its place beside -1."""
    matched = int(np.count_nonzero(left_rows[1:] != left_rows[:-1])) + bool(len(left_rows))
    size = len(left_rows) + length - matched
    all_left, all_right = empty(size, np.int64), empty(size, np.int32)
    _pad_left(left_rows, right_rows, length, all_left, all_right)
    return all_left, all_right


@kernel
def _pad_left(left: Array, right: Array, length: int, all_left: Array, all_right: Array) -> None:
    pair = end = 0
    for row in range(length):
        before = end
        while pair < len(left) and left[pair] == row:
            all_left[end], all_right[end] = row, right[pair]
            pair, end = pair + 1, end + 1
        if end == before:
            all_left[end], all_right[end] = row, -1
            end += 1
