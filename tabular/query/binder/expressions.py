"""The expression binder: turns an expression's tree into a typed term."""

from __future__ import annotations

import decimal
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.devices.stack import recursive
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Reduce, SortKey, Term, Window, find
from tabular.query.binder import aggregate_calls, scalar_calls
from tabular.query.binder.placeholders import Subquery, Unnest
from tabular.query.binder.scope import Scope
from tabular.query.errors import QueryError, at, unsupported
from tabular.query.functions import tensor
from tabular.query.functions.arguments import as_truth, convert, evaluated, is_literal
from tabular.query.functions.conditional import as_choice, case, compare, is_in, not_distinct
from tabular.query.functions.intervals import Interval, parse_interval
from tabular.query.functions.nested import is_json, mark_json
from tabular.query.parser.allowlist import name_of
from tabular.query.parser.call_syntax import CALLS, WrittenCall, as_written
from tabular.query.planner.decorrelation import used_outers

QUERIES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values)
TESTS: dict[type[exp.Expr], str] = {exp.EQ: "==", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<="}
TESTS |= {exp.GT: ">", exp.GTE: ">="}
#: The function that each operator calls. `[a, b]` calls list_value, `(a, b)` row, `{a: b}`
#: struct_pack, `a[i]` list_extract, `a[i:j]` list_slice, `a.b` struct_extract, `a IN b` contains
#: and AT TIME ZONE timezone.
OPERATORS: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "**",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
    exp.BitwiseNot: "~",
    exp.Neg: "-",
    exp.Like: "like_escape",
    exp.ILike: "ilike_escape",
    exp.Glob: "glob",
    exp.RegexpLike: "regexp_matches",
    exp.RegexpFullMatch: "regexp_full_match",
    exp.StartsWith: "starts_with",
    exp.JSONExtract: "json_extract",
    exp.JSONExtractScalar: "json_extract_string",
    exp.Distance: "list_distance",
    exp.CosineDistance: "list_cosine_distance",
    exp.ArrayOverlaps: "list_has_any",
    exp.ArrayContainsAll: "list_has_all",
    exp.ArrayContainedBy: "<@",
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_JSON_TYPE = re.compile(r"\bjson\s*(?:[\[,)]|$)", re.IGNORECASE)
_SPECIAL_TERMS = {Reduce: "an aggregate", Window: "a window function", Unnest: "UNNEST"}


class Binder:
    """The meaning of expressions in one scope."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def term(self, node: exp.Expr) -> Term:
        term = self.operand(node)
        if isinstance(term, Interval):
            reason = "an interval of months or years can only be added to a date or a timestamp"
            raise QueryError(reason, node)
        return term

    def operand(self, node: exp.Expr) -> Term:
        """As `term`, but it may be an interval of months."""
        bind = _BINDERS.get(type(node))
        if bind is None:
            raise unsupported(f"{'*' if node.is_star else name_of(node)} in this place", node)
        if self.scope.preferred and self.scope.keys:
            with suppress(SchemaError):
                if (key := self.among_columns().operand(node)) in self.scope.keys:
                    return key
        try:
            return bind(self, node)
        except SchemaError:
            with at(node):
                raise

    def condition(self, node: exp.Expr) -> Term:
        with at(node):
            return as_truth(self.term(node))

    def sort_key(self, node: exp.Expr) -> SortKey:
        return make_sort_key(node, self.term(node.this))

    def among_columns(self) -> Binder:
        """Where a name is a column even if an alias would otherwise win."""
        return Binder(replace(self.scope, preferred=())) if self.scope.preferred else self

    def call(self, name: str, *arguments: exp.Expr) -> Term:
        return scalar_calls.call_scalar(self, name, arguments)

    # Leaves

    def _literal(self, node: exp.Literal) -> Term:
        return constant(node.this) if node.is_string else _number(node.this)

    def _negative(self, node: exp.Neg) -> Term:
        if isinstance(node.this, exp.Literal) and not node.this.is_string:
            return _number("-" + node.this.this)
        return self._operator(node)

    def _bytes(self, node: exp.HexString) -> Term:
        if len(node.this) % 2:
            raise SchemaError("each byte needs two hexadecimal digits")
        return constant(bytes.fromhex(node.this))

    def _column(self, node: exp.Column) -> Term:
        name = node.args["this"]
        if type(name) is exp.Identifier and not node.args.get("table"):
            return self.scope.resolve([name.args["this"]])[0]
        if not all(isinstance(part, exp.Identifier) for part in node.parts):
            raise unsupported("* in this place" if node.is_star else "this name", node)
        return self._bind_path(node.parts)

    def _bind_path(self, parts: Sequence[exp.Expr]) -> Term:
        term, fields = self.scope.resolve([part.name for part in parts])
        for name in fields:
            term = field_of(term, name)
        return term

    def _expanded_column(self, node: exp.Columns) -> Term:
        if "term" not in node.meta:  # which `columns_expression` sets
            raise unsupported("COLUMNS in this place", node)
        term: Term = node.meta["term"]()
        return term

    def _numbered_column(self, node: exp.PositionalColumn) -> Term:
        fields = [each for each in self.scope.fields if not each.hidden]
        return fields[position(node.this, len(fields))].term

    # Operators

    def _operator(self, node: exp.Expr, *more: exp.Expr) -> Term:
        operands = [node.this, node.expression] if node.expression else [node.this]
        term = self.call(OPERATORS[type(node)], *operands, *more)
        return calls.negate(term) if node.args.get("negate") else term

    def _escape(self, node: exp.Escape) -> Term:
        if not isinstance(node.this, exp.Like | exp.ILike):
            raise unsupported("ESCAPE without LIKE", node)
        return self._operator(node.this, node.expression)

    def _connective(self, node: exp.And | exp.Or) -> Term:
        conditions = map(self.condition, flatten_chain(node, type(node)))
        return calls.all_of(conditions) if isinstance(node, exp.And) else calls.any_of(conditions)

    def _comparison(self, node: exp.Binary) -> Term:
        test, right = TESTS[type(node)], node.expression
        word = right.name.lower() if isinstance(right, exp.Anonymous) else right.key
        if word not in ("any", "some", "all"):
            return compare(test, self.term(node.this), self.term(right))
        (among, *spare) = (
            (right.expressions or [right]) if right.key == "anonymous" else [right.this]
        )
        if spare or among is right:
            raise SchemaError(f"{word.upper()} takes one subquery")
        if word == "all":
            return calls.negate(self._any(node.this, _OPPOSITES[test], among))
        return self._any(node.this, test, among)

    def _any(self, left: exp.Expr, test: str, among: exp.Expr) -> Term:
        if not isinstance(among, QUERIES):
            items = exp.Anonymous(this="unnest", expressions=[among.copy()])
            among = exp.Select(expressions=[items])
        left = left.unnest() if isinstance(left, exp.Paren) else left
        is_row = isinstance(left, exp.Anonymous) and left.name.lower() == "row"
        operands = left.expressions if is_row or isinstance(left, exp.Tuple) else [left]
        if len(operands) > 1 and test not in ("==", "!="):
            raise SchemaError("several columns can only be compared with a subquery by = or <>")
        return self.subquery("any", among, [self.term(x) for x in operands], test)

    def _is(self, node: exp.Is) -> Term:
        if isinstance(node.expression, exp.Null):
            term = calls.is_null(self.term(node.this))
        elif isinstance(node.expression, exp.Boolean):
            truth = self.condition(node.this)
            wanted = truth if node.expression.this else calls.negate(truth)
            term = calls.coalesce(wanted, constant(False))
        else:
            raise QueryError(
                "IS must be followed by NULL, TRUE, FALSE or DISTINCT", node.expression
            )
        return calls.negate(term) if node.args.get("negate") else term

    def _not_distinct(self, node: exp.Binary) -> Term:
        return not_distinct(self.term(node.this), self.term(node.expression))

    def _between(self, node: exp.Between) -> Term:
        value, low, high = (self.term(node.args[part]) for part in ("this", "low", "high"))
        ranges = [(low, high), (high, low)] if node.args.get("symmetric") else [(low, high)]
        return calls.any_of(
            calls.all_of([compare(">=", value, start), compare("<=", value, end)])
            for start, end in ranges
        )

    def _in(self, node: exp.In) -> Term:
        items = node.expressions
        if query := node.args.get("query"):
            return self._any(node.this, "==", query)
        if len(items) == 1 and isinstance(items[0], QUERIES):
            return self._any(node.this, "==", items[0])
        if container := node.args.get("field"):
            return self.call("contains", container, node.this)
        if not items:
            raise SchemaError("IN needs at least one value")
        return is_in(self.term(node.this), [self.term(item) for item in items])

    def _case(self, node: exp.Case) -> Term:
        subject = node.this and self.term(node.this)

        def holds(test: exp.Expr) -> Term:
            if subject:
                return compare("==", subject, self.term(test))
            with at(test):
                return as_choice(self.term(test))

        cases = [(holds(when.this), self.term(when.args["true"])) for when in node.args["ifs"]]
        otherwise = node.args.get("default")
        return case(cases, self.term(otherwise) if otherwise else constant(None))

    def _cast(self, node: exp.Cast) -> Term:
        term, kind = self.term(node.this), node.args["to"].meta["type"]
        is_strict = not isinstance(node, exp.TryCast)
        if is_strict and isinstance(kind, types.Duration) and is_literal(term, types.string):
            return parse_interval(term.value)
        if term.type is types.string and kind is types.binary:
            blob = calls.function("codec.unescape", term)
            return evaluated(blob) if isinstance(term, Const) else blob
        if term.type is types.binary and kind is types.string and is_strict:
            escaped = calls.function("codec.encode", term, encoding="blob")
            return calls.coalesce(convert(term, kind, strict=False), escaped)
        spelling = node.args["to"].meta["text"]
        if is_json(term) or _JSON_TYPE.search(spelling):
            from tabular.query.functions import json

            return json.cast(term, kind, spelling if _JSON_TYPE.search(spelling) else "", is_strict)
        return convert(term, kind, is_strict)

    # Lists and structs

    def _list(self, node: exp.Array) -> Term:
        if [type(x) for x in node.expressions] != [exp.Comprehension]:
            return self.call("list_value", *node.expressions)
        from tabular.query.binder.lambdas import comprehension

        return comprehension(self, node.expressions[0])

    def _struct(self, node: exp.Struct) -> Term:
        return self.call("struct_pack", *node.expressions)

    def _dot(self, node: exp.Dot) -> Term:
        right = node.expression
        if isinstance(right, exp.Anonymous):
            arguments = [node.this, *right.expressions]
            if aggregate_calls.reads_many_rows(
                written := WrittenCall(right.name.lower(), arguments)
            ):
                return aggregate_calls.call(self, written)
            return self.call(written.name, *arguments)
        if not isinstance(right, exp.Identifier):
            raise unsupported("* in this place" if right.is_star else "this name", node)
        # Before a method's name, sqlglot leaves the name of a column as bare words.
        parts = list(flatten_chain(node, exp.Dot))
        if all(isinstance(part, exp.Identifier) for part in parts):
            return self._bind_path(parts)
        return field_of(self.term(node.this), right.name)

    def _index(self, node: exp.Bracket) -> Term:
        if len(node.expressions) != 1:
            raise SchemaError("give one index in each pair of brackets")
        (index,) = node.expressions
        whole = self.term(node.this)
        is_tensor = isinstance(whole.type, types.TensorType)
        if not isinstance(index, exp.Slice):
            pick = (
                tensor.element if is_tensor else partial(scalar_calls.build_scalar, "list_extract")
            )
            return pick(whole, self.term(index))
        step = [self.term(index.args["step"])] if index.args.get("step") else []
        start: Term = constant(1)
        stop: Term = constant(-1)
        if step and not is_tensor:  # a negative step starts from the end
            is_back = compare("<", step[0], constant(0))
            start, stop = calls.choose(is_back, stop, start), calls.choose(is_back, start, stop)
        start = self.term(index.this) if index.this else start
        stop = self.term(index.expression) if index.expression else stop
        cut = tensor.part if is_tensor else partial(scalar_calls.build_scalar, "list_slice")
        return cut(whole, start, stop, *step)

    # Subqueries

    def subquery(
        self,
        kind: Literal["scalar", "exists", "any"],
        node: exp.Expr,
        operands: Sequence[Term] = (),
        test: str = "==",
    ) -> Term:
        boundary, context = self.scope.inside()
        if node.args.get("alias"):
            raise unsupported("an alias in this place", node.args["alias"])
        relation = context.statement.plan_query(node, context)
        values = tuple(relation.terms)
        fields = getattr(values[0].type, "fields", ())
        if len(values) == 1 and fields and operands and len(fields) == len(operands):
            is_whole = len(fields) == 1 and isinstance(operands[0].type, types.Struct)
            values = values if is_whole else tuple(field_of(values[0], x) for x, _ in fields)
        if kind != "exists" and len(values) != (wanted := len(operands) or 1):
            raise QueryError(f"this subquery must have {wanted} column(s), not {len(values)}", node)
        for operand, value in zip(operands, values, strict=False):
            compare(test, operand, value)
        used = used_outers(relation.plan, boundary.arguments)
        outers, arguments = tuple(used), tuple(used.values())
        result = values[0].type if kind == "scalar" else dtypes.bool_
        found = Subquery(result, kind, relation.plan, values, outers, arguments, (*operands,), test)
        return mark_json(found) if kind == "scalar" and relation.fields[0].is_json else found

    def _collected(self, node: exp.Anonymous) -> Term:
        """`ARRAY(subquery)`: a list of its one column."""
        if len(node.expressions) != 1 or not isinstance(node.expressions[0], QUERIES):
            raise SchemaError("ARRAY takes one subquery; write a list of values as [a, b]")
        (query,) = node.expressions
        items = exp.Anonymous(
            this="list", expressions=[exp.PositionalColumn(this=exp.Literal.number(1))]
        )
        if len(self.scope.context.statement.plan_query(query, self.scope.inside()[1]).fields) != 1:
            raise QueryError("this subquery must have 1 column", query)
        source = exp.From(this=exp.Subquery(this=query.copy()))
        found = self.subquery("scalar", exp.Select(expressions=[items], from_=source))
        return calls.coalesce(found, constant([]))

    def _function(self, node: exp.Expr) -> Term:
        if isinstance(node, exp.Anonymous) and node.name.lower() == "exists":
            if len(node.expressions) != 1 or not isinstance(node.expressions[0], QUERIES):
                raise SchemaError("EXISTS takes one subquery")
            return self.subquery("exists", node.expressions[0])
        if isinstance(node, exp.Anonymous) and node.name.lower() == "array":
            return self._collected(node)
        written = as_written(node)
        if aggregate_calls.reads_many_rows(written):
            return aggregate_calls.call(self, written)
        return scalar_calls.call(self, written)


_BINDERS: dict[type[exp.Expr], Callable[[Binder, Any], Term]] = {
    **dict.fromkeys(OPERATORS, Binder._operator),
    **dict.fromkeys(TESTS, Binder._comparison),
    **dict.fromkeys(CALLS, Binder._function),
    **dict.fromkeys((exp.And, exp.Or), Binder._connective),
    **dict.fromkeys((exp.Cast, exp.TryCast), Binder._cast),
    **dict.fromkeys(
        (exp.Subquery, exp.Select, exp.Values, exp.Union, exp.Intersect, exp.Except),
        lambda self, node: self.subquery("scalar", node),
    ),
    exp.Exists: lambda self, node: self.subquery("exists", node.this),
    exp.Literal: Binder._literal,
    exp.RawString: lambda self, node: constant(node.this),
    exp.HexString: Binder._bytes,
    exp.Boolean: lambda self, node: constant(node.this),
    exp.Null: lambda self, node: constant(None),
    exp.Placeholder: lambda self, node: self.scope.context.statement.parameters.term(node.name),
    exp.Column: Binder._column,
    exp.Identifier: lambda self, node: self._bind_path([node]),
    exp.PositionalColumn: Binder._numbered_column,
    exp.Columns: Binder._expanded_column,
    exp.Paren: lambda self, node: self.operand(node.this),
    exp.Neg: Binder._negative,
    exp.Not: lambda self, node: calls.negate(self.condition(node.this)),
    exp.Escape: Binder._escape,
    exp.Is: Binder._is,
    exp.NullSafeEQ: Binder._not_distinct,
    exp.NullSafeNEQ: lambda self, node: calls.negate(self._not_distinct(node)),
    exp.Between: Binder._between,
    exp.In: Binder._in,
    exp.Case: Binder._case,
    exp.Array: Binder._list,
    exp.Tuple: lambda self, node: self.call("row", *node.expressions),
    exp.Struct: Binder._struct,
    exp.Dot: Binder._dot,
    exp.Bracket: Binder._index,
    exp.AtTimeZone: lambda self, node: self.call("timezone", node.args["zone"], node.this),
}
_BINDERS |= {x: recursive(_BINDERS[x]) for x in _BINDERS.keys() - {exp.Column, exp.Literal}}


def _number(text: str) -> Term:
    if len(text) < 19 and text.isascii() and text.isdigit():
        return constant(int(text))
    text = text.replace("_", "")
    try:
        value = decimal.Decimal(text)
    except decimal.InvalidOperation:
        raise SchemaError(f"{text} is not a number") from None
    digits = text.lstrip("-0").replace(".", "")
    if "e" in text.lower() or len(digits) > types.DECIMAL_DIGITS:
        if math.isinf(float(value)):
            raise SchemaError("this number is too large for a float64")
        return constant(float(value), dtypes.float64)
    is_int64 = "." not in text and -(2**63) <= value < 2**63
    return constant(int(value) if is_int64 else value)


def field_of(struct: Term, name: str) -> Term:
    return scalar_calls.build_scalar("struct_extract", struct, constant(name))


def make_sort_key(node: exp.Expr, term: Term) -> SortKey:
    """A key in the direction of this item of an ORDER BY."""
    return SortKey(term, bool(node.args.get("desc")), not node.args.get("nulls_first"))


def position(node: exp.Expr, count: int) -> int:
    """The index that a column's number stands for."""
    text = node.name if isinstance(node, exp.Literal) and not node.is_string else ""
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= count):
        raise QueryError(f"expected the number of a column, from 1 to {count}", node)
    return int(text) - 1


def flatten_chain(node: exp.Expr, kind: type[exp.Expr]) -> Iterator[exp.Expr]:
    """The operands of a run of one operator, however long it is."""
    pending = [node]
    while pending:
        part = pending.pop()
        if type(part) is kind:
            pending += part.expression, part.this
        else:
            yield part


def forbid(terms: Sequence[Term], node: exp.Expr, place: str, *kinds: type[Term]) -> None:
    """Refuse these kinds of term, by default all that need other rows, in some place."""
    refused = kinds or tuple(_SPECIAL_TERMS)
    if found := find(terms, refused):
        what = next(name for kind, name in _SPECIAL_TERMS.items() if isinstance(found[0], kind))
        raise QueryError(f"{place} cannot contain {what}", node)
