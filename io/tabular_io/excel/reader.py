"""A sheet as a `Table`: found as in text, with the types that its cells have."""

from __future__ import annotations

import datetime as dt
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from tabular.column import Batch, Column, FixedColumn, Schema, types
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, bool_, float64, int64
from tabular.errors import SchemaError, TabularWarning, suggestion
from tabular.formats.protocol import Morsel, ReadOptions, Request, Table, given_morsel
from tabular.formats.storage.file import File
from tabular_io import layout_warnings, table_finder as finder
from tabular_io.cell_shapes import NULL_WORDS
from tabular_io.csv.settings import Settings, checked_settings
from tabular_io.excel.workbook import Sheet, Workbook, cell_name
from tabular_io.layout_warnings import Aside, Part

_JUDGED_ROWS = 300
_MORSEL_ROWS = 1 << 16
_EXACT_INTEGERS = 2**53
_NULL_WORDS = frozenset(word.decode() for word in NULL_WORDS)
_FAMILIES = {int: float, dt.date: dt.datetime, dt.time: dt.timedelta}


def keys(file: File, options: ReadOptions) -> list[str]:
    return Workbook(file).keys


def open_table(file: File, options: ReadOptions) -> Table:
    settings, book = checked_settings(options.settings), Workbook(file)
    name = _choose_sheet(book, options.key, file.name)
    sheet, where = book.sheet(name), f"{file.name}, sheet {name!r}"
    file.check_unchanged()
    text = tuple(column for column, kind in options.schema.items() if types.is_text(kind))
    layout = _Layout(sheet, settings._replace(text_columns=text), where)
    options.limits.check("columns", len(layout.names), where)
    return _SheetTable(layout, options.schema, where, name)


def _choose_sheet(book: Workbook, key: str | None, file: str) -> str:
    if key is not None:
        if key not in book.names:
            raise SchemaError(f"{file} has no sheet {key!r}{suggestion(str(key), book.names)}")
        return key
    found = book.names if len(book.names) == 1 else book.keys or book.names[:1]
    if len(found) != 1:
        listed = ", ".join(map(repr, found[:100])) + ", ..." * (len(found) > 100)
        raise SchemaError(f"{file}: it has {len(found)} sheets; choose one with key=: {listed}")
    return found[0]


def _text(value: Any) -> str:
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) <= _EXACT_INTEGERS
        return str(int(value) if is_whole else value)
    return str(value).lower() if isinstance(value, bool) else str(value)


class _SheetRow(finder.Row):
    def __init__(self, values: Sequence[Any], position: int) -> None:
        self._values, self.position, self.width = values, position, len(values)

    def cell(self, column: int) -> str:
        return _text(self._values[column]).strip()

    def is_quoted(self, column: int) -> bool:
        return isinstance(self._values[column], str)


