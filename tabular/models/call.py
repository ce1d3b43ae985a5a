"""Batch inference on columns: a call's types when the query is built, and its rows when it runs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import combinations, pairwise
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.concat import concat
from tabular.column.from_python import from_numpy, from_python
from tabular.column.layouts import nulls
from tabular.column.take import take
from tabular.devices.pool import parallel_ranges, stop_if_interrupted
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.frame.padding import make_pad_item, pad_lists
from tabular.frame.series import Series
from tabular.functions.scalar.user_functions import UserFunction
from tabular.jit import Array
from tabular.models.ports import broadcast_scalars, named_sizes
from tabular.models.session import RuntimeSession
from tabular.progress import Progress

# Rows and list length of the trial runs. They differ, so that each is recognised in a shape.
_TRIALS = ((2, 19), (3, 23))


class Free(NamedTuple):
    """A size that differs from batch to batch: the rows, or the length of one input's lists."""

    of_input: str | None = None

    def __str__(self) -> str:
        return "rows" if self.of_input is None else "length"


ROWS = Free()
Sizes = tuple[int | Free, ...]


@dataclass(frozen=True)
class CallOptions:
    outputs: Sequence[str]
    batch_size: int
    pad: Any
    mask: str | None
    pool: str | None


class OutputColumn(NamedTuple):
    """One output: the type of its column, and what follows the rows in the model's own shape."""

    type: DataType
    sizes: Sizes


