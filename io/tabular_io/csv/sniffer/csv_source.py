"""`CsvSource`: a file as UTF-8, with its dialect, its column names and the place of its rows."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from tabular.column import Schema
from tabular.errors import FormatError, SchemaError
from tabular.formats.limits import Limits
from tabular.formats.storage.file import File
from tabular_io.cell_shapes import may_be_number
from tabular_io.csv.scanner.tokeniser import Dialect
from tabular_io.csv.settings import Settings
from tabular_io.csv.sniffer.dialect import NO_SEPARATOR, Reading, sniff
from tabular_io.csv.sniffer.sample import SAMPLE_ROWS, Record, sample_rows
from tabular_io.layout_warnings import Aside, Part, attrs_of, doubt_of_footer, span_of
from tabular_io.line_counter import LineCounter, skip_lines
from tabular_io.table_finder import Heading, Shape, column_names, find_bottom, find_heading
from tabular_io.text_encoding import (
    ENCODING_HINT,
    WINDOWS_1252,
    as_utf8,
    starting_encoding,
)

#: Excel's way to name the separator. With a letter or a digit, the line is only a cell.
SEP_LINE = re.compile(rb'("?)sep=([^\r\na-z0-9])\1[,;\t]*(?:\r\n?|\n|\Z)', re.IGNORECASE)

_HEAD_BYTES = 1 << 15
_LARGE_HEAD_BYTES = 1 << 22
_LONG_PREAMBLE_ROWS = 2000
_TAIL_BYTES = 1 << 12, 1 << 16
# A footer further in than this is placed from the end, which spares counting the lines.
_MOST_COUNTED_BYTES = 1 << 24
_MOST_KEPT_BYTES = 1 << 20
_MOST_REPEATED_LINES = 128
_LEAST_LINES = 4
_SEPARATOR_NAMES = {b"\t": "tab", NO_SEPARATOR: "none"}
_LINE_END_NAMES = {b"\n": "LF", b"\r\n": "CRLF", b"\r": "CR"}
_OPENING_FENCE = rb"(?m)^```\w*\s*\Z"


class CsvSource(NamedTuple):
    """What the ends of a file show. The rest can still disprove its encoding and its quoting."""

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
    #: Whether the caller or the first rows say that quotes go round cells.
    trusts_quotes: bool = True
    row_bytes: float = 1
    shape: Shape = Shape()
    units: Sequence[tuple[int, str]] = ()
    asides: Sequence[Aside] = ()
    #: What could be read in another way.
    doubts: Sequence[str] = ()
    #: The header and the lines around it, to look for further down, and whether they are no rows.
    repeatable: tuple[bytes, ...] = ()
    drops_repeats: bool = False

    def notes(self) -> dict[str, str]:
        """What was inferred or skipped, in words."""
        dialect = self.dialect
        separator = _SEPARATOR_NAMES.get(dialect.separator, repr(dialect.separator.decode()))
        quote = repr(dialect.quote.decode()) if dialect.quote else "none"
        return {
            "encoding": "windows-1252" if self.encoding == WINDOWS_1252 else self.encoding,
            "separator": "runs of spaces" if dialect.aligned else separator,
            "quote": quote + (", escaped by a backslash" if dialect.backslash else ""),
            "line ends": _LINE_END_NAMES[self.line_end],
            "header": "yes" if self.has_header else "none",
            "skipped": ", ".join(aside.place for aside in self.asides if aside.lines),
        }

    def with_attrs(self, schema: Schema, has_repeats: bool) -> Schema:
        """The schema with the lines that were set aside, and the units."""
        attrs = attrs_of(self.asides)
        if has_repeats and self.drops_repeats:
            attrs |= attrs_of([self.repeat_at("")])
        units = {self.names[c]: {"units": unit} for c, unit in self.units if c < len(self.names)}
        return Schema(schema, attrs, units) if attrs or units else schema

    def repeat_at(self, place: str) -> Aside:
        return Aside(Part.REPEATED, (self.repeatable[0].decode(errors="replace"),), place, 1)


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
    encoding = encoding or starting_encoding(original, settings.encoding)
    file = as_utf8(original, encoding, at_least)
    if at_least and file is not original and file.size >= at_least:
        settings = settings._replace(skip_footer=0)  # its last lines are not the original's
    return sniff_source(CsvSource(original, file, settings, limits, LineCounter(file), encoding))


def sniff_source(known: CsvSource) -> CsvSource:
    """Sniff a file afresh, in its encoding and with its settings."""
    source = CsvSource(*known[:6])
    file, settings = source.file, source.settings
    opening = file.read(0, 256)
    text_start = len(codecs.BOM_UTF8) * opening.startswith(codecs.BOM_UTF8)
    start = skip_lines(file, text_start, settings.skip_rows or 0)
    opening = file.read(start, 256) if start else opening
    # Any other mark has to part some cells, or the line is the name of a lone column.
    if (line := SEP_LINE.match(opening)) and line[2] in b",;\t|" + opening[line.end() :]:
        settings = settings._replace(sep=settings.sep or line[2].decode("latin-1"))
        text_start += line.end() * (start == text_start)
        start += line.end()
    end, tail = _end_of_text(file, start)
    stop = _before_last_lines(file, start, end, settings.skip_footer or 0)
    source = source._replace(stop=stop)
    head = _sniff_head(source, start, settings, SAMPLE_ROWS)
    if settings.skip_rows is None and not head.is_whole and _ends_otherwise(head.reading, tail):
        longer = _sniff_head(source, start, settings, _LONG_PREAMBLE_ROWS)
        head = longer if longer.reading.top.row else head
    reading = head.reading
    if not reading.rows:
        names = list(settings.names or ())
        return source._replace(names=names, stop=0, shape=Shape(len(names)))
    top, last = reading.rows[0], reading.all_rows[-1]
    line_end = re.search(rb"\r\n?\Z", reading.text[max(top.end - 2, 0) : top.end])
    source = source._replace(
        dialect=reading.dialect,
        line_end=line_end[0] if line_end else b"\n",
        row_bytes=(last.end - top.start) / (len(reading.all_rows) - reading.top.row),
        trusts_quotes=settings.quote is not None or reading.shows_quoting,
    )
    source = _with_header(source, head, text_start)
    source.limits.check("columns", len(source.names), file.name)
    if settings.skip_footer is None:
        source = _with_footer(source, head, tail)
    elif stop < end:
        source = _set_aside(source, Part.FOOTER, skip_lines(file, stop, 1), end)
    if line_number := settings.stray_quote_line:
        doubt = (
            f"quote marks were read as text, since the one on line {line_number} would join cells "
            "of an even table; pass quote='' to confirm that, or quote='\"'"
        )
        source = source._replace(doubts=(*source.doubts, doubt))
    return source._replace(stop=max(source.stop, source.start))


def _end_of_text(file: File, start: int) -> tuple[int, bytes]:
    """Where a file ends, less its last line ends and DOS's Ctrl-Z, and the bytes before that."""
    stop, tail = file.size, b""
    while stop > start and not tail:
        tail = file.read(offset := max(stop - _TAIL_BYTES[0], start), stop - offset)
        is_closed = stop == file.size and tail.endswith((b"\n\x1a", b"\r\x1a"))
        tail = tail[: len(tail) - is_closed].rstrip(b"\r\n")
        stop = offset + len(tail)
    return stop, tail


