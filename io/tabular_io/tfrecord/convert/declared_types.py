"""Reading a feature as the type that `schema=` gives it.

The type settles how values are grouped into rows. They are decoded as they are stored, then cast.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from tabular.column import Column, types
from tabular.column.concat import concat
from tabular.column.layouts import nulls
from tabular.column.take import take
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular_io.tfrecord.convert.column_builder import decode, width_of
from tabular_io.tfrecord.convert.scatter import RAGGED
from tabular_io.tfrecord.inference.feature_usage import (
    ITEM_TYPES,
    FeatureKey,
    RecordPlace,
    conflict,
)
from tabular_io.tfrecord.protobuf.entries import FeatureKind
from tabular_io.tfrecord.protobuf.example_index import Index, Tally

_HINT = 'Change its type in schema=, or leave such records out with on_error="skip".'
_BYTES = FeatureKind.STRING, FeatureKind.BINARY


class _UncastableError(Exception):
    """`reasons` says, by row, why a feature's values are not of their declared type."""

    def __init__(self, reasons: dict[int, str]) -> None:
        self.reasons = reasons


def decode_declared(
    index: Index, overrides: Mapping[FeatureKey, DataType]
) -> dict[FeatureKey, Column]:
    """The block's features that `schema=` names. Records that do not fit it leave the index."""
    _drop_misfits(index, overrides)
    while True:
        present = [key for key in overrides if key in index.tallies]
        try:
            return {key: _decode_as(index, key, overrides[key]) for key in present}
        except _UncastableError as error:
            reasons = error.reasons
        index.drop(reasons, _HINT)


def _drop_misfits(index: Index, overrides: Mapping[FeatureKey, DataType]) -> None:
    """Reject the records in which a feature has too many values for its type, or too few."""
    reasons: dict[int, str] = {}
    for key, kind in overrides.items():
        for stored, tally in index.tallies.get(key, {}).items():
            if tally.filled and stored != FeatureKind.STEPS:
                for row, found in _misfits(index, key, kind, stored, tally):
                    reasons.setdefault(row, f"{key} has {found}, but schema= says {kind}")
    if reasons:
        index.drop(reasons, _HINT)


def _misfits(
    index: Index, key: FeatureKey, kind: DataType, stored: int, tally: Tally
) -> Iterator[tuple[int, str]]:
    cell = _cell_type(key, kind)
    width = width_of(cell)
    item = cell.item if isinstance(cell, types.List) else cell
    if stored == FeatureKind.BINARY and item is types.string:
        for row in index.rows_of(index.entries_in([tally.slot])):
            yield row, "bytes that are not UTF-8"
    elif width != RAGGED and not tally.fewest == tally.most == width:
        entries = index.entries_in([tally.slot])
        entries = entries[~np.isin(index.entries.counts[entries], (0, width))]
        for row, count in zip(index.rows_of(entries), index.entries.counts[entries], strict=True):
            yield row, f"{count} value{'s' * int(count > 1)}{' in a step' * key.is_list}"


def _decode_as(index: Index, key: FeatureKey, kind: DataType) -> Column:
    """A feature's column in any type, once the misfits are gone."""
    usage = index.usages[key]
    kinds = usage.item_kinds
    if kinds == [FeatureKind.UNSET] and not key.is_list:
        return nulls(kind, len(index))
    if not usage.kinds:
        _cell_type(key, kind)
        return decode(index, {key: kind})[key]
    if len(kinds) == 1:
        return _cast(index, key, decode(index, {key: _stored_type(key, kind, kinds[0])})[key], kind)
    if key.is_list:
        name, rows = index.block.file.name, index.first_rows()
        raise conflict(
            key, {at: RecordPlace(name, *index.block.place(row)) for at, row in rows.items()}
        )
    parts: list[Column] = []
    picks = np.arange(len(index))
    for stored in kinds:
        others = {k for other in kinds if other != stored for k in _family(other)}
        part = decode(index, {key: _stored_type(key, kind, stored)}, set(FeatureKind) - others)[key]
        rows_here = np.arange(len(index)) if part.valid is None else np.flatnonzero(part.valid)
        picks[rows_here] = rows_here + len(parts) * len(index)
        parts.append(_cast(index, key, part, kind))
    return take(concat(parts), picks)


def _family(kind: int) -> tuple[int, ...]:
    return _BYTES if kind in _BYTES else (kind,)


def _cell_type(key: FeatureKey, kind: DataType) -> DataType:
    """The type of what one Feature holds: a row, or a step of a feature list."""
    if key.is_list and not isinstance(kind, types.List):
        raise SchemaError(f"{key} needs a list type, but schema= says {kind}; try list<{kind}>")
    cell = kind.item if key.is_list and isinstance(kind, types.List) else kind
    item = cell.item if isinstance(cell, types.List) else cell
    is_nested = isinstance(item, types.List | types.Map | types.Struct)
    if is_nested or (item is not cell and isinstance(item, types.TensorType)):
        raise SchemaError(f"{key} cannot be {kind}: a Feature holds one flat list of values")
    return cell


def _stored_type(key: FeatureKey, kind: DataType, stored: int) -> DataType:
    cell, item = _cell_type(key, kind), ITEM_TYPES[stored]
    if isinstance(cell, types.TensorType):
        if not isinstance(item, DType):
            raise SchemaError(f"{key} holds bytes, which cannot be read as {kind}")
        item = types.TensorType(item, cell.shape)
    elif isinstance(cell, types.List):
        item = types.List(item)
    return types.List(item) if key.is_list else item


def _cast(index: Index, key: FeatureKey, column: Column, kind: DataType) -> Column:
    if column.type == kind:
        return column
    from tabular.functions.scalar.cast import cast

    try:
        return cast(column, kind)
    except SchemaError as error:
        raise SchemaError(f"{index.block.file.name}: {key}: {error}") from None
    except ComputeError:
        most = None if index.block.options.rejects.skipping else 1
        failures = islice(_failures(column, kind, 0, len(column)), most)
        if not (reasons := {row: f"{key}: {reason}" for row, reason in failures}):
            raise
        raise _UncastableError(reasons) from None


def _failures(column: Column, kind: DataType, start: int, stop: int) -> Iterator[tuple[int, str]]:
    """The rows that cannot be cast, found by halving, since a cast tells only of its first."""
    from tabular.functions.scalar.cast import cast

    try:
        cast(column.slice(start, stop), kind)
    except ComputeError as error:
        if stop - start <= 1:
            yield start, str(error).splitlines()[0]
            return
    else:
        return
    yield from _failures(column, kind, start, middle := (start + stop) // 2)
    yield from _failures(column, kind, middle, stop)
