"""How the records use each feature, and the name and the type that this gives its column."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.errors import FormatError
from tabular_io.tfrecord.protobuf.entries import FeatureKind

ITEM_TYPES: dict[int, DataType] = {
    FeatureKind.UNSET: types.null,
    FeatureKind.STRING: types.string,
    FeatureKind.FLOAT: dtypes.float32,
    FeatureKind.INT: dtypes.int64,
    FeatureKind.BINARY: types.binary,
}
_LIST_NAMES: dict[int, str] = {
    FeatureKind.STRING: "a bytes_list",
    FeatureKind.FLOAT: "a float_list",
    FeatureKind.INT: "an int64_list",
    FeatureKind.BINARY: "a bytes_list",
}


class FeatureKey(NamedTuple):
    """A feature of the context, or a feature list."""

    name: str
    is_list: bool

    def __str__(self) -> str:
        return f"{'feature list' if self.is_list else 'feature'} {self.name!r}"


class RecordPlace(NamedTuple):
    """Where a record is."""

    file: str
    record: int
    offset: int


class Usage(NamedTuple):
    """A summary of the Features under one key: one for each record, or for each step.

    `kinds` has a bit for each kind that has values, and `empty_kinds` for each that has none
    somewhere. `fewest` and `most` count the values of the Features that have any.
    """

    kinds: int = 0
    empty_kinds: int = 0
    fewest: int = 1 << 62
    most: int = 0

    def merge(self, other: Usage) -> Usage:
        if self == other:
            return self
        return Usage(
            self.kinds | other.kinds,
            self.empty_kinds | other.empty_kinds,
            min(self.fewest, other.fewest),
            max(self.most, other.most),
        )

    @property
    def item_kinds(self) -> list[int]:
        """The kinds of value, binary standing for strings too. Empty lists count only if alone."""
        if not self.kinds:
            return [max(self.empty_kinds.bit_length() - 1, FeatureKind.UNSET)]
        mask = (
            self.kinds & ~(1 << FeatureKind.STRING)
            if self.kinds >> FeatureKind.BINARY
            else self.kinds
        )
        return [kind for kind in ITEM_TYPES if mask >> kind & 1]


Usages: TypeAlias = Mapping[FeatureKey, Usage]
#: The first record in which a feature has values of a kind.
Places: TypeAlias = Mapping[tuple[FeatureKey, int], RecordPlace]


def merge_usages(total: dict[FeatureKey, Usage], more: Usages) -> None:
    for key, usage in more.items():
        total[key] = usage.merge(total.get(key, usage))


@lru_cache(4096)
def infer_type(usage: Usage, is_list: bool) -> DataType | None:
    """The type of a feature's column, or None if its kinds conflict."""
    kind, *others = usage.item_kinds
    if others:
        return None
    item = ITEM_TYPES[kind]
    if is_list:
        is_flat = usage.most <= 1 and not usage.empty_kinds
        return types.List(item if is_flat else types.List(item))
    if usage.most <= 1:
        return item
    has_empty_lists = usage.empty_kinds > 1 << FeatureKind.UNSET
    if isinstance(item, DType) and usage.fewest == usage.most and not has_empty_lists:
        return types.TensorType(item, usage.most)
    return types.List(item)


def conflict(key: FeatureKey, places: Places) -> FormatError:
    """The error for a feature that has values of several kinds. `places` are in file order."""
    seen: dict[str, RecordPlace] = {}
    for (other, kind), place in places.items():
        if other == key:
            seen.setdefault(_LIST_NAMES[kind], place)
    (first_kind, first), (second_kind, second) = list(seen.items())[:2]
    reason = (
        f"{key} is {second_kind} here, but {first_kind} in {first.file}, "
        f"record {first.record}, offset {first.offset}"
    )
    detail = None if key.is_list else "Give it a type that holds both with schema=."
    return FormatError(
        second.file, reason, record=second.record, offset=second.offset, detail=detail
    )


def name_columns(usages: Usages) -> dict[str, FeatureKey]:
    """The key of each column, sorted by name.

    A feature list whose name the context has taken gets `_2`. A context feature that never has
    a kind holds nothing, and gives way instead.
    """
    columns = {key.name: key for key in usages if key.is_list}
    displaced = []
    for key, usage in usages.items():
        if not key.is_list and key.name not in columns:
            columns[key.name] = key
        elif not key.is_list and usage.item_kinds != [FeatureKind.UNSET]:
            displaced.append(columns[key.name])
            columns[key.name] = key
    for key in sorted(displaced):
        number = 2
        while f"{key.name}_{number}" in columns:
            number += 1
        columns[f"{key.name}_{number}"] = key
    return dict(sorted(columns.items()))
