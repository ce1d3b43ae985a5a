"""The top-N sink: keeps the best rows so far, and drops early any that come after the last of them.

The first key is tested where its column enters the pipeline. A scan also visits its most promising
morsels first, and skips those whose statistics are past that threshold.
"""

from __future__ import annotations

from contextlib import closing
from enum import IntEnum
from itertools import takewhile

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, types
from tabular.column.dictionary import decode
from tabular.column.hashing import compare_bytes
from tabular.column.ordinals import ordinal, ordinal_range
from tabular.column.vectors import Entries, TextVector
from tabular.devices.steps import Flow
from tabular.engine.keys.normalisation import is_word_key, word_key
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.collect import Collector
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.sources import Source, scan_source
from tabular.engine.pipeline.values import Value
from tabular.formats.scan.block_source import BlockSource, Position
from tabular.jit import Array, Scalar, i8, i64, kernel, u8, u64
from tabular.jit.language import array_at, grid, select
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Ref, SortKey
from tabular.thresholds import thresholds


class _Bound(IntEnum):
    """The words that hold one key of the threshold row."""

    IS_SET = 0
    IS_NULL = 1
    #: An ordinal, or the address of text.
    VALUE = 2
    SIZE = 3


def _can_compare(key: SortKey) -> bool:
    return is_word_key(key.term.type) and not getattr(key.term.type, "is_small_float", False)


def has_threshold(node: nodes.Sort) -> bool:
    is_short = 0 < (node.limit or 0) <= thresholds.sort_most_streamed_rows
    return is_short and bool(node.keys) and _can_compare(node.keys[0])


class TopN:
    """For a node that `has_threshold`."""

    def __init__(self, node: nodes.Sort) -> None:
        self._node, self._keys = node, list(takewhile(_can_compare, node.keys))
        self._bounds = np.zeros((len(self._keys), len(_Bound)), np.uint64)
        self._texts: list[Column] = []
        first = self._keys[0].term
        #: The column that is the first key, followed down the pipeline for as long as it is one.
        self.column = first.name if isinstance(first, Ref) else None
        self._is_reordered = False

    def scan(self, node: nodes.Scan, blocks: BlockSource, order: Array) -> Source:
        """A source for these morsels, from the most promising on."""
        key = self._keys[0]
        # Statistics leave out nulls, so they say nothing where those come first.
        if self.column is None or not key.nulls_last or not (bounds := blocks.bounds(self.column)):
            return scan_source(node, blocks, order)
        self._is_reordered, best = True, ~bounds[1] if key.descending else bounds[0]
        source = scan_source(node, blocks, order[np.argsort(best[order], kind="stable")])
        threshold = best, key.descending, self._bounds[0]
        source.builder.program.add(_skip_morsel, source.builder.position, *threshold)
        return source

    def apply(self, builder: PipelineBuilder, first_key: Value) -> None:
        """Go on with the rows that may still be among the first."""
        self._add_test(builder, [first_key])

    def _add_test(self, builder: PipelineBuilder, keys: list[Value]) -> None:
        verdicts = builder.program.vector(np.int8)
        for k, value in enumerate(keys):
            vector, (_, descending, nulls_last) = builder.vector(value), self._keys[k]
            entries = vector.entries if isinstance(vector, TextVector) else None
            order = self._bounds[k], -1 if descending else 1, 1 if nulls_last else -1, k == 0
            builder.program.add(_compare, *vector[:2], entries, builder.count, *order, verdicts)
        # A later row that only ties with the last is beaten by it.
        loses_ties = len(keys) == len(self._node.keys) and not self._is_reordered
        builder.levels.select(_is_before if loses_ties else _is_not_after, verdicts)

    def run(self, pipeline: Pipeline, round_bytes: int) -> Batch:
        node, builder = self._node, pipeline.builder
        assert node.limit is not None
        builder.program.owner = node
        values = [builder.value(key.term) for key in self._keys]
        if self.column is None:
            self.apply(builder, values[0])
        if len(values) > 1:
            self._add_test(builder, values)
        scope, keys = {name: builder.scope[name] for name in node.schema}, node.keys
        if self._is_reordered:  # ties must still come in the order of the file
            numbers, name = builder.program.vector(np.int64), unused_name("morsel", node.schema)
            builder.program.add(_number_morsel, builder.position, builder.count, numbers)
            scope[name] = builder.given(dtypes.int64, numbers)
            keys = *keys, SortKey(Ref(dtypes.int64, name))
        collector, best = Collector(pipeline, scope, round_bytes), None
        if pipeline.rows > thresholds.block_rows:
            collector.most_rows = node.limit
        with closing(collector.batches()) as batches:
            for batch in batches:
                best = sort_batch(Batch.concat([best, batch]) if best else batch, keys, node.limit)
                if len(best) == node.limit and not pipeline.has_ended:
                    self._set_threshold(best.slice(node.limit - 1, node.limit))
                larger = max(4 * collector.most_rows, thresholds.block_rows)
                collector.most_rows = min(larger, 2 * thresholds.sort_most_streamed_rows)
        return best.select(node.schema) if best else Batch.empty(node.schema)

    def _set_threshold(self, row: Batch) -> None:
        self._texts = []
        columns = evaluate([key.term for key in self._keys], row)
        for bound, column in zip(self._bounds, columns, strict=True):
            if types.is_text(column.type):
                self._texts.append(text := decode(column))
                start, stop = text.span
                value = text.data.numpy().ctypes.data + start, stop - start
            else:
                value = ordinal_range(word_key(column))[0], 0
            bound[:] = 1, column.null_count, *value


@kernel
def _is_before(verdict: Scalar) -> Scalar:
    return verdict < 0


@kernel
def _is_not_after(verdict: Scalar) -> Scalar:
    return verdict <= 0


@kernel
def _compare(
    values: Array,
    valid: Array | None,
    entries: Entries | None,
    count: Array,
    bound: Array,
    direction: int,
    null_side: int,
    is_first_key: bool,
    verdicts: Array,
) -> None:
    """Where the keys before this one tie, say whether a row is before (-1) or after the bound."""
    value, is_null = bound[_Bound.VALUE], bound[_Bound.IS_NULL] != 0
    is_set, text = bound[_Bound.IS_SET] != 0, array_at(value, bound[_Bound.SIZE], u8)
    for k in grid(count[0]):
        is_open = is_first_key or verdicts[k] == 0
        if entries is None:
            sign = i8(ordinal(values[k]) > value) - i8(ordinal(values[k]) < value)
        elif is_open:
            start, stop = entries.starts[values[k]], entries.stops[values[k]]
            order = compare_bytes(entries.data, start, stop - start, text, 0, len(text))
            sign = i8(order > 0) - i8(order < 0)
        else:
            continue
        sign = select(is_null, i8(-null_side), sign * i8(direction))
        if valid is not None:
            sign = select(valid[k], sign, select(is_null, i8(0), i8(null_side)))
        verdicts[k] = select(is_open, select(is_set, sign, i8(-1)), verdicts[k])


@kernel
def _skip_morsel(position: Array, best: Array, descending: bool, bound: Array) -> int:
    last = bound[_Bound.VALUE] ^ u64(-i64(descending))
    if not bound[_Bound.IS_SET] or bound[_Bound.IS_NULL] or best[position[Position.MORSEL]] <= last:
        return Flow.NEXT
    position[Position.START] = position[Position.MORSEL_SIZE]
    return Flow.BACK


@kernel
def _number_morsel(position: Array, count: Array, numbers: Array) -> None:
    for k in grid(count[0]):
        numbers[k] = position[Position.MORSEL]
