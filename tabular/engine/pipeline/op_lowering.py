"""Expression lowering: typed terms to an op graph, with validity as booleans beside the values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, TypeAlias

from tabular import dtypes
from tabular.column import Column, DictionaryColumn, FixedColumn, types
from tabular.dtypes import DataType, DType
from tabular.jit import Array, i128, language
from tabular.ops import comparison
from tabular.ops.casts import fits
from tabular.ops.catalog import OPS
from tabular.ops.graph import Input, Literal, Node, cast, integer_range
from tabular.ops.logic import where
from tabular.ops.rounding import round_to_places
from tabular.ops.writer import KernelWriter, kernel_dtype
from tabular.plan.calls import COMPARISONS, SPECIAL, is_scalar, rounds_beside, short_circuits
from tabular.plan.terms import Call, Const, Term

_DIVISIONS = ("floor_divide", "remainder", "truncated_divide", "truncated_remainder")

#: For each leaf, whether it comes with a validity.
Pattern: TypeAlias = tuple[bool, ...]


class Lowered(NamedTuple):
    """A term's value, and where it is not null; None if it never is."""

    value: Node
    valid: Node | None


def is_fused(term: Term) -> bool:
    """Whether the fused loop computes this term itself, rather than reading it from a column."""
    if isinstance(term, Call):
        has_code = term.function in SPECIAL or term.function in OPS
        return has_code and is_scalar(term.type) and not short_circuits(term)
    return isinstance(term, Const) and is_scalar(term.type)


def leaves_of(terms: Sequence[Term]) -> list[Term]:
    """The terms that one loop over `terms` needs as columns."""
    leaves: dict[Term, None] = {}
    seen: set[Term] = set()
    pending = list(reversed(terms))
    while pending:
        if (term := pending.pop()) in seen:
            continue
        seen.add(term)
        if not is_fused(term):
            leaves[term] = None
        elif term.is_large:
            leaves |= {x: None for x in term.children if not (isinstance(x, Const) and is_fused(x))}
        else:
            pending += reversed(term.children)
    return list(leaves)


def storage_dtype(kind: DataType) -> DType:
    """The dtype of a fixed type's values. Text is read as its dictionary codes."""
    layout = types.fixed_layout(kind)
    return layout[0] if layout else dtypes.int32


def kernel_inputs(columns: Sequence[Column]) -> tuple[tuple[Array | None, ...], Pattern]:
    """The leaves' values and validities, as the slots of a `Lowering` number them."""
    arrays: list[Array | None] = []
    for column in columns:
        if isinstance(column, FixedColumn):
            arrays.append(kernel_view(column.values.numpy(), column.values.dtype))
        else:
            arrays.append(column.codes.numpy() if isinstance(column, DictionaryColumn) else None)
        arrays.append(column.valid)
    return tuple(arrays), tuple([valid is not None for valid in arrays[1::2]])


def kernel_view(array: Array, dtype: DType) -> Array:
    return array.view(kernel_dtype(dtype)) if dtype.is_small_float or dtype.is_complex else array


def all_valid(*valids: Node | None) -> Node | None:
    present = list(dict.fromkeys(valid for valid in valids if valid is not None))
    return reduce(and_, present) if present else None


class Lowering:
    """The graph for terms over some leaves. Leaf `k` has input slots `2k` and `2k + 1`."""

    def __init__(self, leaves: Sequence[Term], pattern: Pattern) -> None:
        self._done: dict[Term, Lowered] = {}
        for k, (leaf, has_validity) in enumerate(zip(leaves, pattern, strict=True)):
            constant = not leaf.reads_columns
            valid = Input(dtypes.bool_, 2 * k + 1, constant) if has_validity else None
            self._done[leaf] = Lowered(Input(storage_dtype(leaf.type), 2 * k, constant), valid)

    def __call__(self, term: Term) -> Lowered:
        if term not in self._done:
            if isinstance(term, Call):
                self._done[term] = self._call(term, list(map(self, term.arguments)))
            else:
                self._done[term] = _constant(term)
        return self._done[term]

    def stored(self, term: Term) -> Lowered:
        """The term's value as a column would hold it: a small float is rounded."""
        value, valid = self(term)
        return Lowered(cast(value, value.dtype) if is_fused(term) else value, valid)

    def holds(self, condition: Term) -> Node:
        """Where a condition is true, and so not null."""
        return _is_true(self(condition))

    def _call(self, term: Call, operands: list[Lowered]) -> Lowered:
        first, name = operands[0], term.function
        values = [operand.value for operand in operands]
        valid = all_valid(*(operand.valid for operand in operands))
        if name in COMPARISONS:
            return Lowered(_compare(name, *values), valid)
        match name:
            case "and" | "or":
                return _connective(name == "or", *operands)
            case "is_true":
                return Lowered(_is_true(first), None)
            case "is_null":
                return Lowered(_flag(False) if valid is None else ~valid, None)
            case "only_if":
                return Lowered(first.value, all_valid(first.valid, _is_true(operands[1])))
            case "if":
                return _choice(term, *operands)
            case "round_to":
                return Lowered(round_to_places(**dict(term.options))(*values), valid)
            case "cast":
                dtype = storage_dtype(term.type)
                return Lowered(cast(first.value, dtype), all_valid(valid, fits(first.value, dtype)))
        result: Node = OPS[name](*values)
        if name in _DIVISIONS and result.dtype.is_integer:
            divisor = term.arguments[1]
            if not (isinstance(divisor, Const) and divisor.value):
                valid = all_valid(valid, comparison.not_equal(values[1], 0))
        return Lowered(result, valid)


