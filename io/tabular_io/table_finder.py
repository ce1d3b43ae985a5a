"""Table detection, for text and for sheets: the table is the run of rows that agree in shape.

A `Shape` is a width and a kind for each column. Lines around the run that do not have its shape are
set aside: a preamble, further lines of the header, a footer. One that might be data stays a row.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import IntEnum
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

from tabular.caching import cached_property
from tabular_io.cell_shapes import is_unit, kind_of

_WITNESSES = 12
_MOST_LEVELS = 8
_MOST_FOOTER_LINES = 200
# Judging more columns than this costs time and changes no verdict.
_JUDGED_COLUMNS = 100
_UNTYPED = None, "text"
# Most files need none of these patterns, so they are compiled when first used.
_NO_VALUE = r"[-–—?.*/]+"
_NOT_MEASURED = rf"(?i){_NO_VALUE}|n[./]?d\.?|bdl|<?lo[dq]|tbd|trace|missing|absent|unknown|error"
#: A line such as [Data], which parts a preamble from the table as a blank line does.
_MARKER = r"[\[<>*$=-].{2,60}|[A-Z_: ]{4,30}"
_RULE = r"[-=_+: ]{2,}"
_NEARLY_A_VALUE = r"#[A-Z/0]+[!?]|[-+<>=~≤≥$€£( ]*\d[-\d.,:/ T]*[%)*$€£]*"
_TOTAL_WORD = r"((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|gesamt|overall)"
_TOTAL = rf"(?i)\W*({_TOTAL_WORD}|\w+ totals?|(closing|ending) balance)\b.{{0,30}}"
#: Unlike "Total Energies", this is hardly the name of a record.
_BARE_TOTAL = rf"(?i)\W*{_TOTAL_WORD}(\W*|:.*)"
_ROW_COUNT = r"\(\d+ rows?\b.*\)|\d+ rows? (in set|selected).*"
#: What comments start with in one program or another.
_REMARK = r"[#*@%!]|/[/*]"
_SUMMARY = r"(?i)(mean|average|avg|median|min|max|minimum|maximum|std|sd|count|records|rows)\W*"
_NOTE = r"(?i)[#*!©†(\[<]|//|--|==|[^\W\d][\w ]*:( |$)|(end|eof)\b|page \d|\d+ (rows?|records?)\b"


class Row:
    """A line of cells. It is `broken` if there is no telling where they end."""

    width: int
    broken = is_comment = False

    def cell(self, column: int) -> str:
        """The text of a cell, without the spaces around it."""
        raise NotImplementedError

    def is_quoted(self, column: int) -> bool:
        """Whether the file marks a cell as text."""
        raise NotImplementedError

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, as it follows the commas of a sentence."""
        return False

    @cached_property
    def cells(self) -> list[str]:
        return [self.cell(column) for column in range(self.width)]

    @cached_property
    def reach(self) -> int:
        """The number of cells up to the last that holds something."""
        reach = self.width
        while reach and not self.cell(reach - 1):
            reach -= 1
        return reach

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def kinds(self) -> list[str | None]:
        return [kind_of(self.cell(column)) for column in range(min(self.width, _JUDGED_COLUMNS))]

    @cached_property
    def typed(self) -> int:
        """The number of cells that look like something other than text."""
        return sum(kind not in _UNTYPED for kind in self.kinds)

    @property
    def label(self) -> str:
        """The first cell that holds something."""
        return next(filter(None, map(self.cell, range(self.width))), "")

    @property
    def is_remark(self) -> bool:
        return bool(re.match(_REMARK, self.label))

    @property
    def is_setting(self) -> bool:
        """Whether it is a name with a colon, and a value."""
        return self.filled == 2 and self.label.endswith(":") != self.cell(self.reach - 1).endswith(
            ":"
        )

    def fits(self, width: int) -> bool:
        return self.reach <= width <= self.width

    def fills(self, width: int) -> bool:
        return self.fits(width) and self.filled == width


