"""Builds scalar terms: type checking, implicit casts and overload resolution."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.column.from_python import from_python
from tabular.column.take import take, true_rows
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.scalar.fused import can_carry
from tabular.functions.supertype import common_type
from tabular.ops.casts import fits
from tabular.ops.catalog import OPS
from tabular.ops.graph import Input, fits_integer
from tabular.ops.rounding import MOST_EXACT_PLACES
from tabular.plan.literals import adapt_literal, constant, parse_plain_date, stack_constants
from tabular.plan.terms import (
    Call,
    Const,
    Reduce,
    Term,
    Window,
    as_options,
    has_plain_values,
    inputs_first,
    rewrite,
)

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
#: The test that means the same once its sides are swapped.
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
#: Calls that are neither ops nor column functions, since they look at nulls, NaN or options.
#: `only_if(x, condition)` is `x` where the condition holds and null elsewhere.
SPECIAL = (*COMPARISONS, "and", "or", "is_true", "is_null", "if", "only_if", "cast", "round_to")

_ARITHMETIC = ("add", "subtract", "multiply", "negative", "floor_divide", "remainder")
_LONGEST_CHAIN = 8
_MOST_SEPARATE_CONSTANTS = 100


def is_scalar(kind: DataType) -> bool:
    """Whether a row of this type is one number of a tensor dtype."""
    return isinstance(kind, DType) or types.is_temporal(kind)


def rounds_beside(kind: DataType, other: DataType) -> bool:
    """Whether `kind` is an integer that may be rounded when it meets the other type."""
    if not (isinstance(kind, DType) and isinstance(other, DType)):
        return False
    return kind.is_integer and kind.itemsize == 8 and (other.is_float or other.is_complex)


def function(name: str, *arguments: Term, **options: Any) -> Term:
    """A call of a declared scalar function, such as `"str.contains"`."""
    kind = FUNCTIONS[name].result_type(*[argument.type for argument in arguments], **options)
    return Call(kind, name, arguments, as_options(options))


def apply(name: str, *arguments: Term) -> Term:
    """An op of `tabular.ops`. A `dt.` or `decimal.` function of the same name overloads it."""
    if name != "pow" and all(map(_is_number, arguments)):  # the usual case, made quick
        arguments = _adapted(arguments)
        given: list[Any] = [argument.type for argument in arguments]
        return Call(OPS[name].signature(*given)[1], name, arguments)
    if any(types.is_temporal(x.type) for x in arguments) and FUNCTIONS.get(f"dt.{name}"):
        # A bare null stands for what moves a time, or scales a duration.
        step = types.Duration() if name in ("add", "subtract") else dtypes.int64
        arguments = tuple(constant(None, step) if x.type is types.null else x for x in arguments)
    arguments = _adapted(arguments)
    kinds = [argument.type for argument in arguments]
    if all(kind is types.null for kind in kinds):
        return apply(name, *[constant(None, dtypes.int64)] * len(kinds))
    if any(isinstance(kind, types.TensorType) for kind in kinds):
        cells = [x for x in arguments if isinstance(x.type, types.TensorType)]
        if all(isinstance(x, Const) and x.weak for x in cells):
            raise SchemaError(
                "an array beside a column of numbers is ambiguous: for a cell in each row use "
                "tb.lit, and for a value in each row make it a column with Frame.with_columns"
            )
        return function("tensor.apply", *map(_as_element, arguments), op=name)
    if name == "add" and all(kind is types.string for kind in kinds):
        return function("str.concat", *arguments)
    if any(map(types.is_temporal, kinds)) and FUNCTIONS.get(f"dt.{name}"):
        return function(f"dt.{name}", *arguments)
    if any(isinstance(kind, types.Decimal) for kind in kinds):
        return _apply_to_decimals(name, arguments)
    numbers = [kind for kind in kinds if isinstance(kind, DType)]
    if len(numbers) < len(kinds):
        if types.null in kinds:
            return apply(name, *unify(arguments))
        raise SchemaError(f"{name} does not apply to {' and '.join(map(str, kinds))}")
    if name in _ARITHMETIC and all(dtype.is_bool for dtype in numbers):
        return apply(name, *(cast(argument, dtypes.int64) for argument in arguments))
    result = OPS[name].signature(*numbers)[1]
    if name == "pow" and result.is_integer and numbers[1].is_signed:
        arguments = arguments[0], _not_negative(arguments[1])
    return Call(result, name, arguments)


def _is_number(term: Term) -> bool:
    return isinstance(term.type, DType) and not term.type.is_bool


def _not_negative(exponent: Term) -> Term:
    if isinstance(exponent, Const) and (exponent.value or 0) >= 0:
        return exponent
    reason = "a negative power of an integer is a fraction; cast the base to a float first"
    return refusing(exponent, compare("<", exponent, constant(0)), reason)


def refusing(term: Term, bad: Term, reason: str) -> Term:
    """The term, but an error if it has a value in a row where `bad` is true."""
    never_null = Call(dtypes.bool_, "is_true", (bad,))
    return function("any.refuse", term, never_null, reason=reason, strict=True)


def _apply_to_decimals(name: str, arguments: Sequence[Term]) -> Term:
    if not any(getattr(argument.type, "is_float", False) for argument in arguments):
        exact = [_as_decimal(argument) for argument in arguments]
        if name == "remainder":
            return function("decimal.remainder", *exact, floored=True)
        if FUNCTIONS.get(overload := f"decimal.{name.replace('truncated_remainder', 'remainder')}"):
            return function(overload, *exact)
    floats = (x if isinstance(x.type, DType) else cast(x, dtypes.float64) for x in arguments)
    return apply(name, *floats)


def _as_decimal(term: Term) -> Term:
    if isinstance(term.type, types.Decimal):
        return term
    return cast(term, common_type(term.type, types.Decimal(1, 0)))


def round_to(term: Term, digits: int, half_away: bool) -> Term:
    """`term` rounded to some decimal places, which may be negative, by its exact value."""
    if isinstance(term.type, types.Decimal):
        return function("decimal.round", term, digits=digits, half_away=half_away)
    if getattr(term.type, "is_integer", False):
        return (
            term if digits >= 0 else cast(round_to(_as_decimal(term), digits, half_away), term.type)
        )
    name = "round_half_away" if half_away else "round"
    if digits == 0:
        return apply(name, term)
    kind = apply(name, term).type
    element = kind.dtype if isinstance(kind, types.TensorType) else kind
    assert isinstance(element, DType)
    if not (element.is_float or element.is_complex):
        if digits > 0:
            return cast(term, kind)
        if element.is_bool:
            return apply("not_equal", term, term)  # 0 and 1 both round to 0
        return function("any.round_integers", term, digits=digits, half_away=half_away, strict=True)
    if kind is not element or element.is_complex or abs(digits) > MOST_EXACT_PLACES:
        return function("any.round", cast(term, kind), digits=digits, half_away=half_away)
    operands = cast(term, dtypes.float64), constant(10.0 ** abs(digits), dtypes.float64)
    options = as_options({"is_fraction": digits > 0, "half_away": half_away})
    rounded = cast(Call(dtypes.float64, "round_to", operands, options), kind, strict=False)
    # A narrow float whose result would overflow stays as it is.
    return rounded if kind is dtypes.float64 else coalesce(rounded, term)


def compare(test: str, left: Term, right: Term) -> Term:
    """One of `COMPARISONS`, by the rules of frames: NaN equals NaN and is above all else."""
    left, right = _adapted((left, right), exactly=True)
    kinds = left.type, right.type
    if left.type is types.null or right.type is types.null:
        return constant(None, dtypes.bool_)
    if isinstance(left.type, DType) and isinstance(right.type, DType):
        OPS["equal" if test in ("==", "!=") else "less"].signature(left.type, right.type)
        return Call(dtypes.bool_, test, (left, right))
    if left.type is right.type is types.string:
        return function("any.compare", cast(left, types.string), cast(right, left.type), test=test)
    if all(isinstance(k, types.Decimal) or getattr(k, "is_integer", False) for k in kinds):
        return function("decimal.compare", _as_decimal(left), _as_decimal(right), test=test)
    try:
        left, right = unify((left, right))
    except SchemaError:
        raise SchemaError(f"cannot compare {kinds[0]} with {kinds[1]}; cast one of them") from None
    if is_scalar(left.type):
        return Call(dtypes.bool_, test, (left, right))
    return function("any.compare", left, right, test=test)


def compare_elements(test: str, left: Term, right: Term) -> Term:
    """As `compare`, but tensors give a tensor of booleans, where `compare` takes them whole."""
    if isinstance(left.type, types.TensorType) or isinstance(right.type, types.TensorType):
        ops = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
        return apply(ops[COMPARISONS.index(test)], left, right)
    return compare(test, left, right)


def is_tensor_and_number(left: Term, right: Term) -> bool:
    """Whether these can only meet element by element."""
    return any(
        isinstance(a.type, types.TensorType) and isinstance(b.type, DType | types.Decimal)
        for a, b in ((left, right), (right, left))
    )


def compared(term: Term) -> tuple[str, Term, Term] | None:
    """The test and the two sides, if the term is a comparison."""
    if not isinstance(term, Call):
        return None
    test = dict(term.options).get("test", "") if term.options else term.function
    return (test, term.arguments[0], term.arguments[1]) if test in MIRRORED else None


def compared_with_constant(term: Term) -> tuple[str, Term, Const] | None:
    """As `compared`, for a comparison with a constant, which is put last."""
    if (found := compared(term)) is None:
        return None
    test, left, right = found
    if isinstance(right, Const):
        return test, left, right
    return (MIRRORED[test], right, left) if isinstance(left, Const) else None


def is_widened(term: Term) -> bool:
    """Whether a term is a cast of an integer to a wider one that holds all of its values."""
    if not (isinstance(term, Call) and term.function == "cast"):
        return False
    source, kind = term.arguments[0].type, term.type
    if not (isinstance(source, DType) and isinstance(kind, DType)):
        return False
    return source.is_integer and kind.is_integer and dtypes.promote(source, kind) is kind


def not_distinct(left: Term, right: Term) -> Term:
    """Equality in which null equals null, so that the answer is never null."""
    return coalesce(compare("==", left, right), all_of([is_null(left), is_null(right)]))


def as_condition(term: Term) -> Term:
    """The term itself if it is boolean."""
    if term.type is types.null:
        return constant(None, dtypes.bool_)
    if term.type is not dtypes.bool_:
        raise SchemaError(f"a condition must be bool, not {term.type}; compare it with something")
    return term


def as_test(term: Term) -> Term:
    """A condition of which only truth counts, so that a null guards what follows it in an AND."""
    term = as_condition(term)
    if isinstance(term, Call) and term.can_fail and term.function in ("and", "or", "logical_not"):
        return Call(dtypes.bool_, "is_true", (term,))
    return term


def short_circuits(term: Term) -> bool:
    """Whether this is logic whose later operands must see only the rows that are undecided."""
    return term.can_fail and isinstance(term, Call) and term.function in ("and", "or", "is_true")


def unconditional_parts(term: Term) -> list[Term]:
    """The parts of a term that are computed for all of its rows."""
    return inputs_first(term, lambda x: x.children[:1] if short_circuits(x) else x.children)


def negate(term: Term) -> Term:
    return apply("logical_not", as_condition(term))


def all_of(conditions: Iterable[Term]) -> Term:
    """Three-valued AND."""
    return _connect("and", [*conditions] or [constant(True)])


def any_of(conditions: Iterable[Term]) -> Term:
    """Three-valued OR."""
    return _connect("or", [*conditions] or [constant(False)])


def parts_of(term: Term, connective: str = "and") -> list[Term]:
    """The conditions that `all_of`, or with `"or"` `any_of`, would join into this one."""
    if not (isinstance(term, Call) and term.function == connective):
        return [term]
    parts: list[Term] = []
    seen: set[Term] = set()
    pending: list[Term] = [term]
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if isinstance(part, Call) and part.function == connective:
                pending += part.arguments[::-1]
            else:
                parts.append(part)
    return parts


def _connect(name: str, conditions: list[Term]) -> Term:
    return balanced(lambda a, b: Call(dtypes.bool_, name, (a, b)), [*map(as_condition, conditions)])


def balanced(join: Callable[[Term, Term], Term], terms: Sequence[Term]) -> Term:
    """A shallow tree, so that thousands of terms do not overflow the stack."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return join(balanced(join, terms[:half]), balanced(join, terms[half:]))


