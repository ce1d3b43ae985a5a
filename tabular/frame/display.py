"""Table rendering: columns, records, Markdown and HTML. Only the cells shown are converted."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from tabular.column import Batch, Column, types
from tabular.column.to_python import to_python
from tabular.frame.cell_text import (
    ELLIPSIS,
    LONGEST,
    NULL,
    cell_text,
    escaped,
    readable,
    screen_width,
    shortened,
)
from tabular.functions.scalar.arguments import is_number

_GAP = "  "
_DEFAULT_WIDTH = 100
# Long text is cut to this width before any column is left out.
_NARROW_TEXT = 24
_MOST_HTML_COLUMNS = 100
_BOLD, _FAINT = "\x1b[1m{}\x1b[0m", "\x1b[2m{}\x1b[0m"
# An underscore inside a word is no markup.
_MARKUP = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])"


class _Shown(NamedTuple):
    """A column's name, its type and its cells, with None for a null."""

    lines: Sequence[str | None]
    is_number: bool = False
    #: For a notebook, the HTML of each line that is a picture.
    pictures: Sequence[str | None] = ()

    def width(self, most_text: int) -> int:
        """Numbers are never cut, since what remained would read as another number."""
        sizes = [screen_width(line or NULL) for line in self.lines]
        return max([min(max(sizes), most_text), *(sizes[2:] if self.is_number else ())])


def render_table(
    batch: Batch,
    *,
    max_rows: int = 10,
    width: int | None = None,
    total_rows: int | None = None,
    colour: bool = False,
) -> str:
    """The first and last rows and columns that fit in `width`, by default the terminal's.

    If `total_rows` is more than the batch has, the batch is taken to be the start of a table.
    With `colour`, the names are bold, and nulls and all else that is not data are faint.

    >>> from tabular.column.from_python import from_python
    >>> columns = {"city": from_python(["Oslo", "null", None]), "n": from_python([1, 250, None])}
    >>> print(render_table(Batch(columns)))
    city        n
    string  int64
    ──────  ─────
    Oslo        1
    "null"    250
    null     null
    3 rows, 2 columns
    """
    total = max(len(batch), total_rows or 0)
    rows, width = _chosen_rows(len(batch), total, max_rows), width or _terminal_width()
    columns, hidden = _fitting_columns(batch, rows, width)
    blocks = [_block(*pair, colour) for pair in zip(columns, _widths(columns, width), strict=True)]
    lines = [_GAP.join(cells).rstrip(" ") for cells in zip(*blocks, strict=True)]
    summary = _summary(total, len(batch.columns), hidden)
    return "\n".join([*lines, _FAINT.format(summary) if colour else summary])