class Shape(NamedTuple):
    """What the rows of a run agree in. `rows` is how many were judged."""

    width: int = 0
    kinds: tuple[str | None, ...] = ()
    rows: int = 0

    @classmethod
    def of(cls, rows: Sequence[Row], width: int, text: Collection[int] = ()) -> Shape:
        """The shape of the run that starts in the first few rows. Columns in `text` are that."""
        first = next((k for k, row in enumerate(rows[: _MOST_LEVELS + 1]) if row.typed), 0)
        run = list(rows[first : first + _WITNESSES])
        while len(run) > 1 and _may_end_table(run[-1], width):
            run.pop()
        kinds: list[str | None] = []
        for column in range(min(width, _JUDGED_COLUMNS)):
            votes = [kind for row in run if column < row.width and (kind := row.kinds[column])]
            usual = max(sorted(set(votes)), key=votes.count, default=None)
            is_agreed = 3 * votes.count(usual or "") >= 2 * len(votes) and column not in text
            kinds.append(usual if is_agreed else "text")
        return cls(width, tuple(kinds), len(run))

    @property
    def typed(self) -> list[int]:
        return [column for column, kind in enumerate(self.kinds) if kind not in _UNTYPED]

    def matches(self, row: Row) -> list[int]:
        """The columns of numbers, dates or booleans in which a row has one."""
        return [c for c in self.typed if c < row.width and row.kinds[c] == self.kinds[c]]

    def clashes(self, row: Row) -> list[int]:
        """Those in which it has something else."""
        own = (column for column in self.typed if column < row.width)
        return [column for column in own if row.kinds[column] not in (None, self.kinds[column])]

    def excludes(self, row: Row) -> bool:
        return bool(self.clashes(row)) and not self.matches(row)

    def is_plainly_data(self, cell: Callable[[int], str]) -> bool:
        """A quick test of the cells of a row of the right width, which no row set aside passes."""
        label, typed = cell(0), self.typed[:2]
        if not all(kind_of(cell(column)) in (self.kinds[column], None) for column in typed):
            return False
        if typed[:1] == [0] and label:
            return True
        if not label:  # a total, or a note in a later column, may follow
            return self.width == 2 and not any(map(cell, typed))
        if _is_summary(label) or re.match(_NOTE, label):
            return False
        return self.width == 1 or any(map(cell, {1, *typed}))


def _may_end_table(row: Row, width: int) -> bool:
    """Whether a row is too like a footer to have a say in the shape."""
    if row.typed:
        return row.kinds[0] == "text" and _is_summary(row.label)
    return 2 * row.filled <= width


# The preamble


class Top(NamedTuple):
    """The position of the table's first row. Unless `sure`, what is above it might be data."""

    row: int
    sure: bool = True


def find_top(rows: Sequence[Row]) -> Top:
    """Where the table starts, below any blank lines, titles and comments."""
    places = [k for k, row in enumerate(rows) if row.reach]
    if not places:
        return Top(len(rows))
    full = [rows[k] for k in places]
    top, widest, has_begun = Top(places[0]), 0, False
    for n, (last, row) in enumerate(pairwise(full), 1):
        widest = max(widest, 0 if last.is_comment else last.reach)
        has_begun = has_begun or last.typed == last.width or (n > 1 and last.width != 2)
        is_after_gap = places[n - 1] < places[n] - 1
        is_marked = n > 1 and last.reach == 1 < row.reach and re.fullmatch(_MARKER, last.label)
        is_parted = is_after_gap or bool(is_marked)
        is_change = row.reach > widest or row.width != last.width or last.is_comment
        if is_parted or is_change or not has_begun:
            is_set_apart = is_parted and places[n + 1 : n + 2] in ([], [places[n] + 1])
            if is_after_gap or not _is_upper_level(last, row):
                sure = _starts_table(full[:n], row, full[n + 1 :], is_set_apart)
                top = top if sure is None else Top(places[n], sure)
            elif places[n - 1] == top.row and _names_all(row, full[n + 1 :]):
                top = Top(places[n])
    return top


