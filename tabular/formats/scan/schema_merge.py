"""Union by name: one schema for all the shards, and each shard's batches adapted to it.

Types widen only where no value changes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, ListColumn, Schema, StructColumn, types
from tabular.column.attrs_merge import stack_attrs
from tabular.column.layouts import nulls, valid_in_all
from tabular.column.take import repeat
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, FormatError, SchemaError
from tabular.formats.protocol import Morsel, Request, Table
from tabular.formats.scan.pruning import rules_out_rows
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace


class Shard(NamedTuple):
    file: File
    table: Table
    #: The values of its `key=value` folders, as columns of one row.
    partition: Mapping[str, Column]


class Conformer:
    """Gives a shard's rows the `schema` of all the `named` shards. It pickles, and stays small."""

    def __init__(
        self, schema: Schema, overridden: Collection[str], named: Sequence[tuple[str, Schema]]
    ) -> None:
        self.schema = schema
        self._overridden = set(overridden)
        #: Those of the last morsels read, where the search for a bad value starts.
        self.recent_files: deque[str] = deque(maxlen=64)
        #: For a column on which shards differ, the first file that has each of its types.
        self._firsts: dict[str, dict[DataType, str]] = {}
        named = _distinct(named)
        for file, own in named:
            for name, kind in own.items() if len(named) > 1 else ():
                self._firsts.setdefault(name, {}).setdefault(kind, file)
        self._firsts = {name: kinds for name, kinds in self._firsts.items() if len(kinds) > 1}

    def wanted(self, request: Request) -> Schema:
        return self.schema if request.columns is None else self.schema.select(request.columns)

    def request_for(self, shard: Shard, request: Request) -> Request | None:
        """What to ask of a shard; None if its folders rule it out."""
        own = shard.table.schema
        keys = {name: value for name, value in shard.partition.items() if name not in own}
        # A condition is on the final type; a shard's statistics are in its own.
        held = {**own, **{name: value.type for name, value in keys.items()}}
        usable = [c for c in request.conditions if held.get(c.column) == self.schema[c.column]]
        if any(c.column in keys and rules_out_rows(keys[c.column], c) for c in usable):
            return None
        columns = tuple(name for name in self.wanted(request) if name in own)
        conditions = tuple(c for c in usable if c.column in own)
        # Rows are counted after all the conditions, so a shard that sees some cannot count.
        limit = request.limit if len(conditions) == len(request.conditions) else None
        return Request(columns, conditions, limit)

    def morsels(self, shard: Shard, request: Request) -> Iterator[Morsel]:
        wanted = self.wanted(request)
        if own := self.request_for(shard, request):
            for morsel in shard.table.morsels(own):
                yield partial(self._read_morsel, morsel, shard, wanted)

    def _read_morsel(self, morsel: Morsel, shard: Shard, wanted: Schema, space: Workspace) -> Batch:
        self.recent_files.append(shard.file.name)
        return self.conformed(morsel(space), shard, wanted)

    def conformed(self, batch: Batch, shard: Shard, wanted: Schema) -> Batch:
        columns = {}
        for name, kind in wanted.items():
            if name in batch.columns:
                columns[name] = self._as_type(batch[name], kind, name, shard)
            elif name in shard.partition:
                value = self._as_type(shard.partition[name], kind, name, shard)
                columns[name] = repeat(value, len(batch))
            else:
                columns[name] = nulls(kind, len(batch))
        return Batch(columns, len(batch))

    def _as_type(self, column: Column, kind: DataType, name: str, shard: Shard) -> Column:
        if column.type == kind:
            return column
        if name in self._overridden or name not in shard.table.names:
            from tabular.functions.scalar.cast import cast

            try:
                return cast(column, kind)
            except (ComputeError, SchemaError) as error:
                raise FormatError(shard.file.name, f"column {name!r}: {error}") from error
        try:
            return widened(column, kind)
        except ComputeError as error:
            typed = ((file, own) for own, file in self._firsts.get(name, {}).items())
            other = next((pair for pair in typed if pair[1] != column.type), ("another file", kind))
            raise conflict(name, (shard.file.name, column.type), other, f", and {error}") from error


class ShardConflictError(FormatError, SchemaError):
    """Two files hold one column in types that have no common form."""


def merge_schemas(named: Sequence[tuple[str, Schema]], settled: dict[str, DataType]) -> Schema:
    """The columns of these files in first-seen order. `settled` fixes the types of some."""
    named = _distinct(named)
    if len(named) == 1 and not settled:
        return named[0][1]
    kinds: dict[str, DataType] = {}
    for file, schema in named:
        for name, kind in schema.items():
            wider = settled.get(name) or widen(kinds.get(name, kind), kind)
            if wider is None:
                earlier = [(other, found[name]) for other, found in named if name in found]
                clashing = (pair for pair in earlier if widen(pair[1], kind) is None)
                raise conflict(name, (file, kind), next(clashing, earlier[0]))
            kinds[name] = wider
    return stack_attrs(kinds, (schema for _, schema in named), "these files")


def _distinct(named: Sequence[tuple[str, Schema]]) -> list[tuple[str, Schema]]:
    """Shards may share one schema. The first of them then stands for all."""
    firsts: dict[int, tuple[str, Schema]] = {}
    for pair in named:
        firsts.setdefault(id(pair[1]), pair)
    return list(firsts.values())