def is_null(term: Term) -> Term:
    return Call(dtypes.bool_, "is_null", (term,))


def is_not_null(term: Term) -> Term:
    return negate(is_null(term))


def is_in(term: Term, values: Sequence[Term]) -> Term:
    """Whether `term` equals one of the values; null if it does not and one of them is null."""
    is_short = can_carry(term.type) and len(values) <= _LONGEST_CHAIN
    if values and not is_short:
        values = [adapt_literal(value, term.type, exactly=True) for value in values]
        values = [x for value in values if (x := exactly_beside(value, term.type))] or values[:1]
        if all(
            getattr(x.type, "is_integer", False) and isinstance(x, Const) for x in values
        ) and getattr(term.type, "is_integer", False):
            # A value outside the column's range equals none of its rows.
            fitted = [cast(value, term.type, strict=False) for value in values]
            values = [
                new
                for old, new in zip(values, fitted, strict=True)
                if _is_null_constant(old) or not _is_null_constant(new)
            ] or values[:1]
        if len(values) > 1 or not is_scalar(term.type):
            common, *unified = unify([term, *values])
            constants = [value for value in unified if isinstance(value, Const)]
            if len(constants) == len(values):
                return function("any.is_in", common, values=stack_constants(constants))
    return any_of(compare("==", term, value) for value in values)