def _starts_table(
    above: Sequence[Row], row: Row, below: Sequence[Row], is_set_apart: bool
) -> bool | None:
    """None unless this row starts a table below those lines; else whether that is sure."""
    witnesses = below[:_WITNESSES]
    fitting = sum(other.reach <= row.width and other.width >= row.reach for other in witnesses)
    if row.broken or 2 * fitting < min(len(witnesses), 4) or not (below or is_set_apart):
        return None
    titles = [title for title in above if not title.is_comment]
    are_narrow = all(
        title.width < row.reach
        or 2 * title.filled <= row.filled
        or title.is_setting > row.is_setting
        for title in titles
    )
    if row.typed and not (are_narrow or is_set_apart or titles[-1].width != row.width):
        return None
    shape = Shape.of(below, row.width)
    is_label = _has_numbers_for_names(row, witnesses) if row.typed else bool(shape.clashes(row))
    if not titles:
        if row.is_comment and above[-1].width == row.width and _is_units(row):
            return None  # both lines of the header start with #
        return True if is_label or all(c.width != row.width for c in above) else None
    are_single = all(title.reach == 1 for title in titles)
    if not is_label and row.typed and _is_headless(titles, row, shape, is_set_apart):
        return True
    if not is_label and any(title.fills(row.width) for title in titles):
        return None  # that is the header, or a row
    if is_label:
        if any(title.cells == row.cells for title in titles):
            return None
        # Of two tables, the longer is the one. Two columns are more likely a list of settings.
        width = titles[0].width
        is_even = 2 * sum(title.fits(width) for title in titles) > len(titles)
        is_table = is_even and not are_single and Shape.of(titles[1:], width).excludes(titles[0])
        if is_table and len(titles) > len(below) and (titles[0].reach > 2 or not is_set_apart):
            return None
        if are_narrow:
            return are_single or not is_table
        return _is_under_settings(titles, row, below, shape, is_set_apart)
    is_longer = len(below) >= len(titles) and not any(title.typed > 1 for title in titles)
    if are_narrow and is_set_apart and (are_single or not row.typed):
        return are_single if not titles[-1].typed or (is_longer and not row.typed) else None
    if is_set_apart and below and titles[0].reach == 1 and row.filled > 2 and not row.typed:
        return False if row.fills(row.width) else None  # the last section, as in a sample sheet
    if row.typed or not are_narrow or not are_single or any(title.typed for title in titles):
        return None
    # Over two columns of text, one word or a cell and a blank is more likely a header itself.
    is_name = row.width == 2 and (titles[0].width == 2 or " " not in titles[0].cell(0))
    return None if row.is_spaced or is_name else False


def _names_all(row: Row, below: Sequence[Row]) -> bool:
    """Whether the lower level of a header tells the columns apart by itself."""
    if len(set(row.cells) - {""}) < row.width or row.typed or _is_units(row):
        return False
    return len(Shape.of(below, row.width).clashes(row)) > 1


def _is_under_settings(
    titles: Sequence[Row], row: Row, below: Sequence[Row], shape: Shape, is_set_apart: bool
) -> bool | None:
    """`_starts_table` for a header under lines that are as wide as it is, or wider."""
    alike = [title for title in titles if title.fits(row.width)]
    agreeing = sum(bool(shape.matches(title)) and not shape.clashes(title) for title in alike)
    may_be_units = titles[-1].fits(row.width) and not (is_set_apart and len(titles) > 1)
    if 2 * agreeing >= len(titles) or row.width < 2 or (may_be_units and _is_units(row)):
        return None
    is_plain = len(shape.clashes(row)) > 1 and len(set(row.cells)) > 1
    # They could be the table's own header and first rows, unless they look like names and values.
    if len(alike) > 1 and 2 * len(alike) > len(titles):
        run = list(dropwhile(shape.excludes, below[:_WITNESSES]))
        keys = [*(title.cell(0) for title in alike), row.cell(0)]
        is_solid = len(run) > 1 and all(shape.matches(r) and not shape.clashes(r) for r in run[:3])
        are_full = row.width > 2 and 2 * sum(title.filled > 2 for title in alike) > len(alike)
        if (
            not is_solid
            or len(set(keys)) < len(keys)
            or not all(keys)
            or (are_full and not is_plain)
        ):
            return None
    if is_set_apart:
        is_prose = " " in titles[0].cell(0) or not alike
        return is_plain if is_plain or is_prose or len(titles) > 1 else None
    if not is_plain or _quoted_columns(titles[0], below):
        return None
    if not titles[-1].fits(row.width):
        return all(other.fits(row.width) or _is_units(other) for other in below[:2]) or None
    # With nothing to part them, names stand just above the units, or above two columns of values.
    if row.width == 2 and len(titles) > 1 and not agreeing and row.filled == 2:
        return False if below[0].typed or _is_units(below[0]) else None
    return False if len(titles) == 1 and titles[0].typed and _is_units(below[0]) else None


