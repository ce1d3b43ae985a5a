"""Projection pushdown for JSON: the layout of a file's rows, and the paths that a parse keeps."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular_io.json.scanner import path_tree
from tabular_io.json.scanner.found_values import NOTHING, Found, column_name
from tabular_io.json.scanner.path_tree import ITEM, RECORD, STRICT, Planter, with_children
from tabular_io.json.scanner.tape_parser import END_OF_ARRAY, END_OF_OBJECT, LEVEL, WalkRoute

#: The way from a top-level value to the rows: keys, and None for the items of an array.
Path: TypeAlias = tuple[str | None, ...]

#: The one column of rows that are neither objects nor arrays.
VALUE = "value"
#: The keys of pandas' split layout.
NAMES, DATA, INDEX = "columns", "data", "index"


class RowShape(Enum):
    OBJECTS = "an object for each row"
    ARRAYS = "an array for each row"
    VALUES = "a value for each row"
    COLUMNS = "an array for each column"


@dataclass(frozen=True)
class JsonLayout:
    """`record_size` is typical of the first records. `length` is that of any columns' arrays."""

    path: Path
    shape: RowShape
    record_size: int = 0
    length: int = 0
    #: In pandas' split layout: the names of the items of `data`'s rows, and that of `index`.
    names: tuple[str, ...] | None = None
    index: str | None = None

    def table(self, rows: Found) -> Found:
        """The values at the end of the path as a table, whose fields are its columns."""
        if self.shape in (RowShape.OBJECTS, RowShape.ARRAYS):
            return rows
        table = Found(NOTHING.cells)
        if self.shape is RowShape.VALUES:
            table.cells, table.count, table.fields = rows.cells, rows.count, {VALUE: rows}
            return table
        table.count = self.length * rows.count
        table.fields = {name: column.items for name, column in rows.members.items()}
        if self.names is not None:
            index, cells = table.fields.get(INDEX), rows.members.get(DATA, NOTHING).items.members
            named = {column_name(k): name for k, name in enumerate(self.names)}
            table.fields = {self.index: index} if self.index and index is not None else {}
            table.fields |= {name: Found(NOTHING.cells) for name in self.names}
            table.fields |= {named.get(position, position): x for position, x in cells.items()}
        return table


class WalkPlan:
    """What a walk starts from: a tree, and the containers that are open at each record.

    A record is a row if the rows are the items of arrays, or else a top-level value.
    """

    def __init__(self, path: Path, rule: int) -> None:
        self._planter = planter = Planter()
        rules = [_ENVELOPE_ARRAY if step is None else _ENVELOPE_OBJECT for step in path] + [rule]
        root = node = planter.unnamed(path_tree.UNWANTED, ITEM, rules[0])
        self.stack = [0] * LEVEL
        for step, below in zip(path, rules[1:], strict=True):
            self.stack += [node, END_OF_ARRAY if step is None else END_OF_OBJECT, 0, 0]
            if step is None:
                node = planter.unnamed(node, ITEM, below)
            else:
                node = planter.member(node, _encoded(step), below)
        self.rows = node
        self.in_array = path[-1:] == (None,)
        self.route = WalkRoute(root, node if self.in_array else root)
        self.tree = planter.finish()

    @classmethod
    def for_columns(
        cls, layout: JsonLayout, declared: Mapping[str, DataType], wanted: Collection[str] | None
    ) -> WalkPlan:
        """The plan that reads the wanted columns, or all, looking only as deep as is declared."""
        if layout.shape is RowShape.VALUES:
            is_wanted = wanted is None or VALUE in wanted
            plan = cls(layout.path, _rule(declared.get(VALUE)) if is_wanted else RECORD)
            plan._plant_inside(plan.rows, declared.get(VALUE) if is_wanted else None)
        elif layout.names is not None:
            plan = cls(
                layout.path, with_children(RECORD | STRICT | path_tree.KEYS, path_tree.IGNORE)
            )
            plan._plant_split(layout, declared)
        else:
            looks = path_tree.POSITIONS if layout.shape is RowShape.ARRAYS else path_tree.KEYS
            others = path_tree.EXPLORE if wanted is None else path_tree.IGNORE
            plan = cls(layout.path, with_children(RECORD | STRICT | looks, others))
            for name in declared if wanted is None else wanted:
                plan._plant_column(layout.shape, name, declared.get(name))
        plan.tree = plan._planter.finish()
        return plan

    def _plant_column(self, shape: RowShape, name: str, kind: DataType | None) -> None:
        key = _position(name) if shape is RowShape.ARRAYS else _encoded(name)
        if kind is not None and shape is RowShape.COLUMNS:
            kind = types.List(kind)
        if key is not None:
            self._plant_inside(self._planter.member(self.rows, key, _rule(kind)), kind)

    def _plant_split(self, layout: JsonLayout, declared: Mapping[str, DataType]) -> None:
        planter = self._planter
        if layout.index:
            labels = (kind := declared.get(layout.index)) and types.List(kind)
            self._plant_inside(planter.member(self.rows, _encoded(INDEX), _rule(labels)), labels)
        data = planter.member(self.rows, _encoded(DATA), RECORD | path_tree.ITEMS)
        row = planter.unnamed(
            data, ITEM, with_children(RECORD | path_tree.POSITIONS, path_tree.EXPLORE)
        )
        for k, name in enumerate(layout.names or ()):
            if kind := declared.get(name):
                self._plant_inside(planter.member(row, k.to_bytes(4, "little"), _rule(kind)), kind)

    @recursive
    def _plant_inside(self, node: int, kind: DataType | None) -> None:
        planter = self._planter
        match kind:
            case types.Struct():
                for name, field in kind.fields:
                    self._plant_inside(planter.member(node, _encoded(name), _rule(field)), field)
            case types.List():
                self._plant_inside(planter.unnamed(node, ITEM, _rule(kind.item)), kind.item)
            case types.Map():
                planter.unnamed(node, path_tree.MAP_KEY, RECORD)
                self._plant_inside(planter.unnamed(node, ITEM, _rule(kind.value)), kind.value)


_ENVELOPE_ARRAY = path_tree.ITEMS | STRICT
_ENVELOPE_OBJECT = with_children(path_tree.KEYS | STRICT, path_tree.IGNORE)


def _rule(kind: DataType | None) -> int:
    match kind:
        case None:
            return path_tree.EXPLORE
        case types.Struct():
            return with_children(RECORD | path_tree.KEYS, path_tree.IGNORE)
        case types.List():
            return RECORD | path_tree.ITEMS
        case types.Map():
            return RECORD | path_tree.ENTRIES
    return RECORD


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _position(name: str) -> bytes | None:
    """The key in a tree of the position that a column is named after."""
    digits = name.removeprefix("column_")
    if digits == name or not (digits.isascii() and digits.isdecimal()) or digits[0] == "0":
        return None
    return (int(digits) - 1).to_bytes(4, "little") if len(digits) < 10 else None