def accumulator_value(writer: KernelWriter, lowering: Lowering, term: Term) -> str:
    """The text of a term's value, as an accumulator's `update` takes it."""
    node = lowering.stored(term).value
    if isinstance(term.type, types.Decimal):
        assert isinstance(node, Input)
        index = f"2 * {writer.input_index(node)}"
        return writer.call(language.load, f"inputs[{node.slot}]", index, writer.name(i128))
    return writer.value(node)


def _flag(value: bool) -> Node:
    return Literal(dtypes.bool_, value)


def _constant(term: Term) -> Lowered:
    assert isinstance(term, Const) and isinstance(term.column, FixedColumn)
    values = term.column.values
    value = Literal(values.dtype, values.numpy().item())
    return Lowered(value, _flag(False) if term.column.null_count else None)


def _is_true(condition: Lowered) -> Node:
    return condition.value if condition.valid is None else condition.value & condition.valid


def _connective(is_or: bool, left: Lowered, right: Lowered) -> Lowered:
    """Three-valued logic: one side that is true settles an OR, and one that is false an AND."""
    if left.valid is None and right.valid is None:
        return Lowered(left.value | right.value if is_or else left.value & right.value, None)
    a, b = (_is_true(x if is_or else Lowered(~x.value, x.valid)) for x in (left, right))
    settled, both_valid = a | b, all_valid(left.valid, right.valid)
    assert both_valid is not None
    return Lowered(settled if is_or else ~settled, settled | both_valid)


def _choice(term: Call, condition: Lowered, if_true: Lowered, otherwise: Lowered) -> Lowered:
    holds = _is_true(condition)
    value = where(holds, if_true.value, otherwise.value)
    is_null = Call(dtypes.bool_, "is_null", term.arguments[1:2])
    is_coalesce = term.arguments[0] == Call(dtypes.bool_, "logical_not", (is_null,))
    if otherwise.valid is None and (if_true.valid is None or is_coalesce):
        return Lowered(value, None)
    return Lowered(
        value, where(holds, *(side.valid or _flag(True) for side in (if_true, otherwise)))
    )


def _compare(test: str, left: Node, right: Node) -> Node:
    """By the rules of frames, in which NaN equals NaN and is above everything else."""
    if test in (">", ">="):
        return _compare(test.replace(">", "<"), right, left)
    if test == "!=":
        return ~_compare("==", left, right)
    by_ieee: Any = {"==": comparison.equal, "<": comparison.less, "<=": comparison.less_equal}[test]
    result: Node = by_ieee(left, right)
    if _may_round(left, right) or _may_round(right, left):
        # Rounding keeps the order, so it can only make a tie, which the integer then breaks.
        less, greater = _off_rounded(left) if left.dtype.is_integer else _off_rounded(right)[::-1]
        tie = comparison.equal(left, right)
        if test == "<":
            result = result | (tie & less)
        else:
            result = result & ~(tie & (greater if test == "<=" else less | greater))
    if not any(side.dtype.is_float or side.dtype.is_complex for side in (left, right)):
        return result
    left_nan: Node = comparison.isnan(left)
    right_nan: Node = comparison.isnan(right)
    return result | {"==": left_nan & right_nan, "<": ~left_nan & right_nan, "<=": right_nan}[test]


def _may_round(integer: Node, other: Node) -> bool:
    """Whether comparing these as float64 could find two different numbers equal."""
    is_small = any(isinstance(x, Literal) and abs(x.value) < 2**53 for x in (integer, other))
    return rounds_beside(integer.dtype, other.dtype) and not is_small


def _off_rounded(integer: Node) -> tuple[Node, Node]:
    """Where an integer is below the float64 nearest to it, and where it is above."""
    rounded = cast(integer, dtypes.float64)
    back = cast(rounded, integer.dtype)
    return (integer < back) | (rounded >= float(integer_range(integer.dtype)[1])), integer > back
