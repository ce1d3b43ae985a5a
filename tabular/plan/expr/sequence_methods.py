"""The methods of `Expr` that change the number or the order of its rows, and those that bin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from itertools import pairwise
from math import isnan, nan
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self, cast

from tabular import dtypes
from tabular.column import Schema, types
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_number, require
from tabular.plan import calls, window_terms
from tabular.plan.expr.base import ExprBase, Named, as_expr, bind_each, whole_number
from tabular.plan.expr.window_methods import sort_keys
from tabular.plan.literals import constant
from tabular.plan.node_builder import reduce_rows, varies_by_row
from tabular.plan.terms import SortKey, Term

if TYPE_CHECKING:
    from tabular.plan import sequence_terms as sequences
else:

    class _Deferred:
        """Imports the module at its first use, since most queries do not need it."""

        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("tabular.plan.sequence_terms"), name)

    sequences = _Deferred()


class SequenceMethods(ExprBase):
    def _rearrange(self, label: str, build: Callable[..., Term], *others: Any) -> Self:
        """As `_derive`, for a `build` that takes its first term as rows."""
        return self._derive(label, lambda x, *y: build(sequences.as_sequence(x), *y), *others)

    def _listed(self, label: str, build: Callable[..., Term], *others: Any) -> Self:
        """The items of the list that `build` makes for a group."""
        return self._rearrange(label, lambda *x: sequences.items_of(build(*x), label), *others)

    def _cut_list(self, label: str, function: str, *counts: Any) -> Self:
        return self._listed(
            label, lambda *x: sequences.call_on_list(function, *x), *map(as_expr, counts)
        )

    def filter(self, condition: Any, *more: Any) -> Self:
        """Only the rows where every condition is true.

        >>> import tabular as tb
        >>> x = tb.col("x")
        >>> tb.Frame({"x": [3, -1, 4]}).select(x.filter(x > 0).sum()).item()
        7
        """
        return self._rearrange(
            "filter",
            lambda x, *tests: sequences.filter_items(x, calls.all_of(tests)),
            *map(as_expr, (condition, *more)),
        )

    def drop_nulls(self) -> Self:
        """Only the rows that are not null."""
        return self._rearrange(
            "drop_nulls", lambda x: sequences.filter_items(x, calls.is_not_null(x))
        )

    def drop_nans(self) -> Self:
        """Only the rows that are not NaN. Nulls stay."""
        return self._rearrange("drop_nans", _drop_nans)

    def sort(self, *, descending: bool = False, nulls_last: bool = True) -> Self:
        """The values in order. Other columns stay as they are; the frame's `sort` moves rows.

        >>> import tabular as tb
        >>> runs = tb.Frame({"k": ["a", "a", "a", "b"], "x": [9, 1, 2, 5]})
        >>> least = tb.col("x").sort().head(2)
        >>> runs.group_by("k").agg(least, total=least.sum()).sort("k").rows()
        [('a', [1, 2], 3), ('b', [5], 5)]
        """
        return self._rearrange(
            "sort",
            lambda x: sequences.sort_items(x, sort_keys([x], descending, nulls_last), "sort"),
        )

    def sort_by(
        self,
        by: Any,
        *more_by: Any,
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | Sequence[bool] = True,
        maintain_order: bool = True,
    ) -> Self:
        """The values in the order of other columns. Ties always keep their order."""

        def bind(schema: Schema) -> list[Named]:
            terms = [named.term for named in bind_each(schema, [by, *more_by])]
            if not (keys := sort_keys(terms, descending, nulls_last)):
                raise SchemaError("sorting needs at least one key")
            ordered = self._rearrange("sort_by", lambda x: sequences.sort_items(x, keys, "sort_by"))
            return ordered._bind(schema)

        return type(self)(bind, f"{self!r}.sort_by({', '.join(map(repr, [by, *more_by]))})")

    def arg_sort(self, *, descending: bool = False, nulls_last: bool = True) -> Self:
        """The positions, from 0, that would put the values in order."""

        def build(term: Term) -> Term:
            keys = sort_keys([term], descending, nulls_last)
            return sequences.sort_items(sequences.positions(term), keys, "arg_sort")

        return self._rearrange("arg_sort", build)

    def arg_true(self) -> Self:
        """The positions, from 0, of the true values."""
        return self._rearrange(
            "arg_true", lambda x: sequences.filter_items(sequences.positions(x), x)
        )

    def top_k_by(self, by: Any, k: int = 5, *, reverse: bool | Sequence[bool] = False) -> Self:
        """The values in the `k` rows where `by` is greatest, the greatest first."""
        descending = [not x for x in reverse] if isinstance(reverse, Sequence) else not reverse
        return self.sort_by(by, descending=descending).head(whole_number("k", k))

    def bottom_k_by(self, by: Any, k: int = 5, *, reverse: bool | Sequence[bool] = False) -> Self:
        """The values in the `k` rows where `by` is least, the least first."""
        return self.sort_by(by, descending=reverse).head(whole_number("k", k))

    def reverse(self) -> Self:
        """The values from last to first."""
        return self._cut_list("reverse", "list.reverse")

    def head(self, n: int | ExprBase = 10) -> Self:
        """The first `n` values, or all but the last `-n`."""
        return self._cut_list("head", "list.head", n)

    def tail(self, n: int | ExprBase = 10) -> Self:
        """The last `n` values, or all but the first `-n`."""
        return self._cut_list("tail", "list.tail", n)

    def slice(self, offset: int | ExprBase, length: int | ExprBase | None = None) -> Self:
        """`length` values, or all, from `offset`, which counts from the end if it is negative."""
        if not isinstance(length, ExprBase | None):
            length = whole_number("length", length)
        return self._cut_list("slice", "list.slice", offset, *([] if length is None else [length]))

    def get(self, index: int | ExprBase, *, null_on_oob: bool = False) -> Self:
        """The one value at a position from 0, or from the end if negative. Past the end it raises.

        >>> import tabular as tb
        >>> runs = tb.Frame({"name": ["a", "b"], "loss": [0.5, 0.25]})
        >>> runs.select(tb.col("name").get(tb.col("loss").arg_min())).item()
        'b'
        """

        def build(term: Term, position: Term) -> Term:
            item = sequences.call_on_list("list.get", term, position, strict=not null_on_oob)
            return sequences.nest(item)

        return self._rearrange("get", build, as_expr(index))

    def gather(self, indices: Any, *, null_on_oob: bool = False) -> Self:
        """The values at some positions, given as numbers or by an expression; see `get`."""
        if not isinstance(indices, ExprBase | str):
            indices = list(indices) if isinstance(indices, Iterable) else [indices]
            if odd := [
                x for x in indices if isinstance(x, bool) or not isinstance(x, Integral | None)
            ]:
                raise SchemaError(f"a position must be a whole number, not {odd[0]!r}")

        def build(term: Term, positions: Term) -> Term:
            if not isinstance(positions.type, types.List):
                positions = sequences.implode(positions)
            return sequences.call_on_list("list.gather", term, positions, strict=not null_on_oob)

        return self._listed("gather", build, as_expr(indices))

    def gather_every(self, n: int, offset: int = 0) -> Self:
        """Every `n`-th value, from the one at `offset`."""
        step, start = constant(whole_number("n", n, 1)), constant(whole_number("offset", offset))

        def build(term: Term) -> Term:
            lists = sequences.implode(term)
            positions = calls.function("list.range", start, calls.function("list.len", lists), step)
            return calls.function("list.gather", lists, positions, strict=False)

        return self._listed("gather_every", build)

    def explode(self, *, empty_as_null: bool = False, keep_nulls: bool = True) -> Self:
        """The items of all the lists. A null list gives a null, and an empty one nothing."""
        flags = {"empty_as_null": bool(empty_as_null), "keep_nulls": bool(keep_nulls)}
        return self._derive(
            "explode",
            lambda x: sequences.items_of(_aggregate("seq.explode", x, **flags), "explode"),
        )

    def unique(self, *, maintain_order: bool = True) -> Self:
        """The first of each value, a null too. Their order is always kept."""
        return self._listed("unique", lambda x: _aggregate("seq.unique", x))

    def unique_counts(self) -> Self:
        """How often each of the `unique` values occurs."""
        return self._rearrange("unique_counts", lambda x: _tally(x, False)[1])

    def value_counts(
        self, *, sort: bool = False, name: str | None = None, normalize: bool = False
    ) -> Self:
        """A struct of each value and its count, or its share if `normalize`.

        They are in the order of their first rows, or with `sort` the commonest first.
        """
        label = name or ("proportion" if normalize else "count")

        def count(named: Named) -> Named:
            if named.name == label:
                raise SchemaError(f"the values are named {label!r}; give the counts another name=")
            term = sequences.as_sequence(named.term)
            values, counts = _tally(term, bool(sort))
            if normalize:
                counts = calls.apply("divide", counts, reduce_rows("count", calls.is_null(term)))
            both = calls.function("struct.pack", values, counts, names=(named.name, label))
            return Named(named.name, both)

        return type(self)(lambda x: list(map(count, self._bind(x))), f"{self!r}.value_counts()")

    def is_last_distinct(self) -> Self:
        """Whether this is the last row with its value."""
        backwards: Any = self.reverse()
        return cast(Self, backwards.is_first_distinct().reverse())

    def rle_id(self) -> Self:
        """The number, from 0, of each row's run of equal values."""
        return self._rearrange("rle_id", lambda x: window_terms.window("seq.rle_id", x))

    def cut(
        self,
        breaks: Sequence[float],
        *,
        labels: Sequence[str] | None = None,
        left_closed: bool = False,
        include_breaks: bool = False,
    ) -> Self:
        """The label of each value's bin, as text; null for a null or NaN.

        A break belongs to the bin below it, unless `left_closed`. `include_breaks` gives a struct
        of the bin's upper `breakpoint`, by which bins sort, and its `category`.

        >>> import tabular as tb
        >>> tb.Frame({"age": [18, 30, None]}).select(tb.col("age").cut([18, 65])).to_dict()
        {'age': ['(-inf, 18]', '(18, 65]', None]}
        """
        edges = _rising("breaks", breaks)
        options = _bin_options(len(edges), labels, left_closed, include_breaks)
        return self._derive(
            "cut", lambda x: calls.function("bins.cut", _as_float(x), breaks=edges, **options)
        )

    def qcut(
        self,
        quantiles: Sequence[float] | int,
        *,
        labels: Sequence[str] | None = None,
        left_closed: bool = False,
        allow_duplicates: bool = False,
        include_breaks: bool = False,
    ) -> Self:
        """`cut` at these quantiles of the values, or into so many bins of equal count.

        Two quantiles with the same value are an error, unless `allow_duplicates`.
        """
        if isinstance(quantiles, Real):
            count = whole_number("the number of bins", quantiles, 1)
            quantiles = [k / count for k in range(1, count)]
        shares = _rising("quantiles", quantiles)
        if shares and not 0 <= shares[0] <= shares[-1] <= 1:
            raise SchemaError(f"quantiles are between 0 and 1, unlike {list(shares)}")
        options = _bin_options(len(shares), labels, left_closed, include_breaks)
        options |= {"quantiles": shares, "allow_duplicates": bool(allow_duplicates)}

        def build(term: Term) -> Term:
            term = _as_float(term)
            numbers = sequences.filter_items(term, calls.negate(calls.apply("isnan", term)))
            ordered = sequences.sort_items(numbers, [SortKey(numbers)], "sort")
            return calls.function("bins.qcut", *map(sequences.implode, (term, ordered)), **options)

        return self._listed("qcut", build)

    def hist(
        self,
        bins: Sequence[float] | None = None,
        *,
        bin_count: int | None = None,
        include_category: bool = False,
        include_breakpoint: bool = False,
    ) -> Self:
        """A row for each bin, with its count: between the edges `bins`, or in `bin_count` or 10.

        A bin has its upper edge, and the first has both. Either flag makes each row a struct.

        >>> import tabular as tb
        >>> tb.Frame({"x": [0, 1, 1, 4]}).select(tb.col("x").hist(bin_count=2)).to_dict()
        {'x': [3, 1]}
        """
        edges: tuple[float, ...] | int
        if bins is None:
            edges = whole_number("bin_count", 10 if bin_count is None else bin_count, 1)
        elif bin_count is not None or len(edges := _rising("bins", bins)) < 2:
            raise SchemaError("hist takes either two or more edges in bins, or a bin_count")
        options = {
            "bins": edges,
            "include_category": bool(include_category),
            "include_breakpoint": bool(include_breakpoint),
        }
        return self._listed(
            "hist", lambda x: sequences.call_on_list("bins.hist", _as_float(x), **options)
        )


