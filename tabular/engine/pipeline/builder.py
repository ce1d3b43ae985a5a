"""The pipeline compiler: turns terms over a source's columns into the steps of a program.

Fused terms become generated loops, and functions add steps of their own. Any other term is
evaluated in Python, block by block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tabular import dtypes
from tabular.column import Batch
from tabular.column.vector_columns import filled, row_numbers
from tabular.column.vectors import FixedVector, Vector, add_both, vector_layout
from tabular.devices.stack import recursive
from tabular.devices.steps import MOST_ENLARGED, Flow, StepProgram, ThreadState, over_block
from tabular.engine.pipeline.blocks import Selections
from tabular.engine.pipeline.expression_executor import Evaluator, fitting_rows
from tabular.engine.pipeline.op_lowering import Lowering, explain_fault, is_fused, leaves_of
from tabular.engine.pipeline.values import (
    Reader,
    ScannedValue,
    StoredTable,
    StoredValue,
    Value,
    has_vector,
    width_of,
)
from tabular.formats.scan.block_source import BlockRows
from tabular.jit import Register
from tabular.ops.graph import Input, Node
from tabular.ops.program import Program
from tabular.plan.terms import Call, Const, Ref, Term
from tabular.thresholds import thresholds

#: The columns at one point of a pipeline.
Scope: TypeAlias = Mapping[str, Value]


class PipelineBuilder:
    """A program that starts with the blocks in `rows`. Operators add their steps to it in turn."""

    def __init__(self, program: StepProgram, rows: BlockRows) -> None:
        self.program, self.position = program, rows.position
        self.levels = Selections(program, rows.count)
        self.source_node = program.owner
        #: The columns that the last operator gives.
        self.scope: Scope = {}
        #: For runtime filters, the values that each has been applied to.
        self.filtered: set[tuple[Any, Value]] = set()
        self._computed: dict[tuple[Term, tuple[Value, ...]], Value] = {}

    @property
    def count(self) -> Register:
        return self.levels.current.count

    def value(self, term: Term, scope: Scope | None = None) -> Value:
        """A term as a column, for which no step is added yet."""
        scope = self.scope if scope is None else scope
        if isinstance(term, Ref):
            return scope[term.name]
        inputs = {name: scope[name] for name in sorted(term.columns)}
        key = term, tuple(inputs.values())
        if key not in self._computed:
            if isinstance(term, Const) and not is_fused(term):
                table = StoredTable(Batch({"": term.column}), self.constant(0, dtypes.int32))
                self._computed[key] = StoredValue(term.type, table, "")
            else:
                self._computed[key] = ComputedValue(term, inputs)
        return self._computed[key]

    def vector(self, value: Value) -> Vector:
        """A value's vector for the current rows."""
        if (latest := value.latest()) and latest[0] is self.levels.current:
            return latest[1]
        if latest:
            vector = self.levels.gather(latest[1], latest[0], width_of(value.type))
        else:
            vector = value.produce(self)
        value.vectors.append((self.levels.current, vector))
        return vector

    def fixed(self, value: Value) -> FixedVector:
        vector = self.vector(value)
        assert isinstance(vector, FixedVector)
        return vector

    def given(self, kind: dtypes.DType, values: Register, valid: Register | None = None) -> Value:
        """A value that a step has just made."""
        return Value(kind, self.levels.current, FixedVector(values, valid))

    def constant(self, number: int, dtype: dtypes.DType) -> Value:
        return _Repeated(dtype, self.program.shared(filled(self.most_rows, number, dtype.numpy)))

    @property
    def most_rows(self) -> int:
        return max(MOST_ENLARGED * thresholds.block_rows, thresholds.python_block_rows)

    def both(self, left: Register, right: Register | None) -> Register:
        """Where two flags are both true. None is true everywhere."""
        return left if right is None else add_both(self.program, self.count, left, right)

    def true_flags(self, value: Value) -> Register:
        """Where a boolean is true, and so not null."""
        return self.both(*self.fixed(value))

    def decode_now(self, values: Iterable[Value]) -> None:
        """Load what these need of a file, before a step that repeats rows."""
        pending, seen = list(values), set()
        while pending:
            if (value := pending.pop()) not in seen and not value.latest():
                seen.add(value)
                pending += value.inputs()
                if isinstance(value, ScannedValue):
                    self.vector(value)

    def lower(
        self, terms: Sequence[Term], scope: Scope, given: Mapping[Term, Vector] | None = None
    ) -> tuple[Lowering, tuple[Register | None, ...]]:
        """The lowering for one loop over some terms, and the `inputs` of that loop."""
        leaves = leaves_of(terms)
        inputs: list[Register | None] = []
        in_place = set()
        for leaf in leaves:
            value = self.value(leaf, scope)
            if isinstance(value, StoredValue) and (window := value.wide_window(self)):
                in_place.add(leaf)
                inputs += window
            else:
                inputs += ((given or {}).get(leaf) or self.vector(value))[:2]
        pattern = tuple([valid is not None for valid in inputs[1::2]])
        return Lowering(leaves, pattern, True, in_place), tuple(inputs)

    def holds(self, condition: Term) -> Register:
        """Where a condition is true, and so not null."""
        if not is_fused(condition):
            return self.true_flags(self.value(condition))
        lowering, inputs = self.lower([condition], self.scope)
        out = self.program.vector(np.bool_)
        self.add_loop(condition, inputs, {lowering.holds(condition): out})
        return out

    def add_loop(
        self, term: Term, inputs: tuple[Register | None, ...], outputs: Mapping[Node, Register]
    ) -> None:
        loop = Program(list(outputs))
        arguments = inputs, tuple(outputs.values()), loop.literals
        explain = partial(explain_fault, [term])
        self.program.add(over_block, self.count, loop.kernel, arguments, explain_fault=explain)

    def batch_reader(self, scope: Scope) -> Callable[[ThreadState], Batch]:
        """Add the steps for Python to read some columns, and give the function that does."""
        readers, count = {name: value.reader(self) for name, value in scope.items()}, self.count

        def read(state: ThreadState) -> Batch:
            return Batch({name: x(state) for name, x in readers.items()}, int(state[count][0]))

        return read


