"""Building columns of given types from what a block holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tabular import dtypes
from tabular.column import (
    Batch,
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    NullColumn,
    StructColumn,
    types,
)
from tabular.column.layouts import nulls
from tabular.column.repetition import TextEncoder
from tabular.devices.cpu import empty
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.formats.protocol import ReadOptions
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.text.parsing import json_tokens as lexer
from tabular_io.json.convert import value_kernels
from tabular_io.json.scanner.bad_records import Damage
from tabular_io.json.scanner.found_values import NOTHING, Found
from tabular_io.json.scanner.json_block import JsonBlock
from tabular_io.json.scanner.tape_index import OWNER
from tabular_io.json.scanner.tape_parser import END, ENTRY, START, TAG

#: A column's name and the fields inside it; `ITEMS` is the step into a list.
Trail: TypeAlias = tuple[str, ...]
ITEMS = "\0[]"
Allocator: TypeAlias = Callable[[int, Any], Array]

_READERS = {
    dtypes.int64: (lexer.INTEGER, value_kernels.read_integers),
    dtypes.float64: (lexer.NUMBER, value_kernels.read_floats),
    dtypes.bool_: (lexer.BOOL, value_kernels.read_booleans),
}


class Builder:
    """Builds one block's columns. Only a type that the caller declared can fail to hold a value."""

    def __init__(
        self,
        block: JsonBlock,
        encoder: TextEncoder,
        options: ReadOptions,
        workspace: Workspace,
        allocate: Allocator = empty,
    ) -> None:
        self._block, self._data = block, block.data
        self._encoder, self._workspace = encoder, workspace
        self._allocate = allocate
        self._declared, self._skipping = options.schema, options.rejects.skipping
        #: By the start of each value that its type cannot hold: its end, trail and type.
        self._misfits: dict[int, tuple[int, Trail, DataType]] = {}

    def batch(self, table: Found, kinds: Mapping[str, DataType]) -> Batch:
        batch = Batch(self._fields(table, kinds, table.count, ()), table.count)
        return self._without_misfits(batch, table) if self._misfits else batch

    def _fields(
        self, found: Found, kinds: Mapping[str, DataType], rows: int, trail: Trail
    ) -> dict[str, Column]:
        members = found.members
        return {
            name: self._column(members.get(name, NOTHING), kind, rows, (*trail, name))
            for name, kind in kinds.items()
        }

    @recursive
    def _column(self, found: Found, kind: DataType, rows: int, trail: Trail) -> Column:
        if found.tags & lexer.KINDS <= lexer.NULL:
            return nulls(kind, rows)
        if kind is types.string:
            return self._strings(found, rows, trail)
        valid = np.zeros(rows, np.bool_)
        if isinstance(kind, types.Struct | types.List | types.Map):
            column, count = self._nested(found, kind, valid, trail)
        else:
            column, count = self._flat(found, kind, valid)
        if count == rows:
            return column
        if count < found.count and trail[0] in self._declared:
            self._note_misfits(found, valid, kind, trail)
        return column.with_validity(valid)

    def _nested(
        self, found: Found, kind: types.Struct | types.List | types.Map, valid: Array, trail: Trail
    ) -> tuple[Column, int]:
        container = lexer.ARRAY if isinstance(kind, types.List) else lexer.OBJECT
        count, rows = value_kernels.mark_kind(found.cells, container, valid), len(valid)
        if isinstance(kind, types.Struct):
            return StructColumn(self._fields(found, dict(kind.fields), rows, trail), rows), count
        offsets, inside, trail = self._allocate(rows + 1, np.int64), found.items, (*trail, ITEMS)
        value_kernels.list_offsets(inside.cells, offsets)
        if isinstance(kind, types.List):
            items = self._column(inside, kind.item, inside.count, trail)
        else:
            key = self._column(found.keys or NOTHING, kind.key, inside.count, (*trail, "key"))
            value = self._column(inside, kind.value, inside.count, (*trail, "value"))
            items = StructColumn({"key": key, "value": value}, inside.count)
        return ListColumn(kind, offsets, items), count

    def _flat(self, found: Found, kind: DataType, valid: Array) -> tuple[Column, int]:
        rows = len(valid)
        if kind is types.null:
            return NullColumn(rows), 0
        if isinstance(kind, dtypes.DType) and kind in _READERS:
            readable, read = _READERS[kind]
            if not found.tags & lexer.KINDS & ~(readable | lexer.NULL):
                numbers = self._blank(found, rows, kind.numpy)
                count = read(self._data, found.cells, numbers, valid)
                return FixedColumn(kind, numbers), count
        if kind is types.date or (isinstance(kind, types.Timestamp) and kind.tz in (None, "UTC")):
            return self._datetimes(found, kind, valid)
        from tabular.functions.scalar.cast import cast

        column = cast(self._text(found, rows, lent=False), kind, strict=False)
        valid[:] = True if column.valid is None else column.valid
        return column.with_validity(None), len(column) - column.null_count

    def _datetimes(self, found: Found, kind: DataType, valid: Array) -> tuple[Column, int]:
        ticks, how = self._blank(found, len(valid), np.int64), (0, value_kernels.CLOCK)
        if isinstance(kind, types.Timestamp):
            how = types.TICKS_PER_SECOND[kind.unit], 0
        count, _ = value_kernels.read_moments(self._data, found.cells, *how, ticks, valid)
        return FixedColumn(kind, ticks.astype(np.int32) if kind is types.date else ticks), count

    def _strings(self, found: Found, rows: int, trail: Trail) -> Column:
        if self._encoder.may_encode(trail, found.count, len(self._data)):
            with self._workspace.scope():
                text = self._text(found, rows, lent=True)
                if encoded := self._encoder.encode(trail, text, len(self._data)):
                    return encoded
        return self._text(found, rows, lent=False)

    def _text(self, found: Found, rows: int, lent: bool) -> BytesColumn:
        """The values as text. If `lent`, in the workspace's buffers."""
        allocate = self._workspace.working if lent else self._allocate
        offsets, text = allocate(rows + 1, np.int64), allocate(found.size + lexer.LANES, np.uint8)
        valid = np.zeros(rows, np.bool_)
        count = value_kernels.read_text(self._data, found.cells, offsets, text, valid)
        validity = None if count == rows else valid
        return BytesColumn(types.string, offsets, text[: offsets[-1]], validity)

    def _blank(self, found: Found, rows: int, dtype: Any) -> Array:
        """An array for a column's values, with zeros wherever none will go."""
        array = self._allocate(rows, dtype)
        if found.count < rows or found.tags & lexer.NULL:
            array.fill(0)
        return array

    def _note_misfits(self, found: Found, valid: Array, kind: DataType, trail: Trail) -> None:
        cells = found.cells.reshape(-1, ENTRY)
        was_read = valid if found.count == len(valid) else valid[cells[:, OWNER]]
        bad = cells[~was_read & (cells[:, TAG] != lexer.NULL)]
        for start, end in bad[: None if self._skipping else 1, START:].tolist():
            self._misfits[start] = end, trail, kind

    def _without_misfits(self, batch: Batch, table: Found) -> Batch:
        keep = np.ones(len(batch), np.bool_)
        for start, (end, trail, kind) in sorted(self._misfits.items()):
            # In an object of arrays a row has no bytes of its own, so its item stands for it.
            records = (table if len(table.cells) else table.members[trail[0]]).cells
            row = int(np.searchsorted(records[START::ENTRY], start, side="right")) - 1
            if keep[row]:
                keep[row] = False
                shown = self._data[start : min(end, start + 40)].tobytes().decode(errors="ignore")
                name = ".".join(trail).replace(f".{ITEMS}", "[]")
                reason = f"column {name!r} is {kind} in schema=, which cannot hold {shown!r}"
                record = self._data[records[ENTRY * row + START] : records[ENTRY * row + END]]
                misfit = Damage(self._block.base + start, reason, record.tobytes())
                self._block.misfits.append(misfit)
        return batch.take(np.flatnonzero(keep))


