"""CAST: converts a column to another type, through a table of converters by type family.

A value that is out of range or cannot be read raises a `ComputeError`, or with `strict=False`
becomes null. Inside a list or a struct only that part does; a tensor cell or a map goes whole.

| From | To | Without `rounding` | With it |
|---|---|---|---|
| float | integer | toward zero | nearest, halves to even |
| decimal | integer | toward zero | nearest, halves away from zero |
| text with a fraction | integer | fails | nearest, halves away from zero |
| float, decimal, text | decimal | nearest, halves to even | nearest, halves away from zero |
| timestamp | coarser unit | down | nearest, halves away from zero |
| duration | coarser unit | toward zero | nearest, halves away from zero |

Adding, changing or dropping a time zone keeps the ticks. A date, a time of day and text without an
offset are as the clocks in the timestamp's zone show them.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

from tabular.column import Column, types
from tabular.column.layouts import nulls
from tabular.column.nested_parts import complex_struct_type
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.fused import Fused, Operand, can_carry, probe, run_fused

_Route = tuple[tuple[str, ...], tuple[str, ...], str]

_NUMBERS = ("bool", "integer", "float", "complex")
_REALS = ("bool", "integer", "float")
_TEMPORAL = ("date", "time", "timestamp", "duration")
_SCALARS = (*_REALS, "decimal", *_TEMPORAL)
_NESTED = ("list", "map", "struct", "tensor", "complex")

#: Sources, targets and the function, which is imported when it is first needed. The first row wins.
#: These are fused forms. The next table has what they leave.
_FUSED_ROUTES = (
    (_REALS, _REALS, "number_casts.lower_number"),
    (("bool", "integer", "decimal"), ("decimal",), "decimal_casts.lower_from_exact"),
    (("decimal",), ("bool", "integer"), "decimal_casts.lower_to_integer"),
    (("decimal",), ("float",), "decimal_casts.lower_to_float"),
    (_TEMPORAL, ("integer", "float"), "number_casts.lower_number"),
    (("integer",), _TEMPORAL, "temporal_casts.lower_from_integer"),
    (("date", "timestamp"), ("date", "timestamp"), "temporal_casts.lower_between_units"),
    (("time", "duration"), ("time", "duration"), "temporal_casts.lower_between_units"),
    (("timestamp",), ("time",), "temporal_casts.lower_between_units"),
)
_ROUTES = (
    (_NUMBERS, _NUMBERS, "number_casts.between_dtypes"),
    (("bool", "integer", "decimal"), ("decimal",), "decimal_casts.from_exact"),
    (("float",), ("decimal",), "decimal_casts.from_float"),
    (("decimal",), ("bool", "integer"), "decimal_casts.to_integer"),
    (("decimal",), ("float", "complex"), "decimal_casts.to_inexact"),
    (("timestamp",), ("date", "time"), "temporal_casts.from_zoned"),
    (("date",), ("timestamp",), "temporal_casts.to_zoned"),
    (("text",), ("text",), "text_casts.between_texts"),
    ((*_SCALARS, *_NESTED), ("text",), "text_casts.to_string"),
    (("text",), ("null",), "text_casts.to_null"),
    (("text",), (*_SCALARS, *_NESTED), "text_casts.from_text"),
    (("list", "map", "tensor"), ("list", "map"), "nested_casts.to_list"),
    (("list",), ("tensor",), "nested_casts.list_to_tensor"),
    (("tensor",), ("tensor",), "nested_casts.between_tensors"),
    (("struct", "complex"), ("struct",), "nested_casts.to_struct"),
    (("struct",), ("complex",), "nested_casts.struct_to_complex"),
)


def cast(column: Column, to: DataType, *, strict: bool = True, rounding: bool = False) -> Column:
    """The column's values in another type.

    >>> from tabular import dtypes
    >>> from tabular.column.from_python import from_python
    >>> from tabular.column.to_python import to_python
    >>> to_python(cast(from_python(["7", "x", "300"]), dtypes.uint8, strict=False))
    [7, None, None]
    """
    if column.type == to:
        return column
    check_cast(column.type, to)
    return convert(column, to, CastMode(strict, rounding))


@recursive
def convert(column: Column, kind: DataType, mode: CastMode) -> Column:
    """The column in a type that `check_cast` has allowed."""
    if column.type == kind:
        return column
    if column.type is types.null or not len(column):
        return nulls(kind, len(column))
    if probe(lower_cast, (column.type,), (("to", kind), ("rounding", mode.rounding))):
        result, fits = run_fused(lower_cast, kind, [column], to=kind, rounding=mode.rounding)
        return result if fits is None else settled(column, result, fits, mode)
    converted: Column = _load(_route(_ROUTES, column.type, kind))(column, kind, mode)
    return converted


def lower_cast(
    x: Operand, to: DataType, strict: bool = True, rounding: bool = False
) -> Fused | None:
    """The fused form of `cast`."""
    route = _route(_FUSED_ROUTES, x.type, to) if can_carry(to) else ""
    return _load(route)(x, to, CastMode(strict, rounding)) if route else None


@recursive
def check_cast(source: DataType, target: DataType) -> None:
    """Raise a `SchemaError` unless values of one type can be converted to the other."""
    if source == target or source is types.null:
        return
    if not _route(_FUSED_ROUTES + _ROUTES, source, target):
        raise SchemaError(f"cannot cast {source} to {target}")
    try:
        for pair in _parts(source, target):
            check_cast(*pair)
    except SchemaError as error:
        raise SchemaError(f"cannot cast {source} to {target}: {error}") from None
    if isinstance(target, types.Timestamp) and target.tz:
        from tabular.column.to_python import time_zone

        time_zone(target.tz)


def _parts(source: DataType, target: DataType) -> Iterable[tuple[DataType, DataType]]:
    """The casts that a cast between nested types is made of."""
    if isinstance(source, types.TensorType) and isinstance(target, types.TensorType):
        if source.shape != target.shape:
            raise SchemaError("their shapes differ")
        return []
    if isinstance(source, types.List | types.Map | types.TensorType):
        return [] if types.is_text(target) else [(item_type(source), item_type(target))]
    if {_family(source), _family(target)} in ({"struct"}, {"struct", "complex"}):
        old, new = _fields(source), _fields(target)
        return [(old[x], new[name]) for name, x in match_fields(list(old), list(new)).items()]
    return []


def match_fields(old: list[str], new: list[str]) -> dict[str, str]:
    """The old field that fills each new one: by name, in any case unless one matches exactly."""
    matched = {name: name for name in set(old).intersection(new)}
    for name in (name for name in old if name not in matched):
        alike = [x for x in new if x not in matched and x.lower() == name.lower()]
        if len(alike) != 1:
            raise SchemaError(f"the field {name!r} would be lost")
        matched[alike[0]] = name
    return {name: matched[name] for name in new if name in matched}


def _fields(kind: DataType) -> dict[str, DataType]:
    struct = complex_struct_type(kind) if isinstance(kind, DType) else kind
    assert isinstance(struct, types.Struct)
    return dict(struct.fields)


def _family(kind: DataType) -> str:
    if isinstance(kind, DType):
        return "integer" if kind.is_integer else kind.kind
    if isinstance(kind, types.SimpleType):
        return "text" if types.is_text(kind) else kind.name
    return "tensor" if isinstance(kind, types.TensorType) else type(kind).__name__.lower()


def _route(routes: Iterable[_Route], source: DataType, target: DataType) -> str:
    old, new = _family(source), _family(target)
    return next((name for olds, news, name in routes if old in olds and new in news), "")


@cache
def _load(route: str) -> Any:
    module, name = route.split(".")
    return getattr(import_module(f"{__package__}.{module}"), name)