def _before_last_lines(file: File, start: int, stop: int, count: int) -> int:
    """The end of the text above so many lines."""
    size = _TAIL_BYTES[0]
    while count:
        text = file.read(offset := max(stop - size, start), stop - offset)
        if len(lines := text.splitlines(keepends=True)) > count + 1 or offset == start:
            return offset + len(b"".join(lines[:-count]).rstrip(b"\r\n"))
        size *= 16
    return stop


class _Head(NamedTuple):
    """The leading comments, the offset after them, and the best reading of what is there."""

    comments: bytes
    offset: int
    reading: Reading
    is_whole: bool


def _sniff_head(source: CsvSource, start: int, settings: Settings, rows: int) -> _Head:
    file, size = source.file, _HEAD_BYTES * (1 if rows == SAMPLE_ROWS else 8)
    end = source.stop if settings.skip_footer else file.size
    # Only a space or another # shows that a # starts a comment, rather than a name or a colour.
    mark = rb"#(?![^ #\r\n])" if settings.skip_rows is None else rb"(?!)"
    if settings.comment is not None:
        mark = re.escape(settings.comment.encode()) or rb"(?!)"
    leading = re.compile(rb"(?:[ \t]*(?:\r\n?|\n)|%s[^\r\n]*(?:\r\n?|\n|\Z))*+" % mark)
    while True:
        head = file.read(start, min(size, end - start))
        at_end, is_large = start + size >= end, size > _LARGE_HEAD_BYTES
        comments = found[0] if (found := leading.match(head)) else b""
        text = head[len(comments) :]
        if is_large:
            _check_first_line(source, text)
        if at_end or is_large or max(text.count(b"\n"), text.count(b"\r")) >= _LEAST_LINES:
            reading = sniff(text, at_end, settings, file.name, rows)
            if len(reading.all_rows) > 1 and not reading.rows:  # nothing but blank rows so far
                start += len(comments) + reading.all_rows[-1].end
                continue
            if at_end or len(reading.rows) >= (1 if is_large else 2):
                if _is_lone_name(comments, reading, settings):
                    return _Head(b"", start, reading.with_header_above(comments), reading.is_whole)
                return _Head(comments, start + len(comments), reading, reading.is_whole)
        if is_large:
            source.limits.check("record_bytes", len(text), f"{file.name}, near its start")
        size *= 4


