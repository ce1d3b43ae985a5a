"""Terminal output: results and messages.

Text from a file can hold escape codes, which must never reach a terminal as such.
"""

from __future__ import annotations

import io
import math
import os
import re
import sys
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING, Any, Literal

from tabular.errors import TabularError

if TYPE_CHECKING:
    from tabular.column import Batch
    from tabular.frame.plotting.plot import Plot

#: The ways to print rows: first those that are for reading, then the formats of data.
TEXT_LAYOUTS = ("table", "record", "markdown")
LAYOUTS = (*TEXT_LAYOUTS, "csv", "jsonl")

# Control characters but tab and newline, those that reorder text, and undecodable bytes.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Style = Literal["bold", "dim", "error", "warning"]
_CODES: dict[Style, int] = {"bold": 1, "dim": 2, "error": 31, "warning": 33}


def _escape_controls(text: str) -> str:
    """Whole lines with their control characters spelt out. For a cell, see `cell_text.escaped`.

    >>> print(_escape_controls("\\x1b[2Jgone"))
    \\x1b[2Jgone
    """
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return text.replace("\n", "\\n").replace("\t", "\\t")


def show(text: str = "", style: Style | None = None) -> None:
    """Print a result, on standard output."""
    _print(_styled(text, style, sys.stdout), sys.stdout)


def say(text: str, style: Style | None = None) -> None:
    """Print a warning, an error or a remark, on standard error."""
    _print(_styled(text, style, sys.stderr), sys.stderr)


def show_json(value: Any) -> None:
    """Print one line of strict JSON, in ASCII, so that no escape code passes."""
    import json

    print(json.dumps(_plain(value), allow_nan=False))


def _plain(value: Any) -> Any:
    """What JSON has no form for becomes text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, str | int | None) else str(value)


def has_colour(stream: IO[str]) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _styled(text: str, style: Style | None, stream: IO[str]) -> str:
    text = _escape_controls(text)
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and has_colour(stream) else text


def _print(text: str, stream: IO[str]) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table_size(rows: int | None, columns: int) -> str:
    """The numbers of rows, if that is known, and of columns."""
    return ("" if rows is None else f"{counted(rows, 'row')}, ") + counted(columns, "column")


def chosen_layout(asked: str | None) -> str:
    """How rows are printed: as asked, or else as a table on a terminal and as CSV in a pipe."""
    return asked or ("table" if sys.stdout.isatty() else "csv")


def output_width() -> int:
    """The terminal's width. A pipe has no limit."""
    from shutil import get_terminal_size

    return get_terminal_size().columns if sys.stdout.isatty() else 1 << 20


def show_table(batch: Batch, max_rows: int | None = None, total_rows: int | None = None) -> None:
    from tabular.frame.display import render_table

    table = render_table(
        batch,
        max_rows=max_rows or max(len(batch), 1),
        width=output_width(),
        total_rows=total_rows,
        colour=has_colour(sys.stdout),
    )
    _print(table, sys.stdout)


def show_rows(batch: Batch, layout: str, max_rows: int | None = None) -> None:
    """Print rows in one of the `TEXT_LAYOUTS`."""
    from tabular.frame.display import render_markdown, render_records

    most = max_rows or max(len(batch), 1)
    if layout == "record":
        width, colour = output_width(), has_colour(sys.stdout)
        _print(render_records(batch, max_rows=most, width=width, colour=colour), sys.stdout)
    elif layout == "markdown":
        _print(render_markdown(batch, max_rows=most), sys.stdout)
    else:
        show_table(batch, max_rows)


def show_plot(plot: Plot) -> None:
    _print(plot.to_text(colour=has_colour(sys.stdout)), sys.stdout)


class _EscapingOutput(io.TextIOBase):
    name = "<stdout>"

    def write(self, text: str) -> int:
        return sys.stdout.write(_escape_controls(text))


def standard_output() -> Any:
    """The target for data: untouched in a pipe, and as harmless text on a terminal."""
    return _EscapingOutput() if sys.stdout.isatty() else "-"


# The library's advice, in the words of the command line.
_SPELLINGS = {
    "lossy=True": "--lossy",
    'on_error="skip"': "--skip-bad",
    "allow_external=True": "--allow-external",
    "raw=True": "--raw",
    "dequantize=True": "--dequantize",
}


def explained(error: Exception) -> str:
    """An exception as a message for the user of the command line."""
    match error:
        case TabularError() | OSError():
            message = str(error)
            for argument, option in _SPELLINGS.items():
                message = message.replace(argument, option)
            return message
        case MemoryError():
            return "out of memory"
    return f"a fault in tabular: {error!r}\nRun it again with --debug to see where."
