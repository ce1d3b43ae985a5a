"""The vectorised expression executor: numbers in fused loops, and the rest by column functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, FixedColumn, types
from tabular.column.concat import concat
from tabular.column.dictionary import decode, encode
from tabular.column.layouts import valid_in_all
from tabular.column.take import repeat, take
from tabular.devices.cpu import CPU, empty
from tabular.devices.pool import parallel_map, parallel_ranges
from tabular.devices.stack import recursive
from tabular.engine.pipeline.like_terms import LEAST_PACKED, pack_like_terms
from tabular.engine.pipeline.op_lowering import (
    Lowered,
    Lowering,
    Pattern,
    explain_fault,
    is_fused,
    kernel_inputs,
    kernel_view,
    leaves_of,
)
from tabular.engine.pipeline.short_circuit import ShortCircuit
from tabular.errors import ComputeError
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.scalar.fused import allocate_output, as_stored
from tabular.jit import Array, KernelFault
from tabular.ops.graph import Input, Node
from tabular.ops.program import Program
from tabular.plan.calls import short_circuits
from tabular.plan.explain import locate_error
from tabular.plan.terms import Call, Const, Lambda, Ref, Term, walk
from tabular.thresholds import thresholds

Allocator: TypeAlias = Callable[[int, Any], Array]

# Compile time grows fast with a kernel's size, and groups of like terms share one kernel.
_TERMS_IN_A_LOOP = 8
# A function's rows are worth a thread sooner than the fused loop's are.
_FUNCTION_COST = 2
# Batches share a dictionary, so one several times larger than a batch still repays the work.
_LARGEST_DICTIONARY_SHARE = 8


class _FusedLoop:
    """One fused loop for some terms."""

    def __init__(self, terms: Sequence[Term], leaves: Sequence[Term]) -> None:
        self.terms, self.leaves = terms, leaves
        self._varies = any(leaf.reads_columns for leaf in leaves)
        self._programs: dict[Pattern, tuple[Program, list[Node], list[Lowered]]] = {}

    def run(self, leaves: Sequence[Column], length: int, allocate: Allocator) -> list[Column]:
        inputs, pattern = kernel_inputs(leaves)
        if pattern not in self._programs:
            self._programs[pattern] = self._compile(pattern)
        program, outputs, results = self._programs[pattern]
        size = length if self._varies else 1
        arrays = {node: allocate_output(node, size, allocate) for node in outputs}
        views = [kernel_view(array, node.dtype) for node, array in arrays.items()]
        try:
            CPU.run(program, size, inputs, views)  # type: ignore[arg-type]
        except KernelFault as fault:
            raise explain_fault(self.terms, fault) from None

        def validity(node: Node | None) -> Array | None:
            if isinstance(node, Input) and node not in arrays:
                return inputs[node.slot]
            return None if node is None else arrays[node]

        pairs = zip(self.terms, results, strict=True)
        return [FixedColumn(term.type, arrays[x.value], validity(x.valid)) for term, x in pairs]

    def _compile(self, pattern: Pattern) -> tuple[Program, list[Node], list[Lowered]]:
        lowered = zip(self.terms, map(Lowering(self.leaves, pattern), self.terms), strict=True)
        results = [Lowered(as_stored(x.value, term.type), x.valid) for term, x in lowered]
        # A validity that is an input's own is passed on, not copied.
        valids = [v for _, v in results if v and not (isinstance(v, Input) and not v.constant)]
        outputs = list(dict.fromkeys([*(value for value, _ in results), *valids]))
        return Program(outputs), outputs, results


class Evaluator:
    """Computes some terms for batch after batch, on any thread."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._terms = terms
        self._per_entry: dict[Term, tuple[BytesColumn, Column | None]] = {}
        self._operands: dict[Term, Evaluator] = {}
        # Decoded images that are only a step on the way are never all held at once.
        self._chunk_rows = fitting_rows(x for term in terms if term.can_fail for x in term.children)

    @cached_property
    def _loops(self) -> dict[Term, _FusedLoop]:
        # A term that reads a function's result loops alone: the function may need another term.
        leaves = {
            term: leaves_of([term]) for term in self._terms if type(term) is Call and is_fused(term)
        }
        fused = [term for term, own in leaves.items() if set(map(type, own)) == {Ref}]
        loops: dict[Term, _FusedLoop] = {}
        for start in range(0, len(fused), _TERMS_IN_A_LOOP):
            group = fused[start : start + _TERMS_IN_A_LOOP]
            needed = {leaf: None for term in group for leaf in leaves[term]}
            loops |= dict.fromkeys(group, _FusedLoop(group, list(needed)))
        return loops

    def columns(self, batch: Batch, allocate: Allocator = empty) -> list[Column]:
        """A column of the batch's length for each term."""
        if (step := self._chunk_rows) and batch.length > step:
            starts = range(0, batch.length, step)
            parts = parallel_map(
                lambda start: self.columns(batch.slice(start, start + step)), starts
            )
            return [
                batch[term.name] if type(term) is Ref else concat(own)
                for term, *own in zip(self._terms, *parts, strict=True)
            ]
        length, columns = batch.length, self.compact(batch, allocate)
        return [x if x.length == length else repeat(x, length) for x in columns]

    def compact(self, batch: Batch, allocate: Allocator = empty) -> list[Column]:
        """As `columns`, but a term that reads no column gives a single row."""
        known: dict[Term, Column] = {}
        if batch.length == 1 and len(self._terms) >= LEAST_PACKED:
            for pack in pack_like_terms(self._terms, batch):
                (values,) = evaluate([pack.template], pack.rows)
                known |= {term: values.slice(k, k + 1) for k, term in enumerate(pack.terms)}
        return [
            batch.columns[x.name] if type(x) is Ref else self._column(x, batch, known, allocate)
            for x in self._terms
        ]

    @recursive
    def _column(
        self, term: Term, batch: Batch, known: dict[Term, Column], allocate: Allocator
    ) -> Column:
        if isinstance(term, Ref):
            return batch[term.name]
        if isinstance(term, Const):
            return term.column
        if term in known:
            return known[term]
        assert isinstance(term, Call)
        compute = partial(self._column, batch=batch, known=known, allocate=allocate)
        if is_fused(term):
            if (loop := self._loops.get(term)) is None:
                loop = self._loops[term] = _FusedLoop([term], leaves_of([term]))
            columns = loop.run(list(map(compute, loop.leaves)), len(batch), allocate)
            known.update(zip(loop.terms, columns, strict=True))
        elif short_circuits(term):
            known[term] = self._short_circuit(term, batch, compute)
        else:
            known[term] = self._call(term, list(map(compute, term.arguments)))
        return known[term]

    def _short_circuit(self, term: Term, batch: Batch, compute: Callable[[Term], Column]) -> Column:
        def operand(part: Term, rows: Array | None) -> tuple[Array, Array | None]:
            if rows is None:
                column, length = compute(part), len(batch) if term.reads_columns else 1
                column = column if len(column) == length else repeat(column, length)
            else:
                if part not in self._operands:
                    self._operands[part] = Evaluator([part])
                (column,) = self._operands[part].columns(batch.select(part.columns).take(rows))
            assert isinstance(column, FixedColumn)
            return column.values.numpy(), column.valid

        return FixedColumn(term.type, *ShortCircuit(np, operand).run(term))

    def _call(self, term: Call, arguments: list[Column]) -> Column:
        if term.function == "only_if":
            return _only_if(*arguments)
        if term.function == "user.call":  # its errors name it, and may be the user's own
            return _by_row(term, arguments)
        try:
            column = self._by_entry(term, arguments)
            return _by_row(term, arguments) if column is None else column
        except ComputeError as error:
            raise locate_error(term, error) from None

    def _by_entry(self, term: Call, arguments: list[Column]) -> Column | None:
        """The function of an encoded column, from its value for each entry of the dictionary."""
        first, *others = arguments
        if not isinstance(first, DictionaryColumn) or not FUNCTIONS[term.function].keeps_nulls:
            return None
        if any(argument.reads_columns for argument in term.arguments[1:]):
            return None
        dictionary, entries = self._per_entry.get(term, (None, None))
        if dictionary is not first.dictionary:
            if len(first.dictionary) > _LARGEST_DICTIONARY_SHARE * len(first):
                return None
            try:
                entries = _by_row(term, [first.dictionary, *others])
            except ComputeError:  # perhaps over an entry that no row uses
                entries = None
            if isinstance(entries, BytesColumn):
                entries = encode(entries)
            self._per_entry[term] = first.dictionary, entries
        if entries is None:
            return _by_row(term, [decode(first), *others])
        rows = take(entries, first.codes.numpy())
        return rows.with_validity(valid_in_all(rows.valid, first.valid))


