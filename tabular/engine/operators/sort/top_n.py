"""The top-N sink: keeps the best rows so far, and drops early any that come after the last of them.

That threshold is a word of the first sort key. A scan also visits its most promising morsels first,
and skips those whose statistics are past the threshold.
"""

from __future__ import annotations

from contextlib import closing

import numpy as np

from tabular import dtypes
from tabular.column import Batch, FixedColumn, types
from tabular.column.hashing import short_word
from tabular.column.ordinals import ordinal
from tabular.column.vectors import Entries, TextVector
from tabular.devices.steps import Flow
from tabular.engine.keys.normalisation import is_word_key
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.pipeline.blocks import is_true
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.collect import Collector
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.sources import Source, scan_source
from tabular.engine.pipeline.values import Value
from tabular.formats.scan.block_source import BlockSource, Position
from tabular.jit import Array, Register, kernel
from tabular.jit.language import grid, select, swap_bytes
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Ref, SortKey
from tabular.thresholds import thresholds

_LAST = (1 << 64) - 1


def has_threshold(node: nodes.Sort) -> bool:
    if not node.keys or not node.limit or node.limit > thresholds.sort_most_streamed_rows:
        return False
    kind = node.keys[0].term.type
    return is_word_key(kind) and not getattr(kind, "is_small_float", False)


class TopN:
    """For a node that `has_threshold`."""

    def __init__(self, node: nodes.Sort) -> None:
        self._node, self._key = node, node.keys[0]
        # Rows are kept if their word is at most this.
        self._threshold = np.array([_LAST], np.uint64)
        self._flip = np.uint64(_LAST if self._key.descending else 0)
        self._if_null = np.uint64(_LAST if self._key.nulls_last else 0)
        #: The column that is the first key, followed down the pipeline for as long as it is one.
        self.column = self._key.term.name if isinstance(self._key.term, Ref) else None
        self._is_applied = self._is_reordered = False

    def scan(self, node: nodes.Scan, blocks: BlockSource, order: Array) -> Source:
        """A source for these morsels, from the most promising on."""
        # Statistics leave out nulls, so they say nothing where those come first.
        if not (self.column and self._key.nulls_last and (bounds := blocks.bounds(self.column))):
            return scan_source(node, blocks, order)
        self._is_reordered, best = True, ~bounds[1] if self._key.descending else bounds[0]
        source = scan_source(node, blocks, order[np.argsort(best[order], kind="stable")])
        source.builder.program.add(_skip_morsel, source.builder.position, best, self._threshold)
        return source

    def apply(self, builder: PipelineBuilder, key: Value) -> None:
        """Go on with the rows that may still be among the first."""
        self._is_applied, flags = True, builder.program.vector(np.uint8)
        builder.program.add(_test, self._words(builder, key), builder.count, self._threshold, flags)
        builder.levels.select(is_true, flags)

    def _words(self, builder: PipelineBuilder, key: Value) -> Register:
        vector, words = builder.vector(key), builder.program.vector(np.uint64)
        entries = vector.entries if isinstance(vector, TextVector) else None
        order = self._flip, self._if_null
        builder.program.add(_order_words, *vector[:2], entries, builder.count, *order, words)
        return words

    def run(self, pipeline: Pipeline) -> Batch:
        node, builder = self._node, pipeline.builder
        assert node.limit is not None
        builder.program.owner, key = node, builder.value(self._key.term)
        if not self._is_applied:
            self.apply(builder, key)
        word, morsel = (unused_name(name, node.schema) for name in ("word", "morsel"))
        scope = {name: builder.scope[name] for name in node.schema}
        scope[word], keys = builder.given(dtypes.uint64, self._words(builder, key)), node.keys
        if self._is_reordered:  # ties must still come in the order of the file
            numbers = builder.program.vector(np.int64)
            builder.program.add(_number_morsel, builder.position, builder.count, numbers)
            scope[morsel] = builder.given(dtypes.int64, numbers)
            keys = *keys, SortKey(Ref(dtypes.int64, morsel))
        collector, best = Collector(pipeline, scope), None
        collector.most_rows = node.limit
        with closing(collector.batches()) as batches:
            for batch in batches:
                best = sort_batch(Batch.concat([best, batch]) if best else batch, keys, node.limit)
                if len(best) == node.limit:
                    self._lower_threshold(best[word])
                collector.most_rows = min(
                    4 * collector.most_rows, 2 * thresholds.sort_most_streamed_rows
                )
        return best.select(node.schema) if best else Batch.empty(node.schema)

    def _lower_threshold(self, words: object) -> None:
        assert isinstance(words, FixedColumn)
        last = int(words.values.numpy()[-1])
        # A later row that only ties with the last is beaten by it, if the word says all.
        is_whole_key = len(self._node.keys) == 1 and not types.is_text(self._key.term.type)
        loses_ties = is_whole_key and not self._is_reordered and 0 < last < _LAST
        self._threshold[0] = last - loses_ties


@kernel
def _order_words(
    values: Array,
    valid: Array | None,
    entries: Entries | None,
    count: Array,
    flip: int,
    if_null: int,
    words: Array,
) -> None:
    """Words that never sort the other way round than the rows do. Text gives its first bytes."""
    for k in grid(count[0]):
        if entries is None:
            word = ordinal(values[k])
        else:
            start = entries.starts[values[k]]
            size = min(entries.stops[values[k]] - start, 8)
            word = swap_bytes(short_word(entries.data, start, size))
        words[k] = word ^ flip if valid is None else select(valid[k], word ^ flip, if_null)


@kernel
def _test(words: Array, count: Array, threshold: Array, flags: Array) -> None:
    last = threshold[0]
    for k in grid(count[0]):
        flags[k] = words[k] <= last


@kernel
def _skip_morsel(position: Array, best: Array, threshold: Array) -> int:
    if best[position[Position.MORSEL]] <= threshold[0]:
        return Flow.NEXT
    position[Position.START] = position[Position.MORSEL_SIZE]
    return Flow.BACK


@kernel
def _number_morsel(position: Array, count: Array, numbers: Array) -> None:
    for k in grid(count[0]):
        numbers[k] = position[Position.MORSEL]
