"""Unnamed structs: SQL's `row(...)`, whose fields take by position the names that they meet."""

from __future__ import annotations

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType


class RowField(str):
    """The placeholder name of a row's field. Only its class tells it from a user's own `v1`."""


def is_row(kind: DataType) -> bool:
    return isinstance(kind, types.Struct) and any(type(x) is RowField for x, _ in kind.fields)


@recursive
def name_row_fields(kind: DataType, other: DataType) -> DataType:
    """`kind`, with each row in it named like the struct at the same place in `other`."""
    match kind, other:
        case types.List(), types.List() | types.Map():
            return types.List(name_row_fields(kind.item, other.item))
        case types.Map(), types.Map():
            key = name_row_fields(kind.key, other.key)
            return types.Map(key, name_row_fields(kind.value, other.value))
        case types.Struct(), types.Struct():
            is_renamed = is_row(kind) and len(kind.fields) == len(other.fields)
            names = dict((other if is_renamed else kind).fields)
            others = {name.lower(): field for name, field in other.fields} | dict(other.fields)
            return types.Struct(
                (name, name_row_fields(field, others.get(name, others.get(name.lower(), field))))
                for name, (_, field) in zip(names, kind.fields, strict=True)
            )
    return kind
