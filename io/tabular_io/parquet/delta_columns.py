"""A Delta table's columns from those of one of its files: schema evolution and column mapping."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from tabular.column import Column, FixedColumn, ListColumn, Schema, StructColumn, types
from tabular.column.arrow_pandas import with_items
from tabular.column.layouts import nulls
from tabular.column.nested_parts import list_items, struct_fields
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.formats.scan.lakehouse import DeltaFile
from tabular_io.arrow.derived_table import Derived


def project_onto_log(
    logged: DeltaFile, stored: Schema, decoded: Mapping[str, Derived]
) -> tuple[Schema, dict[str, Derived]]:
    """The table's schema, and how to get each column that the file does not hold as it is."""
    derived = {}
    for (name, kind), (physical, held) in zip(logged.schema.items(), logged.physical, strict=True):
        if name in logged.partitions:
            derived[name] = Derived(logged.partitions[name].slice(logged.number, logged.number + 1))
        elif (source := _matching(physical, stored)) is None:
            derived[name] = Derived(nulls(kind, 1))
        else:
            steps = decoded[source].steps if source in decoded else ()
            if stored[source] != kind or held != kind:
                steps += (partial(_conformed, held, kind),)
            if steps or source != name:
                derived[name] = Derived(source, steps)
    return logged.schema, derived


def _matching(name: str, names: Iterable[str]) -> str | None:
    """Delta's names ignore case."""
    return name if name in names else next((x for x in names if x.lower() == name.lower()), None)


@recursive
def _conformed(physical: DataType, kind: DataType, column: Column) -> Column:
    """The column as `kind`. `physical` is that type with the names of its fields in files."""
    if column.type is types.null:
        return nulls(kind, len(column))
    match column, physical, kind:
        case StructColumn(), types.Struct(), types.Struct():
            own, fields = struct_fields(column), {}
            for (stored, held), (name, part) in zip(physical.fields, kind.fields, strict=True):
                source = _matching(stored, own)
                field = nulls(types.null, len(column)) if source is None else own[source]
                fields[name] = _conformed(held, part, field)
            return StructColumn(fields, len(column), column.validity)
        case ListColumn(), types.List() | types.Map(), types.List() | types.Map():
            offsets, items = list_items(column)
            return with_items(column, offsets, _conformed(physical.item, kind.item, items))
        case FixedColumn(type=types.Timestamp(unit=unit)), _, types.Timestamp(tz=zone):
            # INT96 has no zone, but holds the same instants.
            column = FixedColumn(types.Timestamp(unit, zone), column.values, column.validity)
    if column.type == kind:
        return column
    from tabular.functions.scalar.cast import cast

    try:
        return cast(column, kind)
    except ComputeError as error:
        raise SchemaError(f"the Delta log says that it is {kind}, but {error}") from None
