"""The mapping of a Parquet file's columns to its leaves, and of stored values to a column's own."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tabular.caching import cached_property
from tabular.column import Schema, types
from tabular.column.arrow import type_from_arrow
from tabular.dtypes import DataType
from tabular_io.arrow.arrow_table import children_of
from tabular_io.parquet.footer import Description
from tabular_io.parquet.scan import Physical, can_decode


class Leaf(NamedTuple):
    """The last fields of a `Chunk`, which come from the schema."""

    physical: int
    type_length: int
    max_definition: int
    list_definition: int
    number: int


class ColumnLayout(NamedTuple):
    type: DataType
    #: As pyarrow would give it, without a dictionary or an extension around it.
    stored: pa.DataType
    leaves: list[Leaf]
    #: Whether our kernels can decode it, if they have its codec.
    is_decodable: bool
    #: Whether the file's statistics are of its rows, and in the order of its type.
    has_statistics: bool


class Layout:
    """The columns of all the files that have one `Description`. Each is worked out when asked."""

    def __init__(
        self,
        description: Description,
        metadata: pq.FileMetaData,
        stored: pa.Schema,
        schema: Schema,
        refused: dict[str, str],
    ) -> None:
        self.description, self.stored = description, stored
        self.schema, self.refused = schema, refused
        self.leaf_count: int = metadata.num_columns
        # Until it joined Arrow, the C++ writer put some decimals in the wrong order.
        self._misorders_decimals = description.writer.startswith(b"parquet-cpp version")
        self._leaves = metadata.schema
        self._columns: dict[str, ColumnLayout] = {}

    def is_like(self, other: Layout) -> bool:
        """Whether the two differ in attrs at most."""
        return (
            self.description.schema == other.description.schema
            and self._misorders_decimals == other._misorders_decimals
            and self.schema == other.schema
            and self.stored.equals(other.stored)
        )

    def column(self, name: str) -> ColumnLayout:
        if name not in self._columns:
            self._columns[name] = self._describe(name)
        return self._columns[name]

    @cached_property
    def _places(self) -> tuple[dict[str, int], list[int]]:
        """Each column's position, and the first leaf at each position."""
        is_flat = self.leaf_count == len(self.schema)
        counts = [1] * self.leaf_count if is_flat else map(_leaf_count, self.stored.types)
        return {name: k for k, name in enumerate(self.schema)}, [0, *accumulate(counts)]

    def _describe(self, name: str) -> ColumnLayout:
        (positions, starts), kind = self._places, self.schema[name]
        field = self.stored.field(position := positions[name])
        numbers = range(starts[position], starts[position + 1])
        found = [self._leaves.column(number) for number in numbers]
        stored, repeats = _unwrapped(field.type), found[0].max_repetition_level
        list_definition = 1 + field.nullable if repeats else 0
        leaves = [
            Leaf(Physical[x.physical_type], x.length, x.max_definition_level, list_definition, k)
            for k, x in zip(numbers, found, strict=True)
        ]
        is_decodable = (
            len(leaves) == 1
            and kind is not types.null
            and _is_stored_as_it_is(kind, field.type)
            and can_decode(kind, *leaves[0][:3], repeats)
        )
        is_unordered = (
            kind is types.null
            or (self._misorders_decimals and isinstance(kind, types.Decimal))
            or (kind is types.binary and found[0].converted_type == "INTERVAL")
        )
        return ColumnLayout(
            kind, stored, leaves, is_decodable, not (stored.num_fields or is_unordered)
        )


def _unwrapped(stored: pa.DataType) -> pa.DataType:
    while isinstance(stored, pa.BaseExtensionType | pa.DictionaryType):
        stored = stored.value_type if isinstance(stored, pa.DictionaryType) else stored.storage_type
    return stored


def _is_stored_as_it_is(kind: DataType, stored: pa.DataType) -> bool:
    """Whether the numbers in the pages are the column's own, in the same unit and order."""
    axes = list(getattr(stored, "permutation", None) or ())
    if type_from_arrow(stored) != kind or axes != sorted(axes):
        return False
    stored = _unwrapped(stored)
    if isinstance(kind, types.List | types.TensorType):
        stored = _unwrapped(stored.value_type)
    if pa.types.is_time(stored):
        return bool(stored.unit == "ns")
    return not (stored.num_fields or pa.types.is_date64(stored))


def _leaf_count(stored: pa.DataType) -> int:
    return sum(map(_leaf_count, children_of(stored))) or 1
