"""What the namespaces of an expression have in common."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tabular.plan import calls

if TYPE_CHECKING:
    from tabular.plan.expr import Expr


class Namespace:
    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    def _call(self, function: str, /, *others: Any, **options: Any) -> Expr:
        """A registered function of this expression and others, which may be plain values.

        The options must be hashable. For more than one call, use `Expr._derive`.
        """
        return self._expr._derive(function, partial(calls.function, function, **options), *others)
