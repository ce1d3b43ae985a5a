"""Dialect detection from a file's first rows, in stages: separator, quote, padding, escapes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import compress, pairwise, zip_longest

from tabular.caching import cached_property
from tabular_io.cell_shapes import kind_of, may_be_number
from tabular_io.csv.scanner.tokeniser import Dialect
from tabular_io.csv.settings import SPACES, Settings
from tabular_io.csv.sniffer.sample import Record, sample_rows
from tabular_io.table_finder import Shape, Top, find_bottom, find_top, starts_with_names

NO_SEPARATOR = b"\n"
# In a tie the earlier wins: a comma is the likeliest of them to be part of a value.
_SEPARATORS = (b"\t", b";", b"|", b",")
_BY_SUFFIX = {".tsv": b"\t", ".tab": b"\t", ".psv": b"|"}


class Reading:
    """The start of a file as one dialect reads it."""

    def __init__(
        self, text: bytes, at_end: bool, dialect: Dialect, settings: Settings, most: int
    ) -> None:
        self.text, self.dialect = text, dialect
        self._at_end, self._settings, self._most = at_end, settings, most
        self.all_rows = rows = sample_rows(text, at_end, dialect, most)
        self.is_whole = at_end and (len(rows) < most or rows[-1].end >= len(text))
        first = next((k for k, row in enumerate(rows) if row.reach), len(rows))
        self.top = find_top(rows) if settings.skip_rows is None else Top(first)
        #: The rows of the table that are not blank.
        self.rows = [row for row in rows[self.top.row :] if row.reach or row.broken]
        self.width = self.rows[0].width if self.rows else 0
        self._outside = sum(row.reach > 0 for row in rows[: self.top.row])
        if self.is_whole and self.rows and not self.rows[-1].fits(self.width):
            self._leave_out_footer()

    def _leave_out_footer(self) -> None:
        below, shape = self.all_rows[self.top.row + 1 :], Shape.of(self.rows[1:], self.width)
        if self._settings.skip_footer is None and shape.typed:
            footer = sum(row.reach > 0 for row in below[find_bottom(below, shape, True).row :])
            self.rows, self._outside = self.rows[: len(self.rows) - footer], self._outside + footer

    def under(self, dialect: Dialect) -> Reading:
        return Reading(self.text, self._at_end, dialect, self._settings, self._most)

    def with_header_above(self, line: bytes) -> Reading:
        settings = self._settings._replace(skip_rows=0)
        return Reading(line + self.text, self._at_end, self.dialect, settings, self._most)

    def line(self, row: Record) -> bytes:
        return self.text[row.start : row.end].rstrip()

    @cached_property
    def has_row_names(self) -> bool:
        return bool(self.rows) and starts_with_names(self.rows[0], self.rows[1:])

    @cached_property
    def fit(self) -> float:
        """How well the rows make a table: 1 if they all match its first, with nothing around it."""
        if not self.rows:
            return 0
        own = len(self.rows) if self.has_row_names else sum(map(self._row_fit, self.rows))
        total = own + 0.9 * self._outside
        return total / (len(self.rows) + self._outside) * (1 if self.top.sure else 0.6)

    @property
    def shows_quoting(self) -> bool:
        """Whether quotes go round a name, or a cell of one line: among tabs, one that needs it."""
        dialect, quote = self.dialect, self.dialect.quote
        if self.width < 2 or dialect.aligned or any(self.rows[0].quoted(quote)):
            return True
        for row in self.rows if quote in self.text[: self.rows[-1].end] else ():
            if row.fits(self.width) and not row.broken and len(self.line(row).splitlines()) == 1:
                cells = compress(row.cells, row.quoted(quote))
                if any(dialect.separator != b"\t" or "\t" in x or '"' in x for x in cells):
                    return True
        return False

    @property
    def ends_in_spaced_numbers(self) -> bool:
        """Whether its last lines look like a table's, rather than like `555 123 456` or `1.5 2`."""

        def is_numbers(row: Record) -> bool:
            words = self.line(row).decode(errors="replace").split()
            numbers = sum(map(may_be_number, words))
            return numbers > 1 and 2 * numbers > len(words)

        last = self.rows[-3:]
        if len(self.rows) < 4 or not all(map(is_numbers, last)):
            return False
        if all(re.search(rb"\S(  |\t)", self.line(row)) for row in last):
            return True
        return not is_numbers(self.rows[1]) and all(b"." in self.line(row) for row in last)

    def _row_fit(self, row: Record) -> float:
        if row.broken:
            return 0
        if row.reach <= self.width <= row.width:
            return 1
        return 0.1 if row.width == 1 else 0.6 if row.width < self.width else 0.3

    @property
    def typed_share(self) -> float:
        kinds = [kind for row in self.rows[-5:] for kind in row.kinds if kind]
        return 1 - kinds.count("text") / max(len(kinds), 1)


