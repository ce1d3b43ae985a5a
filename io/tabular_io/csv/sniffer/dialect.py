"""Dialect detection from a file's first rows, in stages: separator, quote, padding, escapes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tabular.caching import cached_property
from tabular_io.csv.scanner.tokeniser import Dialect
from tabular_io.csv.settings import SPACES, Settings
from tabular_io.csv.sniffer.cell_shapes import kind_of, may_be_number
from tabular_io.csv.sniffer.header import Top, find_top
from tabular_io.csv.sniffer.sample import Row, sample_rows

NO_SEPARATOR = b"\n"
# In a tie the earlier wins: a comma is the likeliest of them to be part of a value.
_SEPARATORS = (b"\t", b";", b"|", b",")
_BY_SUFFIX = {".tsv": b"\t", ".tab": b"\t", ".psv": b"|"}


class Reading:
    """The start of a file as one dialect reads it."""

    def __init__(self, text: bytes, at_end: bool, dialect: Dialect, finds_titles: bool) -> None:
        self.text, self.dialect = text, dialect
        self._at_end, self._finds_titles = at_end, finds_titles
        self.all_rows = sample_rows(text, at_end, dialect)
        first = next((k for k, row in enumerate(self.all_rows) if row.reach), len(self.all_rows))
        self.top = find_top(self.all_rows) if finds_titles else Top(first)
        #: The rows of the table that are not blank.
        self.rows = [row for row in self.all_rows[self.top.row :] if row.reach or row.broken]
        self.width = self.rows[0].width if self.rows else 0

    def under(self, dialect: Dialect) -> Reading:
        return Reading(self.text, self._at_end, dialect, self._finds_titles)

    @cached_property
    def fit(self) -> float:
        """How well the rows make a table: 1 if they all match its first, with nothing above it."""
        if not self.rows:
            return 0
        titles = sum(row.reach > 0 for row in self.all_rows[: self.top.row])
        total = sum(map(self._row_fit, self.rows)) + 0.9 * titles
        return total / (len(self.rows) + titles) * (1 if self.top.sure else 0.6)

    def _row_fit(self, row: Row) -> float:
        if row.broken:
            return 0
        if row.reach <= self.width <= row.width:
            return 1
        return 0.1 if row.width == 1 else 0.6 if row.width < self.width else 0.3

    @property
    def typed_share(self) -> float:
        kinds = [kind for row in self.rows[-5:] for kind in row.kinds if kind]
        return 1 - kinds.count("text") / max(len(kinds), 1)


def sniff(text: bytes, at_end: bool, settings: Settings, file_name: str) -> Reading:
    """The best reading of `text`, the start of a file below its leading comments."""
    quote = b'"' if settings.quote is None else settings.quote.encode()
    finds_titles = settings.skip_rows is None
    readings = []
    for dialect in _candidates(text, settings.sep, quote):
        reading = Reading(text, at_end, dialect, finds_titles)
        if settings.quote is None:
            reading = _choose_quote(reading)
        readings.append(_choose_escapes(_choose_padding(reading)))
    if settings.sep is not None:
        return max(readings, key=lambda reading: reading.fit)
    name = file_name.lower()
    hinted = next((sep for suffix, sep in _BY_SUFFIX.items() if suffix in name), b",")
    best = _choose_separator(readings, hinted)
    if best is None or best.fit < 0.7:
        aligned = Reading(text, at_end, Dialect(b" ", quote, aligned=True), finds_titles)
        if _is_aligned_table(aligned, named_csv=".csv" in name):
            return aligned
    return best or _one_column(Reading(text, at_end, Dialect(hinted, quote), finds_titles))


def _candidates(text: bytes, asked: str | None, quote: bytes) -> Iterator[Dialect]:
    if asked is None:
        yield from (Dialect(separator, quote) for separator in _SEPARATORS if separator in text)
        return
    if asked != SPACES:
        yield Dialect(asked.encode(), b"" if asked.encode() == quote else quote)
    if asked in (" ", SPACES):
        yield Dialect(b" ", quote, aligned=True)


def _choose_separator(readings: list[Reading], hinted: bytes) -> Reading | None:
    tables = [reading for reading in readings if reading.width > 1]
    best_fit = max((reading.fit for reading in tables), default=0)
    tied = [reading for reading in tables if reading.fit == best_fit]
    if len(tied) < 2:
        return tied[0] if tied else None

    def merit(reading: Reading) -> tuple[bool, float, int]:
        is_named = reading.dialect.separator == hinted != b","
        return is_named, round(reading.typed_share, 1), reading.width

    # Split at its decimal commas, a file has more columns and nearly as many numbers.
    is_tab_or_typed = tied[0].dialect.separator == b"\t" or tied[0].typed_share == 1
    return tied[0] if is_tab_or_typed else max(tied, key=merit)


def _is_aligned_table(reading: Reading, named_csv: bool) -> bool:
    """Whether spaces separate columns, rather than the words of a single one."""
    rows = reading.rows
    if _has_row_names(reading):
        return True
    if reading.width < 2 or not reading.top.sure:
        return False
    last = reading.text[rows[-1].start : rows[-1].end].strip()
    if kind_of(last.decode(errors="replace")) == "moment" and len(last.split()) <= 3:
        return False
    is_lined_up = 2 * sum(b"  " in reading.text[r.start : r.end].strip() for r in rows) > len(rows)
    if any(row.broken or row.width > reading.width for row in rows):
        return False
    if is_lined_up and len(rows) > 1 and reading.fit > 0.8:
        return True
    enough = 0.6 if named_csv and reading.width == 2 else 0.01
    return (
        reading.fit > 0.95
        and all(r.width == reading.width for r in rows)
        and (reading.typed_share >= enough)
    )


def _has_row_names(reading: Reading) -> bool:
    """Whether it is from R's `write.table`, which gives the row names no header."""
    if len(reading.rows) < 2:
        return False
    header, *rows = reading.rows
    if not reading.top.sure or {row.width for row in rows} != {header.width + 1}:
        return False
    if all(header.quoted(b'"')):
        return header.width > 1 or all(row.quoted(b'"')[0] for row in rows)
    if header.width < 2 or header.typed or len(rows) < 2:
        return False
    # Without quotes, only numbers tell such rows from a column of phrases.
    if all(row.cell(0) == str(number) for number, row in enumerate(rows, 1)):
        return all("number" in row.kinds[1:] for row in rows)
    has_fractions = any("." in cell for row in rows for cell in row.cells[1:])
    return has_fractions and all(
        row.kinds[0] == "text" and "text" not in row.kinds[1:] for row in rows
    )


