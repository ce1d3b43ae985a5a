"""How a group's state is laid out in words, and how states become columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.take import accumulate_offsets
from tabular.devices.cpu import empty
from tabular.dtypes import DataType, DType
from tabular.engine.operators.hash_aggregate import accumulators as acc
from tabular.engine.pipeline.op_lowering import kernel_view
from tabular.errors import ComputeError
from tabular.jit import Array, Const, Kernel, KernelFault, i64, kernel
from tabular.plan.calls import is_scalar
from tabular.plan.explain import show
from tabular.plan.terms import Reduce, Term

PICKS = ("first", "last", "item", "min_by", "max_by")
_BY_NAME = {
    "min": acc.MIN,
    "max": acc.MAX,
    "first": acc.FIRST,
    "first_position": acc.FIRST_POSITION,
    "item": acc.FIRST,
    "last": acc.LAST,
    "min_by": acc.MIN_BY,
    "max_by": acc.MAX_BY,
    "product": acc.PRODUCT,
    "var": acc.VARIANCE,
    "cov": acc.COVARIANCE,
    "corr": acc.CORRELATION,
}


def is_real(kind: DataType) -> bool:
    """Whether a value of this type has an ordinal."""
    return is_scalar(kind) and not (isinstance(kind, DType) and kind.is_complex)


def accumulator_for(reduce: Reduce) -> acc.Accumulator | None:
    """The accumulator of an aggregate, or None if it needs the group's rows at hand."""
    name, options = reduce.function, dict(reduce.options)
    if name in ("len", "count"):
        return acc.COUNT
    if name in ("sum", "mean"):
        match reduce.type:
            case types.TensorType():
                return None
            case types.Decimal():
                return acc.SUM_DECIMAL
            case DType(kind="float" | "complex" as kind):
                return acc.SUM_FLOAT if kind == "float" else acc.SUM_COMPLEX
        return acc.SUM_INTEGER if name == "sum" else acc.MEAN_TICKS
    if not all(is_real(argument.type) for argument in reduce.arguments):
        return None
    if name == "top_k" and 0 < options["k"] <= acc.MOST_KEPT:
        return acc.top_k(**options)
    return _BY_NAME.get(name)


class AggregateFilter(NamedTuple):
    """The rows that an aggregate takes: where `present` are not null and `where` is true."""

    present: tuple[Term, ...] = ()
    where: Term | None = None


class StateSlot(NamedTuple):
    """An accumulator's place in a state."""

    accumulator: acc.Accumulator
    arguments: tuple[Term, ...]
    condition: AggregateFilter
    offset: int
    picks: bool


class StateLayout:
    """A state is the group's number of rows, then a counter for each condition, then the slots.

    Aggregates that need the same sums, such as a sum and a mean, share a slot.
    """

    def __init__(self, reduces: Sequence[Reduce], can_be_null: Callable[[Term], bool]) -> None:
        self.counters = {AggregateFilter(): 0}
        self.words = 1
        self._reduces = reduces
        self._results: list[tuple[acc.Accumulator, int, int]] = []
        slots: dict[tuple[Any, ...], StateSlot] = {}
        for reduce in reduces:
            accumulator, picks = accumulator_for(reduce), reduce.function in PICKS
            assert accumulator is not None
            needed = reduce.arguments[1:] if picks else reduce.arguments
            condition = AggregateFilter(tuple(filter(can_be_null, needed)), reduce.where)
            if condition not in self.counters:
                self.counters[condition] = self._claim(1)
            same = accumulator.update, reduce.arguments, condition
            if same not in slots:
                slots[same] = StateSlot(
                    accumulator, reduce.arguments, condition, self._claim(accumulator.words), picks
                )
            self._results.append((accumulator, slots[same].offset, self.counters[condition]))
        self.slots = [slot for slot in slots.values() if slot.accumulator.update]
        #: Pairs of a merging kernel and the offset of what it merges.
        self.merges = (
            *((acc.merge_counter, offset) for offset in self.counters.values()),
            *((slot.accumulator.merge, slot.offset) for slot in self.slots),
        )

    def _claim(self, words: int) -> int:
        self.words += words
        return self.words - words

    def results(self, length: int) -> list[ResultColumn]:
        pairs = zip(self._reduces, self._results, strict=True)
        return [ResultColumn(reduce, *place, length) for reduce, place in pairs]


class ResultColumn:
    """One aggregate's column, while it is being filled from states."""

    def __init__(
        self, reduce: Reduce, accumulator: acc.Accumulator, offset: int, counter: int, length: int
    ) -> None:
        self._reduce, self._finish = reduce, accumulator.finish
        self._place = offset, counter
        options = dict(reduce.options)
        self._option = int(options.get("ddof", reduce.function in ("mean", "min", "item")))
        self._is_list = isinstance(reduce.type, types.List)
        layout = types.fixed_layout(reduce.arguments[0].type if self._is_list else reduce.type)
        assert layout is not None
        self._dtype, cell = layout
        held = dtypes.float32 if self._dtype.is_small_float else self._dtype
        self._values = empty(
            (length, options["k"]) if self._is_list else (length, *cell), held.numpy
        )
        self._out = kernel_view(self._values, held)
        self._valid = empty(length, np.bool_)
        self._counts = empty(length + 1, np.int64) if self._is_list else None
        self._has_nulls = False

    def fill(self, states: Array, stride: int, start: int) -> None:
        """Work out the rows from `start` on, one for each of these states."""
        counts = None if self._counts is None else self._counts[1:]
        try:
            if not _finish(
                states,
                stride,
                *self._place,
                self._finish,
                self._option,
                start,
                self._out,
                self._valid,
                counts,
            ):
                self._has_nulls = True
        except KernelFault as fault:
            raise ComputeError(f"in {show(self._reduce)}: {fault.reason}") from None

    def column(self) -> Column:
        values = self._values.astype(self._dtype.numpy, copy=False)
        if self._counts is None:
            return FixedColumn(self._reduce.type, values, self._valid if self._has_nulls else None)
        assert isinstance(self._reduce.type, types.List)
        offsets, most = self._counts, values.shape[1]
        np.minimum(offsets, most, out=offsets)
        kept = (
            values.reshape(-1)
            if offsets[1:].min(initial=most) == most
            else values[np.arange(most) < offsets[1:, None]]
        )
        accumulate_offsets(offsets)
        return ListColumn(self._reduce.type, offsets, FixedColumn(self._reduce.type.item, kept))


@kernel
def merge_states(rows: Array, at: int, other: Array, start: int, merges: Const[Any]) -> None:
    for merge, offset in merges:
        merge(rows, at + offset, other, start + offset)


@kernel
def _finish(
    states: Array,
    stride: int,
    offset: int,
    counter: int,
    finish: Kernel[..., Any],
    option: int,
    start: int,
    out: Array,
    valid: Array,
    counts: Array | None,
) -> bool:
    all_valid = True
    for k in range(len(states) // stride):
        count = i64(states[k * stride + counter])
        valid[start + k] = is_valid = finish(
            states, k * stride + offset, count, out, start + k, option
        )
        all_valid &= is_valid
        if counts is not None:
            counts[start + k] = count
    return all_valid
