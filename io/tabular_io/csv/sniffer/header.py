"""Header detection: the preamble above a table, where its rows start, and its column names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tabular.formats.storage.file import File
from tabular_io.csv.scanner.tokeniser import Dialect
from tabular_io.csv.sniffer.cell_shapes import kind_of
from tabular_io.csv.sniffer.sample import Row, sample_rows

_MOST_TITLES = 60
_WITNESSES = 12
#: Excel's way to name the separator. With a letter or a digit, the line is only a cell.
SEP_LINE = re.compile(rb'("?)sep=([^\r\na-z0-9])\1[,;\t]*(?:\r\n?|\n|\Z)', re.IGNORECASE)
#: Blank lines and comments.
COMMENTS = re.compile(rb"(?:[ \t]*(?:\r\n?|\n)|#(?![^ #\r\n])[^\r\n]*(?:\r\n?|\n|\Z))*+")
_OPENING_FENCE = re.compile(rb"^```\w*\s*\Z", re.MULTILINE)
_CLOSING_FENCE = re.compile(rb"[\r\n]+```\Z")


class Top(NamedTuple):
    """The position of the table's first row. Unless `sure`, what is above it might be data."""

    row: int
    sure: bool = True


def find_top(rows: Sequence[Row]) -> Top:
    """Where the table starts, below any blank lines, titles and comments."""
    full = [k for k, row in enumerate(rows) if row.reach]
    if not full:
        return Top(len(rows))
    top, widest = Top(full[0]), 0
    for place, k in enumerate(full[:_MOST_TITLES]):
        row, after_gap = rows[k], place > 0 and full[place - 1] < k - 1
        follows_comment = place > 0 and rows[full[place - 1]].is_comment
        # Only a row that is wider than all before it, or set apart from them, can start anything.
        if place and (row.reach > widest or (after_gap and place <= 3) or follows_comment):
            above = [rows[j] for j in full[:place]]
            below = [rows[j] for j in full[place + 1 : place + 1 + _WITNESSES]]
            set_apart = after_gap and (not below or full[place + 1] == k + 1)
            if (sure := _starts_table(above, row, below, set_apart)) is not None:
                top = Top(k, sure)
        widest = max(widest, 0 if row.is_comment else row.reach)
    return top


def _starts_table(
    above: Sequence[Row], row: Row, below: Sequence[Row], set_apart: bool
) -> bool | None:
    """None if the rows above are no titles to this one; else whether they surely are."""
    fitting = sum(other.reach <= row.width and other.width >= row.reach for other in below)
    if row.broken or 2 * fitting < len(below) or not (below or set_apart):
        return None
    is_labelled = not row.typed and _labels_a_column(row, below)
    titles = [title for title in above if not title.is_comment]
    if not titles:
        return True if is_labelled or all(c.width != row.width for c in above) else None
    are_single = all(title.reach == 1 for title in titles)
    if not all(title.width < row.reach or 2 * title.filled <= row.filled for title in titles):
        # A title can have as many commas as the header does.
        is_prose = all(" " in title.cell(0) and not title.typed for title in titles)
        return False if set_apart and is_labelled and is_prose else None
    if is_labelled or (row.typed and is_header(row, below)):
        if len(titles) > 1 and not are_single and _labels_a_column(titles[0], titles[1:]):
            return False if set_apart else None  # they may well be a table of their own
        return are_single or set_apart or not any(title.typed for title in titles)
    if set_apart and (are_single or not row.typed):
        return are_single
    if row.typed or not are_single or any(title.typed for title in titles):
        return None
    # Over two columns of text, one word or a cell and a blank is more likely a header itself.
    is_name = row.width == 2 and (titles[0].width == 2 or " " not in titles[0].cell(0))
    return None if row.is_spaced or is_name else False


def is_header(first: Row, below: Sequence[Row]) -> bool:
    """Whether the first row names the columns. It does unless it looks like the rows below it."""
    if not first.typed or _labels_a_column(first, below):
        return True
    signs = _counts_columns, _numbers_other_things, _is_set_off_by_quotes
    return any(sign(first, below) for sign in signs)


def is_surely_header(first: Row, below: Sequence[Row]) -> bool:
    """Whether the first row is a header by some sign, and not merely by default."""
    return bool(first.typed) or _labels_a_column(first, below)


