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

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module

from tabular.column import Column, types
from tabular.column.layouts import nulls
from tabular.column.nested_parts import complex_struct_type
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.cast.failures import CastMode

_Converter = Callable[[Column, DataType, CastMode], Column]

_NUMBERS = ("bool", "integer", "float", "complex")
_REALS = ("bool", "integer", "float")
_TEMPORAL = ("date", "time", "timestamp", "duration")
_SCALARS = (*_REALS, "decimal", *_TEMPORAL)
_NESTED = ("list", "map", "struct", "tensor", "complex")

#: Sources, targets and the function, which is imported when it is first needed. The first row wins.
_ROUTES = (
    (_NUMBERS, _NUMBERS, "number_casts.between_dtypes"),
    (("bool", "integer", "decimal"), ("decimal",), "decimal_casts.from_exact"),
    (("float",), ("decimal",), "decimal_casts.from_float"),
    (("decimal",), ("bool", "integer"), "decimal_casts.to_integer"),
    (("decimal",), ("float", "complex"), "decimal_casts.to_inexact"),
    (_TEMPORAL, ("integer", "float"), "number_casts.between_dtypes"),
    (("integer",), _TEMPORAL, "temporal_casts.from_integer"),
    (("date", "timestamp"), ("date", "timestamp"), "temporal_casts.between_units"),
    (("time", "duration"), ("time", "duration"), "temporal_casts.between_units"),
    (("timestamp",), ("time",), "temporal_casts.time_of_day"),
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
    return _converter(_family(column.type), _family(kind))(column, kind, mode)


@recursive
def check_cast(source: DataType, target: DataType) -> None:
    """Raise a `SchemaError` unless values of one type can be converted to the other."""
    if source == target or source is types.null:
        return
    if not _route(_family(source), _family(target)):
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


def _route(source: str, target: str) -> str:
    fitting = (
        name for sources, targets, name in _ROUTES if source in sources and target in targets
    )
    return next(fitting, "")


@cache
def _converter(source: str, target: str) -> _Converter:
    module, name = _route(source, target).split(".")
    converter: _Converter = getattr(import_module(f"{__package__}.{module}"), name)
    return converter
