"""Expression evaluation on a device: numbers by the CPU's op graphs, text by dictionary entry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, DictionaryColumn, FixedColumn, types
from tabular.devices import CPU
from tabular.dtypes import DType
from tabular.engine.device.device_arrays import Arrays, both, values_of
from tabular.engine.device.residency import is_transferable, transfer_column
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.op_lowering import Lowering, is_fused_on_devices, leaves_of
from tabular.engine.pipeline.selection import split_conjuncts
from tabular.engine.pipeline.short_circuit import ShortCircuit
from tabular.errors import ComputeError
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.ops.graph import Input
from tabular.ops.program import Program
from tabular.plan import calls
from tabular.plan.explain import show
from tabular.plan.terms import Call, Ref, Term, columns_of, walk


def can_evaluate(term: Term) -> bool:
    """Whether a device can compute this term."""
    return all(is_transferable(part.type) and _has_form(part) for part in walk(term))


def _has_form(term: Term) -> bool:
    if not isinstance(term, Call) or not term.reads_columns or is_fused_on_devices(term):
        return True
    if calls.short_circuits(term):
        return True
    if term.declaration and term.declaration.runs_on_device:
        return True
    return term.function == "only_if" or _is_by_entry(term) or _is_checked_cast(term)


def _is_by_entry(term: Call) -> bool:
    """Whether this is a function of one text column, and so of its dictionary."""
    return (
        term.function not in calls.SPECIAL
        and types.is_text(term.arguments[0].type)
        and FUNCTIONS[term.function].keeps_nulls
        and not any(other.reads_columns for other in term.arguments[1:])
    )


def _is_checked_cast(term: Call) -> bool:
    source, target, options = term.arguments[0].type, term.type, dict(term.options)
    if term.function != "any.cast" or not (isinstance(source, DType) and isinstance(target, DType)):
        return False
    rounds = options.get("rounding") and source.is_float and target.is_integer
    return bool(options.get("strict")) and not rounds


def passing_rows(arrays: Arrays, batch: Batch, condition: Term) -> Any:
    """The rows for which a condition is true. As on the CPU, a costly part sees only those left."""
    rows, (cheap, others) = None, split_conjuncts(condition)
    for stage in [calls.all_of(cheap), *others] if cheap else others:
        left = batch.select(columns_of([stage]))
        left = left if rows is None else arrays.take_rows(left, rows)
        passing = arrays.xp.flatnonzero(
            arrays.true_flags(DeviceEvaluator(arrays, left).column(stage))
        )
        rows = passing if rows is None else rows[passing]
        if not rows.size:
            break
    return rows


class DeviceEvaluator:
    """The columns of terms over one batch, each computed once."""

    def __init__(self, arrays: Arrays, batch: Batch) -> None:
        self._arrays, self._batch = arrays, batch
        self._known: dict[Term, Column] = {}

    def column(self, term: Term) -> Column:
        return self._arrays.broadcast(self._compact(term), len(self._batch))

    def _compact(self, term: Term) -> Column:
        """A term that reads no column gives a single row."""
        if isinstance(term, Ref):
            return self._batch[term.name]
        if term not in self._known:
            self._known[term] = self._compute(term)
        return self._known[term]

    def _compute(self, term: Term) -> Column:
        if not term.reads_columns:
            return transfer_column(evaluate([term], Batch({}, 1))[0], self._arrays.device)
        assert isinstance(term, Call)
        if is_fused_on_devices(term):
            leaves = leaves_of([term], is_fused_on_devices)
            return self._run_fused(term, leaves, list(map(self._compact, leaves)))
        if calls.short_circuits(term):
            values, valid = ShortCircuit(self._arrays.xp, self._operand).run(term)
            column = FixedColumn(term.type, self._arrays.adopt_array(values, dtypes.bool_))
            return self._arrays.with_valid(column, valid)
        if term.function == "only_if":
            value, condition = map(self.column, term.arguments)
            valid = both(self._arrays.valid(value), self._arrays.true_flags(condition))
            return self._arrays.with_valid(value, valid)
        for argument in term.arguments:  # first, so that an error names only the term that failed
            if argument.reads_columns:
                self._compact(argument)
        try:
            if _is_by_entry(term):
                return self._by_entry(term)
            return self._checked_cast(term) if _is_checked_cast(term) else self._of_cells(term)
        except ComputeError as error:
            raise ComputeError(f"in {show(term)}: {error}") from None

    def _operand(self, term: Term, rows: Any) -> tuple[Any, Any]:
        arrays, terms = self._arrays, self
        if rows is not None:
            terms = DeviceEvaluator(
                arrays, arrays.take_rows(self._batch.select(term.columns), rows)
            )
        column = terms.column(term)
        return arrays.elements(values_of(column)), arrays.valid(column)

    def _run_fused(self, term: Term, leaves: Sequence[Term], columns: Sequence[Column]) -> Column:
        arrays, length = self._arrays, len(self._batch)
        slots = [tensor for x in columns for tensor in (values_of(x), x.validity)]
        value, valid = Lowering(leaves, tuple([x.validity is not None for x in columns]))(term)
        passes_on = isinstance(valid, Input) and not valid.constant
        outputs = [value] if valid is None or passes_on else [value, valid]
        results = [arrays.new(node.dtype, (length,)) for node in outputs]
        inputs = [None if tensor is None else arrays.elements(tensor) for tensor in slots]
        arrays.device.run(Program(outputs), length, inputs, list(map(arrays.elements, results)))
        if isinstance(valid, Input) and passes_on:
            return FixedColumn(term.type, results[0], slots[valid.slot])
        return FixedColumn(term.type, *results)

    def _by_entry(self, term: Call) -> Column:
        arrays, text = self._arrays, self._compact(term.arguments[0])
        assert isinstance(text, DictionaryColumn)
        codes, valid = arrays.elements(text.codes).astype(np.int64), arrays.valid(text)
        others = evaluate(term.arguments[1:], Batch({}, 1))
        apply, options = FUNCTIONS[term.function].apply, dict(term.options)
        try:
            entries = apply(text.dictionary, *others, **options)
        except ComputeError:  # perhaps over an entry that no row uses
            used = arrays.xp.zeros(len(text.dictionary), np.bool_)
            used[codes if valid is None else codes[valid]] = True
            entries = apply(arrays.with_valid(text.dictionary, used), *others, **options)
        rows = arrays.take(transfer_column(entries, arrays.device), codes)
        return arrays.with_valid(rows, both(arrays.valid(rows), valid))

    def _checked_cast(self, term: Call) -> Column:
        arrays, source = self._arrays, self._compact(term.arguments[0])
        leaf = Ref(source.type, "source")
        result = self._run_fused(Call(term.type, "cast", (leaf,)), [leaf], [source])
        if (valid := arrays.valid(result)) is not None and both(~valid, arrays.valid(source)).any():
            # The CPU's cast finds the value, and words the error.
            FUNCTIONS["any.cast"].apply(transfer_column(source, CPU), **dict(term.options))
        return result.with_validity(source.validity)

    def _of_cells(self, term: Call) -> Column:
        """Nulls are dealt with here, since the function would look at them on the host."""
        if not (function := FUNCTIONS[term.function]).keeps_nulls:
            return function.apply(*map(self._compact, term.arguments), **dict(term.options))
        arrays, valid = self._arrays, None
        operands = []
        for argument in term.arguments:
            column = self._compact(argument)
            if column.validity is not None:
                column = self.column(argument)
                mask = arrays.valid(column)
                valid = both(valid, mask)
                if values_of(column).dtype.is_integer:  # what lies under a null must fail no check
                    column = arrays.take(
                        column, arrays.xp.where(mask, arrays.rows(len(column)), -1)
                    )
            operands.append(column.with_validity(None))
        result = function.apply(*operands, **dict(term.options))
        return arrays.with_valid(result, valid)
