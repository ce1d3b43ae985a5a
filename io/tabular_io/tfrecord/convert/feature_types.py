"""What each column type becomes in an Example, and what that would lose."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.layouts import valid_in_all
from tabular.column.take import take, true_rows
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.jit import Array


def loss_in(kind: DataType) -> tuple[str, str] | None:
    """Why an Example cannot hold this type exactly, and what `lossy=True` does with it."""
    if isinstance(kind, types.Struct):
        return "an Example has no structs", "write each field as a feature named 'column/field'"
    leaf = _leaf(kind)
    if leaf is None:
        return "an Example holds only real numbers and bytes, two lists deep", "write JSON text"
    item = leaf.dtype if isinstance(leaf, types.TensorType) else leaf
    if item is dtypes.float64 or isinstance(item, types.Decimal):
        return "an Example's fractions are float32", "round to float32"
    if item is dtypes.uint64:
        return "an Example's integers are int64", "write the same 64 bits as int64"
    if types.is_temporal(item):
        unit = "days" if item is types.date else getattr(item, "unit", "ns")
        return "an Example has no dates or times", f"write a count of {unit} as int64"
    if isinstance(leaf, types.TensorType) and len(leaf.shape) > 1:
        return "an Example's lists have no shape", "flatten each cell"
    return None


def refusal(name: str, reason: str, remedy: str) -> SchemaError:
    return SchemaError(
        f"cannot write column {name!r} to TFRecord exactly: {reason}; "
        f"change it first, or pass lossy=True to {remedy}"
    )


def _leaf(kind: DataType) -> DataType | None:
    """The type inside any lists, or None if features cannot have this form at all."""
    depth = 0
    while isinstance(kind, types.List):
        kind, depth = kind.item, depth + 1
    item = kind.dtype if isinstance(kind, types.TensorType) else kind
    is_too_deep = depth + isinstance(kind, types.TensorType) > 2
    is_complex = isinstance(item, DType) and item.is_complex
    return None if is_too_deep or is_complex or isinstance(kind, types.Map | types.Struct) else kind


def feature_names(name: str, kind: DataType) -> Iterator[str]:
    """The names of the features that a column becomes."""
    if isinstance(kind, types.Struct):
        for field, field_type in kind.fields:
            yield from feature_names(f"{name}/{field}", field_type)
    else:
        yield name


def as_features(name: str, column: Column, lossy: bool) -> Iterator[tuple[str, Column]]:
    """The names and the values of the features that a column becomes, as the encoder takes them."""
    if isinstance(column, StructColumn):
        for field, values in column.fields.items():
            nulled = values.with_validity(valid_in_all(values.valid, column.valid))
            yield from as_features(f"{name}/{field}", nulled, lossy)
    elif _leaf(column.type) is None:
        from tabular.text.formatting import to_json

        yield name, to_json(column).with_validity(column.valid)
    else:
        yield name, _storable(name, column, lossy)


def _storable(name: str, column: Column, lossy: bool) -> Column:
    if isinstance(column, FixedColumn):
        return _as_int64_or_float32(column)
    if not isinstance(column, ListColumn):
        return column
    column = _only_its_items(column)
    holds_steps = isinstance(column.type.item, types.List | types.TensorType)
    if column.items.null_count and not holds_steps:
        if not lossy:
            raise refusal(name, "a list in it has a null item", "leave such items out")
        column = _without_null_items(column)
    items = _storable(name, column.items, lossy)
    return ListColumn(types.List(items.type), column.offsets, items, column.validity)


def _as_int64_or_float32(column: FixedColumn) -> Column:
    if isinstance(column.type, types.Decimal):
        from tabular.functions.scalar.cast import cast

        return _storable("", cast(column, dtypes.float64), lossy=True)
    dtype = dtypes.float32 if column.values.dtype.is_float else dtypes.int64
    with np.errstate(over="ignore", invalid="ignore"):
        values = column.values.numpy().astype(dtype.numpy, copy=False)
    kind = types.TensorType(dtype, values.shape[1:]) if values.ndim > 1 else dtype
    return FixedColumn(kind, values, column.validity)


def _only_its_items(column: ListColumn) -> ListColumn:
    """The same lists, with no items outside them or hidden under a null."""
    start, stop = column.span
    offsets = column.offsets.numpy() - start
    column = ListColumn(column.type, offsets, column.items.slice(start, stop), column.validity)
    if column.valid is None or not np.diff(offsets)[~column.valid].any():
        return column
    return _keeping(column, np.repeat(column.valid, np.diff(offsets)))


def _without_null_items(column: ListColumn) -> ListColumn:
    assert column.items.valid is not None
    return _keeping(column, column.items.valid)


def _keeping(column: ListColumn, kept: Array) -> ListColumn:
    positions = true_rows(kept)
    offsets = np.searchsorted(positions, column.offsets.numpy())
    return ListColumn(column.type, offsets, take(column.items, positions), column.validity)