def exactly_beside(value: Term, kind: DataType) -> Term | None:
    """A constant in a form that meets `kind` unrounded, or None if it equals no such value."""
    if not isinstance(value, Const) or value.value is None:
        return value
    if rounds_beside(value.type, kind):
        return value if float(value.value) == value.value else None
    if isinstance(kind, DType) and rounds_beside(kind, value.type):
        number = complex(value.value)
        is_whole = not number.imag and number.real.is_integer()
        whole = int(number.real) if is_whole else 0
        return constant(whole, kind) if is_whole and fits_integer(whole, kind) else None
    return value


def _is_null_constant(term: Term) -> bool:
    return isinstance(term, Const) and term.value is None


def is_among(term: Term, values: Sequence[Any]) -> Term:
    """`is_in` for Python values, of which there may be millions; null for a null."""
    if not values:
        return only_if(constant(False), is_not_null(term))
    if len(values) > _MOST_SEPARATE_CONSTANTS:
        column = from_python(values)
        if column.type == term.type:
            return function("any.is_in", term, values=column)
        if all(getattr(kind, "is_integer", False) for kind in (column.type, term.type)):
            # A value outside the column's range equals none of its rows.
            column = FUNCTIONS["any.cast"].apply(column, term.type, strict=False)
            kept = column if column.valid is None else take(column, true_rows(column.valid))
            return function("any.is_in", term, values=kept)
    return is_in(term, [constant(value) for value in values])