def _check_first_line(source: CsvSource, text: bytes) -> None:
    """Refuse a line of millions of cells before sniffing lists them."""
    line = re.match(rb'[^\r\n"]*', text)
    if line and source.settings.sep is None:
        cells = 1 + min(filter(None, map(line[0].count, b",;\t|")), default=0)
        source.limits.check("columns", cells, source.file.name)


def _ends_otherwise(reading: Reading, tail: bytes) -> bool:
    """Whether a file ends in a row of numbers that its first rows do not lead one to expect."""
    last = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
    if reading.fit > 0.95 and reading.rows[-1].typed * 2 > min(reading.width, 100):
        return False
    words = re.split(r"[,;|\s]+", last[:200].decode(errors="replace").strip())
    numbers = sum(map(may_be_number, words))
    expected = max((row.typed for row in reading.rows[-3:]), default=0)
    is_wider = last.count(reading.dialect.separator) >= reading.width and b'"' not in last
    return numbers > 1 and (is_wider or (2 * numbers > len(words) and expected < 2))


def _is_lone_name(comments: bytes, reading: Reading, settings: Settings) -> bool:
    """Whether the one comment above a single column of text, such as `# tags`, is its header."""
    if reading.width != 1 or len(comments.splitlines()) != 1 or settings.comment is not None:
        return False
    names = _commented_names(comments, reading.rows[0], reading.dialect)
    is_text_only = not any(row.typed for row in reading.rows[:20])
    return bool(names) and is_text_only and settings.header is not False and not reading.top.row


def _commented_names(comments: bytes, first: Record, dialect: Dialect) -> list[str] | None:
    """The names in a last comment such as `# x,y`, which is how NumPy writes a header."""
    line = comments.splitlines()[-1] if comments else b""
    if not line.startswith(b"# "):
        return None
    plain = dialect._replace(comment=b"", edges=())
    rows = sample_rows(line if line.startswith(b"# of ") else line[2:], True, plain)
    if len(rows) != 1 or rows[0].broken or rows[0].typed or rows[0].width != first.width:
        return None
    # Any sentence is as wide as a single column.
    is_sentence = first.width == 1 and len(rows[0].cell(0).removeprefix("# of ").split()) > 2
    return None if is_sentence or not rows[0].reach else rows[0].cells


def _with_header(source: CsvSource, head: _Head, text_start: int) -> CsvSource:
    comments, offset, reading, _ = head
    settings, rows, line = source.settings, reading.rows, source.lines.line_at
    first, skipped = rows[0], settings.skip_rows_after_header
    if first.broken:
        reason = "a quote in the first row is not closed where its cell ends"
        hint = "If quotes are ordinary characters in this file, pass quote=''."
        raise FormatError(source.file.name, reason, line=line(offset + first.start), detail=hint)
    # The caller counts blank lines too.
    own = reading.all_rows[reading.top.row :]
    levels = skipped and sum(bool(row.reach or row.broken) for row in own[1 : 1 + skipped])
    heading, names = _find_heading(rows, settings, levels)
    cells, top = heading.cells, offset + first.start
    if cells and "\ufffd" in "".join(cells):
        _check_encoding(source, reading.text[first.start : first.end], line(top))
    below = offset + (first.end if cells else first.start)
    start = offset + rows[heading.levels].end if cells and not skipped else below
    if skipped:
        passed = own[bool(cells) :][:skipped]
        start = skip_lines(
            source.file, offset + passed[-1].end if passed else below, skipped - len(passed)
        )
    source = source._replace(start=start, shape=heading.shape, units=heading.units)
    if cells:
        source = _with_repeatable(source, head, heading.levels)
    elif settings.header is None and not reading.top.row and not names:
        cells = _commented_names(comments, first, source.dialect)
        top -= len(comments.splitlines(keepends=True)[-1]) if cells else 0
    source = _set_aside(source, Part.PREAMBLE, text_start, top)
    source = _set_aside(source, Part.SUBHEADER, below, start)
    written = cells or [""] * heading.shape.width
    named = max((k + 1 for k, cell in enumerate(written) if cell), default=first.reach)
    if names and (len(names) < named or (heading.cells and len(names) > len(written))):
        counts = f"{len(names)} names, but {source.file.name} has {named} columns"
        raise SchemaError(f"names= has {counts}")
    doubts = [heading.doubt] if heading.doubt else []
    if reading.width == 1 and settings.skip_rows is None:
        doubts += _doubts_of_one_column(reading, settings, is_named=cells == first.cells)
    if cells and settings.header is None and not names and _is_prose(reading):
        doubts += [
            f"its first line, {cells[0][:60]!r}, reads like the text below it but was taken for "
            "the header; pass format='lines' to keep every line, or header=True to confirm that"
        ]
    return source._replace(
        names=list(names or column_names(written)),
        has_header=bool(cells) or (bool(names) and not settings.names),
        unnamed=0 if names else len(written) - named,
        all_quoted=all(first.quoted(source.dialect.quote)[: first.reach]),
        doubts=doubts,
    )


