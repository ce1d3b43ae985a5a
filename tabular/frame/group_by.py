"""`GroupBy`: a frame between `group_by` and `agg`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from tabular.errors import SchemaError
from tabular.frame.base import FrameBase
from tabular.plan import calls, node_builder, window_terms
from tabular.plan.expr.base import GroupedSchema, bind_named, whole_number
from tabular.plan.expr.constructors import all_columns, row_count
from tabular.plan.expr.suggestions import Suggesting
from tabular.plan.literals import constant
from tabular.plan.terms import SortKey, Term

F = TypeVar("F", bound=FrameBase)


class GroupBy(Suggesting, Generic[F]):
    """The rows of a frame in groups. `sum`, `mean` and the like apply to every other column."""

    def __init__(self, frame: F, keys: Mapping[str, Term], maintain_order: bool) -> None:
        self._frame = frame
        self._keys = keys
        self._maintain_order = maintain_order

    def agg(self, *exprs: Any, **named: Any) -> F:
        """A row for each group: its keys, then these aggregates. A bare column gives a list.

        >>> import tabular as tb
        >>> runs = tb.Frame({"model": ["a", "b", "a"], "loss": [0.5, 0.75, 0.25]})
        >>> runs.group_by("model").agg(tb.col("loss").min(), n=tb.len()).sort("model").to_dict()
        {'model': ['a', 'b'], 'loss': [0.25, 0.75], 'n': [2, 1]}
        """
        plan = self._frame._plan
        terms = bind_named(GroupedSchema(plan.schema, self._keys), exprs, named)
        return self._frame._then(
            node_builder.summarise(plan, self._keys, terms, self._maintain_order)
        )

    def __iter__(self) -> Iterator[tuple[tuple[Any, ...], F]]:
        """Each group's keys and rows, in the order of their first rows. Only for a `Frame`."""
        if not hasattr(self._frame, "partition_by"):
            raise SchemaError("cannot loop over the groups of a lazy query; collect() it first")
        schema, keys = self._frame.schema, self._keys.values()
        named = {node_builder.unused_name(f"key{k}_", schema): x for k, x in enumerate(keys)}
        keyed: Any = self._frame._replacing(named)
        yield from keyed.partition_by(*named, as_dict=True, include_key=False).items()

    def len(self, name: str = "len") -> F:
        """The number of rows in each group."""
        return self.agg(row_count().alias(name))

    def head(self, n: int = 5) -> F:
        """The first `n` rows of each group, in the frame's order."""
        return self._filter_by_rank(n, [])

    def tail(self, n: int = 5) -> F:
        """The last `n` rows of each group, in the frame's order."""
        return self._filter_by_rank(
            n, [SortKey(window_terms.window("row_number"), descending=True)]
        )

    def _filter_by_rank(self, n: int, order: list[SortKey]) -> F:
        number = window_terms.over(
            window_terms.window("row_number"), list(self._keys.values()), order
        )
        within = calls.compare("<=", number, constant(whole_number("n", n)))
        return self._frame._then(node_builder.filter_rows(self._frame._plan, within))

    def sum(self) -> F:
        """`Expr.sum` of every other column."""
        return self.agg(all_columns().sum())

    def mean(self) -> F:
        """`Expr.mean` of every other column."""
        return self.agg(all_columns().mean())

    def min(self) -> F:
        """`Expr.min` of every other column."""
        return self.agg(all_columns().min())

    def max(self) -> F:
        """`Expr.max` of every other column."""
        return self.agg(all_columns().max())

    def median(self) -> F:
        """`Expr.median` of every other column."""
        return self.agg(all_columns().median())

    def count(self) -> F:
        """`Expr.count` of every other column."""
        return self.agg(all_columns().count())

    def n_unique(self) -> F:
        """`Expr.n_unique` of every other column."""
        return self.agg(all_columns().n_unique())

    def first(self) -> F:
        """`Expr.first` of every other column."""
        return self.agg(all_columns().first())

    def last(self) -> F:
        """`Expr.last` of every other column."""
        return self.agg(all_columns().last())
