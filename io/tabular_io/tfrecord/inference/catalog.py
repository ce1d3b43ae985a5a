"""The columns of an input: which feature each one is, its type, and reading a block as them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tabular.caching import cached_property
from tabular.column import Batch, Schema, types
from tabular.column.layouts import nulls
from tabular.column.repetition import TextEncoder
from tabular.dtypes import DataType
from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.protocol import ReadOptions
from tabular.formats.scan.record_table import Survey
from tabular.formats.storage.file import File
from tabular_io.tfrecord.convert.column_builder import decode, encode_strings, width_of
from tabular_io.tfrecord.convert.declared_types import decode_declared
from tabular_io.tfrecord.inference.feature_usage import (
    FeatureKey,
    RecordPlace,
    Usage,
    conflict,
    infer_type,
    merge_usages,
    name_columns,
)
from tabular_io.tfrecord.protobuf.example_index import RAW_HINT, Index


class UndeclaredFeature(FormatError):
    """`schema=` was taken to be complete, but a later record has a feature that it lacks."""


@dataclass
class Summary:
    """`firsts` has the number and the offset of the first record with each kind of each feature."""

    rows: int = 0
    foreign: int = 0
    usages: dict[FeatureKey, Usage] = field(default_factory=dict)
    firsts: dict[tuple[FeatureKey, int], tuple[int, int]] = field(default_factory=dict)

    def merge(self, later: Summary, shift: int = 0) -> None:
        self.rows += later.rows
        self.foreign += later.foreign
        merge_usages(self.usages, later.usages)
        for at, (number, offset) in later.firsts.items():
            self.firsts.setdefault(at, (number + shift, offset))


def summarise(index: Index) -> Summary:
    rows = index.first_rows()
    places = {row: index.block.place(row) for row in set(rows.values())}
    firsts = {at: places[row] for at, row in rows.items()}
    return Summary(len(index), index.foreign, dict(index.usages), firsts)


class Catalog:
    """What some surveys and `schema=` say of the columns.

    If not `is_whole`, the surveys cover only the start, and `schema=` names just what they found.
    """

    def __init__(
        self, surveys: Mapping[File, Survey[Summary]], options: ReadOptions, is_whole: bool = True
    ) -> None:
        self.surveys = surveys
        self.is_whole = is_whole
        self.usages: dict[FeatureKey, Usage] = {}
        for file, survey in surveys.items():
            merge_usages(self.usages, survey.stats.usages)
            options.limits.check("columns", len(self.usages), file.name)
        self.keys = name_columns(self.usages)
        self._overrides = options.schema
        splits = (split for survey in surveys.values() for split in survey.splits)
        sizes = (split.nbytes for split in splits) if is_whole else (file.size for file in surveys)
        self._encoder = TextEncoder(sum(sizes), len(self.keys))
        has_records = any(survey.stats.rows for survey in surveys.values())
        self.names = list(self.keys) if has_records else sorted(options.schema)
        if not self.keys:
            self._check_for_examples()

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs only what `read` does."""
        return {**vars(self), "surveys": {}}

    def _check_for_examples(self) -> None:
        for file, survey in self.surveys.items():
            if survey.stats.foreign:
                reason = "its records are not Examples or SequenceExamples"
                raise FormatError(file.name, reason, detail=f"{RAW_HINT}.")

    def schema(self, names: Sequence[str] | None = None) -> Schema:
        return self._full_schema if names is None else Schema({n: self._type(n) for n in names})

    @cached_property
    def _full_schema(self) -> Schema:
        return self.schema(self.names)

    def _type(self, name: str) -> DataType:
        if name in self._overrides and (name in self.keys or name in self.names):
            return self._overrides[name]
        if name not in self.keys:
            raise SchemaError(f"no column {name!r}{suggestion(name, self.names)}")
        key = self.keys[name]
        if kind := infer_type(self.usages[key], key.is_list):
            return kind
        places: dict[tuple[FeatureKey, int], RecordPlace] = {}
        for file, survey in self.surveys.items():
            for at, first in survey.stats.firsts.items():
                places.setdefault(at, RecordPlace(file.name, *first))
        raise conflict(key, places)

    def read(self, index: Index, schema: Schema) -> Batch:
        """Some of the columns, from one block."""
        keys = self.keys if self.is_whole else self._keys_with(index, schema)
        overrides = {keys[name]: kind for name, kind in self._overrides.items() if name in keys}
        decoded = decode_declared(index, overrides)
        present = {name: keys[name] for name in schema if keys.get(name) in index.tallies}
        inferred = {key: schema[n] for n, key in present.items() if n not in self._overrides}
        for key, kind in inferred.items():
            if infer_type(self.usages[key].merge(index.usages[key]), key.is_list) != kind:
                raise FormatError(index.block.file.name, "it changed while being read")
        decoded |= decode(index, inferred)
        columns = {}
        for name, kind in schema.items():
            if name in present:
                key = present[name]
                columns[name] = encode_strings(self._encoder, index, key, decoded[key])
            else:
                columns[name] = nulls(kind, len(index))
        return Batch(columns, len(index))

    def _keys_with(self, index: Index, schema: Schema) -> dict[str, FeatureKey]:
        """The keys of the columns, given a block that may have features not met before."""
        if index.usages.keys() <= set(self.keys.values()):
            return self.keys
        merge_usages(usages := dict(self.usages), index.usages)
        keys = name_columns(usages)
        moved = [name for name, key in self.keys.items() if keys.get(name) != key]
        undeclared = [name for name in keys if name not in self._overrides]
        if undeclared and (moved or len(schema) == len(self.names)):
            key = keys[undeclared[0]]
            slots = [tally.slot for tally in index.tallies.get(key, {}).values()]
            record, offset = index.block.place(
                min(index.rows_of(index.entries_in(slots)), default=0)
            )
            raise UndeclaredFeature(
                index.block.file.name,
                f"{key} is not in schema=, which was taken to be complete",
                record=record,
                offset=offset,
                detail=f"Add {undeclared[0]!r} to schema=, or leave out one that all records have.",
            )
        return keys


def row_bytes(schema: Schema) -> int:
    """The memory that a row takes even when all its features are missing."""
    return sum(
        1 + (width_of(kind) * kind.dtype.itemsize if isinstance(kind, types.TensorType) else 8)
        for kind in schema.values()
    )
