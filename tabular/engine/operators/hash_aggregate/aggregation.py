"""Hash aggregation on any number of threads: the layouts of keys and states, and the merge."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, types
from tabular.column.concat import concat_arrays
from tabular.column.ordinals import from_ordinal, possible_range
from tabular.column.vector_columns import fixed_column, is_narrow_decimal
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_fold, parallel_map, split_range
from tabular.dtypes import DataType, DType
from tabular.engine.keys.normalisation import numbers
from tabular.engine.keys.packing import KeyLayout, KeyRange, PackedField
from tabular.engine.operators.hash_aggregate.hash_table import (
    DirectTable,
    HashTable,
    Placing,
    RecordShape,
    Table,
    first_placing,
)
from tabular.engine.operators.hash_aggregate.radix_merge import merge_runs, merge_seams
from tabular.engine.operators.hash_aggregate.state_layout import (
    ResultColumn,
    StateLayout,
    portable_columns,
)
from tabular.engine.operators.hash_aggregate.update_codegen import Update, write_update
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.op_lowering import (
    Lowering,
    explain_fault,
    kernel_inputs,
    leaves_of,
    storage_dtype,
)
from tabular.jit import Array, KernelFault, kernel
from tabular.jit.language import type_of
from tabular.plan.terms import Reduce, Term
from tabular.thresholds import thresholds

_LARGEST_DIRECT_BYTES = 1 << 25
_MOST_CODES = 1 << 31
_ROWS_PER_CALL = 1 << 21
_FINISHING_BYTES = 1 << 19


def key_dtype(kind: DataType) -> DType:
    """The number that stands for a key. For text, that is its code."""
    return dtypes.int64 if is_narrow_decimal(kind) else storage_dtype(kind)


def code_range(count: int) -> tuple[int, int]:
    """The ordinals of the codes of so many strings."""
    zero = possible_range(dtypes.int32)[0] + _MOST_CODES
    return zero, zero + min(max(count, 1), _MOST_CODES) - 1


def _any_range(kind: DataType) -> tuple[int, int]:
    return code_range(_MOST_CODES) if types.is_text(kind) else possible_range(key_dtype(kind))


def arguments_of(reduces: Sequence[Reduce]) -> list[Term]:
    return [child for reduce in reduces for child in reduce.children]


class Aggregation:
    """Groups by keys of one word each, with aggregates that all have accumulators.

    `ranges` bound each key's ordinals. `rows` is about how many rows there will be, or 0 to hash in
    any case. Each thread runs the `update` loop on a `table` of its own, and `finish` merges them.
    """

    def __init__(
        self,
        lowering: Lowering,
        keys: Sequence[Term],
        ranges: Sequence[tuple[int, int] | None],
        reduces: Sequence[Reduce],
        rows: float,
        ascending: bool = False,
    ) -> None:
        self._lowering, self._keys, self._ascending = lowering, keys, ascending
        self._reduces = reduces
        self.states = StateLayout(reduces, lambda term: lowering(term).valid is not None)
        self.layout = KeyLayout(
            [
                KeyRange(*bounds or _any_range(key.type), bool(lowering(key).valid))
                for key, bounds in zip(keys, ranges, strict=True)
            ]
        )
        self._shape = RecordShape(self.states.words, self.layout.words)
        slots = 1 << self.layout.bits
        self.is_direct = rows > 0 and (
            slots <= max(4 * rows, 1024) and 8 * self._shape.state * slots <= _LARGEST_DIRECT_BYTES
        )
        self.wants_run_for_morsel = ascending and not self.is_direct
        self.first_placing = first_placing(self._shape, self.layout.bits, self.is_direct, ascending)
        self._compact_at = thresholds.aggregate_least_compacted_bytes

    def update(self, predicate: Term | None = None) -> Update:
        return write_update(self._lowering, predicate, self._keys, self.layout, self.states)

    def table(self) -> Table:
        if self.is_direct:
            return DirectTable(self._shape, self.layout.bits)
        return HashTable(self._shape, self._ascending)

    def compact(self, table: HashTable) -> None:
        """Merge the runs of a table that has many, since their keys may repeat."""
        if table.run_bytes > self._compact_at:
            merged = merge_runs(table.runs(), self._shape, self.states.merges)
            table.restore([run.copy() for run in merged])
            self._compact_at = max(self._compact_at, 4 * table.run_bytes)

    def adopt(self, other: Aggregation, tables: Sequence[Table]) -> Table:
        """The groups of an aggregation that has the same states, and keys of narrower ranges."""
        stride, state = sum(other._shape), self._shape.state
        runs = other._runs(tables, merged=False)
        keys = [numbers(*x) for x in other._unpack_keys(runs, stride, [])]
        records = empty((len(keys[0]), sum(self._shape)), np.uint64)
        records[:, :state] = concat_arrays([run.reshape(-1, stride)[:, :state] for run in runs])
        records[:, state:] = self.layout.encode(keys, len(records)).T
        table = HashTable(self._shape)
        table.restore([records.reshape(-1)])
        table.repeats = True
        return table

    def finish(self, tables: Sequence[Table]) -> list[Column]:
        """The key columns, then the aggregates. Without keys there is always one row."""
        return self.columns(self._runs(tables, merged=True), sum(self._shape))

    def partials(self, tables: Sequence[Table], merged: bool) -> list[Column]:
        """The key columns, then portable states. Unless `merged`, a key may have several rows."""
        stride, words = sum(self._shape), self.states.portable_words()
        runs = self._runs(tables, merged)
        keys = self._filled(runs, stride, [])
        states = concat_arrays([run.reshape(-1, stride)[:, words] for run in runs])
        return [*keys, *portable_columns(StateLayout.portable(self._reduces), states)]

    def _runs(self, tables: Sequence[Table], merged: bool) -> list[Array]:
        tables = tables or [self.table()]
        first = tables[0]
        if isinstance(first, DirectTable):
            for other in tables[1:]:
                assert isinstance(other, DirectTable)
                first.absorb(other, self.states.merges)
            runs = first.runs() if self._keys else [np.append(first.rows, np.uint64(0))]
        else:
            runs = [
                run for each in parallel_map(lambda table: table.runs(), tables) for run in each
            ]
            if merged and (len(tables) > 1 or first.repeats):
                merge = merge_seams if self._ascending and self._shape.key == 1 else merge_runs
                runs = merge(runs, self._shape, self.states.merges)
        return runs

    def columns(self, runs: Sequence[Array], stride: int) -> list[Column]:
        """The keys and the aggregates of records that are each a different group."""
        return self._filled(runs, stride, self.states.results(sum(map(len, runs)) // stride))

    def _filled(
        self, runs: Sequence[Array], stride: int, results: list[ResultColumn]
    ) -> list[Column]:
        outputs = self._unpack_keys(runs, stride, results)
        keys = [self._key_column(key, *x) for key, x in zip(self._keys, outputs, strict=True)]
        return [*keys, *(result.column() for result in results)]

    def _unpack_keys(
        self, runs: Sequence[Array], stride: int, results: list[ResultColumn]
    ) -> list[tuple[Array, Array | None]]:
        """Each key's values and validity. The results are filled while a chunk is in the cache."""
        step = max(_FINISHING_BYTES // 8 // stride, 1) * stride
        chunks = [run[start : start + step] for run in runs for start in range(0, len(run), step)]
        starts = [0, *accumulate(len(chunk) // stride for chunk in chunks)]
        outputs = [self._key_output(k, starts[-1]) for k in range(len(self._keys))]

        def finish_chunk(k: int) -> None:
            for place, field, output in zip(
                self.layout.places, self.layout.fields, outputs, strict=True
            ):
                word, null_word = (self._shape.state + word for word in place)
                _unpack(chunks[k], stride, word, null_word, field, starts[k], *output)
            for result in results:
                result.fill(chunks[k], stride, starts[k])

        parallel_map(finish_chunk, range(len(chunks)))
        return outputs

    def _key_output(self, k: int, length: int) -> tuple[Array, Array | None]:
        dtype = key_dtype(self._keys[k].type)
        values = empty(length, np.float32 if dtype.is_small_float else dtype.numpy)
        return values, empty(length, np.bool_) if self.layout.places[k].null >= 0 else None

    def _key_column(self, key: Term, values: Array, valid: Array | None) -> Column:
        valid = None if valid is None or valid.all() else valid
        if types.is_text(key.type):
            return FixedColumn(dtypes.int32, values, valid)
        return fixed_column(key.type, values.astype(key_dtype(key.type).numpy, copy=False), valid)


class BatchAggregation(Aggregation):
    """Of the rows of one batch, by keys that each take their values from a range."""

    def __init__(
        self,
        batch: Batch,
        reduces: Sequence[Reduce],
        bounded_keys: Sequence[tuple[Term, tuple[int, int]]],
    ) -> None:
        keys, ranges = [key for key, _ in bounded_keys], [bounds for _, bounds in bounded_keys]
        self._terms = [*keys, *arguments_of(reduces)]
        leaves = leaves_of(self._terms)
        self._inputs, pattern = kernel_inputs(evaluate(leaves, batch))
        self._length = len(batch)
        super().__init__(Lowering(leaves, pattern), keys, ranges, reduces, len(batch) + 1)

    def run(self) -> list[Column]:
        """As `finish`, of all the rows."""
        add = partial(self._add, self.update())
        return self.finish(parallel_fold(self.table, add, split_range(self._length)))

    def _add(self, update: Update, table: Table, share: tuple[int, int]) -> None:
        start, stop = share
        while start < stop:
            placing = table.placing if self._keys else None
            reached, table.used = self._run(update, start, stop, table.rows, table.used, placing)
            table.rows_seen += reached - start
            if reached == start:
                assert isinstance(table, HashTable)
                table.make_room()
            start = reached

    def _run(
        self, update: Update, start: int, stop: int, rows: Array, used: int, placing: Placing | None
    ) -> tuple[int, int]:
        fixed = self._inputs, (), update.literals, tuple(self.layout.fields), 0
        try:
            reached, used, fits = update.kernel(
                start, min(start + _ROWS_PER_CALL, stop), *fixed, rows, used, placing
            )
        except KernelFault as fault:
            raise explain_fault(self._terms, fault) from None
        assert fits, "a key is outside its range"
        return reached, used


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
