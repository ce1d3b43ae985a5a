"""The values that a caller gives for `?`, `$1` and `$name`. They never become SQL text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tabular.errors import SchemaError, suggestion
from tabular.plan.literals import constant
from tabular.plan.terms import Term


class Parameters:
    def __init__(self, given: Sequence[Any] | Mapping[str, Any] | None) -> None:
        if isinstance(given, Mapping):
            self._values = {str(name): value for name, value in given.items()}
        elif given is None or isinstance(given, list | tuple):
            self._values = {str(number): value for number, value in enumerate(given or (), 1)}
        else:
            raise SchemaError(f"params must be a list or a dict, not a {type(given).__name__}")
        self._is_positional = not isinstance(given, Mapping)

    def term(self, name: str) -> Term:
        if name not in self._values:
            hint = "" if self._is_positional else suggestion(name, self._values)
            raise SchemaError(f"params has no value for ${name}{hint}")
        return constant(self._values[name])

    def check_all_used(self, used: set[str]) -> None:
        """A spare value in a list suggests that the others are in the wrong places."""
        if self._is_positional and (spare := [name for name in self._values if name not in used]):
            raise SchemaError(f"the query does not use value {spare[0]} of params")
