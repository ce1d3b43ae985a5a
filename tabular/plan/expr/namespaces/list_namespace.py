"""`Expr.list`: working on the list or the map in each row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from tabular import dtypes
from tabular.column import Schema, types
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, item_type, require_choice
from tabular.plan import calls, lambdas, sequence_terms, window_terms
from tabular.plan.expr.base import ExprBase, Named, as_expr, flattened, whole_number
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.plan.expr.nested import NestedSchema, concat_items, element
from tabular.plan.literals import constant
from tabular.plan.node_builder import as_list
from tabular.plan.terms import Const, Items, Reduce, Term, Window, contains, inputs_first
from tabular.tensors.layout import as_integers

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class ListNamespace(Namespace):
    """A null list gives a null. Totals skip null items, and are null if there is no other.

    >>> import tabular as tb
    >>> scores = tb.col("scores").list
    >>> games = tb.Frame({"scores": [[3, None, 1], []]})
    >>> games.select(n=scores.len(), total=scores.sum(), last=scores.last()).to_dict()
    {'n': [3, 0], 'total': [4, None], 'last': [1, None]}
    """

    def len(self) -> Expr:
        """The number of items, nulls included."""
        return self._call("list.len")

    def get(self, index: int | Expr, *, null_on_oob: bool = False) -> Expr:
        """The item at a position from 0, or from the end if negative. Past the end it raises."""
        return self._call("list.get", as_expr(index), strict=not null_on_oob)

    __getitem__ = get
    __iter__ = None  # or Python would index it for ever

    def first(self) -> Expr:
        """The first item; null for an empty list."""
        return self.get(0, null_on_oob=True)

    def last(self) -> Expr:
        """The last item; null for an empty list."""
        return self.get(-1, null_on_oob=True)

    def slice(self, offset: int | Expr, length: int | Expr | None = None) -> Expr:
        """`length` items, or all, from a position that counts from the end if negative."""
        return self._slice("list.slice", offset, length)

    def head(self, n: int | Expr = 5) -> Expr:
        """The first `n` items, or all but the last `-n`."""
        return self._call("list.head", as_expr(n))

    def tail(self, n: int | Expr = 5) -> Expr:
        """The last `n` items, or all but the first `-n`."""
        return self._call("list.tail", as_expr(n))

    def gather(self, indices: Sequence[int] | str | Expr, *, null_on_oob: bool = False) -> Expr:
        """The items at some positions, as by `get`. A list column gives each row its own."""
        positions = as_expr(indices if isinstance(indices, str | ExprBase) else list(indices))
        return self._call("list.gather", positions, strict=not null_on_oob, wrap=True)

    def gather_every(self, n: int | Expr, offset: int | Expr = 0) -> Expr:
        """Every `n`th item, from the one at `offset`."""

        def build(lists: Term, step: Term, start: Term) -> Term:
            is_bad = [calls.compare("<", step, constant(1)), calls.compare("<", start, constant(0))]
            step = calls.refusing(
                step, calls.any_of(is_bad), "n must be from 1 up, and offset from 0"
            )
            return lambdas.pick(lists, lambdas.int_range(start, lambdas.length(lists), step))

        return self._expr._derive("list.gather_every", build, as_expr(n), as_expr(offset))

    def item(self, *, allow_empty: bool = False) -> Expr:
        """The only item. A longer list raises, and so does an empty one unless it is allowed."""

        def build(lists: Term) -> Term:
            is_bad = calls.compare(">" if allow_empty else "!=", lambdas.length(lists), constant(1))
            checked = calls.refusing(lists, is_bad, "a list does not have just one item")
            return calls.function("list.get", checked, constant(0), strict=False)

        return self._expr._derive("list.item", build)

    def shift(self, n: int | Expr = 1) -> Expr:
        """The items moved `n` places later, or earlier if negative, with nulls in the gap."""
        return self._expr._derive("list.shift", _shift, as_expr(n))

    def diff(self, n: int = 1, null_behavior: str = "ignore") -> Expr:
        """Each item less the one `n` places before it. "drop" leaves out those that have none."""
        n = whole_number("n", n, -inf)
        require_choice("null_behavior", null_behavior, ("ignore", "drop"))
        changes = self._expr._derive(
            "list.diff",
            lambda x: lambdas.map_items(_difference, x, _shift(x, constant(n))),
        )
        if null_behavior == "ignore" or not n:
            return changes
        return changes.list.slice(n) if n > 0 else changes.list.head(n)

    def eval(self, expr: Expr, *, parallel: bool = False) -> Expr:
        """An expression of `tb.element()` for each list, as if that were a column of its own.

        Aggregates and windows see one list at a time. Other columns give their row's value.

        >>> import tabular as tb
        >>> marks = tb.Frame({"x": [[30, 10, 20], [5]], "by": [10, 5]})
        >>> scaled, ranks = tb.element() // tb.col("by"), tb.element().rank("dense")
        >>> marks.select(a=tb.col("x").list.eval(scaled), b=tb.col("x").list.eval(ranks)).to_dict()
        {'a': [[3, 1, 2], [1]], 'b': [[3, 1, 2], [1]]}
        """
        return self._of_element("eval", expr, partial(_evaluate, always_list=True))

    def agg(self, expr: Expr) -> Expr:
        """As `eval`, but an aggregate gives its value rather than a list of one."""
        return self._of_element("agg", expr, partial(_evaluate, always_list=False))

    def filter(self, predicate: Expr) -> Expr:
        """The items for which an expression of `tb.element()` is true.

        >>> import tabular as tb
        >>> above = tb.col("x").list.filter(tb.element() > tb.element().mean())
        >>> tb.Frame({"x": [[1, 5, None, 6], []]}).select(above).to_dict()
        {'x': [[5, 6], []]}
        """

        def build(lists: Term, item: Term, condition: Term) -> Term:
            condition = window_terms.without_items(condition)
            return lambdas.keep(lists, *lambdas.per_list({item: lists}, condition))

        return self._of_element("filter", predicate, build)

    def _of_element(self, name: str, body: Expr, build: Callable[[Term, Term, Term], Term]) -> Expr:
        expr = self._expr
        if not isinstance(body, ExprBase):
            raise SchemaError(f"list.{name} takes an expression of tb.element(), not {body!r:.60}")

        def bind(schema: Schema) -> list[Named]:
            def of(lists: Term) -> Term:
                item = lambdas.each_item(lists)
                bound = body._bind(NestedSchema(schema, element=item))
                if len(bound) != 1:
                    raise SchemaError(f"list.{name} takes one expression, not {len(bound)}")
                return build(lists, item, bound[0].term)

            return expr._derive(name, of)._bind(schema)

        return type(expr)(bind, f"{expr!r}.list.{name}({body!r})")

    def contains(self, item: Any) -> Expr:
        """Whether some item equals this; null if this is null."""
        return self._expr._derive(
            "list.contains", lambda x, y: calls.look_up("list.contains", x, y), item
        )

    def count_matches(self, element: Any) -> Expr:
        """How many items equal this, or for None how many are null."""

        def build(lists: Term, wanted: Term) -> Term:
            found = calls.look_up("list.count_matches", lists, wanted)
            if isinstance(wanted, Const) and wanted.value is not None:
                return found
            sizes = map(lambdas.length, (lists, calls.function("list.drop_nulls", lists)))
            return calls.coalesce(found, calls.apply("subtract", *sizes))

        return self._expr._derive("list.count_matches", build, element)

    def any(self, *, ignore_nulls: bool = True) -> Expr:
        """Whether some item is true. Unless nulls are ignored, they make "no" a null."""
        return self._expr._derive("list.any", partial(_has_truth, True, ignore_nulls))

    def all(self, *, ignore_nulls: bool = True) -> Expr:
        """Whether no item is false. Unless nulls are ignored, they make "yes" a null."""
        return ~self._expr._derive("list.all", partial(_has_truth, False, ignore_nulls))

    def join(self, separator: str, *, ignore_nulls: bool = True) -> Expr:
        """The strings of each list as one."""
        return self._call("list.join", separator=separator, ignore_nulls=ignore_nulls)

    def sum(self) -> Expr:
        """The total. One that is out of range raises."""
        return self._call("list.sum", strict=True)

    def mean(self) -> Expr:
        """The average, as float64."""
        return self._call("list.mean")

    def median(self) -> Expr:
        """The middle item, or the mean of the middle two."""
        return self.agg(element().median())

    def var(self, ddof: int = 1) -> Expr:
        """The variance of a sample; `ddof=0` for that of a population."""
        return self.agg(element().var(ddof))

    def std(self, ddof: int = 1) -> Expr:
        """The standard deviation of a sample; `ddof=0` for that of a population."""
        return self.agg(element().std(ddof))

    def arg_min(self) -> Expr:
        """The position, from 0, of the first least item."""
        return self._call("list.arg_extreme", greatest=False)

    def arg_max(self) -> Expr:
        """The position, from 0, of the first greatest item."""
        return self._call("list.arg_extreme", greatest=True)

    def min(self) -> Expr:
        """The least item."""
        return self._call("list.extreme", greatest=False)

    def max(self) -> Expr:
        """The greatest item. NaN is above all else."""
        return self._call("list.extreme", greatest=True)

    def sort(self, *, descending: bool = False, nulls_last: bool = True) -> Expr:
        """The items in order."""
        return self._call("list.sort", descending=descending, nulls_last=nulls_last)

    def reverse(self) -> Expr:
        """The items in the opposite order."""
        return self._call("list.reverse")

    def unique(self, *, maintain_order: bool = True) -> Expr:
        """The first of each value. Their order is always kept."""
        return self._call("list.unique")

    def n_unique(self) -> Expr:
        """The number of distinct items, of which null is one."""
        return self.unique().list.len()

    def drop_nulls(self) -> Expr:
        """The items that are not null."""
        return self._call("list.drop_nulls")

    def concat(self, *others: Any) -> Expr:
        """This list followed by other lists and single values. A string names a column."""

        def build(lists: Term, *more: Term) -> Term:
            whole = (
                calls.cast(x, types.List(item_type(x.type))) if _is_like_list(x) else x
                for x in more
            )
            return concat_items([calls.cast(lists, types.List(item_type(lists.type))), *whole])

        return self._expr._derive("list.concat", build, *map(as_expr, flattened(others)))

    def set_union(self, other: Any) -> Expr:
        """The distinct items of this list and then of the other. Null is a value in any set.

        >>> import tabular as tb
        >>> tb.Frame({"a": [[2, 1, 2]]}).select(tb.col("a").list.set_union([3, 1])).to_dict()
        {'a': [[2, 1, 3]]}
        """
        return self._set("union", other)

    def set_intersection(self, other: Any) -> Expr:
        """The distinct items of this list that the other has too."""
        return self._set("intersection", other)

    def set_difference(self, other: Any) -> Expr:
        """The distinct items of this list that the other lacks."""
        return self._set("difference", other)

    def set_symmetric_difference(self, other: Any) -> Expr:
        """The distinct items that just one of the two lists has."""
        return self._set("symmetric_difference", other)

    def _set(self, operation: str, other: Any) -> Expr:
        given = as_expr(
            list(other) if isinstance(other, tuple | set | frozenset | range) else other
        )
        return self._call("list.set_operation", given, operation=operation)

    def explode(self, *, empty_as_null: bool = False, keep_nulls: bool = True) -> Expr:
        """A row for each item, as by `Expr.explode`."""
        return self._expr.explode(empty_as_null=empty_as_null, keep_nulls=keep_nulls)

    def to_struct(self, fields: Sequence[str]) -> Expr:
        """A struct of the first items under these names. A list that is too long raises."""
        names = tuple(flattened([fields]))

        def build(lists: Term) -> Term:
            is_long = calls.compare(">", lambdas.length(lists), constant(len(names)))
            reason = f"a list has more items than the {len(names)} fields; cut it with list.head"
            packed = as_struct(calls.refusing(lists, is_long, reason), names)
            return calls.only_if(packed, calls.is_not_null(lists))

        return self._expr._derive("list.to_struct", build)

    def to_map(self) -> Expr:
        """A map from structs of a key and a value. A key that is null or repeated raises."""
        return self._call("list.to_map", strict=True)

    def to_tensor(self, shape: int | Sequence[int], *, strict: bool = True) -> Expr:
        """Each list as a tensor cell. One of another shape raises, or is null unless `strict`."""

        def build(term: Term) -> Term:
            dtype = item_type(term.type)
            while isinstance(dtype, types.List | types.TensorType):
                dtype = item_type(dtype)
            if not isinstance(dtype, DType):
                raise SchemaError(f"a tensor cannot hold {dtype}; cast the list first")
            return calls.cast(term, types.TensorType(dtype, as_integers(shape, "a size")), strict)

        return self._expr._derive("list.to_tensor", build)

    def keys(self) -> Expr:
        """A list of a map's keys."""
        return self._call("list.map_side", side="key")

    def values(self) -> Expr:
        """A list of a map's values."""
        return self._call("list.map_side", side="value")

    def lookup(self, key: Any) -> Expr:
        """The value that a map has for a key, or null."""
        return self._expr._derive(
            "list.lookup", lambda x, y: calls.look_up("list.lookup", x, y), key
        )