def render_records(
    batch: Batch, *, max_rows: int = 10, width: int | None = None, colour: bool = False
) -> str:
    """The first and last rows with a line for each column, so that none is left out.

    >>> from tabular.column.from_python import from_python
    >>> print(render_records(Batch({"city": from_python(["Oslo"]), "n": from_python([None])})))
    ── row 1 ──
    city  Oslo
    n     null
    1 row, 2 columns
    """
    bold, faint = (_BOLD.format, _FAINT.format) if colour else ("{}".format, "{}".format)
    names = [readable(name) for name in batch.columns]
    widest = min(max(map(screen_width, names), default=0), (width or _terminal_width()) // 2)
    labels = [bold(name) + " " * (widest - screen_width(name)) + _GAP for name in names]
    lines = []
    for row in _chosen_rows(len(batch), len(batch), max_rows):
        if row is None:
            lines.append(ELLIPSIS)
            continue
        lines.append(faint(f"── row {row + 1:,} ──"))
        for label, column in zip(labels, batch.columns.values(), strict=True):
            lines.append(label + (_whole_text(column, row) or faint(NULL)))
    return "\n".join([*lines, faint(_summary(len(batch), len(names), 0))])


def render_markdown(batch: Batch, *, max_rows: int = 10) -> str:
    r"""The first and last rows as a table in GitHub's Markdown, in which no cell is markup.

    >>> from tabular.column.from_python import from_python
    >>> print(render_markdown(Batch({"a|b": from_python(["<i>"]), "n": from_python([250])})))
    | a\|b   |   n |
    |--------|----:|
    | &lt;i> | 250 |
    """
    rows, blocks = _chosen_rows(len(batch), len(batch), max_rows), []
    for name, column in batch.columns.items():
        cells = (ELLIPSIS if row is None else _whole_text(column, row) or NULL for row in rows)
        texts = [_as_markdown(text) for text in (readable(name), *cells)]
        width, is_right = max(3, *map(screen_width, texts)), is_number(column.type)
        pairs = ((text, " " * (width - screen_width(text))) for text in texts)
        head, *body = (f" {pad}{text} " if is_right else f" {text}{pad} " for text, pad in pairs)
        blocks.append([head, "-" * (width + 1) + "-:"[is_right], *body])
    return "\n".join(f"|{'|'.join(cells)}|" for cells in zip(*blocks, strict=True))


def _as_markdown(text: str) -> str:
    return re.sub(_MARKUP, r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;")


def _whole_text(column: Column, row: int) -> str | None:
    """As `cell_text`, but text is never cut."""
    if column.type is not types.string:
        return cell_text(column, row)
    (text,) = to_python(column.slice(row, row + 1))
    return None if text is None else readable(text)


def split_to_fit(batch: Batch, width: int) -> list[Batch]:
    """The columns as tables that each fit in `width`, and that each start with the first."""
    key, *names = batch.columns
    rows, parts = range(len(batch)), [[key]]
    for name in names:
        _, hidden = _fitting_columns(batch.select([*parts[-1], name]), rows, width)
        if hidden and len(parts[-1]) > 1:
            parts.append([key])
        parts[-1].append(name)
    return [batch.select(part) for part in parts]


def render_html(batch: Batch, *, max_rows: int = 10) -> str:
    """The first and last rows as an HTML table."""
    rows, names = _chosen_rows(len(batch), len(batch), max_rows), list(batch.columns)
    picks = _chosen_rows(len(names), len(names), _MOST_HTML_COLUMNS)
    columns = [_gap(rows) if k is None else _illustrated(batch, names[k], rows) for k in picks]
    lines = [
        f"<tr>{''.join(_html_cell(column, line) for column in columns)}</tr>"
        for line in range(2 + len(rows))
    ]
    head, body = "".join(lines[:2]), "\n".join(lines[2:])
    summary = _summary(len(batch), len(names), max(len(names) - _MOST_HTML_COLUMNS, 0))
    # The classes keep a notebook from typesetting text between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table>\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        f"<small>{summary}</small></div>"
    )


def _terminal_width() -> int:
    if (setting := os.environ.get("COLUMNS", "")).isdecimal() and int(setting):
        return int(setting)
    try:
        return os.get_terminal_size(sys.stdout.fileno()).columns or _DEFAULT_WIDTH
    except (AttributeError, OSError, ValueError):
        return _DEFAULT_WIDTH


def _chosen_rows(present: int, total: int, most: int) -> list[int | None]:
    """Row numbers, with None where some are left out."""
    if total > present:
        return [*range(min(present, most)), None]
    if present <= most:
        return [*range(present)]
    return [*range(most - most // 2), None, *range(present - most // 2, present)]


def _shown(batch: Batch, name: str, rows: Sequence[int | None]) -> _Shown:
    column, kind = batch[name], batch[name].type
    cells = [ELLIPSIS if row is None else cell_text(column, row) for row in rows]
    return _Shown([readable(name), escaped(kind.name), *cells], is_number(kind))


def _illustrated(batch: Batch, name: str, rows: Sequence[int | None]) -> _Shown:
    from tabular.frame.thumbnails import thumbnail_html

    pictures = (None if row is None else thumbnail_html(batch[name], row) for row in rows)
    return _shown(batch, name, rows)._replace(pictures=[None, None, *pictures])


def _gap(rows: Sequence[int | None]) -> _Shown:
    return _Shown([ELLIPSIS] * (2 + len(rows)))


def _fitting_columns(
    batch: Batch, rows: Sequence[int | None], width: int
) -> tuple[list[_Shown], int]:
    """Columns from both ends in turn for as long as they fit, and how many are left out."""
    names, room = list(batch.columns), width + len(_GAP)
    left: list[_Shown] = []
    right: list[_Shown] = []
    for turn in range(len(names)):
        column = _shown(batch, names[-1 - len(right) if turn % 2 else len(left)], rows)
        room -= column.width(_NARROW_TEXT) + len(_GAP)
        if turn and room < (0 if turn == len(names) - 1 else len(ELLIPSIS + _GAP)):
            return [*left, _gap(rows), *reversed(right)], len(names) - turn
        (right if turn % 2 else left).append(column)
    return [*left, *reversed(right)], 0


def _widths(columns: Sequence[_Shown], width: int) -> list[int]:
    """Each column's width, with the longest text cut no more than it must be."""
    room = width - len(_GAP) * (len(columns) - 1)
    least, most = [x.width(1) for x in columns], [x.width(LONGEST) for x in columns]
    for cap in range(max(most, default=0), 0, -1):
        widths = [max(low, min(high, cap)) for low, high in zip(least, most, strict=True)]
        if sum(widths) <= room:
            return widths
    return least


def _block(column: _Shown, width: int, colour: bool) -> list[str]:
    """A column's lines, all of one width."""
    lines = []
    for number, line in enumerate(column.lines):
        text = shortened(line or NULL, width)
        padding = " " * (width - screen_width(text))
        if colour and (number < 2 or line is None):
            text = (_FAINT if number else _BOLD).format(text)
        lines.append(padding + text if column.is_number else text + padding)
    rule = "─" * width
    return [*lines[:2], _FAINT.format(rule) if colour else rule, *lines[2:]]


def _html_cell(column: _Shown, line: int) -> str:
    from html import escape

    text = column.lines[line]
    content = f"<i>{NULL}</i>" if text is None else escape(shortened(text, LONGEST))
    content = f"<small>{content}</small>" if line == 1 else content
    if column.pictures:
        content = column.pictures[line] or content
    tag, side = "td" if line else "th", "right" if column.is_number else "left"
    return f'<{tag} style="text-align: {side}; white-space: pre-wrap">{content}</{tag}>'


def _summary(rows: int, columns: int, hidden: int) -> str:
    counts = (f"{n:,} {noun}{'s' * (n != 1)}" for n, noun in ((rows, "row"), (columns, "column")))
    return ", ".join(counts) + (f" ({hidden:,} not shown)" if hidden else "")
