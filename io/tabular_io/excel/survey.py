"""A survey of each sheet in a workbook's own bytes, before calamine loads it.

calamine allocates the whole rectangle round a sheet's cells, gives an error cell as a blank, and
gives a date before 1900 as a time of day.
"""

from __future__ import annotations

import posixpath
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, fromstring
from xml.parsers import expat
from zipfile import ZipFile

from tabular.thresholds import thresholds

Place = tuple[int, int]

_XLSX_CELL = re.compile(rb"""\sr=["']([A-Za-z]*)(\d+)["'][^>]*(?<!/)>(?!</)""")
_XLSX_ERROR = re.compile(
    rb"""<(?:\w+:)?c(\s[^>]*?\bt=["']e["'][^>]*|\st=["']e["'][^>]*)(?<!/)>"""
    rb"(?:(?!</(?:\w+:)?c>).)*?v>(#[^<]*)<",
    re.DOTALL,
)
_XLSX_UNCOMPUTED = re.compile(
    rb"""\sr=["']([A-Za-z]+)(\d+)["'](?![^>]*t=["']str)[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)"""
    rb"(?:<v ?/>|<v></v>)?</c>"
)
_XLSX_NEGATIVE = re.compile(
    rb"""\sr=["']([A-Za-z]+)(\d+)["'][^>]*>(?:<f\b[^>]*(?:/>|>[^<]*</f>))?<v>(-[-+.\deE]+)<"""
)
_XLS_ERRORS = {
    0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!", 42: "#N/A",
}  # fmt: skip
# The records that start a sheet, give its size, hold an error, and hold a formula that gave one.
_XLS_RECORD = re.compile(
    rb"(?P<sheet>\x09\x08[\x08\x10]\0\0[\x05\x06][\x10\x40]\0)"
    rb"|\0\x02\x0e\0(?P<size>.{12})\0\0"
    rb"|\x05\x02\x08\0(?P<error>.{7})\x01"
    rb"|\x06\0.\0(?P<formula>.{6}\x02\0.)\0\0\0\xff\xff",
    re.DOTALL,
)


@dataclass
class SheetSurvey:
    """Its `cells` lie in the first `rows` and `columns`. Places count from 0."""

    rows: int = 0
    columns: int = 0
    cells: int = 0
    errors: dict[Place, str] = field(default_factory=dict)
    #: Formulas that were saved without their results.
    uncomputed: list[Place] = field(default_factory=list)
    #: Errors in cells that do not say where they are.
    unplaced: int = 0


def xlsx_parts(archive: ZipFile) -> dict[str, str]:
    """The member that holds each sheet."""
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}

    def elements(member: str, tag: str) -> Iterator[Element]:
        return fromstring(archive.read(members[member])).iterfind(f".//{{*}}{tag}")

    links = elements("xl/_rels/workbook.xml.rels", "Relationship")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    parts = {}
    for sheet in elements("xl/workbook.xml", "sheet"):
        target = targets[next((v for k, v in sheet.items() if k.endswith("}id")), None)]
        path = posixpath.normpath(posixpath.join("/" * target.startswith("xl/") or "/xl", target))
        parts[sheet.get("name", "")] = members[path[1:].lower()]
    return parts


def survey_xlsx(archive: ZipFile, member: str, first_only: bool = False) -> SheetSurvey:
    """With `first_only`, it stops as soon as the sheet is known to hold something."""
    survey, rest = SheetSurvey(), b""
    with archive.open(member) as stream:
        while text := rest + (chunk := stream.read(thresholds.stream_chunk_bytes)):
            cut = text.rfind(b"row>") + 4 if chunk else len(text)
            text, rest = text[:cut], text[cut:]
            values, found = (text.count(b"v>") + text.count(b"is>")) // 2, _XLSX_CELL.findall(text)
            # A row may have only formats. Its number matters where cells have none of their own.
            addressed = [pair for pair in found if pair[0]]
            if found := addressed if len(addressed) >= values else found:
                letters, numbers = zip(*found, strict=True)
                survey.rows = max(survey.rows, *map(int, set(numbers)))
                survey.columns = max(survey.columns, *map(_column_number, set(letters)))
            survey.cells += values
            if first_only and survey.cells:
                break
            if b'"e"' in text or b"'e'" in text:
                for attributes, error in _XLSX_ERROR.findall(text):
                    if place := _XLSX_CELL.search(attributes + b">"):
                        survey.errors[_place(*place.groups())] = error.decode(errors="replace")
                    survey.unplaced += not place
            if b"<f" in text:
                survey.uncomputed += (_place(*at) for at in _XLSX_UNCOMPUTED.findall(text))
    return survey


def negative_numbers(archive: ZipFile, member: str) -> dict[Place, float]:
    found = _XLSX_NEGATIVE.findall(archive.read(member))
    return {_place(letters, number): float(value) for letters, number, value in found}


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1].upper()[:9]))


def _place(letters: bytes, number: bytes) -> Place:
    return int(number) - 1, _column_number(letters) - 1


def survey_xls(data: bytes) -> list[SheetSurvey]:
    """In order. Records are known by their first bytes, so an error counts only in a blank cell."""
    surveys: list[SheetSurvey] = []
    for record in _XLS_RECORD.finditer(data):
        if record["sheet"]:
            surveys.append(SheetSurvey())
        elif surveys and record["size"] and not surveys[-1].rows:
            _, surveys[-1].rows, _, surveys[-1].columns = struct.unpack("<IIHH", record["size"])
            surveys[-1].cells = len(data) // 6
        elif surveys and (cell := record["error"] or record["formula"]) and cell[-1] in _XLS_ERRORS:
            surveys[-1].errors[struct.unpack_from("<HH", cell)] = _XLS_ERRORS[cell[-1]]
    return surveys


class _OdsWalk:
    """Rows and cells have no addresses there, but say how often they are repeated."""

    def __init__(self) -> None:
        self.surveys: dict[str, SheetSurvey] = {}
        self._sheet = SheetSurvey()
        self._row = self._next_row = self._next_column = 0
        self._error: Place | None = None

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        sheet = self._sheet
        if tag == "table:table":
            self._sheet = self.surveys[attributes.get("table:name", "")] = SheetSurvey()
            self._next_row = 0
        elif tag == "table:table-row":
            self._row, self._next_column = self._next_row, 0
            self._next_row += int(attributes.get("table:number-rows-repeated", 1))
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            place, self._error = (self._row, self._next_column), None
            self._next_column += int(attributes.get("table:number-columns-repeated", 1))
            if any(name.startswith("office:") for name in attributes):
                sheet.rows, sheet.cells = self._next_row, sheet.cells + 1
                sheet.columns = max(sheet.columns, self._next_column)
            elif "table:formula" in attributes:
                sheet.uncomputed.append(place)
            if attributes.get("calcext:value-type") == "error":
                self._error, sheet.errors[place] = place, ""

    def text(self, text: str) -> None:
        if self._error:
            self._sheet.errors[self._error] += text.strip()


def survey_ods(archive: ZipFile) -> dict[str, SheetSurvey]:
    walk, parser = _OdsWalk(), expat.ParserCreate()
    parser.StartElementHandler, parser.CharacterDataHandler = walk.start, walk.text
    with archive.open("content.xml") as stream:
        parser.ParseFile(stream)
    return walk.surveys