def _is_headless(titles: Sequence[Row], row: Row, shape: Shape, is_set_apart: bool) -> bool:
    """Whether a row of values starts a table that has no header, under prose or settings."""
    if len(shape.matches(row)) < 2 or shape.clashes(row):
        return False
    last, plain = titles[-1], [title for title in titles if not title.is_remark]
    if len(plain) == len(titles) - 1 > 0:  # a header too may start with such a mark
        plain = list(titles)
    if shape.kinds[0] in _UNTYPED:
        if any(title.width > 1 for title in plain):
            return False
    elif any(shape.matches(title)[:1] == [0] for title in titles):
        return False
    alike = [t for t in titles if t.fills(row.width) and (t is last or t in plain)]
    if alike:  # one of them is the header, unless they are names with values
        has_values = any(title.typed for title in alike[1:]) and shape.rows > 1
        return (
            is_set_apart and row.width == 2 and has_values and not _quoted_columns(alike[0], [row])
        )
    if len(titles) > 1:
        return is_set_apart or not plain or last.reach == 1 or last.reach > row.width + 1
    if last.is_remark and last.width > row.width:
        return True
    # One line could be the name of a column whose values have commas, or names with spaces between.
    has_words = row.width > 2 and "text" in shape.kinds and not row.is_spaced
    is_phrase = has_words and last.width == 1 and len(last.label.split()) not in (1, row.width)
    return last.reach == 1 and (is_set_apart or is_phrase or ":" in last.label)


# The header


class Heading(NamedTuple):
    """`cells` name the columns, unless there is no header. `levels` more rows belong to it."""

    cells: list[str] | None
    shape: Shape
    levels: int = 0
    units: tuple[tuple[int, str], ...] = ()
    doubt: str | None = None


def find_heading(
    rows: Sequence[Row],
    header: bool | None = None,
    levels: int | None = None,
    names: Sequence[str] | None = None,
    text: Collection[str] = (),
) -> Heading:
    """The header of a table's rows, as far as the caller has not settled it.

    `text` names the columns that are declared to be text, which any line can agree with.
    """
    first, doubt = rows[0], None
    below = [row for row in rows[1 : 1 + _MOST_LEVELS + _WITNESSES] if not is_same(row, first)]
    has_row_names = header is not False and starts_with_names(first, rows[1:])
    cells = [""] * has_row_names + first.cells
    shape = Shape.of(below[levels or 0 :], len(cells))
    if header is None and not has_row_names:
        header, doubt = _is_header(first, below, shape, names)
    if header is False:
        width = max(first.width, Counter(row.width for row in rows).most_common(1)[0][0])
        declared = [c for c, name in enumerate(names or column_names([""] * width)) if name in text]
        return Heading(None, Shape.of(rows, width, declared), doubt=doubt)
    declared = [c for c, name in enumerate(names or column_names(cells)) if name in text]
    quoted = _quoted_columns(first, below)
    if quoted and levels is None and _is_units(below[0]) and len(shape.clashes(below[0])) > 1:
        doubt = (
            "the row under its header may be units, and was kept since the numbers below are in "
            "quotes; pass skip_rows_after_header=1 to set it aside, or 0 to confirm that"
        )
    if as_text := {*declared, *quoted} & {*shape.typed}:
        shape = Shape.of(below[levels or 0 :], len(cells), as_text)
    if has_row_names and header is None and not first.is_quoted(0):
        doubt = (
            "each row has one cell more than the header, which was taken for the row's name; "
            "pass header=True to confirm that"
        )
    is_guess = levels is None
    levels = _count_levels(first, rows[1:], shape) if levels is None else levels
    lines = rows[1 : 1 + min(levels, _MOST_LEVELS)]
    worded = (row for row in lines if not shape.matches(row)[1:] and not _names_index(first, row))
    units = next(filter(_is_units, worded), None)
    if is_guess:
        cells = _join_levels(first, [r for r in lines if r is not units], shape) or cells
    found = enumerate(units.cells[: len(cells)] if units else ())
    named = ((column, re.sub(r"^[(\[](.*)[)\]]$", r"\1", cell).strip()) for column, cell in found)
    kept = tuple(pair for pair in named if pair[1] and not re.fullmatch(_NO_VALUE, pair[1]))
    return Heading(cells, shape, levels, kept, doubt)


def is_same(row: Row, other: Row) -> bool:
    return row.cell(0) == other.cell(0) and row.cells == other.cells


def starts_with_names(header: Row, rows: Sequence[Row]) -> bool:
    """Whether each row starts with a name that the header has no cell for, as in R's files."""
    if not rows or any(row.width != header.width + 1 for row in rows):
        return False
    names = [row.cell(0) for row in rows]
    if not all(names) or len(set(names)) < len(names) or all(r.reach < r.width for r in rows):
        return False
    if all(map(header.is_quoted, range(header.width))) and all(r.is_quoted(0) for r in rows):
        return True
    # Without quotes, only numbers tell such rows from phrases, or from values cut at a comma.
    if header.width < 2 or header.typed or len(rows) < 2 or any(r.is_spaced for r in rows):
        return False
    kinds = Shape.of(rows, header.width + 1).kinds
    has_fractions = any("." in cell for row in rows for cell in row.cells[1:])
    if all(map(_is_count, names)):
        is_numbered = names == [str(int(names[0]) + k) for k in range(len(names))]
        is_cut = not has_fractions and ("number", "number") in pairwise(kinds[1:])
        return is_numbered and int(names[0]) < 2 and "number" in kinds[1:] and not is_cut
    is_counts = header.width > 2 and "text" not in kinds[1:]
    return kinds[0] == "text" and (is_counts or (has_fractions and "text" not in kinds[1:]))


