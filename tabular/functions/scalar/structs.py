"""Struct functions, `struct.*`."""

from __future__ import annotations

from collections.abc import Sequence

from tabular.column import Column, ListColumn, StructColumn, types
from tabular.column.broadcast import row_count
from tabular.column.nested_parts import masked
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import null_if_any, require_string, spread
from tabular.functions.scalar.definition import function


def fields_of(kind: DataType) -> dict[str, DataType]:
    if not isinstance(kind, types.Struct):
        raise SchemaError(f"expected a struct, not {kind}")
    return dict(kind.fields)


def _field_type(kind: DataType, field: str) -> DataType:
    require_string("the name of a field", field)
    fields = fields_of(kind)
    if field not in fields:
        raise SchemaError(f"no field {field!r}{suggestion(field, fields)}")
    return fields[field]


@function("struct.field", _field_type, is_parallel=True)
def get_field(struct: StructColumn, field: str) -> Column:
    return masked(struct.fields[field], struct.valid)


def _packed_type(*kinds: DataType, names: Sequence[str]) -> DataType:
    if not kinds or len(names) != len(kinds):
        raise SchemaError(f"found {len(names)} names for a struct of {len(kinds)} fields")
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise SchemaError(f"the names of fields must be distinct strings, unlike {list(names)}")
    return types.Struct(zip(names, kinds, strict=True))


@function("struct.pack", _packed_type, keeps_nulls=False, is_parallel=True)
def pack(*values: Column, names: Sequence[str]) -> Column:
    rows = row_count(*values)
    return StructColumn({k: spread(v, rows) for k, v in zip(names, values, strict=True)}, rows)


@function("struct.rename", lambda kind, names: _packed_type(*fields_of(kind).values(), names=names))
def rename(struct: StructColumn, names: Sequence[str]) -> Column:
    fields = dict(zip(names, struct.fields.values(), strict=True))
    return StructColumn(fields, len(struct), struct.validity)


@function("struct.relabel", lambda kind, to: to)
@recursive
def relabel(column: Column, to: DataType) -> Column:
    """The column in a type that differs only in the names of fields, at any depth."""
    if isinstance(column, ListColumn) and isinstance(to, types.List | types.Map):
        return ListColumn(to, column.offsets, relabel(column.items, to.item), column.validity)
    if isinstance(column, StructColumn) and isinstance(to, types.Struct):
        pairs = zip(column.fields.values(), to.fields, strict=True)
        fields = {name: relabel(field, kind) for field, (name, kind) in pairs}
        return StructColumn(fields, len(column), column.validity)
    return column


@null_if_any("struct.to_json", lambda kind: types.string, can_fail=True)
def json_text(column: Column) -> Column:
    from tabular.text.formatting import to_json

    return to_json(column)
