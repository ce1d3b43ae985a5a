"""Expression lowering: typed terms to an op graph, with validity as booleans beside the values."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tabular import dtypes
from tabular.column import Column, DictionaryColumn, FixedColumn, types
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.scalar import bounded
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.scalar.fused import (
    Operand,
    all_hold as all_valid,
    as_stored,
    can_carry,
    kernel_view,
    read_input,
    storage_dtype,
)
from tabular.jit import Array, KernelFault, Scalar, f64, i64, i128, kernel
from tabular.jit.language import bitcast, type_of
from tabular.ops import comparison
from tabular.ops.casts import fits
from tabular.ops.catalog import OPS
from tabular.ops.graph import INT128, Input, Literal, Node, cast, integer_range, invoke
from tabular.ops.logic import where
from tabular.ops.rounding import round_to_places
from tabular.ops.writer import KernelWriter
from tabular.plan.calls import COMPARISONS, SPECIAL, is_scalar, rounds_beside, short_circuits
from tabular.plan.explain import show
from tabular.plan.terms import Call, Const, Term, walk

__all__ = [
    "Lowered",
    "Lowering",
    "Pattern",
    "accumulator_value",
    "all_valid",
    "explain_fault",
    "is_fused",
    "is_fused_on_devices",
    "kernel_inputs",
    "kernel_view",
    "leaves_of",
    "storage_dtype",
]

_FAILED = "a function fails for some row"
_DIVISIONS = ("floor_divide", "remainder", "truncated_divide", "truncated_remainder")

#: For each leaf, whether it comes with a validity.
Pattern: TypeAlias = tuple[bool, ...]


class Lowered(NamedTuple):
    """A term's value, and where it is not null; None if it never is."""

    value: Node
    valid: Node | None


def is_fused(term: Term) -> bool:
    """Whether the fused loop computes this term itself, rather than reading it from a column."""
    if not isinstance(term, Call):
        return isinstance(term, Const) and can_carry(term.type)
    if term.function in SPECIAL or term.function in OPS:
        return can_carry(term.type) and not short_circuits(term)
    return term.fused_form is not None


def is_fused_on_devices(term: Term) -> bool:
    """A device's loops have neither decimals nor checks."""
    is_declared = isinstance(term, Call) and term.declaration is not None
    return is_scalar(term.type) and not is_declared and is_fused(term)


def leaves_of(terms: Sequence[Term], is_fused: Callable[[Term], bool] = is_fused) -> list[Term]:
    """The terms that one loop over `terms` needs as columns."""
    leaves: dict[Term, None] = {}
    seen: set[Term] = set()
    pending = list(reversed(terms))
    while pending:
        count = len(seen)  # a term is hashed in Python, so only once
        seen.add(term := pending.pop())
        if len(seen) == count:
            continue
        if not is_fused(term):
            leaves[term] = None
        elif term.is_large:
            leaves |= {x: None for x in term.children if not (isinstance(x, Const) and is_fused(x))}
        else:
            pending += reversed(term.children)
    return list(leaves)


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


class Lowering:
    """The graph for terms over some leaves. Leaf `k` has input slots `2k` and `2k + 1`.

    Leaves and stored values are laid out as columns are, or as `vectors` are, but for leaves that
    are read `in_place`. In between, a decimal is an int64 wherever that is known to hold it.
    See `explain_fault` for terms that can fail.
    """

    def __init__(
        self,
        leaves: Sequence[Term],
        pattern: Pattern,
        vectors: bool = False,
        in_place: Container[Term] = (),
    ) -> None:
        self._vectors = vectors
        self._done: dict[Term, Lowered] = {}
        for k, (leaf, has_validity) in enumerate(zip(leaves, pattern, strict=True)):
            constant = not leaf.reads_columns
            valid = Input(dtypes.bool_, 2 * k + 1, constant) if has_validity else None
            value = read_input(leaf.type, 2 * k, constant, vectors and leaf not in in_place)
            self._done[leaf] = Lowered(value, valid)

    def __call__(self, term: Term) -> Lowered:
        if (lowered := self._done.get(term)) is None:
            if isinstance(term, Call):
                lowered = self._call(term, list(map(self, term.arguments)))
            else:
                lowered = _constant(term)
            self._done[term] = lowered
        return lowered

    def stored(self, term: Term) -> Lowered:
        """The term's value as a column or a vector would hold it."""
        return Lowered(as_stored(self.rounded(term), term.type, self._vectors), self(term).valid)

    def rounded(self, term: Term) -> Node:
        """The term's value. A small float, which is computed in float32, is rounded."""
        value = self(term).value
        return cast(value, value.dtype) if is_fused(term) else value

    def holds(self, condition: Term) -> Node:
        """Where a condition is true, and so not null."""
        return _is_true(self(condition))

    def _call(self, term: Call, operands: list[Lowered]) -> Lowered:
        first, name = operands[0], term.function
        values = [operand.value for operand in operands]
        valid = all_valid(*[operand.valid for operand in operands])
        if name in COMPARISONS:
            return Lowered(_compare(name, *values), valid)
        if "." in name and term.fused_form:
            return self._declared(term, valid)
        match name:
            case "and" | "or":
                return _connective(name == "or", *operands)
            case "is_true":
                return Lowered(_is_true(first), None)
            case "is_null":
                is_null = _flag(False) if valid is None else ~valid
                if term.can_fail and is_fused(term.arguments[0]):
                    is_null = invoke(_after, dtypes.bool_, first.value, is_null)
                return Lowered(is_null, None)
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

    def _declared(self, term: Call, valid: Node | None) -> Lowered:
        lower, values = FUNCTIONS[term.function].lower, list(map(self.rounded, term.arguments))
        assert lower is not None
        operands = map(Operand, values, (argument.type for argument in term.arguments))
        value, holds, is_defined = lower(*operands, **dict(term.options))
        valid = all_valid(valid, is_defined)
        if holds is None or not term.fails_itself:
            return Lowered(value, all_valid(valid, holds))
        pairs = zip(values, term.arguments, strict=True)
        words = (word for node, argument in pairs for word in _words(node, argument.type))
        holds, name = holds | ~valid if valid else holds, Literal(dtypes.int64, hash(term))
        return Lowered(invoke(_checked, value.dtype, value, holds, name, *words), valid)


