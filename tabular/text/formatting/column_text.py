"""A column of any type as plain text, or as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping

from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.dictionary import decode
from tabular.column.layouts import nulls
from tabular.column.nested_parts import complex_as_struct, list_items, struct_fields, tensor_as_list
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.text.formatting.escaping import binary_text, json_strings
from tabular.text.formatting.record_text import TextField, is_plain_number, join_fields, join_lists
from tabular.text.formatting.scalar_text import date_text, scalar_text


def to_text(column: Column, *, separator: str = "T", lossy: bool = True) -> BytesColumn:
    r"""Each value as a string that `cast` reads back. Nulls stay null.

    Nested values, tensor cells and complex numbers are JSON. `separator` goes between the date and
    the time of a timestamp. A byte that is not UTF-8 becomes `\xNN`; unless `lossy`, it raises.

    >>> from tabular.column.from_python import from_python
    >>> from tabular.column.to_python import to_python
    >>> to_python(to_text(from_python([1.0, None, 1e-7])))
    ['1.0', None, '1e-07']
    """
    if column.type is types.string:
        return decode(column)
    if column.type is types.binary:
        return binary_text(column, lossy)
    if isinstance(column, FixedColumn) and is_scalar(column.type):
        return scalar_text(column, separator=separator)
    return to_json(column, lossy=lossy)


def to_json(column: Column, *, lossy: bool = True) -> BytesColumn:
    """Each value as compact JSON. A null row stays null, and a null inside a value is `null`.

    A map is an object with its keys as text, a complex number is `{"re":…,"im":…}`, and dates and
    times are ISO 8601 strings. NaN and the infinities are as Python's `json` writes them.

    >>> from tabular.column.from_python import from_python
    >>> from tabular.column.to_python import to_python
    >>> to_python(to_json(from_python([{"tags": ["a", None], "loss": float("inf")}])))
    ['{"tags":["a",null],"loss":Infinity}']
    """
    values = json_values(column, lossy)
    return scalar_text(values, json=True) if isinstance(values, FixedColumn) else decode(values)


def is_scalar(kind: DataType) -> bool:
    """Whether a row is one real number, boolean, date or time."""
    if isinstance(kind, DType):
        return not kind.is_complex
    return isinstance(kind, types.Decimal) or types.is_temporal(kind)


@recursive
def json_values(column: Column, lossy: bool) -> Column:
    """`to_json` for a `TextField`: a dictionary may stay one, and plain numbers stay numbers."""
    match column:
        case FixedColumn() if is_plain_number(column.type):
            return column
        case FixedColumn() if column.type is types.date:
            return json_strings(date_text(column))
        case FixedColumn() if is_scalar(column.type):
            text = scalar_text(column, json=True)
            return json_strings(text) if types.is_temporal(column.type) else text
        case FixedColumn(type=types.TensorType()):
            return json_values(tensor_as_list(column), lossy)
        case FixedColumn():
            return json_values(complex_as_struct(column), lossy)
        case ListColumn():
            return _json_lists(column, lossy).with_validity(column.validity)
        case StructColumn():
            fields = {name: json_values(x, lossy) for name, x in struct_fields(column).items()}
            opening, members = object_fields(fields)
            offsets, data = join_fields(members, len(column), opening, json=True)
            return BytesColumn(types.string, offsets, data, column.validity)
    if column.type is types.null:
        return nulls(types.string, len(column))
    return json_strings(binary_text(column, lossy) if column.type is types.binary else column)


def _json_lists(column: ListColumn, lossy: bool) -> BytesColumn:
    offsets, items = list_items(column)
    if isinstance(column.type, types.List):
        return join_lists(offsets, [TextField(json_values(items, lossy), b",", b"null")], b"[]")
    assert isinstance(items, StructColumn)
    keys, values = struct_fields(items).values()
    names = TextField(json_strings(to_text(keys, lossy=lossy)), b":")
    return join_lists(offsets, [names, TextField(json_values(values, lossy), b",", b"null")], b"{}")


def object_fields(
    values: Mapping[str, Column], after: bytes = b""
) -> tuple[bytes, list[TextField]]:
    """What to join, given some `json_values`, for an object in each row and then `after`."""
    keys = (_json_key(name) for name in values)
    joints = [b"," + key if position else key for position, key in enumerate(keys)]
    first, *rest = [*joints, b"}" + after]
    pairs = zip(values.values(), rest, strict=True)
    return b"{" + first, [TextField(column, joint, b"null") for column, joint in pairs]


def _json_key(name: str) -> bytes:
    # A lone surrogate, which UTF-8 lacks, comes out as its JSON escape.
    return json.dumps(name, ensure_ascii=False).encode(errors="backslashreplace") + b":"