class _Layout:
    """Where the table is in a sheet. `body` has the positions of its rows."""

    def __init__(self, sheet: Sheet, settings: Settings, where: str) -> None:
        self.sheet, self.settings = sheet, settings
        self.asides, self.doubts = list[Aside](), list[str]()
        self.names, self.body, self.columns = list[str](), list[int](), list[int]()
        self.units: dict[str, str] = {}
        self._span, rows = slice(None), sheet.rows
        filled = [k for k, row in enumerate(rows) if row.count("") < len(row)]
        first = max((settings.skip_rows or 0) - sheet.corner[0], 0)
        self._end = filled[-1] + 1 if filled else 0
        stop = max(self._end - (settings.skip_footer or 0), 0)
        if not (inside := [k for k in filled if first <= k < stop]):
            return
        head = self._rows(range(inside[0], min(inside[0] + _JUDGED_ROWS, stop)))
        top = head[finder.find_top(head).row if settings.skip_rows is None else 0].position
        self._set_aside(Part.PREAMBLE, 0, top, sheet.corner[0] + top)
        inside = [k for k in inside if k >= top]
        # A margin is no column, though a title may stand in it.
        used = [c for c in range(len(rows[0])) if any(rows[k][c] != "" for k in inside)]
        self._span = slice(used[0], used[-1] + 1)
        start, heading = self._find_header(inside)
        if settings.skip_footer is None:
            stop = self._find_footer(start, stop, heading.shape)
        self._set_aside(Part.FOOTER, stop, self._end, self._end - stop)
        self.body = [k for k in inside if start <= k < stop]
        if len(used) == 1 and self.body:  # as in text, a blank in a lone column is a null
            self.body = list(range(start, self.body[-1] + 1))
        if heading.cells and settings.skip_rows_after_header != 0:
            self._find_repeats(top, start, heading.shape)
        self._name_columns(heading, used[0], where)

    def _rows(self, positions: Sequence[int]) -> list[_SheetRow]:
        return [_SheetRow(self.sheet.rows[k][self._span], k) for k in positions]

    def _find_header(self, inside: Sequence[int]) -> tuple[int, finder.Heading]:
        """Where the rows start, and what is above them."""
        settings, skipped = self.settings, self.settings.skip_rows_after_header
        rows = self._unmerged(inside[:_JUDGED_ROWS])
        levels = skipped and sum(0 < k - inside[0] <= skipped for k in inside[:_JUDGED_ROWS])
        heading = finder.find_heading(
            rows, settings.header, levels, settings.names, settings.text_columns
        )
        below = inside[0] + bool(heading.cells)
        start = (
            inside[heading.levels] + 1 if heading.cells and not skipped else below + (skipped or 0)
        )
        self._set_aside(Part.SUBHEADER, below, start, start - below)
        self.doubts += [heading.doubt] if heading.doubt else []
        return start, heading

    def _unmerged(self, positions: Sequence[int]) -> list[_SheetRow]:
        """Rows in which a name that is merged across columns stands in each."""
        (top, left), rows = self.sheet.corner, {k: list(self.sheet.rows[k]) for k in positions}
        for (row, first), (_, last) in self.sheet.merged:
            if 0 <= first - left < len(values := rows.get(row - top, [])):
                own = slice(first - left, last + 1 - left)
                values[own] = [values[first - left]] * len(values[own])
        return [_SheetRow(values[self._span], k) for k, values in rows.items()]

    def _find_footer(self, start: int, stop: int, shape: finder.Shape) -> int:
        rows = self._rows(range(max(start, stop - _JUDGED_ROWS), stop))
        bottom = finder.find_bottom(rows, shape, stop - start <= _JUDGED_ROWS)
        if bottom.doubtful is not None:
            row = rows[bottom.doubtful]
            place = self._place(row.position, 1)
            self.doubts.append(
                layout_warnings.doubt_of_footer(place, row.label, stop - row.position)
            )
        return stop - len(rows) + bottom.row

    def _find_repeats(self, top: int, start: int, shape: finder.Shape) -> None:
        rows, above = self.sheet.rows, self._rows(range(top, start))
        lines = [rows[row.position] for row in above if shape.excludes(row)]
        if repeats := [k for k in self.body if rows[k] in lines]:
            self.body = sorted({*self.body} - {*repeats})
            more = f" and {len(repeats) - 1:,} more" if repeats[1:] else ""
            place = self._place(repeats[0], 1) + more
            self.asides.append(Aside(Part.REPEATED, (self._line(top),), place, 1))

    def _name_columns(self, heading: finder.Heading, left: int, where: str) -> None:
        """A column with no name and no value is dropped."""
        rows, cells = self.sheet.rows, heading.cells or [""] * heading.shape.width
        kept = [
            bool(cell) or any(rows[k][left + c] != "" for k in self.body)
            for c, cell in enumerate(cells)
        ]
        own = list(compress(range(len(cells)), kept))
        self.columns = [left + c for c in own]
        self.names = list(self.settings.names or finder.column_names([cells[c] for c in own]))
        if len(self.names) != len(own):
            counts = f"{len(self.names)} names, but {where} has {len(own)} columns"
            raise SchemaError(f"names= has {counts}")
        units = dict(heading.units)
        self.units = {name: units[c] for name, c in zip(self.names, own, strict=True) if c in units}

    def _line(self, position: int) -> str:
        return "\t".join(map(_text, self.sheet.rows[position])).strip()

    def _place(self, position: int, count: int) -> str:
        return layout_warnings.span_of("row", self.sheet.corner[0] + position + 1, count)

    def _set_aside(self, part: Part, start: int, stop: int, count: int) -> None:
        lines = {k: text for k in range(start, min(stop, self._end)) if (text := self._line(k))}
        if lines:
            place = self._place(min(lines), max(lines) + 1 - min(lines))
            is_guess = getattr(self.settings, part.setting) is None
            self.asides.append(Aside(part, tuple(lines.values()), place, count, is_guess))


