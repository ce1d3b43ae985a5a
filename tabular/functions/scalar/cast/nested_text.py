"""Casts from JSON or SQL text to nested types: split each row, then cast the parts."""

from __future__ import annotations

import numpy as np

from tabular.column import BytesColumn, Column, StructColumn, types
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.nested_parts import complex_struct_type, masked
from tabular.column.take import take
from tabular.dtypes import DataType, DType
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.case_when import choose_by
from tabular.functions.scalar.cast import convert
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.nested_casts import (
    assembled_complex,
    assembled_list,
    assembled_tensor,
)
from tabular.functions.scalar.cast.nested_splitting import Form, Members, split_members
from tabular.jit import Array

_EXAMPLES = {Form.LIST: "[1, 2]", Form.STRUCT: "{'a': 1, 'b': 2}", Form.MAP: "{a=1, b=2}"}


def parse_nested(text: BytesColumn, kind: DataType, mode: CastMode) -> Column:
    """Lists, maps, structs, tensor cells or complex numbers."""
    if isinstance(kind, DType):
        return _complex(text, kind, mode)
    if isinstance(kind, types.Struct):
        return _struct(text, kind, mode)
    if isinstance(kind, types.Map):
        return _map(text, kind, mode)
    return _sequence(text, kind, mode)


def _split(text: BytesColumn, kind: DataType, mode: CastMode, form: Form) -> tuple[Column, Members]:
    """The text with its malformed rows as nulls, and the members of the others."""
    members = split_members(text, form)
    example = _EXAMPLES[Form.MAP if isinstance(kind, types.Map) else form]
    reason = f"it is not written like {example}"
    checked = settled(text, nulls(kind, len(text)).with_validity(None), members.ok, mode, reason)
    return masked(text, checked.valid), members


def _sequence(text: BytesColumn, kind: DataType, mode: CastMode) -> Column:
    source, members = _split(text, kind, mode, Form.LIST)
    items = convert(members.values, item_type(kind), mode)
    if isinstance(kind, types.TensorType):
        return assembled_tensor(source, kind, members.offsets, items, mode)
    assert isinstance(kind, types.List | types.Map)
    return assembled_list(source, kind, members.offsets, items, mode)


def _map(text: BytesColumn, kind: types.Map, mode: CastMode) -> Column:
    """From an object, or from an array of keys and values."""
    members = split_members(text, Form.MAP)
    pairs = {
        "key": convert(members.keys, kind.key, mode),
        "value": convert(members.values, kind.value, mode),
    }
    items = StructColumn(pairs, len(members.values))
    from_objects = assembled_list(text, kind, members.offsets, items, mode)
    if (is_repeated := _has_repeats(members.offsets, pairs["key"])).any():
        is_json = split_members(text, Form.STRUCT).ok  # whose objects may repeat a key
        from_objects = settled(
            text, from_objects, is_json | ~is_repeated, mode, "a key is repeated"
        )
    return choose_by(members.ok, from_objects, _sequence(masked(text, ~members.ok), kind, mode))


def _has_repeats(offsets: Array, keys: Column) -> Array:
    """Whether each span holds a key twice. Keys are compared by their text."""
    texts = (
        keys if types.is_text(keys.type) else convert(keys, types.string, CastMode(False, False))
    )
    codes = DictionaryBuilder(texts.type).add(texts)
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    pairs = np.sort(rows * (len(keys) + 1) + codes + 1)
    return np.bincount(rows[1:][np.diff(pairs) == 0], minlength=len(offsets) - 1) > 0


def _struct(text: BytesColumn, kind: types.Struct, mode: CastMode) -> Column:
    source, members = _split(text, kind, mode, Form.STRUCT)
    names = DictionaryBuilder(types.string)
    names.add(from_python([name for name, _ in kind.fields], types.string))
    field_of = names.find(members.keys.with_validity(None))
    row_of = np.repeat(np.arange(len(text)), np.diff(members.offsets))
    if members.keys.valid is not None:
        place = np.minimum(np.arange(len(row_of)) - members.offsets[row_of], len(kind.fields))
        field_of = np.where(members.keys.valid, field_of, place)
    # The extra last line takes the members whose key is unknown.
    member_at = np.full((len(kind.fields) + 1, len(text)), -1)
    member_at[field_of, row_of] = np.arange(len(field_of))
    fields = {
        name: convert(take(members.values, at, nullable=True), field, mode)
        for (name, field), at in zip(kind.fields, member_at, strict=False)
    }
    all_kept = (member_at[:-1] >= 0).sum(axis=0) == np.diff(members.offsets)
    result = StructColumn(fields, len(text), source.validity)
    return settled(source, result, all_kept, mode, "a member is repeated, or is none of the fields")


def _complex(text: BytesColumn, dtype: DType, mode: CastMode) -> Column:
    """From an object with `re` and `im`, or from a real number."""
    parts, is_object = complex_struct_type(dtype), split_members(text, Form.STRUCT).ok
    objects = masked(text, is_object)
    from_objects = assembled_complex(objects, dtype, _struct(objects, parts, mode), mode)
    reals = convert(masked(text, ~is_object), parts.fields[0][1], mode)
    return choose_by(is_object, from_objects, convert(reals, dtype, mode))
