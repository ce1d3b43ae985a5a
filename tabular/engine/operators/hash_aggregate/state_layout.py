"""The row layout of aggregate states, and how states are merged and finalised into columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.take import accumulate_offsets
from tabular.devices.cpu import empty
from tabular.engine.pipeline.op_lowering import kernel_view
from tabular.errors import ComputeError
from tabular.functions.aggregate.definition import Accumulator
from tabular.functions.aggregate.held_text import held_column
from tabular.jit import Array, Const, Kernel, KernelFault, i64, kernel
from tabular.plan.explain import show
from tabular.plan.terms import Reduce, Term


class AggregateFilter(NamedTuple):
    """The rows that an aggregate takes: where `present` are not null and `where` is true."""

    present: tuple[Term, ...] = ()
    where: Term | None = None


class StateSlot(NamedTuple):
    """An accumulator's place in a state."""

    accumulator: Accumulator
    arguments: tuple[Term, ...]
    condition: AggregateFilter
    offset: int
    takes_nulls: bool


class StateLayout:
    """A state is the group's number of rows, then a counter for each condition, then the slots.

    Aggregates that need the same sums, such as a sum and a mean, share a slot.
    """

    def __init__(self, reduces: Sequence[Reduce], can_be_null: Callable[[Term], bool]) -> None:
        self.counters = {AggregateFilter(): 0}
        self.words = 1
        self._reduces = reduces
        self._results: list[tuple[Accumulator, int, int]] = []
        slots: dict[tuple[Any, ...], StateSlot] = {}
        for reduce in reduces:
            accumulator, takes_nulls = reduce.streaming_accumulator, reduce.declaration.takes_nulls
            assert accumulator is not None
            needed = reduce.arguments[takes_nulls:]
            condition = AggregateFilter(tuple(filter(can_be_null, needed)), reduce.where)
            if condition not in self.counters:
                self.counters[condition] = self._claim(1)
            same = accumulator.update, reduce.arguments, condition
            if same not in slots:
                offset = self._claim(accumulator.words)
                slots[same] = StateSlot(
                    accumulator, reduce.arguments, condition, offset, takes_nulls
                )
            self._results.append((accumulator, slots[same].offset, self.counters[condition]))
        self.slots = [slot for slot in slots.values() if slot.accumulator.update]
        #: The words at which text is held, and the term that each is a value of.
        self.texts = {
            slot.offset + slot.accumulator.text: slot.arguments[0]
            for slot in self.slots
            if slot.accumulator.text is not None
        }
        #: Pairs of a merging kernel and the offset of what it merges.
        self.merges = (
            *((_merge_counter, offset) for offset in self.counters.values()),
            *((slot.accumulator.merge, slot.offset) for slot in self.slots),
        )

    @classmethod
    def portable(cls, reduces: Sequence[Reduce]) -> StateLayout:
        """The layout that is the same whatever is known of the input, for states that travel."""
        return cls(reduces, lambda _: True)

    def portable_words(self) -> list[int]:
        """For each word of the portable layout, the word of this one that it is."""
        portable = StateLayout.portable(self._reduces)
        words = [0] * portable.words
        for (accumulator, offset, counter), own in zip(
            portable._results, self._results, strict=True
        ):
            words[offset : offset + accumulator.words] = range(own[1], own[1] + accumulator.words)
            words[counter] = own[2]
        return words

    def _claim(self, words: int) -> int:
        self.words += words
        return self.words - words

    def results(self, length: int) -> list[ResultColumn]:
        pairs = zip(self._reduces, self._results, strict=True)
        return [ResultColumn(reduce, *place, length) for reduce, place in pairs]


def portable_columns(layout: StateLayout, states: Array) -> list[Column]:
    """States that can leave the process: a column for each text that they hold, then themselves."""
    texts = (held_column(term.type, states[:, at : at + 2]) for at, term in layout.texts.items())
    return [*texts, FixedColumn(types.TensorType(dtypes.uint64, layout.words), states)]


class ResultColumn:
    """One aggregate's column, while it is being filled from states."""

    def __init__(
        self, reduce: Reduce, accumulator: Accumulator, offset: int, counter: int, length: int
    ) -> None:
        self._reduce, self._finish = reduce, accumulator.finish
        self._place = offset, counter
        self._option, items = int(accumulator.option), accumulator.items
        kind = reduce.type.item if isinstance(reduce.type, types.List) else reduce.type
        layout = types.fixed_layout(kind) if accumulator.text is None else (dtypes.uint64, (2,))
        assert layout is not None
        self._dtype, cell = layout
        held = dtypes.float32 if self._dtype.is_small_float else self._dtype
        self._values = empty((length, items) if items else (length, *cell), held.numpy)
        self._out = kernel_view(self._values, held)
        self._valid = empty(length, np.bool_)
        self._counts = empty(length + 1, np.int64) if items else None
        self._has_nulls = False

    @property
    def finisher(self) -> tuple[Kernel[..., Any], int, int]:
        """For a loop that fills the column itself: `finish`, and its state's and count's words."""
        return self._finish, *self._place

    @property
    def outputs(self) -> tuple[int, Array, Array, Array | None]:
        """For such a loop: the option, the values, their validity, and the sizes of lists."""
        counts = None if self._counts is None else self._counts[1:]
        return self._option, self._out, self._valid, counts

    def look_for_nulls(self) -> None:
        """Call this after such a loop."""
        self._has_nulls = not self._valid.all()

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
            make = held_column if types.is_text(self._reduce.type) else FixedColumn
            return make(self._reduce.type, values, self._valid if self._has_nulls else None)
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
def _merge_counter(rows: Array, at: int, other: Array, start: int) -> None:
    rows[at] += other[start]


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
