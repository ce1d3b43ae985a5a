"""The function catalog of SQL: the names that declarations give, and entries of its own.

An entry is a Python function from terms to a term. Its signature is the SQL signature: parameters
with defaults are optional, and keyword-only ones are written `name := value`. It raises
`SchemaError` for arguments that do not fit, and the caller adds the place. Operators and other
syntax are entries too; `tabular.query.binder.expressions` says under which names.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Any, TypeVar

from tabular.caching import cached_property
from tabular.errors import SchemaError
from tabular.functions.aggregate import definition as aggregates
from tabular.functions.catalog import Catalog
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.functions.window.definition import WINDOW_FUNCTIONS
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.terms import Term
from tabular.plan.window_terms import window
from tabular.query.functions.arguments import constant_of
from tabular.records import frozen

F = TypeVar("F", bound=Callable[..., Term])

_OPTION_TYPES: dict[str, type] = {kind.__name__: kind for kind in (int, float, str, bool)}


@frozen()
class SqlFunction:
    """`takes_months` lets in an `intervals.Interval`, which nothing else may see.

    One that `reads_clock` is given the time at which the statement began, before its arguments.
    An aggregate that `is_ordered_set` may have its first argument in WITHIN GROUP.
    One that `is_volatile` has a new value in each row; see `placeholders.Draw`. It is first given
    the positions of the items of the lambdas around it.
    One that `takes_null_settings` gives NULL if an argument that must be constant is NULL.
    """

    build: Callable[..., Term]
    takes_months: bool = False
    reads_clock: bool = False
    is_ordered_set: bool = False
    is_volatile: bool = False
    takes_null_settings: bool = False

    @cached_property
    def _signature(self) -> Signature:
        return signature(self.build)

    @cached_property
    def _fitting_counts(self) -> set[int]:
        """The numbers of positional arguments that have been found to fit the signature."""
        return set()

    def call(self, name: str, arguments: Sequence[Term], named: Mapping[str, Term]) -> Term:
        if not named and len(arguments) in self._fitting_counts:
            return self.build(*arguments)
        if not any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values()):
            named = {word.lower(): term for word, term in named.items()}
        try:
            self._signature.bind(*arguments, **named)
        except TypeError:
            usage = ", ".join(map(_usage, self._signature.parameters.values()))
            raise SchemaError(f"wrong arguments for {name}; write {name}({usage})") from None
        if not named:
            self._fitting_counts.add(len(arguments))
        return self.build(*arguments, **named)


class Registry:
    """The entries for one kind of function. `bind` builds the term of one that `catalog` has."""

    def __init__(self, catalog: Catalog[Any], bind: Callable[..., Term]) -> None:
        self._catalog, self._bind = catalog, bind
        self.entries: dict[str, SqlFunction] = {}
        #: Modules with more entries, which are imported when a name is found nowhere else.
        self.deferred: tuple[str, ...] = ()
        self._declared: dict[str, SqlFunction] = {}

    def register(self, *names: str, **traits: bool) -> Callable[[F], F]:
        """A decorator that enters a function under these names, which are in lower case."""

        def enter(build: F) -> F:
            self.entries.update(dict.fromkeys(names, SqlFunction(build, **traits)))
            return build

        return enter

    def names(self) -> set[str]:
        for module in self.deferred:
            import_module(module)
        return {*self.entries, *self._catalog.sql_names()}

    def __contains__(self, name: str) -> bool:
        if name in self.entries or self._catalog.find_sql(name) is not None:
            return True
        return any(import_module(module) and name in self.entries for module in self.deferred)

    def __getitem__(self, name: str) -> SqlFunction:
        if name in self and name in self.entries:
            return self.entries[name]
        if (found := self._catalog.find_sql(name)) is None:
            raise KeyError(name)
        if name not in self._declared:
            self._declared[name] = self._entry_of(*found)
        return self._declared[name]

    def _entry_of(self, name: str, fixed: Mapping[str, Any]) -> SqlFunction:
        """A declared function takes its columns, then as constants the options not `fixed`."""
        parameters = [x for x in self._catalog[name].parameters() if x.name not in fixed]

        def build(*terms: Term) -> Term:
            columns, options = [], dict(fixed)
            for parameter, term in zip(parameters, terms, strict=False):
                annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
                if kind := _OPTION_TYPES.get(annotation):
                    options[parameter.name] = constant_of(term, kind, parameter.name)
                else:
                    columns.append(term)
            return self._bind(name, *columns, *terms[len(parameters) :], **options)

        vars(build)["__signature__"] = Signature(
            [
                x if x.kind is x.VAR_POSITIONAL else x.replace(kind=x.POSITIONAL_ONLY)
                for x in parameters
            ]
        )
        return SqlFunction(build)


SCALARS = Registry(FUNCTIONS, calls.function)
#: An entry gives a formula of `Reduce` terms; the caller applies DISTINCT, FILTER, ORDER BY, OVER.
AGGREGATES = Registry(aggregates.AGGREGATES, aggregate)
#: An entry gives one `Window` term.
WINDOWS = Registry(WINDOW_FUNCTIONS, window)

scalar = SCALARS.register


def _usage(parameter: Parameter) -> str:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return f"{parameter.name}..."
    if parameter.kind is Parameter.VAR_KEYWORD:
        return "name := value..."
    text = parameter.name + (" := value" if parameter.kind is Parameter.KEYWORD_ONLY else "")
    return text if parameter.default is Parameter.empty else f"[{text}]"
