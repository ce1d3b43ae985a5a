"""The verbs of a frame. Each builds a plan, which `Frame` runs at once and `LazyFrame` later."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from tabular.column import Schema, types
from tabular.dtypes import DataType, bool_
from tabular.errors import SchemaError
from tabular.frame.group_by import GroupBy
from tabular.frame.join_verbs import JoinVerbs
from tabular.frame.time_verbs import TimeVerbs
from tabular.functions.scalar.arguments import require_choice, require_string
from tabular.plan import calls, node_builder, nodes, window_terms
from tabular.plan.expr.base import bind_each, bind_named, flattened, whole_number
from tabular.plan.expr.constructors import all_columns, col
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.window_methods import sort_keys
from tabular.plan.literals import constant
from tabular.plan.terms import SortKey, Term

if TYPE_CHECKING:
    from tabular.frame.eager import Frame

Columns: TypeAlias = str | Expr | Sequence[str | Expr]

# No count of rows can carry an index from here past int64, where it would wrap.
_FARTHEST_OFFSET = 2**62


class Verbs(JoinVerbs, TimeVerbs):
    def select(self, *exprs: Any, **named: Any) -> Self:
        """These columns alone. If all are aggregates the result is one row.

        >>> import tabular as tb
        >>> frame = tb.Frame({"a": [1, 2], "b": [3, 4]})
        >>> frame.select("b", total=tb.col("a") + tb.col("b")).to_dict()
        {'b': [3, 4], 'total': [4, 6]}
        """
        return self._then(node_builder.select(self._plan, bind_named(self.schema, exprs, named)))

    def with_columns(self, *exprs: Any, **named: Any) -> Self:
        """All the columns, with these added or put in the place of those of their names."""
        return self._replacing(bind_named(self.schema, exprs, named))

    def filter(self, *conditions: Any, **equalities: Any) -> Self:
        """The rows for which every condition is true. `name=value` asks for equality."""
        conditions = tuple(flattened(conditions))
        if any(isinstance(each, bool | np.bool_ | None) for each in conditions):
            raise SchemaError(
                "a condition must be an expression, as in tb.col('x').is_null(), or tb.lit(...)"
            )
        equal = [col(name).eq_missing(value) for name, value in equalities.items()]
        terms = [named.term for named in bind_each(self.schema, [*conditions, *equal])]
        return self._then(node_builder.filter_rows(self._plan, calls.all_of(terms)))

    def group_by(self, *keys: Any, maintain_order: bool = False, **named: Any) -> GroupBy[Self]:
        """Group the rows by keys of any type, null being one; follow it with `agg`.

        Groups come in any order, or with `maintain_order` in that of their first rows.
        """
        return GroupBy(self, bind_named(self.schema, keys, named), maintain_order)

    def sort(
        self,
        by: Any,
        *more_by: Any,
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | Sequence[bool] = True,
        maintain_order: bool = True,
    ) -> Self:
        """The rows in order. Ties always keep their order, and NaN is above every number."""
        keys = self._sort_keys([by, *more_by], descending, nulls_last)
        return self._then(node_builder.sort(self._plan, keys))

    def top_k(self, k: int, *, by: Any, reverse: bool | Sequence[bool] = False) -> Self:
        """The `k` rows with the greatest keys, the greatest first; nulls come last."""
        keys = self._sort_keys([by], reverse, True)
        return self._first_by([key._replace(descending=not key.descending) for key in keys], k)

    def bottom_k(self, k: int, *, by: Any, reverse: bool | Sequence[bool] = False) -> Self:
        """The `k` rows with the least keys, the least first; nulls come last."""
        return self._first_by(self._sort_keys([by], reverse, True), k)

    def _first_by(self, keys: list[SortKey], k: int) -> Self:
        return self._then(nodes.Slice(node_builder.sort(self._plan, keys), 0, whole_number("k", k)))

    def _sort_keys(
        self,
        by: Sequence[Any],
        descending: bool | Sequence[bool],
        nulls_last: bool | Sequence[bool],
    ) -> list[SortKey]:
        terms = [named.term for named in bind_each(self.schema, by)]
        if not terms:
            raise SchemaError("sorting needs at least one key")
        return sort_keys(terms, descending, nulls_last)

    def reverse(self) -> Self:
        """The rows from last to first."""
        keys = sort_keys([window_terms.window("row_number")], True, True)
        return self._then(node_builder.sort(self._plan, keys))

    def slice(self, offset: int, length: int | None = None) -> Self:
        """`length` rows, or all, from `offset`, which counts from the end if it is negative."""
        offset = whole_number("offset", offset, -inf)
        length = None if length is None else whole_number("length", length)
        return self._then(nodes.Slice(self._plan, offset, length))

    def head(self, n: int = 5) -> Self:
        """The first `n` rows."""
        return self.slice(0, n)

    def limit(self, n: int = 5) -> Self:
        """The first `n` rows."""
        return self.slice(0, n)

    def tail(self, n: int = 5) -> Self:
        """The last `n` rows."""
        return self.slice(-whole_number("n", n), n)

    def sample(
        self,
        n: int | None = None,
        *,
        fraction: float | None = None,
        with_replacement: bool = False,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> Self:
        """`n` random rows, or a fraction of them. They keep their order unless `shuffle`."""
        if fraction is None:
            n = 1 if n is None else whole_number("n", n)
        elif n is not None or not (isinstance(fraction, Real) and 0 <= fraction < inf):
            raise SchemaError("sample takes either n, or a fraction from 0 up")
        seed = None if seed is None else whole_number("seed", seed)
        return self._then(nodes.Sample(self._plan, n, fraction, with_replacement, shuffle, seed))

    def unique(
        self,
        subset: Columns | None = None,
        *,
        keep: Literal["first", "last", "any", "none"] = "first",
        maintain_order: bool = True,
    ) -> Self:
        """One row for each distinct value of `subset`, by default of all columns.

        `keep="none"` drops every row that has a twin. The order is kept whatever `maintain_order`.
        """
        require_choice("keep", keep, ("first", "last", "any", "none"))
        names = tuple(self._names(subset))
        return self._then(nodes.Distinct(self._plan, names, "first" if keep == "any" else keep))

    def value_counts(self, *columns: Any, name: str = "count") -> Self:
        """How often each distinct value of these columns, or of all, occurs; commonest first."""
        keys = bind_named(self.schema, columns or self.columns, {})
        counted = node_builder.summarise(
            self._plan, keys, {name: node_builder.reduce_rows("len")}, True
        )
        return self._then(node_builder.sort(counted, sort_keys([counted.ref(name)], True, True)))

    def rename(self, mapping: Mapping[str, str] | Callable[[str], str]) -> Self:
        """Rename columns, by a mapping from old names to new ones or by a function."""
        if callable(mapping):
            mapping = {name: mapping(name) for name in self.columns}
        elif not isinstance(mapping, Mapping):
            raise SchemaError(f"rename takes {{old: new}} or a function, not {mapping!r:.60}")
        self.schema.select(mapping)
        names = Schema((mapping.get(name, name), kind) for name, kind in self.schema.items())
        terms = dict(zip(names, self._plan.refs().values(), strict=True))
        return self._then(nodes.Project(self._plan, terms))

    def drop(self, *columns: Any, strict: bool = True) -> Self:
        """All the columns but these. A name that is not there is an error if `strict`."""
        given = [x for x in flattened(columns) if strict or not _is_missing(x, self.schema)]
        dropped = set(self._names(given))
        kept = [name for name in self.columns if name not in dropped]
        return self._then(nodes.Project(self._plan, self._plan.refs(kept)))

    def cast(
        self, dtypes: Mapping[Any, DataType | str] | DataType | str, *, strict: bool = True
    ) -> Self:
        """Convert all columns, or those of some names, types or selectors, as `Expr.cast` does."""
        wanted = dtypes if isinstance(dtypes, Mapping) else dict.fromkeys(self.columns, dtypes)
        return self.with_columns(
            (key if isinstance(key, Expr) else col(key)).cast(to, strict=strict)
            for key, to in wanted.items()
        )

    def drop_nulls(self, subset: Columns | None = None) -> Self:
        """The rows with no null in these columns, or in any."""
        present = (calls.is_not_null(self._plan.ref(name)) for name in self._names(subset))
        return self._then(nodes.Filter(self._plan, calls.all_of(present)))

    def fill_null(
        self, value: Any = None, strategy: str | None = None, limit: int | None = None
    ) -> Self:
        """`Expr.fill_null` on each column that can take the value in its own type.

        It is an error if none can. The strategy "mean" also makes floats of integers.
        """
        terms: dict[str, Term] = {}
        for name, kind in self.schema.items():
            expr = col(name).fill_null(value, strategy, limit)
            if isinstance(value, bool) and kind not in (bool_, types.null):
                continue
            with suppress(SchemaError):
                term = expr._bind(self.schema)[0].term
                are_decimals = all(isinstance(x, types.Decimal) for x in (kind, term.type))
                if (
                    kind in (term.type, types.null)
                    or are_decimals
                    or (strategy == "mean" and kind is not bool_)
                ):
                    terms[name] = term
        if self.schema and not terms:
            raise SchemaError(f"no column can be filled with {strategy or value!r}; cast one first")
        return self._replacing(terms)

    def fill_nan(self, value: Any) -> Self:
        """Replace NaN with `value`, which may be None, in every column of floats or float cells."""
        elements = {name: getattr(kind, "dtype", kind) for name, kind in self.schema.items()}
        floats = [name for name, kind in elements.items() if getattr(kind, "is_float", False)]
        return self.with_columns(col(floats).fill_nan(value))

    def sum(self) -> Self:
        """One row, with `Expr.sum` of every column."""
        return self.select(all_columns().sum())

    def mean(self) -> Self:
        """One row, with `Expr.mean` of every column."""
        return self.select(all_columns().mean())

    def median(self) -> Self:
        """One row, with `Expr.median` of every column."""
        return self.select(all_columns().median())

    def std(self, ddof: int = 1) -> Self:
        """One row, with `Expr.std` of every column."""
        return self.select(all_columns().std(ddof))

    def var(self, ddof: int = 1) -> Self:
        """One row, with `Expr.var` of every column."""
        return self.select(all_columns().var(ddof))

    def min(self) -> Self:
        """One row, with `Expr.min` of every column."""
        return self.select(all_columns().min())

    def max(self) -> Self:
        """One row, with `Expr.max` of every column."""
        return self.select(all_columns().max())

    def count(self) -> Self:
        """One row, with `Expr.count` of every column."""
        return self.select(all_columns().count())

    def explode(self, *columns: Any, empty_as_null: bool = True, keep_nulls: bool = True) -> Self:
        """A row for each item of the lists in these columns.

        An empty list gives a null if `empty_as_null`, and a null list if `keep_nulls`; else no row.

        >>> import tabular as tb
        >>> tb.Frame({"id": [1, 2], "tags": [["a", "b"], []]}).explode("tags").to_dict()
        {'id': [1, 1, 2], 'tags': ['a', 'b', None]}
        """
        if not (names := self._names(list(columns))):
            raise SchemaError("explode needs at least one column")
        plan = self._plan
        if bool(empty_as_null) != bool(keep_nulls):
            sizes = (calls.function("list.len", plan.ref(name)) for name in names)
            dropped = constant(None if empty_as_null else 0)
            is_dropped = calls.all_of(calls.not_distinct(size, dropped) for size in sizes)
            plan = nodes.Filter(plan, calls.negate(is_dropped))
        return self._then(nodes.Explode(plan, tuple(names), bool(empty_as_null or keep_nulls)))

    def unnest(self, *columns: Any, separator: str | None = None) -> Self:
        """Put the fields of struct columns in their place; `separator` joins the two names."""
        if separator is not None:
            require_string("separator", separator)
        structs = set(self._names(list(columns)))
        terms: list[tuple[str, Term]] = []
        for name, ref in self._plan.refs().items():
            if name not in structs:
                terms.append((name, ref))
                continue
            if not isinstance(ref.type, types.Struct):
                raise SchemaError(f"cannot unnest column {name!r}: it is {ref.type}, not a struct")
            prefix = "" if separator is None else name + separator
            for field, _ in ref.type.fields:
                terms.append((prefix + field, calls.function("struct.field", ref, field=field)))
        Schema((name, term.type) for name, term in terms)  # refuses a repeated name
        return self._then(nodes.Project(self._plan, dict(terms)))

    def unpivot(
        self,
        on: Columns | None = None,
        *,
        index: Columns = (),
        variable_name: str = "variable",
        value_name: str = "value",
    ) -> Self:
        """Stack the columns `on`, by default all but `index`, as pairs of name and value.

        >>> import tabular as tb
        >>> tb.Frame({"id": [7], "a": [1], "b": [2.5]}).unpivot(index="id").to_dict()
        {'id': [7, 7], 'variable': ['a', 'b'], 'value': [1.0, 2.5]}
        """
        kept = self._names(index)
        stacked = [name for name in self._names(on) if on is not None or name not in kept]
        if not stacked:
            raise SchemaError("unpivot has no columns to stack")
        names = list(Schema((name, types.null) for name in (*kept, variable_name, value_name)))
        shared = nodes.Shared(self._plan)

        def part(name: str) -> nodes.Plan:
            pair = {variable_name: constant(name), value_name: shared.ref(name)}
            return nodes.Project(shared, shared.refs(kept) | pair)

        return self._then(node_builder.union(list(map(part, stacked)), names))

    def with_row_index(self, name: str = "index", offset: int = 0) -> Self:
        """The frame with a first column that counts its rows from `offset`."""
        if name in self.schema:
            raise SchemaError(f"there is already a column {name!r}; give the index another name")
        if abs(first := whole_number("offset", offset, -inf)) > _FARTHEST_OFFSET:
            raise SchemaError(f"offset must be within 2**62 of zero, not {offset}")
        index = window_terms.window("row_index", first=first)
        return self._then(node_builder.project(self._plan, {name: index, **self._plan.refs()}))

    def nearest(self, column: str, queries: Any, k: int = 10, metric: str = "cosine") -> Self:
        """The `k` rows whose tensor in `column` is nearest to each query, the nearest first.

        A `LazyFrame` streams its rows, and keeps only those that are the nearest so far.
        """
        from tabular.frame.nearest import nearest

        return self._then(nearest(self._plan, column, queries, k, metric))

    def pack_sequences(
        self, column: str, length: int, *, separator: Any = None, drop_remainder: bool = False
    ) -> Self:
        """The lists of `column` joined end to end, and cut into lists of `length`; no other column.

        `separator` follows each list that is not null. The last row has what is left over, and so
        may be shorter, unless `drop_remainder`.

        >>> import tabular as tb
        >>> tb.Frame({"ids": [[1, 2], [3, 4, 5]]}).pack_sequences("ids", 3, separator=0).to_dict()
        {'ids': [[1, 2, 0], [3, 4, 5], [0]]}
        """
        from tabular.frame.packing import pack_sequences

        return self._then(pack_sequences(self._plan, column, length, separator, drop_remainder))

    def map_batches(
        self,
        function: Callable[[Frame], Frame],
        *,
        schema: Mapping[str, DataType | str] | None = None,
        streamable: bool = False,
    ) -> Self:
        """Pass the rows through a Python function from frame to frame.

        It is called once with all the rows or, if `streamable`, with bounded batches on any thread.
        Its result must have `schema`, by default the same as its input.
        """
        from tabular.frame.eager import batch_function

        if not callable(function):
            raise SchemaError(f"map_batches takes a function, not {function!r:.60}")
        result = self.schema if schema is None else Schema(schema, self.attrs)
        mapped = batch_function(function, self.schema, result)
        return self._then(nodes.MapBatches(self._plan, mapped, result, streamable))

    def pipe(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`function(self, *args, **kwargs)`, to keep a chain of verbs going."""
        return function(self, *args, **kwargs)


def _is_missing(column: Any, schema: Schema) -> bool:
    return isinstance(column, str) and column not in schema and not column.startswith("^")
