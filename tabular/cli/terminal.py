"""Printing. Text from a file can hold escape codes, which must never reach a terminal as such."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabular.column import Batch

# Control characters but tab and newline, those that reorder text, and undecodable bytes.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """The text with each control character spelt out.

    >>> print(escaped("\\x1b[2Jgone"))
    \\x1b[2Jgone
    """
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return text.replace("\n", "\\n").replace("\t", "\\t")


def show(text: str = "") -> None:
    """Print a result, on standard output."""
    _print(text, sys.stdout)


def say(text: str) -> None:
    """Print a warning, an error or a remark, on standard error."""
    _print(text, sys.stderr)


def _print(text: str, stream: IO[str]) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(escaped(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def chosen_layout(asked: str | None) -> str:
    """How rows are printed: as asked, or else as a table on a terminal and as CSV in a pipe."""
    return asked or ("table" if sys.stdout.isatty() else "csv")


def show_table(batch: Batch, max_rows: int | None = None) -> None:
    from shutil import get_terminal_size

    from tabular.frame.display import render_table

    width = get_terminal_size().columns if sys.stdout.isatty() else 1 << 20
    show(render_table(batch, max_rows=max_rows or max(len(batch), 1), width=width))


class _EscapingOutput(io.TextIOBase):
    name = "<stdout>"

    def write(self, text: str) -> int:
        return sys.stdout.write(escaped(text))


def standard_output() -> Any:
    """The target for data: untouched in a pipe, and as harmless text on a terminal."""
    return _EscapingOutput() if sys.stdout.isatty() else "-"


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A call that advances a bar by so many rows, from any thread. Only a terminal shows it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn(label),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.completed:,.0f} rows"),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda rows: bar.advance(task, rows)