def _is_header(
    first: Row, below: Sequence[Row], shape: Shape, names: Sequence[str] | None
) -> tuple[bool, str | None]:
    """Whether the first row names the columns, and a warning if it could be taken either way."""
    matches, clashes = shape.matches(first), shape.clashes(first)
    if not first.typed:
        if names is None or clashes or first.cells == list(names):
            return True, None
        return False, None if shape.typed else _doubt_of_header(False)
    if _has_numbers_for_names(first, below):
        return True, None
    if _is_numbered(first) and below:
        if below[0].cells == [str(first.width + k) for k in range(first.width)]:
            return False, None  # a grid of 0, 1, 2, 3 and so on
        if first.width == 1 and _holds_integers(below, 0):
            return False, None
        # pandas names columns so. It may be data among other small counts, or above a row 1.
        is_small = all(_is_count(c) and int(c) <= first.width for r in below for c in r.cells)
        is_header = first.width > 2 and not is_small and below[0].cell(0) != "1"
        return is_header, _doubt_of_header(is_header)
    if not clashes:
        return False, None
    if clashes[0] == 0 or len(clashes) > len(matches):
        return True, None
    is_data = matches[0] == 0 or not all(_is_count(first.cell(column)) for column in matches)
    return not is_data, _doubt_of_header(not is_data)


def _doubt_of_header(is_header: bool) -> str:
    taken, other = ("the names", "data") if is_header else ("data", "the names")
    return (
        f"its first row was taken for {taken}; pass header={is_header} to confirm that, "
        f"or header={not is_header} to take it for {other}"
    )


def _has_numbers_for_names(row: Row, below: Sequence[Row]) -> bool:
    return any(sign(row, below) for sign in (_counts_columns, _numbers_others, _is_set_off))


def _is_numbered(row: Row) -> bool:
    return all(row.cell(column) == str(column) for column in range(row.width))


def _is_count(cell: str) -> bool:
    return len(cell) < 20 and cell.isascii() and cell.isdigit()


def _holds_integers(rows: Sequence[Row], column: int) -> bool:
    return any(_is_count(row.cell(column).lstrip("-")) for row in rows if column < row.width)