def sniff(text: bytes, at_end: bool, settings: Settings, file_name: str, rows: int) -> Reading:
    """The best reading of so many rows of `text`, the start of a file below its first comments."""
    quote = b'"' if settings.quote is None else settings.quote.encode()
    comment = None if settings.comment is None else settings.comment.encode()

    def read(dialect: Dialect) -> Reading:
        return Reading(text, at_end, dialect._replace(comment=comment), settings, rows)

    readings = []
    for dialect in _candidates(text, settings.sep, quote):
        reading = read(dialect)
        if settings.quote is None:
            reading = _choose_quote(reading)
        readings.append(_choose_edges(_choose_escapes(_choose_padding(reading))))
    if settings.sep is not None:
        return max(readings, key=lambda reading: reading.fit)
    name = file_name.lower()
    hinted = next((sep for suffix, sep in _BY_SUFFIX.items() if suffix in name), b",")
    best = _choose_separator(readings, hinted)
    if best is None or best.fit < 0.7 or best.top.row or _has_runs_of_spaces(best):
        aligned = _choose_edges(read(Dialect(b" ", quote, aligned=True)))
        is_better = best is None or best.fit < 0.7 or _is_more_typed(aligned, best)
        if is_better and _is_aligned_table(aligned, named_csv=".csv" in name):
            return aligned
    return best or _one_column(read(Dialect(hinted, quote)))


def _has_runs_of_spaces(reading: Reading) -> bool:
    """Whether tabs may be only some of the white space between its columns."""
    is_tabs = reading.dialect.separator == b"\t"
    return is_tabs and all(b"  " in reading.line(row) for row in reading.rows[1:20])


def _is_more_typed(reading: Reading, other: Reading) -> bool:
    """Whether it finds numbers and dates in what the other takes for text, in the same lines."""
    is_rival = reading.width > other.width and reading.fit >= 0.6 and reading.top == other.top
    is_whole = is_rival and not any(r.broken or r.reach > reading.width for r in reading.rows)
    return is_whole and reading.typed_share >= other.typed_share + 0.3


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
        # Short rows count for less than cells that are cut in two.
        return next((x for x in tables if _is_more_typed(x, tied[0])), tied[0]) if tied else None

    def merit(reading: Reading) -> tuple[bool, float, int]:
        is_named = reading.dialect.separator == hinted != b","
        return is_named, round(reading.typed_share, 1), reading.width

    # Split at its decimal commas, a file has more columns and nearly as many numbers.
    is_tab_or_typed = tied[0].dialect.separator == b"\t" or tied[0].typed_share == 1
    return tied[0] if is_tab_or_typed else max(tied, key=merit)


def _is_aligned_table(reading: Reading, named_csv: bool) -> bool:
    """Whether spaces separate columns, rather than the words of a single one."""
    rows = reading.rows
    if reading.has_row_names and reading.top.sure:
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
    # A long preamble lowers the fit, but rows of nothing but numbers outweigh it.
    is_sure = reading.fit > 0.95 or (len(rows) > 1 and rows[-1].typed == reading.width)
    return is_sure and all(r.width == reading.width for r in rows) and reading.typed_share >= enough


def _choose_edges(reading: Reading) -> Reading:
    """The places between columns that are lined up, if white gutters run down all the rows."""
    if not reading.dialect.aligned or len(reading.rows) < 2:
        return reading
    lines = [reading.line(row).decode(errors="replace") for row in reading.rows]
    if any("\t" in line or '"' in line for line in lines) or not any("  " in x for x in lines):
        return reading
    places = zip_longest(*lines, fillvalue=" ")
    ink = "".join(" " if set(marks) == {" "} else "x" for marks in places)
    is_even = all(row.width == reading.width for row in reading.rows)
    # Cells are words; or phrases with wide gutters; or phrases with narrow ones, as R prints them.
    for has_phrases, column in (False, "x+"), (True, "x+(?: x+)*"), (True, "x+"):
        spans = [found.span() for found in re.finditer(column, ink)]
        cells = [[line[start:stop].split() for start, stop in spans] for line in lines]
        if has_phrases:
            # Of the cells with no name over them, the first is a row's own, such as "Fiat 128".
            named = (words for row in cells for words in row[not cells[0][0] :])
            is_cut = any(sum(map(may_be_number, words)) > 1 for words in named)
            is_table = not is_even and not is_cut and len(lines) > 2
        else:
            is_table = all(len(words) < 2 for row in cells for words in row)
        if is_table and len(spans) > 1 and any(map(all, cells)):
            edges = tuple((left[1] + right[0] + 1) // 2 for left, right in pairwise(spans))
            dialect = reading.dialect._replace(edges=edges, has_phrases=has_phrases)
            if is_even:  # the edges are for later rows
                reading.dialect = dialect
                return reading
            placed = reading.under(dialect)
            return placed if placed.typed_share or not has_phrases else reading
    return reading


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
    is_mended = _is_misquoted(reading) and not _is_misquoted(escaped)
    return escaped if is_mended and escaped.fit >= reading.fit else reading


def _is_misquoted(reading: Reading) -> bool:
    return any(row.is_misquoted(reading.dialect.quote) for row in reading.rows)