def look_up(name: str, lists: Term, wanted: Term) -> Term:
    """A search for an item or a key. A literal takes the type of those that it is among."""
    by_key = name == "list.lookup" and isinstance(lists.type, types.Map)
    among = lists.type.key if by_key else item_type(lists.type)  # type: ignore[attr-defined]
    return function(name, lists, adapt_literal(wanted, among, exactly=True))


def only_if(term: Term, condition: Term) -> Term:
    return Call(term.type, "only_if", (term, as_test(condition)))


def choose(condition: Term, if_true: Term, otherwise: Term) -> Term:
    """`if_true` where the condition holds. Neither side raises on a row that takes the other."""
    if isinstance(condition.type, types.TensorType):
        if_true, otherwise = _nulls_as_nan([if_true, otherwise])
        chosen = apply("where", condition, if_true, otherwise)
        return function("tensor.where", *chosen.children, strict=not _has_nan(chosen.type))
    condition = as_test(condition)
    if_true, otherwise = unify((if_true, otherwise))
    if if_true.can_fail:
        if_true = _guarded(if_true, condition)
    if otherwise.can_fail:
        otherwise = _guarded(otherwise, negate(coalesce(condition, constant(False))))
    if can_carry(if_true.type):
        return Call(if_true.type, "if", (condition, if_true, otherwise))
    return function("any.choose", condition, if_true, otherwise)


