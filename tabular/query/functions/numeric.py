"""Arithmetic and the functions of numbers. Most are ops, under the names that each op declares."""

from __future__ import annotations

import math
from collections.abc import Callable
from inspect import Parameter, Signature

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, is_number
from tabular.ops.catalog import OPS
from tabular.ops.definition import Op, inexact
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Term
from tabular.query.functions.arguments import (
    as_integer,
    constant_of,
    convert,
    evaluated,
    is_constant,
    is_literal,
)
from tabular.query.functions.intervals import Interval, add_interval, is_interval, scale_interval
from tabular.query.functions.registry import scalar


def _as_double(term: Term) -> Term:
    """A real number as float64, in which DuckDB computes its functions. Cells stay as they are."""
    is_real = is_number(term.type) and not getattr(term.type, "is_complex", False)
    return convert(term, dtypes.float64) if is_real or term.type is types.null else term


def _in_doubles(name: str, *arguments: Term) -> Term:
    has_cells = any(isinstance(x.type, types.TensorType) for x in arguments)
    return calls.apply(name, *(arguments if has_cells else map(_as_double, arguments)))


def _entry_of(op: Op) -> Callable[..., Term]:
    def build(*arguments: Term) -> Term:
        return (_in_doubles if op.rule is inexact else calls.apply)(op.name, *arguments)

    names = "xyz"[: op.scalar.source.function.__code__.co_argcount]
    vars(build)["__signature__"] = Signature(
        [Parameter(x, Parameter.POSITIONAL_ONLY) for x in names]
    )
    return build


for _op in OPS.values():
    scalar(*_op.sql)(_entry_of(_op))


def _arithmetic(name: str, x: Term, y: Term) -> Term:
    if types.string in (x.type, y.type) or isinstance(x, Interval):
        advice = "; || joins text" if name == "add" else ""
        raise SchemaError(f"cannot {name.rpartition('_')[2]} {x.type} and {y.type}{advice}")
    if is_literal(x, dtypes.int64) or is_literal(y, dtypes.int64):
        # A literal would otherwise take the narrow type, and the result could wrap.
        return calls.apply(name, calls.widen_integer(x), calls.widen_integer(y))
    return calls.apply(name, x, y)


@scalar("+", "add", takes_months=True)
def add(x: Term, y: Term | None = None) -> Term:
    if y is None:
        if not (is_number(x.type) or x.type is types.null or isinstance(x.type, types.TensorType)):
            raise SchemaError(f"+ does not apply to {x.type}")
        return x
    if isinstance(x.type, types.List) and isinstance(y.type, types.List):
        return calls.function("list.concat", x, y, ignore_nulls=True)
    if is_interval(y):
        return add_interval(x, y)
    return add_interval(y, x) if is_interval(x) else _arithmetic("add", x, y)


@scalar("-", "subtract", takes_months=True)
def subtract(x: Term, y: Term | None = None) -> Term:
    if y is None:
        return _negative(x)
    if isinstance(y, Interval) or (isinstance(x, Interval) and is_interval(y)):
        return add_interval(x, _negative(y))
    if x.type is types.date and y.type is types.date:
        return _arithmetic("subtract", convert(x, dtypes.int64), convert(y, dtypes.int64))
    if x.type is types.date and is_interval(y):
        x = convert(x, types.Timestamp())
    return _arithmetic("subtract", x, y)


def _negative(x: Term) -> Term:
    if isinstance(x, Interval):
        return scale_interval(x, constant(-1))
    if getattr(x.type, "is_unsigned", False):
        x = convert(x, dtypes.int64)
    return calls.apply("negative", calls.widen_integer(x))


@scalar("*", "multiply", takes_months=True)
def multiply(x: Term, y: Term) -> Term:
    if isinstance(x, Interval):
        return scale_interval(x, y)
    return scale_interval(y, x) if isinstance(y, Interval) else _arithmetic("multiply", x, y)