def stream_encoder(nbytes: int, kinds: Mapping[str, DataType]) -> TextEncoder:
    """An encoder whose budget is shared among the columns that may hold text."""
    return TextEncoder(nbytes, sum(types.fixed_layout(kind) is None for kind in kinds.values()))


@recursive
def conform(column: Column, kind: DataType, encoder: TextEncoder, trail: Trail) -> Column | None:
    """A column that was built on a guess, in its final type; None if it must be read again.

    Only nulls are added. Encoded text gets the latest dictionary, which all its blocks then share.
    """
    match column:
        case NullColumn():
            return nulls(kind, len(column))
        case DictionaryColumn() if kind is types.string:
            return encoder.refresh(trail, column)
        case StructColumn() if isinstance(kind, types.Struct):
            fields = conform_all(column.fields, len(column), dict(kind.fields), encoder, trail)
            return None if fields is None else StructColumn(fields, len(column), column.validity)
        case ListColumn() if isinstance(kind, types.List | types.Map):
            items = conform(column.items, kind.item, encoder, (*trail, ITEMS))
            if items is None:
                return None
            return ListColumn(kind, column.offsets, items, column.validity)
    return column if column.type == kind else None


def conform_all(
    columns: Mapping[str, Column],
    rows: int,
    kinds: Mapping[str, DataType],
    encoder: TextEncoder,
    trail: Trail = (),
) -> dict[str, Column] | None:
    """`conform` for each of `kinds`, with nulls for those that `columns` lacks."""
    conformed = {}
    for name, kind in kinds.items():
        if name not in columns:
            conformed[name] = nulls(kind, rows)
        elif (column := conform(columns[name], kind, encoder, (*trail, name))) is not None:
            conformed[name] = column
        else:
            return None
    return conformed