def fitting_rows(terms: Iterable[Term]) -> int | None:
    """How many rows to take at a time, if some function in these terms `inflates` them."""
    nbytes, fallible = 0, [term for term in terms if term.can_fail]
    for term in walk(*fallible) if fallible else ():
        is_inflated = isinstance(term, Call) and term.declaration and term.declaration.inflates
        if is_inflated and isinstance(term.type, types.TensorType):
            nbytes += prod(term.type.shape) * term.type.dtype.itemsize
    return max(thresholds.python_block_bytes // nbytes, 1) if nbytes else None


def evaluate(terms: Sequence[Term], batch: Batch) -> list[Column]:
    if set(map(type, terms)) == {Ref}:
        return [batch.columns[term.name] for term in terms]  # type: ignore[attr-defined]
    return Evaluator(terms).columns(batch)


def true_flags(condition: Column) -> Array:
    """Where a boolean column is true, and so not null."""
    assert isinstance(condition, FixedColumn)
    flags = condition.values.numpy()
    return flags if condition.valid is None else flags & condition.valid


def _by_row(term: Call, arguments: list[Column]) -> Column:
    options = dict(term.options)
    if isinstance(body := options.get("body"), Lambda):
        from tabular.engine.operators.list_lambdas import LambdaEvaluator

        options["body"] = LambdaEvaluator(body)
    apply = partial(FUNCTIONS[term.function].apply, **options)
    if FUNCTIONS[term.function].is_parallel:
        return apply(*arguments)
    lengths = {len(argument) for argument in arguments} - {1}

    def share(start: int, stop: int) -> Column:
        return apply(*(x if len(x) == 1 else x.slice(start, stop) for x in arguments))

    return concat(parallel_ranges(share, max(lengths, default=1), _FUNCTION_COST))


def _only_if(column: Column, condition: Column) -> Column:
    if len(column) != len(condition):
        length = len(condition) if len(column) == 1 else len(column)
        column, condition = (
            x if len(x) == length else repeat(x, length) for x in (column, condition)
        )
    return column.with_validity(valid_in_all(column.valid, true_flags(condition)))