class _SheetTable(Table):
    def __init__(
        self, layout: _Layout, declared: Mapping[str, DataType], where: str, sheet: str
    ) -> None:
        self._layout, self._sheet = layout, sheet
        rows = [layout.sheet.rows[k] for k in layout.body]
        columns, odd = {}, []
        for name, c in zip(layout.names, layout.columns, strict=True):
            values = [row[c] for row in rows]
            columns[name], first = _column(values, layout.settings.null_values, declared.get(name))
            if first is not None and name not in declared:
                odd.append((name, self._cell_name(layout.body[first], c), _text(values[first])))
        self._batch = Batch(columns, len(rows))
        units = {name: {"units": unit} for name, unit in layout.units.items()}
        self._schema = Schema(self._batch.schema, layout_warnings.attrs_of(layout.asides), units)
        for message in filter(None, self._warnings(odd)):
            warnings.warn(f"{where}: {message}", TabularWarning, stacklevel=2)

    def _cell_name(self, row: int, column: int) -> str:
        top, left = self._layout.sheet.corner
        return cell_name(top + row, left + column)

    def _warnings(self, odd: Sequence[tuple[str, str, str]]) -> Iterator[str]:
        yield layout_warnings.describe(self._layout.asides, self._layout.doubts)
        if odd:
            (name, place, text), others = odd[0], [f"{x[0]!r} at {x[1]}" for x in odd[1:9]]
            doubt = layout_warnings.doubt_of_cell(
                name, "cells of another type", f"cell {place}", text
            )
            yield doubt + f" (likewise {', '.join(others)})" * bool(others)
        sheet, body = self._layout.sheet, {*self._layout.body}
        top, survey = sheet.corner[0], sheet.survey
        if spans := [(a, b) for a, b in sheet.merged if a[0] < b[0] and a[0] - top in body]:
            first = ":".join(cell_name(*corner) for corner in min(spans))
            yield (
                f"cells are merged across rows, first in {first}; "
                "the top row of each has the value, and the others are null"
            )
        for name, column in self._batch.columns.items() if sheet.loses_early_dates else ():
            if column.type == types.time and {*to_python(column)} <= {None, dt.time()}:
                yield (
                    f"column {name!r} has only the time 00:00, which is how dates before 1900 "
                    "come out of an xls file; save it as xlsx to read those"
                )
        if survey.uncomputed:
            yield (
                f"{len(survey.uncomputed):,} formulas, from {cell_name(*survey.uncomputed[0])} on, "
                "were saved without their results, and are null; open it and save it again"
            )
        if survey.unplaced:
            yield f"{survey.unplaced:,} cells hold errors such as #DIV/0!, and are null"

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def row_count(self) -> int:
        return len(self._batch)

    @property
    def notes(self) -> Mapping[str, str]:
        skipped = ", ".join(aside.place for aside in self._layout.asides)
        return {"sheet": self._sheet, "skipped": skipped}

    def morsels(self, request: Request) -> Iterator[Morsel]:
        batch = self._batch.select(self.select(request))
        for start in range(0, len(batch), _MORSEL_ROWS):
            yield given_morsel(batch.slice(start, min(start + _MORSEL_ROWS, len(batch))))


def _column(
    cells: list[Any], null_values: Sequence[str] | None, declared: DataType | None
) -> tuple[Column, int | None]:
    """The column and, if cells of several types make it text, the position of the first odd one."""
    given = {"", *(null_values or ())}
    values = [None if x == "" or (null_values and _text(x).strip() in given) else x for x in cells]
    classes = set(map(type, values)) - {type(None)}
    if classes <= {str} or (declared and types.is_text(declared)):
        return from_python([x if x is None else _text(x) for x in values], types.string), None
    words = {"", *(_NULL_WORDS if null_values is None else ())}
    typed = values
    if str in classes:
        typed = [None if isinstance(x, str) and x.strip() in words else x for x in values]
        classes = set(map(type, typed)) - {type(None)}
    if len({_FAMILIES.get(each, each) for each in classes}) == 1:
        return _typed_column(typed, classes), None
    families = [x if x is None else _FAMILIES.get(type(x), type(x)) for x in typed]
    usual = max(dict.fromkeys(filter(None, families)), key=families.count)
    first = next(k for k, family in enumerate(families) if family not in (None, usual))
    text = from_python([x if x is None else _text(x) for x in values], types.string)
    # Among words, a number is spelt as it was typed.
    filled = len(families) - families.count(None)
    return text, None if usual is str and 2 * families.count(str) > filled else first


def _typed_column(values: list[Any], classes: set[type]) -> Column:
    if classes <= {int, float}:
        # A sheet has only floats, so a column of whole ones is taken for integers.
        valid = np.array([x is not None for x in values])
        numbers = np.array([0 if x is None else x for x in values], np.float64)
        is_whole = np.all((numbers == np.floor(numbers)) & (np.abs(numbers) <= _EXACT_INTEGERS))
        kind = int64 if is_whole else float64
        return FixedColumn(kind, numbers.astype(kind.numpy), None if valid.all() else valid)
    # calamine gives midnight as a date, and less than a day as a time.
    if classes == {dt.date, dt.datetime}:
        values = [dt.datetime.combine(x, dt.time()) if type(x) is dt.date else x for x in values]
    elif classes == {dt.time, dt.timedelta}:
        day = dt.datetime.min
        values = [dt.datetime.combine(day, x) - day if type(x) is dt.time else x for x in values]
    return from_python(values, bool_ if classes == {bool} else None)
