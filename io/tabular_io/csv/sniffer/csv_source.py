"""`CsvSource`: a file as UTF-8, with its dialect, its column names and the place of its rows."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from tabular.errors import FormatError
from tabular.formats.limits import Limits
from tabular.formats.storage.file import File
from tabular_io.csv.scanner.tokeniser import Dialect
from tabular_io.csv.settings import Settings
from tabular_io.csv.sniffer.dialect import NO_SEPARATOR, Reading, sniff
from tabular_io.csv.sniffer.header import (
    COMMENTS,
    SEP_LINE,
    before_closing_fence,
    column_names,
    commented_names,
    is_header,
    is_surely_header,
    may_be_numbered_header,
    usual_width,
)
from tabular_io.csv.sniffer.sample import Row
from tabular_io.line_counter import LineCounter, skip_lines
from tabular_io.text_encoding import (
    SAMPLE_BYTES,
    UTF_8,
    WINDOWS_1252,
    as_utf8,
    detect_8_bit,
    is_text,
    unicode_encoding,
)

ENCODING_HINT = "If the file is in another encoding, name it: encoding='windows-1252', say."

_HEAD_BYTES = 1 << 15
_LARGE_HEAD_BYTES = 1 << 22
_LEAST_LINES = 4
_SEPARATOR_NAMES = {b"\t": "tab", NO_SEPARATOR: "none"}
_LINE_END_NAMES = {b"\n": "LF", b"\r\n": "CRLF", b"\r": "CR"}


class CsvSource(NamedTuple):
    """What the start of a file shows. The rest can still disprove `encoding` and `all_quoted`."""

    original: File
    file: File
    settings: Settings
    limits: Limits
    lines: LineCounter
    encoding: str
    dialect: Dialect = Dialect()
    line_end: bytes = b"\n"
    #: The rows lie between these offsets, without the last line end.
    start: int = 0
    stop: int = 0
    names: Sequence[str] = ()
    has_header: bool = False
    #: How many of the last columns have no name, and so are dropped if they hold nothing.
    unnamed: int = 0
    #: Whether every cell is in quotes, which makes `""` null even among text.
    all_quoted: bool = False
    row_bytes: float = 1
    #: The lines above the table, and whether they are surely no part of it.
    skipped: bytes = b""
    skipped_surely: bool = True
    #: Whether the first row, which is read as data, could as well be a header of numbers.
    may_be_numbered: bool = False

    def notes(self) -> dict[str, str]:
        """What was inferred or skipped, in words."""
        dialect = self.dialect
        separator = _SEPARATOR_NAMES.get(dialect.separator, repr(dialect.separator.decode()))
        quote = repr(dialect.quote.decode()) if dialect.quote else "none"
        notes = {
            "encoding": "windows-1252" if self.encoding == WINDOWS_1252 else self.encoding,
            "separator": "runs of spaces" if dialect.aligned else separator,
            "quote": quote + (", escaped by a backslash" if dialect.backslash else ""),
            "line ends": _LINE_END_NAMES[self.line_end],
            "header": "yes" if self.has_header else "none",
        }
        if self.skipped.strip():
            lines = self.skipped.splitlines()
            first = next(line for line in lines if line.strip()).decode(errors="replace")
            count = "1 line:" if len(lines) == 1 else f"{len(lines):,} lines, from"
            notes["skipped"] = f"{count} {first[:60]!r}"
        return notes

    def doubts(self) -> list[str]:
        """Warnings about what could be read in another way."""
        doubts = []
        if not self.skipped_surely:
            lines = len(self.skipped.splitlines())
            doubts.append(
                f"skipped a title above the header ({self.notes()['skipped']}); "
                f"pass skip_rows={lines} to confirm that, or skip_rows=0 to keep it"
            )
        if self.may_be_numbered:
            doubts.append(
                "its first row counts from 0, as pandas names columns, and was read as data; "
                "pass header=False to confirm that, or header=True to take it for the names"
            )
        return [f"{self.file.name}: {doubt}" for doubt in doubts]


#: The fields of a `CsvSource` but for its files, which can be sent to another process.
Sniffed: TypeAlias = dict[str, Any]


def sniffed(source: CsvSource) -> Sniffed:
    own = ("original", "file", "lines")
    return {name: value for name, value in source._asdict().items() if name not in own}


def reopened(known: Sniffed, original: File) -> CsvSource:
    """The source of a file that another process has sniffed."""
    file = as_utf8(original, known["encoding"]) if original.is_readable_here else original
    return CsvSource(original, file, lines=LineCounter(file), **known)


def open_source(
    original: File,
    settings: Settings,
    limits: Limits,
    encoding: str | None = None,
    at_least: int | None = None,
) -> CsvSource:
    """Sniff a file. With `at_least`, one that needs transcoding may be cut after so many bytes."""
    encoding = encoding or _starting_encoding(original, settings.encoding)
    file = as_utf8(original, encoding, at_least)
    source = CsvSource(original, file, settings, limits, LineCounter(file), encoding)
    text_start = len(codecs.BOM_UTF8) * (file.read(0, 3) == codecs.BOM_UTF8)
    start = skip_lines(file, text_start, settings.skip_rows or 0)
    if declared := SEP_LINE.match(file.read(start, 256)):
        settings = settings._replace(sep=settings.sep or declared[2].decode("latin-1"))
        start += declared.end()
    comments, start, reading = _sniff_head(source, start, settings)
    if not reading.rows:
        return source
    source = _with_header(source._replace(dialect=reading.dialect), reading, comments, start)
    limits.check("columns", len(source.names), file.name)
    top, last = reading.rows[0], reading.all_rows[-1]
    line_end = re.search(rb"\r\n?\Z", reading.text[max(top.end - 2, 0) : top.end])
    skipped = file.read(text_start, min(start + top.start - text_start, 1 << 20))
    return source._replace(
        line_end=line_end[0] if line_end else b"\n",
        stop=before_closing_fence(file, skipped, source.start, _end_of_rows(file, source.start)),
        row_bytes=(last.end - top.start) / (len(reading.all_rows) - reading.top.row),
        skipped=skipped,
        skipped_surely=reading.top.sure and not _may_skip_header(source, reading, comments),
    )


def _starting_encoding(file: File, asked: str | None) -> str:
    """The encoding as far as the caller and the start of a file can tell. ASCII counts as UTF-8."""
    head = file.read(0, SAMPLE_BYTES)
    if asked in ("utf-16", "utf-32"):
        found = unicode_encoding(head)
        return found if found and found.startswith(asked) else f"{asked}-le"
    if asked is not None:
        return UTF_8 if asked == "utf-8-sig" else asked
    if not is_text(head):
        raise FormatError(file.name, f"it is binary data, not text; it starts {head[:12]!r}")
    return unicode_encoding(head) or (UTF_8 if head.isascii() else detect_8_bit(file))


def _sniff_head(source: CsvSource, start: int, settings: Settings) -> tuple[bytes, int, Reading]:
    """The leading comments, the offset after them, and the best reading of what is there."""
    file, size = source.file, _HEAD_BYTES
    while True:
        head = file.read(start, size)
        at_end, is_large = start + size >= file.size, size > _LARGE_HEAD_BYTES
        preamble = COMMENTS.match(head) if settings.skip_rows is None else None
        comments = preamble[0] if preamble else b""
        text = head[len(comments) :]
        if is_large:
            _check_first_line(source, text)
        if at_end or is_large or max(text.count(b"\n"), text.count(b"\r")) >= _LEAST_LINES:
            reading = sniff(text, at_end, settings, file.name)
            if len(reading.all_rows) > 1 and not reading.rows:  # nothing but blank rows so far
                start += len(comments) + reading.all_rows[-1].end
                continue
            if at_end or len(reading.rows) >= (1 if is_large else 2):
                return comments, start + len(comments), reading
        if is_large:
            source.limits.check("record_bytes", len(text), f"{file.name}, near its start")
        size *= 4


def _check_first_line(source: CsvSource, text: bytes) -> None:
    """Refuse a line of millions of cells before sniffing lists them."""
    line = re.match(rb'[^\r\n"]*', text)
    if line and source.settings.sep is None:
        cells = 1 + min(filter(None, map(line[0].count, b",;\t|")), default=0)
        source.limits.check("columns", cells, source.file.name)


def _with_header(source: CsvSource, reading: Reading, comments: bytes, offset: int) -> CsvSource:
    first, below = reading.rows[0], reading.rows[1:20]
    line = source.lines.line_at
    if first.broken:
        reason = "a quote in the first row is not closed where its cell ends"
        hint = "If quotes are ordinary characters in this file, pass quote=''."
        raise FormatError(source.file.name, reason, line=line(offset + first.start), detail=hint)
    asked = source.settings.header
    header: Row | None = first if asked or (asked is None and is_header(first, below)) else None
    cells = header.cells if header else None
    if header is None and asked is None and reading.top.row == 0:
        cells = commented_names(comments, first, source.dialect)
    if header and "\ufffd" in "".join(header.cells):
        _check_encoding(source, reading.text[first.start : first.end], line(offset + first.start))
    has_header, cells = cells is not None, cells or [""] * usual_width(reading.rows)
    named = max((k + 1 for k, cell in enumerate(cells) if cell), default=first.reach)
    return source._replace(
        start=offset + (first.end if header else first.start),
        names=column_names(cells),
        has_header=has_header,
        may_be_numbered=asked is None and not has_header and may_be_numbered_header(first, below),
        unnamed=len(cells) - named,
        all_quoted=all(first.quoted(source.dialect.quote)[: first.reach]),
    )


def _may_skip_header(source: CsvSource, reading: Reading, comments: bytes) -> bool:
    """Whether the last comment, such as `# city,country`, is as good a header as the row below."""
    first, dialect = reading.rows[0], source.dialect
    names = None if reading.top.row else commented_names(comments, first, dialect)
    if not names or source.names == column_names(names) or source.settings.header is not None:
        return False
    is_prose = dialect.aligned or dialect.separator + b" " in comments.splitlines()[-1]
    return not is_prose and not is_surely_header(first, reading.rows[1:20])


def _check_encoding(source: CsvSource, header: bytes, line: int) -> None:
    try:
        header.decode()
    except UnicodeDecodeError:
        reason = f"the header is not valid {source.encoding}"
        raise FormatError(source.file.name, reason, line=line, detail=ENCODING_HINT) from None


def _end_of_rows(file: File, start: int) -> int:
    """The end of the file, less its last line ends and the Ctrl-Z with which DOS closed a file."""
    stop = file.size - (file.size > start and file.read(file.size - 2, 2) in (b"\n\x1a", b"\r\x1a"))
    while stop > start:
        tail = file.read(offset := max(stop - 4096, start), stop - offset).rstrip(b"\r\n")
        stop = offset + len(tail)
        if tail:
            break
    return stop