def _as_element(term: Term) -> Term:
    """A tensor holds no decimals, so beside one a literal such as SQL's `1.5` is a float."""
    is_literal = isinstance(term, Const) and isinstance(term.type, types.Decimal)
    return cast(term, dtypes.float64) if is_literal else term


def _has_nan(kind: DataType) -> bool:
    element = kind.dtype if isinstance(kind, types.TensorType) else kind
    return isinstance(element, DType) and (element.is_float or element.is_complex)


def _nulls_as_nan(branches: list[Term]) -> list[Term]:
    """The branches of a choice between elements of tensors, where NaN stands for a null."""
    branches = list(map(_as_element, branches))
    kinds = [x.type for x in branches if not _is_null_constant(x)]
    if len(kinds) in (0, len(branches)):
        return branches
    if (kind := next(filter(_has_nan, [*kinds, *(x.type for x in branches)]), None)) is None:
        raise SchemaError(
            f"an element of a tensor cannot be null, and {kinds[0]} has no NaN to stand for it; "
            "cast to a float, or give every branch a value"
        )
    nan = constant(float("nan"), kind.dtype if isinstance(kind, types.TensorType) else kind)
    return [nan if _is_null_constant(x) else x for x in branches]


def first_case(cases: Sequence[tuple[Term, Term]], otherwise: Term) -> Term:
    """The value of the first pair of condition and value whose condition holds."""
    if any(isinstance(condition.type, types.TensorType) for condition, _ in cases):
        if all(isinstance(condition.type, types.TensorType) for condition, _ in cases):
            otherwise, *values = _nulls_as_nan([otherwise, *(value for _, value in cases)])
            cases = [(case[0], value) for case, value in zip(cases, values, strict=True)]
        return reduce(lambda rest, case: choose(case[0], case[1], rest), reversed(cases), otherwise)
    otherwise, *values = unify([otherwise, *(value for _, value in cases)])
    conditions = [condition for condition, _ in cases]

    def among(start: int, stop: int, rest: Term) -> Term:
        if stop - start <= _LONGEST_CHAIN or any(x.can_fail for x in conditions[start:stop]):
            for k in reversed(range(start, stop)):
                rest = choose(conditions[k], values[k], rest)
            return rest
        half = (start + stop) // 2
        earlier = among(start, half - 1, values[half - 1])
        return choose(any_of(conditions[start:half]), earlier, among(half, stop, rest))

    return among(0, len(cases), otherwise)


def coalesce(*terms: Term) -> Term:
    """The first of these that is not null."""
    return balanced(lambda first, rest: choose(is_not_null(first), first, rest), unify(terms))


def extreme(test: str, terms: Sequence[Term]) -> Term:
    """The least (`"<"`) or the greatest (`">"`) of these in each row, skipping nulls."""

    def better(best: Term, other: Term) -> Term:
        if isinstance(best.type, types.TensorType):
            return coalesce(
                apply("minimum" if test == "<" else "maximum", best, other), best, other
            )
        return choose(any_of([is_null(best), compare(test, other, best)]), other, best)

    return balanced(better, unify(terms))


