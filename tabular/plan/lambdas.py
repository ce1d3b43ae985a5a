"""Builds terms with lambdas over the items of lists, by closure conversion.

A body is an ordinary term in which a `Parameter` stands for an item. Closing it makes whatever else
it reads an argument of the call, so the optimiser needs to know nothing of lambdas.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeAlias

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import item_type
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Const, Lambda, Reduce, Ref, Term, Window, find, rewrite
from tabular.records import frozen

#: Parameters, and the lists through which they run side by side.
Bindings: TypeAlias = Mapping[Term, Term]


@frozen(eq=False)
class Parameter(Ref):
    """A variable of a lambda that is not yet closed. Its `key` tells it from others of its name."""

    key: object


def parameter(kind: DataType, name: str = "element") -> Term:
    return Parameter(kind, name, object())


def each_item(lists: Term, name: str = "element") -> Term:
    return parameter(item_type(lists.type), name)


def reads(term: Term, parameters: Container[Term]) -> bool:
    return any(part in parameters for part in find([term], Parameter))


def length(lists: Term) -> Term:
    return calls.function("list.len", lists)


def int_range(start: Term | int, stop: Term, step: Term | int = 1, inclusive: bool = False) -> Term:
    bounds = (constant(x) if isinstance(x, int) else x for x in (start, stop, step))
    return calls.function("list.range", *bounds, inclusive=inclusive)


def pick(lists: Term, positions: Term, wrap: bool = False) -> Term:
    """The items at some positions from 0, with null for one that the list does not have."""
    return calls.function("list.gather", lists, positions, strict=False, wrap=wrap)


def map_items(build: Callable[..., Term], *lists: Term) -> Term:
    """`transform`, for a body that Python builds from an item of each list."""
    items = {each_item(x): x for x in lists}
    return transform(items, build(*items))


def transform(items: Bindings, body: Term) -> Term:
    """A list of the body's value for each item."""
    if body in items and isinstance(items[body].type, types.List):
        return items[body]
    items, body = _gather_lookups(items, body)
    return _close("list.transform", items, body)


def keep(lists: Term, items: Bindings, condition: Term) -> Term:
    """The items of `lists` beside which a condition holds."""
    return calls.function("list.filter", lists, transform(items, calls.as_test(condition)))


def fold(items: Bindings, accumulator: Term, initial: Term, body: Term) -> Term:
    """The last value of the body, which takes its own previous one as the `accumulator`."""
    return _close("list.reduce", items, body, {accumulator: initial})


def _close(name: str, items: Bindings, body: Term, given: Bindings | None = None) -> Term:
    own = {**items, **(given or {})}
    used = set(find([body], Parameter))
    lists = {x: items[x] for k, x in enumerate(items) if not k or x in used}
    arguments = lists | dict(given or {})
    unguarded = set(calls.unconditional_parts(body)) if body.can_fail else set()

    def capture(part: Term) -> Term | None:
        if isinstance(part, Const):
            return part
        if part not in arguments:
            if not isinstance(part, Call):
                if reads(part, own):
                    raise SchemaError(
                        "an aggregate, a window, a subquery or UNNEST cannot read the parameter"
                        " of a lambda"
                    )
                arguments[part] = part
            elif not _is_hoisted(part, own) or (part.can_fail and part not in unguarded):
                return None
            else:
                has_items = calls.compare(">", length(next(iter(lists.values()))), constant(0))
                guarded = calls.choose(has_items, part, constant(None)) if part.can_fail else part
                arguments[part] = guarded
        return Lambda.argument(part.type, list(arguments).index(part))

    closed = Lambda(rewrite(body, capture))
    strict = closed.term.can_fail or len(lists) > 1
    return calls.function(name, *arguments.values(), body=closed, lists=len(lists), strict=strict)


def _is_hoisted(call: Call, parameters: Container[Term]) -> bool:
    """Whether to compute a call once for a row, rather than copy a nested value for each item."""
    nested = (types.NestedType, types.TensorType)
    is_heavy = any(isinstance(x.type, nested) and x.reads_columns for x in call.arguments)
    return is_heavy and not reads(call, parameters)


def _gather_lookups(items: Bindings, body: Term) -> tuple[Bindings, Term]:
    """`other[i]` as one more list to run through, so that `other` is not copied for each `i`."""
    more = dict(items)

    def gathered(part: Term) -> Term | None:
        if not (isinstance(part, Call) and part.function == "list.get") or part.can_fail:
            return None
        other, index = part.arguments
        if reads(other, items) or not other.reads_columns or not reads(index, items):
            return None
        present = calls.function("list.concat", other, ignore_nulls=True)
        more[item := parameter(part.type)] = pick(present, transform(items, index), wrap=True)
        return item

    return more, rewrite(body, gathered)


def per_list(items: Bindings, term: Term) -> tuple[Bindings, Term]:
    """A term whose aggregates and windows of the items each see one list, for `transform`.

    An aggregate becomes a value of the row, and a window one more list to run through.
    """
    more = dict(items)

    def lift(part: Term) -> Term | None:
        if not isinstance(part, Reduce | Window):
            return None
        if part.reads_columns and not reads(part, items):
            return part
        inner = part.map_children(lambda child: rewrite(child, lift))
        lists, body = _over_lists(more, inner)
        if isinstance(inner, Window):
            result = calls.function(
                "list.transform", *lists, body=body, lists=len(lists), strict=False
            )
            more[item := parameter(part.type)] = result
            return item
        assert isinstance(inner, Reduce)
        if inner.function != "list":
            return calls.function("list.aggregate", *lists, body=body)
        values = transform(more, inner.arguments[0])
        return values if inner.where is None else keep(values, more, inner.where)

    return more, rewrite(term, lift)


def _over_lists(items: Bindings, term: Term) -> tuple[Sequence[Term], Lambda]:
    """A list for each input of an aggregate or a window, and the lambda that takes their items."""
    inputs = [*dict.fromkeys(x for x in term.children if not isinstance(x, Const))]
    arguments: dict[Term, Term] = {x: Lambda.argument(x.type, k) for k, x in enumerate(inputs)}
    lists = [transform(items, x) for x in inputs or [constant(True, dtypes.bool_)]]
    return lists, Lambda(term.map_children(lambda x: arguments.get(x, x)))


def aggregate_items(lists: Term, build: Callable[[Term], Term]) -> Term:
    """A formula of aggregates, which Python builds from an item, for each list."""
    item = each_item(lists)
    items, result = per_list({item: lists}, build(item))
    if reads(result, items):
        raise SchemaError("this aggregate does not give one value for a list")
    return calls.only_if(result, calls.is_not_null(lists))


def apply_to_items(name: str, *arguments: Term) -> Term:
    """An op of lists of one length, and of values that go with every item, at any depth."""
    operands = [each_item(x) if isinstance(x.type, types.List) else x for x in arguments]
    items = {x: lists for x, lists in zip(operands, arguments, strict=True) if x is not lists}
    if not items or any(isinstance(x.type, types.TensorType) for x in arguments):
        return calls.apply(name, *arguments)
    return transform(items, apply_to_items(name, *operands))
