"""The verbs that trade rows for columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from tabular.column import Schema, types
from tabular.errors import SchemaError
from tabular.frame.base import FrameBase
from tabular.functions.scalar.arguments import require_string
from tabular.plan import calls, node_builder, nodes
from tabular.plan.literals import constant
from tabular.plan.terms import Term


class ReshapeVerbs(FrameBase):
    def explode(self, *columns: Any) -> Self:
        """A row for each item of the lists in these columns; an empty or null list gives a null.

        >>> import tabular as tb
        >>> tb.Frame({"id": [1, 2], "tags": [["a", "b"], []]}).explode("tags").to_dict()
        {'id': [1, 1, 2], 'tags': ['a', 'b', None]}
        """
        if not (names := self._names(list(columns))):
            raise SchemaError("explode needs at least one column")
        return self._then(nodes.Explode(self._plan, tuple(names)))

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
        on: str | Sequence[str] | None = None,
        *,
        index: str | Sequence[str] = (),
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