def _numbers_others(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row is `0,1,2`, and some column below could not have started with its number."""
    if row.width < 2 or not _is_numbered(row):
        return False
    # Beside a count of the rows, fractions may well start at 1 and 2.
    allows_fractions = row.width == 2 or (bool(below) and below[0].cell(0) == "1")
    for column in range(len(row.kinds)):
        kinds = {other.kinds[column] for other in below if column < other.width} - {None}
        if kinds and not (
            "number" in kinds and (allows_fractions or _holds_integers(below, column))
        ):
            return True
    return False


def _is_set_off(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row's numbers and dates are all in quotes, as those below them are not."""
    typed = [column for column, kind in enumerate(row.kinds) if kind not in _UNTYPED]
    if not all(row.is_quoted(column) and "," not in row.cell(column) for column in typed):
        return False
    return not below or any(not r.is_quoted(k) for r in below for k in typed if k < r.width)


def _counts_columns(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row's numbers are labels: years, wavelengths, or 0, 1, 2 over other things."""
    columns = [column for column, kind in enumerate(row.kinds) if kind not in _UNTYPED]
    if not all(_is_count(row.cell(column)) for column in columns):
        return False
    labels = [int(row.cell(column)) for column in columns]
    steps = {second - first for first, second in pairwise(labels)}
    cells = [other.cell(k) for other in below for k in columns[:5] if k < other.width]
    if _are_years(labels):
        near = [cell for cell in cells if _is_count(cell) and 1500 <= int(cell) <= 2500]
        return bool(cells) and not near and (len(labels) > 1 or row.width > 1)
    has_index = columns[0] == 1 and not row.cell(0)
    are_fractions = bool(cells) and not any(_is_count(cell.lstrip("-")) for cell in cells)
    if labels[0] >= 100 and len(labels) > 2 and len(steps) == 1 and 0 not in steps:
        values = (_number(cell) for cell in cells if kind_of(cell))
        return are_fractions and all(x is not None and abs(x) < min(labels) / 2 for x in values)
    if labels[0] == 1:  # as over the wells of a plate
        return steps == {1} and has_index and len(labels) > (2 if are_fractions else 5)
    return labels[0] == 0 and steps == {1} and (has_index or are_fractions)


def _are_years(labels: Sequence[int]) -> bool:
    """In even steps, or rising. One may recur, over the several columns that it heads."""
    years = list(dict.fromkeys(labels))
    steps = {second - first for first, second in pairwise(years)}
    if len(steps) > 1:
        return min(steps) > 0 and years[0] >= 1900 and years[-1] <= 2100
    return all(1800 <= year <= 2200 for year in years) and (len(labels) == 1 or bool(steps))


def _number(cell: str) -> float | None:
    """Roughly, since which mark is the decimal one is not yet known."""
    digits = re.sub(r"[$€£'\s]|,(?=\d{3}\b)|\.(?=\d{3}[.,])", "", cell)
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        return None


def _quoted_columns(header: Row, below: Sequence[Row]) -> list[int]:
    """Those whose numbers are in quotes that they do not need, and that their name has not."""
    if all(map(header.is_quoted, range(header.reach))):
        return []
    rows = below[:_MOST_LEVELS]
    typed = ((r, c) for r in rows for c, kind in enumerate(r.kinds) if kind not in _UNTYPED)
    return [c for row, c in typed if row.is_quoted(c) and "," not in row.cell(c)]


def _count_levels(header: Row, below: Sequence[Row], shape: Shape) -> int:
    """How many rows between the header and the run are surely no data."""

    def is_outside(row: Row) -> bool:
        if _is_rule(row, shape) or (row.is_comment and row.width < shape.width and not row.typed):
            return True
        if row.broken or row.reach > shape.width or is_same(row, header):
            return False
        words = [row.cell(column) for column in shape.clashes(row)]
        # A quantity with no unit has the unit 1.
        values = [c for c in shape.matches(row) if not re.fullmatch(r"1(e-\d+)?", row.cell(c))]
        if values or (shape.matches(row) and (len(words) < 2 or not _is_units(row))):
            return False
        return bool(words) and not any(re.fullmatch(_NEARLY_A_VALUE, word) for word in words)

    lines = list(takewhile(is_outside, below[:_MOST_LEVELS]))
    run = below[len(lines) : len(lines) + _WITNESSES]
    if len(run) > 1 and _is_numbered_level(header, run[0], run[1:]):
        lines, run = [*lines, run[0]], run[1:]
    elif not run or not any(_is_level(header, line, run, shape) for line in lines):
        return 0
    is_under_names = bool(shape.typed) and not _is_rule(lines[-1], shape)
    return len(lines) + (is_under_names and len(run) > 1 and _names_index(header, run[0]))


def _names_index(header: Row, row: Row) -> bool:
    """Whether it is the line that pandas gives the names of the index, under the columns'."""
    is_clear_of_header = not any(header.cells[: row.reach])
    return is_clear_of_header and row.filled == row.reach < row.width and not row.typed


def _is_numbered_level(header: Row, row: Row, below: Sequence[Row]) -> bool:
    """Whether years or other numbers tell apart the columns under one name, as in a pivot table."""
    if row.typed < 2 or row.width != header.width or row.kinds[0] not in _UNTYPED:
        return False
    names = [header.cell(c) for c, kind in enumerate(row.kinds) if kind not in _UNTYPED]
    if not names[0] or (all(names) and len(set(names)) == len(names)):
        return False
    return _names_index(header, below[0]) or _counts_columns(row, below)


def _is_level(header: Row, row: Row, run: Sequence[Row], shape: Shape) -> bool:
    """Whether a row with no value in it is more than a record whose values are missing."""
    if _is_rule(row, shape) or (row.is_comment and row.width < shape.width):
        return True
    clashes = [c for c in shape.clashes(row) if not re.fullmatch(_NOT_MEASURED, row.cell(c))]
    words = [row.cell(column) for column in clashes]
    if not words or any(r.cell(c) == row.cell(c) for r in run for c in clashes if c < r.width):
        return False
    if re.match("#[a-z]", row.label) and not any(other.is_comment for other in run):
        return True  # tags, such as #date
    texts = (cell for cell, kind in zip(row.cells, shape.kinds, strict=False) if kind == "text")
    labels = [cell for cell in texts if cell and not re.fullmatch(_NO_VALUE, cell)]
    if 2 * sum(map(is_unit, words)) >= len(words):
        is_alone = shape.width > 1 and all(map(is_unit, labels))
        return len(words) > 1 or is_alone or words[0][0] in "(["
    if len(words) > 1 and _is_upper_level(header, row):
        return True
    # In a record, a column of text has its usual value beside the words for what is missing.
    return shape.rows > 1 and len(set(words)) >= (3 if labels else 2)


def _is_units(row: Row) -> bool:
    cells = [
        cell for cell in row.cells[:_JUDGED_COLUMNS] if not re.fullmatch(_NO_VALUE, cell or "-")
    ]
    units = [cell for cell in cells if is_unit(cell) and (cell != "min" or "max" not in cells)]
    # A few single letters are as likely to be names.
    is_clear = len(units) == len(cells) or any(len(unit) > 1 for unit in units)
    return bool(units) and is_clear and 2 * len(units) >= len(cells)


def _is_rule(row: Row, shape: Shape) -> bool:
    """Whether it is a line of dashes."""
    if "--" not in row.label.replace("=", "-"):
        return False
    if shape.width < 2:  # a few dashes may stand for a missing value
        return bool(shape.typed and re.fullmatch("-{5,}", row.label))
    is_long = any(len(cell) > 2 for cell in row.cells) and (row.filled > 1 or row.width == 1)
    return is_long and all(re.fullmatch(_RULE, cell) for cell in row.cells if cell)


def _is_upper_level(upper: Row, lower: Row) -> bool:
    """Whether a line names groups of the columns that the next line names."""
    if upper.width != lower.width or upper.is_comment or upper.reach < 2:
        return False
    groups, names = list(filter(None, upper.cells)), list(filter(None, lower.cells))
    has_spans = len(set(groups)) < len(groups) or upper.filled < upper.reach
    has_repeats = len(set(names)) < len(names)
    if not has_spans and upper.filled == upper.width:
        return False
    if lower.typed and not has_repeats:  # a level may be of years, but only if they recur
        return False
    is_pair = len(groups) > 1 and (has_spans or not lower.cell(0))
    return (is_pair or has_repeats) and not (upper.typed and not has_spans)


def _join_levels(header: Row, lines: Sequence[Row], shape: Shape) -> list[str]:
    """The top level's names if they tell the columns apart, and otherwise those of all levels."""
    lines = [row for row in lines if not row.is_comment and not _is_rule(row, shape)]
    if not lines or header.width != shape.width:
        return []
    names = list(header.cells)
    last = lines[-1]
    has_index = len(lines) > 1 and (last.reach == 1 or _names_index(header, last))
    index = lines.pop().cells[: last.reach] if has_index else []
    for row in lines:
        if len(set(names) - {""}) == len(names):
            break
        parts = row.cells + [""] * len(names)
        if len(set(names[1:]) - {""}) == len(names) - 1:
            names[0] = names[0] or parts[0]
            continue
        # A name stands for the blanks after it, unless the file repeats it where it applies.
        spans, group = not any(a == b != "" for a, b in pairwise(names)), ""
        for column, (name, part) in enumerate(zip(list(names), parts, strict=False)):
            group = name or (group if spans and part else "")
            names[column] = "_".join(dict.fromkeys(filter(None, (group, part))))
            group = group if part else ""
    return [*index, *names[len(index) :]]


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


# The footer


class _Verdict(IntEnum):
    DATA = 0
    ODD = 1  # data, unless it is among the lines of a footer
    APART = 2  # data, unless a blank line parts it from the run
    DOUBTFUL = 3  # the same, but worth a warning
    FOOTER = 4


class Bottom(NamedTuple):
    """The position after the table's last row, and that of a row which may be a footer too."""

    row: int
    doubtful: int | None = None


def find_bottom(rows: Sequence[Row], shape: Shape, is_whole: bool) -> Bottom:
    """Where the table ends, among the last rows below its header or, if `is_whole`, all of them."""
    places = [k for k, row in enumerate(rows) if row.reach or row.broken]
    full, verdicts = [rows[k] for k in places], dict[int, _Verdict]()
    for n in reversed(range(max(len(places) - _MOST_FOOTER_LINES, 0), len(places))):
        if not (verdict := _judge(full[n], full[:n], shape, is_whole)):
            break
        verdicts[n] = verdict
    else:
        return Bottom(len(rows))
    has_gaps = shape.width > 1 and places[n] - places[0] >= 2 * n > 0
    doubtful = None
    for n in sorted(verdicts):
        is_parted = places[n - 1] < places[n] - 1 and not has_gaps
        rest = max(verdict for later, verdict in verdicts.items() if later >= n)
        if verdicts[n] == _Verdict.FOOTER or (is_parted and rest >= _Verdict.APART):
            return Bottom(places[n - 1] + 1, doubtful)
        if verdicts[n] == _Verdict.DOUBTFUL and doubtful is None:
            doubtful = places[n]
    return Bottom(len(rows), doubtful)


def _judge(row: Row, above: Sequence[Row], shape: Shape, is_whole: bool) -> _Verdict:
    if row.broken or not above:
        return _Verdict.DATA
    matches, clashes, label = shape.matches(row), shape.clashes(row), row.label
    if clashes and re.fullmatch(_ROW_COUNT, " ".join(row.cells).strip()):
        return _Verdict.FOOTER
    if matches[:1] == [0]:
        return _Verdict.DATA if row.fits(shape.width) else _Verdict.ODD
    first = row.cells.index(label)
    if _is_rule(row, shape):
        return _Verdict.FOOTER if shape.typed or row.width != shape.width else _Verdict.APART
    if matches and _is_summary(label):
        is_sum = _adds_up(row, above, matches, is_whole)
        # A record has its date and its words, and may be one of several with a word here.
        worded = (c for c, kind in enumerate(row.kinds) if c > first and kind in ("text", "moment"))
        is_record = not all(re.fullmatch(_NO_VALUE, row.cell(column)) for column in worded)
        if first not in clashes:
            is_bare = re.fullmatch(_BARE_TOTAL, label) and all(r.label != label for r in above)
            return _Verdict.DOUBTFUL if is_sum or (is_bare and not is_record) else _Verdict.ODD
        is_record |= any(first in shape.clashes(r) and not _is_summary(r.label) for r in above)
        is_plain = shape.kinds[first] != "number" or not re.fullmatch(_TOTAL, label)
        return _Verdict.FOOTER if is_sum or (is_plain and not is_record) else _Verdict.DOUBTFUL
    if matches:
        is_unlabelled = first > 0 and len(above) > 2 and all(other.cell(0) for other in above)
        if is_unlabelled and _adds_up(row, above, matches, is_whole):
            return _Verdict.DOUBTFUL
        if first in clashes and not re.fullmatch(_NEARLY_A_VALUE, label):
            return _Verdict.APART
        return _Verdict.DATA if row.fits(shape.width) else _Verdict.ODD
    usual = [other for other in above[-100:] if other.filled > 1 or shape.width == 1]
    is_ragged = 4 * sum(other.width < shape.width for other in usual) > len(usual)
    is_short = row.width < shape.width and not is_ragged
    most_words = max((len(r.cell(first).split()) for r in usual if first < r.width), default=0)
    is_note = bool(re.match(_NOTE, label)) and not any(re.match(_NOTE, r.label) for r in usual[:3])
    is_prose = is_note or len(label.split()) > max(most_words + 1, 2)
    if re.fullmatch(_NEARLY_A_VALUE, label):  # as where a file is cut short
        return _Verdict.DOUBTFUL if is_short else _Verdict.ODD
    if is_short:
        return _Verdict.FOOTER if clashes or is_prose else _Verdict.DOUBTFUL
    if row.reach > shape.width:
        return _Verdict.FOOTER if is_prose or (clashes and row.is_spaced) else _Verdict.APART
    if shape.width == 1:
        return _Verdict.APART if clashes and is_prose else _Verdict.DATA
    if row.filled > 1:
        return _Verdict.APART if clashes else _Verdict.ODD if is_prose else _Verdict.DATA
    if clashes:
        return _Verdict.FOOTER if is_prose else _Verdict.APART
    if is_note and len(label.split()) > 1 and shape.typed:
        return _Verdict.DOUBTFUL
    return _Verdict.APART if is_prose else _Verdict.ODD


def _is_summary(label: str) -> bool:
    return bool(re.fullmatch(_TOTAL, label) or re.fullmatch(_SUMMARY, label))


def _adds_up(row: Row, above: Sequence[Row], columns: Iterable[int], is_whole: bool) -> bool:
    """Whether some number of a row is the sum of those above or, of a sample, dwarfs them."""
    records = [other for other in above if not _is_summary(other.label)]
    for column in columns:
        found = (_number(other.cell(column)) for other in records if column < other.width)
        values, total = list(filter(None, found)), _number(row.cell(column))
        if total and len(values) > 1:
            is_sum = abs(sum(values) - total) <= abs(total) / 1000
            if is_sum or (not is_whole and abs(total) > 4 * max(map(abs, values))):
                return True
    return False


# What is set aside
