"""The base of the accessor namespaces such as `Expr.str`, and `Expr.name`, the smallest of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import require_string
from tabular.plan import calls
from tabular.plan.expr.base import Named, as_expr
from tabular.plan.expr.suggestions import Suggesting

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class Namespace(Suggesting):
    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    def _call(self, function: str, /, *others: Any, **options: Any) -> Expr:
        """A registered function of this expression and others, which may be plain values.

        The options must be hashable. For more than one call, use `Expr._derive`.
        """
        for name, value in options.items():
            try:
                hash(value)
            except TypeError:
                raise SchemaError(f"{name} cannot be {value!r:.60} in {function}") from None
        return self._expr._derive(function, partial(calls.function, function, **options), *others)

    def _slice(self, function: str, offset: Any, length: Any) -> Expr:
        """A slice of text or of a list, which runs to the end if `length` is None."""
        if isinstance(length, Integral) and length < 0:
            raise SchemaError(f"a length cannot be negative, as {length} is; see head")
        bounds = [offset] if length is None else [offset, length]
        return self._call(function, *map(as_expr, bounds))


class NameNamespace(Namespace):
    """Renames each column that an expression stands for."""

    def map(self, function: Callable[[str], str]) -> Expr:
        """Rename each column by a function of its name."""
        if not callable(function):
            raise SchemaError(f"name.map takes a function of a name, not {function!r}")
        expr = self._expr
        return type(expr)(
            lambda schema: [Named(function(each.name), each.term) for each in expr._bind(schema)],
            f"{expr!r}.name.map(...)",
        )

    def prefix(self, prefix: str) -> Expr:
        """Put text before each name."""
        require_string("a prefix", prefix)
        return self.map(lambda name: prefix + name)

    def suffix(self, suffix: str) -> Expr:
        """Put text after each name."""
        require_string("a suffix", suffix)
        return self.map(lambda name: name + suffix)