class ModelCall(UserFunction):
    """A model with the types of the columns that it is given, and its other inputs' values."""

    skips_nulls = True

    def __init__(
        self,
        session: RuntimeSession,
        kinds: Mapping[str, DataType],
        constants: Mapping[str, Array],
        options: CallOptions,
    ) -> None:
        self.session, self.constants, self.options = session, constants, options
        self.shapes = {name: self._shape_of(name, kind) for name, kind in kinds.items()}
        lists = {name: kind.item for name, kind in kinds.items() if isinstance(kind, types.List)}
        #: For each list, the item that fills it out. Without `pad` none is ever used.
        self.fillers = {name: self._filler(name, item) for name, item in lists.items()}
        if not lists and (options.mask or options.pool):
            raise SchemaError("mask= and pool= are for a column of lists, and no input is one")
        declared = [session.inputs[name].shape[:1] for name in kinds]
        #: The one number of rows that the model takes, if it declares one.
        self.fixed_rows = next((s[0] for s in declared if s and isinstance(s[0], int)), None)
        if options.mask:
            self.shapes[options.mask] = self.shapes[next(iter(lists))][:2]
            self.session.check_shape(options.mask, self.shapes[options.mask])
        for name, array in constants.items():
            if array.ndim:
                self.session.check_shape(name, array.shape)
        self._tried: list[dict[str, tuple[int, ...]]] = []
        self._set_results({name: self._result(name) for name in options.outputs})
        values = [(k, x.shape, x.dtype, _as_key(x)) for k, x in constants.items()]
        settings = options.batch_size, repr(options.pad), options.mask, options.pool
        self._family = session, *kinds.items(), *values, *settings

    def _set_results(self, results: dict[str, OutputColumn]) -> None:
        self.results, self.outputs = results, tuple(results)
        kinds = {name: result.type for name, result in results.items()}
        self.type = types.Struct(kinds) if len(kinds) > 1 else kinds[self.outputs[0]]

    def __repr__(self) -> str:
        return "model"

    @property
    def family(self) -> Hashable:
        return self._family

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ModelCall):
            return False
        return (self._family, self.outputs) == (other._family, other.outputs)

    def __hash__(self) -> int:
        return hash((self._family, self.outputs))

    def merge(self, other: Self) -> Self:
        merged = copy(self)
        merged._set_results(self.results | other.results)
        return merged

    def run(self, columns: Sequence[Column], rows: Array | None) -> Column:
        # The mask, if there is one, is the last of the shapes and has no column.
        return _run_on_columns(self, Batch(dict(zip(self.shapes, columns, strict=False))))

    def fixed_length(self, name: str) -> int | None:
        """The one length that the model takes for an input's lists, if it declares one."""
        declared = self.session.inputs[name].shape[1:2]
        return declared[0] if declared and isinstance(declared[0], int) else None

    def run_arrays(self, arrays: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
        inputs = broadcast_scalars(self.session.inputs, {**arrays, **self.constants})
        return dict(zip(names, self.session.run(inputs, names), strict=True))

    def _shape_of(self, name: str, kind: DataType) -> Sizes:
        port = self.session.inputs[name]
        item = kind.item if isinstance(kind, types.List) else kind
        element, cell = (
            (item.dtype, item.shape) if isinstance(item, types.TensorType) else (item, ())
        )
        are_numbers = isinstance(element, DType) and isinstance(port.dtype, DType)
        if not (are_numbers or element is port.dtype):
            raise SchemaError(f"input {name!r} is {port}, which a column of {kind} cannot give")
        shape: Sizes = (ROWS, *([Free(name)] if item is not kind else []), *cell)
        if shape == (ROWS,) and port.shape[1:] == (1,):
            shape = ROWS, 1
        self.session.check_shape(name, shape)
        return shape

    def _filler(self, name: str, item: DataType) -> Column:
        pad = self.options.pad
        pad = pad.get(name) if isinstance(pad, Mapping) else pad
        if pad is None and self.options.pad is not None:
            raise SchemaError(f"pad= has no value for input {name!r}")
        try:
            return make_pad_item(("" if item is types.string else 0) if pad is None else pad, item)
        except SchemaError as error:
            raise SchemaError(f"input {name!r}: {error}") from None

    def _result(self, name: str) -> OutputColumn:
        port = self.session.outputs[name]
        sizes = self._declared_sizes(name) or self._tried_sizes(name)
        is_listed = len(sizes) > 1 and isinstance(sizes[1], Free)
        pool = self.options.pool
        cell = [size for size in sizes[1 + (is_listed or bool(pool)) :] if isinstance(size, int)]
        if sizes[:1] != (ROWS,) or any(isinstance(size, Free) for size in sizes[2:]):
            raise self._unfit(name)
        if pool and not (is_listed or sizes[1:2] == (self.fixed_length(next(iter(self.fillers))),)):
            raise SchemaError(f"output {name!r} is {port}, not one item for each of the input's")
        if not isinstance(port.dtype, DType):
            if prod(cell) != 1 or pool:
                raise self._unfit(name)
            item: DataType = port.dtype
        else:
            dtype = dtypes.float64 if pool == "mean" and not port.dtype.is_float else port.dtype
            item = types.TensorType(dtype, cell) if cell else dtype
        return OutputColumn(types.List(item) if is_listed and not pool else item, sizes[1:])

    def _unfit(self, name: str) -> SchemaError:
        return SchemaError(
            f"output {name!r} is {self.session.outputs[name]}, which is not a cell or a list of "
            "cells for each row; choose another with output=, or call the model on tensors"
        )

    def _declared_sizes(self, name: str) -> Sizes | None:
        known = named_sizes(self.session.inputs, self.shapes)
        declared = self.session.outputs[name].shape
        sizes: list[Any] = [known.get(size) if isinstance(size, str) else size for size in declared]
        if self.fixed_rows and sizes[:1] == [self.fixed_rows]:
            sizes[0] = ROWS
        return None if None in sizes or ROWS in sizes[1:] else tuple(sizes)

    def _tried_sizes(self, name: str) -> Sizes:
        """An output's sizes where the model leaves them unsaid, from two runs on made-up rows."""
        self._tried = self._tried or [self._trial(*trial) for trial in _TRIALS]
        first, second = (shapes[name] for shapes in self._tried)
        rows, lengths = zip(*_TRIALS, strict=True)
        rows = (self.fixed_rows,) * 2 if self.fixed_rows else rows
        pairs = list(zip(first, second, strict=False))
        if len(first) != len(second) or pairs[:1] != [rows]:
            raise self._unfit(name)
        sizes: list[int | Free] = [ROWS]
        for pair in pairs[1:]:
            if pair[0] != pair[1] and (pair != lengths or not self.fillers):
                raise self._unfit(name)
            sizes.append(pair[0] if pair[0] == pair[1] else Free(next(iter(self.fillers))))
        return tuple(sizes)

    def _trial(self, rows: int, length: int) -> dict[str, tuple[int, ...]]:
        def size(of: int | Free) -> int:
            if isinstance(of, int):
                return of
            if of.of_input is None:
                return self.fixed_rows or rows
            return self.fixed_length(of.of_input) or length

        arrays = {}
        for name, shape in self.shapes.items():
            dtype = self.session.inputs[name].dtype
            is_mask = name == self.options.mask
            value = np.array(is_mask, dtype.numpy) if isinstance(dtype, DType) else ""
            arrays[name] = np.full(tuple(map(size, shape)), value)
        try:
            return {k: x.shape for k, x in self.run_arrays(arrays, self.options.outputs).items()}
        except ComputeError as error:
            raise SchemaError(
                f"the shapes of the outputs are not declared, and on rows of zeros {error}"
            ) from None


def _as_key(array: Array) -> Hashable:
    return repr(array.tolist()) if array.dtype == object else array.tobytes()


# Running the model, a batch at a time


def _run_on_columns(call: ModelCall, rows: Batch) -> Column:
    order = np.arange(len(rows))
    lengths = {name: _lengths(rows[name]) for name in call.fillers}
    _check_lengths(call, lengths)
    if lengths:  # lists of like lengths go together, and so need little padding
        order = np.lexsort(list(lengths.values()))
        lengths = {name: x[order] for name, x in lengths.items()}
    cuts = list(_cuts(call, len(order), lengths))

    def run_batches(first: int, last: int) -> Column:
        results = []
        for start, stop in cuts[first:last]:
            stop_if_interrupted()
            results.append(_run_batch(call, rows, order[start:stop]))
            progress.advance(stop - start)
        return concat(results)

    # The runtime has threads of its own, so only very many rows are worth ours too.
    with Progress(total=len(rows)) as progress:
        result = concat(parallel_ranges(run_batches, len(cuts), 2 * len(rows) // len(cuts)))
    return take(result, np.argsort(order)) if lengths else result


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
    for name, array in call.run_arrays(arrays, call.outputs).items():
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