def _one_column(reading: Reading) -> Reading:
    """A single column's commas are faults, unless they are plainly part of its values."""
    split = [row for row in reading.rows if row.width > 1]
    lines = [reading.text[row.start : row.end].strip().decode(errors="replace") for row in split]
    are_numbers = 2 * len(split) >= len(reading.rows) - 1 and all(map(may_be_number, lines))
    if split and (are_numbers or all(row.is_spaced for row in split)):
        return reading.under(reading.dialect._replace(separator=NO_SEPARATOR))
    return reading


def _choose_quote(reading: Reading) -> Reading:
    """Single quotes, if they go round the whole header or are needed to make the rows fit."""
    if b"'" not in reading.text or not re.search(rb"(?:^|[\r\n,;|\t])'", reading.text):
        return reading
    single = reading.under(reading.dialect._replace(quote=b"'"))
    if not single.rows or any(any(row.quoted(b'"')) for row in reading.rows):
        return reading
    if any(row.broken for row in single.rows) or single.fit < reading.fit:
        return reading
    return single if single.fit > reading.fit or all(single.rows[0].quoted(b"'")) else reading


def _choose_padding(reading: Reading) -> Reading:
    """Spaces before quotes, if the first row has them or they are needed to make the rows fit."""
    dialect = reading.dialect
    spaced_quote = re.escape(dialect.separator) + b" +" + re.escape(dialect.quote)
    if dialect.separator == b" " or not (dialect.quote and reading.rows):
        return reading
    if not (reading.rows[0].is_spaced or re.search(spaced_quote, reading.text)):
        return reading
    padded = reading.under(dialect._replace(padded=True))
    is_habit = reading.rows[0].is_spaced and padded.fit == reading.fit
    return padded if padded.fit > reading.fit or is_habit else reading


def _choose_escapes(reading: Reading) -> Reading:
    """Backslashes, if with them every quoted cell is whole and without them some are not."""
    dialect = reading.dialect
    if not dialect.quote or b"\\" + dialect.quote not in reading.text:
        return reading
    escaped = reading.under(dialect._replace(backslash=True))
    is_better = escaped.fit >= reading.fit and _misquoted(escaped) == 0 < _misquoted(reading)
    return escaped if is_better else reading


def _misquoted(reading: Reading) -> int:
    quote = reading.dialect.quote
    return sum(
        row.broken or (not quoted and row.cell(column).startswith(quote.decode()))
        for row in reading.rows
        for column, quoted in enumerate(row.quoted(quote))
    )
