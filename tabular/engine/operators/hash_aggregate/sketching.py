"""Runs the aggregates that have sketches. Each morsel is tallied once, for all of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, FixedColumn, types
from tabular.column.dictionary import decode
from tabular.column.hashing import hash_bytes, mix
from tabular.column.layouts import nulls
from tabular.column.take import gather, take, true_rows
from tabular.devices.pool import parallel_stream
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.functions.aggregate.definition import Sketch, Tally
from tabular.jit import Array, kernel
from tabular.plan.terms import Reduce, Ref, Term
from tabular.text.formatting import to_json

_MORSEL_BYTES = 16 << 20
_MORSEL_ROWS = 1 << 19


def sketch_batches(batches: Iterable[Batch], reduces: Sequence[Reduce]) -> list[Column]:
    """One row for each aggregate of a whole column, from one pass in bounded memory."""
    wanted: dict[Ref, set[type[Sketch]]] = defaultdict(set)
    for reduce in reduces:
        (column,) = reduce.children
        assert isinstance(column, Ref)
        wanted[column].update(reduce.declaration.sketches(column.type))

    def morsels() -> Iterator[tuple[Ref, Column]]:
        for batch in batches:
            for ref in wanted:
                column = batch[ref.name]
                step = min(_MORSEL_BYTES * len(column) // max(column.nbytes, 1), _MORSEL_ROWS)
                step = max(step, 1 if isinstance(column, FixedColumn) else 1 << 10)
                slices = (column.slice(k, k + step) for k in range(0, len(column), step))
                yield from ((ref, x) for x in slices if x.null_count < len(x))

    def sketch(morsel: tuple[Ref, Column]) -> dict[tuple[Term, type[Sketch]], Sketch]:
        ref, tally = morsel[0], _tally(morsel[1])
        return {(ref, kind): kind.of(tally) for kind in wanted[ref]}

    merged: dict[tuple[Term, type[Sketch]], Sketch] = {}
    for sketches in parallel_stream(sketch, morsels()):
        merged |= {key: merged[key].merge(x) if key in merged else x for key, x in sketches.items()}

    def finish(reduce: Reduce) -> Column:
        declared, (x,) = reduce.declaration, reduce.arguments
        if (x, (kinds := declared.sketches(x.type))[0]) not in merged:
            return sketch_column(reduce, nulls(x.type, 0))
        return declared.finish(*(merged[x, kind] for kind in kinds))

    return list(map(finish, reduces))


def sketch_column(reduce: Reduce, column: Column) -> Column:
    """One row for the aggregate of a column in memory."""
    declared, tally = reduce.declaration, _tally(column)
    return declared.finish(*(kind.of(tally) for kind in declared.sketches(column.type)))


def _tally(column: Column) -> Tally:
    if column.null_count == len(column):
        return Tally.empty(column.type)
    if column.null_count and column.valid is not None:
        column = take(column, true_rows(column.valid))
    hashes = _hash_rows(column := column.with_validity(None))
    groups, first_rows = number_groups([numbers(hashes)], len(hashes))
    return Tally(column, first_rows, hashes[first_rows], np.bincount(groups.ids), _rank)


def _rank(column: Column) -> Array:
    return numeric_key(column, ordered=True).values.numpy()


def _hash_rows(column: Column) -> Array:
    """A uint64 for each row, the same in any batch. All NaNs are one value, as are both zeros."""
    match column:
        case DictionaryColumn() if len(column.dictionary) <= len(column):
            return gather(_hash_rows(column.dictionary), column.codes.numpy())
        case FixedColumn():
            data = _canonical(column.values.numpy()).reshape(-1).view(np.uint8)
            offsets = np.arange(len(column) + 1) * (len(data) // max(len(column), 1))
        case _:
            text: BytesColumn = decode(column) if types.is_text(column.type) else to_json(column)
            offsets, data = text.offsets.numpy(), text.data.numpy()
    hashes = np.empty(len(column), np.uint64)
    _hash_spans(offsets, data, hashes)
    return hashes


def _canonical(values: Array) -> Array:
    if values.dtype.kind in "biu":
        return values
    zero, nan = np.array([0, np.nan], values.dtype)
    with np.errstate(invalid="ignore"):
        canonical: Array = np.where(np.isnan(values), nan, values + zero)
    return canonical


@kernel
def _hash_spans(offsets: Array, data: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = mix(0, hash_bytes(data, offsets[i], offsets[i + 1] - offsets[i]))
