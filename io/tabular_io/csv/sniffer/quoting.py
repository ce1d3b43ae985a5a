"""Revising the quoting: a record anywhere in a file can show that its first rows misled.

A reading that merges lines or shifts cells is the wrong one, where another gives an even table.
"""

from __future__ import annotations

from collections.abc import Iterable

from tabular_io.csv.scanner.tokeniser import BACKSLASH
from tabular_io.csv.sniffer.csv_source import CsvSource, sniff_source
from tabular_io.csv.sniffer.sample import Record, sample_rows

_WINDOW = 1 << 16


def revise_quoting(source: CsvSource, suspects: Iterable[int]) -> CsvSource | None:
    """The source as it must be read, if one of the records at these offsets says so."""
    dialect, width = source.dialect, len(source.names)
    for offset in suspects:
        text = source.file.read(offset, min(_WINDOW, source.stop - offset))
        at_end = offset + len(text) == source.stop
        row = next(iter(sample_rows(text, at_end, dialect, 1)), None)
        own = text[: row.end] if row else text
        if not dialect.backslash and bytes([BACKSLASH]) + dialect.quote in own:
            escaped = dialect._replace(backslash=True)
            other = next(iter(sample_rows(text, at_end, escaped, 1)), None)
            is_mended = other and other.fits(width) and not other.is_misquoted(dialect.quote)
            if is_mended and (row is None or row.is_misquoted(dialect.quote)):
                return source._replace(dialect=escaped)
        elif not source.trusts_quotes and _has_stray_quotes(source, text, at_end, row):
            line = source.lines.line_at(offset)
            settings = source.settings._replace(quote="", stray_quote_line=line)
            return sniff_source(source._replace(settings=settings))
    return None


def _has_stray_quotes(source: CsvSource, text: bytes, at_end: bool, row: Record | None) -> bool:
    """Whether the record that `text` starts with is better read with quotes as characters."""
    dialect, width, shape = source.dialect, len(source.names), source.shape
    # Tabs are seldom in values, so files of tabs are often written with no quoting.
    is_tabs, separator = dialect.separator == b"\t", dialect.separator.decode()
    following = sample_rows(text, at_end, dialect._replace(quote=b""))
    is_open = row is None or row.broken
    lines = following[:2] if row is None or is_open else [r for r in following if r.start < row.end]
    if not lines or any(line.width != width or shape.clashes(line) for line in lines):
        return False
    if row is None or is_open:
        return is_tabs  # otherwise it is a fault, which is reported
    if len(lines) == 1:
        return is_tabs and row.width < width
    if 2 * dialect.quote in text[: row.end]:
        return False
    swallowed = max(cell.count(separator) for cell in row.cells) + any(
        not line.cell(0).strip('"') or not line.cell(width - 1).strip('"') for line in lines
    )
    values = sum(len(shape.matches(line)) for line in lines) - len(shape.matches(row))
    if swallowed < width - 1:
        return False
    return values > 0 or swallowed > 1 if is_tabs else values > 1
