"""`Expr.struct`: working on the struct in each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tabular.column import Schema
from tabular.errors import SchemaError
from tabular.functions.scalar.structs import fields_of
from tabular.plan import calls
from tabular.plan.expr.base import Named, flattened
from tabular.plan.expr.namespaces.namespace import Namespace

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr


class StructNamespace(Namespace):
    """The fields of a null struct are null.

    >>> import tabular as tb
    >>> tb.Frame({"at": [{"x": 1, "y": 2}, None]}).select(tb.col("at").struct.unnest()).to_dict()
    {'x': [1, None], 'y': [2, None]}
    """

    def field(self, name: str | Sequence[str], *more_names: str) -> Expr:
        """A column for each of these fields, under the field's name. `"*"` is all of them."""
        return self._fields(list(flattened((name, *more_names))))

    def unnest(self) -> Expr:
        """A column for each field."""
        return self._fields(None)

    def rename_fields(self, names: Sequence[str]) -> Expr:
        """The struct with a new name for each field, in order."""
        return self._call("struct.rename", names=tuple(flattened([names])))

    def json_encode(self) -> Expr:
        """The struct as the text of a JSON object."""
        return self._call("struct.to_json")

    def _fields(self, names: list[str] | None) -> Expr:
        expr = self._expr

        def of(struct: Named) -> list[Named]:
            try:
                fields = fields_of(struct.term.type)
                is_all = names is None or (names == ["*"] and "*" not in fields)
                return [
                    Named(name, calls.function("struct.field", struct.term, field=name))
                    for name in (fields if is_all else names or ())
                ]
            except SchemaError as error:
                raise SchemaError(f"{error} (in an expression of {struct.name!r})") from None

        def bind(schema: Schema) -> list[Named]:
            return [field for struct in expr._bind(schema) for field in of(struct)]

        call = "unnest()" if names is None else f"field({', '.join(map(repr, names))})"
        return type(expr)(bind, f"{expr!r}.struct.{call}")
