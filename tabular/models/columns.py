"""Running a model down columns, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations, pairwise

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.from_python import from_numpy, from_python
from tabular.column.layouts import nulls
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.frame.padding import pad_lists
from tabular.frame.series import Series
from tabular.functions.scalar.arguments import spread
from tabular.functions.scalar.definition import function
from tabular.jit import Array
from tabular.models.call import Free, ModelCall


@function("model", lambda *kinds, call: call.type, keeps_nulls=False)
def run_on_columns(*columns: Column, call: ModelCall) -> Column:
    """The model's result for each row. A row with a null input is null, and is not run."""
    length, valid = row_count(*columns), joint_validity(*columns)
    order = np.arange(length) if valid is None else np.flatnonzero(valid)
    if not len(order):
        return nulls(call.type, length)
    # The mask, if there is one, is the last of the shapes and has no column.
    rows = Batch(dict(zip(call.shapes, (spread(x, length) for x in columns), strict=False)))
    lengths = {name: _lengths(rows[name])[order] for name in call.fillers}
    _check_lengths(call, lengths)
    if lengths:  # lists of like lengths go together, and so need little padding
        by_length = np.lexsort(list(lengths.values()))
        order, lengths = order[by_length], {name: x[by_length] for name, x in lengths.items()}
    cuts = _cuts(call, len(order), lengths)
    result = concat([_run_batch(call, rows, order[start:stop]) for start, stop in cuts])
    if valid is None and not lengths:
        return result
    places = np.full(length, -1)
    places[order] = np.arange(len(order))
    return take(result, places, nullable=True)


def _lengths(column: Column) -> Array:
    assert isinstance(column, ListColumn)
    return np.diff(column.offsets.numpy())


def _check_lengths(call: ModelCall, lengths: Mapping[str, Array]) -> None:
    ports = call.session.inputs
    for name, found in lengths.items():
        if (fixed := call.fixed_length(name)) is not None:
            odd = found[found != fixed if call.options.pad is None else found > fixed]
            if len(odd):
                rows, _, *cell = call.shapes[name]
                call.session.check_shape(name, (rows, int(odd[0]), *cell))
    for one, other in combinations(lengths, 2):
        size = ports[one].shape[1:2]
        is_shared = size and isinstance(size[0], str) and size == ports[other].shape[1:2]
        if is_shared and len(odd := np.flatnonzero(lengths[one] != lengths[other])):
            raise SchemaError(
                f"inputs {one!r} and {other!r} must be equally long, but in one row they have "
                f"{lengths[one][odd[0]]} and {lengths[other][odd[0]]} items"
            )


def _cuts(call: ModelCall, count: int, lengths: Mapping[str, Array]) -> Iterator[tuple[int, int]]:
    """Where batches start and stop. Without padding, each holds lists of one length."""
    size, edges = call.fixed_rows or call.options.batch_size, {0, count}
    if call.options.pad is None:
        edges.update(*((np.flatnonzero(np.diff(x)) + 1).tolist() for x in lengths.values()))
    for first, last in pairwise(sorted(edges)):
        for start in range(first, last, size):
            yield start, min(start + size, last)


def _run_batch(call: ModelCall, rows: Batch, chosen: Array) -> Column:
    count = len(chosen)
    # A model that takes one number of rows gets the last row again, and those results are dropped.
    batch = rows.take(np.pad(chosen, (0, (call.fixed_rows or count) - count), "edge"))
    arrays, masks = _arrays(call, batch)
    fields = {}
    for name, array in call.run(arrays).items():
        result = call.results[name]
        along = result.sizes[0] if result.sizes else None
        mask = masks.get(along.of_input or "") if isinstance(along, Free) else None
        sizes = result.sizes if mask is None else (mask.shape[1], *result.sizes[1:])
        if array.shape != (len(batch), *sizes):
            raise ComputeError(
                f"output {name!r} should have the shape {(len(batch), *sizes)}, but has "
                f"{array.shape}; call the model on tensors instead"
            )
        if call.options.pool:
            mask = next(iter(masks.values())) if mask is None else mask
            fields[name] = _pooled(array[:count], mask[:count], call.options.pool, result.type)
        else:
            fields[name] = _column(array[:count], mask, result.type)
    return StructColumn(fields, count) if len(fields) > 1 else fields[name]


def _arrays(call: ModelCall, batch: Batch) -> tuple[dict[str, Array], dict[str, Array]]:
    """The inputs, and for each that is a list, where its real items are."""
    arrays, masks = {}, {}
    for name, column in batch.columns.items():
        leading: tuple[int, ...] = (len(batch),)
        if isinstance(column, ListColumn):
            is_empty = call.options.pad is not None and not column.items.length
            width = call.fixed_length(name) or (1 if is_empty else None)
            column, masks[name] = pad_lists(column, call.fillers[name], width)
            leading = masks[name].shape
            if column.null_count:
                raise ComputeError(f"input {name!r} has a list with a null in it")
        cell = [size for size in call.shapes[name] if isinstance(size, int)]
        arrays[name] = Series(name, column, {}).to_numpy().reshape(*leading, *cell)
    if call.options.mask:
        arrays[call.options.mask] = next(iter(masks.values()))
    return arrays, masks


def _column(array: Array, mask: Array | None, kind: DataType) -> Column:
    if mask is not None:
        assert isinstance(kind, types.List)
        mask = mask[: len(array)]
        offsets = np.concatenate([[0], mask.sum(axis=1).cumsum()])
        return ListColumn(kind, offsets, _column(array[mask], None, kind.item))
    if kind is types.string:
        return from_python(array.reshape(-1).tolist(), kind)
    return from_numpy(array.copy())  # an output may be the memory of an input


def _pooled(array: Array, mask: Array, pool: str, kind: DataType) -> Column:
    """One cell for each row from those of its real items; null if it has none."""
    counts = mask.sum(axis=1)
    if not mask.size:
        return nulls(kind, len(array))
    if pool == "first":
        cells = array[:, 0].copy()
    else:
        axes = (1,) * (array.ndim - 2)
        totals = array.astype(np.float64).sum(axis=1, where=mask.reshape(*mask.shape, *axes))
        layout = types.fixed_layout(kind)
        assert layout is not None
        cells = (totals / np.maximum(counts, 1).reshape(-1, *axes)).astype(layout[0].numpy)
    return FixedColumn(kind, cells, None if counts.all() else counts > 0)
