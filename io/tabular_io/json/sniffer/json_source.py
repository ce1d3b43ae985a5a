"""`JsonSource`: a file as UTF-8, and errors that say where in it they are."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from tabular.errors import FormatError
from tabular.formats.storage.file import File
from tabular_io.line_counter import LineCounter
from tabular_io.text_encoding import UTF_8, as_utf8, first_non_utf8, unicode_encoding

_FIRST_WINDOW = 1 << 12
_CONTEXT = 60
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_LINE_END = re.compile(rb"[\r\n]")


class JsonSource:
    """The bytes that the reader walks. `start` is where the first value is, or else `size`."""

    def __init__(self, file: File, asked: str | None = None) -> None:
        self.name, head = file.name, file.read(0, _FIRST_WINDOW)
        # JSON is Unicode by its standard, and `asked` may be meant for CSV files read beside it.
        other = asked if asked and first_non_utf8(file) else UTF_8
        self.encoding = unicode_encoding(head) or other
        if self.encoding != UTF_8:
            file = as_utf8(file, self.encoding)
            head = file.read(0, _FIRST_WINDOW)
        self.read, self.read_into, self.size = file.read, file.read_into, file.size
        self._mark = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        newline = b"\r" if b"\r" in head.rstrip(b"\r") and b"\n" not in head else b"\n"
        self.line_at = LineCounter(file, newline).line_at
        self.start = self.skip_space(self._mark)

    def windows(self, offset: int) -> Iterator[bytes]:
        """Ever longer runs of bytes from an offset, the last reaching the end of the file."""
        size = _FIRST_WINDOW
        while offset + size < self.size:
            yield self.read(offset, size)
            size *= 4
        yield self.read(offset, size)

    def find(self, pattern: re.Pattern[bytes], offset: int) -> int:
        """Where the next match ends; `size` if there is none."""
        matches = filter(None, map(pattern.search, self.windows(offset)))
        return next((offset + match.end() for match in matches), self.size)

    def skip_space(self, offset: int) -> int:
        matches = filter(None, map(_NOT_SPACE.search, self.windows(offset)))
        return next((offset + match.start() for match in matches), self.size)

    def before(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes of the line in front of an offset."""
        start = max(offset - size, self._mark)
        return _LINE_END.split(self.read(start, offset - start))[-1]

    def where(self, offset: int) -> str:
        return f"{self.name}, line {self.line_at(offset)}"

    def error(self, offset: int, reason: str, record: int | None = None) -> FormatError:
        """An error that shows the text at an offset."""
        line = self.line_at(offset)
        left = f"  {line} | {_printable(self.before(offset, _CONTEXT))}"
        right = _printable(_LINE_END.split(self.read(offset, _CONTEXT))[0])
        detail = f"{left}{right}\n{' ' * len(left)}^"
        place = offset if self.encoding == UTF_8 else None
        return FormatError(self.name, reason, line=line, record=record, offset=place, detail=detail)


def _printable(text: bytes) -> str:
    characters = text.decode(errors="replace").replace("\t", " ")
    if characters.isprintable():
        return characters
    return "".join(character if character.isprintable() else "?" for character in characters)
