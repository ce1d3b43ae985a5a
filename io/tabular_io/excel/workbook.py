"""`Workbook`: the bridge to calamine, with the checks that come before it."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from zipfile import ZipFile

from tabular.caching import cached_property
from tabular.errors import FormatError, LimitError, TabularError
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.compression import check_unpacked_size
from tabular.formats.storage.file import File
from tabular_io.excel import COMPOUND_FILE
from tabular_io.excel.survey import (
    Place,
    SheetSurvey,
    negative_numbers,
    survey_ods,
    survey_xls,
    survey_xlsx,
    xlsx_parts,
)

# A rectangle of more cells than this must have one in a hundred filled.
_MOST_SPARSE_CELLS = 1 << 22
_CELL_BYTES = 80
_ENCRYPTED = "it is encrypted; save a copy without the password"


class Sheet(NamedTuple):
    """The rectangle round a sheet's cells, in which a blank is `""`. It starts at `corner`."""

    rows: list[list[Any]]
    corner: Place
    merged: list[tuple[Place, Place]]
    survey: SheetSurvey
    #: As in xls, where such a date is given as a time of day.
    loses_early_dates: bool


def cell_name(row: int, column: int) -> str:
    """
    >>> cell_name(0, 0), cell_name(9, 27)
    ('A1', 'AB10')
    """
    letters = ""
    while column >= 0:
        letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


class Workbook:
    def __init__(self, file: File) -> None:
        try:
            import python_calamine
        except ImportError as error:
            raise TabularError(
                f"{file.name}: reading a workbook needs python-calamine; "
                "in a clone of tabular, run: pip install '.[excel]'"
            ) from error
        self._file, self._calamine = file, python_calamine
        #: Of xlsx, whose sheets are loaded one at a time, the member that holds each.
        self._parts: dict[str, str] = {}
        self._is_xls = file.read(0, len(COMPOUND_FILE)) == COMPOUND_FILE
        with self._reading():
            self._surveys = self._survey_whole()
            for k, survey in enumerate(self._surveys):
                self._check_size(survey, f"sheet {k + 1}")
            # By a path, calamine would believe the suffix.
            with file.path.open("rb") as stream:
                self._book = python_calamine.CalamineWorkbook.from_filelike(stream)
        kinds, listed = python_calamine.SheetTypeEnum, self._book.sheets_metadata
        self.names = [x.name for x in listed if x.typ in (kinds.WorkSheet, kinds.MacroSheet)]
        self._hidden = {
            x.name for x in listed if x.visible != python_calamine.SheetVisibleEnum.Visible
        }

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (TabularError, KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except self._calamine.PasswordError:
            raise FormatError(self._file.name, _ENCRYPTED) from None
        except BaseException as error:  # a panic in Rust is no Exception
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            reason = f"it is not a workbook, or is damaged ({cause})"
            raise FormatError(self._file.name, reason) from error

    def _survey_whole(self) -> list[SheetSurvey]:
        """The sheets that calamine will load as soon as it opens the file."""
        file = self._file
        if self._is_xls:
            data = file.read(0, file.size)
            if "EncryptedPackage".encode("utf-16-le") in data:
                raise FormatError(file.name, _ENCRYPTED)
            return survey_xls(data)
        with ZipFile(file.path) as archive:
            members = archive.namelist()
            size = sum(member.file_size for member in archive.infolist())
            check_unpacked_size(size, file.size, file.name)
            if "xl/workbook.bin" in members:
                raise FormatError(file.name, "it is a binary workbook (xlsb); save it as xlsx")
            # calamine checks neither the checksums nor the stated sizes.
            if damaged := archive.testzip():
                raise FormatError(file.name, f"its part {damaged!r} is damaged")
            if "content.xml" not in members:
                self._parts = xlsx_parts(archive)
                return []
            if b"encryption-data" in archive.read("META-INF/manifest.xml"):
                raise FormatError(file.name, _ENCRYPTED)
            return list(survey_ods(archive).values())

    def _check_size(self, survey: SheetSurvey, sheet: str) -> None:
        where, area = f"{self._file.name}, {sheet}", survey.rows * survey.columns
        if area > max(_MOST_SPARSE_CELLS, 100 * survey.cells):
            raise LimitError(
                f"{where}: it reaches to {cell_name(survey.rows - 1, survey.columns - 1)}, and is "
                f"nearly all blank, but the limit for such a sheet is {_MOST_SPARSE_CELLS:,} "
                "cells; delete the far cells"
            )
        check_fits_memory(area * _CELL_BYTES, where)

    @cached_property
    def keys(self) -> list[str]:
        """The sheets that hold something, less the hidden ones if there are others."""
        with self._reading():
            filled = [name for name in self.names if self._holds_cells(name)]
        return [name for name in filled if name not in self._hidden] or filled

    def _holds_cells(self, name: str) -> bool:
        if not self._parts:
            return self._book.get_sheet_by_name(name).start is not None
        with ZipFile(self._file.path) as archive:
            return survey_xlsx(archive, self._parts[name], first_only=True).cells > 0

    def sheet(self, name: str) -> Sheet:
        with self._reading():
            if self._parts:
                with ZipFile(self._file.path) as archive:
                    survey = survey_xlsx(archive, self._parts[name])
                self._check_size(survey, f"sheet {name!r}")
            else:
                is_matched = len(self._surveys) == len(self.names)
                survey = self._surveys[self.names.index(name)] if is_matched else SheetSurvey()
            loaded = self._book.get_sheet_by_name(name)
            rows, merged = loaded.to_python(), loaded.merged_cell_ranges or []
            top, left = loaded.start or (0, 0)
            if self._parts and any(dt.time in map(type, row) for row in rows):
                self._restore_early_dates(name, rows, top, left)
        if survey.errors:  # a row or a column of nothing else may lie outside the rectangle
            rows, (top, left) = _from_corner(rows, top, left, survey), (0, 0)
            for (row, column), error in survey.errors.items():
                if row < len(rows) and column < len(rows[row]) and rows[row][column] == "":
                    rows[row][column] = error
        return Sheet(rows, (top, left), merged, survey, self._is_xls)

    def _restore_early_dates(self, name: str, rows: list[list[Any]], top: int, left: int) -> None:
        """A date before the epoch is a negative number of days, which calamine makes a time."""
        with ZipFile(self._file.path) as archive:
            numbers = negative_numbers(archive, self._parts[name])
            is_1904 = re.search(rb"""date1904=["'](1|true)""", archive.read("xl/workbook.xml"))
        epoch = dt.datetime(1904, 1, 1) if is_1904 else dt.datetime(1899, 12, 30)
        for (row, column), days in numbers.items():
            cells = rows[row - top]
            if isinstance(cells[column - left], dt.time):
                offset = dt.timedelta(milliseconds=round(days * 86_400_000))
                moment = (epoch + offset).date() if days.is_integer() else epoch + offset
                cells[column - left] = offset if days > -1 else moment


def _from_corner(
    rows: list[list[Any]], top: int, left: int, survey: SheetSurvey
) -> list[list[Any]]:
    """The rows of the whole surveyed rectangle."""
    width = max(left + len(rows[0]) if rows else 0, survey.columns)
    padded: list[list[Any]] = [[]] * top + rows + [[]] * (survey.rows - top - len(rows))
    return [[""] * left + row + [""] * (width - left - len(row)) for row in padded]