def may_be_numbered_header(first: Row, below: Sequence[Row]) -> bool:
    """Whether a first row that passes for data could as well be pandas' `0,1,2`."""
    if not _is_numbered(first) or not below:
        return False
    if first.width == 1:
        return not _holds_integers(below, 0)
    # A grid of 0, 1, 2, 3 and so on is plainly data.
    return below[0].cells != [str(first.width + k) for k in range(first.width)]


def _is_numbered(row: Row) -> bool:
    return all(row.cell(column) == str(column) for column in range(row.width))


def _holds_integers(rows: Sequence[Row], column: int) -> bool:
    return any(_is_count(row.cell(column).lstrip("-")) for row in rows if column < row.width)


def _numbers_other_things(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row is `0,1,2`, and some column below could not have started with its number."""
    if row.width < 2 or not _is_numbered(row):
        return False
    # Beside a count of the rows, fractions may well start at 1 and 2.
    allows_fractions = row.width == 2 or (bool(below) and below[0].cell(0) == "1")
    for column in range(len(row.kinds)):
        kinds = {other.kind(column) for other in below} - {None}
        if kinds and not (
            "number" in kinds and (allows_fractions or _holds_integers(below, column))
        ):
            return True
    return False


def _is_set_off_by_quotes(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row's numbers and dates are all in quotes, as those below them are not."""
    typed = [column for column, kind in enumerate(row.kinds) if kind not in (None, "text")]
    quoted, under = row.quoted(b'"'), [other.quoted(b'"') for other in below]
    if not all(quoted[column] and "," not in row.cell(column) for column in typed):
        return False
    return not below or any(not flags[k] for flags in under for k in typed if k < len(flags))


def _labels_a_column(row: Row, below: Sequence[Row]) -> bool:
    """Whether some cell stands over a column of numbers, dates or booleans without being one."""
    for column, kind in enumerate(row.kinds):
        under = filter(None, (other.kind(column) for other in below))
        if kind and next(under, kind) not in (kind, "text") and not {kind, "text"} & set(under):
            return True
    return False


def _counts_columns(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row's numbers are labels: years, wavelengths, or 0, 1, 2 over other things."""
    columns = [column for column, kind in enumerate(row.kinds) if kind not in (None, "text")]
    if not all(_is_count(row.cell(column)) for column in columns):
        return False
    labels = [int(row.cell(column)) for column in columns]
    steps = {second - first for first, second in pairwise(labels)}
    cells = [other.cell(k) for other in below for k in columns[:5] if k < other.width]
    if all(1800 <= label <= 2200 for label in labels) and len(steps) <= 1 and 0 not in steps:
        near = [cell for cell in cells if _is_count(cell) and 1500 <= int(cell) <= 2500]
        return bool(cells) and not near and (len(labels) > 1 or row.width > 1)
    has_index = columns[0] == 1 and not row.cell(0)
    are_fractions = bool(cells) and not any(_is_count(cell.lstrip("-")) for cell in cells)
    if labels[0] >= 100 and len(labels) > 2 and len(steps) == 1 and 0 not in steps:
        return are_fractions and all(_is_far_below(cell, min(labels)) for cell in cells)
    return labels[0] == 0 and steps == {1} and (has_index or are_fractions)


def _is_far_below(cell: str, label: int) -> bool:
    try:
        return not abs(float(cell.replace(",", "."))) >= label / 2
    except ValueError:
        return kind_of(cell) is None


def _is_count(cell: str) -> bool:
    return len(cell) < 20 and cell.isascii() and cell.isdigit()


def usual_width(rows: Sequence[Row]) -> int:
    """The number of columns in a table that has no header to say."""
    return max(rows[0].width, Counter(row.width for row in rows).most_common(1)[0][0])


def column_names(cells: Sequence[str]) -> list[str]:
    """Distinct names for a header's cells.

    >>> column_names(["a", "", "a", "a_2", "a"])
    ['a', 'column_2', 'a_3', 'a_2', 'a_4']
    """
    written, names = set(cells), dict[str, None]()
    last_suffix: dict[str, int] = {}
    for position, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{position}"
        while name in names or (name != cell and name in written):
            last_suffix[stem] = last_suffix.get(stem, 1) + 1
            name = f"{stem}_{last_suffix[stem]}"
        names[name] = None
    return list(names)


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
