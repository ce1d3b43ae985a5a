"""Name resolution: the binder's scopes, correlated references, and query parameters.

Every column in a query's plan has a name of its own, so that joins and subqueries never clash.
A `Binding` ties what the user calls a column to the term that reads it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlglot import exp

from tabular.caching import cached_property
from tabular.cluster import ClusterChoice
from tabular.errors import SchemaError, suggestion
from tabular.formats.limits import Limits
from tabular.plan import nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Ref, Term
from tabular.query.functions.nested import is_json, mark_json, struct_pack
from tabular.records import frozen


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


class Binding(NamedTuple):
    """A `hidden` field, which USING has merged with another, needs its table's name.

    The merged field and all that it hides have the same label in `using`.
    """

    name: str
    term: Term
    table: str = ""
    hidden: bool = False
    using: str = ""
    #: Whether the query that made this text made it as JSON.
    is_json: bool = False
    #: Whether its table's name means it, as for the one column of `range(3) r`.
    is_table: bool = False

    @property
    def value(self) -> Term:
        """The term as an expression sees it."""
        return mark_json(self.term) if self.is_json else self.term


class Relation(NamedTuple):
    plan: Plan
    fields: Sequence[Binding]

    @property
    def terms(self) -> list[Term]:
        return [each.term for each in self.fields]


class NameGenerator:
    """Gives out the names of the plan's columns."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem] + 1}"
        self._taken.add(name)
        return name

    def renamed(self, relation: Relation) -> Relation:
        """The same rows under names that nothing else in the plan has."""
        terms = {self.fresh(each.name): each.term for each in relation.fields}
        plan = relation.plan
        is_as_it_was = all(type(term) is Ref and term.name == name for name, term in terms.items())
        if is_as_it_was and len(terms) == len(plan.schema):
            return relation
        plan = nodes.Project(plan, terms)
        pairs = zip(relation.fields, plan.refs().values(), strict=True)
        return Relation(plan, [Binding(each.name, term, *each[2:]) for each, term in pairs])


@frozen()
class Statement:
    """What all parts of one statement share. `plan_query` lets an expression plan a subquery."""

    text: str
    tables: Mapping[str, Any]
    parameters: Parameters
    plan_query: Callable[[exp.Expr, OuterContext], Relation]
    began: datetime = field(default_factory=lambda: datetime.now(UTC))
    names: NameGenerator = field(default_factory=NameGenerator)
    opened: dict[str | tuple[str, ...], Plan] = field(default_factory=dict)
    #: Where its files are opened and it runs, if not here.
    cluster: ClusterChoice = None
    limits: Limits = field(default_factory=Limits)

    @cached_property
    def uses_columns(self) -> bool:
        """False if there is surely no `COLUMNS(...)`, which spares a search of each expression."""
        return re.search(r"columns\b", self.text, re.IGNORECASE) is not None


@frozen(eq=False)
class OuterRef(Ref):
    """In a subquery, a value from the current row of the query around it."""

    boundary: SubqueryBoundary