def _is_prose(reading: Reading) -> bool:
    """Whether the first row is a sentence, or a title over a blank line, among sentences."""
    rows = reading.rows[:20]
    if rows[0].typed or (rows[0].width > 1 and not rows[0].is_spaced):
        return False
    first, *lines = (reading.text[x.start : x.end].decode(errors="replace").strip() for x in rows)

    def is_sentence(line: str) -> bool:
        is_long = len(line.split()) > 2
        is_closed = line.rstrip("\"'”’»」)").endswith(tuple(".!?…。！？।؟"))
        return (is_long or is_closed) if rows[0].width == 1 else (is_long and is_closed)

    is_title = rows[0].width == 1 and bool(lines) and rows[0].end < rows[1].start
    return (is_sentence(first) or is_title) and 2 * sum(map(is_sentence, lines)) > len(lines)


def _doubts_of_one_column(reading: Reading, settings: Settings, is_named: bool) -> Iterator[str]:
    first = reading.rows[0]
    if is_named and first.is_comment and first.label.startswith("# ") and settings.header is None:
        yield (
            f"its first line, {first.label!r}, was taken for the name; "
            "pass header=True to confirm that, or comment='#' if it is a comment"
        )
    if settings.sep is None and reading.ends_in_spaced_numbers:
        yield (
            "it was read as one column of text, but seems to hold numbers parted by white space; "
            "pass skip_rows= and sep=r'\\s+' to read those, or sep=',' to confirm that"
        )


def _find_heading(
    rows: Sequence[Record], settings: Settings, levels: int | None
) -> tuple[Heading, Sequence[str] | None]:
    """The heading, and the names that replace its own: the caller's, or the first shard's."""
    first, header, leader = rows[0], settings.header, settings.leader
    if leader and header is None and not settings.names and first.width == len(leader.names):
        if column_names(first.cells) == list(leader.names):
            header = True
        elif not set(first.cells) & set(leader.names) and not leader.shape.excludes(first):
            own = find_heading(rows, None, levels, leader.names, settings.text_columns)
            doubt = (
                "it seems to have no header, and was given the names of the first file; "
                "pass header=True if each file has one, or header=False if none has"
            )
            if own.cells is None:
                return own._replace(units=leader.units, doubt=doubt), leader.names
    return find_heading(rows, header, levels, settings.names, settings.text_columns), settings.names


def _with_repeatable(source: CsvSource, head: _Head, levels: int) -> CsvSource:
    """Files that were joined end to end repeat their first lines."""
    reading, shape = head.reading, source.shape
    header = reading.rows[0]
    is_sure = bool(shape.clashes(header))
    may_be_data = header.typed or header.width == 1
    if source.settings.skip_rows_after_header == 0 or (may_be_data and not is_sure):
        return source
    above = (row for row in reading.all_rows[: reading.top.row] if shape.clashes(row))
    # The rows that a caller skips may be data, which may well recur.
    is_guess = source.settings.skip_rows_after_header is None
    under = (row for row in reading.rows[1 : 1 + levels] if is_guess or shape.excludes(row))
    rows = [header, *under, *above] if is_sure else [header]
    lines = [reading.text[r.start : r.end].rstrip(b"\r\n") for r in rows]
    lines += filter(bytes.strip, head.comments.splitlines() if is_sure and shape.width > 1 else ())
    return source._replace(repeatable=tuple(lines[:_MOST_REPEATED_LINES]), drops_repeats=is_sure)