def cast(term: Term, kind: DataType, strict: bool = True, rounding: bool = False) -> Term:
    """A value out of range raises, or is null unless `strict`. SQL asks for `rounding`."""
    source = term.type
    if source == kind:
        if not (isinstance(term, Const) and term.weak):
            return term
        is_plain = has_plain_values(kind)
        return Const(kind, None, value=term.value) if is_plain else Const(kind, term.column)
    if isinstance(term, Const) and (folded := _cast_constant(term, kind, strict, rounding)):
        return folded
    if isinstance(source, DType) and isinstance(kind, DType):
        rounds = rounding and source.is_float and kind.is_integer
        if not rounds and (not strict or _always_fits(source, kind)):
            return Call(kind, "cast", (term,))
    return function("any.cast", term, to=kind, strict=strict, rounding=rounding)


@cache
def _always_fits(source: DType, kind: DType) -> bool:
    return fits(Input(source, 0), kind) is None


def widen_integer(term: Term) -> Term:
    """An integer of under 64 bits as int64, so that arithmetic does not wrap at its own width."""
    is_narrow = isinstance(term.type, DType) and term.type.is_integer and term.type.itemsize < 8
    return cast(term, dtypes.int64) if is_narrow else term


def _cast_constant(term: Const, kind: DataType, strict: bool, rounding: bool) -> Const | None:
    if term.value is None:
        return constant(None, kind)
    if term.type is types.string and kind is types.date and (day := parse_plain_date(term)):
        return day
    if (
        isinstance(source := term.type, types.Decimal)
        and isinstance(kind, types.Decimal)
        and source.scale == kind.scale
        and source.precision <= kind.precision
    ):
        return Const(kind, None, value=term.value)
    if isinstance(kind, DType) and type(term.value) is int and term.weak:
        candidate = adapt_literal(term, kind)
        if isinstance(candidate, Const) and candidate.type is kind:
            return candidate
    try:
        column = FUNCTIONS["any.cast"].apply(term.column, kind, strict=strict, rounding=rounding)
        return Const(kind, column)
    except ComputeError:  # it is an error only if some row comes to need it
        return None


def unify(terms: Sequence[Term]) -> list[Term]:
    """The terms cast to the one type in which they meet."""
    terms = _adapted(terms, exactly=True)
    kind = common_type(*dict.fromkeys(term.type for term in terms))
    return [cast(term, kind) for term in terms]


def _adapted(terms: Sequence[Term], exactly: bool = False) -> tuple[Term, ...]:
    if Const not in map(type, terms):
        return tuple(terms)
    if [x.type for x in terms] == [dtypes.int64] * 2 and not isinstance(terms[0], Const):
        return terms[0], cast(terms[1], dtypes.int64)  # the usual case, made quick
    typed = [term for term in terms if term.type is not types.null]
    firm = [term.type for term in typed if not (isinstance(term, Const) and term.weak)]
    if firm:
        numbers = [kind for kind in firm if isinstance(kind, DType)]
        beside = reduce(dtypes.promote, numbers) if len(numbers) == len(firm) > 1 else firm[0]
        return tuple([adapt_literal(term, beside, exactly) for term in terms])
    beside = typed[0].type if typed else types.null
    return tuple(adapt_literal(x, beside) if x.type is types.null else x for x in terms)


def _guarded(term: Term, condition: Term) -> Term:
    computed_anyway = set(unconditional_parts(condition))

    def guard(part: Term) -> Term | None:
        if isinstance(part, Reduce | Window):  # it reads other rows, whatever this one's condition
            return part
        if part in computed_anyway:
            return part
        if not (isinstance(part, Call) and part.fails_itself):
            return None
        first, *rest = (rewrite(argument, guard) for argument in part.arguments)
        return Call(part.type, part.function, (only_if(first, condition), *rest), part.options)

    return rewrite(term, guard)