@scalar("//", "divide")
def truncated_divide(x: Term, y: Term) -> Term:
    kinds = x.type, y.type
    is_exact = all(isinstance(kind, types.Decimal) or is_integer(kind) for kind in kinds)
    if is_exact and not all(map(is_integer, kinds)):
        # In floats, 0.3 // 0.1 would be 2.
        multiple = calls.apply("subtract", x, _arithmetic("truncated_remainder", x, y))
        return calls.apply("round_half_away", calls.apply("divide", multiple, y))
    return _arithmetic("truncated_divide", x, y)


scalar("/")(lambda x, y: _arithmetic("divide", x, y))
scalar("%", "mod")(lambda x, y: _arithmetic("truncated_remainder", x, y))
scalar("**", "pow", "power")(lambda x, y: _in_doubles("pow", x, y))
scalar("&")(lambda x, y: calls.apply("bitwise_and", x, y))
scalar("|")(lambda x, y: calls.apply("bitwise_or", x, y))
scalar("~")(lambda x: calls.apply("bitwise_invert", x))
scalar("<<")(lambda x, y: _arithmetic("bitwise_left_shift", x, y))
scalar(">>")(lambda x, y: _arithmetic("bitwise_right_shift", x, y))
scalar("pi")(lambda: constant(math.pi, dtypes.float64))
scalar("degrees")(lambda x: _in_doubles("multiply", x, constant(180 / math.pi)))
scalar("radians")(lambda x: _in_doubles("multiply", x, constant(math.pi / 180)))
scalar("cot")(lambda x: _in_doubles("divide", constant(1.0), _in_doubles("tan", x)))
scalar("fdiv")(lambda x, y: calls.apply("floor", _in_doubles("divide", x, y)))
scalar("fmod")(lambda x, y: _in_doubles("remainder", x, y))


@scalar("bit_count")
def bit_count(x: Term) -> Term:
    # A negative literal has as many bits as in DuckDB, where it is an INTEGER.
    is_small = is_literal(x, dtypes.int64) and -(2**31) <= x.value < 0
    return calls.function("number.count_ones", convert(x, dtypes.int32) if is_small else x)


@scalar("log")
def logarithm(base_or_x: Term, x: Term | None = None) -> Term:
    if x is None:
        return _in_doubles("log10", base_or_x)
    return calls.apply("divide", _in_doubles("log10", x), _in_doubles("log10", base_or_x))


def _rounded(x: Term, digits: Term | None, half_away: bool) -> Term:
    if isinstance(x, Const):
        x = convert(x, x.type)
    if (
        digits is not None
        and not is_constant(digits)
        and is_number(x.type)
        and isinstance(x.type, DType)
    ):
        places = as_integer(digits, "the number of digits")
        return calls.function("number.round", x, places, half_away=half_away)
    if digits is not None and evaluated(digits, "the number of digits").value is None:
        return constant(None, x.type)
    count = 0 if digits is None else constant_of(digits, int, "the number of digits")
    return calls.round_to(x, count, half_away)


scalar("round")(lambda x, digits=None: _rounded(x, digits, half_away=True))
scalar("round_even", "roundbankers")(lambda x, digits=None: _rounded(x, digits, half_away=False))


@scalar("trunc")
def truncate(x: Term, digits: Term | None = None) -> Term:
    if digits is not None and evaluated(digits, "the number of digits").value is None:
        return constant(None, x.type)
    count = 0 if digits is None else constant_of(digits, int, "the number of digits")
    if count == 0 or (count > 0 and is_integer(x.type)):
        return calls.apply("trunc", x)
    if isinstance(x.type, types.Decimal) or is_integer(x.type):
        cut = calls.function("decimal.trunc", x, digits=count)
        return convert(cut, x.type) if is_integer(x.type) else cut
    scale = constant(10.0 ** min(abs(count), 308), dtypes.float64)
    forth, back = ("multiply", "divide") if count > 0 else ("divide", "multiply")
    cut = calls.apply(back, calls.apply("trunc", calls.apply(forth, x, scale)), scale)
    return convert(calls.choose(calls.apply("isfinite", cut), cut, x), calls.apply("trunc", x).type)


@scalar("even")
def even(x: Term) -> Term:
    """The next even number away from zero."""
    halves = calls.apply("ceil", _in_doubles("divide", calls.apply("abs", x), constant(2)))
    return calls.apply("copysign", calls.apply("add", halves, halves), _as_double(x))