class SubqueryBoundary:
    """The edge of a subquery. It notes each term of `scope` that the subquery reads."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.captured: dict[Term, OuterRef] = {}

    def capture(self, term: Term) -> OuterRef:
        if term not in self.captured:
            name = self.scope.names.fresh(f"${term.name if isinstance(term, Ref) else 'outer'}")
            self.captured[term] = OuterRef(term.type, name, self)
        return self.captured[term]

    @property
    def arguments(self) -> dict[Term, Term]:
        """What each `OuterRef` stands for."""
        return {outer: term for term, outer in self.captured.items()}


@frozen()
class OuterContext:
    """What a query can see before it has a FROM: the CTEs, and the queries around it."""

    statement: Statement
    ctes: Mapping[str, Relation | None] = field(default_factory=dict)
    boundary: SubqueryBoundary | None = None

    def boundaries(self) -> Iterable[SubqueryBoundary]:
        """From the innermost out."""
        boundary = self.boundary
        while boundary is not None:
            yield boundary
            boundary = boundary.scope.context.boundary


@frozen()
class Scope:
    """A name is one of `preferred`, else a field, else one of `aliases`, else an outer query's.

    The `parameters` of lambdas, by their names in lower case, come before all those.
    In an expression that is one of the `keys` of a GROUP BY, no alias is preferred.
    """

    context: OuterContext
    fields: Sequence[Binding] = ()
    aliases: Sequence[Binding] = ()
    preferred: Sequence[Binding] = ()
    keys: Container[Term] = ()
    windows: Sequence[exp.Window] = ()
    parameters: Mapping[str, Binding] = field(default_factory=dict)

    @property
    def names(self) -> NameGenerator:
        return self.context.statement.names

    def inside(self) -> tuple[SubqueryBoundary, OuterContext]:
        """The surroundings of a subquery at this place."""
        boundary = SubqueryBoundary(self)
        return boundary, replace(self.context, boundary=boundary)

    def resolve(self, parts: Sequence[str]) -> tuple[Term, Sequence[str]]:
        """The column that a dotted name starts with, and the struct fields that follow it."""
        for find in (Scope._find, Scope._find_otherwise):
            if found := find(self, parts):
                return found
            for boundary in self.context.boundaries():
                if found := find(boundary.scope, parts):
                    return boundary.capture(found[0]), found[1]
        raise SchemaError(self._not_found(parts))

    def of_table(self, table: str) -> list[Binding]:
        tables = spelt_like(table, {each.table for each in self.fields if each.table})
        return [each for each in self.fields if each.table in tables]

    @cached_property
    def _by_name(self) -> dict[str, list[Binding]]:
        index: dict[str, list[Binding]] = {}
        for each in self.fields:
            index.setdefault(each.name.lower(), []).append(each)
        return index

    def alike(self, name: str) -> Sequence[Binding]:
        """The fields with this name in any case."""
        return self._by_name.get(name.lower(), ())

    def column(self, name: str) -> Binding | None:
        """The field with this name, without a table."""
        alike = self._by_name.get(name.lower(), ())
        if len(alike) == 1:
            return None if alike[0].hidden else alike[0]
        return named(name, [x for x in alike if not x.hidden])

    def _find(self, parts: Sequence[str]) -> tuple[Term, Sequence[str]] | None:
        first = parts[0]
        if len(parts) > 1:
            candidates = [x for x in self.alike(parts[1]) if x.table]
            tables = spelt_like(first, {each.table for each in candidates})
            if found := named(parts[1], [each for each in candidates if each.table in tables]):
                return found.value, parts[2:]
        found = self.parameters.get(first.lower()) or named(first, self.preferred)
        found = found or self.column(first) or named(first, self.aliases)
        if found is None:
            return None
        is_whole = len(parts) == 1 or hasattr(found.term.type, "fields") or is_json(found.value)
        return (found.value, parts[1:]) if is_whole else None

    def _find_otherwise(self, parts: Sequence[str]) -> tuple[Term, Sequence[str]] | None:
        """A table's row as a struct, `alias.name`, or a name in the schema `main`."""
        first, *rest = parts
        fields = self.of_table(first)
        if fields and fields[0].is_table:
            is_repeated = bool(rest) and rest[0].lower() == first.lower()
            if is_repeated or not rest or hasattr(fields[0].term.type, "fields"):
                return fields[0].value, rest[is_repeated:]
        if not rest:
            return (struct_pack(**{x.name: x.value for x in fields}), ()) if fields else None
        if first.lower() == "alias" and (found := named(rest[0], self.aliases)):
            return found.value, rest[1:]
        if first.lower() == "main" and self.of_table(rest[0]):
            return self._find(rest) or self._find_otherwise(rest)
        return None

    def _not_found(self, parts: Sequence[str]) -> str:
        scopes = [self, *(boundary.scope for boundary in self.context.boundaries())]
        visible = [each for scope in scopes for each in (*scope.fields, *scope.aliases)]
        name = parts[0]
        if len(parts) == 1:
            return f"no column {name!r}{suggestion(name, dict.fromkeys(x.name for x in visible))}"
        if columns := [each.name for each in visible if each.table.lower() == name.lower()]:
            return f"table {name!r} has no column {parts[1]!r}{suggestion(parts[1], columns)}"
        tables = dict.fromkeys(each.table for each in visible if each.table)
        return f"no table or struct {name!r}{suggestion(name, tables)}"


def spelt_like(name: str, known: Iterable[str]) -> list[str]:
    """The name itself if it is known, else those that differ from it only in case."""
    alike = [each for each in known if each.lower() == name.lower()]
    return [name] if name in alike else alike


def named(name: str, fields: Sequence[Binding]) -> Binding | None:
    """The one field that a name means, if any."""
    if not fields:
        return None
    spellings = spelt_like(name, (each.name for each in fields))
    found = [each for each in fields if each.name in spellings]
    if len({each.term for each in found}) > 1:
        choices = dict.fromkeys(f"{x.table}.{x.name}" if x.table else x.name for x in found)
        advice = f"; write {' or '.join(choices)}" if len(choices) > 1 else ""
        raise SchemaError(f"the column name {name!r} is ambiguous{advice}")
    return found[0] if found else None


def distinct_names(fields: Sequence[Binding]) -> list[Binding]:
    """The fields with `_1`, `_2` and so on after each repeated name."""
    taken, seen = {each.name for each in fields}, set()
    if len(taken) == len(fields):
        return list(fields)
    result = []
    for each in fields:
        name, number = each.name, 0
        while name in seen or (number and name in taken):
            number += 1
            name = f"{each.name}_{number}"
        seen.add(name)
        result.append(each._replace(name=name))
    return result
