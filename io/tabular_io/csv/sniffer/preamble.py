"""The lines round a table that are no rows of it: `sep=`, comments and a Markdown fence."""

from __future__ import annotations

import re

from tabular.formats.storage.file import File
from tabular_io.csv.scanner.tokeniser import Dialect
from tabular_io.csv.sniffer.sample import Row, sample_rows

#: Excel's way to name the separator. With a letter or a digit, the line is only a cell.
SEP_LINE = re.compile(rb'("?)sep=([^\r\na-z0-9])\1[,;\t]*(?:\r\n?|\n|\Z)', re.IGNORECASE)
#: Blank lines and comments.
COMMENTS = re.compile(rb"(?:[ \t]*(?:\r\n?|\n)|#(?![^ #\r\n])[^\r\n]*(?:\r\n?|\n|\Z))*+")
_OPENING_FENCE = re.compile(rb"^```\w*\s*\Z", re.MULTILINE)
_CLOSING_FENCE = re.compile(rb"[\r\n]+```\Z")


def commented_names(comments: bytes, first: Row, dialect: Dialect) -> list[str] | None:
    """The names in a last comment such as `# x,y`, which is how NumPy writes a header."""
    line = comments.splitlines()[-1] if comments else b""
    if not line.startswith(b"# "):
        return None
    rows = sample_rows(line if line.startswith(b"# of ") else line[2:], True, dialect)
    if len(rows) != 1 or rows[0].broken or rows[0].typed or rows[0].width != first.width:
        return None
    # Any sentence is as wide as a single column.
    is_sentence = first.width == 1 and len(rows[0].cell(0).removeprefix("# of ").split()) > 2
    return None if is_sentence or not rows[0].reach else rows[0].cells


def before_closing_fence(file: File, skipped: bytes, start: int, stop: int) -> int:
    """Where the rows end, if the `skipped` lines above them end by opening a fence; else `stop`."""
    if not _OPENING_FENCE.search(skipped):
        return stop
    offset = max(stop - 16, start - 1)
    closing = _CLOSING_FENCE.search(file.read(offset, stop - offset))
    return max(offset + closing.start(), start) if closing else stop
