"""`Schema`: the names and types of a table's columns, and the notes that travel with them."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping
from typing import Any

from tabular.column.types import as_type
from tabular.dtypes import DataType
from tabular.errors import SchemaError, suggestion


class Schema(Mapping[str, DataType]):
    """Column name to type, in order.

    `attrs` are the table's notes and `column_attrs` each column's. They play no part in equality.
    """

    def __init__(
        self,
        types: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
        attrs: Mapping[str, Any] | None = None,
        column_attrs: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._types: dict[str, DataType] = {}
        for pair in types.items() if isinstance(types, dict | Mapping) else types:
            if isinstance(pair, str):
                raise SchemaError("a schema maps names to types, as in {'id': 'int64'}")
            name, kind = pair
            if not isinstance(name, str):
                raise SchemaError(f"a column's name must be a string, not {name!r}")
            if name in self._types:
                raise SchemaError(f"two columns are named {name!r}; rename one with alias()")
            self._types[name] = kind if isinstance(kind, DataType) else as_type(kind)
        self.attrs = dict(attrs or {})
        noted = (column_attrs or {}).items()
        self.column_attrs = {name: dict(notes) for name, notes in noted if name in self._types}

    @classmethod
    def unchecked(
        cls,
        types: dict[str, DataType],
        attrs: Mapping[str, Any],
        column_attrs: Mapping[str, Mapping[str, Any]],
    ) -> Schema:
        """A schema that takes over a dict which is known to hold only names and types."""
        schema = cls.__new__(cls)
        schema._types, schema.attrs = types, dict(attrs) if attrs else {}
        schema.column_attrs = (
            {name: dict(notes) for name, notes in column_attrs.items() if name in types}
            if column_attrs
            else {}
        )
        return schema

    def __getitem__(self, name: str) -> DataType:
        return self._types[name]

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def keys(self) -> KeysView[str]:
        return self._types.keys()

    def items(self) -> ItemsView[str, DataType]:
        return self._types.items()

    def __len__(self) -> int:
        return len(self._types)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Mapping) and list(self.items()) == list(other.items())

    def __repr__(self) -> str:
        return f"Schema({self._types})"

    def type_of(self, name: str) -> DataType:
        """A column's type; for an unknown name, an error that gives the nearest."""
        if name not in self._types:
            raise SchemaError(f"no column {name!r}{suggestion(str(name), self._types)}")
        return self._types[name]

    def select(self, names: Iterable[str]) -> Schema:
        """These columns in this order, with their notes."""
        names = list(names)
        kinds = {name: self.type_of(name) for name in names}
        if len(kinds) < len(names):
            Schema([(name, kinds[name]) for name in names])  # raises for the repeated name
        return Schema.unchecked(kinds, self.attrs, self.column_attrs)

    def beside(self, other: Schema, attrs: Mapping[str, Any]) -> Schema:
        """The columns of both, with their notes, in a table that has these attrs."""
        kinds = self._types | other._types
        if len(kinds) < len(self._types) + len(other._types):
            Schema([*self.items(), *other.items()])  # raises for the repeated name
        return Schema.unchecked(kinds, attrs, self.column_attrs | other.column_attrs)