def conflict(
    column: str, here: tuple[str, DataType], there: tuple[str, DataType], why: str = ""
) -> ShardConflictError:
    return ShardConflictError(
        here[0],
        f"column {column!r} is {here[1]} here, but {there[1]} in {there[0]}{why}",
        detail=f"Choose its type with schema={{{column!r}: ...}}.",
    )


def widen(left: DataType, right: DataType) -> DataType | None:
    """The type that holds the values of both, or None.

    Large integers may not fit float64, nor far timestamps a finer unit; `widened` checks those.

    >>> widen(dtypes.int32, dtypes.float32), widen(dtypes.uint64, dtypes.int8)
    (float64, decimal(20, 0))
    """
    if left == right or right is types.null:
        return left
    if left is types.null:
        return right
    return _widen_ordered(left, right) or _widen_ordered(right, left)


def _widen_ordered(left: DataType, right: DataType) -> DataType | None:
    match left, right:
        case DType(), DType() if not (left.is_bool or right.is_bool):
            wider = dtypes.promote(left, right)
            mixed_signs = left.is_integer and right.is_integer and not wider.is_integer
            return types.Decimal(20, 0) if mixed_signs else wider
        case types.Decimal(), DType() if right.is_integer:
            return widen(left, types.Decimal(len(str(np.iinfo(right.numpy).max)), 0))
        case types.Decimal(), types.Decimal():
            scale = max(left.scale, right.scale)
            digits = max(left.precision - left.scale, right.precision - right.scale) + scale
            return types.Decimal(digits, scale) if digits <= 76 else None
        case types.Timestamp(), types.Timestamp() if bool(left.tz) == bool(right.tz):
            return types.Timestamp(_finer(left, right), left.tz if left.tz == right.tz else "UTC")
        case types.Timestamp(tz=None), types.date:
            return left
        case types.Duration(), types.Duration():
            return types.Duration(_finer(left, right))
        case types.binary, types.string:
            return left
    return _widen_nested(left, right)


def _widen_nested(left: DataType, right: DataType) -> DataType | None:
    match left, right:
        case types.TensorType(), types.TensorType() if left.shape == right.shape:
            dtype = widen(left.dtype, right.dtype)
            return types.TensorType(dtype, left.shape) if isinstance(dtype, DType) else None
        case types.TensorType(shape=(_,)), types.TensorType() | types.List():
            return widen(types.List(left.dtype), right)
        case types.List(), types.List():
            return (item := widen(left.item, right.item)) and types.List(item)
        case types.Map(), types.Map():
            key, value = widen(left.key, right.key), widen(left.value, right.value)
            return key and value and types.Map(key, value)
        case types.Struct(), types.Struct():
            fields = dict(left.fields)
            for name, kind in right.fields:
                if (wider := widen(fields.get(name, kind), kind)) is None:
                    return None
                fields[name] = wider
            return types.Struct(fields)
    return None


def _finer(left: types.Timestamp | types.Duration, right: types.Timestamp | types.Duration) -> str:
    return max(left.unit, right.unit, key=types.TICKS_PER_SECOND.__getitem__)


def widened(column: Column, kind: DataType) -> Column:
    """The column in a type that `widen` gave. It raises `ComputeError` if a value would change."""
    if column.type == kind:
        return column
    if column.type is types.null:
        return nulls(kind, len(column))
    match column, kind:
        case StructColumn(), types.Struct():
            fields = {name: _widened_field(column, name, field) for name, field in kind.fields}
            return StructColumn(fields, len(column), column.validity)
        case ListColumn(), types.List() | types.Map():
            items = widened(column.items.slice(*column.span), kind.item)
            return ListColumn(kind, column.offsets.numpy() - column.span[0], items, column.validity)
        case FixedColumn(type=types.TensorType() as cell), types.List():
            width = cell.shape[0]
            valid = None if column.valid is None else np.repeat(column.valid, width)
            items = FixedColumn(cell.dtype, column.values.numpy().reshape(-1), valid)
            offsets = np.arange(len(column) + 1, dtype=np.int64) * width
            return ListColumn(kind, offsets, widened(items, kind.item), column.validity)
        case FixedColumn(), DType() | types.TensorType():
            return _widened_numbers(column, kind)
    from tabular.functions.scalar.cast import cast

    return cast(column, kind)


def _widened_field(column: StructColumn, name: str, kind: DataType) -> Column:
    if (field := column.fields.get(name)) is None:
        return nulls(kind, len(column))
    return widened(field.with_validity(valid_in_all(field.valid, column.valid)), kind)


def _widened_numbers(column: FixedColumn, kind: DType | types.TensorType) -> Column:
    values = column.values.numpy()
    with np.errstate(invalid="ignore"):
        wide = values.astype((kind if isinstance(kind, DType) else kind.dtype).numpy)
        if column.values.dtype.is_integer and wide.dtype.kind in "fc" and values.itemsize == 8:
            # The largest integers round up to a float that is out of their range.
            beyond = wide.real >= float(np.iinfo(values.dtype).max)
            rounded = (wide.real.astype(values.dtype) != values) | beyond
            rows = slice(None) if column.valid is None else column.valid
            if rounded[rows].any():
                raise ComputeError(f"{values[rows][rounded[rows]][0]} would be rounded")
    return FixedColumn(kind, wide, column.validity)
