"""The functions of SQL, by the name that a user writes.

An entry is a Python function from terms to a term. Its signature is the SQL signature: parameters
with defaults are optional, and keyword-only ones are written `name := value`. It raises
`SchemaError` for arguments that do not fit, and the caller adds the place. Operators and other
syntax are entries too; `tabular.query.binder.expressions` says under which names.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from typing import Any, TypeVar

from tabular.caching import cached_property
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.terms import Term

F = TypeVar("F", bound=Callable[..., Term])


@dataclass(frozen=True)
class SqlFunction:
    """`takes_months` lets in an `intervals.Interval`, which nothing else may see.

    One that `reads_clock` is given the time at which the statement began, before its arguments.
    """

    build: Callable[..., Term]
    takes_months: bool = False
    reads_clock: bool = False

    @cached_property
    def _signature(self) -> Signature:
        return signature(self.build)

    def call(self, name: str, arguments: Sequence[Term], named: Mapping[str, Term]) -> Term:
        if not any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values()):
            named = {word.lower(): term for word, term in named.items()}
        try:
            self._signature.bind(*arguments, **named)
        except TypeError:
            usage = ", ".join(map(_usage, self._signature.parameters.values()))
            raise SchemaError(f"wrong arguments for {name}; write {name}({usage})") from None
        return self.build(*arguments, **named)


class Registry(dict[str, SqlFunction]):
    def register(self, *names: str, **traits: bool) -> Callable[[F], F]:
        """A decorator that enters a function under these names, which are in lower case."""

        def enter(build: F) -> F:
            self.update(dict.fromkeys(names, SqlFunction(build, **traits)))
            return build

        return enter


SCALARS = Registry()
#: An entry gives a formula of `Reduce` terms; the caller applies DISTINCT, FILTER, ORDER BY, OVER.
AGGREGATES = Registry()
#: An entry gives one `Window` term, as from `plan.windows.window`.
WINDOWS = Registry()

scalar = SCALARS.register


def unary(function: str, **options: Any) -> Callable[[Term], Term]:
    """The entry that calls a column function, such as `"list.len"`, on its one argument."""
    return lambda value: calls.function(function, value, **options)


def _usage(parameter: Parameter) -> str:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return f"{parameter.name}..."
    if parameter.kind is Parameter.VAR_KEYWORD:
        return "name := value..."
    text = parameter.name + (" := value" if parameter.kind is Parameter.KEYWORD_ONLY else "")
    return text if parameter.default is Parameter.empty else f"[{text}]"