def accumulator_value(writer: KernelWriter, lowering: Lowering, term: Term) -> str:
    """The text of a term's value, as an accumulator's `update` takes it: as a vector holds it."""
    return writer.value(as_stored(lowering.rounded(term), term.type, vectors=True))


def explain_fault(terms: Iterable[Term], fault: KernelFault) -> Exception:
    """The user's error for the fault of a loop over these terms, or the fault if it is another.

    The fault has a term's hash and its arguments, on which the column form words the error.
    """
    for term in walk(*terms) if fault.reason == _FAILED else ():
        if isinstance(term, Call) and hash(term) == fault.details[0]:
            words = list(fault.details[1:])
            row = [_from_words(words, argument.type) for argument in term.arguments]
            try:
                FUNCTIONS[term.function].apply(*row, **dict(term.options))
            except ComputeError as error:
                return ComputeError(f"in {show(term)}: {error}")
    return fault


@kernel
def _checked(
    value: Scalar, holds: bool, term: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0
) -> Scalar:
    assert holds, (_FAILED, term, a, b, c, d)
    return value


@kernel
def _after(checked: Scalar, value: Scalar) -> Scalar:
    """`value`, once a value that nothing else needs has had its chance to fail."""
    return value


@kernel
def _word(value: Scalar, position: int) -> Scalar:
    if type_of(value).is_float:
        return bitcast(f64(value), i64)
    return i64(i128(value) >> 64 * position)


def _words(node: Node, kind: DataType) -> list[Node]:
    count = 2 if isinstance(kind, types.Decimal) else 1
    return [invoke(_word, dtypes.int64, node, position) for position in range(count)]


def _from_words(words: list[int], kind: DataType) -> Column:
    """A column of one row, whose `_words` are taken from the front of the list."""
    values, dtype = np.array([words.pop(0)], np.int64), storage_dtype(kind)
    if isinstance(kind, types.Decimal):
        values = np.array([[values[0], words.pop(0)]], np.int64)
    values = values.view(np.float64) if dtype.is_float else values
    return FixedColumn(kind, values.astype(dtype.numpy))


def _flag(value: bool) -> Node:
    return Literal(dtypes.bool_, value)


def _constant(term: Term) -> Lowered:
    assert isinstance(term, Const)
    if isinstance(term.type, dtypes.DType) and term.value is not None:
        return Lowered(Literal(term.type, term.value), None)
    assert isinstance(term.column, FixedColumn)
    values = term.column.values
    if isinstance(term.type, types.Decimal):
        value = bounded.constant(
            int.from_bytes(values.numpy().tobytes(), "little", signed=True)
        ).node
    else:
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
    sides = if_true.value, otherwise.value
    if any(side.dtype is INT128 for side in sides):
        value = invoke(where, INT128, holds, *(cast(side, INT128) for side in sides))
    else:
        value = where(holds, *sides)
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
    is_real = left.dtype.is_float and right.dtype.is_float
    if is_real and _is_number(left) and test != "==":
        # Negating the opposite test puts NaN above the number.
        return ~(right <= left) if test == "<" else ~(right < left)
    result: Node = by_ieee(left, right)
    if is_real and (_is_number(left) or _is_number(right)):
        return result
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


def _is_number(node: Node) -> bool:
    return isinstance(node, Literal) and node.value == node.value


def _may_round(integer: Node, other: Node) -> bool:
    """Whether comparing these as float64 could find two different numbers equal."""
    return rounds_beside(integer.dtype, other.dtype) and not any(
        isinstance(x, Literal) and abs(x.value) < 2**53 for x in (integer, other)
    )


def _off_rounded(integer: Node) -> tuple[Node, Node]:
    """Where an integer is below the float64 nearest to it, and where it is above."""
    rounded = cast(integer, dtypes.float64)
    back = cast(rounded, integer.dtype)
    return (integer < back) | (rounded >= float(integer_range(integer.dtype)[1])), integer > back