def _is_like_list(term: Term) -> bool:
    return isinstance(term.type, types.Map | types.TensorType) or term.type is types.null


def _shift(lists: Term, by: Term) -> Term:
    start = calls.apply("negative", calls.cast(by, dtypes.int64))
    stop = calls.apply("add", start, lambdas.length(lists))
    return lambdas.pick(lists, lambdas.int_range(start, stop))


def _difference(*items: Term) -> Term:
    """Of integers it is an int64, so that it can be negative."""
    return calls.apply(
        "subtract", *(calls.cast(x, dtypes.int64) if is_integer(x.type) else x for x in items)
    )


def _has_truth(truth: bool, ignore_nulls: bool, lists: Term) -> Term:
    calls.as_condition(lambdas.each_item(lists))
    found = calls.function("list.contains", lists, constant(truth))
    if ignore_nulls:
        return found
    has_no_null = calls.is_null(calls.function("list.find_null", lists))
    return calls.only_if(found, calls.any_of([found, has_no_null]))


def _evaluate(lists: Term, item: Term, body: Term, always_list: bool) -> Term:
    body = sequence_terms.as_sequence(body) if always_list else body
    outside = inputs_first(body, lambda x: () if isinstance(x, Reduce) else x.children)
    is_single = contains(body, Reduce) and not any(x == item or type(x) is Window for x in outside)
    if contains(body, Items):
        result = lambdas.per_list({item: lists}, as_list(body))[1]
        return calls.only_if(result, calls.is_not_null(lists))
    items, result = lambdas.per_list({item: lists}, body)
    if not is_single:
        return lambdas.transform(items, result)
    result = calls.function("list.pack", result) if always_list else result
    return calls.only_if(result, calls.is_not_null(lists))


def as_struct(lists: Term, names: Sequence[str]) -> Term:
    """A field for each of the first items, null where there is none."""
    items = (
        calls.function("list.get", lists, constant(k), strict=False) for k in range(len(names))
    )
    return calls.function("struct.pack", *items, names=tuple(names))