def _check_encoding(source: CsvSource, header: bytes, line: int) -> None:
    try:
        header.decode()
    except UnicodeDecodeError:
        reason = f"the header is not valid {source.encoding}"
        raise FormatError(source.file.name, reason, line=line, detail=ENCODING_HINT) from None


def _with_footer(source: CsvSource, head: _Head, tail: bytes) -> CsvSource:
    end = source.stop
    if tail.endswith((b"\n```", b"\r```")) and re.search(
        _OPENING_FENCE, source.file.read(0, min(head.offset + head.reading.rows[0].start, 4096))
    ):
        tail = tail[:-3].rstrip(b"\r\n")
        end = _before_last_lines(source.file, 0, end, 1)
    source, size = source._replace(stop=end), min(3 * int(source.row_bytes) + 64, _MOST_KEPT_BYTES)
    offset, rows = _last_rows(source, tail, size)
    if rows and rows[-1].fits(source.shape.width) and source.shape.is_plainly_data(rows[-1].cell):
        return source
    offset, rows = _last_rows(source, tail, max(size, _TAIL_BYTES[1]))
    bottom = find_bottom(rows, source.shape, offset == source.start)
    if bottom.doubtful is not None:
        start = offset + rows[bottom.doubtful].start
        lines = source.file.read(start, end - start).splitlines()
        place, text = _place(source, start, 1, len(lines)), lines[0].decode(errors="replace")
        source = source._replace(doubts=(*source.doubts, doubt_of_footer(place, text, len(lines))))
    if bottom.row == len(rows):
        return source
    start = offset + rows[bottom.row].start
    stop = _end_of_line(source.file, start)
    return _set_aside(source._replace(stop=stop), Part.FOOTER, start, end)


def _end_of_line(file: File, following: int) -> int:
    """Where the line before an offset ends."""
    return following - 1 - (file.read(max(following - 2, 0), 2) == b"\r\n")


def _last_rows(source: CsvSource, tail: bytes, size: int) -> tuple[int, list[Record]]:
    """The records in about so many last bytes, and their offset. `tail` has been read already."""
    dialect, size = source.dialect, max(min(size, source.stop - source.start), 0)
    text = (
        tail[len(tail) - size :]
        if size <= len(tail)
        else source.file.read(source.stop - size, size)
    )
    if source.stop - size > source.start:
        # The file ends outside quotes, so a record starts where an even number of them follow.
        lines, first, quotes = text.splitlines(keepends=True), None, 0
        for k in range(len(lines) - 1, 0, -1):
            if dialect.quote:
                quotes += lines[k].count(dialect.quote)
                quotes -= lines[k].count(b"\\" + dialect.quote) * dialect.backslash
            first = first if quotes % 2 else k
        text = b"".join(lines[first:]) if first else b""
    most = text.count(b"\n") + text.count(b"\r") + 1
    return source.stop - len(text), sample_rows(text, True, dialect, most)


def _set_aside(source: CsvSource, part: Part, start: int, stop: int) -> CsvSource:
    """The source with a note of the lines between two offsets."""
    if start >= stop:
        return source
    text = source.file.read(start, min(stop - start, _MOST_KEPT_BYTES))
    every = re.sub(_OPENING_FENCE, b"", text).splitlines()
    blank = b" \t" + source.dialect.separator
    places = [k for k, line in enumerate(every) if line.strip(blank + b'"')]
    if not places:
        return source
    lines = tuple(every[k].decode(errors="replace") for k in places)
    comment = source.settings.comment
    is_guess = getattr(source.settings, part.setting) is None and not (
        comment and all(line.startswith(comment) for line in lines)
    )
    count = len(text.splitlines())
    if part is Part.PREAMBLE:  # skip_rows counts from the start of the file
        count = source.lines.line_at(stop) - 1
    place = _place(source, start, places[-1] + 1 - places[0], count - places[0], places[0])
    return source._replace(asides=(*source.asides, Aside(part, lines, place, count, is_guess)))


def _place(source: CsvSource, offset: int, count: int, from_end: int, blanks: int = 0) -> str:
    if offset > _MOST_COUNTED_BYTES:
        return "the last line" if from_end == 1 else f"the last {from_end} lines"
    return span_of("line", source.lines.line_at(offset) + blanks, count)