def position_of(extreme: str, term: Term) -> Term:
    """The position in the row that `min_by` or `max_by` picks."""
    return reduce_rows(extreme, sequences.positions(term), term)


def _aggregate(name: str, term: Term, **options: Any) -> Term:
    """Of one value, too, which is then one row."""
    if not varies_by_row(term):
        term = sequences.items_of(sequences.implode(term), "lit")
    return sequences.reduce_items(name, [term], options, whole_rows=False)


def _tally(term: Term, sort: bool) -> list[Term]:
    """The distinct values, and their counts."""
    pairs = sequences.items_of(_aggregate("seq.value_counts", term, sort=sort), "value_counts")
    return [calls.function("struct.field", pairs, field=field) for field in ("value", "count")]


def _drop_nans(term: Term) -> Term:
    is_kept = calls.any_of([calls.is_null(term), calls.negate(calls.apply("isnan", term))])
    return sequences.filter_items(term, is_kept)


def _as_float(term: Term) -> Term:
    require(term.type, is_number(term.type), "numbers to put in bins")
    return calls.cast(term, dtypes.float64)


def _rising(name: str, values: Any) -> tuple[float, ...]:
    given = list(values) if isinstance(values, Iterable) else [None]
    numbers = tuple(float(x) if isinstance(x, Real) else nan for x in given)
    if any(map(isnan, numbers)) or any(a >= b for a, b in pairwise(numbers)):
        raise SchemaError(f"{name} must be numbers in rising order, unlike {values!r:.80}")
    return numbers


def _bin_options(
    breaks: int, labels: Sequence[str] | None, left_closed: bool, include_breaks: bool
) -> dict[str, Any]:
    if labels is not None:
        labels = (labels,) if isinstance(labels, str | Real) else tuple(labels)
        if len(labels) != breaks + 1 or not all(isinstance(label, str) for label in labels):
            raise SchemaError(f"there are {breaks + 1} bins, so labels needs {breaks + 1} strings")
    flags = {"left_closed": bool(left_closed), "include_breaks": bool(include_breaks)}
    return {"labels": labels, **flags}
