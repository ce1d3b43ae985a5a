"""`Expr.list`: working on the list or the map in each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tabular.column import types
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import item_type
from tabular.plan import calls
from tabular.plan.expr.base import as_expr
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.plan.literals import adapt_literal
from tabular.plan.terms import Term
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

    def contains(self, item: Any) -> Expr:
        """Whether some item equals this; null if this is null."""
        return self._expr._derive("list.contains", lambda x, y: look("list.contains", x, y), item)

    def join(self, separator: str, *, ignore_nulls: bool = True) -> Expr:
        """The strings of each list as one."""
        return self._call("list.join", separator=separator, ignore_nulls=ignore_nulls)

    def sum(self) -> Expr:
        """The total. One that is out of range raises."""
        return self._call("list.sum", strict=True)

    def mean(self) -> Expr:
        """The average, as float64."""
        return self._call("list.mean")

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

    def concat(self, *others: str | Expr) -> Expr:
        """This list followed by those of other columns."""
        return self._call("list.concat", *map(as_expr, others))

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
        return self._expr._derive("list.lookup", lambda x, y: look("list.lookup", x, y), key)


def look(name: str, lists: Term, wanted: Term) -> Term:
    """A search for an item or a key. A literal takes the type of those that it is among."""
    by_key = name == "list.lookup" and isinstance(lists.type, types.Map)
    among = lists.type.key if by_key else item_type(lists.type)  # type: ignore[attr-defined]
    return calls.function(name, lists, adapt_literal(wanted, among, exactly=True))
