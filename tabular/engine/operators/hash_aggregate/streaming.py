"""Streaming hash aggregation on any number of threads, keeping only the groups' states."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, DictionaryColumn, FixedColumn, types
from tabular.column.concat import concat_arrays
from tabular.column.dictionary import DictionaryBuilder, encode
from tabular.column.layouts import nulls
from tabular.column.ordinals import from_ordinal, ordinal_range, possible_range, spread_of
from tabular.devices.cpu import empty, zeros
from tabular.devices.pool import parallel_map
from tabular.dtypes import DataType
from tabular.engine.keys.packing import KeyLayout, KeyRange, PackedField
from tabular.engine.operators.hash_aggregate.hash_table import (
    Adder,
    DirectTable,
    HashTable,
    Placing,
    RecordShape,
    in_turn,
)
from tabular.engine.operators.hash_aggregate.radix_merge import merge_runs, merge_seams
from tabular.engine.operators.hash_aggregate.state_layout import ResultColumn, StateLayout
from tabular.engine.operators.hash_aggregate.update_codegen import Update, write_update
from tabular.engine.pipeline.expression_executor import Allocator, Evaluator
from tabular.engine.pipeline.op_lowering import (
    Lowering,
    Pattern,
    explain_fault,
    kernel_inputs,
    leaves_of,
    storage_dtype,
)
from tabular.jit import Array, KernelFault, kernel
from tabular.jit.language import type_of
from tabular.plan.statistics import Origin
from tabular.plan.terms import Reduce, Term
from tabular.thresholds import thresholds

_LARGEST_DIRECT_BYTES = 1 << 25
_ROWS_PER_CALL = 1 << 21
_FINISHING_BYTES = 1 << 19
_FIRST_CODE = possible_range(dtypes.int32)[0] + (1 << 31)


class _TextCodes:
    """Gives the strings of one key the same codes in every batch."""

    def __init__(self, kind: DataType, source: Column | None) -> None:
        self._builder, self._lock = DictionaryBuilder(kind), threading.Lock()
        self._known = source.dictionary if isinstance(source, DictionaryColumn) else None
        self._repeats = True
        self.most = (1 << 31) - 1 if self._known is None else max(len(self._known) - 1, 0)

    def encode(self, column: Column) -> Column:
        if isinstance(column, DictionaryColumn) and column.dictionary is self._known:
            return column
        if self._repeats and not isinstance(column, DictionaryColumn):
            # Numbering the batch's own strings first leaves little to do under the lock.
            column = encode(column)
            self._repeats = 2 * len(column.dictionary) <= max(len(column), 1024)
        with self._lock:
            if self._known is not None and not len(self._builder):
                self._builder.add(self._known)
            return FixedColumn(dtypes.int32, self._builder.add(column), column.validity)

    @property
    def nbytes(self) -> int:
        """About the memory of the strings numbered so far, with their table and its slack."""
        with self._lock:
            return 2 * self._builder.dictionary().nbytes + 40 * len(self._builder)

    def decode(self, codes: Array, valid: Array | None) -> Column:
        dictionary = self._builder.dictionary()
        if self._known is not None and len(dictionary) <= len(self._known):
            dictionary = self._known
        return (
            DictionaryColumn(codes, dictionary, valid)
            if len(dictionary)
            else nulls(dictionary.type, len(codes))
        )


class Aggregation:
    """Groups by simple keys, with aggregates that all have accumulators.

    `origin` tells what is known of a term's values, and `rows` about how many rows there will be.
    Each thread makes a `table`, `add`s batches to it, and `finish` merges the tables.
    """

    def __init__(
        self,
        keys: Sequence[Term],
        reduces: Sequence[Reduce],
        origin: Callable[[Term], Origin | None],
        rows: int,
        predicate: Term | None = None,
    ) -> None:
        self._keys, self._predicate = keys, predicate
        terms = [*keys, *(child for reduce in reduces for child in reduce.children)]
        self._terms = [predicate, *terms] if predicate else terms
        self._leaves = leaves_of(self._terms)
        self._evaluator = Evaluator(self._leaves)
        origins = {leaf: origin(leaf) for leaf in self._leaves}
        worst = Lowering(
            self._leaves, tuple(not known or known.nullable for known in origins.values())
        )
        self.states = StateLayout(reduces, lambda term: worst(term).valid is not None)
        self._texts = {
            key: _TextCodes(key.type, known.column if (known := origins[key]) else None)
            for key in keys
            if types.is_text(key.type)
        }
        self._layout = KeyLayout(
            [
                KeyRange(*self._range(key, origins.get(key)), worst(key).valid is not None)
                for key in keys
            ]
        )
        self._shape = RecordShape(self.states.words, self._layout.words)
        slots = 1 << self._layout.bits
        self._direct = (
            slots <= max(4 * rows, 1024) and 8 * self._shape.state * slots <= _LARGEST_DIRECT_BYTES
        )
        self._ascending = len(keys) == 1 and _is_ascending(origins.get(keys[0]))
        self._updates: dict[tuple[Pattern, bool], Update] = {}
        self._compact_at = thresholds.aggregate_least_compacted_bytes

    def _range(self, key: Term, known: Origin | None) -> tuple[int, int]:
        if key in self._texts:
            return _FIRST_CODE, _FIRST_CODE + self._texts[key].most
        dtype = storage_dtype(key.type)
        if known and isinstance(known.column, FixedColumn) and not dtype.is_float:
            return ordinal_range(known.column)
        return possible_range(dtype)

    def table(self) -> DirectTable | HashTable:
        if self._direct:
            return DirectTable(self._shape, self._layout.bits)
        return HashTable(self._shape, self._ascending)

    def add(
        self,
        table: DirectTable | HashTable,
        batch: Batch,
        position: int,
        scratch: Allocator = empty,
    ) -> None:
        """Add a batch whose first row has this position in the whole input."""
        if not len(batch):
            return
        table.add(self._adder(batch, position, scratch, single=not self._keys), len(batch))
        if isinstance(table, HashTable) and table.run_bytes > self._compact_at:
            merged = merge_runs(table.runs(), self._shape, self.states.merges)
            table.restore([run.copy() for run in merged])
            self._compact_at = max(self._compact_at, 4 * table.run_bytes)

    def states_of_rows(self, batch: Batch) -> Array:
        """For an aggregation without keys, the state of each row by itself."""
        states = zeros(len(batch) * self._shape.state, np.uint64)
        adder, row = self._adder(batch, 0, empty, single=False), 0
        while row < len(batch):
            row, _ = adder(row, states, row, in_turn(self._shape.state))
        return states

    def _adder(self, batch: Batch, position: int, scratch: Allocator, single: bool) -> Adder:
        columns = self._evaluator.compact(batch, scratch)
        if self._texts:
            pairs = zip(self._leaves, columns, strict=True)
            columns = [
                self._texts[leaf].encode(x) if leaf in self._texts else x for leaf, x in pairs
            ]
        inputs, pattern = kernel_inputs(columns)
        if (pattern, single) not in self._updates:
            parts = self._predicate, self._keys, self._layout, self.states
            self._updates[pattern, single] = write_update(
                Lowering(self._leaves, pattern), *parts, single
            )
        update, literals = self._updates[pattern, single]
        fixed = inputs, literals, tuple(self._layout.fields), position

        def adder(start: int, rows: Array, used: int, placing: Placing) -> tuple[int, int]:
            stop = min(start + _ROWS_PER_CALL, len(batch))
            try:
                return update(start, stop, *fixed, rows, used, None if single else placing)
            except KernelFault as fault:
                raise explain_fault(self._terms, fault) from None

        return adder

    def held_bytes(self, tables: Sequence[DirectTable | HashTable]) -> int:
        """The memory that grows with the number of groups."""
        hashed = [table.nbytes for table in tables if isinstance(table, HashTable)]
        return sum(hashed) + sum(text.nbytes for text in self._texts.values() if hashed)

    def finish(self, tables: Sequence[DirectTable | HashTable]) -> list[Column]:
        """The key columns, then the aggregates. Without keys there is always one row."""
        return self.columns(self._runs(tables, merged=True), sum(self._shape))

    def partials(self, tables: Sequence[DirectTable | HashTable], merged: bool) -> list[Column]:
        """The key columns, then one of states. Unless `merged`, a key may have several rows."""
        stride, words = sum(self._shape), self._shape.state
        runs = self._runs(tables, merged)
        keys = self._filled(runs, stride, lambda _: [])
        states = concat_arrays([run.reshape(-1, stride)[:, :words] for run in runs])
        return [*keys, FixedColumn(types.TensorType(dtypes.uint64, words), states)]

    def _runs(self, tables: Sequence[DirectTable | HashTable], merged: bool) -> list[Array]:
        tables = tables or [self.table()]
        first = tables[0]
        if isinstance(first, DirectTable):
            for other in tables[1:]:
                assert isinstance(other, DirectTable)
                first.absorb(other, self.states.merges)
            runs = first.runs() if self._keys else [np.append(first.states, np.uint64(0))]
        else:
            runs = [
                run for each in parallel_map(lambda table: table.runs(), tables) for run in each
            ]
            if merged and (len(tables) > 1 or first.repeats):
                merge = merge_seams if self._ascending else merge_runs
                runs = merge(runs, self._shape, self.states.merges)
        return runs

    def columns(self, runs: Sequence[Array], stride: int) -> list[Column]:
        """The keys and the aggregates of records that are each a different group."""
        return self._filled(runs, stride, self.states.results)

    def _filled(
        self, runs: Sequence[Array], stride: int, results_for: Callable[[int], list[ResultColumn]]
    ) -> list[Column]:
        step = max(_FINISHING_BYTES // 8 // stride, 1) * stride
        chunks = [run[start : start + step] for run in runs for start in range(0, len(run), step)]
        starts = [0, *accumulate(len(chunk) // stride for chunk in chunks)]
        results = results_for(starts[-1])
        outputs = [self._key_output(k, starts[-1]) for k in range(len(self._keys))]

        def finish_chunk(k: int) -> None:
            for place, field, output in zip(
                self._layout.places, self._layout.fields, outputs, strict=True
            ):
                word, null_word = (self._shape.state + word for word in place)
                _unpack(chunks[k], stride, word, null_word, field, starts[k], *output)
            for result in results:
                result.fill(chunks[k], stride, starts[k])

        parallel_map(finish_chunk, range(len(chunks)))
        keys = [
            self._key_column(key, *output) for key, output in zip(self._keys, outputs, strict=True)
        ]
        return [*keys, *(result.column() for result in results)]

    def _key_output(self, k: int, length: int) -> tuple[Array, Array | None]:
        dtype = storage_dtype(self._keys[k].type)
        values = empty(length, np.float32 if dtype.is_small_float else dtype.numpy)
        return values, empty(length, np.bool_) if self._layout.places[k].null >= 0 else None

    def _key_column(self, key: Term, values: Array, valid: Array | None) -> Column:
        valid = None if valid is None or valid.all() else valid
        if key in self._texts:
            return self._texts[key].decode(values, valid)
        return FixedColumn(
            key.type, values.astype(storage_dtype(key.type).numpy, copy=False), valid
        )


def _is_ascending(known: Origin | None) -> bool:
    if known is None or known.nullable or not known.in_order:
        return False
    column = known.column
    if not (isinstance(column, FixedColumn) and column.values.dtype.is_integer):
        return False
    return spread_of(column).is_ascending


@kernel
def _unpack(
    records: Array,
    stride: int,
    word: int,
    null_word: int,
    field: PackedField,
    start: int,
    out: Array,
    valid: Array | None,
) -> None:
    for k in range(len(records) // stride):
        distance = records[k * stride + word] >> (field.shift & 63) & field.mask
        out[start + k] = from_ordinal(field.low + distance, type_of(out))
        if valid is not None:
            valid[start + k] = records[k * stride + null_word] & field.if_null == 0
