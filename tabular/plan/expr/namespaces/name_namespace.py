"""`Expr.name`: renaming each column that an expression stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import require_string
from tabular.plan.expr.base import Named
from tabular.plan.expr.namespaces.namespace import Namespace

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class NameNamespace(Namespace):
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
