"""`Expr.struct`: working on the struct in each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tabular.column import Schema
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.expr.base import Named, bind_named, flattened
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.plan.expr.nested import NestedSchema, named_fields
from tabular.plan.terms import Term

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

    __getitem__ = field
    __iter__ = None  # or Python would index it for ever

    def unnest(self) -> Expr:
        """A column for each field."""
        return self._fields(None)

    def rename_fields(self, names: Sequence[str]) -> Expr:
        """The struct with a new name for each field, in order."""
        return self._call("struct.rename", names=tuple(flattened([names])))

    def json_encode(self) -> Expr:
        """The struct as the text of a JSON object."""
        return self._call("struct.to_json")

    def with_fields(self, *exprs: Any, **named: Any) -> Expr:
        """The struct with these fields added, or in the place of those of their names.

        `tb.field` reads a field, and `tb.col` a column. A null struct stays null.

        >>> import tabular as tb
        >>> boxes = tb.Frame({"size": [{"w": 2, "h": 3}, None]})
        >>> area = tb.field("w") * tb.field("h")
        >>> boxes.select(tb.col("size").struct.with_fields(area=area)).to_dict()
        {'size': [{'w': 2, 'h': 3, 'area': 6}, None]}
        """
        expr = self._expr

        def bind(schema: Schema) -> list[Named]:
            def of(struct: Term) -> Term:
                old = {name: term for name, term, _ in named_fields(struct)}
                new = bind_named(NestedSchema(schema, struct=struct), exprs, named)
                return _repack(struct, old | new)

            return expr._derive("with_fields", of)._bind(schema)

        return type(expr)(
            bind, f"{expr!r}.struct.with_fields({', '.join([*map(repr, exprs), *named])})"
        )

    def drop(self, names: str | Sequence[str], *, strict: bool = True) -> Expr:
        """The struct without these fields, each of which it must have if `strict`."""
        dropped = list(flattened([names]))

        def build(struct: Term) -> Term:
            named_fields(struct, dropped * strict)
            return _repack(struct, {k: x for k, x, _ in named_fields(struct) if k not in dropped})

        return self._expr._derive("struct.drop", build)

    def _fields(self, names: list[str] | None) -> Expr:
        expr = self._expr

        def of(struct: Named) -> list[Named]:
            try:
                return named_fields(struct.term, names)
            except SchemaError as error:
                raise SchemaError(f"{error} (in an expression of {struct.name!r})") from None

        def bind(schema: Schema) -> list[Named]:
            return [field for struct in expr._bind(schema) for field in of(struct)]

        call = "unnest()" if names is None else f"field({', '.join(map(repr, names))})"
        return type(expr)(bind, f"{expr!r}.struct.{call}")


def _repack(struct: Term, fields: dict[str, Term]) -> Term:
    packed = calls.function("struct.pack", *fields.values(), names=tuple(fields))
    return calls.only_if(packed, calls.is_not_null(struct))