class _Repeated(Value):
    """The same in every row of every level."""

    def __init__(self, kind: dtypes.DType, values: Register) -> None:
        super().__init__(kind)
        self._vector = FixedVector(values, None)

    def latest(self) -> None:
        return None

    def produce(self, builder: PipelineBuilder) -> Vector:
        return self._vector


class ComputedValue(Value):
    def __init__(self, term: Term, scope: Scope) -> None:
        super().__init__(term.type)
        self.term, self.scope = term, scope
        self._result: StoredValue | None = None

    def inputs(self) -> list[Value]:
        return list(self.scope.values())

    @recursive
    def produce(self, builder: PipelineBuilder) -> Vector:
        if is_fused(self.term):
            return self._fuse(builder)
        return self._call(builder) or builder.vector(self._evaluate_in_python(builder))

    @recursive
    def reader(self, builder: PipelineBuilder) -> Reader:
        builder.vector(self)
        if self._result and self._result.table.home and self._result.table.home.is_open:
            return self._result.reader(builder)
        return super().reader(builder)

    def _fuse(self, builder: PipelineBuilder) -> Vector:
        lowering, inputs = builder.lower([self.term], self.scope)
        value, valid = lowering.stored(self.term)
        layout = vector_layout(self.type)
        assert layout is not None
        outputs, validity = {value: builder.program.vector(*layout)}, None
        if isinstance(valid, Input) and not valid.constant:
            validity = inputs[valid.slot]
        elif valid is not None:
            validity = outputs.get(valid) or outputs.setdefault(valid, builder.program.vector(bool))
        builder.add_loop(self.term, inputs, outputs)
        return FixedVector(outputs[value], validity)

    def _call(self, builder: PipelineBuilder) -> Vector | None:
        term = self.term
        assert isinstance(term, Call)
        if not all(isinstance(x, Const) or has_vector(x.type) for x in term.arguments):
            return None
        if term.function == "only_if" and has_vector(term.type):
            vector = builder.vector(builder.value(term.arguments[0], self.scope))
            wanted = builder.true_flags(builder.value(term.arguments[1], self.scope))
            return vector._replace(valid=builder.both(wanted, vector.valid))
        if not (term.declaration and term.declaration.add_steps and term.reads_columns):
            return None
        arguments = [
            x.column if isinstance(x, Const) else builder.vector(builder.value(x, self.scope))
            for x in term.arguments
        ]
        options = dict(term.options)
        return term.declaration.add_steps(builder.program, builder.count, *arguments, **options)

    def _evaluate_in_python(self, builder: PipelineBuilder) -> Value:
        program, term, count = builder.program, self.term, builder.count
        read = builder.batch_reader(self.scope)
        rows = builder.given(dtypes.int32, program.shared(row_numbers(builder.most_rows)))
        table = StoredTable(None, rows, builder.levels.current)
        kinds = term.type, *(value.type for value in self.scope.values())
        varies_in_size = not all(map(vector_layout, kinds))
        program.starts_small |= varies_in_size
        program.first_rows = min(program.first_rows, fitting_rows([term]) or program.first_rows)

        def evaluate(state: ThreadState) -> Flow:
            if state[count][0]:
                if term not in state.local:  # it remembers the dictionary of this thread's morsel
                    state.local[term] = Evaluator([term])
                batch = read(state)
                (column,) = state.local[term].columns(batch)
                table.hold(state, Batch({"": column}))
                columns = column, *batch.columns.values()
                state.grow_blocks(_row_bytes(*columns) if varies_in_size else 0)
            return Flow.NEXT

        program.add_python(evaluate)
        self._result = StoredValue(term.type, table, "")
        return self._result


def _row_bytes(*columns: Any) -> float:
    texts = (getattr(column, "dictionary", column) for column in columns)
    return sum(column.nbytes / max(len(column), 1) for column in texts)
